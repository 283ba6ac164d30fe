//! Sending and receiving datagrams with their local address, which rustix does not expose. A server
//! bound to a wildcard address must reply from the request's destination address, or a client with
//! a connected socket drops the reply.
//!
//! `IPV6_RECVPKTINFO` in [`ipv6(7)`](https://man7.org/linux/man-pages/man7/ipv6.7.html)

use core::mem::{MaybeUninit, offset_of, zeroed};
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use rustix::fd::AsRawFd;
use rustix::net::SocketAddrAny;
use rustix::net::addr::SocketAddrStorage;

use crate::os::socket::IPV4_DESTINATION as V4;
use crate::{Address, BorrowedFd, DatagramSource, IoSlice, Result, check_libc_result};

// SAFETY: the call only computes a size.
const HEADER_LEN: usize = unsafe { libc::CMSG_LEN(0) } as usize;

/// One control message, with `data` at the `CMSG_DATA` offset and sized for IPv4 or IPv6.
#[repr(C)]
struct ControlMessage {
    header: libc::cmsghdr,
    _padding: [u8; HEADER_LEN - size_of::<libc::cmsghdr>()],
    /// Large enough for `in6_pktinfo`: a destination address and an interface index.
    data: [u8; 24],
}

fn new_zeroed_message() -> (libc::msghdr, ControlMessage) {
    // SAFETY: both types hold only integers and raw pointers, for which zero is valid.
    unsafe { zeroed() }
}

pub(crate) fn enable_packet_info(socket: BorrowedFd<'_>, is_ipv6: bool) -> Result<()> {
    // The IPv6 option also covers IPv4 peers of a dual-stack socket, as IPv4-mapped addresses.
    let (level, option) = if is_ipv6 {
        (libc::IPPROTO_IPV6, libc::IPV6_RECVPKTINFO)
    } else {
        (libc::IPPROTO_IP, V4.option)
    };
    let enabled: libc::c_int = 1;
    let (value, size) = ((&raw const enabled).cast(), size_of_val(&enabled) as _);
    // SAFETY: `value` points to `size` readable bytes.
    check_libc_result(
        unsafe { libc::setsockopt(socket.as_raw_fd(), level, option, value, size) } as isize,
    )
    .map(drop)
}

pub(crate) fn receive(
    socket: BorrowedFd<'_>,
    buffer: &mut [MaybeUninit<u8>],
) -> Result<(usize, DatagramSource)> {
    let (mut message, mut control) = new_zeroed_message();
    let mut peer = MaybeUninit::<SocketAddrStorage>::zeroed();
    let mut iovec = libc::iovec {
        iov_base: buffer.as_mut_ptr().cast(),
        iov_len: buffer.len(),
    };
    message.msg_iov = &raw mut iovec;
    message.msg_iovlen = 1;
    message.msg_name = peer.as_mut_ptr().cast();
    message.msg_namelen = size_of_val(&peer) as _;
    message.msg_control = (&raw mut control).cast();
    message.msg_controllen = size_of_val(&control) as _;
    // SAFETY: each pointer in `message` is valid for writes of its corresponding length.
    let count =
        check_libc_result(unsafe { libc::recvmsg(socket.as_raw_fd(), &raw mut message, 0) })?;
    let has_peer_address = message.msg_namelen as usize >= offset_of!(libc::sockaddr, sa_data);
    // SAFETY: the kernel wrote `msg_namelen` bytes of address, which fit in `peer`.
    let peer = has_peer_address.then(|| unsafe { SocketAddrAny::new(peer, message.msg_namelen) });
    let data = &control.data;
    let local = match (control.header.cmsg_level, control.header.cmsg_type) {
        (libc::IPPROTO_IP, kind) if kind == V4.option => data[V4.receive_offset..]
            .first_chunk::<4>()
            .map(|&ip| Ipv4Addr::from(ip).into()),
        (libc::IPPROTO_IPV6, libc::IPV6_PKTINFO) => data
            .first_chunk::<16>()
            .map(|&ip| Ipv6Addr::from(ip).into()),
        _ => None,
    };
    // A reply to an IPv4 peer needs the IPv4 control message, even on a dual-stack socket.
    let local = local.map(|ip: IpAddr| ip.to_canonical());
    let local = local.filter(|ip| !ip.is_multicast() && *ip != Ipv4Addr::BROADCAST);
    let peer = Address::from_raw(peer);
    Ok((count, DatagramSource { peer, local }))
}

pub(crate) fn send(
    socket: BorrowedFd<'_>,
    slices: &[IoSlice<'_>],
    origin: &DatagramSource,
) -> Result<usize> {
    let (mut message, mut control) = new_zeroed_message();
    let peer = origin.peer.to_raw()?;
    // `IoSlice` has the layout of `iovec`.
    message.msg_iov = slices.as_ptr().cast_mut().cast();
    message.msg_iovlen = slices.len() as _;
    message.msg_name = peer.as_ptr().cast_mut().cast();
    message.msg_namelen = peer.addr_len();
    if let Some(local) = origin.local {
        let (level, kind, size) = match local {
            IpAddr::V4(ip) => {
                control.data[V4.send_offset..][..4].copy_from_slice(&ip.octets());
                (libc::IPPROTO_IP, V4.option, V4.size)
            }
            IpAddr::V6(ip) => {
                control.data[..16].copy_from_slice(&ip.octets());
                (
                    libc::IPPROTO_IPV6,
                    libc::IPV6_PKTINFO,
                    size_of::<libc::in6_pktinfo>(),
                )
            }
        };
        let length = HEADER_LEN + size;
        control.header.cmsg_level = level;
        control.header.cmsg_type = kind;
        control.header.cmsg_len = length as _;
        // SAFETY: the call only computes a size, which does not exceed that of `ControlMessage`.
        let space = unsafe { libc::CMSG_SPACE(size as _) };
        message.msg_control = (&raw mut control).cast();
        message.msg_controllen = space as _;
    }
    // SAFETY: each pointer in `message` is valid for reads of its corresponding length, and the
    // kernel writes through none of them.
    check_libc_result(unsafe {
        libc::sendmsg(socket.as_raw_fd(), &raw const message, libc::MSG_NOSIGNAL)
    })
}
