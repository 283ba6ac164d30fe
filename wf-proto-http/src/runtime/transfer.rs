//! Transfers bodies between a [`Wire`] and a [`Body`], for both servers and clients.

use std::task::{Context, Poll};

use wf_comm::stream::Sender;
use wf_comm::{Activity, Error, ErrorKind, Fault, Result, Wire};
use wf_poller::raw::catch_panic;

use super::body::{BodyFrame, Storage};
use super::failure::from_peer;
use super::{Body, Http};
use crate::Headers;
use crate::codec::{
    BodyDecoder, BodyStep, Framing, encode_chunk_end, encode_chunk_header, encode_last_chunk,
};

/// A body that is being received.
pub(super) struct Incoming {
    decoder: BodyDecoder,
    sender: Sender<BodyFrame>,
    /// The number of bytes discarded since the body was dropped, if it was.
    discarded: Option<u64>,
}

impl Incoming {
    /// Returns the body that follows a head, and its transfer unless it is completely buffered.
    #[inline]
    pub(super) fn start(
        framing: Framing,
        http: &Http,
        is_request: bool,
        wire: &mut Wire,
    ) -> (Body, Option<Box<Self>>) {
        let length = match framing {
            Framing::Empty | Framing::Length(0) => return (Body::empty(), None),
            Framing::Length(length)
                if length <= http.max_body_bytes.min(wire.input.len() as u64) =>
            {
                return (wire.input.take(length as usize).into(), None);
            }
            Framing::Length(length) => Some(length),
            Framing::Chunked | Framing::UntilClose => None,
        };
        let (sender, body) = Body::with_channel(length, http.max_body_bytes, is_request);
        let decoder = if is_request {
            BodyDecoder::new(framing, http.limits)
        } else {
            BodyDecoder::for_response(framing, http.limits)
        };
        (
            body,
            Some(Box::new(Self {
                decoder,
                sender,
                discarded: None,
            })),
        )
    }

    /// Forwards the buffered input to the body. Returns the activity that it is blocked on, or
    /// `None` at the end.
    pub(super) fn transfer(
        &mut self,
        wire: &mut Wire,
        cx: &Context<'_>,
    ) -> Result<Option<Activity>> {
        loop {
            if !self.decoder.is_done() {
                match self.sender.poll_ready(cx) {
                    Poll::Pending => return Ok(Some(Activity::Paused)),
                    Poll::Ready(false) => self.discarded = self.discarded.or(Some(0)),
                    Poll::Ready(true) => {}
                }
            }
            let (used, step) = self.decoder.decode(&wire.input).map_err(from_peer)?;
            match (step, &mut self.discarded) {
                (BodyStep::Data(_), Some(discarded)) => {
                    *discarded += used as u64;
                    wire.input.consume(used);
                }
                (BodyStep::Data(range), None) => {
                    wire.input.consume(range.start);
                    self.sender
                        .push(BodyFrame::Data(wire.input.take(range.len())));
                    wire.input.consume(used - range.end);
                }
                (BodyStep::End(trailers), _) => {
                    wire.input.consume(used);
                    self.sender.push(BodyFrame::End(trailers));
                    return Ok(None);
                }
                (BodyStep::NeedMore, _) => {
                    wire.input.consume(used);
                    if !wire.input.is_eof() {
                        return Ok(Some(Activity::Streaming));
                    }
                    if !wire.input.is_ended_cleanly() {
                        return Err(self.create_unclean_eof_error(wire));
                    }
                    self.decoder.finish().map_err(from_peer)?;
                    self.sender.push(BodyFrame::End(Headers::new()));
                    return Ok(None);
                }
            }
        }
    }

    #[cold]
    fn create_unclean_eof_error(&self, wire: &Wire) -> Error {
        if wire.tls().is_some() && self.decoder.ends_at_eof() {
            let message = "the peer closed the TLS connection without close_notify, so the body, which has no length, may be truncated";
            return Error::new(ErrorKind::Io, message);
        }
        Fault::ClosedByPeer.into()
    }

    /// Whether the body so far conforms to RFC 9112.
    pub(super) fn is_conforming(&self) -> bool {
        self.decoder.is_conforming()
    }

    /// Returns `true` once the body has been polled, and `false` if it was dropped.
    pub(super) fn poll_demand(&self, cx: &Context<'_>) -> Poll<bool> {
        self.sender.poll_demand(cx)
    }

    /// If the body was dropped, returns a lower bound on the total number of bytes to discard.
    pub(super) fn discard_len(&self) -> Option<u64> {
        let discarded = self
            .sender
            .is_closed()
            .then(|| self.discarded.unwrap_or(0))?;
        Some(discarded.saturating_add(self.decoder.remaining()))
    }

    pub(super) fn fail(&self, error: Error) {
        self.sender.fail(error);
    }
}

/// A streamed body that is being sent.
pub(super) struct Outgoing {
    body: Body,
    is_chunked: bool,
}

impl Outgoing {
    /// Writes `body`, and returns its transfer if it is a stream, which it takes.
    #[inline(always)]
    pub(super) fn start(body: &mut Body, framing: Framing, wire: &mut Wire) -> Option<Self> {
        match &body.0 {
            _ if framing.is_empty() => {}
            Storage::Static(bytes) => wire.output.write_static(bytes),
            Storage::Buffered(bytes) => wire.output.share(bytes),
            Storage::Streamed(_) => {
                let (body, is_chunked) = (std::mem::take(body), framing == Framing::Chunked);
                return Some(Self { body, is_chunked });
            }
        }
        None
    }

    /// Writes available chunks until the output is full. Returns whether the body has ended.
    pub(super) fn transfer(&mut self, wire: &mut Wire, cx: &mut Context<'_>) -> Result<bool> {
        while !wire.output.is_full() {
            #[cfg(feature = "files")]
            if !self.is_chunked && self.body.send_file(wire) {
                continue;
            }
            let Poll::Ready(chunk) = catch_panic(|| self.body.poll_chunk(cx))? else {
                // The declared length has been written, so the stream's EOF is not awaited.
                return Ok(self.body.length() == Some(0));
            };
            match (chunk?, self.is_chunked) {
                (Some(bytes), true) => {
                    encode_chunk_header(wire.output.buffer(), bytes.len());
                    wire.output.share(&bytes);
                    encode_chunk_end(wire.output.buffer());
                }
                (Some(bytes), false) => wire.output.share(&bytes),
                (None, true) => {
                    encode_last_chunk(
                        wire.output.buffer(),
                        self.body.trailers().unwrap_or(&Headers::new()),
                    );
                    return Ok(true);
                }
                (None, false) => return Ok(true),
            }
        }
        Ok(false)
    }
}
