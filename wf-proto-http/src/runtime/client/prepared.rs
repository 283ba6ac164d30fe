//! A request in the form that a connection sends.

use std::fmt;
use std::sync::Arc;

use wf_comm::{ProxyConfig, Result, Target};
use wf_poller::raw::sync::Mutex;
use wf_uri::Url;

use super::url::redact_url;
use crate::RequestHead;
use crate::runtime::Body;

/// Modifies a copy of the head for the server of one attempt.
pub(crate) type Rewrite = dyn Fn(&mut RequestHead, Target<'_>) -> Result<()> + Send + Sync;

/// A complete request, shared between its caller and its attempts.
pub(crate) struct PreparedRequest {
    pub(crate) head: RequestHead,
    pub(super) url: Url,
    /// `None` once a connection has taken a streamed body.
    pub(crate) body: Mutex<Option<Body>>,
    pub(super) proxy: Option<Arc<ProxyConfig>>,
    /// Whether the caller has declared it idempotent, whatever its method.
    pub(super) idempotent: bool,
    /// Whether it is sent on a pinned connection, which never returns to the pool.
    pub(super) pinned: bool,
    /// The routing key for an upstream. `None` selects the request target.
    pub(crate) key: Option<Box<[u8]>>,
}

impl PreparedRequest {
    #[inline]
    pub(crate) fn new(head: RequestHead, url: Url, body: Body) -> Self {
        Self {
            head,
            url,
            body: Mutex::new(Some(body)),
            proxy: None,
            idempotent: false,
            pinned: false,
            key: None,
        }
    }

    /// The same request, with another `head` and `body`.
    pub(crate) fn with_message(&self, head: RequestHead, body: Mutex<Option<Body>>) -> Self {
        Self {
            head,
            url: self.url.clone(),
            body,
            proxy: self.proxy.clone(),
            idempotent: self.idempotent,
            pinned: self.pinned,
            key: self.key.clone(),
        }
    }
}

/// Omits the headers and the query, which may contain secrets.
impl fmt::Debug for PreparedRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.head.method(), redact_url(&self.url))
    }
}
