//! The task that owns a subscription's connections and topics, and resubscribes after a failure.
//!
//! A cluster broadcasts published messages, so one connection receives them all. Keyspace
//! notifications are not broadcast, so topics that may match them are subscribed on every primary.

use std::collections::BTreeSet;
use std::sync::Arc;

use wf_comm::Result;
use wf_comm::stream::{Receiver, Sender};
use wf_poller::raw::{oneshot, run_until_cancelled};
use wf_poller::sleep;

use super::error::ClientError;
use super::node_call::{NodeRef, PinnedConnection};
use super::request::EncodedBatch;
use super::router::Router;
use super::sentinel::RESUBSCRIBE_BACKOFF;
use super::sink::{Event, GapState, MessageSink, SinkGroup, SinkRole};
use super::slot_map::{Node, SlotMap};
use super::topic::{Action, Topic};
use crate::{Command, ServerError, Value};

pub(super) struct TopicChange {
    pub(super) topics: Vec<Topic>,
    pub(super) action: Action,
    pub(super) result: oneshot::Sender<Result<()>>,
}

pub(super) struct SubscriptionTask {
    pub(super) router: Arc<Router>,
    pub(super) topics: BTreeSet<Topic>,
    pub(super) events: Sender<Event>,
}

/// The connections of a subscription. If one fails, all are replaced.
pub(super) struct Connections {
    main: PinnedConnection,
    /// The connections to the other primaries, for keyspace notifications.
    others: Vec<PinnedConnection>,
    /// The primaries that `main` and `others` cover, once a topic needs them all.
    primaries: Option<Vec<Arc<Node>>>,
    group: Arc<SinkGroup>,
}

impl Connections {
    /// Completes when a connection closes, or no longer reaches the right server.
    async fn wait_for_failure(&self) {
        let topology_change = async {
            match (self.main.node(), &self.primaries) {
                (None, _) => std::future::pending().await,
                (Some(NodeRef { topology, node }), None) => topology.wait_for_eviction(node).await,
                (Some(NodeRef { topology, .. }), Some(covered)) => {
                    let has_changed = |map: &SlotMap| {
                        let current = map.list_primaries();
                        current.len() != covered.len()
                            || current.iter().any(|node| !covered.contains(node))
                    };
                    topology.wait_until(has_changed).await;
                }
            }
        };
        run_until_cancelled(topology_change, self.group.disconnected.wait()).await;
    }
}

