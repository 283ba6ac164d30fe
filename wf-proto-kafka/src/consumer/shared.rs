//! The state that a consumer's reader, fetcher and group member share, and offset commits.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use kafka_protocol::messages::OffsetCommitRequest;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use wf_comm::Result;
use wf_poller::raw::sync::Mutex;
use wf_poller::raw::{AsyncMutex, Latch, ShutdownGuard};

use super::settings::ConsumerSettings;
use super::state::State;
use crate::connection::to_protocol_string;
use crate::error::{check_code, invalid, is_rebalance, is_transient};
use crate::metadata::BrokerAddress;
use crate::topics::{PartitionResponses, group_by_topic};
use crate::{Client, KafkaError, Partition};

pub(super) struct Shared {
    pub(super) client: Client,
    pub(super) settings: ConsumerSettings,
    pub(super) group: Option<String>,
    pub(super) state: Mutex<State>,
    /// Serializes commits, so that an older offset never overwrites a newer one.
    pub(super) commit_lock: AsyncMutex,
    /// Whether the application is still processing the last returned record.
    pub(super) is_processing: AtomicBool,
    /// Set by every read, and cleared by the group member's liveness check.
    pub(super) was_polled: AtomicBool,
    /// Set on close. Its guard makes a graceful shutdown wait for the final commit.
    pub(super) closed: Latch<Arc<ShutdownGuard>>,
}

impl Shared {
    /// Commits `explicit_offsets`, or if that is `None`, the processed offset of each partition.
    pub(super) async fn commit(&self, explicit_offsets: Option<&[(Partition, i64)]>) -> Result<()> {
        let create_error = || invalid("a consumer without a group", "cannot commit");
        let group = self.group.as_deref().ok_or_else(create_error)?;
        let _guard = self.commit_lock.lock().await;
        // The generation and the partitions are read together, so that they match.
        let (member, cursors): (_, Vec<_>) = {
            let state = self.state.lock();
            let cursors = state.slots.values().map(|slot| slot.cursor.clone());
            (state.member.clone(), cursors.collect())
        };
        let mut offsets = Vec::new();
        for (partition, offset) in explicit_offsets.unwrap_or_default() {
            let search_result = cursors.binary_search_by(|cursor| cursor.partition.cmp(partition));
            let position = search_result.map_err(|_| KafkaError::NotAssigned(partition.clone()))?;
            crate::Position::Offset(*offset).validate()?;
            offsets.push((&cursors[position], *offset));
        }
        if explicit_offsets.is_none() {
            let processed_offsets = cursors
                .iter()
                .map(|entry| (entry, entry.processed.load(Relaxed)));
            offsets.extend(processed_offsets.filter(|(entry, position)| {
                *position >= 0 && *position != entry.committed.load(Relaxed)
            }));
        }
        if offsets.is_empty() {
            return Ok(());
        }

        let entries = offsets.iter().map(|(cursor, offset)| {
            let entry = OffsetCommitRequestPartition::default()
                .with_partition_index(cursor.partition.index)
                .with_committed_offset(*offset);
            (&cursor.partition, entry)
        });
        let topics = group_by_topic(entries, |name, entries| {
            OffsetCommitRequestTopic::default()
                .with_name(name)
                .with_partitions(entries)
        });
        let (generation, member) = member.unwrap_or((-1, Default::default()));
        let request = OffsetCommitRequest::default()
            .with_group_id(to_protocol_string(group))
            .with_generation_id_or_member_epoch(generation)
            .with_member_id(member)
            .with_topics(topics);
        let (request, offsets) = (&request, &offsets);
        let commit = |coordinator: BrokerAddress| async move {
            let topics = self
                .client
                .send_request(&coordinator, request.clone())
                .await?
                .topics;
            let topics = topics
                .into_iter()
                .map(|topic| (topic.name, topic.partitions));
            let responses =
                PartitionResponses::new("OffsetCommit", topics, |entry| entry.partition_index);
            for (cursor, offset) in offsets {
                let partition = &cursor.partition;
                let operation = || format!("committing {partition} for {group} at {coordinator}");
                check_code(responses.get(partition)?.error_code, operation)?;
                cursor.committed.store(*offset, Relaxed);
            }
            Ok(())
        };
        let attempt = || self.with_coordinator(group, commit);
        self.client.retry_transient(attempt).await
    }

    /// Runs `operation` against the group's coordinator. A transient error clears the cached
    /// coordinator.
    pub(super) async fn with_coordinator<T, F: Future<Output = Result<T>>>(
        &self,
        group: &str,
        operation: impl FnOnce(BrokerAddress) -> F,
    ) -> Result<T> {
        let cached = self.state.lock().coordinator.clone();
        let coordinator = match cached {
            Some(cached) => cached,
            None => self.client.find_coordinator(group).await?,
        };
        let result = operation(coordinator.clone()).await;
        let may_have_moved = result.as_ref().is_err_and(is_transient);
        self.state.lock().coordinator = (!may_have_moved).then_some(coordinator);
        result
    }

    /// Commits the processed offsets if `auto_commit` is set. A failure only causes records to be
    /// redelivered, so it is reported to the application only if it is permanent.
    pub(super) async fn auto_commit(&self) {
        if self.settings.auto_commit.is_some()
            && let Err(error) = self.commit(None).await
        {
            // A group with members rejects a non-member's commits with the same codes as a
            // rebalance.
            let is_member = self.state.lock().member.is_some();
            if is_transient(&error) || is_member && is_rebalance(&error) {
                tracing::warn!(%error, "offsets were not committed")
            } else {
                self.state.lock().report_group_error(error)
            }
        }
    }

    /// Commits at the `auto_commit` interval. It never returns.
    pub(super) async fn commit_periodically(&self) {
        let Some(interval) = self.settings.auto_commit else {
            return std::future::pending().await;
        };
        loop {
            wf_poller::sleep(interval).await;
            self.auto_commit().await;
        }
    }
}
