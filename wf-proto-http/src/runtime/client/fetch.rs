//! The request builder. It stores its first error, and returns it when the request is run.

use wf_comm::client::LocalClient;
use wf_comm::{Bytes, Result};
use wf_poller::raw::sync::Mutex;

use super::auth::encode_basic;
use super::events::{self, EventReader};
use super::prepared::PreparedRequest;
use super::protocol::Protocol;
use super::response_future::ResponseFuture;
use super::url::parse_url;
use crate::runtime::{Body, Response};
use crate::{Method, RequestHead};

const DEFAULT_REDIRECTS: u32 = 10;

/// A request builder. Awaiting it returns the [`Response`], with any status, once the head has
/// arrived.
#[derive(Debug)]
#[doc(alias = "RequestBuilder")]
#[must_use = "a request does nothing unless awaited"]
pub struct Fetch {
    client: LocalClient<Protocol>,
    request: Result<PreparedRequest>,
    redirects: u32,
    /// The body's Content-Type, unless a header overrides it.
    content_type: Option<&'static str>,
}

impl Fetch {
    #[inline]
    pub(super) fn new(client: LocalClient<Protocol>, method: Method, url: &str) -> Self {
        let request = parse_url(url).and_then(|mut url| {
            url.remove_dot_segments();
            let head = RequestHead::new(method, url.path_and_query())?;
            Ok(PreparedRequest::new(head, url, Body::empty()))
        });
        Self {
            client,
            request,
            redirects: DEFAULT_REDIRECTS,
            content_type: None,
        }
    }

    pub(super) fn connect(client: LocalClient<Protocol>, proxy: &str, host_port: &str) -> Self {
        let fetch = Self::new(client, Method::GET, proxy).redirects(0);
        fetch.try_modify(|request| {
            request.head = RequestHead::new(Method::CONNECT, host_port)?;
            Ok(request.head.headers_mut().append("Host", host_port)?)
        })
    }

    fn try_modify(mut self, change: impl FnOnce(&mut PreparedRequest) -> Result<()>) -> Self {
        if let Ok(Err(error)) = self.request.as_mut().map(change) {
            self.request = Err(error);
        }
        self
    }

    fn modify(self, change: impl FnOnce(&mut PreparedRequest)) -> Self {
        self.try_modify(|request| {
            change(request);
            Ok(())
        })
    }

    fn replace_header(self, name: &str, value: &str) -> Self {
        self.try_modify(|request| Ok(request.head.headers_mut().insert(name, value)?))
    }

    fn add_default_header(self, name: &str, value: &str) -> Self {
        match &self.request {
            Ok(request) if request.head.headers().contains(name) => self,
            _ => self.header(name, value),
        }
    }

    /// The headers set so far, or `None` if building the request has failed.
    #[cfg(feature = "websocket")]
    pub(crate) fn request_headers(&self) -> Option<&crate::Headers> {
        Some(self.request.as_ref().ok()?.head.headers())
    }

    /// Adds a header. An invalid `name`, or a control character in `value`, fails the request.
    pub fn header(self, name: &str, value: impl AsRef<[u8]>) -> Self {
        self.try_modify(|request| Ok(request.head.headers_mut().append(name, value)?))
    }

    /// Sets Basic credentials, which override any in the URL.
    pub fn basic_auth(self, user: &str, password: &str) -> Self {
        let value = encode_basic(user.as_bytes(), password.as_bytes());
        self.replace_header("Authorization", &value)
    }

    /// Sets a bearer token. Surrounding whitespace, such as a file's newline, is trimmed.
    pub fn bearer_auth(self, token: &str) -> Self {
        self.replace_header("Authorization", &format!("Bearer {}", token.trim()))
    }

    /// Sets the body. A stream is sent at most once: after it has started, the request is not
    /// retried, and no redirect that needs the body is followed.
    pub fn body(self, body: impl Into<Body>) -> Self {
        self.modify(|request| request.body = Mutex::new(Some(body.into())))
    }

