//! `multipart/form-data` uploads, a part at a time.
//!
//! The parser buffers all that it is offered, and searches an unfinished head from
//! its start each time. So it receives one chunk when it is pending, and heads are bounded.

mod parameters;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures_core::Stream;
use multer::{Constraints, Field, SizeLimit};
use wf_comm::{Bytes, Error, Fault, Result};
use wf_poller::raw::sync::Mutex;

use self::parameters::Parameters;

use super::failure::from_peer;
use super::text::decode_text;
use super::{Body, Rejection, Request};
use crate::{HttpError, Status};

/// The maximum number of bytes that the parser receives at once.
const MAX_CHUNK_BYTES: usize = 32 * 1024;
/// The maximum number of bytes that it receives for a part's head, after its last chunk.
const MAX_HEAD_BYTES: usize = 8 * 1024;
/// RFC 2046 allows 70 bytes. The parser copies it for each chunk.
const MAX_BOUNDARY_BYTES: usize = 256;

/// The parts of an upload. Returned from a handler, any of its errors
/// becomes a 400, a 408 or a 413.
#[derive(Debug)]
pub struct Multipart {
    parser: multer::Multipart<'static>,
    reader: BodyReader,
    field: Option<Field<'static>>,
    /// The remainder of [`MAX_HEAD_BYTES`] for the next part.
    head_bytes_remaining: usize,
}

/// One field or file of an upload. It borrows the upload, whose parts come in order.
#[derive(Debug)]
pub struct Part<'a> {
    field: &'a mut Field<'static>,
    reader: &'a mut BodyReader,
    name: Option<String>,
    file_name: Option<String>,
}

#[derive(Debug)]
struct BodyReader {
    body: Body,
    unread: Bytes,
    input_slot: InputSlot,
}

/// The stream that the parser reads: the next chunk or the end, once it is supplied.
#[derive(Clone, Debug, Default)]
struct InputSlot(Arc<Mutex<Option<Option<Bytes>>>>);

impl Stream for InputSlot {
    type Item = Result<Bytes>;

    fn poll_next(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let supplied = self.0.lock().take();
        supplied.map_or(Poll::Pending, |chunk| Poll::Ready(chunk.map(Ok)))
    }
}

impl BodyReader {
    /// Supplies the parser with up to `max_bytes` bytes or the end of input, and returns the count.
    async fn supply_input(&mut self, max_bytes: usize) -> Result<usize> {
        if self.unread.is_empty() {
            self.unread = self.body.next().await?.unwrap_or_default();
        }
        let count = max_bytes.min(self.unread.len());
        *self.input_slot.0.lock() = Some((count > 0).then(|| self.unread.split_to(count)));
        Ok(count)
    }

    /// Returns the next chunk of `field`, or `None` at its end.
    async fn read_chunk(&mut self, field: &mut Field<'static>) -> Result<Option<Bytes>> {
        loop {
            if let Poll::Ready(chunk) = Pin::new(&mut *field).poll_next(&mut make_noop_context()) {
                return chunk.transpose().map_err(map_parse_error);
            }
            self.supply_input(MAX_CHUNK_BYTES).await?;
        }
    }
}

/// The parser waits only for its input slot, so it needs no waker.
fn make_noop_context() -> Context<'static> {
    Context::from_waker(Waker::noop())
}

impl Request {
    /// Takes the body as an upload of at most [`max_body_bytes`](super::Http::max_body_bytes)
    /// bytes. Any other Content-Type is rejected with 415.
    pub fn multipart(&mut self) -> Result<Multipart> {
        self.multipart_up_to(self.0.body.limit())
    }

