//! One proxied TCP connection.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::PollFlags;
use rustix::net::sockopt::set_socket_linger;

use super::fault::{Direction, Fault, FaultInjector};

/// Limit on the buffered bytes of one direction. At the limit, reading from the source stops.
const MAX_BUFFERED_BYTES: usize = 1 << 20;
/// Delay between bytes under [`Fault::Trickle`], so that each arrives in a separate read.
const TRICKLE_INTERVAL: Duration = Duration::from_micros(50);

/// The two directions of a connection, indexed by [`Direction`].
#[derive(Debug)]
pub(super) struct ProxyConnection([Pipe; 2]);

#[derive(Debug)]
struct Pipe {
    direction: Direction,
    source: Arc<TcpStream>,
    destination: Arc<TcpStream>,
    buffered: Vec<u8>,
    /// Whether `source` has reached EOF.
    is_eof: bool,
    /// Whether `destination` has been shut down for writing. Later bytes are discarded.
    is_shut_down: bool,
    is_stalled: bool,
    is_trickling: bool,
    resume_time: Option<Instant>,
}

impl ProxyConnection {
    /// Connects to `server`. On failure it closes `client` and returns `None`.
    pub(super) fn open(client: TcpStream, server: SocketAddr) -> Option<Self> {
        let streams = [client, TcpStream::connect(server).ok()?].map(Arc::new);
        for stream in &streams {
            stream.set_nonblocking(true).ok()?;
            stream.set_nodelay(true).ok()?;
        }
        let create_pipe = |direction: Direction| Pipe {
            direction,
            source: streams[direction as usize].clone(),
            destination: streams[1 - direction as usize].clone(),
            buffered: Vec::new(),
            is_eof: false,
            is_shut_down: false,
            is_stalled: false,
            is_trickling: false,
            resume_time: None,
        };
        Some(Self(
            [Direction::ToServer, Direction::ToClient].map(create_pipe),
        ))
    }

    /// Forwards bytes in both directions without blocking. Returns whether the connection is open.
    pub(super) fn forward_pending(&mut self, injector: &mut FaultInjector) -> bool {
        if self
            .0
            .iter_mut()
            .any(|pipe| pipe.forward_pending(injector).is_err())
        {
            for pipe in &self.0 {
                let _ = set_socket_linger(&*pipe.destination, Some(Duration::ZERO));
            }
            return false;
        }
        !self.0.iter().all(|pipe| pipe.is_eof && pipe.is_shut_down)
    }

    pub(super) fn resume_forwarding(&mut self) {
        for pipe in &mut self.0 {
            pipe.is_stalled = false;
            pipe.resume_time = None;
        }
    }

    pub(super) fn is_client_open(&self) -> bool {
        !self.0[Direction::ToServer as usize].is_eof
    }

    pub(super) fn is_stalled(&self) -> bool {
        self.0.iter().any(|pipe| pipe.is_stalled)
    }

    pub(super) fn resume_time(&self) -> Option<Instant> {
        self.0.iter().filter_map(|pipe| pipe.resume_time).min()
    }

    pub(super) fn list_interests(&self) -> impl Iterator<Item = (Arc<TcpStream>, PollFlags)> {
        self.0.iter().flat_map(|pipe| {
            let read = || (pipe.source.clone(), PollFlags::IN);
            let write = || (pipe.destination.clone(), PollFlags::OUT);
            let (read, write) = (pipe.can_read().then(read), pipe.can_write().then(write));
            read.into_iter().chain(write)
        })
    }
}

impl Pipe {
    fn can_read(&self) -> bool {
        !self.is_eof && self.buffered.len() < MAX_BUFFERED_BYTES
    }

    fn can_write(&self) -> bool {
        !self.buffered.is_empty()
            && !self.is_shut_down
            && !self.is_stalled
            && self.resume_time.is_none()
    }

    /// Forwards bytes without blocking. On an error, the caller resets the connection.
    fn forward_pending(&mut self, injector: &mut FaultInjector) -> io::Result<()> {
        let mut buffer = [0; 16 * 1024];
        if self.can_read()
            && let Some(byte_count) = ignore_would_block((&*self.source).read(&mut buffer))?
        {
            self.is_eof = byte_count == 0;
            self.buffered.extend_from_slice(&buffer[..byte_count]);
        }
        self.resume_time.take_if(|time| *time <= Instant::now());
        while self.can_write() {
            let max_len = if self.is_trickling { 1 } else { usize::MAX };
            let length = max_len.min(injector.bytes_before_fault(self.direction));
            if length == 0 {
                self.apply_fault(injector.trigger_fault())?;
                continue;
            }
            let bytes = &self.buffered[..length.min(self.buffered.len())];
            let Some(byte_count) = ignore_would_block((&*self.destination).write(bytes))? else {
                break;
            };
            injector.record_transfer(self.direction, byte_count);
            self.buffered.drain(..byte_count);
            self.resume_time = self.is_trickling.then(|| Instant::now() + TRICKLE_INTERVAL);
        }
        if self.is_shut_down {
            self.buffered.clear();
        } else if self.is_eof && self.buffered.is_empty() {
            self.shutdown_write()?;
        }
        Ok(())
    }

    fn apply_fault(&mut self, fault: Option<Fault>) -> io::Result<()> {
        match fault.expect("a zero length implies a pending fault") {
            Fault::Delay(delay) => self.resume_time = Some(Instant::now() + delay),
            Fault::Trickle => self.is_trickling = true,
            Fault::Stall => self.is_stalled = true,
            Fault::Truncate => self.shutdown_write()?,
            Fault::Reset => return Err(ErrorKind::ConnectionReset.into()),
        }
        Ok(())
    }

    fn shutdown_write(&mut self) -> io::Result<()> {
        self.is_shut_down = true;
        self.destination.shutdown(Shutdown::Write)
    }
}

fn ignore_would_block(result: io::Result<usize>) -> io::Result<Option<usize>> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        result => result.map(Some),
    }
}
