//! The state machine of a graceful close of a server connection.

/// The progress of a graceful close. It only moves forward, and may skip `Requested`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CloseState {
    Open,
    /// `Connection::close` was observed, and the session is advanced one more time.
    Requested,
    /// All output was written, and any TLS `close_notify` is queued.
    NotifyQueued,
    /// The write side is shut down, and input is discarded until EOF or the linger timeout.
    Lingering,
}

/// The I/O state that selects the next [`CloseStep`].
#[derive(Clone, Copy)]
pub(super) struct CloseInputs {
    /// All plaintext was passed to TLS or the kernel.
    pub(super) is_output_empty: bool,
    /// All output, including ciphertext, was passed to the kernel.
    pub(super) is_flushed: bool,
    /// The peer may still be sending. Closing a socket with unread input sends a reset, which can
    /// destroy the last response.
    pub(super) expects_input: bool,
}

/// The I/O operation that the connection must perform next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CloseStep {
    Wait,
    SendCloseNotify,
    ShutdownWrite,
    CloseSocket,
}

impl CloseState {
    /// Records that `Connection::close` was called. Returns `false` the first time, when the session
    /// must be advanced again to write what another thread pushed just before that call.
    pub(super) fn on_close_requested(&mut self) -> bool {
        if *self != Self::Open {
            return true;
        }
        *self = Self::Requested;
        false
    }

    /// Returns the next step for a connection whose session has finished.
    pub(super) fn next_step(&mut self, inputs: CloseInputs) -> CloseStep {
        match self {
            Self::Open | Self::Requested if !inputs.is_output_empty => CloseStep::Wait,
            Self::Open | Self::Requested => {
                *self = Self::NotifyQueued;
                CloseStep::SendCloseNotify
            }
            _ if !inputs.is_flushed => CloseStep::Wait,
            _ if !inputs.expects_input => CloseStep::CloseSocket,
            Self::NotifyQueued => {
                *self = Self::Lingering;
                CloseStep::ShutdownWrite
            }
            Self::Lingering => CloseStep::Wait,
        }
    }
}
