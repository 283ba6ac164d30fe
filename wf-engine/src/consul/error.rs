//! The error type of the Consul client.

use crate::{Error, ErrorKind, http};

/// A Consul-specific error. Extract it from an [`Error`] with [`Error::find`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ConsulError {
    /// The agent's address could not be parsed.
    #[error(
        "invalid Consul agent address: expected host:port, or an http or https URL without a query"
    )]
    BadAgent,
    /// The service name or id is not a valid URL path segment.
    #[error("{0:?} is not a valid Consul service name or id")]
    BadName(String),
    /// The agent returned an error status.
    #[error("Consul returned status {status}: {message}")]
    Refused {
        /// The HTTP status.
        status: http::Status,
        /// The first line of the response body, truncated to 512 bytes.
        message: String,
    },
    /// The response to a watch has no valid index.
    #[error("the Consul response has no valid X-Consul-Index header")]
    NoIndex,
    /// The instance list is empty because the ACL token lacks read permission.
    #[error(
        "the ACL token hides the instances of the Consul service {0:?}: it requires service:read and node:read"
    )]
    HiddenByAcl(String),
}

impl From<ConsulError> for Error {
    fn from(error: ConsulError) -> Self {
        let kind = match error {
            ConsulError::BadAgent | ConsulError::BadName(_) => ErrorKind::InvalidInput,
            ConsulError::Refused { .. } | ConsulError::HiddenByAcl(_) => ErrorKind::Other,
            ConsulError::NoIndex => ErrorKind::Protocol,
        };
        Self::new(kind, error)
    }
}
