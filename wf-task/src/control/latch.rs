//! Countdown latches and wait groups.

use std::sync::Arc;

use wf_poller::Result;
use wf_poller::raw::{WaitCondition, WaitList};

use super::wait_for_permit;

#[derive(Default)]
struct Count(usize);

impl WaitCondition for Count {
    type Permit = ();

    fn try_acquire(&mut self) -> Option<()> {
        (self.0 == 0).then_some(())
    }
}

/// A countdown latch: it completes after a fixed number of counts, before or during the wait.
///
/// ```
/// # use wf_task::{*, control::*};
/// let counter = Counter::new(2);
/// for counter in [counter.clone(), counter.clone()] {
///     std::thread::spawn(move || counter.count_down());
/// }
/// counter.finished().timeout(ms(60_000)).wait()?;
/// # Ok::<(), wf_poller::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Counter(Arc<WaitList<Count>>);

/// The conventional name of a [`Counter`].
pub type CountDownLatch = Counter;

impl Counter {
    /// Creates a counter that completes after `target` counts, or immediately if `target` is zero.
    pub fn new(target: usize) -> Self {
        Self(Arc::new(WaitList::new(Count(target))))
    }

    /// Decrements the counter by one.
    pub fn count_down(&self) {
        self.count(1);
    }

    /// Decrements the counter by `amount`, stopping at zero, and returns the unused excess.
    pub fn count(&self, amount: usize) -> usize {
        self.0.update(|Count(remaining), _| {
            let used = amount.min(*remaining);
            *remaining -= used;
            amount - used
        })
    }

    /// Returns the remaining count.
    pub fn remaining(&self) -> usize {
        self.0.update(|count, _| count.0)
    }

    /// Returns a task that completes when the remaining count is zero.
    pub fn finished(&self) -> impl Future<Output = Result<()>> + use<> {
        wait_for_permit(&self.0, Ok)
    }
}

/// Waits for a number of operations that is not known in advance. It can be reused after its count
/// reaches zero.
#[derive(Clone, Debug)]
pub struct WaitGroup(Counter);

/// One pending operation of a [`WaitGroup`]. Dropping it, even through a panic or a cancellation,
/// completes the operation.
#[derive(Debug)]
#[must_use = "dropping the guard completes the operation"]
pub struct Member(WaitGroup);

impl WaitGroup {
    /// Creates a group with no pending operations.
    pub fn new() -> Self {
        Self(Counter::new(0))
    }

    /// Adds one operation, and returns its guard.
    pub fn enter(&self) -> Member {
        self.add(1);
        Member(self.clone())
    }

    /// Adds `operation_count` operations, each of which must be completed with
    /// [`done`](Self::done).
    pub fn add(&self, operation_count: usize) {
        self.0
            .0
            .update(|count, _| count.0 = count.0.saturating_add(operation_count));
    }

    /// Completes one operation. Does nothing if none is pending.
    pub fn done(&self) {
        self.0.count_down();
    }

    /// Returns a task that completes when no operation is pending.
    pub fn finished(&self) -> impl Future<Output = Result<()>> + use<> {
        self.0.finished()
    }
}

impl Default for WaitGroup {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.0.done();
    }
}
