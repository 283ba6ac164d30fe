//! Non-blocking sockets.
//!
//! Every socket has `FD_CLOEXEC` set and never raises `SIGPIPE`. Every TCP socket has `TCP_NODELAY`
//! set.

use core::time::Duration;

use bytes::BufMut;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{
    self, AddressFamily, RecvFlags, SendAncillaryBuffer, SocketAddrAny, SocketType, sockopt,
};

use crate::io_limits::MAX_TRANSFER_BYTES;
use crate::os::socket as os;
use crate::{
    Address, AsFd, BorrowedFd, DatagramSource, Errno, IoSlice, OwnedFd, Result, datagram, io_limits,
};

/// Whether this is macOS or FreeBSD. The code that it guards is compiled and tested on Linux too.
const IS_BSD: bool = !cfg!(target_os = "linux");

/// The socket type.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Transport {
    /// A byte stream: TCP, or a Unix stream socket.
    #[default]
    Stream,
    /// Datagrams: UDP.
    Datagram,
}

/// A non-blocking socket. A call that would block fails with [`Errno::AGAIN`].
#[derive(Debug)]
pub struct Socket(OwnedFd);

impl Socket {
    /// Binds to `address` and, for a stream socket, listens with the maximum backlog. The IPv6
    /// wildcard address also accepts IPv4 peers.
    ///
    /// [`bind(2)`](https://man7.org/linux/man-pages/man2/bind.2.html),
    /// [`listen(2)`](https://man7.org/linux/man-pages/man2/listen.2.html)
    pub fn listen(address: &Address, transport: Transport) -> Result<Self> {
        let (socket, raw) = Self::open(address, transport)?;
        if raw.address_family() == AddressFamily::INET6 {
            sockopt::set_ipv6_v6only(&socket, false)?;
        }
        // On a datagram socket, `SO_REUSEADDR` would let two servers bind the same port.
        if transport == Transport::Stream {
            sockopt::set_socket_reuseaddr(&socket, true)?;
        }
        net::bind(&socket, &raw)?;
        if transport == Transport::Stream {
            net::listen(&socket, i32::MAX)?;
        }
        Ok(socket)
    }

    /// Starts a non-blocking connect. It has completed once the socket is writable, and
    /// [`take_error`](Self::take_error) then returns its result. If the backlog of a Unix socket is
    /// full, it fails with `AGAIN`.
    ///
    /// [`connect(2)`](https://man7.org/linux/man-pages/man2/connect.2.html)
    pub fn connect(address: &Address, transport: Transport) -> Result<Self> {
        let (socket, raw) = Self::open(address, transport)?;
        match net::connect(&socket, &raw) {
            Ok(()) | Err(Errno::INPROGRESS) => Ok(socket),
            // For a full backlog, Linux returns `EAGAIN` and the BSDs return `ECONNREFUSED`.
            Err(Errno::CONNREFUSED)
                if IS_BSD && address.ip().is_none() && !Self::is_stale_file(address) =>
            {
                Err(Errno::AGAIN)
            }
            Err(errno) => Err(errno),
        }
    }

    /// Returns whether `address` is a Unix socket file to which no socket is bound, such as one left
    /// by a crashed server.
    ///
    /// It connects a datagram socket. A bound stream socket rejects that with `EPROTOTYPE` before the
    /// kernel checks its backlog, so `ECONNREFUSED` is unambiguous and the server sees no connection.
    pub fn is_stale_file(address: &Address) -> bool {
        address.ip().is_none()
            && Self::open(address, Transport::Datagram)
                .is_ok_and(|(probe, raw)| net::connect(&probe, &raw) == Err(Errno::CONNREFUSED))
    }

    fn open(address: &Address, transport: Transport) -> Result<(Self, SocketAddrAny)> {
        let raw = address.to_raw()?;
        let kind = match transport {
            Transport::Stream => SocketType::STREAM,
            Transport::Datagram => SocketType::DGRAM,
        };
        let socket = Self(os::open(raw.address_family(), kind)?);
        socket.configure(address, transport)?;
        Ok((socket, raw))
    }

