//! The topics, partition queues and buffer memory of a producer, which one mutex protects.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use wf_comm::{Delivery, Error, ErrorKind, Result};
use wf_poller::raw::sync::wake;
use wf_poller::raw::{Latch, ShutdownGuard};
use wf_poller::{Instant, RuntimeError};

use super::queue::{Batch, Memory, Queue};
use super::receipt::{BatchResult, Pending, Receipt};
use super::settings::ProducerSettings;
use crate::batch::SequenceId;
use crate::error::{invalid, is_transient};
use crate::topics::validate_topic_name;
use crate::wait::Backoff;
use crate::{Client, Code, KafkaError, Metadata, Partition, Record, partition_for};

const MAX_TOPICS: usize = 10_000;
/// How long to wait for an unknown topic, because automatic creation is asynchronous.
const TOPIC_CREATION_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) struct State {
    pub(super) topics: foldhash::HashMap<Arc<str>, Topic>,
    /// The interval at which a topic's metadata is refreshed, or the topic is dropped if unused.
    refresh_interval: Duration,
    pub(super) memory: Memory,
    /// The initial sequence id for a partition that starts or restarts its sequence.
    pub(super) producer_id: Option<SequenceId>,
    pub(super) producer_id_request: SingleFlight,
    pub(super) metadata_request: SingleFlight,
    /// The first delivery error since the last flush.
    pub(super) failure: Option<Error>,
    pub(super) is_closed: bool,
    /// Delays a graceful shutdown while batches are pending.
    pub(super) shutdown_guard: Option<ShutdownGuard>,
    pub(super) sender: Option<Waker>,
    /// The first caller that is waiting for buffer memory.
    pub(super) memory_waiter: Option<Waker>,
}

/// Allows one request of a kind at a time, with backoff after failures.
#[derive(Default)]
pub(super) struct SingleFlight {
    pub(super) not_before: Option<Instant>,
    backoff: Backoff,
}

impl SingleFlight {
    /// Returns whether the request may start now, and if so marks it in flight. Otherwise lowers
    /// `next` to the time when it may.
    pub(super) fn try_start(&mut self, now: Instant, next: &mut Instant) -> bool {
        let start = self.not_before.unwrap_or(now);
        if start <= now {
            self.not_before = Some(Instant::NEVER);
        } else {
            *next = start.min(*next);
        }
        start <= now
    }

    pub(super) fn finish(&mut self, succeeded: bool) {
        if succeeded {
            *self = Self::default();
        } else {
            self.not_before = Some(self.backoff.record_failure());
        }
    }
}

pub(super) struct Topic {
    /// Empty until the first metadata lookup has succeeded.
    pub(super) queues: Vec<Queue>,
    /// The partition count. A recreated topic may have fewer partitions than `queues`.
    count: usize,
    pub(super) refresh_at: Instant,
    /// Whether it has received a record since its last refresh.
    pub(super) is_used: bool,
    metadata_ready: Arc<Latch<Result<()>>>,
    created_at: Instant,
    last_error: Option<Error>,
    /// The partition that currently receives records without a key.
    sticky_partition: usize,
}

pub(super) enum Appended {
    /// The record was appended. The flag is set if that closed a full batch.
    Done(Pending, bool),
    UnknownTopic,
    NoMemory,
}

impl State {
    pub(super) fn new(settings: &ProducerSettings) -> Self {
        Self {
            topics: Default::default(),
            refresh_interval: settings.topic_refresh,
            memory: Memory::new(settings),
            producer_id: None,
            producer_id_request: SingleFlight::default(),
            metadata_request: SingleFlight::default(),
            failure: None,
            is_closed: false,
            shutdown_guard: None,
            sender: None,
            memory_waiter: None,
        }
    }

