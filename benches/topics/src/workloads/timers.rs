//! Timer workloads. Each timer stores a waker, and times are in nanoseconds.

use std::collections::BTreeMap;
use std::iter;
use std::task::Waker;
use std::time::Duration;
use wf_timer::{TimerKey, TimerTree};

const NANOS_PER_MILLI: u64 = 1_000_000;

/// A set of timers.
pub trait Timers: Default {
    /// The handle that cancels a timer.
    type Key;
    /// Adds a timer.
    fn add(&mut self, deadline: u64) -> Self::Key;
    /// Removes a timer.
    fn cancel(&mut self, key: Self::Key) -> Option<Waker>;
    /// Removes the earliest timer if it has expired at `now`.
    fn pop(&mut self, now: u64) -> Option<Waker>;

    /// Wakes every timer that has expired at `now`, and returns their count.
    fn expire(&mut self, now: u64) -> usize {
        iter::from_fn(|| self.pop(now)).map(Waker::wake).count()
    }
}

/// Measures `rounds` iterations of inserting `active_count` timers and expiring all of them.
fn fill_and_expire<T: Timers>(
    active_count: usize,
    rounds: usize,
    mut deadline: impl FnMut() -> u64,
) -> Duration {
    crate::measure_elapsed(|| {
        let mut timers = T::default();
        for _ in 0..rounds {
            for _ in 0..active_count {
                timers.add(deadline());
            }
            assert_eq!(timers.expire(u64::MAX), active_count);
        }
    })
}

/// Measures `count` timers of 1 ms, with `active_count` active at a time.
pub fn measure_ordered<T: Timers>(active_count: usize, count: usize) -> Duration {
    let mut now = 0;
    fill_and_expire::<T>(active_count, count / active_count, || {
        now += 20;
        now + NANOS_PER_MILLI
    })
}

/// Measures `count` timers with random deadlines, with `active_count` active at a time.
pub fn measure_random<T: Timers>(active_count: usize, count: usize) -> Duration {
    let mut rng = fastrand::Rng::with_seed(1);
    fill_and_expire::<T>(active_count, count / active_count, || rng.u64(..))
}

/// Simulates `count` requests on `active_count` connections. Each request resets a 60 s keep-alive
/// timer, sets and cancels a 30 s call timer, and sets a 1 ms timer that expires.
pub fn measure_server_mix<T: Timers>(active_count: usize, count: usize) -> Duration {
    let (mut timers, mut rng) = (T::default(), fastrand::Rng::with_seed(1));
    let mut idle_timers: Vec<_> = (0..active_count)
        .map(|_| timers.add(60_000 * NANOS_PER_MILLI))
        .collect();
    let mut expired_count = 0;
    let elapsed = crate::measure_elapsed(|| {
        for now in (0..count as u64).map(|request| request * 5000) {
            let call = timers.add(now + 30_000 * NANOS_PER_MILLI);
            timers.add(now + NANOS_PER_MILLI);
            let renewed = timers.add(now + 60_000 * NANOS_PER_MILLI);
            timers
                .cancel(std::mem::replace(
                    &mut idle_timers[rng.usize(..active_count)],
                    renewed,
                ))
                .unwrap();
            timers.cancel(call).unwrap();
            expired_count += timers.expire(now);
        }
    });
    assert_eq!(
        expired_count + timers.expire(u64::MAX),
        count + active_count
    );
    elapsed
}

/// wf's timer set.
pub type WfTimers = TimerTree<Waker>;

impl Timers for WfTimers {
    type Key = TimerKey;

    fn add(&mut self, deadline: u64) -> TimerKey {
        self.insert(deadline, Waker::noop().clone())
    }

    fn cancel(&mut self, key: TimerKey) -> Option<Waker> {
        self.remove(key)
    }

    fn pop(&mut self, now: u64) -> Option<Waker> {
        self.pop_expired(now)
    }
}

/// A `BTreeMap` keyed by deadline and sequence number.
#[derive(Debug, Default)]
pub struct BTreeTimers {
    timers: BTreeMap<(u64, u64), Waker>,
    last_sequence: u64,
}

impl Timers for BTreeTimers {
    type Key = (u64, u64);

    fn add(&mut self, deadline: u64) -> Self::Key {
        self.last_sequence += 1;
        self.timers
            .insert((deadline, self.last_sequence), Waker::noop().clone());
        (deadline, self.last_sequence)
    }

    fn cancel(&mut self, key: Self::Key) -> Option<Waker> {
        self.timers.remove(&key)
    }

    fn pop(&mut self, now: u64) -> Option<Waker> {
        let first = self.timers.first_entry()?;
        (first.key().0 <= now).then(|| first.remove())
    }
}

/// A workload function. Its parameters are the active timer count and the operation count.
pub type Workload = fn(usize, usize) -> Duration;

/// Returns every workload with its name.
pub fn list_workloads<T: Timers>() -> [(&'static str, Workload); 3] {
    [
        ("in order", measure_ordered::<T>),
        ("server mix", measure_server_mix::<T>),
        ("random", measure_random::<T>),
    ]
}
