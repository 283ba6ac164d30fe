//! The sans-I/O view of a connection: its input buffer, output buffer and clock.

use std::sync::Arc;

use wf_exec::fs::File;
use wf_poller::Instant;

use crate::tls::TlsInfo;
use crate::{Input, Output};

/// The buffers that a session reads and writes. It performs no I/O, so a test can create one.
#[derive(Debug)]
#[doc(alias = "SessionIo")]
pub struct Wire {
    /// The received bytes.
    pub input: Input,
    /// The bytes to send.
    pub output: Output,
    pub(crate) now: Instant,
    pub(crate) wake_at: Instant,
    pub(crate) wake_when_sent: bool,
    pub(crate) wants_tls: bool,
    pub(crate) write_shutdown: WriteShutdown,
    pub(crate) datagram: bool,
    pub(crate) tls: Option<Arc<TlsInfo>>,
}

/// The progress of shutting down the write side of the connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WriteShutdown {
    NotRequested,
    Requested,
    Done,
}

impl Wire {
    /// Creates a wire with empty buffers whose clock reads `now`.
    pub fn new(now: Instant) -> Self {
        Self {
            input: Input::default(),
            output: Output::default(),
            now,
            wake_at: Instant::NEVER,
            wake_when_sent: false,
            wants_tls: false,
            write_shutdown: WriteShutdown::NotRequested,
            datagram: false,
            tls: None,
        }
    }

    /// Returns the time of the current event-loop iteration.
    #[inline]
    pub fn now(&self) -> Instant {
        self.now
    }

    /// Requests that the session be advanced again at `instant`. Each advance clears the request.
    pub fn wake_at(&mut self, instant: Instant) {
        self.wake_at = self.wake_at.min(instant);
    }

    /// Requests that the session be advanced again when more output has been sent. Each advance
    /// clears the request.
    pub fn wake_when_sent(&mut self) {
        self.wake_when_sent = true;
    }

    /// Switches to TLS after the output written so far has been sent in plaintext. Unread input is
    /// treated as the start of the handshake. The session must return immediately, and is next
    /// advanced when the handshake completes.
    ///
    /// On a client whose target does not require TLS, the server certificate is not verified.
    pub fn start_tls(&mut self) {
        self.wants_tls = true;
    }

    /// Shuts down the write side after the pending output has been sent. Reading continues, and
    /// nothing more may be written.
    pub fn shutdown_write(&mut self) {
        if self.write_shutdown == WriteShutdown::NotRequested && !self.datagram {
            self.write_shutdown = WriteShutdown::Requested;
        }
    }

    /// Appends `len` bytes of `file`, starting at `offset`, to be sent with `sendfile`. Returns
    /// `false` and appends nothing over TLS, or if the range may not be in the page cache. The
    /// connection fails if the file is shorter than the range.
    pub fn send_file(&mut self, file: &File, offset: u64, len: usize) -> bool {
        let is_plaintext = self.tls.is_none() && !self.wants_tls && !self.datagram;
        let can_sendfile = is_plaintext && len > 0 && file.is_cached(offset, len);
        if can_sendfile {
            self.output.append_file(file.clone(), offset, len);
        }
        can_sendfile
    }

    /// Returns the negotiated TLS parameters, or `None` on a plaintext connection.
    pub fn tls(&self) -> Option<&TlsInfo> {
        self.tls.as_deref()
    }

    /// Returns whether the transport is UDP. Then the input is one datagram, whose unconsumed
    /// remainder is discarded, and each written message is one datagram.
    pub fn is_datagram(&self) -> bool {
        self.datagram
    }

    #[inline]
    pub(crate) fn clear_wake_requests(&mut self) {
        self.wake_at = Instant::NEVER;
        self.wake_when_sent = false;
    }

    #[inline]
    pub(crate) fn release_buffers(&mut self) {
        self.input.release();
        self.output.release();
    }
}

/// The state that a session is waiting in. It determines whether the socket is read and which
/// timeout applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "ConnectionState")]
pub enum Activity {
    /// The protocol handshake is in progress. A client sends no requests yet.
    #[doc(alias = "Handshake")]
    Login,
    /// The session is between messages and, on a client, has no outstanding response.
    Idle,
    /// Waiting for output capacity, or for the next chunk of an outgoing stream.
    Sending,
    /// A client is waiting for the first byte of a response; a server is waiting for a handler.
    Waiting,
    /// Waiting for the remainder of a message that has a total timeout, such as a head.
    Receiving,
    /// Waiting for the next chunk of a body, which has a read timeout but no total timeout.
    Streaming,
    /// Waiting for a slow consumer, which holds the task's waker. The socket is not read. A session
    /// also reports this to continue a stream after the peer has shut down its write side.
    Paused,
    /// Waiting for messages with no timeout, as on a subscription. A stopping server keeps the
    /// connection until `stop_timeout`, and then resets it.
    #[doc(alias = "Subscribed")]
    Listening,
    /// The session has finished: send the pending output and close.
    Closed,
    /// Like `Closed`, but the peer may still be sending. A server discards that input for up to 2
    /// s, because closing with unread input sends a reset that can destroy the last response.
    Closing,
    /// The session has failed in the middle of a message. The connection is reset, so that the peer
    /// cannot treat the message as complete.
    Aborted,
}

impl Activity {
    #[inline]
    pub(crate) fn is_terminal(self) -> bool {
        matches!(self, Self::Closed | Self::Closing | Self::Aborted)
    }
}
