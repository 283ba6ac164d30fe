//! The socket calls whose flags differ between platforms.

use rustix::net::{
    self, AddressFamily, SendFlags, Shutdown, SocketAddrAny, SocketFlags, SocketType,
};

use crate::control_layout::ControlLayout;
use crate::{BorrowedFd, OwnedFd, Result};

pub(crate) const SEND_FLAGS: SendFlags = SendFlags::NOSIGNAL;
pub(crate) const SEND_MORE_FLAGS: SendFlags = SEND_FLAGS.union(SendFlags::MORE);
/// `ipi_spec_dst` is the interface's unicast address, even for a broadcast datagram.
///
/// [`ip(7)`](https://man7.org/linux/man-pages/man7/ip.7.html)
pub(crate) const IPV4_DESTINATION: ControlLayout = ControlLayout {
    option: libc::IP_PKTINFO,
    size: size_of::<libc::in_pktinfo>(),
    receive_offset: core::mem::offset_of!(libc::in_pktinfo, ipi_spec_dst),
    send_offset: core::mem::offset_of!(libc::in_pktinfo, ipi_spec_dst),
};
const FLAGS: SocketFlags = SocketFlags::NONBLOCK.union(SocketFlags::CLOEXEC);

pub(crate) fn open(family: AddressFamily, kind: SocketType) -> Result<OwnedFd> {
    net::socket_with(family, kind, FLAGS, None)
}

/// The new socket inherits `TCP_NODELAY` from the listener.
pub(crate) fn accept(listener: BorrowedFd<'_>) -> Result<(OwnedFd, Option<SocketAddrAny>)> {
    net::acceptfrom_with(listener, FLAGS)
}

pub(crate) fn set_tcp_cork(socket: BorrowedFd<'_>) -> Result<()> {
    net::sockopt::set_tcp_cork(socket, true)
}

pub(crate) fn shutdown_write(socket: BorrowedFd<'_>) -> Result<()> {
    net::shutdown(socket, Shutdown::Write)
}

pub(crate) fn send_file(
    socket: BorrowedFd<'_>,
    file: BorrowedFd<'_>,
    mut offset: u64,
    len: usize,
) -> Result<usize> {
    rustix::fs::sendfile(socket, file, Some(&mut offset), len)
}
