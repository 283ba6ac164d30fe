//! A 4-ary min-heap for the deadlines that fit no sorted list.
//!
//! - No entry sorts before its parent, and each node stores the heap position of its entry.
//! - An entry caches its node's deadline, so a comparison reads the node only on a tie.

use alloc::vec::Vec;
use core::hint::select_unpredictable;

use crate::nodes::{Location, Nodes, POSITION};

/// Four entries fill one cache line.
const ARITY: usize = 4;

#[derive(Clone, Copy)]
struct Entry {
    deadline: u64,
    index: u32,
}

impl Entry {
    #[inline]
    fn precedes<T>(self, other: Self, nodes: &Nodes<T>) -> bool {
        if self.deadline == other.deadline {
            return nodes[self.index].sort_key() < nodes[other.index].sort_key();
        }
        self.deadline < other.deadline
    }
}

pub(crate) struct Heap(Vec<Entry>);

impl Heap {
    pub(crate) const fn new() -> Self {
        Self(Vec::new())
    }

    /// Returns the index of the node with the smallest sort key.
    #[inline]
    pub(crate) fn first(&self) -> Option<u32> {
        self.0.first().map(|entry| entry.index)
    }

    pub(crate) fn insert<T>(&mut self, nodes: &mut Nodes<T>, index: u32) {
        nodes[index].set_location(Location::Heap);
        let deadline = nodes[index].deadline;
        let entry = Entry { deadline, index };
        self.0.push(entry);
        self.sift_up(nodes, self.0.len() - 1, entry);
    }

    /// Moves the hole down to a leaf and sifts the last entry up from there, which usually takes
    /// few steps.
    pub(crate) fn unlink<T>(&mut self, nodes: &mut Nodes<T>, index: u32) {
        let mut hole = nodes[index].links[POSITION] as usize;
        let Some(last) = self.0.pop().filter(|last| last.index != index) else {
            return;
        };
        while let Some(child) = self.find_min_child(nodes, hole) {
            self.set_entry(nodes, hole, self.0[child]);
            hole = child;
        }
        self.sift_up(nodes, hole, last);
    }

    #[inline]
    fn find_min_child<T>(&self, nodes: &Nodes<T>, parent: usize) -> Option<usize> {
        let first = parent * ARITY + 1;
        let select_min =
            |a: usize, b: usize| select_unpredictable(self.0[b].precedes(self.0[a], nodes), b, a);
        if first + ARITY <= self.0.len() {
            Some(select_min(
                select_min(first, first + 1),
                select_min(first + 2, first + 3),
            ))
        } else {
            (first..self.0.len()).reduce(select_min)
        }
    }

    /// Stores `entry` at position `hole`, or at the ancestor that restores the heap order.
    #[inline]
    fn sift_up<T>(&mut self, nodes: &mut Nodes<T>, mut hole: usize, entry: Entry) {
        while let Some(parent) = hole.checked_sub(1).map(|offset| offset / ARITY)
            && entry.precedes(self.0[parent], nodes)
        {
            self.set_entry(nodes, hole, self.0[parent]);
            hole = parent;
        }
        self.set_entry(nodes, hole, entry);
    }

    #[inline]
    fn set_entry<T>(&mut self, nodes: &mut Nodes<T>, position: usize, entry: Entry) {
        self.0[position] = entry;
        nodes[entry.index].links[POSITION] = position as u32;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{collection::vec, prelude::*, sample::Index};

    proptest! {
        #[test]
        fn heap_order_and_node_positions_stay_consistent(
            steps in vec((0..64u64, prop::option::weighted(0.35, any::<Index>())), 0..200),
        ) {
            let (mut heap, mut nodes, mut live) = (Heap::new(), Nodes::new(), Vec::new());
            for (deadline, removal) in steps {
                if let Some(selector) = removal.filter(|_| !live.is_empty()) {
                    let index = live.remove(selector.index(live.len()));
                    heap.unlink(&mut nodes, index);
                    nodes.free_node(index);
                } else {
                    let index = nodes.allocate_node(deadline, ()).index;
                    heap.insert(&mut nodes, index);
                    live.insert(live.partition_point(|&i| nodes[i].deadline <= deadline), index);
                }
                prop_assert_eq!((heap.first(), heap.0.len()), (live.first().copied(), live.len()));
                for &index in &live {
                    let position = nodes[index].links[POSITION] as usize;
                    prop_assert_eq!(heap.0[position].index, index);
                    let parent = heap.0[position.saturating_sub(1) / ARITY].index;
                    prop_assert!(nodes[parent].sort_key() <= nodes[index].sort_key());
                }
            }
        }
    }
}
