//! The receiving half of a WebSocket.
//!
//! Two tasks read: the application, while `WebSocket::next` is pending, and otherwise a background
//! task. The latter responds to pings and queues other frames undecoded, so the application still sees
//! messages, errors and the close in their original order.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use wf_comm::{Bytes, Error, Result};
use wf_poller::raw::sync::{set_waker, wake};
use wf_poller::{Instant, Sleep, sleep_until};

use super::error::WebSocketError;
use super::message::Message;
use super::protocol::{Decoded, Protocol, max_frame_bytes};
use super::settings::WebSocketSettings;
use super::splitter::{EncodedFrame, FrameSplitter};
use crate::Body;

/// The idle time that one byte of an incomplete message cancels. A peer that sends less than 128
/// bytes per second must respond to pings, as an idle peer must.
const IDLE_CREDIT_PER_BYTE: Duration = Duration::from_nanos(1_000_000_000 / 128);
/// The memory of queued frames at which the background task stops reading.
const MAX_READ_AHEAD_BYTES: usize = 128 * 1024;

/// The code and reason of the peer's close frame, or the error that ended the socket.
pub(super) type CloseResult = Result<(u16, String)>;

/// The result of [`Reader::poll_next`].
pub(super) enum ReadEvent {
    Message(Message),
    Closed(CloseResult),
    /// Reading is paused until the output has capacity.
    OutputFull,
}

/// The result of [`Reader::poll_read_ahead`].
pub(super) enum ReadAheadEvent {
    /// Reading is paused until the output has capacity.
    OutputFull,
    /// A terminal frame is queued, with no unread message before it.
    CloseQueued,
}

#[derive(Debug)]
pub(super) struct Reader {
    input: Body,
    unread: Bytes,
    splitter: FrameSplitter,
    queued_frames: VecDeque<EncodedFrame>,
    queued_bytes: usize,
    close_result: Option<CloseResult>,
    /// Whether `WebSocket::next` is pending, and therefore owns the waker slot of `input`.
    is_next_pending: bool,
    background_waker: Option<Waker>,
    keepalive: Keepalive,
}

impl Reader {
    pub(super) fn new(input: Body, settings: &WebSocketSettings) -> Self {
        Self {
            input,
            unread: Bytes::new(),
            splitter: FrameSplitter::new(max_frame_bytes(settings.max_message_bytes)),
            queued_frames: VecDeque::new(),
            queued_bytes: 0,
            close_result: None,
            is_next_pending: false,
            background_waker: None,
            keepalive: Keepalive::new(settings.ping_interval),
        }
    }

    /// Reads on behalf of the application. If it stops polling after `Pending`, it must call
    /// [`resume_read_ahead`](Self::resume_read_ahead).
    pub(super) fn poll_next(
        &mut self,
        protocol: &mut Protocol,
        cx: &mut Context<'_>,
    ) -> Poll<ReadEvent> {
        self.is_next_pending = true;
        let event = loop {
            if let Some(result) = &self.close_result {
                break ReadEvent::Closed(result.clone());
            }
            if protocol.is_pong_limit_reached() {
                break ReadEvent::OutputFull;
            }
            if let Some(frame) = self.next_frame() {
                if let Some(message) = self.decode_frame(protocol, frame) {
                    break ReadEvent::Message(message);
                }
                continue;
            }
            let error = match self.poll_input(cx) {
                Poll::Ready(Ok(())) => continue,
                Poll::Ready(Err(error)) => error,
                Poll::Pending => ready!(self.keepalive.poll_timeout(protocol, cx)),
            };
            self.fail(protocol, error);
        };
        self.resume_read_ahead();
        Poll::Ready(event)
    }

    pub(super) fn resume_read_ahead(&mut self) {
        self.is_next_pending = false;
        wake(self.background_waker.take());
    }

    /// Reads on behalf of the background task, unless the application is reading.
    pub(super) fn poll_read_ahead(
        &mut self,
        protocol: &mut Protocol,
        cx: &mut Context<'_>,
    ) -> Poll<ReadAheadEvent> {
        while !self.is_next_pending && self.close_result.is_none() {
            if self.is_close_next() {
                return Poll::Ready(ReadAheadEvent::CloseQueued);
            }
            if self.queued_bytes + self.splitter.buffered_len() >= MAX_READ_AHEAD_BYTES
                || self
                    .queued_frames
                    .back()
                    .is_some_and(EncodedFrame::is_terminal)
            {
                break;
            }
            if protocol.is_pong_limit_reached() {
                return Poll::Ready(ReadAheadEvent::OutputFull);
            }
            match self.splitter.next_frame(&mut self.unread) {
                Some(frame) if frame.is_ping_or_pong() => drop(self.decode_frame(protocol, frame)),
                Some(frame) => {
                    self.queued_bytes += memory_size(&frame);
                    self.queued_frames.push_back(frame);
                }
                // `input` repeats its error or EOF, so `poll_next` reports it after the queue.
                None if !matches!(self.poll_input(cx), Poll::Ready(Ok(()))) => break,
                None => {}
            }
        }
        set_waker(&mut self.background_waker, cx.waker());
        Poll::Pending
    }

