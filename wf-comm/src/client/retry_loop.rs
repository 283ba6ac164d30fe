//! Routes and runs the attempts of one call under its deadline.

use std::mem;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use wf_poller::raw::{Backoff, timeout_at};
use wf_poller::{Instant, sleep};

use super::attempt::Attempt;
use super::call_state::{AttemptResult, Failure, Purpose};
use super::deadline::CallDeadline;
use super::lease::ConnectionLease;
use super::pool::LeaseEnd;
use super::protocol::ClientProtocol;
use super::registry::ClientShard;
use super::retry::{RetryDecision, RetryInputs, classify_failure, classify_response, decide_retry};
use super::telemetry::AttemptRecorder;
use crate::names::{Member, Outcome, Route, Routing};
use crate::observe::Verdict;
use crate::{CommError, Delivery, Error, Fault, Phase, Result};

const RETRY_BACKOFF: Backoff = Backoff::new(Duration::from_millis(20), Duration::from_secs(1));

/// The successful result of a call. The variant follows from the call's [`Purpose`].
pub(super) enum CallOutput<P: ClientProtocol> {
    Response(P::Response),
    Lease(ConnectionLease<P>),
}

impl<P: ClientProtocol> CallOutput<P> {
    pub(super) fn into_response(self) -> P::Response {
        match self {
            Self::Response(response) => response,
            Self::Lease(_) => unreachable!("`Purpose::Send` yields a response"),
        }
    }

    pub(super) fn into_lease(self) -> ConnectionLease<P> {
        match self {
            Self::Lease(lease) => lease,
            Self::Response(_) => unreachable!("`Purpose::Lease` yields a lease"),
        }
    }
}

/// The state of a call across its attempts.
pub(super) struct RetryLoop<P: ClientProtocol> {
    shard: Arc<ClientShard<P>>,
    deadline: CallDeadline,
    purpose: Purpose,
    /// The failed attempts that count against `retries`.
    failure_count: u32,
    /// The first failure on a stale connection is not counted.
    had_stale_connection: bool,
    tried_members: Vec<Arc<dyn Member>>,
    backoff_delay: Option<Duration>,
    last_error: Option<CommError>,
    /// The last error response that caused a failover. It is returned if no member does better.
    error_response: Option<P::Response>,
    recorder: Option<Box<AttemptRecorder>>,
}

impl<P: ClientProtocol> RetryLoop<P> {
    pub(super) fn new(
        shard: Arc<ClientShard<P>>,
        deadline: CallDeadline,
        purpose: Purpose,
    ) -> Self {
        Self {
            shard,
            deadline,
            purpose,
            failure_count: 0,
            had_stale_connection: false,
            tried_members: Vec::new(),
            backoff_delay: None,
            last_error: None,
            error_response: None,
            recorder: None,
        }
    }

    /// As [`run`](Self::run), inside the call's span, timer and in-flight entry.
    pub(super) async fn run_instrumented(mut self, request: P::Request) -> Result<CallOutput<P>> {
        let (shard, purpose) = (self.shard.clone(), self.purpose);
        let protocol = &*shard.shared.protocol;
        let send = move |request, recorder| {
            self.recorder = Some(recorder);
            self.run(request, None)
        };
        let get_status = |output: &CallOutput<P>| match output {
            CallOutput::Response(response) => protocol.verdict(response),
            CallOutput::Lease(_) => Verdict::OK,
        };
        let telemetry = &shard.telemetry;
        telemetry
            .instrument(protocol, request, purpose, send, get_status)
            .await
    }

    /// Continues after a first `attempt` that ran outside the loop and ended with `result`.
    pub(super) async fn resume(
        mut self,
        attempt: Attempt<P>,
        result: AttemptResult<P::Response>,
        route: Option<Route>,
    ) -> Result<CallOutput<P>> {
        match self.finish_attempt(attempt, result, route) {
            Continue(request) => self.run(request, None).await,
            Break(output) => output,
        }
    }

    /// Makes attempts until the call succeeds or fails. `first_routing` is the routing of the
    /// first attempt, if the caller has already requested it.
    pub(super) async fn run(
        mut self,
        mut request: P::Request,
        mut first_routing: Option<Routing>,
    ) -> Result<CallOutput<P>> {
        loop {
            let routing = first_routing
                .take()
                .unwrap_or_else(|| self.shard.route_request(&request, &self.tried_members));
            let route = match routing {
                Routing::Direct => Ok(None),
                Routing::Ready(route) => route.map(Some),
                Routing::Pending(route) => {
                    match timeout_at(self.deadline.expires_at, route).await {
                        Some(route) => route.map(Some),
                        None => Err(self.deadline.to_fault(&self.shard.shared.settings).into()),
                    }
                }
            };
            let route = match route {
                Ok(route) => route,
                Err(cause) => {
                    let error = self.take_routing_error(&request, cause);
                    return self.finish_with_error(error);
                }
            };
            let backoff_delay = self.backoff_delay.take();
            if self.is_repeated_target(&request, route.as_ref()) {
                if let Some(response) = self.error_response.take() {
                    return Ok(CallOutput::Response(response));
                }
                if let Some(delay) = backoff_delay {
                    if Instant::now() + delay >= self.deadline.expires_at {
                        return Err(self.take_routing_error(&request, Fault::Deadline.into()));
                    }
                    if let Some(recorder) = &self.recorder {
                        recorder.record_backoff();
                    }
                    sleep(delay).await;
                }
            }
            let mut attempt = self.shard.start_attempt(
                request,
                self.purpose,
                route.as_ref(),
                self.deadline,
                self.failure_count < self.shard.shared.settings.retries,
                Waker::noop(),
            );
            let recorder = self.recorder.as_deref_mut();
            let result = attempt.finish(route.as_ref(), recorder).await;
            match self.finish_attempt(attempt, result, route) {
                Continue(retried_request) => request = retried_request,
                Break(output) => return output,
            }
        }
    }

