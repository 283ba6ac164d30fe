//! The caller's side of one attempt, from submitting a request to a pool until it completes,
//! fails or is cancelled. It runs on any thread.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use wf_poller::raw::queue_time;
use wf_poller::raw::sync::set_waker;
use wf_poller::{Instant, Sleep, sleep_until};

use super::call_state::{AttemptResult, CallState, Cancellation, Failure, Purpose};
use super::connection::spawn_connections;
use super::deadline::CallDeadline;
use super::id::ConnectionId;
use super::pool::{LeaseEnd, PoolHandle, SharedCall, Ticket};
use super::protocol::ClientProtocol;
use super::telemetry::{AttemptRecorder, get_attempt_status};
use crate::names::Route;
use crate::{Error, Fault, Phase};

/// The allocations of an attempt. They are recycled together, so that the next call to the same
/// pool updates no reference count.
pub(super) struct AttemptResources<P: ClientProtocol> {
    pub(super) pool: PoolHandle<P>,
    pub(super) call: SharedCall<P>,
}

/// One attempt at a request. Dropping it cancels the request.
pub(super) struct Attempt<P: ClientProtocol> {
    /// `None` only after [`take_resources`](Self::take_resources).
    resources: Option<AttemptResources<P>>,
    location: Location,
}

enum Location {
    /// The connection tracks the deadline.
    Connection(ConnectionId),
    Queue(Box<QueueEntry>),
    Finished,
}

struct QueueEntry {
    ticket: Ticket,
    queued_at: Instant,
    /// The time to stop waiting for a slow connect and fail over to another member.
    failover_at: Instant,
    /// The time when `wait_timeout` expires.
    wait_timeout_at: Instant,
    timer: Sleep,
}

impl QueueEntry {
    fn get_next_timeout(&self, deadline: CallDeadline) -> Instant {
        let own_timeout = self.failover_at.min(self.wait_timeout_at);
        own_timeout.min(deadline.expires_at)
    }
}

impl<P: ClientProtocol> Attempt<P> {
    /// Submits `call` to `pool`. The waker in `call` is woken on completion. If the attempt
    /// [`is_queued`](Self::is_queued), the caller must poll it immediately to start its timer.
    #[inline(always)]
    pub(super) fn start(pool: PoolHandle<P>, call: SharedCall<P>, has_alternative: bool) -> Self {
        let shard_index = pool.runtime.local_poller_index();
        let location = match pool.dispatcher.try_submit(shard_index, call.clone()) {
            Ok(id) => Location::Connection(id),
            Err(call) => Location::Queue(enqueue_call(&pool, shard_index, call, has_alternative)),
        };
        let resources = Some(AttemptResources { pool, call });
        Self {
            resources,
            location,
        }
    }

    /// Submits `request` to the leased connection `id`.
    pub(super) fn start_on_lease(
        pool: PoolHandle<P>,
        id: ConnectionId,
        request: P::Request,
        deadline: CallDeadline,
    ) -> Self {
        let call = CallState::new(request, Purpose::Send, deadline, Waker::noop());
        let call = Arc::new(call);
        if let Err(call) = pool.dispatcher.try_submit_to(id, call.clone()) {
            call.fail(Failure::NotStarted);
        }
        Self {
            resources: Some(AttemptResources { pool, call }),
            location: Location::Connection(id),
        }
    }

    #[inline]
    pub(super) fn is_queued(&self) -> bool {
        matches!(self.location, Location::Queue(_))
    }

    #[inline]
    pub(super) fn resources(&self) -> &AttemptResources<P> {
        let resources = self.resources.as_ref();
        resources.expect("resources are taken only from a finished attempt")
    }

    /// Takes the resources for reuse, if the attempt has finished.
    #[inline]
    pub(super) fn take_resources(&mut self) -> Option<AttemptResources<P>> {
        let is_finished = matches!(self.location, Location::Finished);
        self.resources.take_if(|_| is_finished)
    }

    /// Takes the request for a retry.
    pub(super) fn take_request(&self) -> Option<P::Request> {
        self.resources().call.lock().request.take()
    }

    #[inline]
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<AttemptResult<P::Response>> {
        let resources = self.resources.as_ref();
        let AttemptResources { pool, call } = resources.expect("polled after completion");
        let mut state = call.lock();
        if let Location::Queue(entry) = &self.location
            && let Some((id, dequeued_at)) = state.dequeued
        {
            queue_time::add(dequeued_at - entry.queued_at);
            self.location = Location::Connection(id);
        }
        if let Some(result) = state.result.take() {
            self.location = Location::Finished;
            return Poll::Ready(result);
        }
        // The connection reports the expiry too, but an enclosing timeout would fire first and
        // hide the phase.
        let deadline = call.deadline;
        if !self.is_queued()
            && deadline.is_inherited
            && deadline.expires_at <= Instant::now_cached()
        {
            state.is_cancelled = true;
            let error = pool.create_error(Phase::Send, None, Fault::Deadline);
            return Poll::Ready(Failure::expired(state.progress, error).into());
        }
        set_waker(&mut state.waker, cx.waker());
        drop(state);
        if self.is_queued() {
            self.poll_queue_timeouts(cx).map(Into::into)
        } else {
            Poll::Pending
        }
    }

