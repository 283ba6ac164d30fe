//! UDP forwarding.
//!
//! Requests are sent from a fixed set of sockets in round-robin order, so the proxy's descriptor
//! count is constant. A response is forwarded to the last client that used its socket.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

use super::fault::{Direction, Fault, FaultInjector};

/// Maximum number of requests that await a response.
const SOCKET_COUNT: usize = 8;

pub(super) struct UdpForwarder {
    client_socket: UdpSocket,
    server: SocketAddr,
    /// The sockets that face the server, each with the address of its last client.
    server_sockets: [(UdpSocket, Option<SocketAddr>); SOCKET_COUNT],
    last_index: usize,
    buffer: Vec<u8>,
}

/// A datagram that has not been forwarded yet.
#[derive(Debug)]
pub(super) struct PendingDatagram {
    bytes: Vec<u8>,
    /// Index in `server_sockets` for a request, or `None` for a response.
    socket_index: Option<usize>,
    destination: SocketAddr,
    /// When to send it, or `None` while it is stalled.
    pub(super) resume_time: Option<Instant>,
}

impl PendingDatagram {
    fn new(bytes: &[u8], socket_index: Option<usize>, destination: SocketAddr) -> Self {
        let (bytes, resume_time) = (bytes.to_vec(), Some(Instant::now()));
        Self {
            bytes,
            socket_index,
            destination,
            resume_time,
        }
    }

    pub(super) fn resume_forwarding(&mut self) {
        self.resume_time = Some(Instant::now());
    }

    /// Applies the pending fault if its offset is in this datagram. Returns `None` if it is
    /// dropped.
    fn apply_fault(mut self, direction: Direction, injector: &mut FaultInjector) -> Option<Self> {
        let (bytes_before_fault, length) =
            (injector.bytes_before_fault(direction), self.bytes.len());
        let fault = (bytes_before_fault < length)
            .then(|| injector.trigger_fault())
            .flatten();
        injector.record_transfer(direction, length);
        match fault {
            None | Some(Fault::Trickle) => {}
            Some(Fault::Delay(delay)) => self.resume_time = Some(Instant::now() + delay),
            Some(Fault::Stall) => self.resume_time = None,
            Some(Fault::Truncate) => self.bytes.truncate(bytes_before_fault),
            Some(Fault::Reset) => return None,
        }
        Some(self)
    }
}

impl UdpForwarder {
    pub(super) fn new(client_socket: UdpSocket, server: SocketAddr) -> Self {
        let bind_socket =
            || UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).expect("failed to bind a UDP socket");
        let server_sockets = std::array::from_fn(|_| (bind_socket(), None));
        for socket in server_sockets
            .iter()
            .map(|(socket, _)| socket)
            .chain([&client_socket])
        {
            socket
                .set_nonblocking(true)
                .expect("failed to set O_NONBLOCK");
        }
        Self {
            client_socket,
            server,
            server_sockets,
            last_index: 0,
            buffer: vec![0; 64 * 1024],
        }
    }

    pub(super) fn sockets(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let server_sockets = self.server_sockets.iter().map(|(socket, _)| socket.as_fd());
        server_sockets.chain([self.client_socket.as_fd()])
    }

    pub(super) fn forward_pending(
        &mut self,
        injector: &mut FaultInjector,
        pending_datagrams: &mut Vec<PendingDatagram>,
    ) {
        while let Ok((length, client)) = self.client_socket.recv_from(&mut self.buffer) {
            self.last_index = (self.last_index + 1) % SOCKET_COUNT;
            self.server_sockets[self.last_index].1 = Some(client);
            let request =
                PendingDatagram::new(&self.buffer[..length], Some(self.last_index), self.server);
            pending_datagrams.extend(request.apply_fault(Direction::ToServer, injector));
        }
        for (socket, client) in &self.server_sockets {
            while let Some(client) = *client
                && let Ok(length) = socket.recv(&mut self.buffer)
            {
                let response = PendingDatagram::new(&self.buffer[..length], None, client);
                pending_datagrams.extend(response.apply_fault(Direction::ToClient, injector));
            }
        }
        let now = Instant::now();
        for datagram in pending_datagrams.extract_if(.., |datagram| {
            datagram
                .resume_time
                .is_some_and(|resume_time| resume_time <= now)
        }) {
            let socket = datagram
                .socket_index
                .map_or(&self.client_socket, |socket_index| {
                    &self.server_sockets[socket_index].0
                });
            // A send error is equivalent to packet loss.
            let _ = socket.send_to(&datagram.bytes, datagram.destination);
        }
    }
}
