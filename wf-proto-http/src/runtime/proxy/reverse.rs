//! A handler that forwards every request to one upstream.

use std::fmt;
use std::sync::Arc;
use std::task::Poll;

use wf_comm::client::Load;
use wf_comm::{Bytes, ClientSettings, Result, Target};
use wf_uri::Url;

use super::forwarded::{TrustedProxy, remove_aliases, set_forwarding_headers};
use super::{relay, strip_request, take_absolute_target, with_default_max_connections};
use crate::runtime::client::protocol::{PreparedRequest, Protocol, parse_url};
use crate::runtime::parts::Parts;
use crate::runtime::{Body, ClientError, ClientOptions, Http, Rejection, Request, Response};
use crate::{Method, RequestHead, Status};

const DEFAULT_REPLAY_LIMIT: usize = 256 * 1024;

/// A reverse proxy, for a handler to call.
///
/// ```
/// use wf_proto_http::{Client, Request, ReverseProxy, Server};
///
/// let origin = Server::new(async |_: Request| "from the origin").start("127.0.0.1:0")?;
/// let proxy = ReverseProxy::new(format!("http://{}", origin.address()))?;
/// let front = Server::new(async move |request| proxy.forward(request).await).start("127.0.0.1:0")?;
///
/// let text = Client::new().get(format!("http://{}/", front.address())).text();
/// assert_eq!(wf_poller::block_on(text)??, "from the origin");
/// # Ok::<(), wf_poller::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct ReverseProxy {
    client: wf_comm::Client<Protocol>,
    origin: Url,
    max_replay_bytes: usize,
    key: Option<Arc<KeyFunction>>,
    trusted_proxies: Arc<[TrustedProxy]>,
}

type KeyFunction = dyn Fn(&Request) -> Vec<u8> + Send + Sync;

impl ReverseProxy {
    /// A proxy to `origin`: `http://` or `https://`, then the name of an upstream
    /// or a host and port. It keeps up to 16,384 connections to each server.
    pub fn new(origin: impl AsRef<str>) -> Result<Self> {
        Self::with_settings(origin, ClientSettings::default())
    }

    /// Like [`new`](Self::new), with custom limits or TLS `settings`.
    pub fn with_settings(origin: impl AsRef<str>, settings: ClientSettings) -> Result<Self> {
        Self::with_protocol(origin, Http::default(), settings)
    }

    /// Like [`with_settings`](Self::with_settings), with custom limits on response heads.
    pub fn with_protocol(
        origin: impl AsRef<str>,
        http: Http,
        settings: ClientSettings,
    ) -> Result<Self> {
        let origin = parse_url(origin.as_ref())?;
        if origin.path_and_query() != "/" || origin.as_uri().userinfo().is_some() {
            return Err(ClientError::NotAnOrigin.into());
        }
        let options = ClientOptions {
            http,
            ..ClientOptions::default()
        };
        Ok(Self {
            client: Protocol::new(options).into_client(with_default_max_connections(settings)),
            origin,
            max_replay_bytes: DEFAULT_REPLAY_LIMIT,
            key: None,
            trusted_proxies: Arc::default(),
        })
    }

