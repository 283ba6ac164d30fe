//! A request, as a handler receives it.

use std::fmt::Display;
use std::ops::{Deref, DerefMut};
use std::str::FromStr;

use wf_comm::{Bytes, Connection, Error, ErrorKind, Result};

use super::event_sender::{EventSender, spawn_event_producer};
use super::extensions::Extensions;
use super::failure::from_peer;
use super::parts::PooledParts;
use super::path::{
    RequestPath, get_plain_path, get_subpath, normalize, skip_segments, strip_query,
};
use super::text::decode_text;
use super::upgrade::{Upgraded, spawn_stream_task};
use super::{Body, Rejection, Response};
use crate::{Headers, HttpError, Method, RequestHead, Status, Version};

/// A request that a server has received. It dereferences to its head, which has
/// the method, target and headers.
#[derive(Debug)]
pub struct Request(pub(super) PooledParts);

impl Request {
    /// A request without a connection, for calling a handler or a router in a test.
    pub fn new(method: Method, target: &str) -> Result<Self> {
        Ok(Self(PooledParts::detached(RequestHead::new(
            method, target,
        )?)))
    }

    /// Adds a header. Fails if `name` or `value` is not valid in a header.
    pub fn with_header(mut self, name: &str, value: impl AsRef<[u8]>) -> Result<Self> {
        self.headers_mut().append(name, value)?;
        Ok(self)
    }

    /// This request with `body`.
    #[must_use]
    pub fn with_body(mut self, body: impl Into<Body>) -> Self {
        self.set_body(body);
        self
    }

    /// The normalized path, still percent-encoded: repeated slashes and `.`
    /// segments are removed, and each byte has one encoding, so `//%61/./b` is
    /// `/a/b`. [`target`](RequestHead::target) has the original.
    ///
    /// A `..` segment remains. [`checked_path`](Self::checked_path) rejects it.
    #[inline]
    pub fn path(&self) -> &str {
        let target = self.path_and_query();
        get_plain_path(target).unwrap_or_else(|| {
            let cached = &self.0.normalized_path;
            cached.get_or_init(|| normalize(strip_query(target)))
        })
    }

