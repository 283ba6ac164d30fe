//! Errors of decoding, error replies and errors of conversion.

use crate::Blob;

/// Input that is not valid RESP, or that exceeds a limit. Decoding cannot continue after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RespError {
    /// A value starts with an unknown type byte.
    #[error("expected a Redis value, but got '{}'", .0.escape_ascii())]
    UnknownType(u8),
    /// The named part of a value is malformed.
    #[error("invalid {0}")]
    Invalid(&'static str),
    /// A message exceeds one of its [`Limits`](crate::Limits).
    #[error("a message exceeds the limit of {limit} (`{setting}`)")]
    TooLarge {
        /// The name of the limit.
        setting: &'static str,
        /// The value of the limit.
        limit: usize,
    },
}

/// An error reply, such as `WRONGTYPE Operation against a key ...`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ServerError(pub(crate) Blob);

impl ServerError {
    /// Creates an error from `text`, whose first word is its code.
    pub fn new(text: impl Into<Blob>) -> Self {
        Self(text.into())
    }

    /// The first word, such as `ERR` or `MOVED`.
    pub fn code(&self) -> &str {
        let code = self.0.split(|&byte| byte == b' ').next();
        core::str::from_utf8(code.unwrap_or_default()).unwrap_or_default()
    }

    /// The complete text, including the code.
    pub fn text(&self) -> &Blob {
        &self.0
    }
}

/// The reason why a value could not be converted to the requested type.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ConvertError {
    /// The value is an error reply.
    #[error("{0}")]
    Server(#[from] ServerError),
    /// The value is of another type, or out of range.
    #[error("expected {expected} from Redis, but got {found}")]
    Mismatch {
        /// The requested type.
        expected: &'static str,
        /// The type of the received value. Its content is omitted, since it may be confidential.
        found: &'static str,
    },
}
