//! Synchronization primitives addressed by name instead of by a shared handle.
//!
//! Names are scoped to the current runtime, with one namespace per primitive. A task is registered
//! under its name from its creation until it completes or is dropped. A message or count for an
//! unregistered name is discarded. Beyond the [`Registry`]'s limit, a new task fails with
//! `Overloaded`.

use std::collections::BTreeMap;

use std::sync::Arc;

use std::time::Duration;

use wf_poller::raw::sync::Mutex;
use wf_poller::raw::{Either, select};
use wf_poller::{Result, sleep};

use super::condition::and_then;
use super::pool::run_with_permit;
pub use super::registry::Registry;
use super::registry::{self, Kind};
use super::{Condition, Counter, Guard};
use crate::{FlowError, Task, timeout};

/// Leases `name` for the lifetime of the task that `factory` creates from the name's state.
fn with_lease<
    S: Default + Clone + Send + 'static,
    V,
    T: Future<Output = Result<V>>,
    F: FnOnce(S) -> T,
>(
    kind: Kind,
    name: &str,
    factory: F,
) -> impl Future<Output = Result<V>> + use<S, V, T, F> {
    let task_and_lease =
        registry::acquire_lease(kind, name).map(|(state, lease)| (factory(state), lease));
    async {
        let (task, _lease) = task_and_lease?;
        task.await
    }
}

/// The pending counters of one name, oldest first, and the last ticket issued.
#[derive(Clone, Default)]
struct Counters(Arc<Mutex<(BTreeMap<u64, Counter>, u64)>>);

/// Removes a counter from its queue when dropped.
struct QueueEntry(Counters, u64);

impl Drop for QueueEntry {
    fn drop(&mut self) {
        self.0.0.lock().0.remove(&self.1);
    }
}

/// Returns a task that completes after it has received `target` counts for `name`.
pub fn counter(name: &str, target: usize) -> impl Future<Output = Result<()>> + use<> {
    with_lease(Kind::Counter, name, move |counters: Counters| {
        let counter = Counter::new(target);
        let (queue, ticket) = &mut *counters.0.lock();
        *ticket += 1;
        if target > 0 {
            queue.insert(*ticket, counter.clone());
        }
        run_with_permit(
            std::future::ready(Ok(QueueEntry(counters.clone(), *ticket))),
            counter.finished(),
        )
    })
}

/// Distributes `amount` counts to the counters of `name`, oldest first. Returns the number of
/// counters that completed.
pub fn count(name: &str, mut amount: usize) -> usize {
    let Ok(Some(counters)) = registry::find::<Counters>(Kind::Counter, name) else {
        return 0;
    };
    let mut finished = Vec::new();
    let mut state = counters.0.lock();
    while let Some(oldest) = state.0.first_entry() {
        let Some(remainder) = amount.checked_sub(oldest.get().remaining()) else {
            oldest.get().count(amount);
            break;
        };
        amount = remainder;
        finished.push(oldest.remove());
    }
    // Wake their waiters after releasing the lock.
    drop(state);
    for counter in &finished {
        counter.count(usize::MAX);
    }
    finished.len()
}

/// Returns a task that receives one message sent to `name`.
pub fn mailbox<T: Send + 'static>(name: &str) -> impl Future<Output = Result<T>> + use<T> {
    with_lease(Kind::Mailbox, name, |waiters: Condition<T>| {
        waiters.signalled()
    })
}

/// Like [`mailbox`], but then runs the task that `factory` creates from the message.
pub fn conditional<T: Send + 'static, U: Task, F: FnOnce(T) -> U>(
    name: &str,
    factory: F,
) -> impl Future<Output = Result<U::Value>> + use<T, U, F> {
    and_then(mailbox(name), factory)
}

/// Sends `message` to the oldest mailbox or conditional of `name`, and returns whether there was
/// one. Like the other send functions, it fails if the receivers expect another type.
pub fn send_one<T: 'static>(name: &str, message: T) -> Result<bool> {
    Ok(send_each(name, [message])? == 1)
}

/// Sends one of `messages` to each of the oldest waiters of `name`, and returns the number
/// delivered.
pub fn send_each<T: 'static>(name: &str, messages: impl IntoIterator<Item = T>) -> Result<usize> {
    let waiters = registry::find::<Condition<T>>(Kind::Mailbox, name)?;
    Ok(waiters.map_or(0, |waiters| waiters.signal_each(messages)))
}

/// Sends `message` to every waiter of `name`, and returns the number of waiters.
pub fn send_all<T: Clone + 'static>(name: &str, message: T) -> Result<usize> {
    let waiters = registry::find::<Condition<T>>(Kind::Mailbox, name)?;
    Ok(waiters.map_or(0, |waiters| waiters.signal_all(message)))
}

/// Returns a task that runs `task` while holding the mutex `name`. Tasks acquire it in the order in
/// which they start.
pub fn guard<U: Task>(name: &str, task: U) -> impl Future<Output = Result<U::Value>> + use<U> {
    with_lease(Kind::Guard, name, |guard: Guard| guard.run(task))
}

/// Returns a task that sleeps for `duration` from its first poll, or fails if [`cancel`] cancels
/// it.
pub fn timer(name: &str, duration: Duration) -> impl Future<Output = Result<()>> + use<> {
    with_lease(Kind::Timer, name, move |timers: Condition| {
        let cancelled = timers.register_waiter();
        timeout::enforce_deadline(async move {
            match select(cancelled, sleep(duration)).await {
                Either::Left(_) => Err(FlowError::Cancelled.into()),
                Either::Right(()) => Ok(()),
            }
        })
    })
}

/// Cancels up to `max_count` timers of `name`, oldest first, and returns the number cancelled. Pass
/// `usize::MAX` to cancel all.
pub fn cancel(name: &str, max_count: usize) -> usize {
    let timers = registry::find::<Condition>(Kind::Timer, name)
        .ok()
        .flatten();
    timers.map_or(0, |timers| {
        timers.signal(&mut std::iter::repeat_n((), max_count), false)
    })
}
