//! The [`Codec`] trait and the types in its signatures.

use crate::names::RoutingKey;
use crate::{Input, Output, Result, Wire};

/// The capacity, in messages, of the channels between a connection and application code.
pub(super) const QUEUE_CAPACITY: usize = 64;

/// Decodes and encodes the messages of one side of a protocol. Each connection has its own clone.
/// Only `decode` and `encode` are required.
pub trait Codec: Clone + Send + Sync + 'static {
    /// The message type that this side receives.
    type Incoming: Send + 'static;
    /// The message type that this side sends.
    type Outgoing: Send + 'static;

    /// The protocol name in spans and metrics.
    const NAME: &'static str = "custom";

    /// Decodes one message from the front of `input`, or returns `None` if it is incomplete. Bytes
    /// consumed from an incomplete message count towards its size limit and timeout. An error
    /// closes the connection.
    fn decode(&mut self, input: &mut Input) -> Result<Option<Self::Incoming>>;

    /// Appends `message` to `output`. On an error, the appended bytes are rolled back.
    fn encode(&mut self, message: &Self::Outgoing, output: &mut Output) -> Result<()>;

    /// Returns the maximum size of an incoming message in bytes. Default: 16 MiB.
    fn max_message_bytes(&self) -> usize {
        16 << 20
    }

    /// Called after `decode` returns `None`. Returns whether the consumed bytes belong to no
    /// message, like a heartbeat or a blank line, which resets the size limit and timeout. `decode`
    /// should therefore return `None` after skipping such bytes; it is called again immediately.
    fn is_between_messages(&self) -> bool {
        false
    }

    /// Returns how requests share a connection. Default: one request at a time.
    fn matching(&self) -> Matching {
        Matching::InOrder(1)
    }

    /// With [`Matching::ById`], returns the request ID in `message`.
    fn id(&self, _message: &Self::Incoming) -> u32 {
        0
    }

    /// With [`Matching::ById`], stores `id` in `message`.
    fn set_id(&self, _message: &mut Self::Outgoing, _id: u32) {}

    /// Called after each `decode`. Returns a message to send immediately, even while an incoming
    /// message is incomplete, such as a "continue" response or a protocol error.
    #[doc(alias = "interim_response")]
    fn feedback(&mut self) -> Option<Self::Outgoing> {
        None
    }

    /// On a server, returns the response to send when a handler fails or panics, or the server is
    /// overloaded. With `None`, the connection closes.
    fn error_reply(&self, _error: &crate::Error) -> Option<Self::Outgoing> {
        None
    }

    /// On a server, returns the message to send to each peer when a shutdown begins. Requests that
    /// are already in transit are still handled, so a restart loses none.
    #[doc(alias = "shutdown_message")]
    fn goodbye(&self) -> Option<Self::Outgoing> {
        None
    }

    /// On a client, returns whether `message` is the server's [`goodbye`](Self::goodbye) message. A
    /// [`Client`](super::Client) then completes its pending calls and sends new ones on another
    /// connection.
    #[doc(alias = "is_shutdown_message")]
    fn is_goodbye(&self, _message: &Self::Incoming) -> bool {
        false
    }

    /// On a client, returns the next handshake step of a new connection. It is called first with
    /// `None`, and then with each message from the server.
    #[doc(alias = "handshake")]
    fn login(&mut self, _reply: Option<Self::Incoming>) -> Result<Login<Self::Outgoing>> {
        Ok(Login::Done)
    }

    /// On a client, returns whether `request` can be retried after it may have been executed.
    fn is_idempotent(&self, _request: &Self::Outgoing) -> bool {
        false
    }

    /// On a client, returns the key by which an upstream's hash policy routes `request`.
    fn key<'a>(&'a self, _request: &'a Self::Outgoing) -> RoutingKey<'a> {
        RoutingKey::None
    }

    /// On a client, returns whether `reply` counts as a failure of the upstream member.
    fn is_failure(&self, _reply: &Self::Incoming) -> bool {
        false
    }

    /// On a client, returns whether `message` is unsolicited, like a notification or a progress
    /// report. A [`Client`](super::Client) discards such messages; [`connect`](super::connect)
    /// delivers them.
    fn is_push(&self, _message: &Self::Incoming) -> bool {
        false
    }
}

/// How responses are matched to requests, and how many requests may be in flight on one connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Matching {
    /// Responses are in request order, and a depth above one enables pipelining. A server runs one
    /// handler per connection at a time.
    InOrder(usize),
    /// Responses are in any order and carry the ID of their request. A server runs up to this many
    /// handlers per connection concurrently.
    ById(usize),
}

impl Matching {
    pub(super) fn depth(self) -> usize {
        let (Self::InOrder(depth) | Self::ById(depth)) = self;
        depth.max(1)
    }
}

/// The next step of a client's handshake.
#[derive(Debug)]
#[doc(alias = "Handshake")]
pub enum Login<M> {
    /// Send this message and wait for a response.
    Send(M),
    /// Wait for a message, such as a server greeting.
    Wait,
    /// The handshake is complete.
    Done,
}

/// Encodes `message` into the output of `wire`, which is unchanged on an error.
pub(super) fn encode_message<C: Codec>(
    codec: &mut C,
    message: &C::Outgoing,
    wire: &mut Wire,
) -> Result<()> {
    wire.output
        .write_atomically(|output| codec.encode(message, output))
}
