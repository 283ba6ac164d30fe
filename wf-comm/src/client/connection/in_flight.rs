//! The calls assigned to one connection.
//!
//! The connection tracks their deadlines, so a call needs no timer of its own. A cancelled call
//! keeps its id until the session completes it, so a late response never reaches another caller.

use std::collections::VecDeque;

use slab::Slab;
use wf_poller::Instant;

use crate::client::call_state::{AttemptResult, Failure, Progress};
use crate::client::id::CallId;
use crate::client::pool::SharedCall;
use crate::client::protocol::ClientProtocol;
use crate::{Error, ErrorKind, Result};

#[derive(Debug, thiserror::Error)]
#[error("the session completed {0:?}, which is not in flight on this connection")]
struct StaleCallId(CallId);

pub(super) struct InFlightCalls<P: ClientProtocol> {
    /// Calls received from the pool whose requests are not written yet.
    pub(super) unsent: VecDeque<SharedCall<P>>,
    started: Slab<InFlightCall<P>>,
    /// The number of `started` calls that are not cancelled.
    active_count: usize,
    next_generation: u32,
    /// A lower bound on the deadlines of the `started` calls.
    earliest_deadline: Instant,
    published_progress: Progress,
}

struct InFlightCall<P: ClientProtocol> {
    /// `None` once the call is cancelled or has timed out.
    state: Option<SharedCall<P>>,
    generation: u32,
    /// The offset of the request's first byte in the connection's output.
    output_offset: u64,
    started_at: Instant,
    deadline: Instant,
}

impl<P: ClientProtocol> InFlightCalls<P> {
    pub(super) fn new() -> Self {
        Self {
            unsent: VecDeque::new(),
            started: Slab::new(),
            active_count: 0,
            next_generation: 0,
            earliest_deadline: Instant::NEVER,
            published_progress: Progress::SENT,
        }
    }

    /// Returns whether any caller is waiting for a response.
    #[inline]
    pub(super) fn has_active(&self) -> bool {
        self.active_count > 0
    }

    /// Returns whether the response to a cancelled call is still pending.
    #[inline]
    pub(super) fn has_cancelled(&self) -> bool {
        self.started.len() > self.active_count
    }

    #[inline]
    pub(super) fn has_started(&self) -> bool {
        !self.started.is_empty()
    }

    /// Returns the time when [`remove_expired`](Self::remove_expired) is next due.
    #[inline]
    pub(super) fn next_deadline(&self) -> Instant {
        let unsent_deadlines = self.unsent.iter().map(|call| call.deadline.expires_at);
        unsent_deadlines.fold(self.earliest_deadline, Instant::min)
    }

    /// Returns the id for the next [`insert`](Self::insert).
    #[inline]
    pub(super) fn allocate_id(&mut self) -> CallId {
        self.next_generation = self.next_generation.wrapping_add(1);
        CallId {
            index: self.started.vacant_key() as u32,
            generation: self.next_generation,
        }
    }

    #[inline]
    pub(super) fn insert(&mut self, call: SharedCall<P>, output_offset: u64, started_at: Instant) {
        let deadline = call.deadline.expires_at;
        self.earliest_deadline = self.earliest_deadline.min(deadline);
        self.active_count += 1;
        self.published_progress = Progress::SENT;
        self.started.insert(InFlightCall {
            state: Some(call),
            generation: self.next_generation,
            output_offset,
            started_at,
            deadline,
        });
    }

    /// Delivers `result` to the caller of `id`. A response first goes to `record_timings`, with
    /// the start times of its call and of its write. Fails if `id` is not in flight.
    #[inline]
    pub(super) fn complete(
        &mut self,
        id: CallId,
        result: Result<P::Response>,
        record_timings: impl FnOnce(&mut P::Response, Instant, Instant),
    ) -> Result<()> {
        let index = id.index as usize;
        if self.started.get(index).map(|call| call.generation) != Some(id.generation) {
            return Err(Error::new(ErrorKind::Protocol, StaleCallId(id)));
        }
        let call = self.started.remove(index);
        let Some(state) = call.state else {
            return Ok(());
        };
        self.active_count -= 1;
        match result {
            Ok(mut response) => {
                record_timings(&mut response, state.deadline.started_at, call.started_at);
                state.complete(AttemptResult::Response(response));
            }
            Err(error) => state.fail(Failure::Session(error)),
        }
        Ok(())
    }

    /// Publishes `progress` to the only started call, whose caller may observe the deadline
    /// before the connection does. With several calls, the progress applies to none of them.
    #[inline]
    pub(super) fn publish_progress(&mut self, progress: Progress) {
        if self.started.len() != 1 {
            self.published_progress = Progress::SENT;
        } else if std::mem::replace(&mut self.published_progress, progress) != progress {
            for state in self.started.iter().flat_map(|(_, call)| &call.state) {
                state.lock().progress = Some(progress);
            }
        }
    }

    /// Moves the deadlines that come from `ClientSettings::timeout` to `deadline`.
    pub(super) fn extend_default_deadlines(&mut self, deadline: Instant) {
        for (_, call) in &mut self.started {
            if let Some(state) = &call.state
                && !state.deadline.is_inherited
            {
                call.deadline = deadline;
            }
        }
    }

    /// Detaches the calls that are cancelled or past their deadline. `on_timeout` must fail a
    /// call, and receives `progress` if the call had started. `on_cancel` notifies the session.
    /// Returns whether a started call reached its deadline.
    pub(super) fn remove_expired(
        &mut self,
        now: Instant,
        progress: Progress,
        on_timeout: impl Fn(&SharedCall<P>, Option<Progress>),
        mut on_cancel: impl FnMut(CallId),
    ) -> bool {
        let expire_if_due = |state: &SharedCall<P>, deadline, progress| {
            let is_cancelled = state.lock().is_cancelled;
            if !is_cancelled && deadline <= now {
                on_timeout(state, progress);
            }
            is_cancelled || deadline <= now
        };
        self.unsent
            .retain(|state| !expire_if_due(state, state.deadline.expires_at, None));
        self.earliest_deadline = Instant::NEVER;
        let mut any_timed_out = false;
        for (index, call) in &mut self.started {
            let Some(state) = &call.state else { continue };
            if expire_if_due(state, call.deadline, Some(progress)) {
                call.state = None;
                self.active_count -= 1;
                any_timed_out |= call.deadline <= now;
                on_cancel(CallId {
                    index: index as u32,
                    generation: call.generation,
                });
            } else {
                self.earliest_deadline = self.earliest_deadline.min(call.deadline);
            }
        }
        any_timed_out
    }

    /// Fails every call. `create_failure` receives the output offset of each started call.
    pub(super) fn fail_all(&mut self, create_failure: impl Fn(u64) -> Failure) {
        for call in self.started.drain() {
            if let Some(state) = call.state {
                state.fail(create_failure(call.output_offset));
            }
        }
        self.active_count = 0;
        for state in self.unsent.drain(..) {
            state.fail(Failure::NotStarted);
        }
    }
}
