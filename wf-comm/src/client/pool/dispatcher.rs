//! Assigns calls to the connections of one pool. It does no I/O.
//!
//! Each poller has a shard that lists its connections with spare capacity, and a call that finds
//! one there takes no other lock. Any other call joins the shared wait queue. A connection drains
//! that queue before it lists itself as ready, so waiters are served first and in order. The call
//! itself is queued, not a claim on a permit, so a cancelled waiter leaks no capacity.
//!
//! No wake-up is lost: a waiter updates `waiter_count` and then locks each shard, while a
//! connection reads `waiter_count` and lists itself under its shard's lock. The queue's lock and a
//! shard's lock are never held together.

use std::collections::VecDeque;
use std::mem;
use std::task::Waker;

use crossbeam_utils::CachePadded;
use slab::Slab;
use wf_poller::Instant;
use wf_poller::raw::sync::atomic::{AtomicUsize, Ordering};
use wf_poller::raw::sync::{Mutex, wake};

use super::wait_queue::{ConnectPermit, ConnectionUsage, PoolLimits, Ticket, WaitQueue};
use crate::client::id::ConnectionId;
use crate::client::stats::Load;
use crate::{CommError, Phase};

pub(in crate::client) struct Dispatcher<T> {
    shards: Box<[CachePadded<Mutex<Shard<T>>>]>,
    /// The length of `queue`, readable without its lock.
    waiter_count: AtomicUsize,
    queue: CachePadded<Mutex<WaitQueue<T>>>,
    has_minimum: bool,
}

struct Shard<T> {
    slots: Slab<ConnectionSlot<T>>,
    /// Indices of the slots with spare capacity. The most recently used is last and is chosen
    /// first, so that surplus connections reach `keep_alive`.
    ready: Vec<usize>,
    last_generation: u64,
}

struct ConnectionSlot<T> {
    generation: u64,
    waker: Waker,
    available_capacity: usize,
    /// Whether the slot is in `Shard::ready`.
    is_ready: bool,
    /// Whether it received a call since it was last added to `Shard::ready`. A session's internal
    /// commands do not count.
    was_used: bool,
    new_calls: Vec<T>,
    commands: ConnectionCommands,
}

/// The commands sent to a connection since its last [`Dispatcher::sync`].
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(in crate::client) struct ConnectionCommands {
    /// Remove the calls that were cancelled.
    pub(in crate::client) remove_cancelled: bool,
    /// Accept no more calls, and close after the current ones.
    pub(in crate::client) drain: bool,
    /// Close if the connection is idle now.
    pub(in crate::client) close_if_idle: bool,
    pub(in crate::client) end_lease: Option<LeaseEnd>,
}

/// The state in which a lease leaves its connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::client) enum LeaseEnd {
    Reusable,
    /// The session state is unknown, so the connection must close.
    Poisoned,
}

impl<T> Dispatcher<T> {
    pub(super) fn new(shard_count: usize, limits: PoolLimits) -> Self {
        let create_shard = |_| {
            CachePadded::new(Mutex::new(Shard {
                slots: Slab::new(),
                ready: Vec::new(),
                last_generation: 0,
            }))
        };
        Self {
            shards: (0..shard_count).map(create_shard).collect(),
            waiter_count: AtomicUsize::new(0),
            queue: Mutex::new(WaitQueue::new(limits)).into(),
            has_minimum: limits.min_connections > 0,
        }
    }

    /// Submits `call` to a ready connection of the shard, or returns it if there is none.
    #[inline]
    pub(in crate::client) fn try_submit(
        &self,
        shard_index: usize,
        call: T,
    ) -> Result<ConnectionId, T> {
        let mut guard = self.shards[shard_index].lock();
        let shard = &mut *guard;
        let Some(&slot_index) = shard.ready.last() else {
            return Err(call);
        };
        let slot = &mut shard.slots[slot_index];
        slot.available_capacity -= 1;
        if slot.available_capacity == 0 {
            slot.is_ready = false;
            shard.ready.pop();
        }
        let id = ConnectionId {
            shard_index,
            slot_index,
            generation: slot.generation,
        };
        let waker = slot.push_call(call);
        drop(guard);
        wake(waker);
        Ok(id)
    }

    /// Submits `call` to the leased connection `id`, or returns it if that has closed.
    pub(in crate::client) fn try_submit_to(&self, id: ConnectionId, call: T) -> Result<(), T> {
        let waker = match self.shards[id.shard_index].lock().get_slot(id) {
            Some(slot) => slot.push_call(call),
            None => return Err(call),
        };
        wake(waker);
        Ok(())
    }

