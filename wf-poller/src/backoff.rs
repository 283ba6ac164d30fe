//! Exponential backoff between retries.

use std::time::Duration;

/// A delay that doubles with each consecutive failure, up to a maximum.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    initial_delay: Duration,
    max_delay: Duration,
}

impl Backoff {
    /// Creates a backoff that starts at `initial_delay` and never exceeds `max_delay`.
    pub const fn new(initial_delay: Duration, max_delay: Duration) -> Self {
        Self {
            initial_delay,
            max_delay,
        }
    }

    /// Returns the delay after `failure_count` consecutive failures, without jitter. Zero is
    /// treated as one.
    pub fn compute_delay(self, failure_count: u32) -> Duration {
        let factor = 2u32.saturating_pow(failure_count.saturating_sub(1));
        self.initial_delay
            .saturating_mul(factor)
            .min(self.max_delay)
    }

    /// Returns the delay reduced by a random jitter of up to 50%, so that callers do not retry
    /// simultaneously.
    pub fn compute_jittered_delay(self, failure_count: u32) -> Duration {
        let delay = self.compute_delay(failure_count);
        delay - (delay / 2).mul_f64(fastrand::f64())
    }
}
