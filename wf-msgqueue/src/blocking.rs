//! The blocking methods.
//!
//! A thread always retries after it is unparked, even if its timeout has expired, so a notification
//! that races with a timeout is not lost.

use crate::error::{GetError, PutError};
use crate::lock::SpinLock;
use crate::queue::{MsgQueue, Side};
use crate::sync::{SPIN_ATTEMPTS, back_off, now, park, park_timeout};
use crate::waiters::Waiters;
use std::collections::VecDeque;
use std::time::{Duration, Instant};

impl<T> MsgQueue<T> {
    /// Adds a message, blocking while the queue is full. It fails only if the queue is closed.
    #[inline]
    pub fn put(&self, message: T) -> Result<(), PutError<T>> {
        self.put_blocking(message, None)
    }

    /// Adds a message, blocking for up to `timeout` while the queue is full.
    pub fn put_timeout(&self, message: T, timeout: Duration) -> Result<(), PutError<T>> {
        self.put_blocking(message, Some(timeout))
    }

    /// Moves every message out of `batch`, blocking while the queue is full. Other producers may
    /// interleave messages while it blocks.
    ///
    /// It fails only if the queue is closed. The remaining messages then stay in `batch`.
    pub fn put_batch(&self, batch: &mut VecDeque<T>) -> Result<(), PutError> {
        let mut result = self.try_put_batch(batch);
        let mut backoff = Backoff::new(&self.front, None);
        while result == Err(PutError::Full(())) && backoff.wait_for_retry() {
            result = self.try_put_batch_or_else(batch, |waiters| backoff.register_waiter(waiters));
        }
        result
    }

    /// Removes the oldest message, blocking while the queue is empty. Returns `None` once the queue
    /// is closed and empty.
    ///
    /// ```
    /// let queue = wf_msgqueue::MsgQueue::bounded(16);
    /// std::thread::scope(|scope| {
    ///     let sum = scope.spawn(|| std::iter::from_fn(|| queue.get()).sum::<u32>());
    ///     (1..=100).for_each(|n| queue.put(n).unwrap());
    ///     queue.close();
    ///     assert_eq!(sum.join().unwrap(), 5050);
    /// });
    /// ```
    #[inline]
    pub fn get(&self) -> Option<T> {
        self.get_blocking(None, 0).ok()
    }

    /// Removes the oldest message, blocking for up to `timeout` while the queue is empty.
    pub fn get_timeout(&self, timeout: Duration) -> Result<T, GetError> {
        self.get_blocking(Some(timeout), 0)
    }

    /// Like [`get_timeout`](Self::get_timeout), but parks immediately instead of first spinning for
    /// several microseconds. Use it when many consumers are mostly idle.
    pub fn get_without_spinning(&self, timeout: Duration) -> Result<T, GetError> {
        self.get_blocking(Some(timeout), SPIN_ATTEMPTS)
    }

    /// Like [`try_get_batch`](Self::try_get_batch), but blocks while the queue is empty. Returns
    /// `None` once the queue is closed and empty.
    pub fn get_batch(&self, batch: &mut VecDeque<T>, limit: usize) -> Option<usize> {
        let mut result = self.try_get_batch(batch, limit);
        let mut backoff = Backoff::new(&self.back, None);
        while result == Err(GetError::Empty) && backoff.wait_for_retry() {
            result = self
                .try_get_batch_or_else(batch, limit, |waiters| backoff.register_waiter(waiters));
        }
        result.ok()
    }

    #[inline]
    fn put_blocking(&self, message: T, timeout: Option<Duration>) -> Result<(), PutError<T>> {
        let mut result = self.try_put(message);
        let mut backoff = Backoff::new(&self.front, timeout);
        loop {
            result = match result {
                Err(PutError::Full(message)) if backoff.wait_for_retry() => {
                    self.try_put_or_else(message, |waiters| backoff.register_waiter(waiters))
                }
                result => return result,
            };
        }
    }

