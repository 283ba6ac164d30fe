//! Maps the errors of the server and the client to HTTP statuses.

use wf_comm::{CommError, Error, ErrorKind};

use super::client::{ClientError, ResponseError};
use crate::{Headers, HttpError, Status};

/// An error that a server converts to a response with this status and message.
///
/// Any other error from a handler is logged, and the response has only a status: 504 for a timeout,
/// 503 for overload, 502 for a failed call or an unusable response, or else 500.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{cause}")]
#[non_exhaustive]
pub struct Rejection {
    /// The response's status.
    pub status: Status,
    /// The reason, which is sent to the client.
    #[source]
    pub cause: Error,
    /// The response's headers, such as WWW-Authenticate.
    pub headers: Headers,
}

impl Rejection {
    /// Rejects a request with `status`. `reason` is sent to the client.
    pub fn new(
        status: Status,
        reason: impl Into<Box<dyn std::error::Error + Send + Sync>>,
    ) -> Self {
        Self {
            status,
            cause: Error::other(reason),
            headers: Headers::new(),
        }
    }

    /// Replaces the response's headers.
    #[must_use]
    pub fn with_headers(self, headers: Headers) -> Self {
        Self { headers, ..self }
    }

    pub(super) fn not_found() -> Self {
        Self::new(Status::NOT_FOUND, "there is nothing at this path")
    }

    /// A 400 that names the invalid `component` of the request, and the `cause`.
    pub(super) fn bad_request(component: &str, cause: impl std::fmt::Display) -> Self {
        Self::new(Status::BAD_REQUEST, format!("invalid {component}: {cause}"))
    }

    #[cfg(any(feature = "json", feature = "multipart"))]
    pub(super) fn unsupported_media_type(expected: &str) -> Self {
        Self::new(
            Status::UNSUPPORTED_MEDIA_TYPE,
            format!("the Content-Type must be {expected}"),
        )
    }

    pub(super) fn forbidden_origin() -> Self {
        Self::new(
            Status::FORBIDDEN,
            "the page's origin is not among the allowed `origins`",
        )
    }

    /// A 405 that lists the methods in `allowed`.
    pub(super) fn method_not_allowed(allowed: &str) -> Self {
        let mut rejection = Self::new(
            Status::METHOD_NOT_ALLOWED,
            format!("the method must be one of: {allowed}"),
        );
        rejection
            .headers
            .append("Allow", allowed)
            .expect("methods are tokens");
        rejection
    }

    /// Converts `cause`, an error from reading a request, to a 4xx rejection.
    pub(super) fn from_request_error(cause: Error) -> Error {
        let status = match cause.find::<HttpError>() {
            Some(error) => error.status(),
            None if cause.kind() == ErrorKind::TimedOut => Status::REQUEST_TIMEOUT,
            None => Status::BAD_REQUEST,
        };
        Self::new(status, cause).into()
    }
}

impl From<Rejection> for Error {
    fn from(rejection: Rejection) -> Self {
        Self::new(rejection.cause.kind(), rejection)
    }
}

/// The status for an error that is not a [`Rejection`].
pub(super) fn map_error_to_status(error: &Error) -> Status {
    match error.kind() {
        ErrorKind::TimedOut => Status::GATEWAY_TIMEOUT,
        ErrorKind::Overloaded => Status::SERVICE_UNAVAILABLE,
        _ if is_upstream_failure(error) => Status::BAD_GATEWAY,
        _ => Status::INTERNAL_SERVER_ERROR,
    }
}

/// Whether `error` comes from a call to another server, and not from the program's own input.
fn is_upstream_failure(error: &Error) -> bool {
    error.find::<CommError>().is_some()
        || error.find::<ResponseError>().is_some()
        || error.find::<ClientError>().is_some() && error.kind() != ErrorKind::InvalidInput
}

/// For a message that the program builds. Use `from_peer` for a received message.
impl From<HttpError> for Error {
    fn from(error: HttpError) -> Self {
        Self::new(ErrorKind::InvalidInput, error)
    }
}

#[cold]
pub(super) fn from_peer(error: HttpError) -> Error {
    let kind = match error.status() {
        Status::CONTENT_TOO_LARGE
        | Status::URI_TOO_LONG
        | Status::REQUEST_HEADER_FIELDS_TOO_LARGE => ErrorKind::TooLarge,
        // Truncation is an early close, not a protocol violation.
        _ if matches!(error, HttpError::TruncatedBody) => ErrorKind::Io,
        _ => ErrorKind::Protocol,
    };
    Error::new(kind, error)
}