    #[inline]
    pub(super) fn append(
        &mut self,
        client: &Client,
        settings: &ProducerSettings,
        record: &Record<'_>,
        record_size: usize,
        time: i64,
    ) -> Result<Appended> {
        if self.is_closed {
            return Err(KafkaError::Closed.into());
        }
        let topic = self.topics.get_mut(record.topic);
        let Some(topic) = topic.filter(|topic| !topic.queues.is_empty()) else {
            return Ok(Appended::UnknownTopic);
        };
        let (queue, closed_batch) =
            topic.select_queue(record, record_size, settings.batch_bytes)?;
        if !queue.has_space(record_size, settings.batch_bytes) {
            let mut batch = Batch::new(settings);
            if !self
                .memory
                .allocate(&mut batch, record_size, queue.batches.back())
            {
                return Ok(Appended::NoMemory);
            }
            if let Some(full) = queue.batches.back_mut() {
                full.is_open = false;
            }
            queue.batches.push_back(batch);
            self.shutdown_guard
                .get_or_insert_with(|| client.runtime().acquire_shutdown_guard());
            wake(self.sender.take());
        }
        let batch = queue.batches.back_mut().expect("a batch is open");
        if !self.memory.reserve(batch, record_size) {
            return Ok(Appended::NoMemory);
        }
        let index = batch.builder.push(record, time);
        let result_latch = batch.result_latch.clone().wait_owned();
        if closed_batch {
            wake(self.sender.take());
        }
        Ok(Appended::Done(
            Pending {
                result_latch,
                index,
            },
            closed_batch,
        ))
    }

    /// Registers the topic `name`. Returns a latch to wait on, unless its partitions are known.
    pub(super) fn register_topic(&mut self, name: &str) -> Result<Option<Arc<Latch<Result<()>>>>> {
        if self.is_closed {
            return Err(KafkaError::Closed.into());
        } else if let Some(topic) = self.topics.get_mut(name) {
            topic.is_used = true;
            return Ok(topic
                .queues
                .is_empty()
                .then(|| topic.metadata_ready.clone()));
        } else if self.topics.len() >= MAX_TOPICS {
            let error = "a producer writes to at most 10,000 topics at a time";
            return Err(Error::new(ErrorKind::Overloaded, error));
        }
        validate_topic_name(name)?;
        let (now, metadata_ready) = (Instant::now(), Arc::new(Latch::default()));
        let topic = Topic {
            queues: Vec::new(),
            count: 0,
            refresh_at: now,
            is_used: true,
            metadata_ready: metadata_ready.clone(),
            created_at: now,
            last_error: None,
            sticky_partition: fastrand::usize(..1 << 20),
        };
        self.topics.insert(name.into(), topic);
        wake(self.sender.take());
        Ok(Some(metadata_ready))
    }

    pub(super) fn get_lookup_error(&self, name: &str) -> Option<Error> {
        self.topics.get(name)?.last_error.clone()
    }

    /// Applies a metadata lookup to the topic `name`. Returns whether no further lookup is needed.
    pub(super) fn apply_metadata(&mut self, name: &Arc<str>, metadata: &Result<Metadata>) -> bool {
        let Some(mut topic) = self.topics.remove(name) else {
            return true;
        };
        let metadata = metadata.as_ref().map_err(Error::clone);
        let count = metadata
            .clone()
            .and_then(|metadata| Ok(metadata.get_partitions(name)?.len()));
        let new_indices = topic.queues.len()..*count.as_ref().unwrap_or(&0);
        let queues =
            new_indices.map(|index| Queue::new(Partition::new(name.clone(), index as i32)));
        topic.queues.extend(queues);
        if let Ok(count @ 1..) = count {
            topic.count = count;
        }
        if topic.queues.is_empty() {
            let error = count.err();
            let error = error.unwrap_or_else(|| invalid(&**name, "has no partitions"));
            let may_be_created = matches!(
                KafkaError::code_of(&error),
                Some(Code::UnknownTopicOrPartition | Code::LeaderNotAvailable)
            );
            if may_be_created && topic.created_at.elapsed() < TOPIC_CREATION_TIMEOUT {
                topic.last_error = Some(error);
                self.topics.insert(name.clone(), topic);
            } else {
                topic.metadata_ready.set(Err(error));
            }
            return false;
        }
        let mut succeeded = true;
        for queue in &mut topic.queues {
            match metadata
                .clone()
                .and_then(|metadata| metadata.get_leader(&queue.partition))
            {
                Ok(leader) => queue.leader = Some(leader),
                Err(_) if queue.leader.is_some() => {}
                Err(error) if is_transient(&error) => {
                    succeeded &= queue.batches.is_empty();
                    queue.last_error = Some(error);
                }
                Err(error) => self.fail_queue(queue, &error),
            }
        }
        if topic.refresh_at <= Instant::now() {
            topic.refresh_at = Instant::now() + self.refresh_interval;
            topic.is_used = topic.created_at.elapsed() < self.refresh_interval;
        }
        topic.metadata_ready.set(Ok(()));
        self.topics.insert(name.clone(), topic);
        succeeded
    }

