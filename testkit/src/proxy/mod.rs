//! A proxy that splits, delays, stalls, truncates or resets a stream at a given byte offset.
//!
//! Its single thread forwards bytes only while it holds the state lock, so no method observes a
//! partially applied fault. Offsets count the bytes of one direction over all connections, since
//! the last [`Proxy::inject_fault`] or [`Proxy::clear_fault`].

mod connection;
mod datagrams;
mod fault;

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use connection::ProxyConnection;
use datagrams::UdpForwarder;
use fault::FaultInjector;
pub use fault::{Direction, Fault, Transfer};

/// Forwards TCP and UDP from a loopback port to one server, until it is dropped.
#[derive(Debug)]
pub struct Proxy {
    address: SocketAddr,
    state: Arc<Mutex<State>>,
    wake_sender: UnixStream,
    thread: Option<JoinHandle<()>>,
}

#[derive(Debug, Default)]
struct State {
    injector: FaultInjector,
    connections: Vec<ProxyConnection>,
    pending_datagrams: Vec<datagrams::PendingDatagram>,
}

impl Proxy {
    /// Starts a proxy to `server`, with no pending fault.
    pub fn start(server: SocketAddr) -> Self {
        let bind = |_| {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).ok()?;
            Some((UdpSocket::bind(listener.local_addr().ok()?).ok()?, listener))
        };
        let (client_socket, listener) = (0..100)
            .find_map(bind)
            .expect("no port is free for both TCP and UDP");
        let (wake_sender, wake_receiver) = UnixStream::pair().expect("socketpair() failed");
        listener
            .set_nonblocking(true)
            .expect("failed to set O_NONBLOCK");
        let (address, state) = (
            listener.local_addr().expect("getsockname() failed"),
            Arc::default(),
        );
        let event_loop = EventLoop {
            server,
            listener,
            datagrams: UdpForwarder::new(client_socket, server),
            wake_receiver,
            state: Arc::clone(&state),
        };
        let thread = Some(thread::spawn(move || event_loop.run()));
        Self {
            address,
            state,
            wake_sender,
            thread,
        }
    }

    /// Returns the address that clients connect to.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Applies `fault` once, after `offset` more bytes have been forwarded in `direction`.
    pub fn inject_fault(&self, direction: Direction, offset: usize, fault: Fault) {
        self.lock_state().injector = FaultInjector::new(direction, offset, fault);
    }

    /// Removes the pending fault and returns the transfers since the last injection or call. A
    /// fault that has been triggered stays in effect on its connection.
    pub fn clear_fault(&self) -> Vec<Transfer> {
        std::mem::take(&mut self.lock_state().injector).transfers
    }

    /// Returns whether the injected fault has been triggered.
    pub fn is_triggered(&self) -> bool {
        self.lock_state().injector.is_triggered
    }

    /// Resumes every stalled or delayed connection and datagram.
    pub fn resume_forwarding(&self) {
        let mut state = self.lock_state();
        state
            .connections
            .iter_mut()
            .for_each(ProxyConnection::resume_forwarding);
        state
            .pending_datagrams
            .iter_mut()
            .for_each(datagrams::PendingDatagram::resume_forwarding);
        drop(state);
        (&self.wake_sender)
            .write_all(&[0])
            .expect("the proxy thread has exited");
    }

    /// Returns the number of connections that the client has not closed.
    pub fn connection_count(&self) -> usize {
        let connections = &self.lock_state().connections;
        connections
            .iter()
            .filter(|connection| connection.is_client_open())
            .count()
    }

    /// Returns whether a connection that the client has not closed is stalled.
    pub fn has_stalled_connection(&self) -> bool {
        let connections = &self.lock_state().connections;
        connections
            .iter()
            .any(|connection| connection.is_client_open() && connection.is_stalled())
    }

    fn lock_state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("the proxy thread has panicked")
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        let _ = self.wake_sender.shutdown(std::net::Shutdown::Write);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// The event loop of the proxy's thread.
struct EventLoop {
    server: SocketAddr,
    listener: TcpListener,
    datagrams: UdpForwarder,
    /// A byte on this socket wakes the loop, and EOF stops it.
    wake_receiver: UnixStream,
    state: Arc<Mutex<State>>,
}

impl EventLoop {
    fn run(mut self) {
        self.wake_receiver
            .set_nonblocking(true)
            .expect("failed to set O_NONBLOCK");
        while !matches!((&self.wake_receiver).read(&mut [0; 64]), Ok(0)) {
            let mut guard = self.state.lock().expect("the state lock is poisoned");
            let State {
                injector,
                connections,
                pending_datagrams,
            } = &mut *guard;
            while let Ok((client, _)) = self.listener.accept() {
                connections.extend(ProxyConnection::open(client, self.server));
            }
            connections.retain_mut(|connection| connection.forward_pending(injector));
            self.datagrams.forward_pending(injector, pending_datagrams);

            let resume_times = connections.iter().filter_map(ProxyConnection::resume_time);
            let resume_time = resume_times
                .chain(
                    pending_datagrams
                        .iter()
                        .filter_map(|datagram| datagram.resume_time),
                )
                .min();
            let interests: Vec<_> = connections
                .iter()
                .flat_map(ProxyConnection::list_interests)
                .collect();
            drop(guard);
            let fixed_fds = [self.wake_receiver.as_fd(), self.listener.as_fd()].into_iter();
            let fixed_fds = fixed_fds.chain(self.datagrams.sockets());
            let interests = interests
                .iter()
                .map(|(stream, flags)| (stream.as_fd(), *flags));
            wait_for_events(
                fixed_fds.map(|fd| (fd, PollFlags::IN)).chain(interests),
                resume_time,
            );
        }
    }
}

fn wait_for_events<'a>(
    interests: impl Iterator<Item = (BorrowedFd<'a>, PollFlags)>,
    resume_time: Option<Instant>,
) {
    let interests = interests.map(|(fd, flags)| PollFd::from_borrowed_fd(fd, flags));
    let timeout =
        resume_time.map(|resume_time| resume_time.saturating_duration_since(Instant::now()));
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    // EINTR only starts the next iteration early.
    let _ = poll(&mut interests.collect::<Vec<_>>(), timeout.as_ref());
}