    /// Queues `call`. Returns its ticket and the connects that the caller must spawn.
    pub(in crate::client) fn enqueue(
        &self,
        shard_index: usize,
        call: T,
    ) -> (Ticket, Vec<ConnectPermit>) {
        let (ticket, permits, needs_other_shards) = self.update_queue(|queue| {
            let ticket = queue.push(shard_index, call);
            let permits = queue.issue_permits(shard_index, 0);
            (ticket, permits, queue.is_full_or_failing())
        });
        // A local connection may have become ready since `try_submit`. Other pollers'
        // connections are used only when a new connection is not possible.
        if !self.notify_one(shard_index) && needs_other_shards {
            self.notify_any_shard();
        }
        (ticket, permits)
    }

    /// Removes a waiter from the queue. Returns `None` if a connection has already taken it.
    pub(in crate::client) fn remove_waiter(&self, ticket: Ticket) -> Option<T> {
        self.update_queue(|queue| queue.remove(ticket))
    }

    /// Returns the phase that waiters are blocked in, and the last connect error.
    pub(in crate::client) fn get_pending_phase(&self) -> (Phase, Option<CommError>) {
        self.queue.lock().get_pending_phase()
    }

    fn update_queue<R>(&self, update: impl FnOnce(&mut WaitQueue<T>) -> R) -> R {
        let mut queue = self.queue.lock();
        let result = update(&mut queue);
        // Relaxed: the shard locks order this store against the load in `sync`.
        self.waiter_count.store(queue.len(), Ordering::Relaxed);
        result
    }

    /// Wakes one ready connection of the shard to serve the queue. Returns whether there was one.
    fn notify_one(&self, shard_index: usize) -> bool {
        let mut shard = self.shards[shard_index].lock();
        let Some(slot_index) = shard.ready.pop() else {
            return false;
        };
        shard.slots[slot_index].is_ready = false;
        let waker = shard.slots[slot_index].waker.clone();
        drop(shard);
        waker.wake();
        true
    }

    fn notify_any_shard(&self) -> bool {
        (0..self.shards.len()).any(|shard_index| self.notify_one(shard_index))
    }

    /// Moves the new calls of connection `id` to `unsent`, then takes waiters until `unsent` holds
    /// `capacity` calls, and publishes the remaining capacity. Calls `on_dequeue` for each waiter
    /// taken. Returns the pending commands.
    #[inline]
    pub(in crate::client) fn sync(
        &self,
        id: ConnectionId,
        capacity: usize,
        unsent: &mut VecDeque<T>,
        mut on_dequeue: impl FnMut(&T),
    ) -> ConnectionCommands {
        loop {
            let mut guard = self.shards[id.shard_index].lock();
            let shard = &mut *guard;
            let slot = &mut shard.slots[id.slot_index];
            unsent.extend(slot.new_calls.drain(..));
            let available = if slot.commands.drain || slot.commands.close_if_idle {
                0
            } else {
                capacity.saturating_sub(unsent.len())
            };
            slot.available_capacity = available;
            let takes_waiters = available > 0 && self.waiter_count.load(Ordering::Relaxed) > 0;
            let is_ready = available > 0 && !takes_waiters;
            if mem::replace(&mut slot.is_ready, is_ready) != is_ready {
                if !is_ready {
                    shard.ready.retain(|&index| index != id.slot_index);
                } else if mem::take(&mut slot.was_used) {
                    shard.ready.push(id.slot_index);
                } else {
                    shard.ready.insert(0, id.slot_index);
                }
            }
            if !takes_waiters {
                return mem::take(&mut slot.commands);
            }
            slot.was_used = true;
            drop(guard);
            let old_len = unsent.len();
            self.update_queue(|queue| {
                unsent.extend(std::iter::from_fn(|| queue.pop()).take(available));
            });
            unsent.range(old_len..).for_each(&mut on_dequeue);
        }
    }

    /// Applies `update` to the pending commands of connection `id`, unless it has closed.
    pub(in crate::client) fn send_command(
        &self,
        id: ConnectionId,
        update: impl FnOnce(&mut ConnectionCommands),
    ) {
        if let Some(slot) = self.shards[id.shard_index].lock().get_slot(id) {
            update(&mut slot.commands);
            slot.waker.wake_by_ref();
        }
    }

    /// Closes every connection that is idle now.
    pub(in crate::client) fn evict_idle(&self) {
        for shard in &self.shards {
            let shard = &mut *shard.lock();
            for slot_index in shard.ready.drain(..) {
                let slot = &mut shard.slots[slot_index];
                slot.is_ready = false;
                slot.commands.close_if_idle = true;
                slot.waker.wake_by_ref();
            }
        }
    }

    /// Makes every connection close after its current calls.
    pub(in crate::client) fn close(&self) {
        self.queue.lock().close();
        for shard in &self.shards {
            for (_, slot) in &mut shard.lock().slots {
                slot.commands.drain = true;
                slot.waker.wake_by_ref();
            }
        }
    }

    /// Returns the connects that were deferred while connects failed. Call it right after
    /// [`on_connected`](Self::on_connected), before that connection takes its waiters.
    pub(in crate::client) fn issue_deferred_permits(
        &self,
        shard_index: usize,
    ) -> Vec<ConnectPermit> {
        self.queue.lock().issue_permits(shard_index, 1)
    }

