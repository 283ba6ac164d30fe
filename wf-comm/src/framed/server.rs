//! The server for a [`Codec`].

use std::collections::HashMap;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::codec::{Codec, Matching, QUEUE_CAPACITY, encode_message};
use super::reader::MessageReader;
use crate::observe::{Operation, Verdict};
use crate::server::{Next, Respond, ServerContext, ServerProtocol, ServerSession};
use crate::stream::{self, Receiver, Sender, TrySendError};
use crate::{Activity, Connection, Error, Result, Wire};

/// A server that uses the codec `C`. Its handler takes a [`Request`] and returns an `Option` of the
/// response, optionally in a `Result`. `None` sends no response, and an `Err` is logged.
pub type Server<C, H> = crate::Server<Framed<C>, H>;

type Hook<C> = Option<Arc<dyn Fn(&Peer<C>) + Send + Sync>>;

/// The server side of a [`Codec`], with optional connection open and close hooks.
#[derive(Clone, Default)]
#[must_use]
pub struct Framed<C: Codec> {
    codec: C,
    on_open: Hook<C>,
    on_close: Hook<C>,
}

impl<C: Codec> Framed<C> {
    /// Creates the protocol. Each connection gets a clone of `codec`.
    pub fn new(codec: C) -> Self {
        Self {
            codec,
            on_open: None,
            on_close: None,
        }
    }

    /// Calls `hook` on the poller for each new connection, before its first request.
    pub fn on_open(mut self, hook: impl Fn(&Peer<C>) + Send + Sync + 'static) -> Self {
        self.on_open = Some(Arc::new(hook));
        self
    }

    /// Calls `hook` on the poller when a connection that was opened closes.
    pub fn on_close(mut self, hook: impl Fn(&Peer<C>) + Send + Sync + 'static) -> Self {
        self.on_close = Some(Arc::new(hook));
        self
    }
}

/// A decoded message and its connection.
#[derive(Debug)]
#[non_exhaustive]
pub struct Request<C: Codec> {
    /// The decoded message.
    pub message: C::Incoming,
    /// The zero-based sequence number of the request on its connection.
    pub sequence: u64,
    /// The connection on which the message arrived.
    pub peer: Peer<C>,
}

/// A [`Connection`] to which messages can be pushed from any thread.
///
/// While a clone exists, the connection has no idle timeout, and a graceful shutdown waits for it
/// until `stop_timeout`.
pub struct Peer<C: Codec>(Connection, Sender<C::Outgoing>);

impl<C: Codec> Peer<C> {
    /// Queues `message`, waiting while the queue is full. Messages that a handler pushes are sent
    /// before its response. Fails once the connection has closed.
    pub async fn push(&self, message: C::Outgoing) -> Result<()> {
        self.1.send(message).await
    }

    /// Queues `message` unless the queue is full, so that one slow reader does not block a
    /// broadcast.
    pub fn try_push(&self, message: C::Outgoing) -> Result<(), TrySendError<C::Outgoing>> {
        self.1.try_send(message)
    }
}

impl<C: Codec> Clone for Peer<C> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), self.1.clone())
    }
}

impl<C: Codec> Deref for Peer<C> {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.0
    }
}

impl<C: Codec> ServerProtocol for Framed<C> {
    type Request = Request<C>;
    type Response = Result<Option<C::Outgoing>>;
    type Session = Session<C>;

    const NAME: &'static str = C::NAME;

    fn describe<'a>(&self, request: &'a Request<C>) -> Operation<'a> {
        Operation::default().with_connection(&request.peer)
    }

    fn verdict(&self, response: &Self::Response) -> Verdict {
        response
            .as_ref()
            .map_or_else(Verdict::error, |_| Verdict::OK)
    }

    fn open(&self) -> Session<C> {
        let (sender, push_queue) = stream::channel(QUEUE_CAPACITY);
        Session {
            framed: self.clone(),
            reader: MessageReader::default(),
            initial_sender: Some(sender),
            peer: None,
            push_queue,
            pending_ids: HashMap::new(),
            responses: Vec::new(),
            is_shutdown_message_sent: false,
        }
    }
}

impl<C: Codec> Respond<Option<C::Outgoing>> for Framed<C> {
    fn respond(reply: Option<C::Outgoing>) -> Self::Response {
        Ok(reply)
    }
}

impl<C: Codec> Respond<Result<Option<C::Outgoing>>> for Framed<C> {
    fn respond(reply: Self::Response) -> Self::Response {
        reply
    }
}

/// The session of one connection of a [`Framed`] server.
pub struct Session<C: Codec> {
    framed: Framed<C>,
    reader: MessageReader,
    initial_sender: Option<Sender<C::Outgoing>>,
    peer: Option<Peer<C>>,
    push_queue: Receiver<C::Outgoing>,
    /// The ID of each request whose handler is running, indexed by sequence number.
    pending_ids: HashMap<u64, u32>,
    /// Responses that are written after the queued pushes.
    responses: Vec<C::Outgoing>,
    is_shutdown_message_sent: bool,
}