    /// Makes every batch due now, and returns the pending batch results.
    pub(super) fn expire_linger(&mut self) -> Vec<BatchResult> {
        let (now, mut result_latches) = (Instant::now(), Vec::new());
        for queue in self.topics.values_mut().flat_map(|topic| &mut topic.queues) {
            result_latches.extend(queue.in_flight.clone());
            for batch in &mut queue.batches {
                batch.linger_until = batch.linger_until.min(now);
                result_latches.push(batch.result_latch.clone());
            }
        }
        wake(self.sender.take());
        result_latches
    }

    pub(super) fn close(&mut self) {
        self.is_closed = true;
        self.expire_linger();
        wake(self.memory_waiter.take());
        for topic in self.topics.values() {
            topic.metadata_ready.set(Err(KafkaError::Closed.into()));
        }
    }

    /// Closes the producer and fails every batch, because the sender cannot continue.
    pub(super) fn abort(&mut self, settings: &ProducerSettings) {
        self.close();
        let drop_error = (!self.memory.is_unused()).then(|| RuntimeError::Dropped.into());
        *self = Self {
            is_closed: true,
            failure: self.failure.take().or(drop_error),
            ..Self::new(settings)
        };
    }

    pub(super) fn fail_queue(&mut self, queue: &mut Queue, error: &Error) {
        while let Some(batch) = queue.batches.pop_front() {
            self.finish(queue, batch, Err(error.clone()));
        }
    }

    /// Completes `batch`, the oldest of `queue`, with a base offset or an error.
    pub(super) fn finish(&mut self, queue: &mut Queue, mut batch: Batch, result: Result<i64>) {
        if batch.sealed.is_some() {
            // After a failure, only the broker knows the next sequence number.
            let sequence_id = queue.sequence_id.filter(|_| result.is_ok());
            queue.sequence_id =
                sequence_id.map(|sequence_id| sequence_id.advance(batch.builder.count));
        }
        let partition = queue.partition.index;
        let result = result.map(|offset| Receipt { partition, offset });
        let result = result.map_err(|cause| {
            let error = Error::from(KafkaError::Undelivered {
                partition: queue.partition.clone(),
                delivery: if batch.may_be_written {
                    Delivery::MayHaveRun
                } else {
                    Delivery::NotSent
                },
                cause,
            });
            tracing::warn!(records = batch.builder.count, %error);
            self.failure.get_or_insert_with(|| error.clone());
            error
        });
        self.memory.release(&mut batch);
        batch.result_latch.set(result);
        wake(self.memory_waiter.take());
    }
}

impl Topic {
    /// Returns the queue for `record`, and whether a full batch was closed.
    #[inline]
    fn select_queue(
        &mut self,
        record: &Record<'_>,
        record_size: usize,
        limit: usize,
    ) -> Result<(&mut Queue, bool)> {
        self.is_used = true;
        let count = self.count;
        let index = match (record.partition, record.key) {
            (Some(index), _) => index as usize,
            (None, Some(key)) => partition_for(key, count as u32) as usize,
            (None, None) if self.sticky_partition < count => self.sticky_partition,
            (None, None) => self.sticky_partition % count,
        };
        let Some(queue) = self.queues[..count].get_mut(index) else {
            let subject = format!(
                "partition {} of {} ({count} in all)",
                index as i32, record.topic
            );
            return Err(invalid(subject, "does not exist"));
        };
        if queue.has_space(record_size, limit) {
            return Ok((&mut self.queues[index], false));
        }
        let close = |batch: &mut Batch| std::mem::take(&mut batch.is_open);
        let closed_batch = queue.batches.back_mut().is_some_and(close);
        if record.partition.is_some() || record.key.is_some() {
            return Ok((&mut self.queues[index], closed_batch));
        }
        // The next partition in rotation that has a leader and the smallest backlog.
        let backlog = |&index: &usize| {
            let queue = &self.queues[index];
            let closed = queue.batches.iter().take(4).filter(|batch| !batch.is_open);
            (queue.leader.is_none(), closed.count())
        };
        let rotation = (1..=count).map(|step| (index + step) % count);
        self.sticky_partition = rotation.min_by_key(backlog).unwrap_or(index);
        Ok((&mut self.queues[self.sticky_partition], closed_batch))
    }
}
