//! Reporting queue wait time to the flow trace of the task being polled.
//!
//! A queue checks [`is_measured`] before it reads the clock, so without an active trace the cost is
//! one thread-local read.

use std::cell::Cell;
use std::time::Duration;

thread_local! {
    static QUEUE_TIME: Cell<Option<Duration>> = const { Cell::new(None) };
}

/// Returns whether a trace is measuring the queue time of the task being polled.
#[inline]
pub fn is_measured() -> bool {
    QUEUE_TIME.get().is_some()
}

/// Reports that the task being polled has waited `time` in a queue.
pub fn add(time: Duration) {
    QUEUE_TIME.set(QUEUE_TIME.get().map(|total| total + time));
}

/// Runs `poll`, and returns the queue time reported during it. That time is excluded from any
/// enclosing measurement.
pub fn measure<T>(poll: impl FnOnce() -> T) -> (T, Duration) {
    let outer = QUEUE_TIME.replace(Some(Duration::ZERO));
    scopeguard::defer!(QUEUE_TIME.set(outer));
    (poll(), QUEUE_TIME.get().unwrap_or_default())
}
