//! Group membership with the classic protocol: join, sync, heartbeat, and rejoin.
//!
//! Rebalances are eager: the member stops reading, commits, and revokes all of its partitions
//! before it rejoins.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::{Buf, Bytes};
use kafka_protocol::messages::consumer_protocol_assignment::TopicPartition;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, StrBytes};
use wf_comm::Result;
use wf_poller::raw::run_until_cancelled;
use wf_poller::{Instant, deadline, sleep, sleep_until};

use super::shared::Shared;
use super::state::{ERROR_RETRY_DELAY, FailureState};
use crate::connection::{decode, to_millis, to_protocol_string};
use crate::error::{check_code, is_rebalance, is_transient, malformed};
use crate::metadata::BrokerAddress;
use crate::wait::Backoff;
use crate::{Code, KafkaError, Partition};

/// The interval at which a rebalance checks whether the current record has been processed.
const REVOKE_POLL_INTERVAL: Duration = Duration::from_millis(2);
/// The number of consecutive `INVALID_REQUEST` responses to a join before one is reported.
const MAX_INVALID_JOINS: u32 = 5;

/// The number of partitions in each topic.
type PartitionCounts = BTreeMap<String, usize>;

pub(super) struct Member<'a> {
    shared: &'a Shared,
    group: &'a str,
    topics: Vec<String>,
    /// Empty until the coordinator has assigned one.
    id: StrBytes,
    /// The last time that the application requested a record or was waiting for one.
    last_active: Instant,
}

impl<'a> Member<'a> {
    pub(super) fn new(shared: &'a Shared, group: &'a str, topics: Vec<String>) -> Self {
        Self {
            shared,
            group,
            topics,
            id: StrBytes::default(),
            last_active: Instant::now(),
        }
    }

    /// Maintains the membership until it is dropped.
    pub(super) async fn run(&mut self) {
        let (shared, mut failure_state) = (self.shared, FailureState::default());
        let (mut backoff, mut invalid_join_count) = (Backoff::default(), 0);
        loop {
            while self.is_stalled() {
                if !self.id.is_empty() {
                    tracing::warn!(self.group, "leaving the group after `processing_timeout`");
                    self.leave().await;
                }
                sleep(shared.settings.heartbeat).await;
            }
            let (group, this) = (self.group, &mut *self);
            match shared.with_coordinator(group, |peer| this.join(peer)).await {
                Ok((generation, partition_counts)) => {
                    failure_state = FailureState::default();
                    backoff = Backoff::default();
                    invalid_join_count = 0;
                    run_until_cancelled(
                        wait_for_partition_change(shared, partition_counts),
                        self.send_heartbeats(generation),
                    )
                    .await;
                    self.revoke().await;
                }
                Err(error) if is_rebalance(&error) => {
                    if KafkaError::code_of(&error) == Some(Code::UnknownMemberId) {
                        self.id = StrBytes::default();
                    }
                    sleep_until(backoff.record_failure()).await;
                }
                // Some coordinators return this code when a follower syncs after its leader.
                Err(error)
                    if KafkaError::code_of(&error) == Some(Code::InvalidRequest)
                        && invalid_join_count < MAX_INVALID_JOINS =>
                {
                    invalid_join_count += 1;
                    sleep_until(backoff.record_failure()).await;
                }
                Err(error) => match failure_state.record_failure(&error, shared.client.timeout()) {
                    Some(retry_at) => sleep_until(retry_at).await,
                    None => {
                        shared.state.lock().report_group_error(error);
                        sleep(ERROR_RETRY_DELAY).await;
                    }
                },
            }
        }
    }

