//! Sends a batch to the server of its key, and follows redirects and failovers.
//!
//! A command is sent to another node only if it is idempotent or known not to have run.

use std::collections::HashMap;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use wf_comm::names::{Query, Routing, RoutingKey};
use wf_comm::{CommError, Delivery, Fault, Result};
use wf_poller::raw::timeout_at;
use wf_poller::{Instant, deadline, sleep};
use wf_upstream::UpstreamError;

use super::batch::{Batch, Shape};
use super::error::{ClientError, mark_partly_run, replace_deadline_cause, set_delivery};
use super::node_call::{NodeRef, PinnedConnection};
use super::protocol::{Pool, send_encoded};
use super::redirect::{MAX_REDIRECTS, Redirect};
use super::topology::Topology;
use crate::{Value, hash_tag};

/// The delay after TRYAGAIN is this, doubled for each attempt.
const TRY_AGAIN_DELAY: Duration = Duration::from_millis(5);
/// Represents blocking without a timeout, since no deadline at all selects the default one.
const MAX_BLOCK_TIMEOUT: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

/// The servers of one client.
pub(super) struct Backend {
    pub(super) pool: Pool,
    /// Present for a cluster and for Sentinel.
    pub(super) topology: Option<Arc<Topology>>,
}

impl Backend {
    pub(super) fn cluster(&self) -> Option<&Arc<Topology>> {
        self.topology
            .as_ref()
            .filter(|topology| topology.is_cluster())
    }

    /// Whether the host is an upstream that routes by key.
    pub(super) fn is_sharded(&self) -> bool {
        let host = self.pool.protocol().endpoint.target().host;
        let names = self.pool.settings().names.as_ref();
        self.topology.is_none() && names.is_some_and(|names| names.is_sharded(host))
    }

    /// As [`is_sharded`](Self::is_sharded), but first waits for an upstream's discovery, before
    /// whose first member list every upstream that can route by key counts as sharded.
    pub(super) async fn discover_sharding(&self) -> Result<bool> {
        let settings = self.pool.settings();
        let Some(names) = settings.names.as_ref().filter(|_| self.is_sharded()) else {
            return Ok(false);
        };
        let target = self.pool.protocol().endpoint.target();
        let Routing::Pending(route) = names.route(&Query::new(target, RoutingKey::Shard(b""), &[]))
        else {
            return Ok(self.is_sharded());
        };
        let deadline = deadline::current().unwrap_or(Instant::now() + settings.timeout);
        let result = timeout_at(deadline, route).await;
        // Any other error concerns only the shard of the empty key.
        if let Err(error) = result.ok_or(ClientError::DiscoveryTimedOut)?
            && let Some(UpstreamError::Undiscovered(_) | UpstreamError::Empty) = error.find()
        {
            return Err(error);
        }
        Ok(self.is_sharded())
    }

    /// Whether the keys are on several servers.
    pub(super) fn is_distributed(&self) -> bool {
        self.cluster().is_some() || self.is_sharded()
    }

