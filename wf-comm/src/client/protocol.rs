//! The traits that a protocol implements to get a pooled client.

use std::task::Context;

use wf_poller::observe::TraceContext;

use super::id::CallId;
use super::timings::Timings;
use crate::names::RoutingKey;
use crate::observe::{Operation, Verdict};
use crate::{Activity, Address, Error, Result, Target, Wire};

/// The client side of a protocol. It holds the data that all connections of one client share,
/// such as credentials.
pub trait ClientProtocol: Send + Sync + 'static {
    /// The message that a caller sends.
    type Request: Send + 'static;
    /// The message that a caller receives.
    type Response: Send + 'static;
    /// The state of one connection.
    type Session: ClientSession<Request = Self::Request, Response = Self::Response>;

    /// The protocol's name in spans and metrics.
    const NAME: &'static str = "custom";

    /// Whether a connection to a TLS target stays in plaintext until the session calls
    /// [`Wire::start_tls`]. No request is sent before the handshake completes. On a target
    /// without TLS, `start_tls` then encrypts without verifying the certificate.
    const UPGRADES_TO_TLS: bool = false;

    /// The connection limit per server when `ClientSettings::max_connections` is 0.
    const MAX_CONNECTIONS: usize = 1024;

    /// Creates the session of a new connection to `target`.
    fn open(&self, target: Target<'_>) -> Self::Session;

    /// Returns the server that `request` is addressed to.
    fn target<'a>(&'a self, request: &'a Self::Request) -> Target<'a>;

    /// Returns the key by which a hashing policy routes `request`.
    fn key<'a>(&'a self, _request: &'a Self::Request) -> RoutingKey<'a> {
        RoutingKey::None
    }

    /// Returns the maximum number of concurrent requests on one connection.
    fn concurrency(&self) -> usize {
        1
    }

    /// Returns whether `request` needs a dedicated connection, as a blocking command does.
    fn is_exclusive(&self, _request: &Self::Request) -> bool {
        false
    }

    /// Returns the retry policy of `request`. It is called after an attempt has failed.
    fn retry_policy(&self, _request: &Self::Request) -> RetryPolicy {
        RetryPolicy::IfNotSent
    }

    /// Returns whether `response` counts as a failure of its server.
    fn is_failure(&self, _response: &Self::Response) -> bool {
        false
    }

    /// Returns whether `request` fails over to another upstream member after a `response` that
    /// [is a failure](Self::is_failure). That uses one of the `retries`. The caller receives
    /// `response` if no other member responds.
    fn should_fail_over(&self, _request: &Self::Request, _response: &Self::Response) -> bool {
        false
    }

    /// Stores the peer address and phase durations in `response`, if the protocol exposes them.
    #[inline]
    fn record_timings(&self, _response: &mut Self::Response, _timings: impl FnOnce() -> Timings) {}

    /// Describes `request` for spans, metrics and the in-flight list.
    fn describe<'a>(&self, _request: &'a Self::Request) -> Operation<'a> {
        Operation::default()
    }

    /// Returns the status label of `response` for spans and metrics.
    #[doc(alias = "response_status")]
    fn verdict(&self, response: &Self::Response) -> Verdict {
        if self.is_failure(response) {
            Verdict::named("error", true)
        } else {
            Verdict::OK
        }
    }

    /// Adds the trace context `trace` to `request`, if the protocol can carry one.
    fn propagate_trace(&self, _request: &mut Self::Request, _trace: &TraceContext) {}
}

/// The condition under which a failed request is retried.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RetryPolicy {
    /// Never, because its body stream has been consumed.
    Never,
    /// Only if no byte of it was sent.
    IfNotSent,
    /// Always, because it is idempotent.
    Always,
}

/// One client connection, as a state machine without I/O.
///
/// [`advance`](Self::advance) is first called when the transport is connected and any TLS
/// handshake is complete. It is then called after every read, every [`start`](Self::start), and
/// every wake-up of the connection's task.
pub trait ClientSession: 'static {
    /// The message that a caller sends.
    type Request;
    /// The message that a caller receives.
    type Response;

    /// Called with the peer's `address` before the first [`advance`](Self::advance).
    fn on_connected(&mut self, _address: &Address) {}

    /// Returns how many more requests the session can start now.
    fn available_capacity(&self) -> usize;

    /// Writes `request` to `wire`, leaving `request` valid for a retry. The session must complete
    /// `call` through [`Replies`] exactly once, even if the call is cancelled. An error fails only
    /// this call, and rolls back the output.
    fn start(&mut self, call: CallId, request: &mut Self::Request, wire: &mut Wire) -> Result<()>;

    /// Consumes input, writes output, and returns what the session waits for. Return
    /// [`Activity::Idle`] only if another caller can reuse the connection. An error closes the
    /// connection and fails its pending calls.
    fn advance(
        &mut self,
        wire: &mut Wire,
        replies: &mut Replies<Self::Response>,
        cx: &mut Context<'_>,
    ) -> Result<Activity>;

    /// Called when `call` is cancelled or times out. By default its response is read and dropped.
    fn cancel(&mut self, _call: CallId) {}

    /// Writes a close message, such as `QUIT`, to `wire` before the pool closes an idle
    /// connection. It is dropped if the write would block.
    #[doc(alias = "write_close")]
    fn goodbye(&mut self, _wire: &mut Wire) {}

    /// Called with the `error` that closes the connection, so that open streams can report it.
    fn on_error(&mut self, _error: &Error) {}
}

/// The calls that a session has completed since its connection last delivered results.
#[derive(Debug)]
pub struct Replies<R>(Vec<(CallId, Result<R>)>);

impl<R> Replies<R> {
    /// Completes `call` with `result`. An `Err` fails that call and leaves the connection open.
    /// A `call` that is not in flight closes the connection with an error.
    #[inline]
    pub fn complete(&mut self, call: CallId, result: Result<R>) {
        self.0.push((call, result));
    }

    /// Removes and returns the completed calls.
    #[inline]
    pub fn drain(&mut self) -> impl Iterator<Item = (CallId, Result<R>)> {
        self.0.drain(..)
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<R> Default for Replies<R> {
    fn default() -> Self {
        Self(Vec::new())
    }
}
