//! The future of one call.
//!
//! The first attempt runs inline without allocating. Retries, asynchronous routing and
//! instrumented calls move to a boxed [`RetryLoop`].

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use wf_poller::observe;

use super::attempt::Attempt;
use super::call_state::{AttemptResult, Purpose};
use super::deadline::CallDeadline;
use super::protocol::ClientProtocol;
use super::registry::ClientShard;
use super::retry::classify_response;
use super::retry_loop::{CallOutput, RetryLoop};
use crate::Result;
use crate::names::{Pending, Route, Routing};

/// The future of [`Client::call`](super::Client::call). It does nothing until it is polled, runs
/// on any executor, and cancels the call when dropped.
#[must_use = "a call does nothing unless awaited"]
pub struct Call<P: ClientProtocol> {
    shard: Arc<ClientShard<P>>,
    /// The stages are separate fields rather than an enum, so that changing stage copies no
    /// request-sized value.
    request: Option<P::Request>,
    first_attempt: Option<Attempt<P>>,
    first_route: Option<Route>,
    retry_loop: Option<Pending<P::Response>>,
}

impl<P: ClientProtocol> Unpin for Call<P> {}

impl<P: ClientProtocol> Call<P> {
    #[inline]
    pub(super) fn new(shard: Arc<ClientShard<P>>, request: P::Request) -> Self {
        Self {
            shard,
            request: Some(request),
            first_attempt: None,
            first_route: None,
            retry_loop: None,
        }
    }

    /// Starts the call on its first poll. Returns whether a connection accepted it and will wake
    /// `waker`, so that this poll has nothing more to do.
    #[inline]
    fn start(&mut self, waker: &Waker) -> bool {
        let (shard, Some(request)) = (&self.shard, &self.request) else {
            return false;
        };
        let deadline = CallDeadline::current(&shard.shared.settings);
        if observe::is_enabled() {
            self.start_instrumented(deadline);
            return false;
        }
        match shard.route_request(request, &[]) {
            Routing::Direct => {}
            Routing::Ready(Ok(route)) => self.first_route = Some(route),
            routing => {
                self.start_retry_loop(deadline, routing);
                return false;
            }
        }
        let Some(request) = self.request.take() else {
            return false;
        };
        let attempt = shard.start_attempt(
            request,
            Purpose::Send,
            self.first_route.as_ref(),
            deadline,
            shard.shared.settings.retries > 0,
            waker,
        );
        !self.first_attempt.insert(attempt).is_queued()
    }

    #[cold]
    fn start_instrumented(&mut self, deadline: CallDeadline) {
        if let Some(request) = self.request.take() {
            self.set_retry_loop(deadline, |retry_loop| retry_loop.run_instrumented(request));
        }
    }

    #[cold]
    fn start_retry_loop(&mut self, deadline: CallDeadline, routing: Routing) {
        if let Some(request) = self.request.take() {
            self.set_retry_loop(deadline, |retry_loop| {
                retry_loop.run(request, Some(routing))
            });
        }
    }

    #[cold]
    fn resume_in_retry_loop(&mut self, result: AttemptResult<P::Response>) {
        if let Some(attempt) = self.first_attempt.take() {
            let (deadline, route) = (attempt.resources().call.deadline, self.first_route.take());
            self.set_retry_loop(deadline, |retry_loop| {
                retry_loop.resume(attempt, result, route)
            });
        }
    }

    fn set_retry_loop<F>(&mut self, deadline: CallDeadline, run: impl FnOnce(RetryLoop<P>) -> F)
    where
        F: Future<Output = Result<CallOutput<P>>> + Send + 'static,
    {
        let future = run(RetryLoop::new(self.shard.clone(), deadline, Purpose::Send));
        self.retry_loop = Some(Box::pin(async { Ok(future.await?.into_response()) }));
    }
}

impl<P: ClientProtocol> Future for Call<P> {
    type Output = Result<P::Response>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        if this.start(cx.waker()) {
            return Poll::Pending;
        }
        if let Some(attempt) = &mut this.first_attempt {
            let protocol = &*this.shard.shared.protocol;
            let may_fail_over = |response: &P::Response| {
                let route = this.first_route.as_ref();
                route.is_some_and(|route| route.has_alternative && protocol.is_failure(response))
            };
            match ready!(attempt.poll(cx)) {
                AttemptResult::Response(response) if !may_fail_over(&response) => {
                    if let Some(route) = this.first_route.take() {
                        route.finish(classify_response(protocol, &response));
                    }
                    if let Some(resources) = attempt.take_resources() {
                        this.shard.recycle_resources(resources);
                    }
                    this.first_attempt = None;
                    return Poll::Ready(Ok(response));
                }
                result => this.resume_in_retry_loop(result),
            }
        }
        let retry_loop = this.retry_loop.as_mut();
        let retry_loop = retry_loop.expect("`Call` was polled after completion");
        retry_loop.as_mut().poll(cx)
    }
}

impl<P: ClientProtocol> fmt::Debug for Call<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call").finish_non_exhaustive()
    }
}
