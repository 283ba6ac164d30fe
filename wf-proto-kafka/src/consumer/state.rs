//! The partition slots and the queue of fetched data, which one mutex protects.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use kafka_protocol::protocol::StrBytes;
use wf_comm::Error;
use wf_poller::Instant;
use wf_poller::raw::sync::wake;

use super::chunk::Chunk;
use super::cursor::Cursor;
use crate::error::is_transient;
use crate::metadata::BrokerAddress;
use crate::wait::Backoff;
use crate::{Partition, Position};

/// The delay before retrying an operation whose error was reported to the application.
pub(super) const ERROR_RETRY_DELAY: Duration = Duration::from_secs(1);

pub(super) struct Slot {
    pub(super) cursor: Arc<Cursor>,
    /// The next position to fetch, or `None` for the group's committed offset.
    pub(super) position: Option<Position>,
    /// Whether the application set the offset, so that an out-of-range offset is reported to it.
    pub(super) is_explicit_offset: bool,
    pub(super) leader: Option<BrokerAddress>,
    /// The earliest time of the next request. It is `NEVER` while a request is in flight or an
    /// error is unread.
    pub(super) not_before: Instant,
    pub(super) failure_state: FailureState,
}

/// The backoff state of consecutive failures.
#[derive(Default)]
pub(super) struct FailureState {
    first_failure_at: Option<Instant>,
    backoff: Backoff,
}

impl FailureState {
    /// Returns the time to retry after `error`. Returns `None` if the error must be reported,
    /// because it is permanent or failures have lasted for `timeout`.
    pub(super) fn record_failure(&mut self, error: &Error, timeout: Duration) -> Option<Instant> {
        tracing::debug!(%error, "a consumer's request failed");
        let elapsed = self
            .first_failure_at
            .get_or_insert_with(Instant::now)
            .elapsed();
        if is_transient(error) && elapsed < timeout {
            return Some(self.backoff.record_failure());
        }
        self.first_failure_at = None;
        None
    }
}

pub(super) enum Item {
    Chunk(Box<Chunk>),
    /// An error, with the cursor that it has paused, if any.
    Error(Error, Option<Arc<Cursor>>),
}

#[derive(Default)]
pub(super) struct State {
    pub(super) slots: BTreeMap<Partition, Slot>,
    ready: VecDeque<Item>,
    /// The total size of the chunks in `ready`.
    pub(super) buffered_bytes: usize,
    /// The leaders with a request in flight. `None` stands for a metadata request.
    pub(super) busy_leaders: Vec<Option<BrokerAddress>>,
    /// The generation and the member id, while the consumer is in a group.
    pub(super) member: Option<(i32, StrBytes)>,
    pub(super) coordinator: Option<BrokerAddress>,
    pub(super) reader: Option<Waker>,
    pub(super) fetcher: Option<Waker>,
}

impl State {
    /// Creates a new cursor for `partition` at `position`, and invalidates the old one.
    pub(super) fn reset_slot(
        &mut self,
        partition: Partition,
        position: Option<Position>,
    ) -> &mut Slot {
        let old = self.slots.remove(&partition);
        old.iter().for_each(|old| old.cursor.invalidate());
        let processed = match position {
            Some(Position::Offset(offset)) => offset,
            _ => -1,
        };
        let slot = Slot {
            cursor: Arc::new(Cursor::new(partition.clone(), processed)),
            position,
            is_explicit_offset: matches!(position, Some(Position::Offset(_))),
            leader: old.and_then(|old| old.leader),
            not_before: Instant::now(),
            failure_state: FailureState::default(),
        };
        wake(self.fetcher.take());
        self.slots.entry(partition).or_insert(slot)
    }

    /// Returns the slot of `cursor`, unless the cursor was invalidated.
    pub(super) fn get_slot(&mut self, cursor: &Cursor) -> Option<&mut Slot> {
        let slot = self.slots.get_mut(&cursor.partition);
        slot.filter(|_| cursor.is_valid())
    }

    /// Schedules a retry of `cursor`'s slot after `error`, or reports the error.
    pub(super) fn fail_slot(&mut self, cursor: &Arc<Cursor>, error: Error, timeout: Duration) {
        let Some(slot) = self.get_slot(cursor) else {
            return;
        };
        slot.leader = None;
        match slot.failure_state.record_failure(&error, timeout) {
            Some(retry_at) => slot.not_before = retry_at,
            None => {
                slot.not_before = Instant::NEVER;
                self.push(Item::Error(error, Some(cursor.clone())));
            }
        }
    }

    /// Reports a group error, unless an earlier one is still unread.
    pub(super) fn report_group_error(&mut self, error: Error) {
        tracing::warn!(%error, "a consumer's group request failed");
        let is_group_error = |item: &Item| matches!(item, Item::Error(_, None));
        if !self.ready.iter().any(is_group_error) {
            self.push(Item::Error(error, None));
        }
    }

    pub(super) fn push(&mut self, item: Item) {
        if let Item::Chunk(chunk) = &item {
            self.buffered_bytes += chunk.log.len();
        }
        self.ready.push_back(item);
        wake(self.reader.take());
    }

    pub(super) fn pop(&mut self) -> Option<Item> {
        loop {
            let item = self.ready.pop_front()?;
            wake(self.fetcher.take());
            match &item {
                Item::Chunk(chunk) => self.buffered_bytes -= chunk.log.len(),
                Item::Error(_, Some(cursor)) => match self.get_slot(cursor) {
                    Some(slot) => slot.not_before = Instant::now() + ERROR_RETRY_DELAY,
                    None => continue,
                },
                Item::Error(_, None) => {}
            }
            return Some(item);
        }
    }

    /// Revokes every partition.
    pub(super) fn clear(&mut self) {
        self.slots.clear();
        self.ready
            .retain(|item| matches!(item, Item::Error(_, None)));
        self.buffered_bytes = 0;
    }
}
