//! The slab that stores every timer.
//!
//! - A node is live exactly when it has a value. Vacant nodes form a free list through
//!   `links[NEXT]`.
//! - A slot's generation is incremented each time it is freed. A slot whose generation would
//!   overflow is never reused, so no key is issued twice.

use alloc::vec::Vec;
use core::num::NonZeroU32;
use core::ops::{Index, IndexMut};

/// Identifies one timer in the [`TimerTree`](crate::TimerTree) that issued it.
///
/// Once that timer has expired or been removed, the key matches no timer in that tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TimerKey {
    pub(crate) index: u32,
    generation: NonZeroU32,
}

/// The null link.
pub(crate) const NIL: u32 = u32::MAX;
/// The index in `links` of the previous node in a list.
pub(crate) const PREVIOUS: usize = 0;
/// The index in `links` of the next node in a list.
pub(crate) const NEXT: usize = 1;
/// The index in `links` of a node's heap position.
pub(crate) const POSITION: usize = 0;

const IN_HEAP: u8 = u8::MAX;

/// The data structure that a live node is linked into.
#[derive(Clone, Copy)]
pub(crate) enum Location {
    List(u8),
    Heap,
}

pub(crate) struct Node<T> {
    pub(crate) value: Option<T>,
    pub(crate) deadline: u64,
    /// The insertion sequence number in the upper 56 bits, and the [`Location`] in the low byte.
    sequence: u64,
    pub(crate) links: [u32; 2],
    generation: NonZeroU32,
}

impl<T> Node<T> {
    /// Orders nodes by deadline, then by insertion. Sequence numbers are unique, so the location
    /// byte never affects the order.
    pub(crate) fn sort_key(&self) -> u128 {
        u128::from(self.deadline) << 64 | u128::from(self.sequence)
    }

    pub(crate) fn location(&self) -> Location {
        match self.sequence as u8 {
            IN_HEAP => Location::Heap,
            list => Location::List(list),
        }
    }

    pub(crate) fn set_location(&mut self, location: Location) {
        let byte = match location {
            Location::List(list) => list,
            Location::Heap => IN_HEAP,
        };
        self.sequence = self.sequence & !0xff | u64::from(byte);
    }
}

pub(crate) struct Nodes<T> {
    slots: Vec<Node<T>>,
    next_sequence: u64,
    free_list_head: u32,
    len: u32,
}

impl<T> Nodes<T> {
    pub(crate) const fn new() -> Self {
        Self {
            slots: Vec::new(),
            next_sequence: 0,
            free_list_head: NIL,
            len: 0,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.len as usize
    }

    /// Allocates a node that is not yet linked.
    #[inline]
    pub(crate) fn allocate_node(&mut self, deadline: u64, value: T) -> TimerKey {
        let mut node = Node {
            value: Some(value),
            deadline,
            sequence: self.next_sequence,
            links: [NIL; 2],
            generation: NonZeroU32::MIN,
        };
        let mut index = self.free_list_head;
        if let Some(slot) = self.slots.get_mut(index as usize) {
            self.free_list_head = slot.links[NEXT];
            node.generation = slot.generation;
            *slot = node;
        } else {
            assert!(
                self.slots.len() < NIL as usize,
                "a timer tree holds at most 2^32 - 1 timers"
            );
            index = self.slots.len() as u32;
            self.slots.push(node);
        }
        // The 56-bit sequence number takes decades to wrap, and wrapping would only reorder equal
        // deadlines.
        self.next_sequence = self.next_sequence.wrapping_add(0x100);
        self.len += 1;
        TimerKey {
            index,
            generation: self[index].generation,
        }
    }

    /// Frees a live node that has been unlinked.
    #[inline]
    pub(crate) fn free_node(&mut self, index: u32) -> Option<T> {
        self.len -= 1;
        let node = &mut self.slots[index as usize];
        if let Some(generation) = node.generation.checked_add(1) {
            node.generation = generation;
            node.links[NEXT] = self.free_list_head;
            self.free_list_head = index;
        }
        node.value.take()
    }

    /// Returns the index of the live node that `key` identifies.
    pub(crate) fn find(&self, key: TimerKey) -> Option<u32> {
        let node = self.get(key.index)?;
        (node.generation == key.generation && node.value.is_some()).then_some(key.index)
    }

    /// Returns the node at `link`, or `None` for [`NIL`].
    pub(crate) fn get(&self, link: u32) -> Option<&Node<T>> {
        self.slots.get(link as usize)
    }

    pub(crate) fn get_mut(&mut self, link: u32) -> Option<&mut Node<T>> {
        self.slots.get_mut(link as usize)
    }
}

impl<T> Index<u32> for Nodes<T> {
    type Output = Node<T>;

    fn index(&self, index: u32) -> &Node<T> {
        &self.slots[index as usize]
    }
}

impl<T> IndexMut<u32> for Nodes<T> {
    fn index_mut(&mut self, index: u32) -> &mut Node<T> {
        &mut self.slots[index as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_waker_node_takes_48_bytes_and_an_optional_key_8() {
        assert!(size_of::<Node<core::task::Waker>>() <= 48);
        assert_eq!(size_of::<Option<TimerKey>>(), 8);
    }

    #[test]
    fn freed_slots_are_reused_until_their_generation_overflows() {
        let mut nodes = Nodes::new();
        let first = nodes.allocate_node(0, ());
        nodes[first.index].generation = NonZeroU32::new(u32::MAX - 1).unwrap();
        nodes.free_node(first.index);
        let last = nodes.allocate_node(0, ());
        assert_eq!(last.index, first.index);
        nodes.free_node(last.index);
        assert_ne!(nodes.allocate_node(0, ()).index, first.index);
        assert_eq!((nodes.find(first), nodes.find(last)), (None, None));
    }
}
