//! WebSocket errors.

use std::time::Duration;

use wf_comm::{Error, ErrorKind};

/// A WebSocket error.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum WebSocketError {
    /// The server did not accept the handshake.
    #[error("the WebSocket handshake failed: {0}")]
    Handshake(&'static str),
    /// A received message exceeds `max_message_bytes`.
    #[error("a message is longer than `max_message_bytes` ({0})")]
    TooLarge(usize),
    /// The peer did not respond to a ping.
    #[error("the peer did not respond to a ping within `ping_interval` ({0:?})")]
    PongTimeout(Duration),
    /// The connection ended without a close frame.
    #[error("the connection ended without a WebSocket close frame")]
    UnexpectedEof,
    /// Messages can no longer be sent.
    #[error("the WebSocket is closed")]
    Closed,
    /// The close code or reason is not allowed in a close frame.
    #[error("the close code is reserved or invalid, or the reason exceeds 123 bytes")]
    InvalidClose,
}

impl From<WebSocketError> for Error {
    fn from(error: WebSocketError) -> Self {
        let kind = match error {
            WebSocketError::Handshake(_) => ErrorKind::Protocol,
            WebSocketError::TooLarge(_) => ErrorKind::TooLarge,
            WebSocketError::PongTimeout(_) => ErrorKind::TimedOut,
            WebSocketError::UnexpectedEof | WebSocketError::Closed => ErrorKind::Io,
            WebSocketError::InvalidClose => ErrorKind::InvalidInput,
        };
        Self::new(kind, error)
    }
}
