//! The HTTP client's errors.

use wf_comm::{Error, ErrorKind};
use wf_uri::UriError;

use crate::{Method, Status};

/// A response that the caller cannot use, with the request that it belongs to.
///
/// Get it from an [`Error`] with [`Error::find`].
#[derive(Clone, Debug, thiserror::Error)]
#[error("{method} {url} (peer {peer}): {cause}")]
#[non_exhaustive]
pub struct ResponseError {
    /// The method of the last request.
    pub method: Method,
    /// The URL of the last request, without its userinfo, query and fragment.
    pub url: String,
    /// The address of the server, or of the forward proxy.
    pub peer: String,
    /// The status of the response.
    pub status: Status,
    /// A [`ClientError`], or the error from collecting or parsing the body.
    #[source]
    pub cause: Error,
}

/// Why a request failed, other than a transport error.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ClientError {
    /// The URL cannot be parsed.
    #[error("invalid URL: {0}")]
    Url(#[source] UriError),
    /// The URL is not for HTTP.
    #[error("the scheme {0:?} is neither http nor https")]
    Scheme(String),
    /// The URL has no host.
    #[error("the URL has no host")]
    NoHost,
    /// A reverse proxy's URL has more than a scheme, a host and a port.
    #[error("an upstream's URL takes no path, query or credentials; add them in `rewrite`")]
    NotAnOrigin,
    /// A redirect's Location cannot be followed.
    #[error("cannot follow a redirect: {0}")]
    Location(#[source] Error),
    /// The redirect limit was exceeded.
    #[error("more than {limit} redirects (`redirects`)")]
    TooManyRedirects {
        /// The maximum number of redirects.
        limit: u32,
    },
    /// The status is not the expected 2xx or 101.
    #[error("the server responded with {0}")]
    Status(Status),
    /// The server sent a 101 that the request does not allow.
    #[error(
        "received 101 Switching Protocols for a request without an `Upgrade` header or with an unsent body"
    )]
    UnexpectedUpgrade,
    /// A forward proxy's URL has a scheme other than `http`.
    #[error("a proxy's scheme must be http, not {0:?}")]
    ProxyScheme(String),
    /// The environment variable that names the request's proxy is invalid.
    #[error("cannot use ${variable}: {cause}")]
    ProxyVariable {
        /// The name of the variable.
        variable: &'static str,
        /// Why its value is invalid.
        #[source]
        cause: Error,
    },
    /// A forward proxy rejected CONNECT.
    #[error("the proxy responded to CONNECT with {0}")]
    Tunnel(Status),
    /// A compressed body is corrupt or truncated.
    #[error("cannot decode the body as {coding}: {cause}")]
    Decoding {
        /// Its Content-Encoding.
        coding: &'static str,
        /// The decoder's error.
        #[source]
        cause: Error,
    },
    /// Content-Encoding names a coding that this build cannot decode.
    #[error("the body's Content-Encoding {0:?} is not supported")]
    UnsupportedCoding(String),
    /// Content-Encoding lists too many codings.
    #[error("Content-Encoding lists more than {limit} codings")]
    TooManyCodings {
        /// The maximum number of codings.
        limit: usize,
    },
    /// A body was read as text, JSON or events, but the client did not decompress it.
    #[error(
        "the body has Content-Encoding {0:?}, which is not decoded with `decompress` off or with an Accept-Encoding or Range header"
    )]
    EncodedBody(String),
    /// The Content-Type is not the expected one.
    #[error("the response's Content-Type is not {0}")]
    ContentType(&'static str),
}

impl From<ClientError> for Error {
    fn from(error: ClientError) -> Self {
        use ClientError::*;
        let kind = match error {
            Url(_) | Scheme(_) | NoHost | NotAnOrigin | ProxyScheme(_) | ProxyVariable { .. } => {
                ErrorKind::InvalidInput
            }
            Location(_)
            | TooManyRedirects { .. }
            | UnexpectedUpgrade
            | Decoding { .. }
            | UnsupportedCoding(_)
            | TooManyCodings { .. }
            | EncodedBody(_)
            | ContentType(_) => ErrorKind::Protocol,
            Tunnel(_) => ErrorKind::Unavailable,
            Status(_) => ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}
