//! The pool's record of a connection that is not ready for calls yet.

use std::sync::Arc;
use std::task::Waker;

use wf_poller::{Instant, RuntimeError};

use crate::client::call_state::Failure;
use crate::client::id::ConnectionId;
use crate::client::pool::{ConnectPermit, Pool};
use crate::client::protocol::ClientProtocol;
use crate::client::timings::ConnectTimings;
use crate::{Address, CommError, Phase};

/// Owns a [`ConnectPermit`]. It is dropped unfinished only when its runtime stops, which fails
/// every waiter of the pool.
pub(super) struct ConnectAttempt<P: ClientProtocol> {
    pool: Arc<Pool<P>>,
    permit: ConnectPermit,
    phases: Vec<(Phase, Instant)>,
    is_finished: bool,
}

/// The identity of a connection whose handshakes are complete.
pub(super) struct Established {
    pub(super) id: ConnectionId,
    pub(super) timings: Arc<ConnectTimings>,
}

impl<P: ClientProtocol> ConnectAttempt<P> {
    pub(super) fn new(pool: Arc<Pool<P>>, permit: ConnectPermit) -> Self {
        Self {
            pool,
            permit,
            phases: Vec::new(),
            is_finished: false,
        }
    }

    pub(super) fn set_phase(&mut self, phase: Phase) {
        self.pool.dispatcher.set_connect_phase(self.permit, phase);
        if self.phases.last().is_none_or(|(last, _)| *last != phase) {
            self.phases.push((phase, Instant::now()));
        }
    }

    /// Adds the connection to the pool. Also returns the connects that the caller must spawn.
    pub(super) fn succeed(
        mut self,
        address: Address,
        waker: &Waker,
    ) -> (Established, Vec<ConnectPermit>) {
        self.is_finished = true;
        let timings = Arc::new(ConnectTimings {
            address,
            phases: std::mem::take(&mut self.phases),
            established_at: Instant::now(),
        });
        let dispatcher = &self.pool.dispatcher;
        let id = dispatcher.on_connected(self.permit, waker.clone());
        let permits = dispatcher.issue_deferred_permits(id.shard_index);
        (Established { id, timings }, permits)
    }

    /// Fails the waiters that depend on this connect. Returns the connects that the caller must
    /// spawn.
    #[must_use]
    pub(super) fn fail(mut self, error: CommError) -> Vec<ConnectPermit> {
        self.is_finished = true;
        tracing::debug!(%error, "failed to open a connection");
        let dispatcher = &self.pool.dispatcher;
        let (waiters, permits) =
            dispatcher.on_connect_failed(self.permit, error.clone(), Instant::now());
        for waiter in waiters {
            waiter.fail(Failure::Transport(error.clone()));
        }
        permits
    }
}

impl<P: ClientProtocol> Drop for ConnectAttempt<P> {
    fn drop(&mut self) {
        if self.is_finished {
            return;
        }
        let pool = &self.pool;
        for waiter in pool.dispatcher.on_connect_cancelled(self.permit) {
            let error = pool.create_error(Phase::Connect, None, RuntimeError::Dropped);
            waiter.fail(Failure::Transport(error));
        }
    }
}
