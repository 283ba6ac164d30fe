//! The socket calls that differ from Linux. As on Linux, an accepted socket inherits `TCP_NODELAY`.

use rustix::fd::AsRawFd;
use rustix::net::{self, SendFlags, Shutdown};

pub(crate) use super::system::{IPV4_DESTINATION, accept, open};
use crate::{BorrowedFd, Errno, Result, check_libc_result};

/// macOS supports `MSG_NOSIGNAL`, although rustix does not define it there.
pub(crate) const SEND_FLAGS: SendFlags = SendFlags::from_bits_retain(libc::MSG_NOSIGNAL as u32);
/// These systems have no `MSG_MORE`.
pub(crate) const SEND_MORE_FLAGS: SendFlags = SEND_FLAGS;

/// A no-op: these systems have no `TCP_CORK`.
pub(crate) fn set_tcp_cork(_: BorrowedFd<'_>) -> Result<()> {
    Ok(())
}

pub(crate) fn shutdown_write(socket: BorrowedFd<'_>) -> Result<()> {
    match net::shutdown(socket, Shutdown::Write) {
        // The write half is already shut down, and unread input may remain.
        Err(Errno::NOTCONN) => Ok(()),
        result => result,
    }
}

/// [`sendfile(2)`](https://man.freebsd.org/cgi/man.cgi?query=sendfile&sektion=2)
pub(crate) fn send_file(
    socket: BorrowedFd<'_>,
    file: BorrowedFd<'_>,
    offset: u64,
    len: usize,
) -> Result<usize> {
    // `sendfile` interprets a length of zero as the entire file.
    if len == 0 {
        return Ok(0);
    }
    let offset = offset.try_into().map_err(|_| Errno::INVAL)?;
    let len = len.try_into().unwrap_or(libc::off_t::MAX);
    let (result, sent) = super::system::sendfile(file.as_raw_fd(), socket.as_raw_fd(), offset, len);
    match check_libc_result(result as isize) {
        // `sendfile` also returns an error after a partial send.
        Err(Errno::AGAIN | Errno::INTR) if sent > 0 => Ok(sent as usize),
        result => result.map(|_| sent as usize),
    }
}
