//! The data that one fetch returned for one partition, and the records in it.
//!
//! A batch is verified and decompressed only when the reader reaches it. So at most one batch is
//! held decompressed, and a corrupt batch fails in offset order.

use std::fmt;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use wf_comm::{Error, Result};
use wf_exec::Go;

use super::cursor::Cursor;
use crate::batch::{BatchHeader, HEADER_LEN, RecordCursor, RecordFields};
use crate::{Compression, Headers, KafkaError, Partition};

/// The maximum output size that is decompressed inline instead of on the compute pool.
const MAX_INLINE_BYTES: usize = 8 << 10;

/// A consumed record. It references the buffer of its fetch response, so copy any data that is kept
/// for long.
#[derive(Clone)]
pub struct Message {
    batch: Arc<BatchBody>,
    fields: RecordFields,
}

struct BatchBody {
    partition: Partition,
    bytes: Bytes,
}

impl Message {
    /// Returns the record's topic and partition.
    pub fn partition(&self) -> &Partition {
        &self.batch.partition
    }

    /// Returns the record's offset in its partition.
    #[inline]
    pub fn offset(&self) -> i64 {
        self.fields.offset
    }

    /// Returns the timestamp in milliseconds since the Unix epoch. The producer sets it, unless the
    /// topic uses `LogAppendTime`.
    pub fn timestamp(&self) -> i64 {
        self.fields.time
    }

    /// Returns the key, if the record has one.
    #[inline]
    pub fn key(&self) -> Option<&[u8]> {
        self.fields.key.as_ref().map(|range| self.get_slice(range))
    }

    /// Returns the value, or `None` for a tombstone.
    #[inline]
    pub fn value(&self) -> Option<&[u8]> {
        self.fields
            .value
            .as_ref()
            .map(|range| self.get_slice(range))
    }

    /// Returns the record's headers.
    pub fn headers(&self) -> Headers<'_> {
        Headers::new(self.get_slice(&self.fields.headers))
    }

    #[inline]
    fn get_slice(&self, range: &Range<u32>) -> &[u8] {
        &self.batch.bytes[range.start as usize..range.end as usize]
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Message({} at {})", self.partition(), self.offset())
    }
}

pub(super) struct Chunk {
    pub(super) cursor: Arc<Cursor>,
    /// The first offset that has been neither returned nor skipped.
    pub(super) next: i64,
    /// The batches that have not been decoded yet.
    pub(super) log: Bytes,
    /// The first offset and producer id of each upcoming aborted transaction, in descending order.
    aborted: Vec<(i64, i64)>,
    /// The producers that are inside an aborted transaction at the current offset.
    aborted_producers: foldhash::HashSet<i64>,
    state: DecodeState,
}

enum DecodeState {
    BetweenBatches,
    Decompressing(BatchHeader, Go<Result<Vec<u8>>>),
    Reading(RecordCursor, Arc<BatchBody>),
}

impl Chunk {
    pub(super) fn new(
        cursor: Arc<Cursor>,
        next: i64,
        log: Bytes,
        mut aborted: Vec<(i64, i64)>,
    ) -> Self {
        aborted.sort_by(|a, b| b.cmp(a));
        Self {
            cursor,
            next,
            log,
            aborted,
            aborted_producers: Default::default(),
            state: DecodeState::BetweenBatches,
        }
    }

    /// Returns the offset after the last complete batch, and whether a malformed batch follows it.
    pub(super) fn find_end_offset(&self) -> (i64, bool) {
        let (mut rest, mut end) = (&self.log[..], self.next);
        loop {
            match BatchHeader::read(rest) {
                Ok(Some(header)) => {
                    rest = &rest[header.size..];
                    end = end.max(header.end);
                }
                last => return (end, last.is_err()),
            }
        }
    }

    /// Returns the next record. `limit` is the maximum size of a decompressed batch.
    #[inline]
    pub(super) fn poll_next(
        &mut self,
        cx: &mut Context<'_>,
        limit: usize,
    ) -> Poll<Result<Option<Message>>> {
        loop {
            let DecodeState::Reading(records, batch) = &mut self.state else {
                if ready!(self.poll_next_batch(cx, limit))? {
                    continue;
                } else {
                    return Poll::Ready(Ok(None));
                }
            };
            match records.next(&batch.bytes) {
                // A fetch returns the entire batch that contains the requested offset.
                Ok(Some(fields)) if fields.offset < self.next => {}
                Ok(Some(fields)) => {
                    self.next = fields.offset + 1;
                    let batch = batch.clone();
                    return Poll::Ready(Ok(Some(Message { batch, fields })));
                }
                Ok(None) => {
                    self.next = self.next.max(records.header.end);
                    self.state = DecodeState::BetweenBatches;
                }
                Err(error) => {
                    let offset = records.header.offset;
                    return Poll::Ready(Err(self.create_batch_error(offset, error)));
                }
            }
        }
    }

    /// Advances to the next batch by one step. Returns `false` if there is none.
    fn poll_next_batch(&mut self, cx: &mut Context<'_>, limit: usize) -> Poll<Result<bool>> {
        let (header, next_state) = if let DecodeState::Decompressing(header, job) = &mut self.state
        {
            let (header, bytes) = (*header, ready!(Pin::new(job).poll(cx)).flatten());
            (
                header,
                bytes.map(|bytes| self.create_reading_state(header, bytes.into())),
            )
        } else {
            match BatchHeader::read(&self.log)
                .map_err(|error| self.create_batch_error(self.next, error))?
            {
                Some(header) => (header, self.start_batch(header, limit)),
                None => return Poll::Ready(Ok(false)),
            }
        };
        self.state = next_state.map_err(|error| self.create_batch_error(header.offset, error))?;
        Poll::Ready(Ok(true))
    }

    fn start_batch(&mut self, header: BatchHeader, limit: usize) -> Result<DecodeState> {
        let batch = self.log.split_to(header.size);
        header.verify(&batch)?;
        while let Some((_, producer)) = self.aborted.pop_if(|(first, _)| *first < header.end) {
            self.aborted_producers.insert(producer);
        }
        if header.is_control() {
            self.aborted_producers.remove(&header.producer);
        }
        if header.is_control()
            || header.is_transactional() && self.aborted_producers.contains(&header.producer)
        {
            self.next = self.next.max(header.end);
            return Ok(DecodeState::BetweenBatches);
        }
        let (compression, compressed) = (header.compression()?, batch.slice(HEADER_LEN..));
        // Compaction can leave a batch with only a header.
        if compression == Compression::None || compressed.is_empty() {
            return Ok(self.create_reading_state(header, compressed));
        }
        if compressed.len() <= MAX_INLINE_BYTES / 4
            && let Ok(bytes) = compression.decompress(&compressed, limit.min(MAX_INLINE_BYTES))
        {
            return Ok(self.create_reading_state(header, bytes.into()));
        }
        let job = wf_exec::go("kafka-decompress", move || {
            compression.decompress(&compressed, limit)
        });
        Ok(DecodeState::Decompressing(header, job))
    }

    fn create_reading_state(&self, header: BatchHeader, bytes: Bytes) -> DecodeState {
        let partition = self.cursor.partition.clone();
        DecodeState::Reading(
            RecordCursor::new(header),
            Arc::new(BatchBody { partition, bytes }),
        )
    }

    #[cold]
    fn create_batch_error(&self, offset: i64, cause: Error) -> Error {
        let partition = self.cursor.partition.clone();
        Error::from(KafkaError::BadBatch {
            partition,
            offset,
            cause,
        })
    }
}
