//! The buffer of received bytes that have not been consumed.
//!
//! A connection reads into its poller's shared buffer, and retains a buffer of its own only while
//! it holds a partial message.

use std::cell::Cell;
use std::mem;
use std::ops::Deref;
use std::sync::Once;

use bytes::{Buf, Bytes, BytesMut};

/// Just below the size at which common allocators switch to `mmap`.
const SHARED_BUFFER_BYTES: usize = 120 * 1024;
/// A chunk of at least this size is split off its buffer instead of being copied.
const ZERO_COPY_THRESHOLD: usize = 32 * 1024;
/// The minimum spare capacity for a read system call.
const MIN_READ_BYTES: usize = 8 * 1024;

thread_local! {
    static SHARED_BUFFER: Cell<BytesMut> = Cell::new(BytesMut::new());
}

/// The unconsumed input of a connection. It dereferences to a byte slice.
#[derive(Debug, Default)]
pub struct Input {
    buffer: BytesMut,
    start: usize,
    eof: Option<Eof>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Eof {
    Clean,
    /// A TLS connection ended without `close_notify`, so the stream may have been truncated.
    MissingCloseNotify,
}

impl Input {
    /// Discards the first `count` bytes.
    ///
    /// # Panics
    ///
    /// If `count` exceeds the length of the input.
    #[inline]
    pub fn consume(&mut self, count: usize) {
        assert!(
            count <= self.len(),
            "`count` exceeds the length of the input"
        );
        self.start += count;
    }

    /// Removes and returns the first `count` bytes. A small chunk is copied, so that it does not
    /// retain the read buffer; a large chunk shares the buffer.
    ///
    /// # Panics
    ///
    /// If `count` exceeds the length of the input.
    #[inline]
    pub fn take(&mut self, count: usize) -> Bytes {
        if count < ZERO_COPY_THRESHOLD || count < self.buffer.capacity() / 4 {
            let chunk = Bytes::copy_from_slice(&self[..count]);
            self.start += count;
            return chunk;
        }
        tune_allocator_for_large_buffers();
        self.buffer.advance(mem::take(&mut self.start));
        self.buffer.split_to(count).freeze()
    }

    /// Returns whether EOF follows the buffered bytes.
    #[inline]
    pub fn is_eof(&self) -> bool {
        self.eof.is_some()
    }

    /// Returns whether EOF was reached and can be trusted to delimit a message. Over TLS, that
    /// requires a `close_notify` from the peer.
    #[doc(alias = "is_clean_eof")]
    pub fn is_ended_cleanly(&self) -> bool {
        self.eof == Some(Eof::Clean)
    }

    /// Appends `bytes`, for example to test a decoder.
    pub fn push(&mut self, bytes: &[u8]) {
        self.spare_buffer(bytes.len()).extend_from_slice(bytes);
    }

    pub(crate) fn set_eof(&mut self, eof: Eof) {
        self.eof.get_or_insert(eof);
    }

    pub(crate) fn clear(&mut self) {
        self.start = self.buffer.len();
    }

    /// Returns the buffer to append to, with a spare capacity of at least `additional` bytes.
    #[inline]
    pub(crate) fn spare_buffer(&mut self, additional: usize) -> &mut BytesMut {
        if self.is_empty() {
            if self.buffer.capacity() < ZERO_COPY_THRESHOLD {
                self.buffer = SHARED_BUFFER.take();
            }
            self.buffer.clear();
            self.start = 0;
        }
        if self.buffer.capacity() - self.buffer.len() < additional.max(MIN_READ_BYTES) {
            self.grow(additional);
        }
        &mut self.buffer
    }

    #[cold]
    fn grow(&mut self, additional: usize) {
        self.buffer.advance(mem::take(&mut self.start));
        // A small message that arrives slowly is given only a small buffer.
        let increment = match self.buffer.len() {
            1..ZERO_COPY_THRESHOLD if self.buffer.capacity() < ZERO_COPY_THRESHOLD => {
                2 * MIN_READ_BYTES
            }
            length if length < ZERO_COPY_THRESHOLD => SHARED_BUFFER_BYTES - length,
            length => {
                tune_allocator_for_large_buffers();
                length
            }
        };
        self.buffer.reserve(increment.max(additional));
    }

    /// Returns a large buffer to the poller, unless a significant part of it is in use.
    #[inline]
    pub(crate) fn release(&mut self) {
        let (unread_len, capacity) = (self.len(), self.buffer.capacity());
        // A buffer that has just grown is retained. Otherwise each received byte would copy all
        // preceding bytes.
        if capacity == 0
            || unread_len >= ZERO_COPY_THRESHOLD
            || unread_len > 0 && capacity < ZERO_COPY_THRESHOLD.max(4 * unread_len)
        {
            return;
        }
        let retained = match unread_len {
            0 => BytesMut::new(),
            _ => BytesMut::from(&self[..]),
        };
        let mut buffer = mem::replace(&mut self.buffer, retained);
        self.start = 0;
        buffer.clear();
        // The remainder of a buffer after a large chunk was split off would be too small for the
        // next large message.
        let is_reusable = buffer.try_reclaim(SHARED_BUFFER_BYTES - ZERO_COPY_THRESHOLD);
        if is_reusable && buffer.capacity() <= 4 * SHARED_BUFFER_BYTES {
            SHARED_BUFFER.set(buffer);
        }
    }
}

/// Tunes the allocator to retain freed memory, because large buffers will now be allocated and
/// freed many times per tick.
fn tune_allocator_for_large_buffers() {
    static TUNED: Once = Once::new();
    if wf_poller::Handle::with_current(|runtime| runtime.settings().tune_allocator) {
        TUNED.call_once(wf_sys::raise_malloc_trim_threshold);
    }
}

impl Deref for Input {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.buffer[self.start..]
    }
}
