//! macOS-specific constants and system calls.

use core::ptr::null_mut;

use libc::{c_int, off_t};
#[cfg(feature = "file")]
// On macOS, `fsync` does not flush the drive's write cache.
pub(crate) use rustix::fs::{fcntl_fullfsync as sync_all, fcntl_fullfsync as sync_data};
use rustix::io::{FdFlags, fcntl_setfd, ioctl_fionbio};
use rustix::net::{self, AddressFamily, SocketAddrAny, SocketType};

use crate::control_layout::ControlLayout;
use crate::{BorrowedFd, Errno, OwnedFd, Result};

/// The clock that `EVFILT_TIMER` uses. `CLOCK_MONOTONIC` drifts from it, and has only microsecond
/// resolution.
pub(super) const CLOCK: libc::clockid_t = libc::CLOCK_UPTIME_RAW;
/// Disables the timer coalescing that macOS applies to save power.
pub(super) const PRECISE_TIMER_FLAGS: u32 = libc::NOTE_CRITICAL;
/// The kernel sets only `ipi_addr` on receive, and reads the source address from `ipi_spec_dst` on
/// send.
pub(crate) const IPV4_DESTINATION: ControlLayout = ControlLayout {
    option: libc::IP_PKTINFO,
    size: size_of::<libc::in_pktinfo>(),
    receive_offset: core::mem::offset_of!(libc::in_pktinfo, ipi_addr),
    send_offset: core::mem::offset_of!(libc::in_pktinfo, ipi_spec_dst),
};

pub(crate) fn open(family: AddressFamily, kind: SocketType) -> Result<OwnedFd> {
    set_socket_flags(net::socket(family, kind, None)?)
}

pub(crate) fn accept(listener: BorrowedFd<'_>) -> Result<(OwnedFd, Option<SocketAddrAny>)> {
    let (socket, peer) = net::acceptfrom(listener)?;
    // A TCP connection that was reset while in the backlog has no peer address, and would be
    // mistaken for an unbound Unix peer.
    if peer.is_none() && net::getsockname(listener)?.address_family() != AddressFamily::UNIX {
        return Err(Errno::CONNABORTED);
    }
    Ok((set_socket_flags(socket)?, peer))
}

/// Sets `FD_CLOEXEC` and non-blocking mode. macOS has no `SOCK_CLOEXEC` or `accept4`, so a child
/// process spawned just before this call inherits the socket.
fn set_socket_flags(socket: OwnedFd) -> Result<OwnedFd> {
    fcntl_setfd(&socket, FdFlags::CLOEXEC)?;
    ioctl_fionbio(&socket, true)?;
    Ok(socket)
}

/// Returns the system call's return value and the number of bytes sent.
pub(super) fn sendfile(file: c_int, socket: c_int, offset: off_t, len: off_t) -> (c_int, off_t) {
    let mut count = len;
    // SAFETY: `count` is readable and writable, and the `hdtr` pointer may be null.
    let result = unsafe { libc::sendfile(file, socket, offset, &mut count, null_mut(), 0) };
    (result, count)
}