    /// Requests an upgrade to `protocol`. [`Response::upgrade`] returns the stream.
    pub fn upgrade(self, protocol: &str) -> Self {
        self.header("Connection", "upgrade")
            .header("Upgrade", protocol)
    }

    /// The maximum number of redirects to follow; 10 by default. With 0, a redirect is
    /// returned like any other response.
    pub fn redirects(mut self, limit: u32) -> Self {
        self.redirects = limit;
        self
    }

    /// Declares the request idempotent, so that even a POST is retried after an error that says
    /// "may have run".
    pub fn idempotent(self) -> Self {
        self.modify(|request| request.idempotent = true)
    }

    /// The routing key for an upstream's hashing policy. Default: the path and query.
    pub fn key(self, key: impl AsRef<[u8]>) -> Self {
        self.modify(|request| request.key = Some(key.as_ref().into()))
    }

    /// Sends the request, and collects the body of a 2xx response.
    pub fn bytes(self) -> impl Future<Output = Result<Bytes>> + Send {
        let response = self.into_future();
        async { response.await?.success()?.bytes().await }
    }

    /// As [`bytes`](Self::bytes), but decoded as by [`Response::text`].
    pub fn text(self) -> impl Future<Output = Result<String>> + Send {
        let response = self.into_future();
        async { response.await?.success()?.text().await }
    }

    /// Sends the request with `Accept: text/event-stream`, and parses the response as events.
    pub async fn events(self) -> Result<EventReader> {
        let fetch = self.add_default_header("Accept", events::CONTENT_TYPE);
        fetch.await?.events()
    }
}

#[cfg(feature = "json")]
impl Fetch {
    /// Adds to the URL's query the fields of a struct or map, or a list of pairs.
    pub fn query(self, fields: &impl serde::Serialize) -> Self {
        self.try_modify(|request| {
            let encoded_query = serde_html_form::to_string(fields).map_err(to_input_error)?;
            let reference = match request.url.query() {
                _ if encoded_query.is_empty() => return Ok(()),
                None | Some("") => format!("?{encoded_query}"),
                Some(existing_query) => format!("?{existing_query}&{encoded_query}"),
            };
            request.url = request
                .url
                .join(&reference)
                .map_err(super::error::ClientError::Url)?;
            Ok(request.head.set_target(request.url.path_and_query())?)
        })
    }

    /// Sets the body to a URL-encoded form. `fields` is as for [`query`](Self::query).
    pub fn form(self, fields: &impl serde::Serialize) -> Self {
        let encoded = serde_html_form::to_string(fields).map(String::into_bytes);
        self.set_typed_body(
            "application/x-www-form-urlencoded",
            encoded.map_err(to_input_error),
        )
    }

    /// Sets the body to `value` as JSON.
    pub fn json_body(self, value: &(impl serde::Serialize + ?Sized)) -> Self {
        self.set_typed_body(
            "application/json",
            serde_json::to_vec(value).map_err(to_input_error),
        )
    }

    fn set_typed_body(mut self, content_type: &'static str, encoded: Result<Vec<u8>>) -> Self {
        self.content_type = Some(content_type);
        match encoded {
            Ok(bytes) => self.body(bytes),
            Err(error) => self.try_modify(|_| Err(error)),
        }
    }
}

#[cfg(feature = "json")]
fn to_input_error(cause: impl std::error::Error + Send + Sync + 'static) -> wf_comm::Error {
    wf_comm::Error::new(wf_comm::ErrorKind::InvalidInput, cause)
}

impl IntoFuture for Fetch {
    type Output = Result<Response>;
    type IntoFuture = ResponseFuture;

    #[inline]
    fn into_future(mut self) -> ResponseFuture {
        if let Some(content_type) = self.content_type {
            self = self.add_default_header("Content-Type", content_type);
        }
        ResponseFuture::new(self.client, self.request, self.redirects)
    }
}
