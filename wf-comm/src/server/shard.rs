//! The per-poller state of one server: its service, and the table of its connections that is used
//! for eviction, snapshots and shutdown.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Waker;

use slab::Slab;
use wf_poller::Instant;
use wf_poller::raw::{run_until_cancelled, spawn_local};

use super::service::Service;
use super::shared::{ServerShared, WorkGuard};
use super::snapshot::{self, SnapshotCollector, SnapshotSource};

/// The value of [`Entry::idle_since`] that marks an evicted connection.
const EVICTED: Instant = Instant::ORIGIN;

pub(super) struct Shard<S> {
    pub(super) service: S,
    pub(super) shared: Arc<ServerShared>,
    poller_index: usize,
    drain_started_at: Cell<Option<Instant>>,
    pub(super) snapshot: SnapshotCollector,
    connections: RefCell<Slab<Entry>>,
    /// The `idle_since` and key of idle connections, with the longest-idle one last.
    eviction_candidates: RefCell<Vec<(Instant, usize)>>,
    _work_guard: Arc<WorkGuard>,
}

struct Entry {
    waker: Waker,
    /// The time from which the connection may be evicted; `NEVER` while it is busy.
    idle_since: Instant,
}

/// The key of a connection in its shard's table.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct ConnectionKey(pub(super) u32);

impl<S: Service> Shard<S> {
    pub(super) fn new(
        service: S,
        shared: Arc<ServerShared>,
        poller_index: usize,
        work_guard: Arc<WorkGuard>,
    ) -> Rc<Self> {
        let shard = Rc::new(Self {
            service,
            shared,
            poller_index,
            drain_started_at: Cell::new(None),
            snapshot: SnapshotCollector::default(),
            connections: RefCell::default(),
            eviction_candidates: RefCell::default(),
            _work_guard: work_guard,
        });
        snapshot::register_source(Rc::<Self>::downgrade(&shard));
        shard
    }

    /// Adds a connection that the accept loop has already counted.
    pub(super) fn insert_connection(&self, idle_since: Instant) -> ConnectionKey {
        let waker = Waker::noop().clone();
        let mut connections = self.connections.borrow_mut();
        ConnectionKey(connections.insert(Entry { waker, idle_since }) as u32)
    }

    /// Removes a connection and decrements the count that the accept loop incremented.
    pub(super) fn remove_connection(&self, key: ConnectionKey) {
        self.connections.borrow_mut().remove(key.0 as usize);
        self.shared.connection_counts[self.poller_index].fetch_sub(1, Ordering::Relaxed);
    }

    /// Stores the `waker` of a connection. Returns its `idle_since`, or `None` if it was evicted.
    #[inline]
    pub(super) fn register_waker(&self, key: ConnectionKey, waker: &Waker) -> Option<Instant> {
        let entry = &mut self.connections.borrow_mut()[key.0 as usize];
        entry.waker.clone_from(waker);
        Some(entry.idle_since).filter(|&since| since != EVICTED)
    }

    #[inline]
    pub(super) fn set_idle_since(&self, key: ConnectionKey, since: Instant) {
        self.connections.borrow_mut()[key.0 as usize].idle_since = since;
    }

    pub(super) fn wake_connections(&self) {
        for (_, entry) in self.connections.borrow().iter() {
            entry.waker.wake_by_ref();
        }
    }

    pub(super) fn begin_drain(&self) {
        self.drain_started_at.set(Some(Instant::now()));
        self.wake_connections();
    }

    /// Returns when the listener closed, or `None` while it is open.
    #[inline]
    pub(super) fn drain_started_at(&self) -> Option<Instant> {
        self.drain_started_at.get()
    }

    /// Marks the longest-idle connection as evicted and wakes it. Returns whether there was one.
    pub(super) fn evict_idle(&self) -> bool {
        let mut connections = self.connections.borrow_mut();
        let mut candidates = self.eviction_candidates.borrow_mut();
        for rescan in [false, true] {
            if rescan {
                // One scan is amortized over many evictions, so requests maintain no LRU order.
                let now = Instant::now_cached();
                let entries = connections
                    .iter()
                    .map(|(key, entry)| (entry.idle_since, key));
                candidates.extend(entries.filter(|&(since, _)| since <= now && since != EVICTED));
                candidates.sort_unstable_by(|a, b| b.cmp(a));
            }
            while let Some((since, key)) = candidates.pop() {
                if let Some(entry) = connections.get_mut(key)
                    && entry.idle_since == since
                {
                    entry.idle_since = EVICTED;
                    entry.waker.wake_by_ref();
                    return true;
                }
            }
        }
        false
    }

    /// Counts a handler as in flight. Returns `false` if `max_in_flight` has been reached.
    #[inline]
    pub(super) fn try_acquire_permit(&self) -> bool {
        self.shared.in_flight.try_increment(self.poller_index)
    }

    #[inline]
    pub(super) fn release_permit(&self) {
        self.shared.in_flight.decrement(self.poller_index);
    }

    /// Spawns `future` as a task that a shutdown waits for, and drops after `stop_timeout`.
    pub(super) fn spawn(self: &Rc<Self>, future: impl Future<Output = ()> + 'static) {
        let shard = self.clone();
        spawn_local(async move {
            run_until_cancelled(shard.shared.terminating.wait(), future).await;
        });
    }
}

impl<S: Service> SnapshotSource for Shard<S> {
    fn collector(&self) -> &SnapshotCollector {
        &self.snapshot
    }

    fn request_statuses(&self) {
        self.wake_connections();
    }
}
