//! The connection-pooling client for a [`Codec`].

use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use super::codec::{Codec, Matching, encode_message};
use super::handshake::Handshake;
use super::reader::MessageReader;
use crate::client::{Call, CallId, ClientProtocol, ClientSession, Load, Replies, RetryPolicy};
use crate::names::RoutingKey;
use crate::{Activity, ClientSettings, Endpoint, Fault, Result, Target, Wire};

/// A client of one server or upstream that uses the codec `C`. Clones share the connection pool.
#[derive(Clone)]
pub struct Client<C: Codec>(crate::Client<FramedProtocol<C>>);

impl<C: Codec> Client<C> {
    /// Creates a client of `server`, which is an [`Endpoint`] string or the name of an upstream.
    pub fn new(codec: C, server: impl AsRef<str>) -> Result<Self> {
        Self::with_settings(codec, server, ClientSettings::default())
    }

    /// Like [`new`](Self::new), with custom `settings`.
    pub fn with_settings(
        codec: C,
        server: impl AsRef<str>,
        settings: ClientSettings,
    ) -> Result<Self> {
        let endpoint = Endpoint::parse_address_or_upstream(server.as_ref())?;
        Ok(Self(crate::Client::new(
            FramedProtocol { codec, endpoint },
            settings,
        )))
    }

    /// Sends `request` and returns its response.
    pub fn call(&self, request: C::Outgoing) -> Reply<C> {
        Reply(self.0.call(Operation::Call(request)))
    }

    /// Sends a `message` that has no response. The future completes when the message has been
    /// passed to the kernel.
    pub fn send(&self, message: C::Outgoing) -> impl Future<Output = Result<()>> + Send + use<C> {
        let call = self.0.call(Operation::Send(message));
        async { call.await.map(drop) }
    }

    /// Acquires a connection for exclusive use, for a stateful sequence of calls.
    #[doc(alias = "acquire")]
    pub fn pin(&self) -> impl Future<Output = Result<Pinned<C>>> + Send + use<C> {
        let pin = self.0.pin(Operation::Pin);
        async { pin.await.map(Pinned) }
    }

    /// Returns the number of pooled connections and of calls that are waiting for one.
    #[doc(alias = "pool_stats")]
    pub fn load(&self) -> Load {
        self.0.load()
    }
}

/// The future returned by [`Client::call`].
#[derive(Debug)]
#[must_use = "a call does nothing unless awaited"]
pub struct Reply<C: Codec>(Call<FramedProtocol<C>>);

impl<C: Codec> Future for Reply<C> {
    type Output = Result<C::Incoming>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(cx).map(expect_reply)
    }
}

fn expect_reply<M>(reply: Result<Option<M>>) -> Result<M> {
    reply.map(|reply| reply.expect("only `Operation::Send` completes without a response"))
}

/// An exclusively held connection of a [`Client`]; see [`client::Pinned`](crate::client::Pinned).
#[derive(Debug)]
pub struct Pinned<C: Codec>(crate::client::Pinned<FramedProtocol<C>>);

impl<C: Codec> Pinned<C> {
    /// Sends `request` on this connection and returns its response.
    pub async fn call(&mut self, request: C::Outgoing) -> Result<C::Incoming> {
        expect_reply(self.0.call(Operation::Call(request)).await)
    }

    /// Returns the connection to the pool. Dropping it instead closes it.
    pub fn release(self) {
        self.0.release();
    }
}

impl<C: Codec> fmt::Debug for Client<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Client({})", self.0.protocol().endpoint)
    }
}

struct FramedProtocol<C> {
    codec: C,
    endpoint: Endpoint,
}

enum Operation<M> {
    Call(M),
    Send(M),
    Pin,
}

impl<C: Codec> ClientProtocol for FramedProtocol<C> {
    type Request = Operation<C::Outgoing>;
    type Response = Option<C::Incoming>;
    type Session = Session<C>;

    const NAME: &'static str = C::NAME;

    fn open(&self, _: Target<'_>) -> Session<C> {
        Session {
            codec: self.codec.clone(),
            reader: MessageReader::default(),
            handshake: Handshake::New,
            ordered_calls: VecDeque::new(),
            calls_by_id: HashMap::new(),
            next_id: 0,
            unsent: VecDeque::new(),
            is_server_stopping: false,
        }
    }

    fn target<'a>(&'a self, _: &'a Self::Request) -> Target<'a> {
        self.endpoint.target()
    }

