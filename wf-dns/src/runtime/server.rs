//! The DNS server. A handler receives only well-formed queries with one question, and a message
//! with the QR flag set is never answered.

use std::task::Context;

use wf_comm::observe::{Operation, Verdict};
use wf_comm::server::{Next, Respond, ServerContext, ServerProtocol, ServerSession};
use wf_comm::{Activity, Connection, Error, Result, Wire};

use super::framing::{MAX_PIPELINED_QUERIES, connection_state, read_frame, write_frame};
use crate::{Edns, Message, Opcode, Question, Rcode, Record};

/// The maximum UDP payload without EDNS (RFC 1035, section 4.2.1).
const MIN_UDP_BYTES: u16 = 512;

/// A DNS server. Its handler takes a [`Request`] and returns any [`IntoReply`] type.
///
/// For `host:port` it listens on both UDP and TCP. With TLS, `udp://host:port`, `tcp://host:port`
/// or an existing socket, it serves only that transport.
pub type Server<H> = wf_comm::Server<Dns, H>;

/// The DNS-specific server settings, for [`Server::with_protocol`].
#[derive(Clone, Copy, Debug)]
pub struct Dns {
    /// The maximum size of a UDP response, even if the client advertises a larger one. Default:
    /// 1,232.
    pub max_udp_bytes: u16,
}

impl Default for Dns {
    fn default() -> Self {
        let max_udp_bytes = Edns::default().udp_size;
        Self { max_udp_bytes }
    }
}

/// A query and the connection on which it arrived.
#[derive(Debug)]
pub struct Request {
    message: Message,
    connection: Connection,
    is_datagram: bool,
}

impl Request {
    /// Returns the question.
    pub fn question(&self) -> &Question {
        &self.message.questions[0]
    }

    /// Returns the complete query message.
    pub fn message(&self) -> &Message {
        &self.message
    }

    /// Returns the connection, which provides the peer address.
    pub fn connection(&self) -> &Connection {
        &self.connection
    }

    /// Returns whether the query arrived over UDP, where the peer address can be spoofed.
    pub fn is_datagram(&self) -> bool {
        self.is_datagram
    }
}

/// A handler's return type. The server sets the id, opcode, question and EDNS fields, and truncates
/// the response to the client's size limit.
pub trait IntoReply {
    /// Converts the value to a response, or to `None` to send nothing. An error is sent as
    /// SERVFAIL.
    fn into_reply(self) -> Result<Option<Message>>;
}

impl IntoReply for Message {
    fn into_reply(self) -> Result<Option<Message>> {
        Ok(Some(self))
    }
}

/// An authoritative answer.
impl IntoReply for Vec<Record> {
    fn into_reply(self) -> Result<Option<Message>> {
        let mut reply = Message::default();
        reply.flags.authoritative = true;
        reply.answers = self;
        Ok(Some(reply))
    }
}

/// A response with this code and no records.
impl IntoReply for Rcode {
    fn into_reply(self) -> Result<Option<Message>> {
        Ok(Some(empty_response(self)))
    }
}

impl<T: IntoReply> IntoReply for Option<T> {
    fn into_reply(self) -> Result<Option<Message>> {
        self.map_or(Ok(None), T::into_reply)
    }
}

impl<T: IntoReply> IntoReply for Result<T, Error> {
    fn into_reply(self) -> Result<Option<Message>> {
        self?.into_reply()
    }
}

/// An `Err` is sent as a response with that code and no records.
impl<T: IntoReply> IntoReply for Result<T, Rcode> {
    fn into_reply(self) -> Result<Option<Message>> {
        self.map_or_else(Rcode::into_reply, T::into_reply)
    }
}

fn empty_response(rcode: Rcode) -> Message {
    Message {
        rcode,
        ..Message::default()
    }
}

impl<T: IntoReply> Respond<T> for Dns {
    fn respond(value: T) -> Self::Response {
        value.into_reply()
    }
}

impl ServerProtocol for Dns {
    type Request = Request;
    type Response = Result<Option<Message>>;
    type Session = Session;

    const NAME: &'static str = "dns";
    const STATELESS: bool = true;
    const ALSO_UDP: bool = true;

    fn describe<'a>(&self, request: &'a Request) -> Operation<'a> {
        super::telemetry::describe_query(&request.message).with_connection(&request.connection)
    }

    fn verdict(&self, response: &Self::Response) -> Verdict {
        match response {
            Ok(Some(message)) => super::telemetry::classify_response(message),
            Ok(None) => Verdict::named("dropped", false),
            Err(error) => Verdict::error(error),
        }
    }

    fn open(&self) -> Session {
        Session {
            max_udp_bytes: self.max_udp_bytes.max(MIN_UDP_BYTES),
            in_flight: Vec::new(),
        }
    }
}

/// The server state of one connection or one datagram.
#[derive(Debug)]
pub struct Session {
    max_udp_bytes: u16,
    /// The queries whose handlers are running, with their sequence numbers.
    in_flight: Vec<(u64, QueryContext)>,
}