impl SubscriptionTask {
    /// Rejects keyspace topics on a sharded upstream, where one shard would send only its own.
    pub(super) fn check_topics<'a>(
        &self,
        topics: impl IntoIterator<Item = &'a Topic>,
    ) -> Result<()> {
        if self.router.backend.is_sharded() && topics.into_iter().any(Topic::targets_keyspace) {
            let command = "a subscription to keyspace notifications".into();
            let alternative = "subscribe to each shard with its own client";
            return Err(ClientError::NeedsAllServers {
                command,
                alternative,
            }
            .into());
        }
        Ok(())
    }

    /// Opens the connections and subscribes to all topics.
    pub(super) async fn connect(&self, gap: GapState) -> Result<Connections> {
        let mut connections = Connections {
            main: self.router.backend.pin(b"").await?,
            others: Vec::new(),
            primaries: None,
            group: SinkGroup::new(gap),
        };
        if self.topics.iter().any(Topic::may_match_keyspace) {
            self.connect_to_other_primaries(&mut connections).await?;
        }
        self.subscribe(&mut connections.main, &connections.group, SinkRole::Main)
            .await?;
        Ok(connections)
    }

    async fn connect_to_other_primaries(&self, connections: &mut Connections) -> Result<()> {
        let backend = &self.router.backend;
        let (Some(topology), Some(main), None) = (
            backend.cluster(),
            connections.main.node(),
            &connections.primaries,
        ) else {
            return Ok(());
        };
        let primaries = topology.fetch_map().await?.list_primaries();
        // A replica would repeat the notifications of its primary.
        if !primaries.contains(main.node) {
            return Err(ClientError::NotPrimary.into());
        }
        for node in &primaries {
            if node != main.node {
                let mut connection = NodeRef { topology, node }.pin(&backend.pool).await?;
                self.subscribe(&mut connection, &connections.group, SinkRole::KeyspaceOnly)
                    .await?;
                connections.others.push(connection);
            }
        }
        connections.primaries = Some(primaries);
        Ok(())
    }

    /// Attaches a sink to a new `connection`, and subscribes to the topics for its `role`.
    async fn subscribe(
        &self,
        connection: &mut PinnedConnection,
        group: &Arc<SinkGroup>,
        role: SinkRole,
    ) -> Result<()> {
        let mut batch = encode_commands(&self.topics, Action::Subscribe, role);
        batch.sink = Some(MessageSink::new(self.events.clone(), group.clone(), role));
        Ok(Value::Array(connection.send(batch).await?).to()?)
    }

    pub(super) async fn run(
        mut self,
        mut connections: Connections,
        mut changes: Receiver<TopicChange>,
    ) {
        // A change that was in progress when a connection failed.
        let mut interrupted_change = None;
        loop {
            let change = match interrupted_change.take() {
                Some(change) => Some(change),
                None => {
                    run_until_cancelled(
                        connections.wait_for_failure(),
                        receive_change(&mut changes),
                    )
                    .await
                }
            };
            if let Some(change) = change {
                match self.apply_change(&mut connections, &change).await {
                    Ok(result) => {
                        change.result.send(result);
                        continue;
                    }
                    Err(_) => interrupted_change = Some(change),
                }
            }
            drop(connections);
            connections = match self.reconnect().await {
                Ok(connections) => connections,
                Err(error) => return self.events.fail(error),
            };
        }
    }

    /// The outer error is a connection's failure, and the inner one the rejection of a topic.
    async fn apply_change(
        &mut self,
        connections: &mut Connections,
        change: &TopicChange,
    ) -> Result<Result<()>> {
        let TopicChange { topics, action, .. } = change;
        if *action == Action::Subscribe {
            if let Err(error) = self.check_topics(topics) {
                return Ok(Err(error));
            }
            if topics.iter().any(Topic::may_match_keyspace) {
                self.connect_to_other_primaries(connections).await?;
            }
        }
        let mut result = Ok(());
        for connection in &mut connections.others {
            let replies = connection
                .send(encode_commands(topics, *action, SinkRole::KeyspaceOnly))
                .await?;
            result = result.and(Value::Array(replies).to::<()>().map_err(Into::into));
        }
        let replies = connections
            .main
            .send(encode_commands(topics, *action, SinkRole::Main))
            .await?;
        for (topic, reply) in topics.iter().zip(replies) {
            match (reply, action) {
                (Value::Error(error), _) => result = Err(error.into()),
                (_, Action::Subscribe) => _ = self.topics.insert(topic.clone()),
                (_, Action::Unsubscribe) => _ = self.topics.remove(topic),
            }
        }
        Ok(result)
    }

    /// Retries until it has resubscribed, or the server rejects the credentials or a topic.
    async fn reconnect(&self) -> Result<Connections> {
        let mut failure_count = 0u32;
        loop {
            failure_count = failure_count.saturating_add(1);
            sleep(RESUBSCRIBE_BACKOFF.compute_jittered_delay(failure_count)).await;
            // Otherwise each new connection would overrun the full queue again.
            std::future::poll_fn(|cx| self.events.poll_ready(cx)).await;
            let error = match self.connect(GapState::Unreported).await {
                Ok(connections) => return Ok(connections),
                Err(error) => error,
            };
            if matches!(
                error.find().map(ServerError::code),
                Some("NOAUTH" | "NOPERM" | "WRONGPASS")
            ) {
                return Err(error);
            }
            tracing::debug!(%error, "failed to resubscribe; retrying");
        }
    }
}

/// Never completes once every `Topics` handle has been dropped.
async fn receive_change(changes: &mut Receiver<TopicChange>) -> TopicChange {
    match changes.next().await {
        Ok(Some(change)) => change,
        _ => std::future::pending().await,
    }
}

/// Encodes one command for each of `topics` that concerns `role`, or PING if there is none.
fn encode_commands<'a>(
    topics: impl IntoIterator<Item = &'a Topic>,
    action: Action,
    role: SinkRole,
) -> EncodedBatch {
    let topics = topics
        .into_iter()
        .filter(|topic| role == SinkRole::Main || topic.may_match_keyspace());
    let mut commands: Vec<_> = topics.map(|topic| topic.build_command(action)).collect();
    if commands.is_empty() {
        commands.push(Command::new("PING"));
    }
    EncodedBatch::new(&commands)
}
