//! The task of one server connection.
//!
//! An idle plaintext connection of a stateless protocol consists only of this task. It takes a
//! [`ConnectionDriver`] from a per-poller pool when input arrives.

use std::cell::RefCell;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use wf_poller::Instant;
use wf_poller::raw::{AsyncFd, DeadlineTimer, spawn_local};
use wf_sys::Socket;

use super::driver::{ConnectionDriver, ConnectionIo, PollOutcome};
use super::protocol::ServerProtocol;
use super::service::Service;
use super::shard::{ConnectionKey, Shard};
use super::timeouts::{EVICTION_GRACE_PERIOD, compute_idle_deadline};
use crate::Address;
use crate::channel::Channel;

/// The maximum number of unused drivers that a poller retains.
const MAX_POOLED_DRIVERS: usize = 512;

/// The state shared by one server's connection tasks on one poller.
pub(super) struct TaskContext<S: Service> {
    shard: Rc<Shard<S>>,
    driver_pool: RefCell<Vec<Box<ConnectionDriver<S>>>>,
}

impl<S: Service> TaskContext<S> {
    pub(super) fn new(shard: Rc<Shard<S>>) -> Rc<Self> {
        let driver_pool = RefCell::default();
        Rc::new(Self { shard, driver_pool })
    }
}

/// A task's entry in its shard's connection table, which is removed on drop.
struct TableEntry<S: Service> {
    context: Rc<TaskContext<S>>,
    key: ConnectionKey,
}

impl<S: Service> Drop for TableEntry<S> {
    fn drop(&mut self) {
        self.context.shard.remove_connection(self.key);
    }
}

struct ConnectionTask<S: Service> {
    channel: Channel,
    timer: DeadlineTimer,
    driver: Option<Box<ConnectionDriver<S>>>,
    peer: Address,
    /// The sequence number of the next request, saved while `driver` is `None`.
    sequence: u64,
    /// Declared last, so that the connection is counted until its socket is closed.
    entry: TableEntry<S>,
}

pub(super) fn spawn_connection<S: Service>(
    context: &Rc<TaskContext<S>>,
    socket: Socket,
    peer: Address,
) {
    let idle_since = Instant::now_cached() + EVICTION_GRACE_PERIOD;
    let entry = TableEntry {
        key: context.shard.insert_connection(idle_since),
        context: context.clone(),
    };
    spawn_local(ConnectionTask {
        // The first request has often arrived already and may be the only one, so registration
        // with the selector is deferred until the task returns `Pending`.
        channel: Channel::new(AsyncFd::new_unregistered(socket)),
        timer: DeadlineTimer::default(),
        driver: None,
        peer,
        sequence: 0,
        entry,
    });
}

impl<S: Service> Future for ConnectionTask<S> {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let this = self.get_mut();
        let is_new = this.sequence == 0;
        let poll = this.poll_connection(cx);
        if is_new
            && poll.is_pending()
            && let Err(error) = this.channel.register()
        {
            tracing::warn!(%error, peer = %this.peer, "failed to register a connection with the poller");
            return Poll::Ready(());
        }
        poll
    }
}

impl<S: Service> ConnectionTask<S> {
    #[inline(always)]
    fn poll_connection(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let key = self.entry.key;
        let TaskContext { shard, driver_pool } = &*self.entry.context;
        let Some(mut idle_since) = shard.register_waker(key, cx.waker()) else {
            return Poll::Ready(());
        };
        // This precedes any use of the session, which could otherwise mistake the drop of an
        // aborted producer for the end of its stream.
        if shard.shared.terminating.is_set() {
            return Poll::Ready(());
        }
        if shard.snapshot.is_collecting() {
            self.report_status();
        }
        let can_recycle = S::Protocol::STATELESS && shard.shared.tls.is_none();
        if self.driver.is_some() || !can_recycle || self.channel.is_readable(cx) {
            let driver = self.driver.get_or_insert_with(|| {
                let pooled = driver_pool.borrow_mut().pop();
                ConnectionDriver::reuse_or_new(pooled, shard, &self.peer, self.sequence, cx.waker())
            });
            let io = ConnectionIo {
                channel: &mut self.channel,
                timer: &mut self.timer,
                shard,
            };
            match driver.poll(io, can_recycle, cx) {
                PollOutcome::Closed => return Poll::Ready(()),
                PollOutcome::Pending { idle_since } => {
                    shard.set_idle_since(key, idle_since);
                    return Poll::Pending;
                }
                // Input that forms no request, such as blank lines, does not reset the idle time.
                PollOutcome::Recyclable { idle_since: since } => {
                    idle_since = if driver.sequence() == self.sequence {
                        since.min(idle_since)
                    } else {
                        since
                    };
                }
            }
            shard.set_idle_since(key, idle_since);
            self.sequence = driver.sequence();
            let mut pool = driver_pool.borrow_mut();
            let has_capacity = pool.len() < MAX_POOLED_DRIVERS;
            pool.extend(self.driver.take().filter(|_| has_capacity));
        }
        let deadline = compute_idle_deadline(
            &shard.shared.settings,
            shard.drain_started_at(),
            idle_since,
            self.sequence == 0,
        );
        self.timer.poll(cx, deadline)
    }

    /// Adds this connection to the snapshot in progress, unless it has no driver and so is idle.
    #[cold]
    fn report_status(&self) {
        if let Some(driver) = &self.driver {
            let status = driver.status(&self.channel);
            let snapshot = &self.entry.context.shard.snapshot;
            snapshot.record_status(self.entry.key.0, S::Protocol::NAME, &self.peer, status);
        }
    }
}

impl<S: Service> Unpin for ConnectionTask<S> {}

impl<S: Service> Drop for ConnectionTask<S> {
    fn drop(&mut self) {
        if let Some(driver) = &mut self.driver {
            driver.release_connection(&self.entry.context.shard, &self.channel);
        }
    }
}
