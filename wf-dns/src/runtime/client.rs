//! A client that sends one message to one server.
//!
//! Spoofing a UDP response requires guessing both the id and the source port. Ids come from the
//! system's cryptographic generator, and each query uses a new socket with a random ephemeral port.
//! The socket is connected, so the kernel drops datagrams from other addresses.

use std::sync::Arc;
use std::task::Context;

use wf_comm::client::{CallId, ClientProtocol, ClientSession, Replies, RetryPolicy};
use wf_comm::names::Getaddrinfo;
use wf_comm::observe::{Operation, Verdict};
use wf_comm::{Activity, ClientSettings, Fault, Result, Target, Wire};

use super::framing::{MAX_PIPELINED_QUERIES, connection_state, read_frame, write_frame};
use crate::{Message, NameServer, Opcode, Transport};

/// Sends individual messages, without search domains or caching. For lookups, use a
/// [`Resolver`](crate::Resolver).
///
/// A lost datagram is retransmitted only if [`response_timeout`](ClientSettings::response_timeout)
/// is set.
#[derive(Clone, Debug)]
pub struct Client(wf_comm::Client<Protocol>);

impl Client {
    /// Creates a client with default settings on the current runtime.
    pub fn new() -> Self {
        Self::with_settings(ClientSettings::default())
    }

    /// Creates a client with `settings` on the current runtime.
    pub fn with_settings(mut settings: ClientSettings) -> Self {
        // Servers are IP addresses, so `getaddrinfo` only converts zone ids to interface indexes.
        settings.names = Some(Arc::new(Getaddrinfo));
        Self(wf_comm::Client::new(Protocol, settings))
    }

    /// Sends `message` with a random id and returns the response, regardless of its response code.
    /// A truncated UDP response is retried over TCP.
    pub async fn call(&self, server: &NameServer, message: Message) -> Result<Message> {
        let mut server = server.clone();
        if server.transport == Transport::Udp {
            let reply = self.0.call((server.clone(), message.clone())).await?;
            if !reply.flags.truncated {
                return Ok(reply);
            }
            server = server.without_udp();
        }
        self.0.call((server, message)).await
    }
}

impl Default for Client {
    fn default() -> Self {
        Self::new()
    }
}

type Query = (NameServer, Message);

struct Protocol;

impl ClientProtocol for Protocol {
    type Request = Query;
    type Response = Message;
    type Session = Session;

    const NAME: &'static str = "dns";

    fn describe<'a>(&self, request: &'a Query) -> Operation<'a> {
        super::telemetry::describe_query(&request.1)
    }

    fn verdict(&self, response: &Message) -> Verdict {
        super::telemetry::classify_response(response)
    }

    fn open(&self, target: Target<'_>) -> Session {
        Session {
            is_datagram: target.transport == wf_comm::Transport::Udp,
            is_finished: false,
            pending: Vec::new(),
        }
    }

    fn target<'a>(&'a self, (server, _): &'a Query) -> Target<'a> {
        Target {
            host: &server.host,
            port: server.port,
            transport: match server.transport {
                Transport::Udp => wf_comm::Transport::Udp,
                Transport::Tcp | Transport::Tls => wf_comm::Transport::Tcp,
            },
            tls: server.transport == Transport::Tls,
            server_name: server.tls_name.as_deref(),
            ..Target::default()
        }
    }

    fn concurrency(&self) -> usize {
        MAX_PIPELINED_QUERIES
    }

    fn is_exclusive(&self, (server, _): &Query) -> bool {
        server.transport == Transport::Udp
    }

    fn retry_policy(&self, (_, message): &Query) -> RetryPolicy {
        match message.opcode {
            Opcode::QUERY => RetryPolicy::Always,
            _ => RetryPolicy::IfNotSent,
        }
    }
}

struct Session {
    is_datagram: bool,
    /// Whether this UDP socket's single query has completed or was cancelled.
    is_finished: bool,
    /// The header and question of each pending query.
    pending: Vec<(CallId, Message)>,
}

impl Session {
    /// Decodes the response in `bytes`, and removes and returns the pending call that it matches.
    fn match_response(&mut self, bytes: &[u8]) -> Result<(CallId, Result<Message>)> {
        let (reply, decode_error) = match Message::decode(bytes) {
            Ok(reply) => (reply, None),
            Err(error) => (Message::decode_head(bytes)?, Some(error)),
        };
        let index = self
            .pending
            .iter()
            .position(|(_, query)| reply.is_reply_to(query));
        let (call, _) = self.pending.swap_remove(index.ok_or(Fault::Unsolicited)?);
        // Some servers truncate a datagram within a record, so ignore the decode error if TC is
        // set.
        let decode_error = decode_error.filter(|_| !(self.is_datagram && reply.flags.truncated));
        Ok((
            call,
            decode_error.map_or(Ok(reply), |error| Err(error.into())),
        ))
    }
}

impl ClientSession for Session {
    type Request = Query;
    type Response = Message;

    fn available_capacity(&self) -> usize {
        if self.is_datagram {
            usize::from(!self.is_finished && self.pending.is_empty())
        } else {
            MAX_PIPELINED_QUERIES - self.pending.len()
        }
    }

    fn start(&mut self, call: CallId, (_, message): &mut Query, wire: &mut Wire) -> Result<()> {
        message.id = loop {
            let id = getrandom::u32().map_err(std::io::Error::from)? as u16;
            if self.pending.iter().all(|(_, query)| query.id != id) {
                break id;
            }
        };
        write_frame(wire, |out| message.encode(out))?;
        self.pending.push((call, message.reply()));
        Ok(())
    }

    fn advance(
        &mut self,
        wire: &mut Wire,
        replies: &mut Replies<Message>,
        _: &mut Context<'_>,
    ) -> Result<Activity> {
        while let Some(matched) = read_frame(wire, |bytes| self.match_response(bytes)) {
            match matched {
                Ok((call, reply)) => {
                    replies.complete(call, reply);
                    self.is_finished = self.is_datagram;
                }
                // Datagrams can be spoofed, so an unmatched one must not fail the query.
                Err(error) if self.is_datagram => tracing::debug!(%error, "ignored a DNS datagram"),
                Err(error) => return Err(error),
            }
        }
        Ok(if self.is_finished {
            Activity::Closed
        } else if self.pending.is_empty() {
            connection_state(wire, Activity::Idle)
        } else {
            connection_state(wire, Activity::Waiting)
        })
    }

    fn cancel(&mut self, _: CallId) {
        self.is_finished = self.is_datagram;
    }
}
