//! A range of a file as a body.
//!
//! What is in the page cache goes to a plain socket without a copy. The rest is
//! read off the poller, which also has the kernel read ahead.

use std::ops::Range;
use std::pin::Pin;
use std::sync::{Mutex, PoisonError};
use std::task::{Context, Poll, ready};

use wf_comm::{Bytes, Error, ErrorKind, Result, Wire};
use wf_exec::fs::File;

/// The maximum number of bytes that are read into memory at once.
const MAX_READ_BYTES: u64 = 128 * 1024;
/// The maximum number of bytes that are passed to the socket at once.
const MAX_SEND_BYTES: u64 = 2 << 20;

type ReadFuture = Pin<Box<dyn Future<Output = Result<Bytes>> + Send>>;

pub(super) struct FileStream {
    file: File,
    remaining: Range<u64>,
    /// The mutex is never locked; it only makes a body `Sync`.
    pending_read: Option<Mutex<ReadFuture>>,
}

impl FileStream {
    pub(super) fn new(file: File, remaining: Range<u64>) -> Self {
        let pending_read = None;
        Self {
            file,
            remaining,
            pending_read,
        }
    }

    /// Queues at most `limit` bytes on `wire` if they need no copy, and returns the count.
    pub(super) fn send(&mut self, wire: &mut Wire, limit: u64) -> u64 {
        let length = self.next_length(MAX_SEND_BYTES.min(limit));
        if self.pending_read.is_some() || !wire.send_file(&self.file, self.remaining.start, length)
        {
            return 0;
        }
        self.remaining.start += length as u64;
        length as u64
    }

    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>>> {
        let (offset, length) = (self.remaining.start, self.next_length(MAX_READ_BYTES));
        if length == 0 {
            return Poll::Ready(Ok(None));
        }
        let pending_read = self.pending_read.get_or_insert_with(|| {
            let file = self.file.clone();
            Mutex::new(Box::pin(async move {
                read_exact_at(&file, offset, length).await
            }))
        });
        let pending_read = pending_read
            .get_mut()
            .unwrap_or_else(PoisonError::into_inner);
        let result = ready!(pending_read.as_mut().poll(cx));
        self.pending_read = None;
        let bytes = result?;
        self.remaining.start += length as u64;
        Poll::Ready(Ok(Some(bytes)))
    }

    fn next_length(&self, max_bytes: u64) -> usize {
        self.remaining
            .end
            .saturating_sub(self.remaining.start)
            .min(max_bytes) as usize
    }
}

/// Reads exactly `length` bytes.
pub(in crate::runtime) async fn read_exact_at(
    file: &File,
    offset: u64,
    length: usize,
) -> Result<Bytes> {
    let bytes = file.read_at(offset, length).await?;
    if bytes.len() < length {
        let message = format!(
            "the file was truncated while being sent: read {} of {length} bytes at offset {offset}",
            bytes.len()
        );
        return Err(Error::new(ErrorKind::Io, message));
    }
    Ok(bytes.into())
}
