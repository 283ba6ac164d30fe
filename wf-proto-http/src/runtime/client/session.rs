//! One client connection, which carries one request and its response at a time.
//!
//! It becomes idle only when the request is completely sent, the response is completely
//! received, and both allow reuse. In any other case it closes.

use std::sync::Arc;
use std::task::Context;

use wf_comm::client::{CallId, ClientSession, Replies};
use wf_comm::{Activity, Endpoint, Error, Fault, Result, Target, Wire};

use super::prepared::{PreparedRequest, Rewrite};
use super::state::{BodyProgress, PendingCall, ReceiveState, Reuse, SendState};
use super::url::get_host_header;
use super::{auth, forward_proxy};
use crate::codec::{Connection, Framing, ResponseDecoder, Step, encode_request};
use crate::runtime::failure::from_peer;
use crate::runtime::{Body, Http, Response};
use crate::{Method, RequestHead, Status};

/// A request up to this size is assumed to be sent by the next write.
const SINGLE_WRITE_BYTES: usize = 64 * 1024;

/// The state of one connection of an HTTP client.
pub(crate) struct Session {
    http: Http,
    decoder: ResponseDecoder,
    /// Set if request heads are modified for this connection.
    rewriter: Option<Box<HeadRewriter>>,
    send: SendState,
    receive: ReceiveState,
    reuse: Reuse,
}

struct HeadRewriter {
    server: Endpoint,
    rewrite: Option<Arc<Rewrite>>,
}

impl HeadRewriter {
    #[inline(never)]
    fn rewrite_head(&self, request: &PreparedRequest) -> Result<RequestHead> {
        let (mut head, server) = (request.head.clone(), self.server.target());
        if let Some(rewrite) = &self.rewrite {
            rewrite(&mut head, server)?;
        }
        forward_proxy::adapt_head(&mut head, &request.url, server)?;
        Ok(head)
    }
}

impl ClientSession for Session {
    type Request = Arc<PreparedRequest>;
    type Response = Response;

    #[inline]
    fn available_capacity(&self) -> usize {
        let is_idle = matches!(
            (&self.send, &self.receive),
            (SendState::Idle, ReceiveState::Idle)
        );
        usize::from(is_idle && self.reuse == Reuse::Allowed)
    }

    #[inline]
    fn start(
        &mut self,
        call: CallId,
        request: &mut Arc<PreparedRequest>,
        wire: &mut Wire,
    ) -> Result<()> {
        let rewritten = self
            .rewriter
            .as_ref()
            .map(|rewriter| rewriter.rewrite_head(request));
        let rewritten = rewritten.transpose()?;
        let head = rewritten.as_ref().unwrap_or(&request.head);
        let headers = head.headers();
        let mut slot = request.body.lock();
        let framing = match slot.as_ref().ok_or(Fault::ClosedLocally)?.length() {
            Some(0) => Framing::Empty,
            Some(length) => Framing::Length(length),
            None => Framing::Chunked,
        };
        let requests_close = headers.has_token("connection", "close");
        let connection = if requests_close {
            Connection::Close
        } else {
            Connection::Unstated
        };
        let host = get_host_header(&request.url);
        encode_request(wire.output.buffer(), head, framing, connection, host)?;

        let authenticates = !request.pinned && auth::authenticates_connection(headers);
        self.reuse.on_request(requests_close, authenticates);
        self.receive.await_head(PendingCall {
            id: call,
            method: head.method().clone(),
            requests_upgrade: *head.method() == Method::CONNECT || headers.contains("upgrade"),
        });
        if framing.is_empty() {
            return Ok(());
        }
        let copy = slot.as_ref().and_then(Body::try_clone);
        let body = copy.or_else(|| slot.take()).unwrap_or_default();
        if headers.has_token("expect", "100-continue") {
            self.send.defer_body(body, framing, wire.now());
        } else {
            self.send.start_body(body, framing, wire);
        }
        Ok(())
    }

