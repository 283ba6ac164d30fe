//! Queue workloads in which threads exchange integers. Each workload verifies its result.

use crossbeam_queue::SegQueue;
use crossbeam_utils::Backoff;
use std::collections::VecDeque;
use std::sync::{Barrier, Condvar, Mutex};
use std::time::{Duration, Instant};
use std::{iter, thread};
use wf_msgqueue::MsgQueue;

/// A blocking queue.
pub trait Queue: Sync {
    /// Enqueues `message`, blocking while the queue is full.
    fn put(&self, message: u64);
    /// Dequeues a message, blocking while the queue is empty.
    fn get(&self) -> u64;
}

/// The sentinel message that stops one consumer.
const STOP: u64 = u64::MAX;

/// Measures the transfer of `message_count` messages from `thread_count` producers to
/// `thread_count` consumers.
pub fn measure_throughput(queue: &impl Queue, thread_count: u64, message_count: u64) -> Duration {
    let barrier = &Barrier::new(2 * thread_count as usize);
    thread::scope(|scope| {
        let consume = move || {
            barrier.wait();
            iter::repeat_with(|| queue.get())
                .take_while(|&n| n != STOP)
                .sum::<u64>()
        };
        let produce = move |id| {
            barrier.wait();
            let start = Instant::now();
            (id * message_count / thread_count..(id + 1) * message_count / thread_count)
                .for_each(|n| queue.put(n));
            start
        };
        let consumers: Vec<_> = (0..thread_count).map(|_| scope.spawn(consume)).collect();
        let producers: Vec<_> = (0..thread_count)
            .map(|id| scope.spawn(move || produce(id)))
            .collect();
        let start = producers
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .min()
            .unwrap();
        (0..thread_count).for_each(|_| queue.put(STOP));
        let sum: u64 = consumers
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .sum();
        assert_eq!(sum, (0..message_count).sum::<u64>());
        start.elapsed()
    })
}

/// Measures `trip_count` sequential round trips of one message to another thread.
pub fn measure_round_trips([requests, responses]: &[impl Queue; 2], trip_count: u64) -> Duration {
    thread::scope(|scope| {
        scope.spawn(|| (0..trip_count).for_each(|_| responses.put(requests.get())));
        crate::measure_elapsed(|| {
            for n in 0..trip_count {
                requests.put(n);
                assert_eq!(responses.get(), n);
            }
        })
    })
}

impl Queue for MsgQueue<u64> {
    fn put(&self, message: u64) {
        self.put(message).unwrap();
    }

    fn get(&self) -> u64 {
        self.get().unwrap()
    }
}

impl Queue
    for (
        crossbeam_channel::Sender<u64>,
        crossbeam_channel::Receiver<u64>,
    )
{
    fn put(&self, message: u64) {
        self.0.send(message).unwrap();
    }

    fn get(&self) -> u64 {
        self.1.recv().unwrap()
    }
}

/// `SegQueue` cannot block, so its consumers spin and yield.
impl Queue for SegQueue<u64> {
    fn put(&self, message: u64) {
        self.push(message);
    }

    fn get(&self) -> u64 {
        let backoff = Backoff::new();
        loop {
            match self.pop() {
                Some(message) => return message,
                None => backoff.snooze(),
            }
        }
    }
}

/// A mutex-protected deque. It counts blocked consumers, and notifies the condvar only if the count
/// is nonzero.
#[derive(Debug, Default)]
pub struct CondvarDeque {
    state: Mutex<(VecDeque<u64>, usize)>,
    not_empty: Condvar,
}

impl Queue for CondvarDeque {
    fn put(&self, message: u64) {
        let mut state = self.state.lock().unwrap();
        state.0.push_back(message);
        let waiter_count = state.1;
        drop(state);
        if waiter_count > 0 {
            self.not_empty.notify_one();
        }
    }

    fn get(&self) -> u64 {
        let mut state = self.state.lock().unwrap();
        loop {
            if let Some(message) = state.0.pop_front() {
                return message;
            }
            state.1 += 1;
            state = self.not_empty.wait(state).unwrap();
            state.1 -= 1;
        }
    }
}
