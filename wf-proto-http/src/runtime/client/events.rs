//! Parses server-sent events (HTML Standard, "Interpreting an event stream").
//!
//! No byte is scanned twice, and an incomplete event at the end of the stream is discarded.

use std::future::poll_fn;
use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_core::Stream;
use wf_comm::{Bytes, Fault, Result};

use super::error::ClientError;
use crate::Status;
use crate::runtime::{Body, Response};

pub(super) const CONTENT_TYPE: &str = "text/event-stream";
const DEFAULT_MAX_EVENT_BYTES: usize = 4 << 20;

/// One event that a server has sent.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReceivedEvent {
    /// The event type. The default is `message`.
    pub name: String,
    /// Its lines of data, joined by line feeds.
    pub data: String,
    /// The id, if this event has one.
    pub id: Option<String>,
}

/// The events of a response, as they arrive. It does not reconnect; use [`last_id`](Self::last_id)
/// and [`retry`](Self::retry) for that.
#[derive(Debug)]
pub struct EventReader {
    body: Body,
    input: Bytes,
    limit: usize,
    line: Vec<u8>,
    /// Whether the last byte was a CR, so that an LF ends no line.
    is_after_cr: bool,
    is_first_line: bool,
    name: String,
    data: String,
    id: Option<String>,
    last_id: String,
    retry: Option<Duration>,
}

impl Response {
    /// Parses the body as server-sent events. The response must be a 2xx of type
    /// `text/event-stream`, or a 204, which indicates that there are no more events.
    pub fn events(self) -> Result<EventReader> {
        let response = self.success()?;
        let content_type = response.header("content-type").unwrap_or_default();
        let media_type = content_type.split(';').next().unwrap_or_default().trim();
        if !media_type.eq_ignore_ascii_case(CONTENT_TYPE) && response.status != Status::NO_CONTENT {
            return Err(response.add_error_context(ClientError::ContentType(CONTENT_TYPE).into()));
        }
        if response.body.length() != Some(0) {
            response
                .check_decoded()
                .map_err(|error| response.add_error_context(error))?;
        }
        Ok(EventReader::new(response.body))
    }
}

impl EventReader {
    /// Reads events from any body.
    pub fn new(body: Body) -> Self {
        Self {
            body,
            input: Bytes::new(),
            limit: DEFAULT_MAX_EVENT_BYTES,
            line: Vec::new(),
            is_after_cr: false,
            is_first_line: true,
            name: String::new(),
            data: String::new(),
            id: None,
            last_id: String::new(),
            retry: None,
        }
    }

    /// The maximum size of one event. Default: 4 MiB.
    #[must_use]
    pub fn max_event_bytes(mut self, bytes: usize) -> Self {
        self.limit = bytes;
        self
    }

    /// The next event, or `None` at the end. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Result<Option<ReceivedEvent>> {
        poll_fn(|cx| self.poll_event(cx)).await
    }

    /// The Last-Event-ID value that resumes after the events read so far.
    pub fn last_id(&self) -> Option<&str> {
        Some(&*self.last_id).filter(|id| !id.is_empty())
    }

    /// The reconnection delay that the server has requested.
    pub fn retry(&self) -> Option<Duration> {
        self.retry
    }

    fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<ReceivedEvent>>> {
        loop {
            if self.input.is_empty() {
                match ready!(self.body.poll_chunk(cx))? {
                    Some(chunk) => self.input = chunk,
                    None => return Poll::Ready(Ok(None)),
                }
            }
            let start = usize::from(mem::take(&mut self.is_after_cr) && self.input[0] == b'\n');
            let end =
                memchr::memchr2(b'\r', b'\n', &self.input[start..]).map(|offset| start + offset);
            let part = &self.input[start..end.unwrap_or(self.input.len())];
            if self.data.len() + self.line.len() + part.len() > self.limit {
                let (setting, limit) = ("max_event_bytes", self.limit);
                return Poll::Ready(Err(Fault::TooLarge { setting, limit }.into()));
            }
            self.line.extend_from_slice(part);
            let Some(end) = end else {
                self.input.clear();
                continue;
            };
            self.is_after_cr = self.input.split_to(end + 1)[end] == b'\r';
            let event = self.end_line();
            self.line.clear();
            if event.is_some() {
                return Poll::Ready(Ok(event));
            }
        }
    }

    fn end_line(&mut self) -> Option<ReceivedEvent> {
        let text = String::from_utf8_lossy(&self.line);
        let without_bom = text.strip_prefix('\u{feff}');
        let is_first_line = mem::take(&mut self.is_first_line);
        let line = without_bom.filter(|_| is_first_line).unwrap_or(&text);
        if line.is_empty() {
            return self.dispatch();
        }
        let (field, value) = line.split_once(':').unwrap_or((line, ""));
        let value = value.strip_prefix(' ').unwrap_or(value);
        match field {
            "data" => self.data.extend([value, "\n"]),
            "event" => value.clone_into(&mut self.name),
            "id" if !value.contains('\0') => self.id = Some(value.into()),
            "retry" if value.bytes().all(|byte| byte.is_ascii_digit()) => {
                self.retry = value.parse().ok().map(Duration::from_millis).or(self.retry);
            }
            _ => {}
        }
        None
    }

    fn dispatch(&mut self) -> Option<ReceivedEvent> {
        let (name, id) = (mem::take(&mut self.name), self.id.take());
        if let Some(id) = &id {
            self.last_id.clone_from(id);
        }
        // Removes the last line feed, and returns `None` if the event has no data.
        self.data.pop()?;
        let name = if name.is_empty() {
            "message".into()
        } else {
            name
        };
        let data = mem::take(&mut self.data);
        Some(ReceivedEvent { name, data, id })
    }
}

/// After an error, the stream ends.
impl Stream for EventReader {
    type Item = Result<ReceivedEvent>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let event = ready!(self.poll_event(cx));
        if event.is_err() {
            self.body = Body::empty();
            self.input = Bytes::new();
        }
        Poll::Ready(event.transpose())
    }
}
