//! One connection to a broker, as a wf-comm client protocol.
//!
//! A broker responds in order, so responses are matched by position and correlation ids are only
//! verified. A request is encoded by its session, which knows the versions that the broker
//! supports.

mod api;
mod framer;
mod login;
mod scram;

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Context;

use bytes::Bytes;
use wf_comm::client::{CallId, ClientProtocol, ClientSession, Replies, RetryPolicy};
use wf_comm::observe::Operation;
use wf_comm::{Activity, Endpoint, Result, Target, Wire};
use wf_poller::Instant;

pub(crate) use api::{Api, Body, Produce, decode, to_millis, to_protocol_string};
pub(crate) use framer::MAX_RESPONSE;
use framer::{Framer, MAX_SMALL_RESPONSE};
use login::Login;

use crate::Cluster;

/// The maximum number of pending requests on one connection.
const MAX_PENDING_REQUESTS: usize = 64;
pub(crate) struct Protocol(pub(crate) Arc<Cluster>);

pub(crate) struct Request {
    pub(crate) broker: Arc<Endpoint>,
    pub(crate) body: Box<dyn Body>,
}

/// The body of a response, and the version to decode it with.
pub(crate) struct Response(pub(crate) Bytes, pub(crate) i16);

impl ClientProtocol for Protocol {
    type Request = Request;
    type Response = Response;
    type Session = Session;

    const NAME: &'static str = "kafka";

    fn describe<'a>(&self, request: &'a Request) -> Operation<'a> {
        Operation::messaging(request.body.spec().name)
    }

    fn open(&self, _: Target<'_>) -> Session {
        Session {
            framer: Framer::new(self.0.clone()),
            login: Some(Login::New),
            pending: VecDeque::new(),
            expires_at: Instant::NEVER,
            is_expired: false,
        }
    }

    fn target<'a>(&'a self, request: &'a Request) -> Target<'a> {
        request.broker.target()
    }

    fn concurrency(&self) -> usize {
        MAX_PENDING_REQUESTS
    }

    fn is_exclusive(&self, request: &Request) -> bool {
        request.body.spec().is_exclusive
    }

    fn retry_policy(&self, request: &Request) -> RetryPolicy {
        request.body.spec().retry_policy
    }
}

pub(crate) struct Session {
    framer: Framer,
    login: Option<Login>,
    /// Each pending call with its request version, and whether that version is flexible.
    pending: VecDeque<(CallId, i16, bool)>,
    /// The time when the connection must be replaced, before its SASL session expires.
    expires_at: Instant,
    is_expired: bool,
}

impl ClientSession for Session {
    type Request = Request;
    type Response = Response;

    fn available_capacity(&self) -> usize {
        if self.is_expired {
            0
        } else {
            MAX_PENDING_REQUESTS - self.pending.len()
        }
    }

    fn start(&mut self, call: CallId, request: &mut Request, wire: &mut Wire) -> Result<()> {
        let version = self.framer.write(&mut *request.body, wire)?;
        let is_flexible = request.body.spec().is_flexible(version);
        self.pending.push_back((call, version, is_flexible));
        Ok(())
    }

    fn advance(
        &mut self,
        wire: &mut Wire,
        replies: &mut Replies<Response>,
        cx: &mut Context<'_>,
    ) -> Result<Activity> {
        if let Some(login) = &mut self.login {
            let Some(expires_at) = login.advance(&mut self.framer, wire, cx)? else {
                return Ok(Activity::Login);
            };
            self.login = None;
            self.expires_at = expires_at;
        }
        while let Some(&(call, version, is_flexible)) = self.pending.front()
            && let limit = if is_flexible {
                MAX_SMALL_RESPONSE
            } else {
                MAX_RESPONSE
            }
            && let Some(body) = self.framer.read(wire, limit, is_flexible)?
        {
            self.pending.pop_front();
            replies.complete(call, Ok(Response(body, version)));
        }
        self.is_expired = wire.now() >= self.expires_at;
        if !self.is_expired {
            wire.wake_at(self.expires_at);
        }
        Ok(match self.pending.front() {
            None if self.is_expired => Activity::Closed,
            None => Activity::Idle,
            Some(_) if wire.input.is_empty() => Activity::Waiting,
            Some(_) => Activity::Receiving,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flexible_response_may_declare_512_kib() {
        for (size, is_accepted) in [(512u32 << 10, true), ((512 << 10) + 1, false)] {
            let mut session = Protocol(Arc::new(Cluster::new(""))).open(Target::default());
            session.login = None;
            session.pending.push_back((CallId::new(0), 9, true));
            let mut wire = Wire::new(Instant::ORIGIN);
            wire.input.push(&(size + 4).to_be_bytes());
            wire.input.push(&[0; 4]);
            let cx = &mut Context::from_waker(std::task::Waker::noop());
            let result = session.advance(&mut wire, &mut Replies::default(), cx);
            assert_eq!(result.is_ok(), is_accepted);
        }
    }
}
