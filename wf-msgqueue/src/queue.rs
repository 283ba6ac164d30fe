//! The two lists, and the non-blocking methods.
//!
//! - Every message in `front` is older than every message in `back`.
//! - `front` is locked before `back`. No user code runs under either lock.
//! - A thread observes the queue as empty or full only while it holds both locks, and registers as
//!   a waiter before it releases them. Consumers wait on `back` and producers on `front`, so a
//!   thread that modifies a list already holds the lock on that list's waiters.
//! - Each message that is added or removed unparks one waiter.

use crate::error::{GetError, PutError};
use crate::lock::{Guard, SpinLock};
use crate::waiters::{Waiters, WakeOrder};
use alloc::collections::VecDeque;
use core::fmt;
use crossbeam_utils::CachePadded;

/// A multi-producer, multi-consumer FIFO queue. Share it by reference or in an `Arc`.
pub struct MsgQueue<T> {
    pub(crate) front: CachePadded<SpinLock<Side<T, ()>>>,
    pub(crate) back: CachePadded<SpinLock<Side<T, ProducerState>>>,
    capacity: usize,
}

pub(crate) struct Side<T, G> {
    list: VecDeque<T>,
    pub(crate) waiters: Waiters,
    state: G,
}

/// The state that a producer checks before a put.
pub(crate) struct ProducerState {
    /// A lower bound on the free capacity. A put recomputes it when it is insufficient, so gets
    /// need not update it.
    free_slots: usize,
    closed: bool,
}

impl<T> MsgQueue<T> {
    /// Creates a queue that holds at most `capacity` messages, in both lists together.
    ///
    /// # Panics
    /// If `capacity` is zero.
    pub fn bounded(capacity: usize) -> Self {
        assert!(
            capacity > 0,
            "a message queue's capacity must be at least 1"
        );
        let state = ProducerState {
            free_slots: capacity,
            closed: false,
        };
        Self {
            front: Side::new((), WakeOrder::Fifo),
            back: Side::new(state, WakeOrder::Lifo),
            capacity,
        }
    }

    /// Creates a queue that is limited only by memory.
    pub fn unbounded() -> Self {
        Self::bounded(usize::MAX)
    }

    /// Adds a message, or returns it in the error if the queue is full or closed.
    #[inline]
    pub fn try_put(&self, message: T) -> Result<(), PutError<T>> {
        self.try_put_or_else(message, |_| {})
    }

    /// Moves as many messages as fit from the front of `batch`, contiguously.
    ///
    /// It fails if any remain in `batch`.
    pub fn try_put_batch(&self, batch: &mut VecDeque<T>) -> Result<(), PutError> {
        self.try_put_batch_or_else(batch, |_| {})
    }

    /// Removes the oldest message.
    #[inline]
    pub fn try_get(&self) -> Result<T, GetError> {
        self.try_get_or_else(|_| {})
    }

    /// Moves up to `limit` of the oldest messages to the back of `batch`, and returns their count.
    ///
    /// It drains only one list, so it may return fewer than the queue holds. It returns `Ok(0)`
    /// only if `limit` is zero.
    pub fn try_get_batch(&self, batch: &mut VecDeque<T>, limit: usize) -> Result<usize, GetError> {
        self.try_get_batch_or_else(batch, limit, |_| {})
    }

    /// Rejects all later puts and wakes every blocked call. Consumers still receive the remaining
    /// messages.
    pub fn close(&self) {
        let mut back = self.back.lock();
        back.state.closed = true;
        unlock_and_wake(back, usize::MAX);
        unlock_and_wake(self.front.lock(), usize::MAX);
    }

    /// Returns whether [`close`](Self::close) has been called.
    pub fn is_closed(&self) -> bool {
        self.back.lock().state.closed
    }

    /// Returns the number of messages. It takes both locks, so avoid it on hot paths.
    pub fn len(&self) -> usize {
        let (front, back) = self.lock_both();
        front.list.len() + back.list.len()
    }

    /// Returns whether the queue is empty.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Returns the capacity, or `None` if the queue is unbounded.
    pub fn capacity(&self) -> Option<usize> {
        (self.capacity != usize::MAX).then_some(self.capacity)
    }

    #[inline]
    pub(crate) fn try_put_or_else(
        &self,
        message: T,
        on_full: impl FnOnce(&mut Waiters),
    ) -> Result<(), PutError<T>> {
        let mut back = self.back.lock();
        if back.state.free_slots == 0 {
            back = self.recompute_free_slots(back, 1, on_full);
        }
        if back.state.closed {
            return Err(PutError::Closed(message));
        }
        if back.state.free_slots == 0 {
            return Err(PutError::Full(message));
        }
        back.list.push_back(message);
        back.state.free_slots -= 1;
        unlock_and_wake(back, 1);
        Ok(())
    }