    /// Like [`multipart`](Self::multipart), with a custom `limit` on the complete upload.
    pub fn multipart_up_to(&mut self, limit: u64) -> Result<Multipart> {
        let content_type = self.header("content-type").unwrap_or_default();
        let is_multipart = self.media_type().as_deref() == Some("multipart/form-data");
        let boundary = Parameters::parse(content_type.as_bytes())
            .get("boundary")
            .filter(|boundary| is_multipart && !boundary.is_empty())
            .ok_or_else(|| {
                Rejection::unsupported_media_type("multipart/form-data, with a boundary")
            })?;
        if self.0.body.length().is_some_and(|length| length > limit) {
            return Err(map_parse_error(multer::Error::StreamSizeExceeded { limit }));
        }
        if boundary.len() > MAX_BOUNDARY_BYTES {
            let problem = format_args!("its boundary is over {MAX_BOUNDARY_BYTES} bytes");
            return Err(Rejection::bad_request("upload", problem).into());
        }
        let limits = Constraints::new().size_limit(SizeLimit::new().whole_stream(limit));
        let (body, unread, input_slot) = (self.body(), Bytes::new(), InputSlot::default());
        Ok(Multipart {
            parser: multer::Multipart::with_constraints(input_slot.clone(), boundary, limits),
            reader: BodyReader {
                body,
                unread,
                input_slot,
            },
            field: None,
            head_bytes_remaining: MAX_HEAD_BYTES,
        })
    }
}

impl Multipart {
    /// Returns the next part, skipping any unread content of the previous one.
    pub async fn next(&mut self) -> Result<Option<Part<'_>>> {
        if let Some(field) = &mut self.field {
            while self.reader.read_chunk(field).await?.is_some() {}
            self.field = None;
            self.head_bytes_remaining = MAX_HEAD_BYTES;
        }
        loop {
            if let Poll::Ready(field) = self.parser.poll_next_field(&mut make_noop_context()) {
                self.field = field.map_err(map_parse_error)?;
                return Ok(self
                    .field
                    .as_mut()
                    .map(|field| Part::new(field, &mut self.reader)));
            } else if self.head_bytes_remaining == 0 {
                let (setting, limit) = ("the head of a part", MAX_HEAD_BYTES);
                let cause = Error::from(Fault::TooLarge { setting, limit });
                return Err(Rejection::new(Status::CONTENT_TOO_LARGE, cause).into());
            }
            self.head_bytes_remaining -=
                self.reader.supply_input(self.head_bytes_remaining).await?;
        }
    }
}

impl<'a> Part<'a> {
    fn new(field: &'a mut Field<'static>, reader: &'a mut BodyReader) -> Self {
        // multer's own accessors search for substrings, and so lose or invent parameters.
        let disposition = field.headers().get("content-disposition");
        let parameters = Parameters::parse(disposition.map_or(&[], |value| value.as_bytes()));
        Self {
            field,
            reader,
            name: parameters.get("name"),
            file_name: parameters.get("filename"),
        }
    }

    /// The name of its form field.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// The file name that the client sent. It is untrusted, and may contain `../`.
    pub fn file_name(&self) -> Option<&str> {
        self.file_name.as_deref()
    }

    /// The Content-Type that the client sent.
    pub fn content_type(&self) -> Option<&str> {
        let parsed = self.field.content_type().map(AsRef::as_ref);
        parsed.or_else(|| self.field.headers().get("content-type")?.to_str().ok())
    }

    /// The next chunk of its content, or `None` at the end.
    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        self.reader.read_chunk(self.field).await
    }

    /// Collects its content.
    pub async fn bytes(mut self) -> Result<Bytes> {
        let mut content = Vec::new();
        while let Some(chunk) = self.next().await? {
            content.extend_from_slice(&chunk);
        }
        Ok(content.into())
    }

    /// Collects its content, decoded by the `charset` of its Content-Type, or else as UTF-8.
    pub async fn text(self) -> Result<String> {
        let content_type = self.content_type().map(str::to_owned);
        decode_text(&self.bytes().await?, content_type.as_deref())
            .map_err(Rejection::from_request_error)
    }
}

fn map_parse_error(error: multer::Error) -> Error {
    match error {
        multer::Error::StreamSizeExceeded { limit } => {
            Rejection::from_request_error(from_peer(HttpError::BodyTooLarge { limit }))
        }
        other => Rejection::bad_request("upload", other).into(),
    }
}
