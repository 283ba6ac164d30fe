//! Socket reads and writes of a client connection, and their effect on its timeouts.

use std::io;
use std::task::Context;

use wf_poller::Instant;
use wf_poller::raw::AsyncFd;
use wf_sys::Socket;

use super::timeouts::Timeouts;
use crate::channel::Channel;
use crate::client::settings::ClientSettings;
use crate::{Activity, Error, Phase, Result, Wire};

/// What is known about the peer's end of the connection.
enum PeerState {
    Open,
    /// The peer's FIN was already pending at the last read.
    Closed,
    /// A write failed because the peer has closed its socket. A server may respond and close
    /// before it has read the whole request, so reading continues to the end of the input.
    WriteFailed(Error),
}

pub(super) struct ConnectionIo {
    pub(super) channel: Channel,
    pub(super) wire: Wire,
    pub(super) timeouts: Timeouts,
    peer_state: PeerState,
}

impl ConnectionIo {
    pub(super) fn new(socket: AsyncFd<Socket>, settings: &ClientSettings) -> Self {
        let now = Instant::now();
        Self {
            channel: Channel::new(socket),
            wire: Wire::new(now),
            timeouts: Timeouts::new(now, settings),
            peer_state: PeerState::Open,
        }
    }

    #[inline]
    pub(super) fn activity(&self) -> Activity {
        self.timeouts.activity()
    }

    #[inline]
    pub(super) fn is_flushed(&self) -> bool {
        self.channel.is_flushed(&self.wire)
    }

    #[inline]
    pub(super) fn is_tls_handshaking(&self) -> bool {
        self.channel.is_handshaking(&self.wire)
    }

    #[inline]
    pub(super) fn is_peer_closed(&self) -> bool {
        !matches!(self.peer_state, PeerState::Open)
    }

    #[inline]
    fn wants_input(&self) -> bool {
        self.activity() != Activity::Paused && !self.wire.input.is_eof() && !self.wire.wants_tls
    }

    #[inline]
    pub(super) fn can_read(&self, cx: &Context<'_>) -> bool {
        self.wants_input() && self.channel.is_readable(cx)
    }

    /// Reads once, if the session wants input and the socket is readable.
    #[inline]
    pub(super) fn read(&mut self, cx: &Context<'_>) -> Result<()> {
        if !self.wants_input() {
            return Ok(());
        }
        if self.channel.read_input(&mut self.wire, cx)? > 0 {
            self.timeouts.on_read(self.wire.now);
            if !self.is_peer_closed() && self.channel.is_peer_closed(cx) {
                self.peer_state = PeerState::Closed;
            }
        } else if let PeerState::WriteFailed(error) = &self.peer_state
            && self.wire.input.is_eof()
            && get_io_error_kind(error) == Some(io::ErrorKind::ConnectionReset)
        {
            // The write consumed the socket's error, so this reset looks like a FIN. It must not
            // complete a message that ends at EOF. After a real FIN, the write reports EPIPE.
            return Err(error.clone());
        }
        Ok(())
    }

    /// Sends as much output as the socket accepts. Returns whether it sent any.
    #[inline]
    pub(super) fn write(&mut self, cx: &Context<'_>) -> Result<bool> {
        let made_progress = match self.peer_state {
            PeerState::WriteFailed(_) => return self.check_input_remains(),
            _ => match self.channel.flush(&mut self.wire, cx) {
                Ok(made_progress) => made_progress,
                Err(error) => return self.on_write_error(error),
            },
        };
        self.timeouts
            .on_write(self.wire.now, made_progress, self.is_flushed());
        Ok(made_progress)
    }

    #[cold]
    fn on_write_error(&mut self, error: Error) -> Result<bool> {
        use io::ErrorKind::{BrokenPipe, ConnectionReset};
        if !matches!(
            get_io_error_kind(&error),
            Some(BrokenPipe | ConnectionReset)
        ) {
            return Err(error);
        }
        self.peer_state = PeerState::WriteFailed(error);
        self.check_input_remains()
    }

    /// Returns the error of the failed write once the session can use no more input.
    #[cold]
    fn check_input_remains(&self) -> Result<bool> {
        let is_paused = self.activity() == Activity::Paused;
        match &self.peer_state {
            PeerState::WriteFailed(error)
                if self.activity().is_terminal() || !(is_paused || self.wants_input()) =>
            {
                Err(error.clone())
            }
            _ => Ok(false),
        }
    }

    /// Returns the phase of the calls on an established connection.
    pub(super) fn get_call_phase(&self) -> Phase {
        match self.activity() {
            Activity::Receiving | Activity::Streaming | Activity::Paused | Activity::Listening => {
                Phase::Receive
            }
            Activity::Sending => Phase::Send,
            _ if !self.is_flushed() => Phase::Send,
            _ => Phase::Response,
        }
    }
}

fn get_io_error_kind(error: &Error) -> Option<io::ErrorKind> {
    error.find().map(io::Error::kind)
}