    #[inline]
    fn advance(
        &mut self,
        wire: &mut Wire,
        replies: &mut Replies<Response>,
        cx: &mut Context<'_>,
    ) -> Result<Activity> {
        if matches!(self.receive, ReceiveState::Connecting(_))
            && !self.receive.advance_handshake(&mut self.decoder, wire)?
        {
            return Ok(Activity::Login);
        }
        if !wire.input.is_empty() {
            self.read_head(wire, replies)?;
        }
        if let ReceiveState::Upgraded(tunnel) = &mut self.receive {
            return tunnel.transfer(wire, cx);
        }
        if self.send.has_pending_body()
            && let Err(error) = self.send.write_body(wire, cx)
        {
            // The body's stream failed, so fail only the call: the server is not at fault.
            let call = self.receive.abandon_call().ok_or(error.clone())?;
            replies.complete(call, Err(error));
        }
        if matches!(self.receive, ReceiveState::Body { .. }) {
            match self.receive.read_body(wire, cx)? {
                BodyProgress::Pending(activity) => return Ok(activity),
                BodyProgress::Complete => {}
                BodyProgress::MustClose => self.reuse.forbid(),
            }
        }
        Ok(self.determine_activity(wire))
    }

    /// HTTP/1.1 can cancel a request only by closing the connection.
    fn cancel(&mut self, _: CallId) {
        self.receive.abandon_call();
        self.send.abort();
    }

    fn on_error(&mut self, error: &Error) {
        self.receive.fail(error);
    }
}

impl Session {
    pub(super) fn new(http: Http, rewrite: Option<Arc<Rewrite>>, target: Target<'_>) -> Self {
        let rewrites_heads = rewrite.is_some() || target.proxy.is_some();
        let handshake = forward_proxy::Handshake::for_target(target);
        Self {
            http,
            decoder: ResponseDecoder::new(http.limits),
            rewriter: rewrites_heads.then(|| {
                let server = target.into();
                Box::new(HeadRewriter { server, rewrite })
            }),
            send: SendState::Idle,
            receive: handshake.map_or(ReceiveState::Idle, ReceiveState::Connecting),
            reuse: Reuse::Allowed,
        }
    }

    #[inline]
    fn read_head(&mut self, wire: &mut Wire, replies: &mut Replies<Response>) -> Result<()> {
        while let ReceiveState::AwaitingHead(call) = &self.receive
            && let Step::Done { value, used } = self
                .decoder
                .decode(&wire.input, &call.method)
                .map_err(from_peer)?
        {
            let (call, status, framing) = (call.id, value.status(), value.framing);
            let (keep_alive, upgrade) = (value.keep_alive, value.upgrade);
            let headers = value.into_owned().headers;
            wire.input.consume(used);
            if status.is_informational() && !upgrade {
                if status == Status::CONTINUE {
                    self.send.on_continue(wire.now());
                }
                continue;
            }
            self.reuse
                .on_response(keep_alive, || auth::is_ntlm_challenge(status, &headers));
            let body = if upgrade {
                self.receive.start_tunnel(&self.send)?
            } else {
                self.send.on_response(status.is_success(), wire);
                self.receive.start_body(framing, &self.http, wire)
            };
            let response = Response {
                headers,
                ..Response::new(status, body)
            };
            replies.complete(call, Ok(response));
        }
        Ok(())
    }

    /// What the connection waits for while no response body is being received.
    #[inline]
    fn determine_activity(&mut self, wire: &mut Wire) -> Activity {
        let is_streaming = matches!(self.send, SendState::Streaming(_));
        if matches!(self.receive, ReceiveState::AwaitingHead(_)) {
            if !wire.input.is_empty() {
                return Activity::Receiving;
            } else if !is_streaming && wire.output.len() <= SINGLE_WRITE_BYTES {
                return Activity::Waiting;
            }
        } else {
            self.send.update_flushing(wire);
            match self.send {
                SendState::Aborted => return Activity::Aborted,
                SendState::Idle if self.reuse == Reuse::Allowed => return Activity::Idle,
                SendState::Idle => return Activity::Closed,
                _ => {}
            }
        }
        wire.wake_when_sent();
        Activity::Sending
    }
}