    fn configure(&self, address: &Address, transport: Transport) -> Result<()> {
        if IS_BSD && transport == Transport::Datagram {
            io_limits::raise_datagram_buffer_sizes(self.as_fd())?;
        }
        match (address, transport) {
            (Address::Ip(_), Transport::Stream) => self.disable_nagle(),
            // A socket bound to a specific address needs no source address, and FreeBSD rejects
            // one.
            (Address::Ip(ip), Transport::Datagram) if ip.ip().to_canonical().is_unspecified() => {
                datagram::enable_packet_info(self.as_fd(), ip.is_ipv6())
            }
            _ => Ok(()),
        }
    }

    /// Sets `TCP_NODELAY`. Only a connection that was in the backlog before its listener was
    /// adopted needs this call.
    pub fn disable_nagle(&self) -> Result<()> {
        sockopt::set_tcp_nodelay(self, true)
    }

    /// Takes ownership of an existing socket, and makes it non-blocking.
    pub fn adopt(descriptor: OwnedFd) -> Result<Self> {
        let socket = Self(descriptor);
        socket.configure(&socket.local_address()?, socket.transport()?)?;
        rustix::io::ioctl_fionbio(&socket, true)?;
        Ok(socket)
    }

    /// Adopts a duplicate of descriptor `number`, which the parent process passed to this one. The
    /// original stays open, with `FD_CLOEXEC` set. Fails with `BADF` if `number` is closed or was
    /// opened by this process.
    #[cfg(feature = "std")]
    pub fn inherit(number: crate::RawFd) -> Result<Self> {
        Self::adopt(crate::inherited::duplicate_socket(number)?)
    }

    /// Accepts the next pending connection, and returns it with its peer address.
    ///
    /// [`accept(2)`](https://man7.org/linux/man-pages/man2/accept.2.html)
    pub fn accept(&self) -> Result<(Self, Address)> {
        let (descriptor, peer) = os::accept(self.as_fd())?;
        Ok((Self(descriptor), Address::from_raw(peer)))
    }

    /// Returns whether a connection is pending. This costs far less than an `accept` that fails
    /// with `AGAIN`, for which the kernel first allocates a socket.
    ///
    /// [`poll(2)`](https://man7.org/linux/man-pages/man2/poll.2.html)
    pub fn has_pending_connection(&self) -> bool {
        let mut poll_fds = [PollFd::new(self, PollFlags::IN)];
        poll(&mut poll_fds, Some(&Timespec::default())) != Ok(0)
    }

    /// Appends received bytes to `buffer`, up to its spare capacity, and returns their count. Zero
    /// means EOF on a stream.
    ///
    /// [`recv(2)`](https://man7.org/linux/man-pages/man2/recv.2.html)
    #[inline]
    pub fn receive(&self, buffer: &mut impl BufMut) -> Result<usize> {
        let ((filled, _), _) = net::recv(self, get_spare_capacity(buffer), RecvFlags::empty())?;
        let count = filled.len();
        // SAFETY: the kernel wrote the first `count` spare bytes.
        unsafe { buffer.advance_mut(count) };
        Ok(count)
    }

    /// Appends one datagram to `buffer`, and returns its addresses. A datagram longer than the
    /// spare capacity is truncated.
    ///
    /// [`recvmsg(2)`](https://man7.org/linux/man-pages/man2/recvmsg.2.html)
    pub fn receive_from(&self, buffer: &mut impl BufMut) -> Result<DatagramSource> {
        let (count, origin) = datagram::receive(self.as_fd(), get_spare_capacity(buffer))?;
        // SAFETY: the kernel wrote the first `count` spare bytes.
        unsafe { buffer.advance_mut(count) };
        Ok(origin)
    }

