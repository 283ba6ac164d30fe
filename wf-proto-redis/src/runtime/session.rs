//! One client connection.
//!
//! Replies arrive in the order of their commands, and each command has exactly one. A cancelled
//! call keeps its position in `pending`, so its reply cannot reach another caller.

use std::collections::VecDeque;
use std::sync::atomic::Ordering;
use std::task::Context;

use wf_comm::client::{CallId, ClientSession, Replies};
use wf_comm::{Activity, Fault, Result, Wire};

use super::handshake::Handshake;
use super::io::get_read_activity;
use super::request::{EncodedBatch, Request};
use super::sink::MessageSink;
use crate::codec::Decoder;
use crate::{Limits, Value};

/// How many calls share a connection before another is opened.
pub(super) const MAX_IN_FLIGHT: usize = 16_384;

pub(super) struct Session {
    decoder: Decoder,
    mode: Mode,
    lifecycle: Lifecycle,
    pending: VecDeque<(CallId, Expected)>,
    /// The replies received so far for the batch at the front of `pending`.
    batch_replies: Vec<Value>,
}

/// How input is interpreted.
enum Mode {
    Handshake(Box<Handshake>),
    Replies,
    /// Replies, interleaved with published messages.
    Subscribed(MessageSink),
}

/// The replies that complete a call.
#[derive(Clone, Copy)]
enum Expected {
    Single,
    Batch(usize),
    /// A batch that ends with EXEC.
    Transaction(usize),
}

/// Whether the connection accepts calls, and whether the server may be delaying a reply.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Lifecycle {
    Open,
    Blocked,
    /// Accepts no calls, and closes after the pending replies.
    Draining,
    BlockedDraining,
    Closed,
}

#[derive(Clone, Copy)]
enum Transition {
    BlockingCommandWritten,
    ReusePrevented,
    AllRepliesReceived,
    CallCancelled,
}

impl Lifecycle {
    #[inline]
    fn apply(&mut self, transition: Transition) {
        use {Lifecycle::*, Transition::*};
        *self = match (*self, transition) {
            (Open, BlockingCommandWritten) => Blocked,
            (Draining, BlockingCommandWritten) | (Blocked, ReusePrevented) => BlockedDraining,
            (Open, ReusePrevented) => Draining,
            (Blocked, AllRepliesReceived) => Open,
            (Draining | BlockedDraining, AllRepliesReceived) => Closed,
            // Only closing the connection keeps a cancelled BLPOP from removing an item.
            (Blocked | BlockedDraining, CallCancelled) => Closed,
            (unchanged, _) => unchanged,
        };
    }
}

impl Session {
    pub(super) fn new(limits: Limits, handshake: Handshake) -> Self {
        Self {
            decoder: Decoder::new(limits),
            mode: Mode::Handshake(Box::new(handshake)),
            lifecycle: Lifecycle::Open,
            pending: VecDeque::new(),
            batch_replies: Vec::new(),
        }
    }

    fn write_batch(&mut self, batch: &mut EncodedBatch, wire: &mut Wire) -> Expected {
        wire.output.share(&batch.bytes);
        if let Some(is_written) = &batch.is_written {
            // The caller reads it after cancelling, which takes the lock that is held here.
            is_written.store(true, Ordering::Relaxed);
        }
        if batch.is_blocking {
            self.lifecycle.apply(Transition::BlockingCommandWritten);
        }
        if batch.prevents_reuse {
            self.lifecycle.apply(Transition::ReusePrevented);
        }
        if let Some(sink) = batch.sink.take() {
            self.mode = Mode::Subscribed(sink);
        }
        if batch.is_transaction {
            Expected::Transaction(batch.reply_count)
        } else {
            Expected::Batch(batch.reply_count)
        }
    }