    #[inline]
    fn get_blocking(&self, timeout: Option<Duration>, attempt: u32) -> Result<T, GetError> {
        let mut result = self.try_get();
        let mut backoff = Backoff::new(&self.back, timeout);
        backoff.attempt = attempt;
        while matches!(result, Err(GetError::Empty)) && backoff.wait_for_retry() {
            result = self.try_get_or_else(|waiters| backoff.register_waiter(waiters));
        }
        result
    }
}

/// The retry state of one blocking call: it spins for `SPIN_ATTEMPTS` attempts, and then parks on
/// `side`.
struct Backoff<'a, T, G> {
    side: &'a SpinLock<Side<T, G>>,
    timeout: Option<Duration>,
    /// Set at the first retry, so a call that succeeds immediately never reads the clock.
    started_at: Option<Instant>,
    attempt: u32,
    expired: bool,
    waiter_id: Option<u64>,
}

impl<'a, T, G> Backoff<'a, T, G> {
    fn new(side: &'a SpinLock<Side<T, G>>, timeout: Option<Duration>) -> Self {
        Self {
            side,
            timeout,
            started_at: None,
            attempt: 0,
            expired: false,
            waiter_id: None,
        }
    }

    /// Registers the thread in `waiters` if it is about to park. A failed attempt calls this while
    /// it still holds the locks.
    fn register_waiter(&mut self, waiters: &mut Waiters) {
        if self.attempt == SPIN_ATTEMPTS && !self.expired {
            self.waiter_id = Some(waiters.register_current_thread());
        }
    }

    /// Spins or parks after a failed attempt, and returns whether to retry.
    #[cold]
    fn wait_for_retry(&mut self) -> bool {
        if self.expired {
            return false;
        }
        let remaining = self.timeout.map(|timeout| {
            let now = now();
            timeout.saturating_sub(now - *self.started_at.get_or_insert(now))
        });
        self.expired = remaining == Some(Duration::ZERO);
        if let Some(waiter_id) = self.waiter_id.take() {
            remaining.map_or_else(park, park_timeout);
            self.side.lock().waiters.deregister(waiter_id);
        } else if self.attempt != SPIN_ATTEMPTS && !self.expired {
            back_off(self.attempt);
            self.attempt += 1;
        }
        true
    }
}

#[cfg(all(test, not(wf_loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_put_unparks_one_waiter_per_message_and_none_twice() {
        let queue = MsgQueue::unbounded();
        for _ in 0..4 {
            queue.back.lock().waiters.register_current_thread();
        }
        queue.try_put(0).unwrap();
        queue.try_put_batch(&mut [1, 2].into()).unwrap();
        assert_eq!(
            queue.back.lock().waiters.take_threads(usize::MAX).count(),
            1
        );
    }

    #[test]
    fn consumers_are_unparked_lifo_and_producers_fifo() {
        let queue = MsgQueue::<u8>::bounded(1);
        let consumers = [(); 2].map(|()| queue.back.lock().waiters.register_current_thread());
        let producers = [(); 2].map(|()| queue.front.lock().waiters.register_current_thread());
        queue.try_put(0).unwrap();
        queue.try_get().unwrap();
        queue.back.lock().waiters.deregister(consumers[0]);
        queue.front.lock().waiters.deregister(producers[1]);
        assert!(queue.back.lock().waiters.is_empty() && queue.front.lock().waiters.is_empty());
    }

    #[test]
    fn a_timed_out_call_deregisters_its_waiter() {
        let (queue, timeout) = (MsgQueue::bounded(1), Duration::from_millis(5));
        assert_eq!(queue.get_timeout(timeout), Err(GetError::Empty));
        assert_eq!(queue.get_without_spinning(timeout), Err(GetError::Empty));
        assert!(queue.back.lock().waiters.is_empty());
        queue.put(1).unwrap();
        assert_eq!(queue.put_timeout(2, timeout), Err(PutError::Full(2)));
        assert!(queue.front.lock().waiters.is_empty());
    }
}
