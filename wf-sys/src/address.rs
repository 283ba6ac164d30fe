//! Socket addresses.

use alloc::string::String;
use alloc::sync::Arc;
use core::mem::offset_of;
use core::net::{IpAddr, SocketAddr};
use core::{fmt, slice};

use rustix::net::{AddressFamily, SocketAddrAny, SocketAddrUnix};

use crate::Result;

/// The address of a socket.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Address {
    /// An IPv4 or IPv6 address and a port.
    Ip(SocketAddr),
    /// The path of a Unix socket. It is empty for an unbound peer.
    Unix(Arc<str>),
}

/// The source and destination addresses of a received datagram.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DatagramSource {
    /// The sender's address.
    pub peer: Address,
    /// The destination address, which a reply must use as its source address.
    pub(crate) local: Option<IpAddr>,
}

impl Address {
    /// Returns the IP address and port, or `None` for a Unix socket.
    #[inline]
    pub fn ip(&self) -> Option<SocketAddr> {
        match self {
            Self::Ip(address) => Some(*address),
            Self::Unix(_) => None,
        }
    }

    pub(crate) fn to_raw(&self) -> Result<SocketAddrAny> {
        Ok(match self {
            Self::Ip(address) => (*address).into(),
            Self::Unix(path) => SocketAddrUnix::new(&**path)?.into(),
        })
    }

    pub(crate) fn from_raw(raw: Option<SocketAddrAny>) -> Self {
        if let Some(Ok(address)) = raw.clone().map(SocketAddr::try_from) {
            return Self::Ip(address);
        }
        let unix = raw.filter(|raw| raw.address_family() == AddressFamily::UNIX);
        let path = unix.as_ref().and_then(read_unix_path);
        Self::Unix(String::from_utf8_lossy(path.unwrap_or_default()).into())
    }
}

/// Reads `sun_path` directly: macOS pads it with NUL bytes or omits the terminator. rustix panics
/// on the padding in debug builds, and rejects the missing terminator.
fn read_unix_path(raw: &SocketAddrAny) -> Option<&[u8]> {
    // SAFETY: `raw` has `addr_len()` initialised bytes, and the slice borrows it.
    let bytes = unsafe { slice::from_raw_parts(raw.as_ptr().cast(), raw.addr_len() as usize) };
    let padded: &[u8] = bytes.get(offset_of!(libc::sockaddr_un, sun_path)..)?;
    padded.split(|&byte| byte == 0).next()
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        Self::Ip(address)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip(address) => address.fmt(f),
            Self::Unix(path) => write!(f, "unix:{path}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_unix_path_may_be_padded_or_unterminated() {
        for (path, len) in [("", 16), ("/run/a", 8), ("/run/a", 9), ("/run/a", 106)] {
            let address = Address::Unix(path.into());
            let raw = address.to_raw().unwrap();
            let mut padded = [0_u8; 128];
            // SAFETY: `raw` has `addr_len()` bytes, which is less than `padded.len()`.
            unsafe {
                padded
                    .as_mut_ptr()
                    .copy_from(raw.as_ptr().cast(), raw.addr_len() as usize)
            };
            // SAFETY: `padded` starts with an address, and has more than `len` bytes.
            let raw = unsafe { SocketAddrAny::read(padded.as_ptr().cast(), len) };
            assert_eq!(Address::from_raw(Some(raw)), address);
        }
    }
}