    /// Sets a hook that edits the head of each attempt, such as its Host, target or
    /// credentials, given the attempt's server. `rewrite` receives a fresh copy of
    /// the head each time, and must not block. An error fails the request.
    pub fn rewrite(
        self,
        rewrite: impl Fn(&mut RequestHead, Target<'_>) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        let rewrite = move |head: &mut RequestHead, server: Target<'_>| {
            rewrite(head, server)?;
            remove_aliases(head.headers_in_place());
            Ok(())
        };
        self.update_protocol(|protocol| protocol.rewrite = Some(Arc::new(rewrite)))
    }

    /// Sets the peers whose forwarding headers, such as X-Forwarded-For and
    /// Forwarded, reach the origin. Each entry is a [`TrustedProxy`]: an IP
    /// address, a CIDR network or `unix`. Default: none.
    pub fn trusted_proxies(mut self, peers: impl IntoIterator<Item: AsRef<str>>) -> Result<Self> {
        let peers = peers.into_iter().map(|peer| peer.as_ref().parse());
        self.trusted_proxies = peers.collect::<Result<_>>()?;
        Ok(self)
    }

    /// Counts `statuses` against the member that sent them, and tries another,
    /// whatever the method: so list only statuses that mean the request had no effect.
    /// If no other member responds, the client receives the original response.
    pub fn fail_over_on(self, statuses: impl IntoIterator<Item = Status>) -> Self {
        self.update_protocol(|protocol| {
            protocol.options.failures.extend(statuses);
            protocol.fails_over_non_idempotent = true;
        })
    }

    /// With [`fail_over_on`](Self::fail_over_on), the largest request body that is
    /// buffered for a retry. A larger one gets one attempt. Default: 256 KiB.
    pub fn max_replay_bytes(mut self, bytes: usize) -> Self {
        self.max_replay_bytes = bytes;
        self
    }

    /// Sets the routing key for the upstream's hashing policy. Default: its path and query.
    pub fn key<K: Into<Vec<u8>>>(
        mut self,
        key: impl Fn(&Request) -> K + Send + Sync + 'static,
    ) -> Self {
        self.key = Some(Arc::new(move |request| key(request).into()));
        self
    }

    fn update_protocol(mut self, change: impl FnOnce(&mut Protocol)) -> Self {
        let mut protocol = self.client.protocol().clone();
        change(&mut protocol);
        self.client = protocol.into_client(self.client.settings().clone());
        self
    }

    /// Forwards `request`, and returns the response once its head has arrived.
    /// Returned from a handler, an error becomes a 502, a 504 for a timeout, or
    /// a 400 for a path that [`Request::checked_path`] rejects.
    ///
    /// Host is unchanged. X-Forwarded-For and X-Forwarded-Proto describe the
    /// client; see [`trusted_proxies`](Self::trusted_proxies).
    pub async fn forward(&self, mut request: Request) -> Result<Response> {
        if self.client.protocol().fails_over_non_idempotent {
            Box::pin(collect_if_small(&mut request.0.body, self.max_replay_bytes)).await?;
        }
        let response = self.start_relay(request)?;
        response.await
    }

    #[inline]
    fn start_relay(
        &self,
        request: Request,
    ) -> Result<impl Future<Output = Result<Response>> + Send + use<>> {
        if *request.method() == Method::CONNECT {
            let reason = "a reverse proxy does not support CONNECT";
            return Err(Rejection::new(Status::NOT_IMPLEMENTED, reason).into());
        }
        request.checked_path()?;
        // Origins disagree on whether `#` ends the query.
        if memchr::memchr(b'#', request.target_bytes()).is_some() {
            return Err(Rejection::bad_request("target", "it contains a fragment").into());
        }
        let is_absolute = !matches!(request.target_bytes(), [b'/', ..] | b"*");
        // The origin must receive the host that the handler checked.
        let is_same_host = |(target_host, header_host): (&str, &str)| {
            target_host.eq_ignore_ascii_case(header_host)
        };
        if is_absolute
            && !request
                .host()
                .zip(request.header("host"))
                .is_some_and(is_same_host)
        {
            return Err(Rejection::bad_request("Host", "it must be that of the target").into());
        }
        let key = self.key.as_ref().map(|key| key(&request).into());
        let Parts {
            mut head,
            body,
            connection,
            ..
        } = request.0.into_parts();
        if is_absolute {
            take_absolute_target(&mut head)?;
        }
        if let [b'/', b'/' | b'\\', ..] = head.target_bytes() {
            collapse_leading_slashes(&mut head)?;
        }
        strip_request(&mut head, &body)?;
        set_forwarding_headers(head.headers_in_place(), &connection, &self.trusted_proxies)?;
        let mut request = PreparedRequest::new(head, self.origin.clone(), body);
        request.key = key;
        Ok(relay(&self.client, request, &connection))
    }

    /// The number of its connections, and of requests that wait for one.
    #[doc(alias = "pool_stats")]
    pub fn load(&self) -> Load {
        self.client.load()
    }
}

/// An origin that parses its target as a URL reads `//a/b` or `/\a/b` as the
/// path `/b` of the host `a`, which is not the path that the handler checked.
#[cold]
fn collapse_leading_slashes(head: &mut RequestHead) -> Result<()> {
    let target = head.target_bytes();
    let slash_count = target.iter().take_while(|&&byte| byte == b'/').count();
    let target = match &target[slash_count..] {
        [b'\\', rest @ ..] => [b"/%5C", rest].concat(),
        rest => [b"/", rest].concat(),
    };
    Ok(head.set_target_bytes(&target)?)
}

/// Buffers `body` if it has at most `limit` bytes. Otherwise it remains an equivalent stream.
async fn collect_if_small(body: &mut Body, limit: usize) -> Result<()> {
    let length = body.length();
    if !body.is_streamed() || length.is_some_and(|length| length > limit as u64) {
        return Ok(());
    }
    let mut start = Vec::new();
    while start.len() <= limit {
        match body.next().await? {
            Some(chunk) => start.extend_from_slice(&chunk),
            // Only a stream can carry trailers.
            None if body.trailers().is_some() => break,
            None => {
                *body = start.into();
                return Ok(());
            }
        }
    }
    let mut start = Some(Bytes::from(start));
    *body = std::mem::take(body).filter(length, move |rest, cx| match start.take() {
        Some(start) => Poll::Ready(Ok(Some(start))),
        None => rest.poll_chunk(cx),
    });
    Ok(())
}

impl fmt::Debug for ReverseProxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReverseProxy")
            .field("origin", &self.origin)
            .finish_non_exhaustive()
    }
}
