//! The batch queue of one partition, and the buffer memory that all batches share.

use std::collections::VecDeque;

use bytes::Bytes;
use wf_comm::Error;
use wf_poller::{Instant, RuntimeError};

use super::receipt::BatchResult;
use super::settings::ProducerSettings;
use crate::batch::{BatchBuilder, HEADER_LEN, SequenceId, seal};
use crate::metadata::BrokerAddress;
use crate::wait::Backoff;
use crate::{Compression, Partition};

/// A batch that grows past this size gets a full-size buffer, if enough memory is free.
const FULL_SIZE_THRESHOLD: usize = 32 << 10;
/// The initial buffer size of a batch.
const INITIAL_BUFFER_SIZE: usize = 1 << 10;

pub(super) struct Queue {
    pub(super) partition: Partition,
    /// `None` from a failure until the next metadata lookup.
    pub(super) leader: Option<BrokerAddress>,
    /// Oldest first. Only the last batch can accept records.
    pub(super) batches: VecDeque<Batch>,
    /// The result of the batch in flight, which precedes all `batches`.
    pub(super) in_flight: Option<BatchResult>,
    /// The sequence id of the next batch, or `None` if a failure has made it uncertain.
    pub(super) sequence_id: Option<SequenceId>,
    /// The initial sequence id of the last producer id used, which cannot restart from 0.
    pub(super) last_producer_id: Option<SequenceId>,
    pub(super) not_before: Instant,
    pub(super) backoff: Backoff,
    pub(super) last_error: Option<Error>,
}

impl Queue {
    pub(super) fn new(partition: Partition) -> Self {
        Self {
            partition,
            leader: None,
            batches: VecDeque::new(),
            in_flight: None,
            sequence_id: None,
            last_producer_id: None,
            not_before: Instant::now(),
            backoff: Backoff::default(),
            last_error: None,
        }
    }

    /// Returns whether the open batch can take `record_size` more bytes and stay within `limit`.
    #[inline]
    pub(super) fn has_space(&self, record_size: usize, limit: usize) -> bool {
        let has_space =
            |batch: &Batch| batch.is_open && batch.builder.bytes.len() + record_size <= limit;
        self.batches.back().is_some_and(has_space)
    }

    pub(super) fn is_idle(&self) -> bool {
        self.batches.is_empty() && self.in_flight.is_none()
    }
}

pub(super) struct Batch {
    pub(super) builder: BatchBuilder,
    pub(super) result_latch: BatchResult,
    /// The bytes that it counts against `buffer_bytes`.
    pub(super) reserved_bytes: usize,
    /// The time when `linger` expires.
    pub(super) linger_until: Instant,
    pub(super) expires_at: Instant,
    pub(super) is_open: bool,
    /// Whether a failed attempt may nevertheless have written it.
    pub(super) may_be_written: bool,
    /// The sequence id and bytes of the last attempt.
    pub(super) sealed: Option<(SequenceId, Bytes)>,
}

impl Batch {
    pub(super) fn new(settings: &ProducerSettings) -> Self {
        let now = Instant::now();
        Self {
            builder: BatchBuilder::default(),
            result_latch: BatchResult::default(),
            reserved_bytes: 0,
            linger_until: now + settings.linger,
            expires_at: now + settings.delivery_timeout,
            is_open: true,
            may_be_written: false,
            sealed: None,
        }
    }

    /// Returns the bytes to send. A retry with the same `sequence_id` sends identical bytes.
    pub(super) fn seal(&mut self, sequence_id: SequenceId, compression: Compression) -> Bytes {
        let mut bytes = match self.sealed.take() {
            Some((old, bytes)) if old == sequence_id => {
                return self.sealed.insert((old, bytes)).1.clone();
            }
            Some((_, bytes)) => bytes.into(),
            None => self.builder.finish(compression),
        };
        seal(&mut bytes, sequence_id);
        self.sealed.insert((sequence_id, bytes.into())).1.clone()
    }
}

/// Fails the batch's waiters if the runtime stops before the batch completes.
impl Drop for Batch {
    fn drop(&mut self) {
        if self.reserved_bytes > 0 {
            self.result_latch.set(Err(RuntimeError::Dropped.into()));
        }
    }
}

/// Accounts for the buffers of all batches by capacity. Full-size buffers are reused, because
/// faulting in new pages costs more than filling them.
pub(super) struct Memory {
    limit: usize,
    full_size: usize,
    used: usize,
    /// These count against the limit too, and are freed when it is reached.
    spare: Vec<Vec<u8>>,
}

impl Memory {
    pub(super) fn new(settings: &ProducerSettings) -> Self {
        Self {
            limit: settings.buffer_bytes,
            full_size: settings.batch_bytes,
            used: 0,
            spare: Vec::new(),
        }
    }

    /// Allocates the first buffer of `batch`, if the limit allows. If the `previous` batch filled
    /// up, it is a full-size buffer, which avoids copying on growth.
    pub(super) fn allocate(
        &mut self,
        batch: &mut Batch,
        record_size: usize,
        previous: Option<&Batch>,
    ) -> bool {
        let is_busy =
            previous.is_some_and(|previous| previous.builder.bytes.len() > self.full_size / 2);
        if is_busy && self.full_size <= self.limit / 4 {
            self.grow(batch, self.full_size.max(HEADER_LEN + record_size))
        } else {
            self.grow(batch, HEADER_LEN + record_size)
        }
    }

    /// Reserves `record_size` more bytes in `batch`, if the limit allows.
    #[inline]
    pub(super) fn reserve(&mut self, batch: &mut Batch, record_size: usize) -> bool {
        let needed = batch.builder.bytes.len().max(HEADER_LEN) + record_size;
        needed <= batch.reserved_bytes || self.grow(batch, needed)
    }

    fn grow(&mut self, batch: &mut Batch, needed: usize) -> bool {
        let used_by_others = self.used - batch.reserved_bytes;
        let preferred =
            if needed > FULL_SIZE_THRESHOLD && used_by_others + self.full_size <= self.limit / 2 {
                self.full_size
            } else {
                (2 * batch.reserved_bytes)
                    .max(INITIAL_BUFFER_SIZE)
                    .min(self.full_size)
            };
        let size = preferred.max(needed).min(self.limit - used_by_others);
        if size < needed {
            return false;
        }
        let bytes = &mut batch.builder.bytes;
        if size == self.full_size
            && let Some(mut spare) = self.spare.pop()
        {
            spare.extend_from_slice(bytes);
            *bytes = spare;
        }
        bytes.reserve_exact(size - bytes.len());
        batch.reserved_bytes = size;
        self.used = used_by_others + size;
        self.trim();
        true
    }

    pub(super) fn release(&mut self, batch: &mut Batch) {
        self.used -= std::mem::take(&mut batch.reserved_bytes);
        let mut buffer = std::mem::take(&mut batch.builder.bytes);
        if let Some((_, sent)) = batch.sealed.take()
            && buffer.capacity() == 0
            && sent.is_unique()
        {
            buffer = sent.into();
        }
        if buffer.capacity() == self.full_size {
            buffer.clear();
            self.spare.push(buffer);
            self.trim();
        }
    }

    fn trim(&mut self) {
        let free_bytes = self.limit - self.used;
        self.spare.truncate(free_bytes / self.full_size.max(1));
    }

    pub(super) fn is_unused(&self) -> bool {
        self.used == 0
    }

    pub(super) fn drop_spares(&mut self) {
        self.spare.clear();
    }
}
