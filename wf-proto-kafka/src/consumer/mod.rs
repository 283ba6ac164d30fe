//! The consumer.
//!
//! A record counts as processed when the application requests the next one, commits or closes. Only
//! processed records are committed automatically, so a crash or a rebalance can redeliver a record
//! but cannot skip one.

mod assign;
mod chunk;
mod cursor;
mod fetcher;
mod group;
mod settings;
mod shared;
mod state;

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use futures_core::Stream;
use wf_comm::Result;
use wf_poller::raw::sync::set_waker;
use wf_poller::raw::{run_until_cancelled, run_until_deadline};
use wf_poller::{AbortOnDrop, Instant, RuntimeError, deadline};

pub use assign::Assignor;
pub use chunk::Message;
pub use settings::ConsumerSettings;

use crate::error::invalid;
use crate::topics::validate_topic_name;
use crate::{Client, KafkaError, Partition, Position};
use chunk::Chunk;
use group::Member;
use shared::Shared;
use state::{ERROR_RETRY_DELAY, Item, State};

/// The number of records returned before the consumer yields to other tasks.
const YIELD_INTERVAL: u32 = 256;

/// Reads records from partitions that are assigned by a group or listed explicitly.
///
/// It is a [`Stream`] that never ends. It remains usable after an error: the failed operation is
/// retried, never skipped. Dropping it commits the processed records, which exclude the last one
/// returned, and leaves the group in the background.
pub struct Consumer {
    shared: Arc<Shared>,
    /// The chunk being read. While `is_processing`, its last record is not processed yet.
    chunk: Option<Chunk>,
    is_processing: bool,
    records_since_yield: u32,
    background: Option<AbortOnDrop<Result<()>>>,
}

impl Consumer {
    /// Joins `group` and reads the partitions of `topics` that the group assigns.
    pub fn subscribe(
        client: &Client,
        group: &str,
        topics: &[&str],
        settings: ConsumerSettings,
    ) -> Result<Self> {
        if topics.is_empty() {
            return Err(invalid("the list of topics", "is empty"));
        }
        topics
            .iter()
            .try_for_each(|topic| validate_topic_name(topic))?;
        let topics = topics.iter().map(|&topic| topic.into()).collect();
        Self::start(client, Some(group), topics, State::default(), settings)
    }

    /// Reads `partitions` without coordinating with other consumers. With a `group`, it starts from
    /// that group's offsets and commits to them, but does not join it.
    pub fn assign(
        client: &Client,
        group: Option<&str>,
        partitions: impl IntoIterator<Item = Partition>,
        settings: ConsumerSettings,
    ) -> Result<Self> {
        let mut state = State::default();
        for partition in partitions {
            validate_topic_name(&partition.topic)?;
            if partition.index < 0 {
                return Err(invalid(
                    partition.to_string(),
                    "has a negative partition index",
                ));
            }
            state.reset_slot(partition, None);
        }
        if state.slots.is_empty() {
            return Err(invalid("the list of partitions", "is empty"));
        }
        Self::start(client, group, Vec::new(), state, settings)
    }

    fn start(
        client: &Client,
        group: Option<&str>,
        topics: Vec<String>,
        state: State,
        mut settings: ConsumerSettings,
    ) -> Result<Self> {
        settings.validate()?;
        if group.is_some_and(|group| group.is_empty() || group.len() > i16::MAX as usize) {
            return Err(invalid(
                "the group's name",
                "is empty, or over 32,767 bytes",
            ));
        }
        settings.auto_commit = settings.auto_commit.filter(|_| group.is_some());
        let shared = Arc::new(Shared {
            client: client.clone(),
            settings,
            group: group.map(Into::into),
            state: wf_poller::raw::sync::Mutex::new(state),
            commit_lock: Default::default(),
            is_processing: false.into(),
            was_polled: true.into(),
            closed: Default::default(),
        });
        Ok(Self {
            background: Some(
                client
                    .spawn(run_background(shared.clone(), topics))
                    .abort_on_drop(),
            ),
            shared,
            chunk: None,
            is_processing: false,
            records_since_yield: 0,
        })
    }

    /// Returns the next record, and marks the previous one as processed.
    ///
    /// It waits until a record is available or the inherited deadline expires. Dropping the future
    /// loses no record.
    pub async fn next(&mut self) -> Result<Message> {
        let next = poll_fn(|cx| self.poll_recv(cx));
        if deadline::current().is_none() {
            return next.await;
        }
        let (subject, last) = ("a record", None);
        let create_timeout_error = || Err(KafkaError::TimedOut { subject, last }.into());
        Box::pin(run_until_deadline(next))
            .await
            .unwrap_or_else(create_timeout_error)
    }

    /// Returns the partitions currently assigned. A group member has none during a rebalance.
    pub fn assignment(&self) -> Vec<Partition> {
        self.shared.state.lock().slots.keys().cloned().collect()
    }

    /// Continues reading `partition` from `position`. Later commits follow from there.
    pub fn seek(&mut self, partition: &Partition, position: Position) -> Result<()> {
        position.validate()?;
        let mut state = self.shared.state.lock();
        if !state
            .slots
            .get(partition)
            .is_some_and(|slot| slot.cursor.is_valid())
        {
            return Err(KafkaError::NotAssigned(partition.clone()).into());
        }
        state.reset_slot(partition.clone(), Some(position));
        self.chunk
            .take_if(|chunk| chunk.cursor.partition == *partition);
        Ok(())
    }

