//! The commands that set up a new connection, all sent in one write.

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use wf_comm::names::Pending;
use wf_comm::{Result, Wire};

use super::error::ClientError;
use crate::codec::{Decoder, Version};
use crate::{Command, ServerError, Value};

/// The connection settings from a URL. An empty field is not sent.
#[derive(Clone, Default)]
pub(super) struct Login {
    pub(super) user: Vec<u8>,
    pub(super) password: Vec<u8>,
    pub(super) database: u32,
    pub(super) version: Version,
    pub(super) client_name: String,
}

pub(super) struct Handshake {
    login: Arc<Login>,
    step: Step,
}

enum Step {
    /// Waiting for the sentinels to confirm the address, before any credentials are sent.
    ConfirmingPrimary(Pending<()>),
    Unsent {
        checks_role: bool,
    },
    /// With `checks_role`, the last pending reply is that of ROLE.
    Receiving {
        pending_count: usize,
        checks_role: bool,
    },
}

impl Handshake {
    /// With a `primary_check`, the connection also fails if the server's ROLE is not primary.
    pub(super) fn new(login: Arc<Login>, primary_check: Option<Pending<()>>) -> Self {
        let step =
            primary_check.map_or(Step::Unsent { checks_role: false }, Step::ConfirmingPrimary);
        Self { login, step }
    }

    #[cold]
    pub(super) fn poll(
        &mut self,
        wire: &mut Wire,
        decoder: &mut Decoder,
        cx: &mut Context<'_>,
    ) -> Poll<Result<()>> {
        loop {
            self.step = match self.step {
                Step::ConfirmingPrimary(ref mut check) => {
                    ready!(check.as_mut().poll(cx))?;
                    Step::Unsent { checks_role: true }
                }
                Step::Unsent { checks_role } => {
                    let commands = self
                        .login
                        .build_commands()
                        .chain(checks_role.then(|| Command::new("ROLE")));
                    let pending_count = commands
                        .map(|command| command.encode(&mut wire.output))
                        .count();
                    Step::Receiving {
                        pending_count,
                        checks_role,
                    }
                }
                Step::Receiving {
                    pending_count: 0, ..
                } => return Poll::Ready(Ok(())),
                Step::Receiving {
                    pending_count,
                    checks_role,
                } => {
                    let Some(reply) = decoder.decode(&mut wire.input)? else {
                        return Poll::Pending;
                    };
                    if checks_role && pending_count == 1 {
                        check_role(&reply)?;
                    } else {
                        check_login_reply(&reply)?;
                    }
                    Step::Receiving {
                        pending_count: pending_count - 1,
                        checks_role,
                    }
                }
            };
        }
    }
}

impl Login {
    fn build_commands(&self) -> impl Iterator<Item = Command> {
        let user = Some(&self.user).filter(|user| !user.is_empty());
        let commands = [
            (user.is_some() || !self.password.is_empty())
                .then(|| Command::new("AUTH").args(user).arg(&self.password)),
            (self.version == Version::Resp3).then(|| Command::new("HELLO").arg(3)),
            (self.database > 0).then(|| Command::new("SELECT").arg(self.database)),
            (!self.client_name.is_empty())
                .then(|| Command::new("CLIENT").args(["SETNAME", &self.client_name])),
        ];
        commands.into_iter().flatten()
    }
}

/// An error reply passes: a user who may not run ROLE still receives READONLY from a replica.
fn check_role(reply: &Value) -> Result<()> {
    match reply {
        Value::Array(role) if role.first().and_then(Value::as_bytes) != Some(b"master") => {
            Err(ClientError::NotPrimary.into())
        }
        _ => Ok(()),
    }
}

fn check_login_reply(reply: &Value) -> Result<()> {
    let Some(error) = reply.as_error() else {
        return Ok(());
    };
    // A server without AUTH quotes the command's arguments, which include the password.
    let text = error.text();
    let end = memchr::memmem::find(text, b", with args").unwrap_or(text.len());
    Err(ServerError::new(&text[..end]).into())
}
