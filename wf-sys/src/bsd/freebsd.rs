//! FreeBSD-specific constants and system calls.

use core::ptr::null_mut;

use libc::{c_int, off_t};
#[cfg(feature = "file")]
pub(crate) use rustix::fs::{fdatasync as sync_data, fsync as sync_all};
use rustix::net::{self, AddressFamily, SocketAddrAny, SocketFlags, SocketType};

use crate::control_layout::ControlLayout;
use crate::{BorrowedFd, OwnedFd, Result};

/// The clock that `EVFILT_TIMER` uses.
pub(super) const CLOCK: libc::clockid_t = libc::CLOCK_MONOTONIC;
/// FreeBSD needs no flag to disable timer coalescing.
pub(super) const PRECISE_TIMER_FLAGS: u32 = 0;
/// The control message holds only an `in_addr`. `IP_SENDSRCADDR` has the same value as
/// `IP_RECVDSTADDR`.
///
/// [`ip(4)`](https://man.freebsd.org/cgi/man.cgi?query=ip&sektion=4)
pub(crate) const IPV4_DESTINATION: ControlLayout = ControlLayout {
    option: libc::IP_RECVDSTADDR,
    size: size_of::<libc::in_addr>(),
    receive_offset: 0,
    send_offset: 0,
};
const FLAGS: SocketFlags = SocketFlags::NONBLOCK.union(SocketFlags::CLOEXEC);

pub(crate) fn open(family: AddressFamily, kind: SocketType) -> Result<OwnedFd> {
    net::socket_with(family, kind, FLAGS, None)
}

pub(crate) fn accept(listener: BorrowedFd<'_>) -> Result<(OwnedFd, Option<SocketAddrAny>)> {
    net::acceptfrom_with(listener, FLAGS)
}

/// Returns the system call's return value and the number of bytes sent.
pub(super) fn sendfile(file: c_int, socket: c_int, offset: off_t, len: off_t) -> (c_int, off_t) {
    let (len, mut count) = (len as usize, 0);
    // SAFETY: `count` is writable, and the `hdtr` pointer may be null.
    let result = unsafe { libc::sendfile(file, socket, offset, len, null_mut(), &mut count, 0) };
    (result, count)
}