    /// Sends `slices` in one system call, and returns the number of bytes that the kernel accepted.
    ///
    /// [`sendmsg(2)`](https://man7.org/linux/man-pages/man2/sendmsg.2.html)
    #[inline]
    pub fn send(&self, slices: &[IoSlice<'_>]) -> Result<usize> {
        if IS_BSD && let Some(truncated) = io_limits::truncate_slices(slices, MAX_TRANSFER_BYTES) {
            return self.send(&truncated);
        }
        match slices {
            // `send` saves the kernel from copying and validating an `iovec` array.
            #[cfg(feature = "std")]
            [slice] => net::send(self, slice, os::SEND_FLAGS),
            _ => net::sendmsg(
                self,
                slices,
                &mut SendAncillaryBuffer::default(),
                os::SEND_FLAGS,
            ),
        }
    }

    /// Sends `bytes`, which the kernel may delay to coalesce them with the next send.
    ///
    /// `MSG_MORE` in [`send(2)`](https://man7.org/linux/man-pages/man2/send.2.html)
    pub fn send_more(&self, bytes: &[u8]) -> Result<usize> {
        let len = bytes.len().min(MAX_TRANSFER_BYTES);
        net::send(self, &bytes[..len], os::SEND_MORE_FLAGS)
    }

    /// Sends up to `len` bytes of `file` from `offset` without copying them. It blocks on disk I/O
    /// unless they are in the page cache. Zero means EOF. Unlike the other methods it can raise
    /// `SIGPIPE`, which Rust programs ignore by default.
    ///
    /// [`sendfile(2)`](https://man7.org/linux/man-pages/man2/sendfile.2.html)
    pub fn send_file(&self, file: impl AsFd, offset: u64, len: usize) -> Result<usize> {
        os::send_file(self.as_fd(), file.as_fd(), offset, len)
    }

    /// Sends `slices` as one datagram to `origin.peer`, from the destination address of the
    /// request.
    pub fn send_reply(&self, slices: &[IoSlice<'_>], origin: &DatagramSource) -> Result<usize> {
        datagram::send(self.as_fd(), slices, origin)
    }

    /// Enables TCP keepalive probes after 60 s of inactivity, so that an unreachable peer causes an
    /// error.
    ///
    /// `TCP_KEEPIDLE` in [`tcp(7)`](https://man7.org/linux/man-pages/man7/tcp.7.html)
    pub fn enable_tcp_keepalive(&self) -> Result<()> {
        sockopt::set_tcp_keepidle(self, Duration::from_secs(60))?;
        sockopt::set_tcp_keepintvl(self, Duration::from_secs(10))?;
        sockopt::set_socket_keepalive(self, true)
    }

    /// Delays partial segments until [`shutdown_write`](Self::shutdown_write), so that the last
    /// bytes and the FIN share one segment. It applies only on Linux, for at most 200 ms.
    ///
    /// `TCP_CORK` in [`tcp(7)`](https://man7.org/linux/man-pages/man7/tcp.7.html)
    pub fn set_tcp_cork(&self) -> Result<()> {
        os::set_tcp_cork(self.as_fd())
    }

    /// Shuts down the write half. The peer reads EOF after the buffered bytes.
    ///
    /// [`shutdown(2)`](https://man7.org/linux/man-pages/man2/shutdown.2.html)
    pub fn shutdown_write(&self) -> Result<()> {
        os::shutdown_write(self.as_fd())
    }

    /// Makes `close` send an RST and discard unsent bytes, so that the peer cannot mistake a
    /// truncated stream for a complete one.
    ///
    /// `SO_LINGER` in [`socket(7)`](https://man7.org/linux/man-pages/man7/socket.7.html)
    pub fn reset_on_close(&self) -> Result<()> {
        sockopt::set_socket_linger(self, Some(Duration::ZERO))
    }

    /// Returns and clears the socket's pending error (`SO_ERROR`).
    pub fn take_error(&self) -> Result<()> {
        sockopt::socket_error(self)?
    }

    /// Returns the address that this socket is bound to.
    pub fn local_address(&self) -> Result<Address> {
        Ok(Address::from_raw(Some(net::getsockname(self)?)))
    }

    /// Returns the socket type.
    pub fn transport(&self) -> Result<Transport> {
        match sockopt::socket_type(self)? {
            SocketType::STREAM => Ok(Transport::Stream),
            SocketType::DGRAM => Ok(Transport::Datagram),
            _ => Err(Errno::PROTOTYPE),
        }
    }
}

#[inline]
fn get_spare_capacity(buffer: &mut impl BufMut) -> &mut [core::mem::MaybeUninit<u8>] {
    // SAFETY: the slice is passed only to the kernel, which never reads it or de-initialises a
    // byte.
    let spare = unsafe { buffer.chunk_mut().as_uninit_slice_mut() };
    let len = spare.len().min(MAX_TRANSFER_BYTES);
    &mut spare[..len]
}

impl AsFd for Socket {
    #[inline]
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl From<Socket> for OwnedFd {
    fn from(socket: Socket) -> Self {
        socket.0
    }
}