    fn key<'a>(&'a self, request: &'a Self::Request) -> RoutingKey<'a> {
        match request {
            Operation::Call(message) | Operation::Send(message) => self.codec.key(message),
            Operation::Pin => RoutingKey::None,
        }
    }

    fn is_failure(&self, reply: &Self::Response) -> bool {
        reply
            .as_ref()
            .is_some_and(|reply| self.codec.is_failure(reply))
    }

    fn concurrency(&self) -> usize {
        self.codec.matching().depth()
    }

    fn retry_policy(&self, request: &Self::Request) -> RetryPolicy {
        match request {
            Operation::Call(message) | Operation::Send(message)
                if self.codec.is_idempotent(message) =>
            {
                RetryPolicy::Always
            }
            _ => RetryPolicy::IfNotSent,
        }
    }
}

struct Session<C> {
    codec: C,
    reader: MessageReader,
    handshake: Handshake,
    ordered_calls: VecDeque<CallId>,
    calls_by_id: HashMap<u32, CallId>,
    next_id: u32,
    /// One-way messages, each with the output offset of its end.
    unsent: VecDeque<(CallId, u64)>,
    /// Whether the server has sent its shutdown message.
    is_server_stopping: bool,
}

impl<C> Session<C> {
    fn pending_count(&self) -> usize {
        self.ordered_calls.len() + self.calls_by_id.len()
    }
}

impl<C: Codec> ClientSession for Session<C> {
    type Request = Operation<C::Outgoing>;
    type Response = Option<C::Incoming>;

    fn available_capacity(&self) -> usize {
        if self.is_server_stopping {
            return 0;
        }
        self.codec
            .matching()
            .depth()
            .saturating_sub(self.pending_count() + self.unsent.len())
    }

    fn start(&mut self, call: CallId, request: &mut Self::Request, wire: &mut Wire) -> Result<()> {
        match (request, self.codec.matching()) {
            (Operation::Call(message), Matching::InOrder(_)) => {
                encode_message(&mut self.codec, message, wire)?;
                self.ordered_calls.push_back(call);
            }
            (Operation::Call(message), Matching::ById(_)) => {
                self.next_id = self.next_id.wrapping_add(1);
                while self.calls_by_id.contains_key(&self.next_id) {
                    self.next_id = self.next_id.wrapping_add(1);
                }
                self.codec.set_id(message, self.next_id);
                encode_message(&mut self.codec, message, wire)?;
                self.calls_by_id.insert(self.next_id, call);
            }
            (Operation::Send(message), _) => {
                encode_message(&mut self.codec, message, wire)?;
                self.unsent.push_back((call, wire.output.written_offset()));
            }
            (Operation::Pin, _) => {
                unreachable!("`Operation::Pin` is never written to a connection")
            }
        }
        Ok(())
    }

    fn advance(
        &mut self,
        wire: &mut Wire,
        replies: &mut Replies<Self::Response>,
        _: &mut Context<'_>,
    ) -> Result<Activity> {
        if !self
            .handshake
            .advance(&mut self.codec, &mut self.reader, wire)?
        {
            return Ok(Activity::Login);
        }
        while let Some((call, _)) = self
            .unsent
            .pop_front_if(|(_, end)| *end <= wire.output.sent_offset())
        {
            replies.complete(call, Ok(None));
        }
        while let Some(message) = self.reader.decode_message(&mut self.codec, wire)? {
            let call = match self.codec.matching() {
                _ if self.codec.is_goodbye(&message) => {
                    self.is_server_stopping = true;
                    continue;
                }
                _ if self.codec.is_push(&message) => continue,
                Matching::InOrder(_) => self.ordered_calls.pop_front(),
                Matching::ById(_) => self.calls_by_id.remove(&self.codec.id(&message)),
            };
            match call {
                Some(call) => replies.complete(call, Ok(Some(message))),
                // The network may duplicate a datagram.
                None if wire.is_datagram() => {}
                None => return Err(Fault::Unsolicited.into()),
            }
        }
        if self.is_server_stopping && self.pending_count() == 0 && self.unsent.is_empty() {
            return Ok(Activity::Closed);
        }
        let mut between_messages = if self.pending_count() > 0 {
            Activity::Waiting
        } else {
            Activity::Idle
        };
        if !self.unsent.is_empty() {
            wire.wake_when_sent();
            between_messages = Activity::Waiting;
        }
        Ok(if wire.is_datagram() {
            between_messages
        } else {
            self.reader.select_activity(wire, between_messages)
        })
    }
}