    pub(crate) fn try_put_batch_or_else(
        &self,
        batch: &mut VecDeque<T>,
        on_full: impl FnOnce(&mut Waiters),
    ) -> Result<(), PutError> {
        if batch.is_empty() {
            return Ok(());
        }
        let mut back = self.back.lock();
        if back.state.free_slots < batch.len() {
            back = self.recompute_free_slots(back, batch.len(), on_full);
        }
        if back.state.closed {
            return Err(PutError::Closed(()));
        }
        let free_slots = back.state.free_slots;
        let count = move_messages(batch, &mut back.list, free_slots);
        back.state.free_slots -= count;
        unlock_and_wake(back, count);
        if batch.is_empty() {
            Ok(())
        } else {
            Err(PutError::Full(()))
        }
    }

    #[inline]
    pub(crate) fn try_get_or_else(
        &self,
        on_empty: impl FnOnce(&mut Waiters),
    ) -> Result<T, GetError> {
        let mut front = self.lock_nonempty_front(on_empty)?;
        let message = front.list.pop_front().ok_or(GetError::Empty)?;
        unlock_and_wake(front, 1);
        Ok(message)
    }

    pub(crate) fn try_get_batch_or_else(
        &self,
        batch: &mut VecDeque<T>,
        limit: usize,
        on_empty: impl FnOnce(&mut Waiters),
    ) -> Result<usize, GetError> {
        if limit == 0 {
            return Ok(0);
        }
        let mut front = self.lock_nonempty_front(on_empty)?;
        let count = move_messages(&mut front.list, batch, limit);
        unlock_and_wake(front, count);
        Ok(count)
    }

    /// Recomputes `free_slots`, and calls `on_full` if the queue is open and has fewer than
    /// `required_count` free slots.
    #[cold]
    fn recompute_free_slots(
        &self,
        back: BackGuard<'_, T>,
        required_count: usize,
        on_full: impl FnOnce(&mut Waiters),
    ) -> BackGuard<'_, T> {
        drop(back);
        let (mut front, mut back) = self.lock_both();
        back.state.free_slots = self.capacity - front.list.len() - back.list.len();
        if back.state.free_slots < required_count && !back.state.closed {
            on_full(&mut front.waiters);
        }
        back
    }

    /// Locks `front` and ensures that it is non-empty, swapping the lists if necessary.
    #[inline]
    fn lock_nonempty_front(
        &self,
        on_empty: impl FnOnce(&mut Waiters),
    ) -> Result<FrontGuard<'_, T>, GetError> {
        let mut front = self.front.lock();
        if front.list.is_empty() {
            let mut back = self.back.lock();
            if back.list.is_empty() {
                if back.state.closed {
                    return Err(GetError::Closed);
                }
                on_empty(&mut back.waiters);
                return Err(GetError::Empty);
            }
            // `clear` resets the ring buffer's head, so that short lists reuse the same cache
            // lines.
            front.list.clear();
            core::mem::swap(&mut front.list, &mut back.list);
            back.state.free_slots = self.capacity - front.list.len();
        }
        Ok(front)
    }

    fn lock_both(&self) -> (FrontGuard<'_, T>, BackGuard<'_, T>) {
        (self.front.lock(), self.back.lock())
    }
}

type FrontGuard<'a, T> = Guard<'a, Side<T, ()>>;
type BackGuard<'a, T> = Guard<'a, Side<T, ProducerState>>;

impl<T, G> Side<T, G> {
    fn new(state: G, order: WakeOrder) -> CachePadded<SpinLock<Self>> {
        SpinLock::new(Self {
            list: VecDeque::new(),
            waiters: Waiters::new(order),
            state,
        })
        .into()
    }
}

/// Moves up to `limit` messages, and returns their count.
fn move_messages<T>(from: &mut VecDeque<T>, to: &mut VecDeque<T>, limit: usize) -> usize {
    let count = limit.min(from.len());
    if count == from.len() {
        to.append(from);
    } else {
        to.extend(from.drain(..count));
    }
    count
}

#[inline]
fn unlock_and_wake<T, G>(side: Guard<'_, Side<T, G>>, count: usize) {
    #[cold]
    fn wake_waiters<T, G>(mut side: Guard<'_, Side<T, G>>, count: usize) {
        let threads = side.waiters.take_threads(count);
        drop(side);
        threads.for_each(|thread| thread.unpark());
    }
    if !side.waiters.is_empty() {
        wake_waiters(side, count);
    }
}

impl<T> fmt::Debug for MsgQueue<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MsgQueue")
            .field("len", &self.len())
            .field("capacity", &self.capacity())
            .field("closed", &self.is_closed())
            .finish()
    }
}
