//! Cancellable timers.

use std::time::Duration;

use wf_poller::{Instant, Result, sleep, sleep_until};

use crate::{CancelHandle, Task, timeout};

/// Returns a cancel handle, and a task that sleeps for `duration` from its first poll or fails with
/// `Cancelled`. The handle also cancels a task that has not started.
pub fn timer(duration: Duration) -> (CancelHandle, impl Future<Output = Result<()>>) {
    let handle = CancelHandle::new();
    let task = timeout::enforce_deadline(sleep(duration).cancel_with(&handle));
    (handle, task)
}

/// Ticks at a fixed rate without drift. Missed ticks are skipped, not delivered in a burst.
#[derive(Debug)]
pub struct Interval {
    period: Duration,
    next: Instant,
    cancel: CancelHandle,
}

impl Interval {
    /// Creates an interval whose first tick is one `period` from now.
    pub fn new(period: Duration) -> Self {
        let period = period.max(Duration::from_nanos(1));
        let (next, cancel) = (Instant::now() + period, CancelHandle::new());
        Self {
            period,
            next,
            cancel,
        }
    }

    /// Returns a handle that makes the pending tick and all later ticks fail with `Cancelled`.
    pub fn cancel_handle(&self) -> CancelHandle {
        self.cancel.clone()
    }

    /// Waits for the next tick, and returns its scheduled time. Dropping the future loses no tick.
    pub async fn tick(&mut self) -> Result<Instant> {
        let scheduled = self.next;
        timeout::enforce_deadline(sleep_until(scheduled).cancel_with(&self.cancel)).await?;
        let now = Instant::now();
        let offset = (now - scheduled).as_nanos() % self.period.as_nanos();
        self.next = now + (self.period - Duration::from_nanos(offset as u64));
        Ok(scheduled)
    }
}