    fn is_close_next(&self) -> bool {
        self.queued_frames
            .front()
            .is_some_and(EncodedFrame::is_terminal)
    }

    /// Responds to the frame of [`ReadAheadEvent::CloseQueued`], unless the application has read it.
    pub(super) fn decode_queued_close(&mut self, protocol: &mut Protocol) {
        if self.is_close_next()
            && let Some(frame) = self.next_frame()
        {
            self.decode_frame(protocol, frame);
        }
    }

    /// Drops the input and the queued frames, so that the connection discards further input.
    pub(super) fn discard_input(&mut self) {
        self.input = Body::empty();
        self.unread = Bytes::new();
        self.splitter = FrameSplitter::new(0);
        self.queued_frames = VecDeque::new();
    }

    fn next_frame(&mut self) -> Option<EncodedFrame> {
        let Some(frame) = self.queued_frames.pop_front() else {
            return self.splitter.next_frame(&mut self.unread);
        };
        self.queued_bytes -= memory_size(&frame);
        Some(frame)
    }

    /// Returns the message that `frame` completes, if any. A close or an error sets `close_result`.
    fn decode_frame(&mut self, protocol: &mut Protocol, frame: EncodedFrame) -> Option<Message> {
        match protocol.decode_frame(frame) {
            Ok(Decoded::Message(message)) => {
                self.keepalive.reset();
                return Some(message);
            }
            Ok(Decoded::PingOrPong) => self.keepalive.reset(),
            Ok(Decoded::Fragment) => {}
            Ok(Decoded::Close(code, reason)) => self.close_result = Some(Ok((code, reason))),
            Err(error) => self.fail(protocol, error),
        }
        None
    }

    fn fail(&mut self, protocol: &mut Protocol, error: Error) {
        protocol.abort(&error);
        self.close_result = Some(Err(error));
    }

    /// Refills `unread`, which must be empty.
    fn poll_input(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        self.unread = ready!(self.input.poll_chunk(cx))?.ok_or(WebSocketError::UnexpectedEof)?;
        self.keepalive.on_read(self.unread.len());
        Poll::Ready(Ok(()))
    }
}

fn memory_size(frame: &EncodedFrame) -> usize {
    size_of::<EncodedFrame>() + frame.bytes.len()
}

/// Pings an idle peer, and detects one that does not respond.
#[derive(Debug)]
struct Keepalive {
    ping_interval: Duration,
    idle_since: Instant,
    /// Whether a ping was sent after `idle_since`.
    is_ping_sent: bool,
    last_read_at: Instant,
    timer: Sleep,
}

impl Keepalive {
    fn new(ping_interval: Duration) -> Self {
        let now = Instant::now();
        Self {
            ping_interval,
            idle_since: now,
            is_ping_sent: false,
            last_read_at: now,
            timer: sleep_until(now + ping_interval),
        }
    }

    /// Records that the peer was active at the last read.
    fn reset(&mut self) {
        self.idle_since = self.last_read_at;
        self.is_ping_sent = false;
    }

    fn on_read(&mut self, byte_count: usize) {
        self.last_read_at = Instant::now_cached();
        self.idle_since += IDLE_CREDIT_PER_BYTE * byte_count.try_into().unwrap_or(u32::MAX);
        if self.idle_since >= self.last_read_at {
            self.reset();
        }
    }

    /// Sends a ping when one is due. Returns an error if the peer has not responded in time.
    fn poll_timeout(&mut self, protocol: &mut Protocol, cx: &mut Context<'_>) -> Poll<Error> {
        // The timer is rescheduled only when it fires, so a busy socket does no timer operations.
        loop {
            ready!(Pin::new(&mut self.timer).poll(cx));
            let now = Instant::now();
            let mut deadline = self.idle_since + self.ping_interval;
            if self.is_ping_sent {
                deadline += self.ping_interval;
                if now >= deadline {
                    return Poll::Ready(WebSocketError::PongTimeout(self.ping_interval).into());
                }
            } else if now >= deadline {
                protocol.send_ping();
                // The peer gets a full interval to respond, even if the ping was sent late.
                self.idle_since = now - self.ping_interval;
                self.is_ping_sent = true;
                deadline = now + self.ping_interval;
            }
            self.timer = sleep_until(deadline);
        }
    }
}