    /// Joins the group and starts reading the assignment. Returns the generation and, for the
    /// leader, the partition counts that it assigned from.
    async fn join(&mut self, coordinator: BrokerAddress) -> Result<(i32, PartitionCounts)> {
        let (shared, group) = (self.shared, self.group);
        let (client, settings) = (&shared.client, &shared.settings);
        let topics = self
            .topics
            .iter()
            .map(|topic| to_protocol_string(topic))
            .collect();
        let subscription =
            encode_group_message(ConsumerProtocolSubscription::default().with_topics(topics))?;
        let protocols = settings.assignors.iter().map(|assignor| {
            JoinGroupRequestProtocol::default()
                .with_name(to_protocol_string(assignor.name()))
                .with_metadata(subscription.clone())
        });
        let request = JoinGroupRequest::default()
            .with_group_id(to_protocol_string(group))
            .with_session_timeout_ms(to_millis(settings.session_timeout))
            .with_rebalance_timeout_ms(to_millis(settings.processing_timeout))
            .with_member_id(self.id.clone())
            .with_protocol_type(to_protocol_string("consumer"))
            .with_protocols(protocols.collect());
        // The coordinator responds when the slowest member has joined or timed out.
        let join_timeout = settings.processing_timeout.max(settings.session_timeout);
        let expires_at = Some(Instant::now() + join_timeout + client.timeout());
        let mut join_response =
            deadline::with_deadline(expires_at, client.send_request(&coordinator, request)).await?;
        if !join_response.member_id.is_empty() {
            // A copy, so that the response buffer can be freed.
            self.id = to_protocol_string(&join_response.member_id);
        }
        let operation = || format!("joining the group {group} at {coordinator}");
        check_code(join_response.error_code, operation)?;

        let (mut assignments, mut partition_counts) = (Vec::new(), PartitionCounts::new());
        if join_response.leader == join_response.member_id {
            (assignments, partition_counts) =
                compute_assignments(shared, &mut join_response).await?;
        }
        let request = SyncGroupRequest::default()
            .with_group_id(to_protocol_string(group))
            .with_generation_id(join_response.generation_id)
            .with_member_id(self.id.clone())
            .with_assignments(assignments);
        let sync_response =
            deadline::with_deadline(expires_at, client.send_request(&coordinator, request)).await?;
        check_code(sync_response.error_code, operation)?;
        let assigned = if sync_response.assignment.is_empty() {
            ConsumerProtocolAssignment::default()
        } else {
            decode_group_message("assignment", sync_response.assignment)?
        };

        let mut state = shared.state.lock();
        state.member = Some((join_response.generation_id, self.id.clone()));
        for topic in assigned.assigned_partitions {
            let name: std::sync::Arc<str> = topic.topic.as_str().into();
            for index in topic.partitions {
                state.reset_slot(Partition::new(name.clone(), index), None);
            }
        }
        tracing::info!(group, partitions = state.slots.len(), "joined the group");
        Ok((join_response.generation_id, partition_counts))
    }

    /// Sends heartbeats until the member must revoke its partitions.
    async fn send_heartbeats(&mut self, generation: i32) {
        let (shared, group) = (self.shared, self.group);
        let (interval, session_timeout) =
            (shared.settings.heartbeat, shared.settings.session_timeout);
        let request = &HeartbeatRequest::default()
            .with_group_id(to_protocol_string(group))
            .with_generation_id(generation)
            .with_member_id(self.id.clone());
        let send = |coordinator: BrokerAddress| async move {
            let response = shared
                .client
                .send_request(&coordinator, request.clone())
                .await?;
            check_code(response.error_code, || format!("a heartbeat for {group}"))
        };
        let mut last_heartbeat_at = Instant::now();
        // After `session_timeout` without a successful heartbeat, its partitions may be reassigned.
        while last_heartbeat_at.elapsed() < session_timeout && !self.is_stalled() {
            sleep(interval).await;
            let sent_at = Instant::now();
            // If the coordinator is unresponsive, this leaves time to find the new one.
            let expires_at = Some(sent_at + session_timeout / 3);
            match deadline::with_deadline(expires_at, shared.with_coordinator(group, send)).await {
                Ok(()) => last_heartbeat_at = sent_at,
                Err(error) if is_transient(&error) => tracing::debug!(%error),
                Err(error) if is_rebalance(&error) => return,
                Err(error) => return shared.state.lock().report_group_error(error),
            }
        }
    }

    async fn revoke(&mut self) {
        let shared = self.shared;
        for slot in shared.state.lock().slots.values() {
            slot.cursor.invalidate();
        }
        // If the current record is processed soon, the partition's next owner does not repeat it.
        let expires_at = Instant::now() + shared.settings.heartbeat;
        while shared.is_processing.load(Relaxed) && Instant::now() < expires_at {
            sleep(REVOKE_POLL_INTERVAL).await;
        }
        shared.auto_commit().await;
        let mut state = shared.state.lock();
        state.clear();
        state.member = None;
    }

    fn is_stalled(&mut self) -> bool {
        let shared = self.shared;
        if shared.was_polled.swap(false, Relaxed) || shared.state.lock().reader.is_some() {
            self.last_active = Instant::now();
        }
        self.last_active.elapsed() >= shared.settings.processing_timeout
    }