    /// Returns whether the call is direct, or `route` leads to a server that it has tried.
    fn is_repeated_target(&self, request: &P::Request, route: Option<&Route>) -> bool {
        route.is_none_or(|route| {
            let target = self.shard.shared.protocol.target(request);
            let selected = route.member.resolve_target(target);
            let mut tried_members = self.tried_members.iter();
            tried_members.any(|member| member.resolve_target(target) == selected)
        })
    }

    /// Reports `result` to `route`. Returns the request for a retry, or the call's result.
    fn finish_attempt(
        &mut self,
        attempt: Attempt<P>,
        result: AttemptResult<P::Response>,
        route: Option<Route>,
    ) -> ControlFlow<Result<CallOutput<P>>, P::Request> {
        match result {
            AttemptResult::Response(response) => self.handle_response(&attempt, response, route),
            // An open connection does not prove that the member is healthy, so `route` is neutral.
            AttemptResult::Leased(id) => Break(Ok(CallOutput::Lease(ConnectionLease {
                pool: attempt.resources().pool.clone(),
                id,
                end: LeaseEnd::Reusable,
            }))),
            AttemptResult::Failed(failure) => {
                match self.handle_failure(&attempt, *failure, route) {
                    Ok(request) => Continue(request),
                    Err(error) => Break(self.finish_with_error(error)),
                }
            }
        }
    }

    fn handle_response(
        &mut self,
        attempt: &Attempt<P>,
        response: P::Response,
        route: Option<Route>,
    ) -> ControlFlow<Result<CallOutput<P>>, P::Request> {
        let shared = &self.shard.shared;
        if let Some(route) = route {
            let outcome = classify_response(&*shared.protocol, &response);
            let member = route.member.clone();
            let can_fail_over = outcome == Outcome::Failure
                && route.has_alternative
                && self.failure_count < shared.settings.retries
                && Instant::now() < self.deadline.expires_at;
            route.finish(outcome);
            if can_fail_over
                && let Some(request) = attempt.take_request()
                && shared.protocol.should_fail_over(&request, &response)
            {
                self.failure_count += 1;
                self.error_response = Some(response);
                self.tried_members.push(member);
                return Continue(request);
            }
        }
        Break(Ok(CallOutput::Response(response)))
    }

    /// Reports a failed attempt. Returns its request if it is to be retried.
    fn handle_failure(
        &mut self,
        attempt: &Attempt<P>,
        failure: Failure,
        route: Option<Route>,
    ) -> Result<P::Request> {
        let request = attempt.take_request();
        let (mut error, is_counted) = match failure {
            Failure::NotStarted => return request.ok_or_else(|| Fault::ClosedLocally.into()),
            Failure::Session(error) => return Err(error),
            Failure::StaleConnection(error) => {
                (error, mem::replace(&mut self.had_stale_connection, true))
            }
            Failure::Transport(error) => (error, true),
        };
        let has_alternative = route.as_ref().is_some_and(|route| route.has_alternative);
        if is_counted {
            self.failure_count += 1;
            self.backoff_delay = Some(RETRY_BACKOFF.compute_jittered_delay(self.failure_count));
            if let Some(route) = route {
                self.tried_members.push(route.member.clone());
                route.finish(classify_failure(&error, self.deadline));
            }
        } else {
            // The other idle connections have been idle for longer, so they are stale too.
            attempt.resources().pool.dispatcher.evict_idle();
        }
        let shared = &self.shard.shared;
        let request = request.filter(|request| {
            let inputs = RetryInputs {
                policy: shared.protocol.retry_policy(request),
                has_alternative,
                is_within_limits: self.failure_count <= shared.settings.retries
                    && Instant::now() < self.deadline.expires_at,
            };
            decide_retry(&error, inputs) == RetryDecision::Retry
        });
        // The call may have run if any of its attempts may have.
        if self.last_error.as_ref().map(|last| last.delivery) == Some(Delivery::MayHaveRun) {
            error.delivery = Delivery::MayHaveRun;
        }
        let Some(request) = request else {
            return Err(error.into());
        };
        self.last_error = Some(error);
        Ok(request)
    }

    /// Returns an earlier error response in preference to `error`, unless a later attempt may
    /// have run.
    fn finish_with_error(&mut self, error: Error) -> Result<CallOutput<P>> {
        let delivery = error.find::<CommError>().map(|details| details.delivery);
        let response = self
            .error_response
            .take_if(|_| delivery == Some(Delivery::NotSent));
        response.map(CallOutput::Response).ok_or(error)
    }

    /// Returns the error of a call that cannot make another attempt because of `cause`. The
    /// error of an earlier attempt is more specific, and takes precedence.
    fn take_routing_error(&mut self, request: &P::Request, cause: Error) -> Error {
        let create_error = || CommError {
            phase: Phase::Resolve,
            peer: self.shard.shared.protocol.target(request).to_string(),
            delivery: Delivery::NotSent,
            cause,
        };
        self.last_error.take().unwrap_or_else(create_error).into()
    }
}
