//! The state of a client connection's two directions. All transitions are in this file.
//!
//! ```text
//! send:    Idle -> AwaitingContinue -> Streaming -> Flushing -> Idle; any state -> Aborted
//! receive: Connecting -> Idle -> AwaitingHead -> Body -> Idle; AwaitingHead -> Upgraded
//! ```
//!
//! A message skips the states that it does not need.

use std::mem;
use std::task::Context;
use std::time::Duration;

use wf_comm::client::CallId;
use wf_comm::{Activity, Error, Result, Wire};
use wf_poller::Instant;

use super::error::ClientError;
use super::forward_proxy::Handshake;
use crate::Method;
use crate::codec::{Framing, ResponseDecoder};
use crate::runtime::transfer::{Incoming, Outgoing};
use crate::runtime::upgrade::Tunnel;
use crate::runtime::{Body, Http, Upgraded};

/// How long to wait for `100 Continue` before the body is sent without it.
const CONTINUE_TIMEOUT: Duration = Duration::from_secs(1);
/// The maximum bytes and time spent on discarding a dropped body to keep its connection.
const MAX_DISCARD_BYTES: u64 = 64 * 1024;
const DISCARD_TIMEOUT: Duration = Duration::from_millis(100);

pub(super) enum SendState {
    /// No request body is pending. Until the response arrives, `wire.output` may be non-empty.
    Idle,
    AwaitingContinue(Box<PendingBody>),
    Streaming(Outgoing),
    /// The response is complete, and `wire.output` still holds a part of the request.
    Flushing,
    /// The request will never be complete, so the connection must be reset.
    Aborted,
}

/// A body that is sent at `100 Continue`, or at `deadline`.
pub(super) struct PendingBody {
    body: Body,
    framing: Framing,
    deadline: Instant,
}

impl SendState {
    #[inline]
    pub(super) fn start_body(&mut self, mut body: Body, framing: Framing, wire: &mut Wire) {
        *self = Outgoing::start(&mut body, framing, wire).map_or(Self::Idle, Self::Streaming);
    }

    pub(super) fn defer_body(&mut self, body: Body, framing: Framing, now: Instant) {
        let deadline = now + CONTINUE_TIMEOUT;
        *self = Self::AwaitingContinue(Box::new(PendingBody {
            body,
            framing,
            deadline,
        }));
    }

    /// Handles `100 Continue`. The body is sent later, since a final response may be buffered too.
    pub(super) fn on_continue(&mut self, now: Instant) {
        if let Self::AwaitingContinue(pending) = self {
            pending.deadline = now;
        }
    }

    /// Handles the final response head. A server that returns a 2xx may still read the request.
    #[inline]
    pub(super) fn on_response(&mut self, is_success: bool, wire: &Wire) {
        let is_incomplete = matches!(self, Self::Streaming(_)) || !wire.output.is_empty();
        if matches!(self, Self::AwaitingContinue(_)) || is_incomplete && !is_success {
            self.abort();
        }
    }

    /// After the response is complete, tracks whether `wire.output` is empty.
    #[inline]
    pub(super) fn update_flushing(&mut self, wire: &Wire) {
        match self {
            Self::Idle if !wire.output.is_empty() => *self = Self::Flushing,
            Self::Flushing if wire.output.is_empty() => *self = Self::Idle,
            _ => {}
        }
    }

    pub(super) fn abort(&mut self) {
        *self = Self::Aborted;
    }

    #[inline]
    pub(super) fn has_pending_body(&self) -> bool {
        matches!(self, Self::AwaitingContinue(_) | Self::Streaming(_))
    }

    /// Writes the available part of the body. An error comes from the body's stream.
    pub(super) fn write_body(&mut self, wire: &mut Wire, cx: &mut Context<'_>) -> Result<()> {
        if let Self::AwaitingContinue(pending) = self {
            if wire.now() < pending.deadline {
                wire.wake_at(pending.deadline);
                return Ok(());
            }
            let (body, framing) = (mem::take(&mut pending.body), pending.framing);
            self.start_body(body, framing, wire);
        }
        if let Self::Streaming(outgoing) = self {
            match outgoing.transfer(wire, cx) {
                Ok(false) => {}
                Ok(true) => *self = Self::Idle,
                Err(error) => {
                    self.abort();
                    return Err(error);
                }
            }
        }
        Ok(())
    }
}

pub(super) enum ReceiveState {
    /// A forward proxy has not yet accepted CONNECT.
    Connecting(Box<Handshake>),
    Idle,
    AwaitingHead(PendingCall),
    Body {
        incoming: Box<Incoming>,
        /// Set once the body's reader has been dropped.
        discard_deadline: Option<Instant>,
    },
    Upgraded(Box<Tunnel>),
}

