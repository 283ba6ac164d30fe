//! Calls to one node, which end when the node leaves the topology.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use wf_comm::client::Pinned;
use wf_comm::{CommError, Delivery, Error, Phase, Result};
use wf_poller::raw::{run_until_cancelled, timeout_at};
use wf_poller::{Instant, deadline};

use super::error::ClientError;
use super::protocol::{Pool, Protocol, send_encoded};
use super::request::EncodedBatch;
use super::slot_map::Node;
use super::topology::Topology;
use crate::Value;

/// A node, and the topology that lists it.
#[derive(Clone, Copy)]
pub(super) struct NodeRef<'a> {
    pub(super) topology: &'a Arc<Topology>,
    pub(super) node: &'a Arc<Node>,
}

/// A pinned connection. Dropping it closes the connection.
#[derive(Debug)]
pub(super) struct PinnedConnection {
    pinned: Pinned<Protocol>,
    location: Option<Location>,
}

struct Location(Arc<Topology>, Arc<Node>);

impl NodeRef<'_> {
    /// Sends `batch` on a pooled connection.
    pub(super) async fn send(self, pool: &Pool, mut batch: EncodedBatch) -> Result<Vec<Value>> {
        self.wait_for_failover(&batch).await;
        batch.endpoint = Some(self.node.endpoint.clone());
        let is_written = batch.is_written.insert(Arc::default()).clone();
        self.run_until_evicted(&is_written, send_encoded(pool, batch))
            .await
    }

    pub(super) async fn pin(self, pool: &Pool) -> Result<PinnedConnection> {
        let request = EncodedBatch {
            endpoint: Some(self.node.endpoint.clone()),
            ..EncodedBatch::default()
        };
        Ok(PinnedConnection {
            pinned: self
                .run_until_evicted(&AtomicBool::new(false), pool.pin(request.into()))
                .await?,
            location: Some(Location(self.topology.clone(), self.node.clone())),
        })
    }

    /// Delays a write while a sentinel promotes a replica, which would not receive it.
    async fn wait_for_failover(self, batch: &EncodedBatch) {
        if !batch.may_write || self.topology.is_cluster() {
            return;
        }
        let resume_time = *self.node.writes_resume_at.lock();
        if let Some(resume_time) = resume_time.filter(|&time| Instant::now_cached() < time) {
            let deadline = deadline::current().unwrap_or(Instant::NEVER);
            timeout_at(resume_time.min(deadline), self.node.evicted.wait()).await;
        }
    }

    /// Cancels `call` when the node is evicted. `is_written` then determines the error's delivery.
    async fn run_until_evicted<T>(
        self,
        is_written: &AtomicBool,
        call: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let Self { topology, node } = self;
        if !topology.is_replaced(node)
            && let Some(result) = run_until_cancelled(topology.wait_for_eviction(node), call).await
            && (result.is_err() || !topology.is_replaced(node))
        {
            return result;
        }
        // `call` has been dropped, so no session can write it after this load.
        let (phase, delivery) = if is_written.load(Ordering::Relaxed) {
            (Phase::Response, Delivery::MayHaveRun)
        } else {
            (Phase::Connect, Delivery::NotSent)
        };
        let cause = Error::from(ClientError::NodeReplaced);
        Err(CommError::new(phase, node.endpoint.to_string(), delivery, cause).into())
    }
}

impl PinnedConnection {
    /// Pins a connection to the pool's own endpoint, or to its shard for `routing_key`.
    pub(super) async fn open(pool: &Pool, routing_key: &[u8]) -> Result<Self> {
        let request = EncodedBatch {
            routing_key: routing_key.into(),
            ..EncodedBatch::default()
        };
        Ok(Self {
            pinned: pool.pin(request.into()).await?,
            location: None,
        })
    }

    pub(super) fn node(&self) -> Option<NodeRef<'_>> {
        self.location
            .as_ref()
            .map(|Location(topology, node)| NodeRef { topology, node })
    }

    pub(super) async fn send(&mut self, mut batch: EncodedBatch) -> Result<Vec<Value>> {
        let replies = if let Some(Location(topology, node)) = &self.location {
            let is_written = batch.is_written.insert(Arc::default()).clone();
            let target = NodeRef { topology, node };
            target.wait_for_failover(&batch).await;
            let call = self.pinned.call(batch.into());
            target.run_until_evicted(&is_written, call).await
        } else {
            self.pinned.call(batch.into()).await
        };
        Ok(replies?.to()?)
    }

    /// Returns the connection to the pool. It must hold no state.
    pub(super) fn release(self) {
        self.pinned.release();
    }
}

impl std::fmt::Debug for Location {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.1.endpoint)
    }
}
