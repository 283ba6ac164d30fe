//! The threading primitives of the pools, which loom replaces under `--cfg wf_loom`.

pub(crate) use imp::*;

/// How long one worker per pool spins for a new job, if its previous wait was similarly short.
/// Waking an idle CPU can take half as long.
pub(crate) const SPIN_DURATION: std::time::Duration = std::time::Duration::from_micros(40);

#[cfg(not(wf_loom))]
mod imp {
    pub(crate) use std::sync::Condvar;
    pub(crate) use std::thread::{Builder, sleep};
    use std::time::{Duration, Instant};

    use wf_poller::Handle;

    /// The number of consecutive short jobs after which the next is expected to be short.
    pub(crate) const MIN_SHORT_JOB_COUNT: u32 = 16;

    /// Returns a function that reports the elapsed real time, which advances even while a test has
    /// paused the runtime's clock.
    pub(crate) fn start_stopwatch() -> impl Fn() -> Duration {
        let start = Instant::now();
        move || start.elapsed()
    }

    pub(crate) fn current_runtime() -> Option<Handle> {
        Some(Handle::current())
    }

    /// Polls `is_done` for up to [`SPIN_DURATION`](super::SPIN_DURATION), yielding the CPU between
    /// calls.
    pub(crate) fn spin_until(mut is_done: impl FnMut() -> bool) {
        let elapsed = start_stopwatch();
        while !is_done() && elapsed() < super::SPIN_DURATION {
            std::thread::yield_now();
        }
    }
}

/// Under loom every job has zero duration, so the models reach batching after their first job.
#[cfg(wf_loom)]
mod imp {
    use std::time::Duration;

    pub(crate) use loom::sync::Condvar;
    pub(crate) use loom::thread::Builder;

    pub(crate) const MIN_SHORT_JOB_COUNT: u32 = 1;

    pub(crate) fn start_stopwatch() -> impl Fn() -> Duration {
        || Duration::ZERO
    }

    pub(crate) fn current_runtime() -> Option<wf_poller::Handle> {
        None
    }

    pub(crate) fn sleep(_: Duration) {
        loom::thread::yield_now();
    }

    pub(crate) fn spin_until(_: impl FnMut() -> bool) {}
}
