//! A condition variable whose signals carry a message.
//!
//! A waiter is enqueued when it is created, not when it is first polled, so a signal sent in
//! between is not missed.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use wf_poller::Result;
use wf_poller::raw::{WaitCondition, WaitList};

use crate::run::{Run, opaque_debug};
use crate::{Task, timeout};

/// Wakes the oldest waiter or all waiters with a message. A signal sent without a waiter is
/// discarded; use a [`Queue`](super::Queue) to buffer messages.
///
/// ```
/// # use wf_task::{*, control::*};
/// let loaded = Condition::new();
/// let report = loaded.conditional(|rows: u32| async move { Ok(format!("{rows} rows")) });
/// assert_eq!(loaded.signal_all(12), 1);
/// assert_eq!(report.wait()?, "12 rows");
/// # Ok::<(), wf_poller::Error>(())
/// ```
pub struct Condition<T = ()>(Arc<WaitList<Signals<T>>>);
opaque_debug!(Condition[T][T]);

struct Signals<T>(VecDeque<Signal<T>>);

struct Signal<T> {
    message: T,
    /// Whether the signal is forwarded to the next waiter if its waiter is dropped first.
    is_forwarded: bool,
}

impl<T> WaitCondition for Signals<T> {
    type Permit = Signal<T>;

    fn try_acquire(&mut self) -> Option<Signal<T>> {
        self.0.pop_front()
    }

    fn reclaim(&mut self, signal: Signal<T>) {
        self.0.extend(signal.is_forwarded.then_some(signal));
    }
}

impl<T> Condition<T> {
    /// Creates a condition without waiters.
    pub fn new() -> Self {
        Self(Arc::new(WaitList::new(Signals(VecDeque::new()))))
    }

    /// Returns a task that waits for a signal and returns its message. The waiter is registered by
    /// this call.
    pub fn signalled(&self) -> impl Future<Output = Result<T>> + use<T> {
        timeout::enforce_deadline(self.register_waiter())
    }

    /// Like [`signalled`](Self::signalled), but does not enforce the deadline.
    pub(super) fn register_waiter(&self) -> impl Future<Output = Result<T>> + use<T> {
        let mut wait = self.0.clone().wait_owned();
        let first_poll = Pin::new(&mut wait).poll(&mut Context::from_waker(Waker::noop()));
        async {
            Ok(match first_poll {
                Poll::Ready(signal) => signal.message,
                Poll::Pending => wait.await.message,
            })
        }
    }

    /// Returns a task that waits for a signal, and then runs the task that `factory` creates from
    /// the message.
    pub fn conditional<U: Task, F: FnOnce(T) -> U>(
        &self,
        factory: F,
    ) -> impl Future<Output = Result<U::Value>> + use<T, U, F> {
        and_then(self.signalled(), factory)
    }

    /// Signals the oldest waiter, and returns whether there was one. If that waiter is dropped
    /// before it receives the message, the next waiter receives it.
    pub fn signal_one(&self, message: T) -> bool {
        self.signal_each([message]) == 1
    }

    /// Sends one of `messages` to each of the oldest waiters, like
    /// [`signal_one`](Self::signal_one), and returns the number delivered. The iterator must not
    /// use this condition.
    pub fn signal_each(&self, messages: impl IntoIterator<Item = T>) -> usize {
        self.signal(&mut messages.into_iter(), true)
    }

    /// Signals every waiter, and returns the number of waiters.
    pub fn signal_all(&self, message: T) -> usize
    where
        T: Clone,
    {
        self.signal(&mut std::iter::repeat(message), false)
    }

    pub(super) fn signal(
        &self,
        messages: &mut impl Iterator<Item = T>,
        is_forwarded: bool,
    ) -> usize {
        self.0.update(|Signals(signals), waiter_count| {
            signals.extend(messages.take(waiter_count).map(|message| Signal {
                message,
                is_forwarded,
            }));
            signals.len().min(waiter_count)
        })
    }
}

/// Runs `first`, and then the task that `factory` creates from its value.
pub(super) async fn and_then<T, U: Task>(
    first: impl Future<Output = Result<T>>,
    factory: impl FnOnce(T) -> U,
) -> Result<U::Value> {
    let value = first.await?;
    Run::new(crate::lazy(|| factory(value))).await
}

impl<T> Default for Condition<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Clone for Condition<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