    /// Returns whether an idle connection must stay open for `min_connections`.
    pub(in crate::client) fn is_at_minimum(&self) -> bool {
        self.has_minimum && self.queue.lock().is_at_minimum()
    }

    pub(in crate::client) fn stats(&self) -> Load {
        self.queue.lock().stats()
    }

    pub(in crate::client) fn set_connect_phase(&self, permit: ConnectPermit, phase: Phase) {
        self.queue.lock().set_connect_phase(permit, phase);
    }

    /// Exchanges `permit` for a connection slot that wakes `waker`. The connection receives no
    /// call before its first [`sync`](Self::sync).
    pub(in crate::client) fn on_connected(
        &self,
        permit: ConnectPermit,
        waker: Waker,
    ) -> ConnectionId {
        let mut shard = self.shards[permit.shard_index].lock();
        shard.last_generation += 1;
        let generation = shard.last_generation;
        let slot_index = shard.slots.insert(ConnectionSlot {
            generation,
            waker,
            available_capacity: 0,
            is_ready: false,
            was_used: true,
            new_calls: Vec::new(),
            commands: ConnectionCommands::default(),
        });
        drop(shard);
        let id = ConnectionId {
            shard_index: permit.shard_index,
            slot_index,
            generation,
        };
        let mut queue = self.queue.lock();
        queue.on_connected(permit);
        let is_closed = queue.is_closed();
        drop(queue);
        if is_closed {
            self.send_command(id, |commands| commands.drain = true);
        }
        id
    }

    /// Returns the waiters that fail with `error`, and the connects that the caller must spawn.
    pub(in crate::client) fn on_connect_failed(
        &self,
        permit: ConnectPermit,
        error: CommError,
        now: Instant,
    ) -> (Vec<T>, Vec<ConnectPermit>) {
        let (failed, permits, waiter_count) = self.update_queue(|queue| {
            let failed = queue.on_connect_failed(permit, error, now);
            let permits = queue.issue_permits(permit.shard_index, 0);
            (failed, permits, queue.len())
        });
        for _ in 0..waiter_count {
            if !self.notify_any_shard() {
                break;
            }
        }
        (failed, permits)
    }

    /// Releases the `permit` of a connect whose runtime has stopped. Returns every waiter.
    pub(in crate::client) fn on_connect_cancelled(&self, permit: ConnectPermit) -> Vec<T> {
        self.update_queue(|queue| queue.on_connect_cancelled(permit))
    }

    /// Removes connection `id`. Returns the calls that it never received, and the connects that
    /// the caller must spawn, which are delayed until `backoff_until`.
    pub(in crate::client) fn remove_connection(
        &self,
        id: ConnectionId,
        usage: ConnectionUsage,
        backoff_until: Option<Instant>,
    ) -> (Vec<T>, Vec<ConnectPermit>) {
        let mut shard = self.shards[id.shard_index].lock();
        let slot = shard.slots.remove(id.slot_index);
        if slot.is_ready {
            shard.ready.retain(|&index| index != id.slot_index);
        }
        drop(shard);
        let mut queue = self.queue.lock();
        queue.on_closed(usage, backoff_until);
        (slot.new_calls, queue.issue_permits(id.shard_index, 0))
    }
}

impl<T> Shard<T> {
    fn get_slot(&mut self, id: ConnectionId) -> Option<&mut ConnectionSlot<T>> {
        let slot = self.slots.get_mut(id.slot_index)?;
        (slot.generation == id.generation).then_some(slot)
    }
}

impl<T> ConnectionSlot<T> {
    /// Returns the waker to wake after unlocking the shard. A woken poller preempts the calling
    /// thread, and would otherwise block on the lock.
    #[inline]
    #[must_use]
    fn push_call(&mut self, call: T) -> Option<Waker> {
        self.was_used = true;
        self.new_calls.push(call);
        (self.new_calls.len() == 1).then(|| self.waker.clone())
    }
}

#[cfg(all(test, not(wf_loom)))]
mod tests {
    use super::*;

    #[test]
    fn an_internal_command_does_not_make_a_connection_most_recently_used() {
        let limits = PoolLimits {
            min_connections: 0,
            max_connections: 2,
            concurrency: 1,
        };
        let dispatcher = Dispatcher::new(1, limits);
        let permits = [0, 1].map(|call| dispatcher.enqueue(0, call).1[0]);
        let [surplus, active] =
            permits.map(|permit| dispatcher.on_connected(permit, Waker::noop().clone()));
        let sync = |id, capacity| dispatcher.sync(id, capacity, &mut VecDeque::new(), |_| ());
        // Each connection takes one waiter, and then becomes ready.
        for id in [surplus, active, surplus, active] {
            sync(id, 1);
        }
        sync(surplus, 0);
        sync(surplus, 1);
        assert_eq!(dispatcher.try_submit(0, 2), Ok(active));
    }
}
