//! The timer tree.
//!
//! Every live node is in exactly one sorted list or in the heap, so the earliest timer is the head
//! of a list or the root of the heap.

use crate::heap::Heap;
use crate::nodes::{Location, Nodes, TimerKey};
use crate::sorted_lists::SortedLists;
use core::fmt;

/// A priority queue of values, ordered by deadline.
///
/// Operations take O(1) time for any mix of up to eight constant timeouts, and O(log n) otherwise.
pub struct TimerTree<T> {
    nodes: Nodes<T>,
    lists: SortedLists,
    heap: Heap,
}

impl<T> TimerTree<T> {
    /// Creates an empty tree, without allocating.
    pub const fn new() -> Self {
        Self {
            nodes: Nodes::new(),
            lists: SortedLists::new(),
            heap: Heap::new(),
        }
    }

    /// Adds a timer, and returns the key that removes it.
    ///
    /// # Panics
    /// If the tree already holds `u32::MAX` timers.
    #[inline]
    pub fn insert(&mut self, deadline: u64, value: T) -> TimerKey {
        let key = self.nodes.allocate_node(deadline, value);
        if !self.lists.try_append(&mut self.nodes, key.index) {
            self.heap.insert(&mut self.nodes, key.index);
            // Without eviction, a few distant deadlines could block every list until they expire.
            let evicted = self.lists.evict_tail(&mut self.nodes);
            self.heap.insert(&mut self.nodes, evicted);
        }
        key
    }

    /// Cancels a timer. Returns `None` if it has already been popped or removed.
    #[inline]
    pub fn remove(&mut self, key: TimerKey) -> Option<T> {
        self.remove_node(self.nodes.find(key)?)
    }

    /// Returns the value of the timer `key`, if it is still in the tree.
    pub fn get_mut(&mut self, key: TimerKey) -> Option<&mut T> {
        let index = self.nodes.find(key)?;
        self.nodes[index].value.as_mut()
    }

    /// Returns the deadline of the timer `key`, if it is still in the tree.
    pub fn deadline(&self, key: TimerKey) -> Option<u64> {
        Some(self.nodes[self.nodes.find(key)?].deadline)
    }

    /// Returns the earliest deadline.
    pub fn next_deadline(&self) -> Option<u64> {
        Some(self.nodes[self.find_earliest()?].deadline)
    }

    /// Removes the earliest timer if its deadline is at most `now`. Equal deadlines are removed in
    /// insertion order.
    #[inline]
    pub fn pop_expired(&mut self, now: u64) -> Option<T> {
        self.remove_node(
            self.find_earliest()
                .filter(|&index| self.nodes[index].deadline <= now)?,
        )
    }

    /// Returns the number of timers.
    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    /// Returns whether the tree is empty.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    fn find_earliest(&self) -> Option<u32> {
        let mut earliest = self.heap.first();
        for head in self.lists.heads() {
            if earliest
                .is_none_or(|index| self.nodes[head].sort_key() < self.nodes[index].sort_key())
            {
                earliest = Some(head);
            }
        }
        earliest
    }

    #[inline]
    fn remove_node(&mut self, index: u32) -> Option<T> {
        match self.nodes[index].location() {
            Location::List(list) => self.lists.unlink(&mut self.nodes, list, index),
            Location::Heap => self.heap.unlink(&mut self.nodes, index),
        }
        self.nodes.free_node(index)
    }
}

impl<T> Default for TimerTree<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> fmt::Debug for TimerTree<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TimerTree")
            .field("len", &self.len())
            .field("next_deadline", &self.next_deadline())
            .finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sorted_lists::LIST_COUNT;
    use alloc::vec::Vec;
    use proptest::{collection::vec, prelude::*, sample::Index};

    proptest! {
        #[test]
        fn a_mix_of_constant_timeouts_never_enters_the_heap(
            timeouts in vec(0..500u64, usize::from(LIST_COUNT)),
            steps in vec((0..4u64, any::<Index>(), any::<Option<Index>>()), 0..300),
        ) {
            let (mut timers, mut keys, mut now) = (TimerTree::new(), Vec::new(), 0);
            for (elapsed, timeout, cancel) in steps {
                now += elapsed;
                keys.push(timers.insert(now + timeout.get(&timeouts), ()));
                prop_assert_eq!(timers.heap.first(), None);
                match cancel {
                    Some(selector) => timers.remove(*selector.get(&keys)),
                    None => timers.pop_expired(now),
                };
            }
        }
    }

    #[test]
    fn distant_deadlines_do_not_force_constant_timeouts_into_the_heap() {
        let mut timers = TimerTree::new();
        for jitter in 0..1000 {
            timers.insert(1_000_000 + jitter * 7919 % 1000, ());
        }
        for now in 0..2000 {
            for timeout in [60_000, 30_000, 1] {
                let key = timers.insert(now + timeout, ());
                let is_in_list = matches!(timers.nodes[key.index].location(), Location::List(_));
                assert!(is_in_list || now < 1000, "{timeout} at {now}");
            }
        }
    }
}
