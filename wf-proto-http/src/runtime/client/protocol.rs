//! HTTP's `ClientProtocol`: the routing and retry policy that the client and the proxies share.

use std::sync::Arc;

use wf_comm::client::{ClientProtocol, RetryPolicy, Timings};
use wf_comm::names::RoutingKey;
use wf_comm::observe::{Operation, Verdict};
use wf_comm::{ClientSettings, Target};
use wf_poller::observe::TraceContext;

use super::options::ClientOptions;
pub(crate) use super::prepared::PreparedRequest;
use super::prepared::Rewrite;
use super::received::Received;
use super::session::Session;
pub(crate) use super::url::{get_origin, parse_url};
use crate::runtime::{Response, observe};

#[derive(Clone)]
pub(crate) struct Protocol {
    pub(crate) options: ClientOptions,
    pub(crate) rewrite: Option<Arc<Rewrite>>,
    /// Whether a status in `options.failures` fails over even a request that is not idempotent.
    pub(crate) fails_over_non_idempotent: bool,
    /// Identifies this client. Each connection that it has reserved holds a clone.
    pub(super) affinity_token: Arc<()>,
}

impl Protocol {
    pub(crate) fn new(options: ClientOptions) -> Self {
        Self {
            options,
            rewrite: None,
            fails_over_non_idempotent: false,
            affinity_token: Arc::default(),
        }
    }

    pub(crate) fn into_client(mut self, mut settings: ClientSettings) -> wf_comm::Client<Self> {
        // `self` may be a clone of another client's protocol.
        self.affinity_token = Arc::default();
        settings.names.get_or_insert_with(wf_upstream::names);
        wf_comm::Client::new(self, settings)
    }
}

impl ClientProtocol for Protocol {
    type Request = Arc<PreparedRequest>;
    type Response = Response;
    type Session = Session;

    const NAME: &'static str = "http";

    fn describe<'a>(&self, request: &'a Arc<PreparedRequest>) -> Operation<'a> {
        observe::describe_operation(request.head.method(), request.head.target())
    }

    fn verdict(&self, response: &Response) -> Verdict {
        let status = response.status.as_u16();
        Verdict::code(status, status >= 400)
    }

    fn propagate_trace(&self, request: &mut Arc<PreparedRequest>, trace: &TraceContext) {
        if self.options.send_trace {
            observe::propagate(request, trace);
        }
    }

    fn open(&self, target: Target<'_>) -> Session {
        Session::new(self.options.http, self.rewrite.clone(), target)
    }

    #[inline]
    fn target<'a>(&'a self, request: &'a Arc<PreparedRequest>) -> Target<'a> {
        Target {
            proxy: request.proxy.as_deref(),
            ..get_origin(&request.url)
        }
    }

    #[inline]
    fn key<'a>(&'a self, request: &'a Arc<PreparedRequest>) -> RoutingKey<'a> {
        let key = request.key.as_deref();
        RoutingKey::Affinity(key.unwrap_or_else(|| request.head.target_bytes()))
    }

    fn retry_policy(&self, request: &Arc<PreparedRequest>) -> RetryPolicy {
        if request.body.lock().is_none() {
            RetryPolicy::Never
        } else if request.idempotent || request.head.method().is_idempotent() {
            RetryPolicy::Always
        } else {
            RetryPolicy::IfNotSent
        }
    }

    #[inline]
    fn is_failure(&self, response: &Response) -> bool {
        self.options.failures.contains(&response.status)
    }

    fn should_fail_over(&self, request: &Arc<PreparedRequest>, _: &Response) -> bool {
        match self.retry_policy(request) {
            RetryPolicy::Always => true,
            RetryPolicy::IfNotSent => self.fails_over_non_idempotent,
            RetryPolicy::Never => false,
        }
    }

    #[inline]
    fn record_timings(&self, response: &mut Response, timings: impl FnOnce() -> Timings) {
        response.received = Some(Box::new(Received {
            timings: timings(),
            request: None,
        }));
    }
}
