//! The threads that are parked on one side of the queue.
//!
//! A thread is removed from the list when it is selected for unparking, so it is unparked only
//! once.

use crate::sync::Thread;
use alloc::{collections::VecDeque, vec::Vec};

/// The order in which waiters are unparked.
#[derive(Clone, Copy)]
pub(crate) enum WakeOrder {
    /// For producers, so that their messages are enqueued fairly.
    Fifo,
    /// For consumers: the most recent one has warm caches, and the others can reach their timeouts.
    Lifo,
}

pub(crate) struct Waiters {
    order: WakeOrder,
    /// In registration order, and therefore sorted by waiter id.
    threads: VecDeque<(u64, Thread)>,
    #[cfg(feature = "std")]
    last_waiter_id: u64,
}

impl Waiters {
    pub(crate) fn new(order: WakeOrder) -> Self {
        Self {
            order,
            threads: VecDeque::new(),
            #[cfg(feature = "std")]
            last_waiter_id: 0,
        }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.threads.is_empty()
    }

    /// Removes and returns up to `count` threads. The caller releases the lock and then unparks
    /// them.
    pub(crate) fn take_threads(&mut self, count: usize) -> impl Iterator<Item = Thread> + use<> {
        let len = self.threads.len();
        let range = match self.order {
            WakeOrder::Fifo => 0..count.min(len),
            WakeOrder::Lifo => len.saturating_sub(count)..len,
        };
        let mut selected = self.threads.drain(range).map(|(_, thread)| thread);
        // Taking the first thread separately avoids an allocation when `count` is 1.
        selected
            .next()
            .into_iter()
            .chain(selected.collect::<Vec<_>>())
    }
}

#[cfg(feature = "std")]
impl Waiters {
    /// Registers the calling thread, and returns its waiter id.
    pub(crate) fn register_current_thread(&mut self) -> u64 {
        self.last_waiter_id += 1;
        self.threads
            .push_back((self.last_waiter_id, crate::sync::current()));
        self.last_waiter_id
    }

    /// Removes the waiter with `waiter_id`, unless `take_threads` has already removed it.
    pub(crate) fn deregister(&mut self, waiter_id: u64) {
        if let Ok(index) = self
            .threads
            .binary_search_by_key(&waiter_id, |&(waiter_id, _)| waiter_id)
        {
            self.threads.remove(index);
        }
    }
}
