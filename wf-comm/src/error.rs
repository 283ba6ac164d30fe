//! The error details of a failed call or connection.

use std::fmt;
use std::time::Duration;

use crate::{Error, ErrorKind};

/// A failed call: the phase in which it failed, and whether the peer may have executed it.
///
/// Extract it from an [`Error`] with [`Error::find`].
#[derive(Clone, Debug, thiserror::Error)]
#[error("{phase} {peer}: {cause} ({delivery})")]
#[non_exhaustive]
pub struct CommError {
    /// The phase in which the call failed.
    pub phase: Phase,
    /// The host and port, followed by the resolved address if it is known and differs.
    pub peer: String,
    /// Whether the request was sent.
    pub delivery: Delivery,
    /// The cause: a [`Fault`], or an OS, TLS or protocol error.
    #[source]
    pub cause: Error,
}

impl CommError {
    /// Creates the error of a call to `peer` that failed in `phase`.
    pub fn new(phase: Phase, peer: String, delivery: Delivery, cause: Error) -> Self {
        Self {
            phase,
            peer,
            delivery,
            cause,
        }
    }
}

impl From<CommError> for Error {
    fn from(error: CommError) -> Self {
        Self::new(error.cause.kind(), error)
    }
}

/// The phases of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Phase {
    /// Waiting for a connection because the pool is at its limit.
    Wait,
    /// Selecting a server or resolving its address.
    Resolve,
    /// Opening the connection.
    Connect,
    /// The TLS handshake.
    Tls,
    /// The protocol handshake, such as authentication.
    #[doc(alias = "Handshake")]
    Login,
    /// Sending the request.
    Send,
    /// Waiting for the first byte of the response.
    Response,
    /// Receiving the response.
    Receive,
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Wait => "waiting for a free connection to",
            Self::Resolve => "resolving",
            Self::Connect => "connecting to",
            Self::Tls => "in the TLS handshake with",
            Self::Login => "logging in to",
            Self::Send => "sending to",
            Self::Response => "waiting for a response from",
            Self::Receive => "receiving from",
        })
    }
}

/// Whether a failed request may have been executed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Delivery {
    /// No byte of the request was or will be passed to TLS or the kernel.
    NotSent,
    /// The peer may have received and executed the request.
    MayHaveRun,
}

impl fmt::Display for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NotSent => "not sent",
            Self::MayHaveRun => "may have run",
        })
    }
}

/// A transport error that is detected by this crate.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[doc(alias = "TransportError")]
pub enum Fault {
    /// The caller's deadline expired.
    #[error("timed out at the caller's deadline")]
    Deadline,
    /// A timeout in the settings expired.
    #[error("timed out after {limit:?} (`{setting}`)")]
    TimedOut {
        /// The name of the setting.
        setting: &'static str,
        /// The value of the setting.
        limit: Duration,
    },
    /// Connecting used half of the time until the deadline, and another server was available.
    #[error("connect timed out after half of the time until the deadline")]
    ConnectBudgetExceeded,
    /// The peer closed the connection prematurely.
    #[error("the peer closed the connection")]
    ClosedByPeer,
    /// The connection was closed locally, or the other end of a stream was dropped.
    #[error("the connection or stream is closed")]
    ClosedLocally,
    /// The peer sent a message that matches no pending request.
    #[error("received an unsolicited message: no request is pending")]
    Unsolicited,
    /// A message exceeds its size limit.
    #[error("a message exceeds the limit of {limit} bytes (`{setting}`)")]
    TooLarge {
        /// The name of the setting.
        setting: &'static str,
        /// The value of the setting.
        limit: usize,
    },
    /// The server has reached `max_in_flight` running handlers.
    #[error("the server has reached its limit of {limit} concurrent requests (`max_in_flight`)")]
    Overloaded {
        /// The value of the setting.
        limit: usize,
    },
    /// A host name resolved to no addresses.
    #[error("the host name resolved to no addresses")]
    NoAddress,
    /// An address could not be parsed.
    #[error(
        "{text:?} is not an address; expected host:port, [::1]:port, unix:/path or, in a client, a registered upstream"
    )]
    BadAddress {
        /// The input, without any user name and password.
        text: String,
    },
    /// TLS was requested on a connection without a TLS configuration, or over UDP.
    #[error("TLS is not available on this connection")]
    NoTls,
}

impl Fault {
    pub(crate) fn timed_out(setting: &'static str, limit: Duration) -> Self {
        Self::TimedOut { setting, limit }
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        let kind = match fault {
            Fault::Deadline | Fault::TimedOut { .. } | Fault::ConnectBudgetExceeded => {
                ErrorKind::TimedOut
            }
            Fault::ClosedByPeer | Fault::ClosedLocally => ErrorKind::Io,
            Fault::Unsolicited => ErrorKind::Protocol,
            Fault::TooLarge { .. } => ErrorKind::TooLarge,
            Fault::Overloaded { .. } => ErrorKind::Overloaded,
            Fault::NoAddress => ErrorKind::Unavailable,
            Fault::BadAddress { .. } | Fault::NoTls => ErrorKind::InvalidInput,
        };
        Self::new(kind, fault)
    }
}