    /// Commits every record returned so far. It fails if the last record's partition was revoked
    /// first, in which case its new owner receives that record again.
    pub async fn commit(&mut self) -> Result<()> {
        let last = self
            .chunk
            .as_ref()
            .filter(|_| self.is_processing)
            .map(|chunk| {
                chunk.cursor.processed.store(chunk.next, Relaxed);
                (chunk.cursor.clone(), chunk.next)
            });
        self.shared.commit(None).await?;
        self.mark_processed();
        match last {
            Some((cursor, next)) if cursor.committed.load(Relaxed) != next => {
                Err(KafkaError::NotAssigned(cursor.partition.clone()).into())
            }
            _ => Ok(()),
        }
    }

    /// Commits the offset of the next record to process for each partition, for applications that
    /// process several records concurrently. [`auto_commit`](ConsumerSettings::auto_commit) must be
    /// `None`, because it would commit later offsets.
    pub async fn commit_offsets(&mut self, offsets: &[(Partition, i64)]) -> Result<()> {
        if self.shared.settings.auto_commit.is_some() {
            return Err(invalid("`commit_offsets`", "needs `auto_commit` to be off"));
        }
        self.shared.commit(Some(offsets)).await
    }

    /// Marks the last record as processed, commits unless
    /// [`auto_commit`](ConsumerSettings::auto_commit) is `None`, and leaves the group. If
    /// processing the last record failed, drop the consumer instead.
    pub async fn close(mut self) -> Result<()> {
        self.mark_processed();
        self.signal_close();
        let (subject, last) = ("the consumer to close", None);
        let Some(background) = &mut self.background else {
            return Err(RuntimeError::Dropped.into());
        };
        let closed = run_until_deadline(background).await;
        closed.ok_or(KafkaError::TimedOut { subject, last })??
    }

    fn signal_close(&self) {
        self.shared
            .closed
            .set(self.shared.client.runtime().acquire_shutdown_guard().into());
    }

    /// Marks the last returned record, if any, as processed.
    #[inline]
    fn mark_processed(&mut self) {
        if std::mem::take(&mut self.is_processing) {
            if let Some(chunk) = &self.chunk {
                chunk.cursor.processed.store(chunk.next, Relaxed);
            }
            self.shared.is_processing.store(false, Relaxed);
        }
    }

    #[inline]
    fn poll_recv(&mut self, cx: &mut Context<'_>) -> Poll<Result<Message>> {
        self.mark_processed();
        self.shared.was_polled.store(true, Relaxed);
        self.records_since_yield = (self.records_since_yield + 1) % YIELD_INTERVAL;
        if self.records_since_yield == 0 {
            // Heartbeats and fetches may run on this thread.
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        loop {
            let Some(chunk) = self.chunk.as_mut().filter(|chunk| chunk.cursor.is_valid()) else {
                self.chunk = None;
                self.chunk = Some(ready!(self.poll_chunk(cx))?);
                continue;
            };
            let limit = self.shared.settings.max_batch_bytes;
            // Decompression must outlive the deadline of one read.
            match ready!(deadline::scope(None, || chunk.poll_next(cx, limit))) {
                Ok(Some(message)) => {
                    self.is_processing = true;
                    self.shared.is_processing.store(true, Relaxed);
                    return Poll::Ready(Ok(message));
                }
                Ok(None) => {
                    chunk.cursor.processed.store(chunk.next, Relaxed);
                    self.chunk = None;
                }
                Err(error) => {
                    self.rewind();
                    return Poll::Ready(Err(error));
                }
            }
        }
    }

    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Result<Chunk>> {
        let mut state = self.shared.state.lock();
        match state.pop() {
            Some(Item::Chunk(chunk)) => return Poll::Ready(Ok(*chunk)),
            Some(Item::Error(error, _)) => return Poll::Ready(Err(error)),
            None => set_waker(&mut state.reader, cx.waker()),
        }
        drop(state);
        // The background task ends early only if its runtime stops.
        if let Some(background) = &mut self.background {
            let _ = ready!(Pin::new(background).poll(cx));
            self.background = None;
        }
        Poll::Ready(Err(RuntimeError::Dropped.into()))
    }

    /// Refetches the rest of the chunk, which starts with a corrupt batch.
    #[cold]
    fn rewind(&mut self) {
        let mut state = self.shared.state.lock();
        if let Some(Chunk { cursor, next, .. }) = self.chunk.take()
            && cursor.is_valid()
        {
            let slot = state.reset_slot(cursor.partition.clone(), Some(Position::Offset(next)));
            slot.is_explicit_offset = false;
            slot.not_before = Instant::now() + ERROR_RETRY_DELAY;
        }
    }
}

/// Runs the background work until the consumer is closed, and then makes the final commit.
async fn run_background(shared: Arc<Shared>, topics: Vec<String>) -> Result<()> {
    let group = shared.group.as_deref().filter(|_| !topics.is_empty());
    let mut member = group.map(|group| Member::new(&shared, group, topics));
    let membership = async {
        match &mut member {
            Some(member) => member.run().await,
            None => std::future::pending().await,
        }
    };
    let work = run_until_cancelled(shared.commit_periodically(), membership);
    let work = run_until_cancelled(fetcher::run(shared.clone()), work);
    run_until_cancelled(shared.closed.wait(), work).await;

    let committed = match shared.settings.auto_commit {
        Some(_) => shared.commit(None).await,
        None => Ok(()),
    };
    if let Some(member) = &mut member {
        member.leave().await;
    }
    committed
}

impl Stream for Consumer {
    type Item = Result<Message>;

    #[inline]
    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.get_mut().poll_recv(cx).map(Some)
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        self.signal_close();
        if let Some(background) = self.background.take() {
            background.into_inner().detach_daemon();
        }
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer")
            .field("group", &self.shared.group)
            .field("assignment", &self.assignment())
            .finish()
    }
}
