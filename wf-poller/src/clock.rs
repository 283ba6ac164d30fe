//! The runtime clock: the monotonic clock, which tests can pause and advance.

use std::ops::{Add, AddAssign, Sub};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use crate::{Handle, local};

/// A point in time on the current runtime's clock. Arithmetic saturates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Instant(pub(crate) u64);

impl Instant {
    /// The minimum instant.
    pub const ORIGIN: Self = Self(0);
    /// The maximum instant, which the clock never reaches.
    pub const NEVER: Self = Self(u64::MAX);

    /// Returns the current time.
    #[inline]
    pub fn now() -> Self {
        local::with(|local| local.runtime.now())
            .or_else(|| Handle::with_entered(Handle::now))
            .unwrap_or_else(|| Self(wf_sys::monotonic_nanos()))
    }

    /// On a poller, returns its cached time, which is at most a few polls old and needs no clock
    /// read. On other threads, returns [`now`](Self::now).
    #[inline]
    pub fn now_cached() -> Self {
        local::with(|local| local.now.get()).unwrap_or_else(Self::now)
    }

    /// Returns the time elapsed since this instant, or zero if it is in the future.
    pub fn elapsed(self) -> Duration {
        Self::now() - self
    }
}

#[inline]
fn to_nanos(duration: Duration) -> u64 {
    let seconds_as_nanos = duration.as_secs().saturating_mul(1_000_000_000);
    seconds_as_nanos.saturating_add(duration.subsec_nanos().into())
}

impl Add<Duration> for Instant {
    type Output = Self;

    #[inline]
    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(to_nanos(duration)))
    }
}

impl AddAssign<Duration> for Instant {
    fn add_assign(&mut self, duration: Duration) {
        *self = *self + duration;
    }
}

impl Sub<Duration> for Instant {
    type Output = Self;

    #[inline]
    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(to_nanos(duration)))
    }
}

impl Sub for Instant {
    type Output = Duration;

    #[inline]
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

/// The state is one atomic word, so reads never tear. While paused, it holds the time; otherwise,
/// the offset from the monotonic clock, modulo 2^63.
#[derive(Debug, Default)]
pub(crate) struct Clock(AtomicU64);

const PAUSED: u64 = 1 << 63;

impl Clock {
    #[inline]
    pub(crate) fn now(&self) -> Instant {
        Instant(decode_time(self.0.load(Ordering::Relaxed)))
    }

    /// Converts `instant` to monotonic nanoseconds. Returns `None` while this clock is paused.
    pub(crate) fn to_monotonic(&self, instant: Instant) -> Option<u64> {
        let word = self.0.load(Ordering::Relaxed);
        let remaining = instant.0.saturating_sub(decode_time(word));
        (word & PAUSED == 0).then(|| wf_sys::monotonic_nanos().saturating_add(remaining))
    }

    pub(crate) fn pause(&self) {
        self.update_state(|word| decode_time(word) | PAUSED);
    }

    pub(crate) fn resume(&self) {
        self.update_state(|word| {
            decode_time(word).wrapping_sub(wf_sys::monotonic_nanos()) & !PAUSED
        });
    }

    pub(crate) fn advance(&self, duration: Duration) {
        self.update_state(|word| word.wrapping_add(to_nanos(duration)) & !PAUSED | word & PAUSED);
    }

    fn update_state(&self, transition: impl Fn(u64) -> u64) {
        // Relaxed: pollers are notified of the change through their inboxes.
        self.0
            .update(Ordering::Relaxed, Ordering::Relaxed, transition);
    }
}

#[inline]
fn decode_time(word: u64) -> u64 {
    match word & PAUSED {
        0 => wf_sys::monotonic_nanos().wrapping_add(word) & !PAUSED,
        _ => word & !PAUSED,
    }
}