    #[inline]
    fn handle_reply(&mut self, mut reply: Value, replies: &mut Replies<Value>) -> Result<()> {
        // After a failover, the host name may resolve to another server.
        if reply
            .as_error()
            .is_some_and(|error| error.code() == "READONLY")
        {
            self.lifecycle.apply(Transition::ReusePrevented);
        }
        let Some(&(call, expected)) = self.pending.front() else {
            // The server sends an error such as "max number of clients reached" before it closes.
            return Err(match reply {
                Value::Error(error) => error.into(),
                _ => Fault::Unsolicited.into(),
            });
        };
        if let Expected::Batch(count) | Expected::Transaction(count) = expected {
            self.batch_replies.push(reply);
            if self.batch_replies.len() < count {
                return Ok(());
            }
            // If EXEC is disabled, the server would queue the other callers' commands.
            if let (Expected::Transaction(_), Some(Value::Error(error))) =
                (expected, self.batch_replies.last())
                && error.text().starts_with(b"ERR unknown command")
                && self.batch_replies.contains(&Value::Status("QUEUED".into()))
            {
                return Err(error.clone().into());
            }
            reply = Value::Array(std::mem::take(&mut self.batch_replies));
            if let Mode::Subscribed(sink) = &mut self.mode {
                sink.handle_confirmation();
            }
        }
        self.pending.pop_front();
        replies.complete(call, Ok(reply));
        Ok(())
    }

    /// Decodes messages and replies. Returns whether it stopped because the sink is full.
    fn read_messages(
        &mut self,
        wire: &mut Wire,
        replies: &mut Replies<Value>,
        cx: &Context<'_>,
    ) -> Result<bool> {
        while let Mode::Subscribed(sink) = &mut self.mode {
            if !sink.has_capacity(!self.pending.is_empty(), cx)? {
                return Ok(true);
            }
            let Some(value) = self.decoder.decode(&mut wire.input)? else {
                break;
            };
            if let Some(reply) = sink.take_message(value) {
                self.handle_reply(reply, replies)?;
            }
        }
        Ok(false)
    }
}

impl ClientSession for Session {
    type Request = Request;
    type Response = Value;

    #[inline]
    fn available_capacity(&self) -> usize {
        match self.lifecycle {
            Lifecycle::Open | Lifecycle::Blocked => {
                MAX_IN_FLIGHT.saturating_sub(self.pending.len())
            }
            _ => 0,
        }
    }

    #[inline]
    fn start(&mut self, call: CallId, request: &mut Request, wire: &mut Wire) -> Result<()> {
        let expected = match request {
            Request::Single(command, _) if !command.is_large() => {
                command.encode(wire.output.buffer());
                Expected::Single
            }
            Request::Single(..) | Request::Large(..) => {
                request.write_large(&mut wire.output);
                Expected::Single
            }
            Request::Batch(batch) => self.write_batch(batch, wire),
        };
        self.pending.push_back((call, expected));
        Ok(())
    }

    #[inline]
    fn advance(
        &mut self,
        wire: &mut Wire,
        replies: &mut Replies<Value>,
        cx: &mut Context<'_>,
    ) -> Result<Activity> {
        if let Mode::Handshake(handshake) = &mut self.mode {
            if handshake.poll(wire, &mut self.decoder, cx)?.is_pending() {
                return Ok(Activity::Login);
            }
            self.mode = Mode::Replies;
        }
        let is_subscribed = matches!(self.mode, Mode::Subscribed(_));
        if !is_subscribed {
            while let Some(reply) = self.decoder.decode(&mut wire.input)? {
                if !matches!(reply, Value::Push(_)) {
                    self.handle_reply(reply, replies)?;
                }
            }
        } else if self.read_messages(wire, replies, cx)? {
            return Ok(Activity::Paused);
        }
        if self.pending.is_empty() {
            self.lifecycle.apply(Transition::AllRepliesReceived);
        }
        Ok(
            match (
                self.lifecycle,
                get_read_activity(&self.decoder, &wire.input),
            ) {
                (Lifecycle::Closed, _) => Activity::Closed,
                (_, Some(activity)) => activity,
                (Lifecycle::Blocked | Lifecycle::BlockedDraining, None) => Activity::Listening,
                _ if is_subscribed => Activity::Listening,
                _ if self.pending.is_empty() => Activity::Idle,
                _ => Activity::Waiting,
            },
        )
    }

    fn cancel(&mut self, _: CallId) {
        self.lifecycle.apply(Transition::CallCancelled);
    }
}
