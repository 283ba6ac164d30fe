//! Eight doubly linked lists. Each stays sorted because nodes are only appended at its tail.
//!
//! A node is appended to the list with the latest tail deadline that does not exceed its own. With
//! this best-fit rule, a mix of `k` constant timeouts never needs more than `k` lists, regardless
//! of removals.

use crate::nodes::{Location, NEXT, NIL, Nodes, PREVIOUS};

/// One list per bit of `SortedLists::occupied`.
pub(crate) const LIST_COUNT: u8 = u8::BITS as u8;

pub(crate) struct SortedLists {
    heads: [u32; LIST_COUNT as usize],
    tails: [u32; LIST_COUNT as usize],
    /// Bit `n` is set when list `n` is non-empty, so that scans skip empty lists.
    occupied: u8,
    next_eviction_list: u8,
}

impl SortedLists {
    pub(crate) const fn new() -> Self {
        Self {
            heads: [NIL; _],
            tails: [NIL; _],
            occupied: 0,
            next_eviction_list: 0,
        }
    }

    #[inline]
    fn iter_occupied(&self) -> impl Iterator<Item = usize> {
        let mut bits = self.occupied;
        core::iter::from_fn(move || {
            let list = (bits != 0).then(|| bits.trailing_zeros() as usize)?;
            bits &= bits - 1;
            Some(list)
        })
    }

    /// Iterates over the head nodes of the non-empty lists.
    #[inline]
    pub(crate) fn heads(&self) -> impl Iterator<Item = u32> {
        self.iter_occupied().map(|list| self.heads[list])
    }

    /// Appends the node at `index`. Returns false if the tail of every list has a later deadline.
    #[inline]
    pub(crate) fn try_append<T>(&mut self, nodes: &mut Nodes<T>, index: u32) -> bool {
        let deadline = nodes[index].deadline;
        // Default to the first empty list, if any, unless a non-empty list fits.
        let mut best_list = self.occupied.trailing_ones() as usize;
        let mut latest_tail = 0;
        for list in self.iter_occupied() {
            let tail = nodes[self.tails[list]].deadline;
            if (latest_tail..=deadline).contains(&tail) {
                best_list = list;
                latest_tail = tail;
            }
        }
        let Some(tail) = self.tails.get_mut(best_list) else {
            return false;
        };
        let previous = core::mem::replace(tail, index);
        let node = &mut nodes[index];
        node.links = [previous, NIL];
        node.set_location(Location::List(best_list as u8));
        match nodes.get_mut(previous) {
            Some(previous) => previous.links[NEXT] = index,
            None => {
                self.heads[best_list] = index;
                self.occupied |= 1 << best_list;
            }
        }
        true
    }

    #[inline]
    pub(crate) fn unlink<T>(&mut self, nodes: &mut Nodes<T>, list: u8, index: u32) {
        let list = usize::from(list);
        let [previous, next] = nodes[index].links;
        match nodes.get_mut(previous) {
            Some(node) => node.links[NEXT] = next,
            None => self.heads[list] = next,
        }
        match nodes.get_mut(next) {
            Some(node) => node.links[PREVIOUS] = previous,
            None => self.tails[list] = previous,
        }
        if previous == NIL && next == NIL {
            self.occupied &= !(1 << list);
        }
    }

    /// Unlinks and returns the tail of one list, selected round-robin. Every list must be
    /// non-empty.
    pub(crate) fn evict_tail<T>(&mut self, nodes: &mut Nodes<T>) -> u32 {
        let list = self.next_eviction_list;
        self.next_eviction_list = (list + 1) % LIST_COUNT;
        let tail = self.tails[usize::from(list)];
        self.unlink(nodes, list, tail);
        tail
    }
}
