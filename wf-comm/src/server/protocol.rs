//! The traits that a protocol implements to get a server.

use std::task::Context;

use super::connection::Connection;
use crate::observe::{Operation, Verdict};
use crate::{Activity, Error, Result, Wire};

/// The server side of a protocol, shared by all connections of one server.
pub trait ServerProtocol: Send + Sync + 'static {
    /// The request type that is passed to the handler.
    type Request: Send + 'static;
    /// The response type that the session encodes.
    type Response: 'static;
    /// The per-connection state machine.
    type Session: ServerSession<Request = Self::Request, Response = Self::Response>;

    /// The protocol name in spans and metrics.
    const NAME: &'static str = "custom";
    /// Whether a session in [`Activity::Idle`] is equivalent to a new one. If so, an idle
    /// connection holds no session, and sessions are reused across connections.
    const STATELESS: bool = false;
    /// Whether connections of a TLS server start in plaintext, until the session calls
    /// [`Wire::start_tls`].
    const UPGRADES_TO_TLS: bool = false;
    /// Whether a server without TLS that listens on `host:port`, with no scheme, also binds that
    /// UDP port, as DNS does.
    const ALSO_UDP: bool = false;
    /// The ALPN protocols to accept, unless [`ServerTls::alpn`](crate::tls::ServerTls::alpn)
    /// overrides them.
    const ALPN: &'static [&'static str] = &[];

    /// Creates the session for a new connection.
    fn open(&self) -> Self::Session;

    /// Describes `request` for spans, metrics and the in-flight list.
    fn describe<'a>(&self, _request: &'a Self::Request) -> Operation<'a> {
        Operation::default()
    }

    /// Identifies `request` in the warning about a blocked poller. It is called for every request,
    /// so it must not allocate.
    #[inline]
    fn label(_request: &Self::Request) -> wf_poller::raw::RequestLabel {
        wf_poller::raw::RequestLabel::new(Self::NAME.as_bytes(), b"")
    }

    /// Returns the status of `response` for spans and metrics.
    #[doc(alias = "response_status")]
    fn verdict(&self, _response: &Self::Response) -> Verdict {
        Verdict::OK
    }
}

/// Marks `T` as a valid return type for a handler of this protocol.
#[diagnostic::on_unimplemented(message = "a handler of `{Self}` cannot return `{T}`")]
pub trait Respond<T>: ServerProtocol {
    /// Converts the handler's return `value` to a response.
    fn respond(value: T) -> Self::Response;
}

/// The sans-I/O state machine of one server connection.
///
/// It is first advanced after any TLS handshake completes, and then after every read, every
/// response and every wakeup of its task, but never while the output is full.
pub trait ServerSession: 'static {
    /// The request type that is passed to the handler.
    type Request;
    /// The response type that this session encodes.
    type Response;

    /// Consumes input from `wire` and writes output to it, until it has decoded a request or must
    /// wait. The handlers of all pending requests run concurrently, so a protocol with ordered
    /// responses yields one request at a time. An error closes the connection after the output
    /// written so far, such as an error response, has been sent.
    fn advance(
        &mut self,
        wire: &mut Wire,
        context: &ServerContext,
        cx: &mut Context<'_>,
    ) -> Result<Next<Self::Request>>;

    /// Writes the `response` to the request numbered `sequence`. `response` is an error if the
    /// handler panicked or the server is overloaded.
    fn respond(
        &mut self,
        sequence: u64,
        response: Result<Self::Response>,
        wire: &mut Wire,
        context: &ServerContext,
    ) -> Result<()>;

    /// Called when the connection has failed or timed out. The session may write a final message,
    /// and should propagate the error to its open streams.
    fn fail(&mut self, _error: &Error, _wire: &mut Wire) {}
}

/// The result of [`ServerSession::advance`].
#[derive(Debug)]
pub enum Next<R> {
    /// A decoded request for the handler.
    Request(R),
    /// No request is available; the session is waiting in the given state.
    Wait(Activity),
}

/// The connection and server state that is available to a session.
#[derive(Debug)]
pub struct ServerContext {
    pub(super) connection: Connection,
    pub(super) sequence: u64,
    pub(super) is_draining: bool,
}

impl ServerContext {
    /// Returns the connection handle to pass to handlers.
    #[inline]
    pub fn connection(&self) -> &Connection {
        &self.connection
    }

    /// Returns the zero-based sequence number of the next request on this connection.
    #[inline]
    pub fn sequence(&self) -> u64 {
        self.sequence
    }

    /// Returns whether the server has TLS configured, for a protocol that upgrades to it.
    pub fn offers_tls(&self) -> bool {
        self.connection.server().0.tls.is_some()
    }

    /// Returns whether the server is draining, in which case a response should announce that the
    /// connection will close.
    #[inline]
    pub fn is_stopping(&self) -> bool {
        self.is_draining
    }
}
