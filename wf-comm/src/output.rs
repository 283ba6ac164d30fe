//! The buffer of unsent bytes, which batches many messages into one system call.
//!
//! Small writes are copied into one buffer from a per-poller pool. Large segments are stored by
//! reference, each with its offset in that buffer.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::mem;

use bytes::{Buf, Bytes};
use wf_exec::fs::File;
use wf_sys::Socket;

/// A chunk of at least this size is cheaper to reference than to copy.
const ZERO_COPY_THRESHOLD: usize = 4 * 1024;
/// The number of unsent bytes at which backpressure applies.
const HIGH_WATERMARK: usize = 256 * 1024;
/// A poller pools either many buffers of up to `SMALL_BUFFER_BYTES`, or one of up to
/// `LARGE_BUFFER_BYTES`.
const SMALL_BUFFER_BYTES: usize = 16 * 1024;
const LARGE_BUFFER_BYTES: usize = 4 * HIGH_WATERMARK;

/// The slices of one vectored write.
pub(crate) type Slices<'a> = heapless::Vec<IoSlice<'a>, 64>;

thread_local! {
    /// The pool of empty buffers. Only the first may be large.
    static BUFFER_POOL: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

/// The unsent output of a connection.
#[derive(Debug, Default)]
pub struct Output {
    buffer: Vec<u8>,
    start: usize,
    segments: VecDeque<(usize, Segment)>,
    segment_bytes: usize,
    sent: u64,
}

#[derive(Debug)]
enum Segment {
    Bytes(Bytes),
    File { file: File, offset: u64, len: usize },
}

impl Segment {
    /// Consumes up to `count` bytes. Returns the number consumed and whether the segment is now
    /// empty.
    fn advance(&mut self, count: usize) -> (usize, bool) {
        match self {
            Self::Bytes(bytes) => {
                let consumed = count.min(bytes.len());
                bytes.advance(consumed);
                (consumed, bytes.is_empty())
            }
            Self::File { offset, len, .. } => {
                let consumed = count.min(*len);
                *offset += consumed as u64;
                *len -= consumed;
                (consumed, *len == 0)
            }
        }
    }
}

impl Output {
    /// Appends a copy of `bytes`.
    #[inline]
    pub fn write(&mut self, bytes: &[u8]) {
        self.buffer().extend_from_slice(bytes);
    }

    /// Appends `bytes`, without copying if it is at least 4 KiB long.
    #[inline]
    #[doc(alias = "write_zero_copy")]
    pub fn share(&mut self, bytes: &Bytes) {
        if bytes.len() < ZERO_COPY_THRESHOLD {
            self.write(bytes);
        } else {
            self.segment_bytes += bytes.len();
            self.segments
                .push_back((self.buffer.len(), Segment::Bytes(bytes.clone())));
        }
    }

    pub(crate) fn append_file(&mut self, file: File, offset: u64, len: usize) {
        self.segment_bytes += len;
        self.segments
            .push_back((self.buffer.len(), Segment::File { file, offset, len }));
    }

    /// Like [`share`](Self::share), for static bytes.
    #[inline(always)]
    pub fn write_static(&mut self, bytes: &'static [u8]) {
        if bytes.len() < ZERO_COPY_THRESHOLD {
            self.write(bytes);
        } else {
            self.share(&Bytes::from_static(bytes));
        }
    }

    /// Returns a vector for an encoder to append to. Its existing contents must not be modified.
    #[inline]
    pub fn buffer(&mut self) -> &mut Vec<u8> {
        if self.buffer.capacity() == 0 {
            self.buffer = BUFFER_POOL.with_borrow_mut(Vec::pop).unwrap_or_default();
        }
        &mut self.buffer
    }

    /// Returns the number of unsent bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.buffer.len() - self.start + self.segment_bytes
    }

    /// Returns whether all output has been passed to the kernel or to TLS.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Returns whether a stream should stop writing. The session is advanced again when capacity is
    /// available.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.len() >= HIGH_WATERMARK
    }

    /// Returns the total number of bytes passed to the kernel or to TLS.
    #[inline]
    pub fn sent_offset(&self) -> u64 {
        self.sent
    }

    /// Returns the total number of bytes appended.
    #[inline]
    pub fn written_offset(&self) -> u64 {
        self.sent + self.len() as u64
    }

    /// Copies the unsent bytes that precede any file segment, for example to test an encoder.
    pub fn to_vec(&self) -> Vec<u8> {
        self.unsent_slices().collect::<Vec<_>>().concat()
    }

    /// Calls `encode`, and rolls back what it appended if it fails.
    #[inline]
    pub fn write_atomically<E>(
        &mut self,
        encode: impl FnOnce(&mut Self) -> Result<(), E>,
    ) -> Result<(), E> {
        let checkpoint = self.checkpoint();
        encode(self).inspect_err(|_| self.rollback(checkpoint))
    }

    #[inline]
    pub(crate) fn checkpoint(&self) -> [usize; 3] {
        [self.buffer.len(), self.segments.len(), self.segment_bytes]
    }

    pub(crate) fn rollback(&mut self, [length, segments, segment_bytes]: [usize; 3]) {
        self.buffer.truncate(length);
        self.segments.truncate(segments);
        self.segment_bytes = segment_bytes;
    }

    /// Returns the unsent slices that precede any file segment.
    fn unsent_slices(&self) -> impl Iterator<Item = &[u8]> {
        let mut start_offset = self.start;
        let segments = self
            .segments
            .iter()
            .map(|(position, segment)| match segment {
                Segment::Bytes(bytes) => (*position, Some(&bytes[..])),
                Segment::File { .. } => (*position, None),
            });
        segments
            .chain([(self.buffer.len(), None)])
            .flat_map(move |(position, segment)| {
                [
                    Some(&self.buffer[mem::replace(&mut start_offset, position)..position]),
                    segment,
                ]
            })
            .map_while(|slice| slice)
            .filter(|slice| !slice.is_empty())
    }

    /// Performs one write system call. Returns whether the socket may accept more.
    #[inline]
    pub(crate) fn send(&mut self, socket: &Socket) -> io::Result<bool> {
        let Some((position, Segment::File { file, offset, len })) = self.segments.front() else {
            return self.drain(|slices| Ok(socket.send(slices)?));
        };
        let written_len = match &self.buffer[self.start..*position] {
            [] => socket.send_file(file, *offset, *len)?,
            prefix => socket.send_more(prefix)?,
        };
        if written_len == 0 {
            let cause = "the file was truncated while it was being sent";
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, cause));
        }
        self.advance(written_len);
        // A short write may be caused by the file rather than the socket, and then no readiness
        // event follows.
        Ok(true)
    }

    /// Passes the first unsent slices to `sink`, and consumes the number of bytes that it returns.
    /// Returns whether `sink` accepted all of them.
    #[inline]
    pub(crate) fn drain<E>(
        &mut self,
        sink: impl FnOnce(&[IoSlice<'_>]) -> Result<usize, E>,
    ) -> Result<bool, E> {
        let (written_len, offered_len) = if self.segments.is_empty() {
            (
                sink(&[IoSlice::new(&self.buffer[self.start..])])?,
                self.len(),
            )
        } else {
            let slices: Slices<'_> = self.unsent_slices().map(IoSlice::new).take(64).collect();
            (sink(&slices)?, slices.iter().map(|slice| slice.len()).sum())
        };
        self.advance(written_len);
        Ok(written_len == offered_len)
    }

    #[inline]
    pub(crate) fn advance(&mut self, mut count: usize) {
        self.sent += count as u64;
        while let Some((position, segment)) = self.segments.front_mut()
            && count > *position - self.start
        {
            count -= *position - mem::replace(&mut self.start, *position);
            let (consumed, is_exhausted) = segment.advance(count);
            self.segment_bytes -= consumed;
            count -= consumed;
            if is_exhausted {
                self.segments.pop_front();
            }
        }
        self.start += count;
        // Compacting only when at least half of the buffer is consumed keeps the total cost linear.
        if self.start >= self.buffer.len() - self.start {
            self.buffer.drain(..self.start);
            self.segments
                .iter_mut()
                .for_each(|(position, _)| *position -= self.start);
            self.start = 0;
        }
    }

    /// Returns an empty buffer to the poller's pool.
    #[inline]
    pub(crate) fn release(&mut self) {
        if self.buffer.is_empty() && self.buffer.capacity() > 0 {
            let buffer = mem::take(&mut self.buffer);
            BUFFER_POOL.with_borrow_mut(|pool| match (pool.len(), buffer.capacity()) {
                (..64, ..=SMALL_BUFFER_BYTES) => pool.push(buffer),
                (_, size) if (SMALL_BUFFER_BYTES + 1..=LARGE_BUFFER_BYTES).contains(&size) => {
                    pool.clear();
                    pool.push(buffer);
                }
                _ => {}
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copies_shared_segments_and_short_writes_preserve_byte_order() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut output, mut expected, mut actual) = (Output::default(), Vec::new(), Vec::new());
        for round in 0..3000 {
            if round < 2000 && random.u8(..3) > 0 {
                let length =
                    [0, 1, 9, ZERO_COPY_THRESHOLD, ZERO_COPY_THRESHOLD + 7][random.usize(..5)];
                let bytes: Bytes = (0..length).map(|_| random.u8(..)).collect();
                expected.extend_from_slice(&bytes);
                output.share(&bytes);
                continue;
            }
            let limit = [1, 5, ZERO_COPY_THRESHOLD, 3 * ZERO_COPY_THRESHOLD][random.usize(..4)];
            let sink = |slices: &[IoSlice<'_>]| {
                let previous_len = actual.len();
                actual.extend(slices.iter().flat_map(|slice| slice.iter()).take(limit));
                Ok::<_, ()>(actual.len() - previous_len)
            };
            output.drain(sink).unwrap();
            output.release();
            assert_eq!(output.sent_offset(), actual.len() as u64);
            assert_eq!(output.written_offset(), expected.len() as u64);
        }
        actual.extend(output.to_vec());
        assert!(actual == expected);
    }
}
