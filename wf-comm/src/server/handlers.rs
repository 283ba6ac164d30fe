//! The running handlers of one connection.
//!
//! A handler is polled inline, in a reused slot, so one that completes immediately needs no
//! allocation and no pass through the run queue. The first handler that is pending stays in the
//! connection's task. Concurrent ones are spawned, so that a wakeup polls only one handler.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};

use wf_poller::raw::{catch_panic, run_until_cancelled};

use super::connection::Connection;
use super::service::{Request, Response, Service};
use super::shard::Shard;
use crate::{Fault, Result};

type HandlerSlot<S> = Pin<Box<Option<<S as Service>::Future>>>;
/// The sequence number of a request, and the result of its handler.
type Completion<S> = (u64, Result<Response<S>>);

pub(super) struct Handlers<S: Service> {
    inline_slot: HandlerSlot<S>,
    /// The sequence number of the request whose handler is in `inline_slot`.
    inline_sequence: Option<u64>,
    /// Whether `inline_slot` holds a `max_in_flight` permit. One permit is reused for a burst of
    /// requests whose handlers complete immediately.
    has_permit: bool,
    /// The number of requests outside `inline_slot` whose response has not been delivered.
    spawned_count: usize,
    completions: Option<Rc<RefCell<VecDeque<Completion<S>>>>>,
}

/// The `max_in_flight` permit of a spawned handler.
struct Permit<S: Service>(Rc<Shard<S>>);

impl<S: Service> Drop for Permit<S> {
    fn drop(&mut self) {
        self.0.release_permit();
    }
}

impl<S: Service> Handlers<S> {
    pub(super) fn new() -> Self {
        Self {
            inline_slot: Box::pin(None),
            inline_sequence: None,
            has_permit: false,
            spawned_count: 0,
            completions: None,
        }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.inline_sequence.is_none() && self.spawned_count == 0
    }

    /// Starts the handler for `request`. Returns whether it is inline, in which case the next
    /// [`deliver_responses`](Self::deliver_responses) must poll it.
    #[inline(always)]
    pub(super) fn start_handler(
        &mut self,
        shard: &Rc<Shard<S>>,
        connection: &Connection,
        (sequence, request): (u64, Request<S>),
        cx: &mut Context<'_>,
    ) -> bool {
        if self.inline_sequence.is_some() || !(self.has_permit || shard.try_acquire_permit()) {
            self.start_concurrent_handler(shard, connection, (sequence, request), cx);
            return false;
        }
        self.has_permit = true;
        self.inline_sequence = Some(sequence);
        self.inline_slot.set(Some(shard.service.call(request)));
        true
    }

    #[inline(never)]
    fn start_concurrent_handler(
        &mut self,
        shard: &Rc<Shard<S>>,
        connection: &Connection,
        (sequence, request): (u64, Request<S>),
        cx: &mut Context<'_>,
    ) {
        self.spawned_count += 1;
        let completions = self.completions.get_or_insert_default().clone();
        let complete = move |response| completions.borrow_mut().push_back((sequence, response));
        if !shard.try_acquire_permit() {
            return complete(Err(shard.shared.shed_request()));
        }
        let permit = Permit(shard.clone());
        let mut slot = Box::pin(Some(shard.service.call(request)));
        if let Poll::Ready(response) = poll_handler::<S, _>(&mut slot, cx, |response| response) {
            return complete(response);
        }
        let waker = cx.waker().clone();
        spawn_handler(shard, connection, slot, permit, move |response| {
            complete(response);
            Waker::wake(waker);
        });
    }

    /// Passes each completed response to `respond`. The inline handler is polled only if
    /// `poll_inline` is set.
    #[inline(always)]
    pub(super) fn deliver_responses(
        &mut self,
        poll_inline: bool,
        cx: &mut Context<'_>,
        mut respond: impl FnMut(u64, Result<Response<S>>) -> Result<()>,
    ) -> Result<()> {
        if let Some(sequence) = self.inline_sequence.filter(|_| poll_inline)
            && let Poll::Ready(result) = poll_handler::<S, _>(
                &mut self.inline_slot,
                cx,
                #[inline(always)]
                |response| respond(sequence, response),
            )
        {
            self.inline_sequence = None;
            result?;
        }
        while let Some((sequence, response)) = self.pop_completion() {
            respond(sequence, response)?;
        }
        Ok(())
    }

    #[inline]
    fn pop_completion(&mut self) -> Option<Completion<S>> {
        let completion = self.completions.as_ref()?.borrow_mut().pop_front()?;
        self.spawned_count -= 1;
        Some(completion)
    }

    /// Releases the permit of `inline_slot` if the slot is empty.
    #[inline]
    pub(super) fn release_unused_permit(&mut self, shard: &Shard<S>) {
        if self.has_permit && self.inline_sequence.is_none() {
            self.has_permit = false;
            shard.release_permit();
        }
    }

    /// Detaches the handlers from the connection. They keep running, and their responses are dropped.
    pub(super) fn detach(&mut self, shard: &Rc<Shard<S>>, connection: &Connection) {
        if self.inline_sequence.take().is_some() {
            self.has_permit = false;
            let slot = std::mem::replace(&mut self.inline_slot, Box::pin(None));
            spawn_handler(shard, connection, slot, Permit(shard.clone()), drop);
        }
        self.spawned_count = 0;
        self.completions = None;
        self.release_unused_permit(shard);
    }
}

fn spawn_handler<S: Service>(
    shard: &Rc<Shard<S>>,
    connection: &Connection,
    mut slot: HandlerSlot<S>,
    permit: Permit<S>,
    deliver: impl FnOnce(Result<Response<S>>) + 'static,
) {
    let connection = connection.clone();
    shard.spawn(async move {
        let handler = poll_fn(|cx| poll_handler::<S, _>(&mut slot, cx, |response| response));
        let response = if permit.0.shared.settings.cancel_on_close {
            run_until_cancelled(connection.closed(), handler).await
        } else {
            Some(handler.await)
        };
        drop(permit);
        deliver(response.unwrap_or_else(|| Err(Fault::ClosedByPeer.into())));
    });
}

/// Polls the handler in `slot`. On completion, it calls `deliver` and clears `slot`. A response is
/// expensive to move, so it is delivered from this stack frame instead of being returned.
#[inline(always)]
fn poll_handler<S: Service, T>(
    slot: &mut HandlerSlot<S>,
    cx: &mut Context<'_>,
    mut deliver: impl FnMut(Result<Response<S>>) -> Result<T>,
) -> Poll<Result<T>> {
    let mut is_delivering = false;
    let result = catch_panic(
        #[inline(always)]
        || {
            let handler = slot
                .as_mut()
                .as_pin_mut()
                .expect("`slot` contains a handler");
            let response = ready!(handler.poll(cx));
            is_delivering = true;
            let delivered = deliver(response);
            slot.set(None);
            Poll::Ready(delivered)
        },
    );
    result.unwrap_or_else(|error| {
        tracing::error!(%error, "request handler panicked");
        // Unwinding has already dropped the future's state, so this drop cannot panic again.
        slot.set(None);
        Poll::Ready(if is_delivering {
            Err(error)
        } else {
            deliver(Err(error))
        })
    })
}
