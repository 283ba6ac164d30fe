//! The retry budget of an upstream, as a token bucket.
//!
//! The bucket's state is one word: the time at which it will be full again, or 0 if it is full. The
//! word is therefore never written while no call is retried.

use std::sync::atomic::Ordering::Relaxed;

use super::sync::AtomicU64;

#[cfg(feature = "serde")]
use wf_poller::settings::values;

/// The limit on retries that all callers of an upstream share. A retry from an ejected member to a
/// healthy one is not counted, because it adds no load.
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(default, deny_unknown_fields))]
pub struct RetryBudget {
    /// The maximum number of accumulated retries. Default: 100.
    pub burst: u32,
    /// The number of retries added per second, at least 1. Default: 10.
    #[cfg_attr(
        feature = "serde",
        serde(deserialize_with = "values::deserialize_nonzero")
    )]
    pub per_second: u32,
    /// The number of retries added per successful call. Default: 0.2.
    #[cfg_attr(
        feature = "serde",
        serde(deserialize_with = "super::serde_impl::deserialize_ratio")
    )]
    pub per_success: f32,
}

impl Default for RetryBudget {
    fn default() -> Self {
        Self {
            burst: 100,
            per_second: 10,
            per_success: 0.2,
        }
    }
}

/// A token bucket whose fields are all in nanoseconds.
#[derive(Debug)]
pub(super) struct TokenBucket {
    full_at: AtomicU64,
    cost: u64,
    capacity: u64,
    refund: u64,
}

impl TokenBucket {
    pub(super) fn new(budget: RetryBudget) -> Self {
        let cost = (1_000_000_000 / u64::from(budget.per_second.max(1))).max(1);
        Self {
            full_at: AtomicU64::new(0),
            cost,
            capacity: cost * u64::from(budget.burst),
            refund: (cost as f64 * f64::from(budget.per_success)).round() as u64,
        }
    }

    pub(super) fn try_withdraw(&self, now: u64) -> bool {
        let spend = |full_at: u64| {
            Some(full_at.max(now) + self.cost).filter(|full_at| full_at - now <= self.capacity)
        };
        self.full_at.try_update(Relaxed, Relaxed, spend).is_ok()
    }

    #[inline]
    pub(super) fn deposit(&self, now: impl Fn() -> u64) {
        let refill = |full_at: u64| {
            (full_at != 0).then(|| {
                if full_at > now() {
                    full_at.saturating_sub(self.refund)
                } else {
                    0
                }
            })
        };
        let _ = self.full_at.try_update(Relaxed, Relaxed, refill);
    }
}

#[cfg(all(test, wf_loom))]
mod loom_models {
    use super::*;

    #[test]
    fn loom_concurrent_calls_cannot_both_withdraw_the_last_retry() {
        loom::model(|| {
            let budget = RetryBudget {
                burst: 1,
                ..RetryBudget::default()
            };
            let bucket = std::sync::Arc::new(TokenBucket::new(budget));
            let shared = bucket.clone();
            let other = loom::thread::spawn(move || shared.try_withdraw(1));
            assert_ne!(bucket.try_withdraw(1), other.join().unwrap());
        });
    }
}
