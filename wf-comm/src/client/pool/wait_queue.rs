//! The pool state that all pollers share: the calls that wait for a connection, and the
//! connection counts that decide when to connect. It does no I/O and takes no lock.

use std::collections::BTreeMap;
use std::mem;
use std::time::Duration;

use slab::Slab;
use wf_poller::Instant;
use wf_poller::raw::Backoff;

use crate::client::stats::Load;
use crate::{CommError, Phase};

const CONNECT_BACKOFF: Backoff =
    Backoff::new(Duration::from_millis(10), Duration::from_millis(250));
/// After this many consecutive connect failures, the pool stops connecting for
/// `min_connections`, so that a removed server is not retried forever. Calls still connect.
const MAX_PREWARM_FAILURES: u32 = 40;

#[derive(Clone, Copy)]
pub(in crate::client) struct PoolLimits {
    pub(super) min_connections: usize,
    pub(super) max_connections: usize,
    /// The number of calls that a new connection is expected to take.
    pub(super) concurrency: usize,
}

/// The position of a call in the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::client) struct Ticket(u64);

/// Permission to open one connection. Its holder must report success, failure or cancellation
/// to the dispatcher.
#[derive(Clone, Copy)]
pub(in crate::client) struct ConnectPermit {
    pub(in crate::client) shard_index: usize,
    pub(in crate::client) not_before: Option<Instant>,
    slot_index: usize,
    /// Calls with a lower ticket were queued before this permit was issued.
    next_ticket: Ticket,
    failure_count: u32,
}

/// How a closed connection was used. It decides whether `min_connections` still applies.
#[derive(Clone, Copy)]
pub(in crate::client) enum ConnectionUsage {
    ServedCalls,
    ExpiredUnused,
    ClosedUnused,
}

struct Waiter<T> {
    call: T,
    shard_index: usize,
}

pub(super) struct WaitQueue<T> {
    limits: PoolLimits,
    waiters: BTreeMap<Ticket, Waiter<T>>,
    next_ticket: Ticket,
    established_count: usize,
    /// The phase of each connect attempt in progress.
    connecting: Slab<Phase>,
    /// Rounds of connect attempts that have failed since the last success.
    failure_count: u32,
    last_error: Option<CommError>,
    backoff_until: Option<Instant>,
    /// Consecutive connections that reached `max_age` without a call.
    expired_unused_count: usize,
    is_closed: bool,
}