impl<C: Codec> Session<C> {
    /// Writes pushed messages and then responses. Returns whether the output has capacity for more.
    fn write_pending(&mut self, wire: &mut Wire, cx: &Context<'_>) -> Result<bool> {
        // The loop is bounded, so that continuous pushes cannot starve responses or reads.
        for _ in 0..QUEUE_CAPACITY {
            let Poll::Ready(Some(message)) = self.push_queue.poll_next(cx)? else {
                break;
            };
            encode_message(&mut self.framed.codec, &message, wire)?;
            // Each datagram must be sent before the next one is encoded.
            if wire.is_datagram() {
                wire.wake_when_sent();
                return Ok(true);
            }
            cx.waker().wake_by_ref();
        }
        for reply in self.responses.drain(..) {
            encode_message(&mut self.framed.codec, &reply, wire)?;
        }
        Ok(!wire.output.is_full())
    }
}

impl<C: Codec> ServerSession for Session<C> {
    type Request = Request<C>;
    type Response = Result<Option<C::Outgoing>>;

    fn advance(
        &mut self,
        wire: &mut Wire,
        context: &ServerContext,
        cx: &mut Context<'_>,
    ) -> Result<Next<Request<C>>> {
        if let Some(sender) = self.initial_sender.take() {
            let peer = self.peer.insert(Peer(context.connection().clone(), sender));
            self.framed.on_open.as_ref().inspect(|hook| hook(peer));
        }
        if context.is_stopping() && !std::mem::replace(&mut self.is_shutdown_message_sent, true) {
            self.responses.extend(self.framed.codec.goodbye());
        }
        let has_capacity = self.write_pending(wire, cx)?;
        let codec = &mut self.framed.codec;
        let max_concurrency = match codec.matching() {
            // No more requests will be decoded, so reading must pause while handlers finish.
            _ if context.connection().is_closing() => 1,
            Matching::InOrder(_) => 1,
            by_id => by_id.depth(),
        };
        if self.pending_ids.len() >= max_concurrency || !has_capacity {
            return Ok(Next::Wait(Activity::Waiting));
        }
        // Let the connections that handlers have pushed to write before their queues overflow.
        if !wire.input.is_empty() && !wire.is_datagram() && stream::take_yield_hint() {
            cx.waker().wake_by_ref();
            return Ok(Next::Wait(Activity::Paused));
        }
        if let Some(peer) = &self.peer
            && !peer.is_closing()
            && let Some(message) = self.reader.decode_message(codec, wire)?
        {
            let (sequence, peer) = (context.sequence(), peer.clone());
            self.pending_ids.insert(sequence, codec.id(&message));
            return Ok(Next::Request(Request {
                message,
                sequence,
                peer,
            }));
        }
        let is_peer_retained = self.pending_ids.is_empty() && self.push_queue.sender_count() > 1;
        Ok(Next::Wait(self.reader.select_activity(
            wire,
            if is_peer_retained {
                Activity::Listening
            } else {
                Activity::Idle
            },
        )))
    }

    fn respond(
        &mut self,
        sequence: u64,
        response: Result<Self::Response>,
        _: &mut Wire,
        context: &ServerContext,
    ) -> Result<()> {
        if let Ok(Err(error)) = &response {
            tracing::error!(%error, peer = %context.connection().peer(), "request handler failed");
        }
        let (codec, id) = (&self.framed.codec, self.pending_ids.remove(&sequence));
        let to_error_response = |error: Error| codec.error_reply(&error).map(Some).ok_or(error);
        if let Some(mut reply) = response.flatten().or_else(to_error_response)? {
            codec.set_id(&mut reply, id.unwrap_or_default());
            self.responses.push(reply);
        }
        Ok(())
    }

    fn fail(&mut self, _: &Error, wire: &mut Wire) {
        // The responses of other handlers are still valid.
        let _ = self.write_pending(wire, &Context::from_waker(std::task::Waker::noop()));
    }
}

impl<C: Codec> Drop for Session<C> {
    fn drop(&mut self) {
        if let (Some(hook), Some(peer)) = (&self.framed.on_close, &self.peer) {
            hook(peer);
        }
    }
}

impl<C: Codec> fmt::Debug for Framed<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Framed").finish_non_exhaustive()
    }
}

impl<C: Codec> fmt::Debug for Peer<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Peer({})", self.0.peer())
    }
}

impl<C: Codec> fmt::Debug for Session<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session")
            .field("peer", &self.peer)
            .finish_non_exhaustive()
    }
}