/// The fields of a query that its response must echo.
#[derive(Debug)]
struct QueryContext {
    template: Message,
    /// The client's UDP payload size and DO flag, if the query used EDNS.
    edns: Option<(u16, bool)>,
}

impl QueryContext {
    fn new(query: &Message) -> Self {
        let mut template = query.reply();
        // Echoing multiple questions would amplify the response to an invalid query.
        if template.questions.len() > 1 {
            template.questions.clear();
        }
        let edns = query.edns.as_ref();
        let edns = edns.map(|edns| (edns.udp_size, edns.dnssec_ok));
        Self { template, edns }
    }
}

/// Decodes the query in `bytes`, and returns it with the error code to reject it with, if any.
/// Returns `None` if the message must be ignored.
fn decode_query(bytes: &[u8]) -> Option<(Message, Option<Rcode>)> {
    let (query, is_well_formed) = match Message::decode(bytes) {
        Ok(query) => (query, true),
        Err(_) => (Message::decode_header(bytes).ok()?, false),
    };
    let rejection = match &query.edns {
        _ if query.flags.response => return None,
        _ if query.opcode != Opcode::QUERY => Some(Rcode::NOTIMP),
        Some(edns) if edns.version > 0 => Some(Rcode::BADVERS),
        _ => (!is_well_formed || query.questions.len() != 1).then_some(Rcode::FORMERR),
    };
    Some((query, rejection))
}

impl Session {
    fn write_response(
        &self,
        context: QueryContext,
        mut reply: Message,
        wire: &mut Wire,
    ) -> Result<()> {
        let QueryContext { template, edns } = context;
        reply.id = template.id;
        reply.opcode = template.opcode;
        reply.questions = template.questions;
        reply.flags.response = true;
        reply.flags.recursion_desired = template.flags.recursion_desired;
        reply.flags.checking_disabled = template.flags.checking_disabled;
        // A response may use EDNS only if the query did (RFC 6891, section 7).
        reply.edns = edns.map(|(_, dnssec_ok)| Edns {
            udp_size: self.max_udp_bytes,
            version: 0,
            dnssec_ok,
            options: reply.edns.take().unwrap_or_default().options,
        });
        let limit = match edns {
            _ if !wire.is_datagram() => u16::MAX,
            Some((size, _)) => size.clamp(MIN_UDP_BYTES, self.max_udp_bytes),
            None => MIN_UDP_BYTES,
        };
        let is_datagram = wire.is_datagram();
        let mut write = |reply: &Message| {
            write_frame(wire, |out| {
                if is_datagram {
                    reply.encode_within(limit.into(), out)
                } else {
                    reply.encode(out)
                }
            })
        };
        Ok(write(&reply).or_else(|error| {
            tracing::warn!(%error, "failed to encode a DNS handler's response; sending SERVFAIL");
            let mut failure = reply.reply();
            failure.rcode = Rcode::SERVFAIL;
            failure.edns = reply.edns.take().map(|edns| Edns {
                options: Vec::new(),
                ..edns
            });
            write(&failure)
        })?)
    }
}

impl ServerSession for Session {
    type Request = Request;
    type Response = Result<Option<Message>>;

    fn advance(
        &mut self,
        wire: &mut Wire,
        serving: &ServerContext,
        _: &mut Context<'_>,
    ) -> Result<Next<Request>> {
        loop {
            if self.in_flight.len() >= MAX_PIPELINED_QUERIES || wire.output.is_full() {
                return Ok(Next::Wait(Activity::Waiting));
            }
            let closing = serving.connection().is_closing();
            match (!closing).then(|| read_frame(wire, decode_query)).flatten() {
                None => return Ok(Next::Wait(connection_state(wire, Activity::Idle))),
                Some(None) => {}
                Some(Some((query, Some(rcode)))) => {
                    self.write_response(QueryContext::new(&query), empty_response(rcode), wire)?;
                }
                Some(Some((message, None))) => {
                    self.in_flight
                        .push((serving.sequence(), QueryContext::new(&message)));
                    return Ok(Next::Request(Request {
                        message,
                        connection: serving.connection().clone(),
                        is_datagram: wire.is_datagram(),
                    }));
                }
            }
        }
    }

    fn respond(
        &mut self,
        sequence: u64,
        response: Result<Self::Response>,
        wire: &mut Wire,
        _: &ServerContext,
    ) -> Result<()> {
        let reply = response.flatten().unwrap_or_else(|error| {
            tracing::debug!(%error, "a DNS handler failed");
            Some(empty_response(Rcode::SERVFAIL))
        });
        let context = self
            .in_flight
            .extract_if(.., |(candidate, _)| *candidate == sequence)
            .next();
        match (context, reply) {
            (Some((_, context)), Some(reply)) => self.write_response(context, reply, wire),
            _ => Ok(()),
        }
    }
}
