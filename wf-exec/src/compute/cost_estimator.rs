//! Estimates the run time of jobs, to decide whether a thread wakeup is worth its cost.
//!
//! The estimates affect only performance, never correctness.

use std::time::Duration;

use crate::sync::MIN_SHORT_JOB_COUNT;

/// A job shorter than this costs less than a thread wakeup.
const SHORT_JOB_DURATION: Duration = Duration::from_micros(20);
/// Reading the clock costs as much as a very short job, so only one in this many consecutive short
/// jobs is timed.
const SAMPLE_INTERVAL: u32 = 16;
const MAX_DEFERRED_WAKERS: usize = 128;

#[derive(Default)]
pub(super) struct JobCostEstimator {
    /// The number of jobs finished since the last long one.
    short_job_count: u32,
    /// The duration of the last timed job, in nanoseconds.
    last_duration_nanos: u64,
}

impl JobCostEstimator {
    /// Returns whether the last `MIN_SHORT_JOB_COUNT` jobs were short, so that the next one
    /// probably is.
    #[inline]
    pub(super) fn are_jobs_short(&self) -> bool {
        self.short_job_count >= MIN_SHORT_JOB_COUNT
    }

    #[inline]
    pub(super) fn should_sample(&self) -> bool {
        !self.are_jobs_short() || self.short_job_count.is_multiple_of(SAMPLE_INTERVAL)
    }

    /// Records a finished job, with its `duration` if it was timed.
    #[inline]
    pub(super) fn record_job(&mut self, duration: Option<Duration>) {
        self.short_job_count = self.short_job_count.wrapping_add(1);
        match duration {
            Some(duration) if duration < SHORT_JOB_DURATION => {
                self.last_duration_nanos = duration.subsec_nanos().into()
            }
            Some(_) => self.reset(),
            None => {}
        }
    }

    pub(super) fn reset(&mut self) {
        self.short_job_count = 0;
    }

    /// Returns whether to wake another worker: jobs are not short, or the estimated run time of
    /// `queued_count` jobs exceeds 20 µs.
    #[inline]
    pub(super) fn should_add_worker(&self, queued_count: usize) -> bool {
        !self.are_jobs_short() || self.estimate_duration(queued_count) > SHORT_JOB_DURATION
    }

    /// Returns whether to wake the deferred waiters now: jobs are not short, `deferred_count` has
    /// reached 128, or their estimated run time exceeds 40 µs.
    #[inline]
    pub(super) fn should_wake_deferred(&self, deferred_count: usize) -> bool {
        !self.are_jobs_short()
            || deferred_count >= MAX_DEFERRED_WAKERS
            || self.estimate_duration(deferred_count) > 2 * SHORT_JOB_DURATION
    }

    #[inline]
    fn estimate_duration(&self, job_count: usize) -> Duration {
        Duration::from_nanos(self.last_duration_nanos.saturating_mul(job_count as u64))
    }
}
