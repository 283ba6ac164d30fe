//! The errors of the codec, a login, the server and a conversion.

use alloc::boxed::Box;
use alloc::string::{String, ToString};
use core::fmt;

/// The peer violated the protocol. The connection cannot be reused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ProtocolError {
    /// A packet ends within a field.
    #[error("a MySQL packet is truncated")]
    Truncated,
    /// A field of a packet is invalid.
    #[error("malformed {0} in a MySQL packet")]
    Malformed(&'static str),
    /// A packet has the wrong sequence number.
    #[error(
        "received MySQL sequence number {got} instead of {expected}; is the peer speaking MySQL?"
    )]
    Sequence {
        /// The expected sequence number.
        expected: u8,
        /// The received sequence number.
        got: u8,
    },
    /// A packet is over the limit.
    #[error("a MySQL packet is over the limit of {limit} bytes")]
    TooLarge {
        /// The limit.
        limit: usize,
    },
    /// The peer lacks protocol 4.1.
    #[error("the peer does not speak version 4.1 or later of the MySQL protocol")]
    TooOld,
    /// The server requested a local file.
    #[error("the server requested a local file; LOAD DATA LOCAL INFILE is not allowed")]
    LocalInfile,
}

/// Why a login failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LoginError {
    /// The server rejected the login.
    #[error("{0}")]
    Refused(#[from] ServerError),
    /// The server violated the protocol.
    #[error("{0}")]
    Protocol(#[from] ProtocolError),
    /// TLS is required, and the server does not offer it.
    #[error("the server does not offer TLS, which mysqls:// or `ssl_mode` requires")]
    NoTls,
    /// The server requires full authentication, and there is no safe way to send the password.
    #[error(
        "the password is wrong or not in the server's cache, so the server requires the password \
         itself, and this connection is not encrypted; use \
         mysqls://, or give the server's RSA key with server_public_key=FILE, or trust whatever \
         key it sends with allow_public_key_retrieval=true"
    )]
    UnverifiedKey,
    /// The server accepts only the cleartext password.
    #[error(
        "the server requires the cleartext password; use verified TLS (mysqls://), or on a Unix socket add \
         allow_cleartext_on_socket=true"
    )]
    Cleartext,
    /// The RSA key is unusable, or too short for the password.
    #[error("the server's public key is not a PEM RSA key that is large enough for the password")]
    BadKey,
    /// The account uses an unsupported authentication plugin.
    #[error("the account logs in with {0:?}, which is not supported")]
    UnknownPlugin(String),
    /// The protocol terminates these strings with NUL, so they cannot contain one.
    #[error("a user name or database name contains a NUL byte")]
    ZeroByte,
}

/// An error that a server reports, or that a handler has its server report.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct ServerError {
    /// The error number, such as 1062 for a duplicate key.
    pub code: u16,
    /// The five characters of the SQL state. Errors before a login have none.
    pub state: Option<String>,
    /// The text.
    pub message: String,
}

impl ServerError {
    /// An error with an SQL state, such as `42000`.
    pub fn new(code: u16, state: &str, message: impl Into<String>) -> Self {
        Self {
            code,
            state: Some(state.into()),
            message: message.into(),
        }
    }

    /// Creates error 1105, for a failure without a specific code.
    pub fn unknown(message: impl fmt::Display) -> Self {
        Self::new(1105, "HY000", message.to_string())
    }
}

impl fmt::Display for ServerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "MySQL error {}", self.code)?;
        if let Some(state) = &self.state {
            write!(f, " ({state})")?;
        }
        write!(f, ": {}", self.message)
    }
}

/// A value that does not fit the requested type, or a row that does not match the type's fields.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct ValueError(Box<ValueErrorDetails>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct ValueErrorDetails {
    column: Option<String>,
    message: String,
}

impl ValueError {
    #[cold]
    pub(crate) fn new(message: impl fmt::Display) -> Self {
        Self(Box::new(ValueErrorDetails {
            column: None,
            message: message.to_string(),
        }))
    }

    #[cold]
    pub(crate) fn in_column(mut self, name: &str) -> Self {
        self.0.column.get_or_insert_with(|| name.into());
        self
    }

    /// Returns the message without the column name.
    pub(crate) fn message(&self) -> &str {
        &self.0.message
    }

    /// Returns the name of the column that caused it, if any.
    pub fn column(&self) -> Option<&str> {
        self.0.column.as_deref()
    }
}

impl fmt::Display for ValueError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(column) = self.column() {
            write!(f, "column `{column}`: ")?;
        }
        f.write_str(&self.0.message)
    }
}

impl serde::de::Error for ValueError {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self::new(message)
    }
}

impl From<ProtocolError> for ValueError {
    fn from(error: ProtocolError) -> Self {
        Self::new(error)
    }
}
