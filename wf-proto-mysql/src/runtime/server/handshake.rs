//! Drives the codec's login on a connection, and calls the user's authentication callback.

use std::task::{Context, Poll};

use wf_comm::server::ServerContext;
use wf_comm::{Error, Result, Wire};
use wf_poller::raw::catch_panic;

use super::config::{AuthenticateFuture, MySql};
use super::login::Login;
use crate::codec::{Framer, LoginRequest, ServerLogin, ServerStep};
use crate::runtime::MAX_LOGIN_PACKET;
use crate::{ProtocolError, ServerError};

pub(super) enum Handshake {
    New,
    Negotiating(ServerLogin),
    Authenticating(LoginRequest, AuthenticateFuture),
}

impl Handshake {
    /// Returns the login request once it is accepted. The caller then writes the OK packet.
    pub(super) fn advance(
        &mut self,
        server: &MySql,
        framer: &mut Framer,
        wire: &mut Wire,
        server_context: &ServerContext,
        cx: &mut Context<'_>,
    ) -> Result<Option<LoginRequest>> {
        loop {
            match self {
                Self::New => {
                    let mut random = [0; 24];
                    getrandom::fill(&mut random).map_err(|_| {
                        Error::other("cannot get random bytes for the login challenge")
                    })?;
                    let [a, b, c, d, nonce @ ..] = random;
                    // Outside the range of a database's own ids, so that a `KILL` forwarded by a
                    // proxy matches no session.
                    let id = 3 << 29 | u32::from_le_bytes([a, b, c, d]) >> 3;
                    *self = Self::Negotiating(ServerLogin::greet(
                        &server.version,
                        id,
                        nonce,
                        server_context.offers_tls(),
                        framer,
                        wire.output.buffer(),
                    ));
                }
                Self::Negotiating(login) => {
                    let (consumed, Some(payload)) = framer.read(&wire.input)? else {
                        return Ok(None);
                    };
                    let payload = payload.to_vec();
                    wire.input.consume(consumed);
                    match login.handle(&payload, framer, wire.output.buffer())? {
                        ServerStep::Continue => {}
                        ServerStep::StartTls => {
                            wire.start_tls();
                            return Ok(None);
                        }
                        ServerStep::Authenticate(login_request) => {
                            let login = Login {
                                login_request: login_request.clone(),
                                connection: server_context.connection().clone(),
                            };
                            *self =
                                Self::Authenticating(login_request, (server.authenticate)(login));
                        }
                    }
                }
                Self::Authenticating(login_request, authentication) => {
                    return match catch_panic(|| authentication.as_mut().poll(cx))? {
                        Poll::Pending if wire.input.len() > MAX_LOGIN_PACKET => {
                            Err(ProtocolError::TooLarge {
                                limit: MAX_LOGIN_PACKET,
                            }
                            .into())
                        }
                        Poll::Pending => Ok(None),
                        Poll::Ready(true) => {
                            ServerLogin::accept(login_request, framer, wire.output.buffer());
                            Ok(Some(login_request.clone()))
                        }
                        Poll::Ready(false) => {
                            let message = format!(
                                "Access denied for user '{}'",
                                login_request.user.escape_debug()
                            );
                            Err(ServerError::new(1045, "28000", message).into())
                        }
                    };
                }
            }
        }
    }
}
