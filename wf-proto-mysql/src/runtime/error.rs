//! The client's own errors, and the conversion of this crate's errors to [`Error`].

use wf_poller::{Error, ErrorKind};

use crate::{LoginError, ProtocolError, ServerError, ValueError};

/// A failure that the client itself detects. Get it with [`Error::find`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ClientError {
    /// The URL is invalid. The text never contains the password.
    #[error("invalid MySQL URL: {0}")]
    Url(String),
    /// The parameters do not match the placeholders.
    #[error("the statement takes {expected} parameters, and {given} were given (not run)")]
    Params {
        /// The number of placeholders.
        expected: usize,
        /// The number of values.
        given: usize,
    },
    /// Several statements were to be prepared together.
    #[error("`multi` cannot be used with parameters or `prepared` (not sent)")]
    MultiPrepared,
    /// There was not exactly one row.
    #[error("the query returned {0} rows where one was expected")]
    RowCount(usize),
    /// A collected reply is too large.
    #[error(
        "the result is over the limit of {limit} bytes (`max_result_bytes`); read it as a stream (may have run)"
    )]
    TooLarge {
        /// The value of the option.
        limit: usize,
    },
    /// A query of the pool began a transaction and did not end it.
    #[error("the query left a transaction open, so that is rolled back; use `Client::begin`")]
    TransactionLeftOpen,
    /// The server has ended the transaction, so a statement would commit itself.
    #[error(
        "the server has ended the transaction, as after a deadlock or a statement that commits (not sent)"
    )]
    TransactionEnded,
    /// A statement of the transaction committed its writes before the rollback.
    #[error(
        "a statement ended the transaction before the rollback, as COMMIT, START TRANSACTION and DDL do, \
         so the writes before it were committed unless it ran ROLLBACK itself"
    )]
    TransactionCommitted,
    /// A statement that can commit, such as a `CALL`, deadlocked before the rollback.
    #[error(
        "a statement that can commit, such as CALL, ended the transaction with a deadlock; the server does \
         not report whether it committed first, so the writes before it may have been committed"
    )]
    TransactionInDoubt,
    /// A query on the pool would take a lock that is released as soon as the query returns.
    #[error(
        "a lock taken by a query on the pool is released when the query returns; \
         take it on a connection from `Client::pin` (not sent)"
    )]
    LockOnPool,
    /// The connection for `KILL QUERY` reached another server than the query's.
    #[error("another server now responds at this address (not sent)")]
    OtherServer,
}

impl From<ClientError> for Error {
    fn from(error: ClientError) -> Self {
        let kind = match error {
            ClientError::TooLarge { .. } => ErrorKind::TooLarge,
            ClientError::RowCount(_)
            | ClientError::TransactionEnded
            | ClientError::TransactionCommitted
            | ClientError::TransactionInDoubt
            | ClientError::OtherServer => ErrorKind::Other,
            _ => ErrorKind::InvalidInput,
        };
        Self::new(kind, error)
    }
}

impl From<ServerError> for Error {
    fn from(error: ServerError) -> Self {
        let kind = match error.code {
            // Too many connections, in all or for the user.
            1040 | 1203 => ErrorKind::Overloaded,
            1153 => ErrorKind::TooLarge,
            // The server is closing the connection, for a shutdown, a `KILL` or an idle timeout.
            1053 | 1927 | 4031 => ErrorKind::Io,
            _ => ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}

impl From<ProtocolError> for Error {
    fn from(error: ProtocolError) -> Self {
        let too_large = matches!(error, ProtocolError::TooLarge { .. });
        Self::new(
            if too_large {
                ErrorKind::TooLarge
            } else {
                ErrorKind::Protocol
            },
            error,
        )
    }
}

impl From<LoginError> for Error {
    fn from(error: LoginError) -> Self {
        match error {
            LoginError::Refused(error) => error.into(),
            LoginError::Protocol(error) => error.into(),
            LoginError::NoTls => Self::new(ErrorKind::Tls, error),
            _ => Self::new(ErrorKind::InvalidInput, error),
        }
    }
}

impl From<ValueError> for Error {
    fn from(error: ValueError) -> Self {
        Self::new(ErrorKind::Other, error)
    }
}
