//! A response, as a handler returns it and as a client receives it.

use wf_comm::{Bytes, Error, Result};

use super::client::Received;
use super::failure::map_error_to_status;
use super::text::decode_text;
use super::{Body, Rejection};
use crate::codec::DefaultValue;
use crate::{Headers, Status};

const TEXT: &DefaultValue<'_> = &DefaultValue::from_static("text/plain; charset=utf-8");
const BINARY: &DefaultValue<'_> = &DefaultValue::from_static("application/octet-stream");

/// A status, headers and a body. A server adds Date and the framing.
#[derive(Debug)]
pub struct Response {
    /// The status.
    pub status: Status,
    /// The headers.
    pub headers: Headers,
    /// The body.
    pub body: Body,
    /// The Content-Type to send if the headers have none.
    pub(super) content_type: Option<&'static DefaultValue<'static>>,
    /// The request and peer, if a client received it.
    pub(super) received: Option<Box<Received>>,
}

impl Response {
    /// A response with no headers.
    #[inline]
    pub fn new(status: Status, body: impl Into<Body>) -> Self {
        Self {
            status,
            headers: Headers::new(),
            body: body.into(),
            content_type: None,
            received: None,
        }
    }

    #[inline]
    pub(super) fn with_default_content_type(
        body: impl Into<Body>,
        content_type: &'static DefaultValue<'static>,
    ) -> Self {
        Self {
            content_type: Some(content_type),
            ..Self::new(Status::OK, body)
        }
    }

    /// Adds a header. Fails if `name` or `value` is not valid in a header.
    pub fn with_header(mut self, name: &str, value: impl AsRef<[u8]>) -> Result<Self> {
        self.headers.append(name, value)?;
        Ok(self)
    }

    /// The first value of the header `name`, in any letter case.
    pub fn header(&self, name: &str) -> Option<&str> {
        let default = self
            .content_type
            .filter(|_| name.eq_ignore_ascii_case("content-type"));
        self.headers
            .get(name)
            .or_else(|| str::from_utf8(default?.as_bytes()).ok())
    }

    /// This response if its status is 2xx, and otherwise an error.
    pub fn success(self) -> Result<Self> {
        if self.status.is_success() {
            Ok(self)
        } else {
            Err(self.create_status_error())
        }
    }

    /// Collects the body, up to [`max_body_bytes`](super::Http::max_body_bytes).
    pub async fn bytes(mut self) -> Result<Bytes> {
        let result = std::mem::take(&mut self.body).bytes().await;
        result.map_err(|error| self.add_error_context(error))
    }

    /// Collects the body, decoded by the `charset` of the Content-Type, or else as UTF-8.
    pub async fn text(self) -> Result<String> {
        self.parse_body(|response, bytes| decode_text(bytes, response.header("content-type")))
            .await
    }
}

/// What a handler may return: text, bytes, a [`Body`], a [`Status`], a status
/// with any of these, a [`Response`], or a `Result` or `Option` (404) of them.
pub trait IntoResponse {
    /// Converts this value to a response.
    fn into_response(self) -> Response;
}

macro_rules! into_response {
    ($($kind:ty),+ => |$value:ident| $response:expr) => {$(
        impl IntoResponse for $kind {
            #[inline]
            fn into_response(self) -> Response {
                let $value = self;
                $response
            }
        }
    )+};
}

into_response!(Response => |response| response);
into_response!(() => |_unit| Status::NO_CONTENT.into_response());
into_response!(Status => |status| Response::new(status, Body::empty()));
into_response!(&'static str, String => |text| Response::with_default_content_type(text, TEXT));
into_response!(&'static [u8], Vec<u8>, Bytes, Body => |bytes| Response::with_default_content_type(bytes, BINARY));
into_response!(Rejection => |rejection| {
    let text = Response::with_default_content_type(format!("{rejection}\n"), TEXT);
    Response { status: rejection.status, headers: rejection.headers, ..text }
});
into_response!(std::io::Error, Box<dyn std::error::Error + Send + Sync> => |error| {
    Error::from(error).into_response()
});

impl IntoResponse for Error {
    #[cold]
    fn into_response(self) -> Response {
        if let Some(rejection) = self.find::<Rejection>() {
            return rejection.clone().into_response();
        }
        // The message may name servers and settings, so it is not sent to the client.
        tracing::warn!(error = %self, "a request failed");
        let status = map_error_to_status(&self);
        (status, format!("{status}\n")).into_response()
    }
}

impl<T: IntoResponse> IntoResponse for (Status, T) {
    #[inline]
    fn into_response(self) -> Response {
        Response {
            status: self.0,
            ..self.1.into_response()
        }
    }
}

impl<T: IntoResponse> IntoResponse for Option<T> {
    #[inline]
    fn into_response(self) -> Response {
        self.ok_or(Status::NOT_FOUND).into_response()
    }
}

impl<T: IntoResponse, E: IntoResponse> IntoResponse for Result<T, E> {
    #[inline]
    fn into_response(self) -> Response {
        self.map_or_else(E::into_response, T::into_response)
    }
}
