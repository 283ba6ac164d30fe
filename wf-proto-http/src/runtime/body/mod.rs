//! The body of a request or a response.

#[cfg(feature = "files")]
pub(super) mod file;
mod sender;

use std::fmt;
use std::future::poll_fn;
use std::mem;
use std::pin::Pin;
use std::sync::{Mutex, PoisonError};
use std::task::{Context, Poll, ready};

use futures_core::Stream;
use wf_comm::stream::{self, Receiver, Sender};
use wf_comm::{Bytes, Error, ErrorKind, Fault, Result};

pub(super) use self::sender::BodyFrame;
pub use self::sender::BodySender;
use super::failure::from_peer;
use super::{DEFAULT_BODY_LIMIT, Rejection};
use crate::{Headers, HttpError};

/// The maximum number of bytes that a body's channel buffers.
const MAX_BUFFERED_BYTES: usize = 128 * 1024;

/// A stream of bytes with backpressure. A body that is already in memory, as most small ones are,
/// needs no further allocation.
pub struct Body(pub(super) Storage);

pub(super) enum Storage {
    Static(&'static [u8]),
    Buffered(Bytes),
    Streamed(Box<Streamed>),
}

pub(super) struct Streamed {
    source: Source,
    /// The number of bytes remaining, if known.
    length: Option<u64>,
    trailers: Headers,
    limit: u64,
    /// Whether it is a request body, so that exceeding `limit` is a 413.
    is_request: bool,
    /// The write half, if this is the read half of an upgraded connection.
    writer: Option<BodySender>,
}

enum Source {
    Channel(Receiver<BodyFrame>),
    /// The mutex is never locked; it only makes a body `Sync`.
    Stream(Mutex<Box<PollFrame>>),
    #[cfg(feature = "files")]
    File(file::FileStream),
    /// Computed from another body, whose trailers it keeps. This mutex is never locked either.
    Filter(Body, Mutex<Box<Filter>>),
    Ended,
}

type PollFrame = dyn FnMut(&mut Context<'_>) -> Poll<Result<BodyFrame>> + Send;
type Filter = dyn FnMut(&mut Body, &mut Context<'_>) -> Poll<Result<Option<Bytes>>> + Send;

impl Body {
    /// A body with no bytes.
    #[inline]
    pub const fn empty() -> Self {
        Self(Storage::Static(&[]))
    }

    /// Returns a streamed body, and the sender that writes it.
    pub fn channel() -> (BodySender, Self) {
        let (sender, body) = Self::with_channel(None, DEFAULT_BODY_LIMIT, false);
        (BodySender(sender), body)
    }

    /// A body that is read from `stream` as fast as the peer receives it. An error resets the
    /// connection, so that the peer cannot mistake the body for complete.
    pub fn from_stream(stream: impl Stream<Item = Result<Bytes>> + Send + 'static) -> Self {
        let mut stream = Box::pin(stream);
        Self::from_frames(None, move |cx| {
            let item = ready!(stream.as_mut().poll_next(cx)).transpose()?;
            Poll::Ready(Ok(item.into()))
        })
    }

    /// The bytes of `file` in `range`, sent without a copy where that is possible.
    #[cfg(feature = "files")]
    pub fn from_file(file: wf_exec::fs::File, range: std::ops::Range<u64>) -> Self {
        let length = range.end.saturating_sub(range.start);
        let source = Source::File(file::FileStream::new(file, range));
        Self::from_source(source, Some(length), DEFAULT_BODY_LIMIT, false)
    }

    pub(super) fn from_frames(
        length: Option<u64>,
        poll: impl FnMut(&mut Context<'_>) -> Poll<Result<BodyFrame>> + Send + 'static,
    ) -> Self {
        let source = Source::Stream(Mutex::new(Box::new(poll)));
        Self::from_source(source, length, DEFAULT_BODY_LIMIT, false)
    }

    /// Queues a file's next bytes on `wire` if they need no copy. Returns whether it did.
    #[cfg(feature = "files")]
    pub(super) fn send_file(&mut self, wire: &mut wf_comm::Wire) -> bool {
        if let Storage::Streamed(streamed) = &mut self.0
            && let (Source::File(file), Some(remaining)) =
                (&mut streamed.source, &mut streamed.length)
        {
            let sent = file.send(wire, *remaining);
            *remaining -= sent;
            return sent > 0;
        }
        false
    }

    /// Declares a stream's length, so that it is sent with Content-Length and not in chunks.
    #[must_use]
    pub fn with_length(mut self, length: u64) -> Self {
        if let Storage::Streamed(streamed) = &mut self.0 {
            streamed.length = Some(length);
        }
        self
    }

    /// The number of bytes remaining, if known.
    #[inline]
    pub fn length(&self) -> Option<u64> {
        match &self.0 {
            Storage::Static(bytes) => Some(bytes.len() as u64),
            Storage::Buffered(bytes) => Some(bytes.len() as u64),
            Storage::Streamed(streamed) => streamed.length,
        }
    }

    /// Returns the next chunk, which is never empty, or `None` at the end.
    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        poll_fn(|cx| self.poll_chunk(cx)).await
    }

    /// The trailers, once a streamed body has ended.
    pub fn trailers(&self) -> Option<&Headers> {
        match &self.0 {
            Storage::Streamed(streamed) if !streamed.trailers.is_empty() => {
                Some(&streamed.trailers)
            }
            _ => None,
        }
    }

    /// Collects the body, up to [`max_body_bytes`](super::Http::max_body_bytes).
    pub async fn bytes(self) -> Result<Bytes> {
        let limit = self.limit();
        self.bytes_up_to(limit).await
    }

    pub(super) fn limit(&self) -> u64 {
        match &self.0 {
            Storage::Streamed(streamed) => streamed.limit,
            _ => u64::MAX,
        }
    }

    /// Collects the body, and fails as soon as it is known to be over `limit` bytes.
    pub async fn bytes_up_to(mut self, limit: u64) -> Result<Bytes> {
        let (mut first_chunk, mut buffer) = (Bytes::new(), Vec::new());
        loop {
            let collected_len = first_chunk.len().max(buffer.len()) as u64;
            if collected_len.saturating_add(self.length().unwrap_or(0)) > limit {
                let error = from_peer(HttpError::BodyTooLarge { limit });
                let is_request =
                    matches!(&self.0, Storage::Streamed(streamed) if streamed.is_request);
                return Err(if is_request {
                    Rejection::from_request_error(error)
                } else {
                    error
                });
            }
            match self.next().await? {
                Some(chunk) if collected_len == 0 => first_chunk = chunk,
                Some(chunk) => {
                    let received_len = collected_len as usize + chunk.len();
                    if let Some(remaining) =
                        self.length().filter(|_| received_len > buffer.capacity())
                    {
                        // Reserving for the declared length avoids copies. It is untrusted, so it
                        // is bounded.
                        let extra_len = remaining.min(3 * received_len as u64) as usize;
                        buffer.reserve_exact(received_len + extra_len - buffer.len());
                    }
                    buffer.extend_from_slice(&mem::take(&mut first_chunk));
                    buffer.extend_from_slice(&chunk);
                }
                None if buffer.is_empty() => return Ok(first_chunk),
                None => return Ok(buffer.into()),
            }
        }
    }

    /// Collects the body as UTF-8.
    pub async fn text(self) -> Result<String> {
        String::from_utf8(self.bytes().await?.into())
            .map_err(|error| Error::new(ErrorKind::Protocol, error))
    }

    /// Calls `observer` with each chunk as it is read, or immediately if the body is in memory.
    /// `observer` must not block, and is dropped when the body ends or is dropped.
    #[must_use]
    pub fn inspect(self, mut observer: impl FnMut(&[u8]) + Send + 'static) -> Self {
        match &self.0 {
            _ if self.length() == Some(0) => {}
            Storage::Static(bytes) => observer(bytes),
            Storage::Buffered(bytes) => observer(bytes),
            Storage::Streamed(streamed) => {
                let length = streamed.length;
                return self.filter(length, move |body, cx| {
                    let chunk = ready!(body.poll_chunk(cx))?;
                    Poll::Ready(Ok(chunk.inspect(|chunk| observer(chunk))))
                });
            }
        }
        self
    }

    /// Returns the stream of `length` bytes that `filter` computes from this body.
    pub(super) fn filter(
        mut self,
        length: Option<u64>,
        filter: impl FnMut(&mut Self, &mut Context<'_>) -> Poll<Result<Option<Bytes>>> + Send + 'static,
    ) -> Self {
        let (limit, is_request, writer) = match &mut self.0 {
            Storage::Streamed(inner) => (inner.limit, inner.is_request, inner.writer.take()),
            _ => (DEFAULT_BODY_LIMIT, false, None),
        };
        Self(Storage::Streamed(Box::new(Streamed {
            source: Source::Filter(self, Mutex::new(Box::new(filter))),
            length,
            trailers: Headers::new(),
            limit,
            is_request,
            writer,
        })))
    }

    /// Sets the maximum number of bytes that collecting a stream accepts.
    pub(super) fn with_limit(mut self, limit: u64) -> Self {
        if let Storage::Streamed(streamed) = &mut self.0 {
            streamed.limit = limit;
        }
        self
    }

    #[inline]
    pub(super) fn is_streamed(&self) -> bool {
        matches!(self.0, Storage::Streamed(_))
    }

    /// A copy, unless it is a stream.
    pub(super) fn try_clone(&self) -> Option<Self> {
        match &self.0 {
            Storage::Static(bytes) => Some(Self(Storage::Static(bytes))),
            Storage::Buffered(bytes) => Some(bytes.clone().into()),
            Storage::Streamed(_) => None,
        }
    }

    /// Attaches the write half of an upgraded connection to its read half.
    pub(super) fn set_writer(&mut self, writer: BodySender) {
        if let Storage::Streamed(streamed) = &mut self.0 {
            streamed.writer = Some(writer);
        }
    }

    /// Takes the write half, if this is the read half of an upgraded connection.
    pub(super) fn take_writer(&mut self) -> Option<BodySender> {
        match &mut self.0 {
            Storage::Streamed(streamed) => streamed.writer.take(),
            _ => None,
        }
    }

    pub(super) fn with_channel(
        length: Option<u64>,
        limit: u64,
        is_request: bool,
    ) -> (Sender<BodyFrame>, Self) {
        // Each chunk is charged a fixed overhead, which bounds the number of small chunks.
        let get_weight = |chunk: &BodyFrame| match chunk {
            BodyFrame::Data(bytes) => bytes.len() + 64,
            BodyFrame::End(_) => 0,
        };
        let (sender, receiver) = stream::weighted_channel(MAX_BUFFERED_BYTES, get_weight);
        (
            sender,
            Self::from_source(Source::Channel(receiver), length, limit, is_request),
        )
    }

    fn from_source(source: Source, length: Option<u64>, limit: u64, is_request: bool) -> Self {
        let trailers = Headers::new();
        Self(Storage::Streamed(Box::new(Streamed {
            source,
            length,
            trailers,
            limit,
            is_request,
            writer: None,
        })))
    }

    pub(super) fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>>> {
        let bytes = match &mut self.0 {
            Storage::Static(bytes) => Bytes::from_static(mem::take(bytes)),
            Storage::Buffered(bytes) => mem::take(bytes),
            Storage::Streamed(streamed) => return streamed.poll(cx),
        };
        Poll::Ready(Ok(Some(bytes).filter(|bytes| !bytes.is_empty())))
    }
}

impl Streamed {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>>> {
        let chunk = match &mut self.source {
            Source::Ended => return Poll::Ready(Ok(None)),
            // A sender that is dropped without `finish` has truncated the body.
            Source::Channel(receiver) => {
                ready!(receiver.poll_next(cx))?.ok_or(Fault::ClosedLocally)?
            }
            Source::Stream(stream) => {
                ready!(stream.get_mut().unwrap_or_else(PoisonError::into_inner)(cx))?
            }
            #[cfg(feature = "files")]
            Source::File(file) => ready!(file.poll(cx))?.into(),
            Source::Filter(body, filter) => {
                let filter = filter.get_mut().unwrap_or_else(PoisonError::into_inner);
                let chunk = ready!(filter(body, cx))?;
                let end = || BodyFrame::End(body.trailers().cloned().unwrap_or_default());
                chunk.map_or_else(end, BodyFrame::Data)
            }
        };
        match chunk {
            BodyFrame::Data(bytes) if bytes.is_empty() => {
                cx.waker().wake_by_ref();
                Poll::Pending
            }
            BodyFrame::Data(bytes) => {
                if let Some(remaining) = &mut self.length {
                    *remaining = remaining
                        .checked_sub(bytes.len() as u64)
                        .ok_or(HttpError::WrongBodyLength)?;
                }
                Poll::Ready(Ok(Some(bytes)))
            }
            BodyFrame::End(_) if self.length.is_some_and(|remaining| remaining > 0) => {
                Poll::Ready(Err(HttpError::WrongBodyLength.into()))
            }
            BodyFrame::End(trailers) => {
                self.source = Source::Ended;
                self.trailers = trailers;
                Poll::Ready(Ok(None))
            }
        }
    }
}

/// After an error, the stream ends.
impl Stream for Body {
    type Item = Result<Bytes>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Bytes>>> {
        let chunk = ready!(self.poll_chunk(cx));
        if chunk.is_err() {
            *self = Self::empty();
        }
        Poll::Ready(chunk.transpose())
    }
}

impl Default for Body {
    fn default() -> Self {
        Self::empty()
    }
}

impl From<&'static [u8]> for Body {
    #[inline]
    fn from(bytes: &'static [u8]) -> Self {
        Self(Storage::Static(bytes))
    }
}

impl From<&'static str> for Body {
    #[inline]
    fn from(text: &'static str) -> Self {
        text.as_bytes().into()
    }
}

impl From<Bytes> for Body {
    #[inline]
    fn from(bytes: Bytes) -> Self {
        Self(Storage::Buffered(bytes))
    }
}

impl From<Vec<u8>> for Body {
    #[inline]
    fn from(bytes: Vec<u8>) -> Self {
        Bytes::from(bytes).into()
    }
}

impl From<String> for Body {
    #[inline]
    fn from(text: String) -> Self {
        text.into_bytes().into()
    }
}

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Body")
            .field("length", &self.length())
            .finish()
    }
}