    /// Rejects `keys` that may be on different shards. A cluster checks that itself.
    pub(super) fn check_same_shard<'a>(&self, keys: impl Iterator<Item = &'a [u8]>) -> Result<()> {
        let mut tags = keys.map(hash_tag);
        if self.is_sharded()
            && let Some(first) = tags.next()
            && tags.any(|tag| tag != first)
        {
            return Err(ClientError::CrossShard.into());
        }
        Ok(())
    }

    /// Runs `work` under the caller's deadline, or else until `started + block_timeout + timeout`.
    pub(super) async fn with_timeout<T>(
        &self,
        started: Instant,
        block_timeout: Option<Duration>,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        if deadline::current().is_some() {
            return work.await;
        }
        let (setting, limit) = ("timeout", self.pool.settings().timeout);
        let deadline = started + block_timeout.unwrap_or_default().min(MAX_BLOCK_TIMEOUT) + limit;
        let result = deadline::with_deadline(Some(deadline), work).await;
        result.map_err(|error| {
            replace_deadline_cause(Fault::TimedOut { setting, limit }.into(), error)
        })
    }

    /// Pins a connection to the server of `key`.
    pub(super) async fn pin(&self, key: &[u8]) -> Result<PinnedConnection> {
        let Some(topology) = &self.topology else {
            return PinnedConnection::open(&self.pool, key).await;
        };
        let node = &topology.find_owner(key).await?;
        match (NodeRef { topology, node }).pin(&self.pool).await {
            Err(error) => {
                let node = &topology.find_successor(key, node).await.ok_or(error)?;
                NodeRef { topology, node }.pin(&self.pool).await
            }
            connection => connection,
        }
    }

    /// Sends `batch` to the server of its first key, and returns its replies.
    pub(super) async fn send(&self, batch: Batch<'_>) -> Result<Vec<Value>> {
        self.check_same_shard(batch.keys())?;
        self.send_by_key(batch.routing_key(), batch).await
    }

    pub(super) async fn send_by_key(&self, key: &[u8], batch: Batch<'_>) -> Result<Vec<Value>> {
        if let Some(topology) = &self.topology {
            return self.send_with_redirects(topology, key, batch).await;
        }
        let mut encoded = batch.encode(false);
        encoded.routing_key = key.into();
        send_encoded(&self.pool, encoded).await
    }

    async fn send_with_redirects(
        &self,
        topology: &Arc<Topology>,
        key: &[u8],
        batch: Batch<'_>,
    ) -> Result<Vec<Value>> {
        let mut node = topology.find_owner(key).await?;
        let (mut is_asking, mut may_have_run, mut attempt_count) = (false, false, 0);
        loop {
            attempt_count += 1;
            let target = NodeRef {
                topology,
                node: &node,
            };
            let mut replies = match target.send(&self.pool, batch.encode(is_asking)).await {
                Ok(replies) => replies,
                Err(mut error) => {
                    if may_have_run {
                        error = set_delivery(Delivery::MayHaveRun, error);
                    }
                    may_have_run = error
                        .find::<CommError>()
                        .is_none_or(|details| details.delivery != Delivery::NotSent);
                    if may_have_run && !batch.is_idempotent() || attempt_count > MAX_REDIRECTS {
                        topology.request_refresh();
                        return Err(error);
                    }
                    node = topology.find_successor(key, &node).await.ok_or(error)?;
                    is_asking = false;
                    continue;
                }
            };
            replies.drain(..usize::from(is_asking));
            batch.check_atomic(&replies)?;
            let redirect = replies
                .iter()
                .find_map(|reply| Redirect::parse(reply, &node));
            let Some(redirect) = redirect.filter(|_| attempt_count <= MAX_REDIRECTS) else {
                return Ok(replies);
            };
            if batch.shape == Shape::Pipeline {
                return self
                    .resend_redirected(target, batch, replies)
                    .await
                    .map_err(mark_partly_run);
            }
            is_asking = matches!(redirect, Redirect::Ask(_));
            node = match redirect {
                Redirect::Ask(address) => topology.find_member(&address).await?,
                Redirect::Moved(address) => {
                    topology.request_refresh();
                    topology.find_member(&address).await?
                }
                Redirect::TryAgain => {
                    let delay = TRY_AGAIN_DELAY * (1 << attempt_count);
                    if deadline::current()
                        .is_some_and(|deadline| deadline <= Instant::now() + delay)
                    {
                        return Ok(replies);
                    }
                    sleep(delay).await;
                    topology.find_owner(key).await?
                }
                Redirect::StaleMap => match topology.find_successor(key, &node).await {
                    Some(successor) => successor,
                    None => return Ok(replies),
                },
            };
        }
    }

    /// Resends, in order, the commands of a pipeline that `sender` redirected. A command keeps its
    /// redirect as its reply if a later command has already used one of its keys.
    async fn resend_redirected(
        &self,
        sender: NodeRef<'_>,
        batch: Batch<'_>,
        mut replies: Vec<Value>,
    ) -> Result<Vec<Value>> {
        let parse_redirect = |reply: &Value| Redirect::parse(reply, sender.node);
        // A resent command would lack the connection state from the other commands.
        if batch.is_indivisible() {
            sender.topology.request_refresh();
            return Ok(replies);
        }
        let mut last_use = HashMap::new();
        for (index, reply) in replies.iter().enumerate() {
            if parse_redirect(reply).is_none() {
                last_use.extend(batch.entries[index].keys().zip(std::iter::repeat(index)));
            }
        }
        for (index, reply) in replies.iter_mut().enumerate() {
            let Some(redirect) = parse_redirect(reply) else {
                continue;
            };
            let single = Batch {
                entries: &batch.entries[index..=index],
                shape: Shape::Single,
            };
            if single.keys().any(|key| last_use.get(key) > Some(&index)) {
                sender.topology.request_refresh();
                continue;
            }
            *reply = single.build_reply(self.send_boxed(single).await?)?;
            // Each remaining command would wait for a refresh with the same result.
            if matches!(redirect, Redirect::StaleMap) && parse_redirect(reply).is_some() {
                break;
            }
        }
        Ok(replies)
    }

    /// Erases the type of the recursive future.
    fn send_boxed<'a>(
        &'a self,
        batch: Batch<'a>,
    ) -> Pin<Box<dyn Future<Output = Result<Vec<Value>>> + Send + 'a>> {
        Box::pin(self.send(batch))
    }
}
