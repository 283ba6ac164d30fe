//! Time as integer nanoseconds, which circuit breakers and retry budgets store in atomics.

use std::time::Duration;

use wf_poller::Instant;

pub(super) fn now_nanos() -> u64 {
    to_nanos(Instant::now_cached() - Instant::ORIGIN)
}

/// Saturates at about 36 years, so that sums cannot overflow.
pub(super) fn to_nanos(duration: Duration) -> u64 {
    duration.as_nanos().min(1 << 60) as u64
}
