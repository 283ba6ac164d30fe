//! Drives the codec's login on a connection: it awaits the credentials and starts TLS.

use std::task::{Context, Poll};

use wf_comm::{Fault, Result, Target, Transport, Wire};

use super::options::{ClientOptions, CredentialsFuture};
use crate::codec::{
    ClientLogin, Framer, LoginPolicy, LoginStep, ReplyDecoder, ServerInfo, TlsMode,
};
use crate::error::ProtocolError;
use crate::runtime::MAX_LOGIN_PACKET;

pub(super) enum Handshake {
    AwaitingCredentials(CredentialsFuture, LoginPolicy),
    Authenticating(ClientLogin),
    AwaitingTls(ClientLogin),
    Finished,
}

impl Handshake {
    pub(super) fn new(options: &ClientOptions, target: Target<'_>) -> Self {
        // A `tls://` member of an upstream is verified whatever the URL's mode.
        let tls_mode = if target.tls {
            TlsMode::Verified
        } else {
            options.policy.tls_mode.min(TlsMode::Unverified)
        };
        let policy = LoginPolicy {
            tls_mode,
            local: target.transport == Transport::Unix,
            ..options.policy.clone()
        };
        Self::AwaitingCredentials((options.provider)(), policy)
    }

    /// Returns the outcome once the server has accepted the login.
    pub(super) fn advance(
        &mut self,
        framer: &mut Framer,
        wire: &mut Wire,
        cx: &mut Context<'_>,
    ) -> Result<Option<(ServerInfo, ReplyDecoder)>> {
        let mut login = match std::mem::replace(self, Self::Finished) {
            Self::AwaitingCredentials(mut provider, policy) => match provider.as_mut().poll(cx)? {
                Poll::Ready(credentials) => ClientLogin::new(credentials, policy),
                Poll::Pending if wire.input.len() > MAX_LOGIN_PACKET => {
                    return Err(ProtocolError::TooLarge {
                        limit: MAX_LOGIN_PACKET,
                    }
                    .into());
                }
                Poll::Pending => {
                    *self = Self::AwaitingCredentials(provider, policy);
                    return Ok(None);
                }
            },
            Self::AwaitingTls(mut login) => {
                wire.tls().ok_or(Fault::NoTls)?;
                login.respond(framer, wire.output.buffer())?;
                login
            }
            Self::Authenticating(login) => login,
            Self::Finished => return Err(Fault::ClosedLocally.into()),
        };
        while let (consumed, Some(payload)) = framer.read(&wire.input)? {
            let payload = payload.to_vec();
            wire.input.consume(consumed);
            match login.handle(&payload, framer, wire.output.buffer())? {
                LoginStep::Continue => {}
                LoginStep::Done => return Ok(Some(login.build_outcome())),
                LoginStep::StartTls => {
                    wire.start_tls();
                    *self = Self::AwaitingTls(login);
                    return Ok(None);
                }
            }
        }
        *self = Self::Authenticating(login);
        Ok(None)
    }
}