    /// The normalized path, or a 400 [`Rejection`] if it is not safe to route or
    /// forward. See [`RequestPath::parse`].
    #[inline]
    pub fn checked_path(&self) -> Result<RequestPath<'_>> {
        RequestPath::parse(self.path_and_query())
    }

    /// Removes the first `count` segments of the normalized path from the
    /// target, as a proxy strips a prefix. The rest keeps its original bytes.
    pub fn strip_segments(&mut self, count: usize) -> Result<()> {
        let (origin, rest) = split_target(&self.0.head);
        let target = [origin, b"/", skip_segments(rest, count)].concat();
        Ok(self.set_target_bytes(&target)?)
    }

    /// The route's parameter `name`, percent-decoded and parsed. Returned from a handler, a parse
    /// error becomes a 400 that names it.
    pub fn param<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T> {
        let encoded = self
            .0
            .extensions
            .as_ref()
            .and_then(|extensions| extensions.get_param(name));
        let create_unknown_error = || {
            Error::new(
                ErrorKind::InvalidInput,
                format!("the route has no parameter {name:?}"),
            )
        };
        let create_parse_error = |cause: &dyn Display| {
            Error::from(Rejection::bad_request(
                "path",
                format_args!("{name}: {cause}"),
            ))
        };
        let raw = encoded.ok_or_else(create_unknown_error)?;
        let parse = |text: &str| text.parse().map_err(|cause| create_parse_error(&cause));
        if !raw.bytes().any(|byte| byte == b'%') {
            return parse(raw);
        }
        let bytes = wf_uri::percent::decode_bytes(raw);
        parse(str::from_utf8(&bytes).map_err(|cause| create_parse_error(&cause))?)
    }

    /// The [`path`](Self::path), without the prefix at which its handler is mounted.
    pub fn subpath(&self) -> &str {
        let prefix_length = self
            .0
            .extensions
            .as_ref()
            .map_or(0, |extensions| extensions.mount_prefix_len);
        get_subpath(self.path(), prefix_length)
    }

    /// Attaches `value` for later middleware and the handler, replacing any other of its type.
    #[doc(alias = "insert_extension")]
    pub fn attach<T: Send + Sync + 'static>(&mut self, value: T) {
        let values = &mut Extensions::get_or_insert(&mut self.0.extensions).values;
        values.retain(|other| !other.is::<T>());
        values.push(Box::new(value));
    }

    /// The attached value of type `T`.
    #[doc(alias = "extension")]
    pub fn attached<T: 'static>(&self) -> Option<&T> {
        let values = &self.0.extensions.as_ref()?.values;
        values.iter().find_map(|value| value.downcast_ref())
    }

    /// The query without its `?`, still percent-encoded; see [`wf_uri::query`].
    pub fn query(&self) -> Option<&str> {
        self.target().split_once('?').map(|(_, query)| query)
    }

    /// The requested host, with any port: that of an absolute target, and otherwise the Host header
    /// (RFC 9112, section 3.2.2).
    pub fn host(&self) -> Option<&str> {
        let absolute = split_absolute(self.target());
        absolute.map(|parts| parts.0).or(self.header("host"))
    }

    /// The target, without the scheme and authority of an absolute one.
    #[inline]
    pub(super) fn path_and_query(&self) -> &str {
        let target = self.target();
        split_absolute(target).map_or(target, |parts| parts.1)
    }

    /// The first value of the header `name`, in any letter case.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers().get(name)
    }

    /// The Content-Type in lower case, without its parameters.
    pub fn media_type(&self) -> Option<String> {
        let media_type = self.header("content-type")?.split(';').next()?;
        Some(media_type.trim_end().to_ascii_lowercase())
    }

    /// The connection: its peer, its TLS, its server, and whether it has closed.
    #[inline]
    pub fn connection(&self) -> &Connection {
        &self.0.connection
    }

    /// Takes the body as a stream, leaving an empty one.
    pub fn body(&mut self) -> Body {
        std::mem::take(&mut self.0.body)
    }

    /// Replaces the body.
    pub fn set_body(&mut self, body: impl Into<Body>) {
        self.0.body = body.into();
    }

    /// Takes and collects the body. Returned from a handler, an error
    /// becomes a 400, a 408, or a 413 if it is over [`max_body_bytes`](super::Http::max_body_bytes).
    pub async fn bytes(&mut self) -> Result<Bytes> {
        self.body().bytes().await
    }

    /// Like [`bytes`](Self::bytes), with a custom `limit`.
    pub async fn bytes_up_to(&mut self, limit: u64) -> Result<Bytes> {
        let body = self.body();
        if body.length().is_some_and(|length| length > limit) {
            let error = from_peer(HttpError::BodyTooLarge { limit });
            return Err(Rejection::from_request_error(error));
        }
        body.bytes_up_to(limit).await
    }

    /// Takes and collects the body, decoded by the `charset` of the Content-Type, or else as UTF-8.
    pub async fn text(&mut self) -> Result<String> {
        let bytes = self.bytes().await?;
        decode_text(&bytes, self.header("content-type")).map_err(Rejection::from_request_error)
    }

    /// Returns an event stream response that `producer` writes, in its own task and with no deadline.
    /// `producer` is dropped when the connection closes. If it fails, or is still running when the
    /// server's `stop_timeout` expires, the connection is reset.
    ///
    /// A browser reconnects when the stream ends, with the last id in the
    /// header `Last-Event-ID`.
    pub fn events<F>(&self, producer: impl FnOnce(EventSender) -> F) -> Result<Response>
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let body = spawn_event_producer(self.connection().server().clone(), producer);
        Response::new(Status::OK, body)
            .with_header("Content-Type", "text/event-stream")?
            .with_header("Cache-Control", "no-cache")?
            // nginx would otherwise delay events until its buffer fills.
            .with_header("X-Accel-Buffering", "no")
    }

    /// Accepts a switch to `protocol`, and returns the 101 response, to which headers may be added.
    /// `work` runs in its own task, with no deadline. If the client has not offered `protocol`, the
    /// error becomes a 426.
    pub fn upgrade<F>(&self, protocol: &str, work: impl FnOnce(Upgraded) -> F) -> Result<Response>
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let headers = self.check_offer(protocol)?;
        let mut response = Response::new(Status::SWITCHING_PROTOCOLS, spawn_stream_task(work));
        response.headers = headers;
        Ok(response)
    }

    /// The headers that accept a switch to `protocol`, if the client has offered it.
    pub(super) fn check_offer(&self, protocol: &str) -> Result<Headers> {
        let mut headers = Headers::new();
        headers.append("Upgrade", protocol)?;
        headers.append("Connection", "upgrade")?;
        if self.version() > Version::Http10
            && self.headers().has_token("connection", "upgrade")
            && self.headers().has_token("upgrade", protocol)
        {
            return Ok(headers);
        }
        let reason = format!("this resource requires an upgrade to {protocol}");
        Err(Rejection::new(Status::UPGRADE_REQUIRED, reason)
            .with_headers(headers)
            .into())
    }

    /// Accepts a CONNECT, like [`upgrade`](Self::upgrade). For any other method, the error becomes
    /// a 405.
    pub fn tunnel<F>(&self, work: impl FnOnce(Upgraded) -> F) -> Result<Response>
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        if *self.method() != Method::CONNECT {
            return Err(Rejection::method_not_allowed("CONNECT").into());
        }
        Ok(Response::new(Status::OK, spawn_stream_task(work)))
    }
}

/// Splits the bytes of a target into any `scheme://authority`, and the path and query.
pub(super) fn split_target(head: &RequestHead) -> (&[u8], &[u8]) {
    let target = head.target();
    let rest = split_absolute(target).map_or(target, |parts| parts.1);
    head.target_bytes().split_at(target.len() - rest.len())
}

/// The authority of an absolute target, and what follows it.
#[inline]
fn split_absolute(target: &str) -> Option<(&str, &str)> {
    if target.starts_with('/') {
        return None;
    }
    let (_, rest) = target.split_once("://")?;
    Some(rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len())))
}

impl Deref for Request {
    type Target = RequestHead;

    #[inline]
    fn deref(&self) -> &RequestHead {
        &self.0.head
    }
}

impl DerefMut for Request {
    fn deref_mut(&mut self) -> &mut RequestHead {
        // The caller may replace the target.
        self.0.normalized_path.take();
        &mut self.0.head
    }
}
