//! The queue of published messages between a subscribed connection and its reader.
//!
//! The connection is not read while the queue is full, unless a confirmation is pending, which
//! the reader itself may be awaiting. The queue may then exceed its capacity by
//! `MAX_OVERRUN_BYTES`, after which the connection fails.

use std::sync::Arc;
use std::task::Context;

use wf_comm::Result;
use wf_comm::stream::{self, Receiver, Sender};
use wf_poller::raw::OnceSignal;
use wf_poller::raw::sync::Mutex;

use super::error::ClientError;
use super::topic::is_keyspace_channel;
use crate::{Blob, Value};

const QUEUE_BYTES: usize = 1 << 20;
const MAX_OVERRUN_BYTES: usize = 16 << 20;

/// An item of a [`Subscription`](super::Subscription).
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// A published message.
    Message(Message),
    /// The connection was lost and has been resubscribed, so messages may be missing. Messages
    /// that arrive before every topic is confirmed have a `Gap` on each side.
    Gap,
}

/// A published message.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message {
    /// The channel to which it was published.
    pub channel: Blob,
    /// The pattern that matched `channel`, for a pattern subscription.
    pub pattern: Option<Blob>,
    /// The published data.
    pub payload: Blob,
}

pub(super) fn create_queue() -> (Sender<Event>, Receiver<Event>) {
    stream::weighted_channel(QUEUE_BYTES, measure_bytes)
}

fn measure_bytes(event: &Event) -> usize {
    let Event::Message(message) = event else {
        return size_of::<Event>();
    };
    let pattern = message.pattern.as_deref().unwrap_or_default();
    size_of::<Event>() + message.channel.len() + pattern.len() + message.payload.len()
}

/// Which [`Event::Gap`] the reader has yet to receive.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum GapState {
    /// The previous connections were lost, and the reader has not been notified.
    Unreported,
    /// A `Gap` preceded an early message. Another follows when all topics are confirmed.
    Reported,
    Closed,
}

/// The state that the connections of one subscription share. They are replaced together.
pub(super) struct SinkGroup {
    gap: Mutex<GapState>,
    /// Set when any of the connections closes.
    pub(super) disconnected: OnceSignal,
}

impl SinkGroup {
    pub(super) fn new(gap: GapState) -> Arc<Self> {
        Arc::new(Self {
            gap: Mutex::new(gap),
            disconnected: OnceSignal::default(),
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SinkRole {
    /// Forwards every message. It is subscribed last, so its confirmation closes the gap.
    Main,
    /// Forwards only keyspace notifications. A cluster broadcasts other messages to every node.
    KeyspaceOnly,
}

/// A session's end of the queue.
pub(super) struct MessageSink {
    events: Sender<Event>,
    group: Arc<SinkGroup>,
    role: SinkRole,
    /// The bytes queued since the queue last had capacity.
    overrun_bytes: usize,
}

impl MessageSink {
    pub(super) fn new(events: Sender<Event>, group: Arc<SinkGroup>, role: SinkRole) -> Self {
        Self {
            events,
            group,
            role,
            overrun_bytes: 0,
        }
    }

    /// Returns whether the session may decode another value.
    pub(super) fn has_capacity(
        &mut self,
        is_confirmation_pending: bool,
        cx: &Context<'_>,
    ) -> Result<bool> {
        if self.events.poll_ready(cx).is_ready() {
            self.overrun_bytes = 0;
            Ok(true)
        } else if is_confirmation_pending && self.overrun_bytes > MAX_OVERRUN_BYTES {
            Err(ClientError::SlowReader.into())
        } else {
            Ok(is_confirmation_pending)
        }
    }

    /// Called when the server has confirmed every topic of a batch.
    pub(super) fn handle_confirmation(&mut self) {
        let mut gap = self.group.gap.lock();
        if self.role == SinkRole::Main && *gap != GapState::Closed {
            *gap = GapState::Closed;
            self.events.push(Event::Gap);
        }
    }

    /// Queues `value` if it is a message, and returns it if it is a reply.
    pub(super) fn take_message(&mut self, mut value: Value) -> Option<Value> {
        use Value::Bulk;
        let (Value::Array(parts) | Value::Push(parts)) = &mut value else {
            return Some(value);
        };
        let (pattern, channel, payload) = match &mut parts[..] {
            [Bulk(kind), Bulk(channel), Bulk(payload)] if *kind == "message" => {
                (None, channel, payload)
            }
            [Bulk(kind), Bulk(pattern), Bulk(channel), Bulk(payload)] if *kind == "pmessage" => {
                (Some(pattern), channel, payload)
            }
            _ => return Some(value),
        };
        if self.role == SinkRole::KeyspaceOnly && !is_keyspace_channel(channel) {
            return None;
        }
        let event = Event::Message(Message {
            channel: std::mem::take(channel),
            pattern: pattern.map(std::mem::take),
            payload: std::mem::take(payload),
        });
        let mut gap = self.group.gap.lock();
        if *gap == GapState::Unreported {
            *gap = GapState::Reported;
            self.events.push(Event::Gap);
        }
        drop(gap);
        self.overrun_bytes += measure_bytes(&event);
        self.events.push(event);
        None
    }
}

impl Drop for MessageSink {
    fn drop(&mut self) {
        self.group.disconnected.set();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reading_stops_at_1_mib_or_at_16_mib_if_a_confirmation_is_pending() {
        let cx = &Context::from_waker(std::task::Waker::noop());
        for (size, is_confirmation_pending, expected) in [
            ((1 << 20) - 1, false, Some(true)),
            (1 << 20, false, Some(false)),
            (16 << 20, true, Some(true)),
            ((16 << 20) + 1, true, None),
        ] {
            let (events, _reader) = create_queue();
            let mut sink =
                MessageSink::new(events, SinkGroup::new(GapState::Closed), SinkRole::Main);
            let payload = "x".repeat(size - size_of::<Event>());
            let parts = ["message", "", &payload].map(|part| Value::Bulk(part.into()));
            assert_eq!(sink.take_message(Value::Push(parts.into())), None);
            assert_eq!(
                sink.has_capacity(is_confirmation_pending, cx).ok(),
                expected
            );
        }
    }
}