    /// Notifies the coordinator, which would otherwise wait for `session_timeout`.
    pub(super) async fn leave(&mut self) {
        let (shared, group, id) = (self.shared, self.group, std::mem::take(&mut self.id));
        if id.is_empty() {
            return;
        }
        let request = LeaveGroupRequest::default()
            .with_group_id(to_protocol_string(group))
            .with_member_id(id);
        let leave = |coordinator: BrokerAddress| async move {
            let response = shared.client.send_request(&coordinator, request).await?;
            check_code(response.error_code, || format!("leaving the group {group}"))
        };
        if let Err(error) = shared.with_coordinator(group, leave).await {
            tracing::debug!(%error);
        }
    }
}

/// Computes the assignments, as the group's leader.
async fn compute_assignments(
    shared: &Shared,
    join_response: &mut JoinGroupResponse,
) -> Result<(Vec<SyncGroupRequestAssignment>, PartitionCounts)> {
    let name = join_response.protocol_name.as_deref().unwrap_or_default();
    let assignor = shared
        .settings
        .assignors
        .iter()
        .find(|assignor| assignor.name() == name);
    let create_unknown_assignor_error = || {
        malformed(
            "JoinGroup",
            format!("the assignor {name:?} was not offered"),
        )
    };
    let assignor = assignor.ok_or_else(create_unknown_assignor_error)?;
    join_response
        .members
        .sort_by(|a, b| a.member_id.cmp(&b.member_id));
    let mut subscriptions: Vec<Vec<String>> = Vec::new();
    for member in &join_response.members {
        let subscription: ConsumerProtocolSubscription =
            decode_group_message("subscription", member.metadata.clone())?;
        subscriptions.push(
            subscription
                .topics
                .iter()
                .map(StrBytes::to_string)
                .collect(),
        );
    }
    let topics = subscriptions
        .iter()
        .flatten()
        .map(|topic| (topic.clone(), 0));
    let partition_counts = fetch_partition_counts(shared, &topics.collect(), true).await?;

    let mut assignments = Vec::new();
    for (member, assigned) in join_response
        .members
        .iter()
        .zip(assignor.assign(&subscriptions, &partition_counts))
    {
        let topics = assigned.into_iter().map(|(topic, indices)| {
            TopicPartition::default()
                .with_topic(to_protocol_string(topic))
                .with_partitions(indices)
        });
        let assigned =
            ConsumerProtocolAssignment::default().with_assigned_partitions(topics.collect());
        let assignment = SyncGroupRequestAssignment::default()
            .with_member_id(member.member_id.clone())
            .with_assignment(encode_group_message(assigned)?);
        assignments.push(assignment);
    }
    Ok((assignments, partition_counts))
}

/// Returns the current partition counts of the topics in `previous_counts`. An unavailable topic
/// keeps its previous count, and its error is reported to the application if `should_report`.
async fn fetch_partition_counts(
    shared: &Shared,
    previous_counts: &PartitionCounts,
    should_report: bool,
) -> Result<PartitionCounts> {
    let names: Vec<_> = previous_counts.keys().collect();
    let metadata = shared.client.fetch_metadata(&names, false).await?;
    let mut partition_counts = previous_counts.clone();
    for (topic, count) in &mut partition_counts {
        match metadata.get_partitions(topic) {
            Ok(partitions) => *count = partitions.len(),
            Err(error) if should_report && !is_transient(&error) => {
                shared.state.lock().report_group_error(error)
            }
            Err(error) if should_report => tracing::warn!(%error, "the group waits for this topic"),
            Err(_) => {}
        }
    }
    Ok(partition_counts)
}

/// Completes when the topics' partition counts differ from `partition_counts`.
async fn wait_for_partition_change(shared: &Shared, partition_counts: PartitionCounts) {
    if partition_counts.is_empty() {
        return std::future::pending().await;
    }
    let has_missing_topic = partition_counts.values().any(|&count| count == 0);
    let interval = if has_missing_topic {
        shared.settings.heartbeat
    } else {
        shared.settings.topic_refresh
    };
    loop {
        sleep(interval).await;
        if fetch_partition_counts(shared, &partition_counts, false)
            .await
            .is_ok_and(|current_counts| current_counts != partition_counts)
        {
            return;
        }
    }
}

/// Encodes a subscription or an assignment in version 0, which every client supports.
fn encode_group_message(message: impl Encodable) -> Result<Bytes> {
    let mut bytes = vec![0, 0];
    let result = message.encode(&mut bytes, 0);
    result.map_err(|reason| malformed("group message", reason))?;
    Ok(bytes.into())
}

/// Decodes any version as version 0, since later versions only append fields.
fn decode_group_message<T: Decodable>(subject: &'static str, mut bytes: Bytes) -> Result<T> {
    bytes
        .try_get_i16()
        .map_err(|cause| malformed(subject, cause))?;
    decode(subject, bytes, 0)
}