impl<T> WaitQueue<T> {
    pub(super) fn new(limits: PoolLimits) -> Self {
        Self {
            limits,
            waiters: BTreeMap::new(),
            next_ticket: Ticket(0),
            established_count: 0,
            connecting: Slab::new(),
            failure_count: 0,
            last_error: None,
            backoff_until: None,
            expired_unused_count: 0,
            is_closed: false,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.waiters.len()
    }

    pub(super) fn stats(&self) -> Load {
        Load {
            connections: self.connection_count(),
            waiting: self.len(),
        }
    }

    fn connection_count(&self) -> usize {
        self.established_count + self.connecting.len()
    }

    /// Returns whether a waiter cannot rely on a new connection.
    pub(super) fn is_full_or_failing(&self) -> bool {
        self.connection_count() >= self.limits.max_connections || self.failure_count > 0
    }

    pub(super) fn is_at_minimum(&self) -> bool {
        self.established_count <= self.limits.min_connections
    }

    pub(super) fn is_closed(&self) -> bool {
        self.is_closed
    }

    pub(super) fn close(&mut self) {
        self.is_closed = true;
    }

    /// Returns the phase that waiters are blocked in, and the last connect error.
    pub(super) fn get_pending_phase(&self) -> (Phase, Option<CommError>) {
        let furthest = self.connecting.iter().map(|(_, phase)| *phase).max();
        (furthest.unwrap_or(Phase::Wait), self.last_error.clone())
    }

    pub(super) fn push(&mut self, shard_index: usize, call: T) -> Ticket {
        let ticket = self.next_ticket;
        self.next_ticket.0 += 1;
        self.expired_unused_count = 0;
        self.waiters.insert(ticket, Waiter { call, shard_index });
        ticket
    }

    pub(super) fn pop(&mut self) -> Option<T> {
        self.waiters.pop_first().map(|(_, waiter)| waiter.call)
    }

    pub(super) fn remove(&mut self, ticket: Ticket) -> Option<T> {
        self.waiters.remove(&ticket).map(|waiter| waiter.call)
    }

    pub(super) fn set_connect_phase(&mut self, permit: ConnectPermit, phase: Phase) {
        self.connecting[permit.slot_index] = phase;
    }

    pub(super) fn on_connected(&mut self, permit: ConnectPermit) {
        self.connecting.remove(permit.slot_index);
        self.established_count += 1;
        self.failure_count = 0;
        self.last_error = None;
        self.backoff_until = None;
    }

    /// Returns the waiters that fail with `error`. While any connection is established, they
    /// keep waiting for it instead.
    pub(super) fn on_connect_failed(
        &mut self,
        permit: ConnectPermit,
        error: CommError,
        now: Instant,
    ) -> Vec<T> {
        self.connecting.remove(permit.slot_index);
        self.failure_count = self.failure_count.max(permit.failure_count + 1);
        self.backoff_until = Some(now + CONNECT_BACKOFF.compute_delay(self.failure_count));
        self.last_error = Some(error);
        if self.established_count > 0 {
            return Vec::new();
        }
        self.remove_before(permit.next_ticket)
    }

    /// Closes the queue, because the runtime has stopped, and returns every waiter.
    pub(super) fn on_connect_cancelled(&mut self, permit: ConnectPermit) -> Vec<T> {
        self.connecting.remove(permit.slot_index);
        self.close();
        self.remove_before(self.next_ticket)
    }

    fn remove_before(&mut self, ticket: Ticket) -> Vec<T> {
        let newer = self.waiters.split_off(&ticket);
        let older = mem::replace(&mut self.waiters, newer);
        older.into_values().map(|waiter| waiter.call).collect()
    }

    pub(super) fn on_closed(&mut self, usage: ConnectionUsage, backoff_until: Option<Instant>) {
        self.established_count -= 1;
        match usage {
            ConnectionUsage::ServedCalls => self.expired_unused_count = 0,
            ConnectionUsage::ExpiredUnused => self.expired_unused_count += 1,
            ConnectionUsage::ClosedUnused => {}
        }
        self.backoff_until = self.backoff_until.max(backoff_until);
    }

    /// Issues permits for the waiters that no pending connection covers, and for
    /// `min_connections`. `new_connection_count` established connections have yet to take
    /// waiters. While connects fail, only one runs at a time.
    pub(super) fn issue_permits(
        &mut self,
        shard_index: usize,
        new_connection_count: usize,
    ) -> Vec<ConnectPermit> {
        let limits = self.limits;
        let mut permits = Vec::new();
        while self.connection_count() < limits.max_connections
            && (self.failure_count == 0 || self.connecting.is_empty())
        {
            let pending_count = self.connecting.len() + new_connection_count;
            let is_uncovered = self.len() > pending_count.saturating_mul(limits.concurrency);
            if !is_uncovered && !self.needs_prewarming() {
                break;
            }
            let newest = self.waiters.last_key_value().filter(|_| is_uncovered);
            permits.push(ConnectPermit {
                shard_index: newest.map_or(shard_index, |(_, waiter)| waiter.shard_index),
                not_before: self.backoff_until,
                slot_index: self.connecting.insert(Phase::Connect),
                next_ticket: self.next_ticket,
                failure_count: self.failure_count,
            });
        }
        permits
    }

    fn needs_prewarming(&self) -> bool {
        let min_connections = self.limits.min_connections;
        self.connection_count() < min_connections
            && !self.is_closed
            && self.failure_count < MAX_PREWARM_FAILURES
            && self.expired_unused_count / 2 < min_connections
    }
}