    #[cold]
    fn poll_queue_timeouts(&mut self, cx: &mut Context<'_>) -> Poll<Failure> {
        let (Some(resources), Location::Queue(entry)) = (&self.resources, &mut self.location)
        else {
            return Poll::Pending;
        };
        let (pool, deadline) = (&resources.pool, resources.call.deadline);
        let now = pool.runtime.now();
        let expires_at = entry.get_next_timeout(deadline);
        if expires_at > now {
            ready!(Pin::new(&mut entry.timer).poll(cx));
        }
        let now = now.max(expires_at);
        let (phase, last_error) = pool.dispatcher.get_pending_phase();
        let fault = match pool.settings.wait_timeout {
            _ if deadline.expires_at <= now => deadline.to_fault(&pool.settings),
            Some(duration) if entry.wait_timeout_at <= now && phase == Phase::Wait => {
                Fault::timed_out("wait_timeout", duration)
            }
            _ if entry.failover_at <= now && phase != Phase::Wait => Fault::ConnectBudgetExceeded,
            _ => {
                // The expired timeout does not apply to the current phase.
                for timeout in [&mut entry.failover_at, &mut entry.wait_timeout_at] {
                    if *timeout <= now {
                        *timeout = Instant::NEVER;
                    }
                }
                entry.timer = sleep_until(entry.get_next_timeout(deadline));
                return self.poll_queue_timeouts(cx);
            }
        };
        if pool.dispatcher.remove_waiter(entry.ticket).is_none() {
            // A connection has just taken the call, and will complete or fail it.
            return Poll::Pending;
        }
        queue_time::add(now - entry.queued_at);
        self.location = Location::Finished;
        let cause = match last_error {
            Some(last) => Error::from(fault).context(format!("after \"{}\"", last.cause)),
            None => Error::from(fault),
        };
        Poll::Ready(Failure::Transport(pool.create_error(phase, None, cause)))
    }

    /// Waits for the result. If the call is instrumented, reports the attempt to `recorder` and
    /// its latency to the member of `route`.
    pub(super) async fn finish(
        &mut self,
        route: Option<&Route>,
        recorder: Option<&mut AttemptRecorder>,
    ) -> AttemptResult<P::Response> {
        let Some(recorder) = recorder else {
            return poll_fn(|cx| self.poll(cx)).await;
        };
        let was_queued = self.is_queued();
        let (pool, call) = (self.resources().pool.clone(), self.resources().call.clone());
        let started_at = pool.runtime.now();
        let member = route.map(|_| pool.key.endpoint.to_string());
        recorder.record_start(member, move || get_phase(&pool, &call, was_queued));

        let result = poll_fn(|cx| self.poll(cx)).await;

        let AttemptResources { pool, call } = self.resources();
        let now = pool.runtime.now();
        let get_dequeued_at = || call.lock().dequeued.map_or(now, |(_, time)| time);
        recorder.record_end(was_queued.then(|| get_dequeued_at() - started_at));
        if let Some(route) = route.filter(|_| recorder.has_metrics()) {
            let status = get_attempt_status(&*pool.protocol, &result).status;
            route.member.record_latency(&status, now - started_at);
        }
        result
    }
}

impl<P: ClientProtocol> Drop for Attempt<P> {
    #[inline]
    fn drop(&mut self) {
        if let Location::Finished = self.location {
            return;
        }
        let AttemptResources { pool, call } = self.resources();
        let dispatcher = &pool.dispatcher;
        match (call.cancel(), &self.location) {
            (Cancellation::Leased(id), _) => {
                dispatcher.send_command(id, |commands| {
                    commands.end_lease = Some(LeaseEnd::Reusable);
                });
            }
            (Cancellation::Dequeued(id), _) | (_, &Location::Connection(id)) => {
                dispatcher.send_command(id, |commands| commands.remove_cancelled = true);
            }
            (_, Location::Queue(entry)) => drop(dispatcher.remove_waiter(entry.ticket)),
            (_, Location::Finished) => {}
        }
    }
}

fn enqueue_call<P: ClientProtocol>(
    pool: &PoolHandle<P>,
    shard_index: usize,
    call: SharedCall<P>,
    has_alternative: bool,
) -> Box<QueueEntry> {
    let deadline = call.deadline.expires_at;
    let queued_at = pool.runtime.now();
    let (ticket, permits) = pool.dispatcher.enqueue(shard_index, call);
    spawn_connections(pool, permits);
    let failover_at = if has_alternative {
        queued_at + (deadline - queued_at) / 2
    } else {
        Instant::NEVER
    };
    let wait_timeout = pool.settings.wait_timeout;
    let wait_timeout_at = wait_timeout.map_or(Instant::NEVER, |duration| queued_at + duration);
    Box::new(QueueEntry {
        ticket,
        queued_at,
        failover_at,
        wait_timeout_at,
        timer: sleep_until(deadline.min(failover_at).min(wait_timeout_at)),
    })
}

/// Returns the current phase of `call`, for the in-flight list.
fn get_phase<P: ClientProtocol>(
    pool: &PoolHandle<P>,
    call: &SharedCall<P>,
    was_queued: bool,
) -> Phase {
    let state = call.lock();
    let (progress, is_queued) = (state.progress, was_queued && state.dequeued.is_none());
    drop(state);
    match progress {
        Some(progress) => progress.phase,
        None if is_queued => pool.dispatcher.get_pending_phase().0,
        None => Phase::Send,
    }
}
