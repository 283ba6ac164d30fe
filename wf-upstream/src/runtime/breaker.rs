//! A circuit breaker in one atomic word. The caller supplies the time.
//!
//! While closed, the word counts consecutive failures, and a success writes only if the count is
//! nonzero. While open, it holds the earliest time of the next probe. Admitting a probe advances
//! that time, so a probe that never reports only delays the next one. The word guards no other
//! memory, so all accesses are relaxed.

use std::sync::atomic::Ordering::Relaxed;

use wf_comm::names::Outcome;

use super::sync::AtomicU64;

const OPEN: u64 = 1 << 63;
/// The token of a call admitted by a closed breaker. A probe's token is the word that it stored.
const CLOSED_TOKEN: u64 = 0;
/// The token of a call that bypasses an open breaker because no other member is available.
pub(super) const BYPASS_TOKEN: u64 = 1;

#[derive(Debug, Default)]
pub(super) struct Breaker(AtomicU64);

/// The failure count that opens a breaker, and its recovery time in nanoseconds.
#[derive(Clone, Copy, Debug)]
pub(super) struct BreakerSettings {
    pub(super) max_fails: u32,
    pub(super) recovery_nanos: u64,
}

impl Breaker {
    pub(super) fn is_open(&self) -> bool {
        self.0.load(Relaxed) & OPEN != 0
    }

    /// Returns whether the breaker is closed or a probe is due.
    #[inline]
    pub(super) fn would_admit(&self, now: impl FnOnce() -> u64) -> bool {
        let word = self.0.load(Relaxed);
        word & OPEN == 0 || word <= OPEN | now()
    }

    /// Returns the token for a call, or `None` if the breaker is open and the call is not its
    /// probe.
    #[inline]
    pub(super) fn try_admit(
        &self,
        settings: BreakerSettings,
        now: impl FnOnce() -> u64,
    ) -> Option<u64> {
        let word = self.0.load(Relaxed);
        if word & OPEN == 0 {
            return Some(CLOSED_TOKEN);
        }
        let now = OPEN | now();
        let token = now + settings.recovery_nanos.max(1);
        (word <= now
            && self
                .0
                .compare_exchange(word, token, Relaxed, Relaxed)
                .is_ok())
        .then_some(token)
    }

    /// Records the `outcome` of the call with `token`. Returns whether the breaker opened or
    /// closed.
    #[inline]
    pub(super) fn record_outcome(
        &self,
        token: u64,
        outcome: Outcome,
        settings: BreakerSettings,
        now: impl Fn() -> u64,
    ) -> bool {
        let mut transitioned = false;
        let transition = |word: u64| {
            let new = match (outcome, word & OPEN != 0) {
                (Outcome::Success, false) => 0,
                // A success that was admitted before the breaker opened is stale and does not close
                // it.
                (Outcome::Success, true) if token != CLOSED_TOKEN => 0,
                (Outcome::Failure, false) if word + 1 < settings.max_fails.into() => word + 1,
                (Outcome::Failure, open) if !open || word == token => {
                    OPEN | (now() + settings.recovery_nanos)
                }
                (Outcome::Neutral, true) if word == token => OPEN,
                _ => word,
            };
            transitioned = (word ^ new) & OPEN != 0;
            (new != word).then_some(new)
        };
        self.0.try_update(Relaxed, Relaxed, transition).is_ok() && transitioned
    }

    /// Makes a probe due immediately if the breaker is open.
    pub(super) fn force_half_open(&self) {
        let half_open = |word| (word & OPEN != 0).then_some(OPEN);
        let _ = self.0.try_update(Relaxed, Relaxed, half_open);
    }

    pub(super) fn close(&self) {
        self.0.store(0, Relaxed);
    }
}

#[cfg(all(test, wf_loom))]
mod loom_models {
    use loom::sync::Arc;

    use super::*;

    const SETTINGS: BreakerSettings = BreakerSettings {
        max_fails: 2,
        recovery_nanos: 10,
    };

    fn run_concurrently<T: 'static>(
        breaker: &Arc<Breaker>,
        operation: fn(&Breaker) -> T,
    ) -> [T; 2] {
        let shared = breaker.clone();
        let other = loom::thread::spawn(move || operation(&shared));
        [operation(breaker), other.join().unwrap()]
    }

    #[test]
    fn loom_concurrent_failures_open_the_breaker_once_and_one_probe_is_admitted() {
        loom::model(|| {
            let breaker = Arc::default();
            let opened = run_concurrently(&breaker, |breaker| {
                breaker.record_outcome(CLOSED_TOKEN, Outcome::Failure, SETTINGS, || 0)
            });
            assert_ne!(opened[0], opened[1]);
            let tokens = run_concurrently(&breaker, |breaker| breaker.try_admit(SETTINGS, || 10));
            assert_eq!(tokens.iter().flatten().count(), 1);
        });
    }
}
