//! Counts a server's running handlers and enforces `max_in_flight`.
//!
//! Each poller has its own counter. A shared counter tracks only complete batches of `BATCH_SIZE`,
//! so it is rarely written, and far below the limit it alone proves that capacity remains. Near the
//! limit, a poller increments its counter and then sums all counters; with sequential consistency,
//! two concurrent increments cannot both miss each other.

use std::sync::atomic::Ordering::SeqCst;

use crossbeam_utils::CachePadded;
use wf_poller::raw::sync::atomic::AtomicUsize;

const BATCH_SIZE: usize = 64;

#[derive(Debug)]
pub(super) struct InFlightCounter {
    counts: Box<[CachePadded<AtomicUsize>]>,
    batches: CachePadded<AtomicUsize>,
    limit: usize,
    /// While `batches` is below this value, the partial batches cannot exceed `limit`.
    safe_batches: usize,
}

impl InFlightCounter {
    pub(super) fn new(poller_count: usize, limit: usize) -> Self {
        Self {
            counts: (0..poller_count).map(|_| Default::default()).collect(),
            batches: Default::default(),
            limit,
            safe_batches: (limit / BATCH_SIZE).saturating_sub(poller_count),
        }
    }

    /// Increments the count of `poller_index`. Returns `false`, with no change, if the total would
    /// exceed the limit.
    #[inline]
    pub(super) fn try_increment(&self, poller_index: usize) -> bool {
        self.increment(poller_index);
        let is_within_limit =
            self.batches.load(SeqCst) < self.safe_batches || self.total() <= self.limit;
        if !is_within_limit {
            self.decrement(poller_index);
        }
        is_within_limit
    }

    #[inline]
    pub(super) fn increment(&self, poller_index: usize) {
        if (self.counts[poller_index].fetch_add(1, SeqCst) + 1).is_multiple_of(BATCH_SIZE) {
            self.batches.fetch_add(1, SeqCst);
        }
    }

    #[inline]
    pub(super) fn decrement(&self, poller_index: usize) {
        if self.counts[poller_index]
            .fetch_sub(1, SeqCst)
            .is_multiple_of(BATCH_SIZE)
        {
            self.batches.fetch_sub(1, SeqCst);
        }
    }

    pub(super) fn total(&self) -> usize {
        self.counts.iter().map(|count| count.load(SeqCst)).sum()
    }
}

#[cfg(all(test, not(wf_loom)))]
mod tests {
    use super::*;

    #[test]
    fn the_limit_is_exact_for_any_distribution_over_pollers() {
        for limit in [
            0,
            1,
            BATCH_SIZE - 1,
            4 * BATCH_SIZE,
            4 * BATCH_SIZE + 1,
            1000,
        ] {
            for poller_count in 1..=3 {
                let in_flight = InFlightCounter::new(3, limit);
                for _ in 0..2 {
                    assert!((0..limit).all(|index| in_flight.try_increment(index % poller_count)));
                    assert!((0..3).all(|poller_index| !in_flight.try_increment(poller_index)));
                    assert_eq!(in_flight.total(), limit);
                    (0..limit).for_each(|index| in_flight.decrement(index % poller_count));
                }
                assert_eq!((in_flight.total(), in_flight.batches.load(SeqCst)), (0, 0));
            }
        }
    }

    #[test]
    fn concurrent_increments_never_exceed_the_limit() {
        let in_flight = &InFlightCounter::new(4, 1000);
        let admitted: usize = std::thread::scope(|scope| {
            let increment_until_full = |poller_index| {
                move || {
                    (0..1000)
                        .filter(|_| in_flight.try_increment(poller_index))
                        .count()
                }
            };
            let threads =
                [0, 1, 2, 3].map(|poller_index| scope.spawn(increment_until_full(poller_index)));
            threads.map(|thread| thread.join().unwrap()).iter().sum()
        });
        assert!((997..=1000).contains(&admitted), "{admitted}");
    }
}

#[cfg(all(test, wf_loom))]
mod loom_models {
    use super::*;

    #[test]
    fn loom_two_pollers_cannot_both_acquire_the_last_permit() {
        loom::model(|| {
            let in_flight = std::sync::Arc::new(InFlightCounter::new(2, 1));
            // Loom orders a `SeqCst` load only against `SeqCst` stores, and the initial value is
            // not one.
            for poller_index in 0..2 {
                in_flight.increment(poller_index);
                in_flight.decrement(poller_index);
            }
            let shared = in_flight.clone();
            let other = loom::thread::spawn(move || shared.try_increment(1));
            let admitted =
                usize::from(in_flight.try_increment(0)) + usize::from(other.join().unwrap());
            assert!(admitted <= 1 && in_flight.total() == admitted);
        });
    }
}
