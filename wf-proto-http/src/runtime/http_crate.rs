//! Conversions to and from the `http` crate's types, and tower services as handlers.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Buf;
use http::{HeaderMap, HeaderName, HeaderValue};
use http_body::{Frame, SizeHint};
use wf_comm::{Bytes, Connection, Error, ErrorKind, Result};

use super::body::BodyFrame;
use super::{Body, Rejection, Request, Response};
use crate::{Headers, Status, Version};

type BoxError = Box<dyn std::error::Error + Send + Sync>;

fn map_conversion_error(cause: impl Into<http::Error>) -> Error {
    Error::new(ErrorKind::InvalidInput, cause.into())
}

impl TryFrom<&Headers> for HeaderMap {
    type Error = Error;

    fn try_from(headers: &Headers) -> Result<Self> {
        let mut map = Self::try_with_capacity(headers.len()).map_err(map_conversion_error)?;
        for (name, value) in headers.iter() {
            let name = HeaderName::try_from(name).map_err(map_conversion_error)?;
            let value = HeaderValue::from_bytes(value).map_err(map_conversion_error)?;
            map.try_append(name, value).map_err(map_conversion_error)?;
        }
        Ok(map)
    }
}

impl TryFrom<&HeaderMap> for Headers {
    type Error = Error;

    fn try_from(map: &HeaderMap) -> Result<Self> {
        let mut headers = Self::new();
        for (name, value) in map {
            headers.append(name.as_str(), value)?;
        }
        Ok(headers)
    }
}

/// The request's [`Connection`] is stored in the extensions. Returned from a handler, an error
/// becomes a 400.
impl TryFrom<Request> for http::Request<Body> {
    type Error = Error;

    fn try_from(mut request: Request) -> Result<Self> {
        let version = match request.version() {
            Version::Http10 => http::Version::HTTP_10,
            _ => http::Version::HTTP_11,
        };
        let mut converted = http::Request::builder()
            .method(request.method().as_str())
            .uri(request.target())
            .version(version)
            .extension(request.connection().clone())
            .body(request.body())
            .map_err(|error| Rejection::bad_request("request", error))?;
        *converted.headers_mut() = request
            .headers()
            .try_into()
            .map_err(Rejection::from_request_error)?;
        Ok(converted)
    }
}

impl<B: http_body::Body<Error: Into<BoxError>> + Send + 'static> TryFrom<http::Request<B>>
    for Request
{
    type Error = Error;

    fn try_from(request: http::Request<B>) -> Result<Self> {
        let (mut head, body) = request.into_parts();
        let mut request = Self::new(head.method.as_str().parse()?, &head.uri.to_string())?;
        if head.version == http::Version::HTTP_10 {
            request.set_version(Version::Http10);
        }
        if let Some(connection) = head.extensions.remove::<Connection>() {
            request.0.connection = connection;
        }
        *request.headers_mut() = (&head.headers).try_into()?;
        // A proxy must not mistake the client's headers for the handler's.
        request.headers_mut().0.acquire().mark_received();
        Ok(request.with_body(Body::from_http(body)))
    }
}

impl TryFrom<Response> for http::Response<Body> {
    type Error = Error;

    fn try_from(mut response: Response) -> Result<Self> {
        if let Some(content_type) = response.header("content-type").map(str::to_owned) {
            response.headers.insert("Content-Type", content_type)?;
        }
        let builder = http::Response::builder().status(response.status.as_u16());
        let mut converted = builder.body(response.body).map_err(map_conversion_error)?;
        *converted.headers_mut() = (&response.headers).try_into()?;
        Ok(converted)
    }
}

impl<B: http_body::Body<Error: Into<BoxError>> + Send + 'static> TryFrom<http::Response<B>>
    for Response
{
    type Error = Error;

    fn try_from(response: http::Response<B>) -> Result<Self> {
        let (head, body) = response.into_parts();
        let mut response = Self::new(Status::new(head.status.as_u16())?, Body::from_http(body));
        response.headers = (&head.headers).try_into()?;
        Ok(response)
    }
}

impl Body {
    /// A body that is read from one of the `http-body` crate, trailers included.
    pub fn from_http(body: impl http_body::Body<Error: Into<BoxError>> + Send + 'static) -> Self {
        let (length, mut body) = (body.size_hint().exact(), Box::pin(body));
        Self::from_frames(length, move |cx| {
            let frame = ready!(body.as_mut().poll_frame(cx))
                .transpose()
                .map_err(Error::other)?;
            Poll::Ready(Ok(match frame.map(Frame::into_data) {
                Some(Ok(mut data)) => BodyFrame::Data(data.copy_to_bytes(data.remaining())),
                Some(Err(frame)) => match frame.trailers_ref() {
                    Some(trailers) => BodyFrame::End(trailers.try_into()?),
                    None => BodyFrame::Data(Bytes::new()),
                },
                None => BodyFrame::End(Headers::new()),
            }))
        })
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>>>> {
        if let Some(bytes) = ready!(self.poll_chunk(cx))? {
            return Poll::Ready(Some(Ok(Frame::data(bytes))));
        }
        let ended_body = std::mem::take(&mut *self);
        Poll::Ready(
            ended_body
                .trailers()
                .map(|trailers| trailers.try_into().map(Frame::trailers)),
        )
    }

    fn is_end_stream(&self) -> bool {
        self.length() == Some(0) && !self.is_streamed()
    }

    fn size_hint(&self) -> SizeHint {
        self.length()
            .map_or_else(SizeHint::new, SizeHint::with_exact)
    }
}

/// A handler that calls a clone of `service`, such as an axum `Router`, for each
/// request. It runs on wf's pollers, so a service that uses tokio's timers or
/// sockets must spawn that work on a tokio runtime.
#[cfg(feature = "tower")]
pub fn tower<S, B>(service: S) -> impl AsyncFn(Request) -> Result<Response> + Send + Sync + 'static
where
    S: tower_service::Service<
            http::Request<Body>,
            Response = http::Response<B>,
            Error: Into<BoxError>,
        >,
    S: Clone + Send + Sync + 'static,
    B: http_body::Body<Error: Into<BoxError>> + Send + 'static,
{
    async move |request: Request| {
        let (mut service, request) = (service.clone(), request.try_into()?);
        let ready = std::future::poll_fn(|cx| service.poll_ready(cx)).await;
        ready.map_err(Error::other)?;
        service
            .call(request)
            .await
            .map_err(Error::other)?
            .try_into()
    }
}