/// The call that has no response head yet.
pub(super) struct PendingCall {
    pub(super) id: CallId,
    pub(super) method: Method,
    /// Whether the request has an Upgrade header or is a CONNECT.
    pub(super) requests_upgrade: bool,
}

/// The result of [`ReceiveState::read_body`].
pub(super) enum BodyProgress {
    Pending(Activity),
    Complete,
    /// The body was abandoned or was nonconforming, so the connection must not be reused.
    MustClose,
}

impl ReceiveState {
    /// Advances the CONNECT handshake. Returns whether the connection is ready for a request.
    #[cold]
    pub(super) fn advance_handshake(
        &mut self,
        decoder: &mut ResponseDecoder,
        wire: &mut Wire,
    ) -> Result<bool> {
        let Self::Connecting(handshake) = self else {
            return Ok(true);
        };
        if !handshake.advance(decoder, wire)? {
            return Ok(false);
        }
        let needs_tls = handshake.tls;
        *self = Self::Idle;
        if needs_tls {
            wire.start_tls();
        }
        Ok(!needs_tls)
    }

    #[inline]
    pub(super) fn await_head(&mut self, call: PendingCall) {
        *self = Self::AwaitingHead(call);
    }

    /// Stops waiting for a response head. Returns the call that was waiting, if any.
    pub(super) fn abandon_call(&mut self) -> Option<CallId> {
        let Self::AwaitingHead(call) = self else {
            return None;
        };
        let id = call.id;
        *self = Self::Idle;
        Some(id)
    }

    #[inline]
    pub(super) fn start_body(&mut self, framing: Framing, http: &Http, wire: &mut Wire) -> Body {
        let (body, incoming) = Incoming::start(framing, http, false, wire);
        *self = incoming.map_or(Self::Idle, |incoming| Self::Body {
            incoming,
            discard_deadline: None,
        });
        body
    }

    /// Switches to a byte stream, and returns the caller's end of it.
    #[cold]
    pub(super) fn start_tunnel(&mut self, send: &SendState) -> Result<Body> {
        // The server could not distinguish the rest of a request body from the new protocol.
        if !matches!(self, Self::AwaitingHead(call) if call.requests_upgrade)
            || send.has_pending_body()
        {
            return Err(ClientError::UnexpectedUpgrade.into());
        }
        let (session_end, caller_end) = Upgraded::pair();
        *self = Self::Upgraded(Tunnel::new(session_end));
        Ok(caller_end.into())
    }

    /// Passes received body bytes to their reader, or discards them if it has been dropped.
    pub(super) fn read_body(&mut self, wire: &mut Wire, cx: &Context<'_>) -> Result<BodyProgress> {
        let Self::Body {
            incoming,
            discard_deadline,
        } = self
        else {
            return Ok(BodyProgress::Complete);
        };
        let progress = match (incoming.transfer(wire, cx)?, incoming.discard_len()) {
            (None, _) if incoming.is_conforming() => BodyProgress::Complete,
            (None, _) => BodyProgress::MustClose,
            (Some(activity), None) => return Ok(BodyProgress::Pending(activity)),
            (Some(activity), Some(discard_bytes)) => {
                let deadline = *discard_deadline.get_or_insert(wire.now() + DISCARD_TIMEOUT);
                if discard_bytes <= MAX_DISCARD_BYTES && wire.now() < deadline {
                    wire.wake_at(deadline);
                    return Ok(BodyProgress::Pending(activity));
                }
                BodyProgress::MustClose
            }
        };
        *self = Self::Idle;
        Ok(progress)
    }

    /// Passes the connection's `error` to the reader of an open body or tunnel.
    pub(super) fn fail(&self, error: &Error) {
        match self {
            Self::Body { incoming, .. } => incoming.fail(error.clone()),
            Self::Upgraded(tunnel) => tunnel.fail(error),
            _ => {}
        }
    }
}

/// Whether the connection may carry another request after the current one.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reuse {
    Allowed,
    /// The request authenticates the connection, so only an NTLM challenge permits reuse.
    IfChallenged,
    Forbidden,
}

impl Reuse {
    #[inline]
    pub(super) fn on_request(&mut self, requests_close: bool, authenticates: bool) {
        *self = if requests_close {
            Self::Forbidden
        } else if authenticates {
            Self::IfChallenged
        } else {
            Self::Allowed
        };
    }

    /// Handles the final response head.
    #[inline]
    pub(super) fn on_response(&mut self, keep_alive: bool, is_challenge: impl FnOnce() -> bool) {
        *self = match self {
            Self::Allowed if keep_alive => Self::Allowed,
            Self::IfChallenged if keep_alive && is_challenge() => Self::Allowed,
            _ => Self::Forbidden,
        };
    }

    pub(super) fn forbid(&mut self) {
        *self = Self::Forbidden;
    }
}
