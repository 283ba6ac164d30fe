//! The size limits that macOS and FreeBSD impose on one I/O system call.

use alloc::vec::Vec;

use rustix::net::sockopt;

use crate::{BorrowedFd, IoSlice, Result};

/// macOS fails a longer transfer with `EINVAL`, where Linux returns a short count.
pub(crate) const MAX_TRANSFER_BYTES: usize = i32::MAX as usize;
/// The maximum value of the UDP length field.
const MAX_DATAGRAM_BYTES: usize = u16::MAX as usize;

/// Returns the first `max_len` bytes of `slices`, or `None` if they total at most `max_len` bytes.
pub(crate) fn truncate_slices<'a>(
    slices: &'a [IoSlice<'a>],
    max_len: usize,
) -> Option<Vec<IoSlice<'a>>> {
    let mut remaining = max_len;
    for (index, slice) in slices.iter().enumerate() {
        #[cfg(not(feature = "std"))]
        let slice = slice.as_slice();
        if slice.len() > remaining {
            return Some([&slices[..index], &[IoSlice::new(&slice[..remaining])]].concat());
        }
        remaining -= slice.len();
    }
    None
}

/// Enlarges the buffers of `socket` to fit any datagram.
///
/// On the BSDs, `SO_SNDBUF` is the maximum datagram size, and defaults to 9,216 bytes. A datagram
/// that does not fit in `SO_RCVBUF` with its source address is dropped.
pub(crate) fn raise_datagram_buffer_sizes(socket: BorrowedFd<'_>) -> Result<()> {
    if sockopt::socket_send_buffer_size(socket)? < MAX_DATAGRAM_BYTES {
        sockopt::set_socket_send_buffer_size(socket, MAX_DATAGRAM_BYTES)?;
    }
    if sockopt::socket_recv_buffer_size(socket)? < 2 * MAX_DATAGRAM_BYTES {
        sockopt::set_socket_recv_buffer_size(socket, 2 * MAX_DATAGRAM_BYTES)?;
    }
    Ok(())
}

#[cfg(all(test, feature = "std"))]
mod tests {
    use std::os::unix::net::UnixDatagram;
    use std::vec;

    use super::*;
    use crate::AsFd;

    #[test]
    fn slices_are_truncated_to_exactly_the_limit() {
        let slices = ["ab", "", "cde"].map(|text| IoSlice::new(text.as_bytes()));
        for max_len in 0..5 {
            let truncated = truncate_slices(&slices, max_len).unwrap();
            let bytes = truncated.iter().flat_map(|slice| slice.iter());
            assert!(bytes.eq(&b"abcde"[..max_len]), "{max_len}");
        }
        assert!(truncate_slices(&slices, 5).is_none());

        let buffer = vec![0; 3 << 20];
        let slices = [IoSlice::new(&buffer); 1000];
        let truncated = truncate_slices(&slices, MAX_TRANSFER_BYTES).unwrap();
        let total_len: usize = truncated.iter().map(|slice| slice.len()).sum();
        assert_eq!(total_len, i32::MAX as usize);
    }

    /// On Linux too, `SO_SNDBUF` limits the size of a Unix datagram.
    #[test]
    fn raised_buffers_fit_the_largest_udp_payload() {
        let (sender, receiver) = UnixDatagram::pair().unwrap();
        sockopt::set_socket_send_buffer_size(&sender, 9216).unwrap();
        sockopt::set_socket_recv_buffer_size(&receiver, 9216).unwrap();
        let mut datagram = vec![0; 65_507];
        let error = sender.send(&datagram).unwrap_err();
        assert_eq!(error.raw_os_error(), Some(libc::EMSGSIZE));

        raise_datagram_buffer_sizes(sender.as_fd()).unwrap();
        raise_datagram_buffer_sizes(receiver.as_fd()).unwrap();
        assert!(sockopt::socket_recv_buffer_size(&receiver).unwrap() > datagram.len());
        assert_eq!(sender.send(&datagram).unwrap(), 65_507);
        assert_eq!(receiver.recv(&mut datagram).unwrap(), 65_507);
    }
}
