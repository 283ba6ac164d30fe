//! The server.
//!
//! The commands of one connection are handled one at a time, in order. The replies to all commands
//! from one read are sent in one write.

use std::fmt;
use std::task::Context;

use wf_comm::observe::{Operation, Verdict};
use wf_comm::server::{Next, Respond, ServerContext, ServerProtocol, ServerSession};
use wf_comm::{Activity, Connection, Error, Result, Wire};

use super::io::get_read_activity;
use super::telemetry;
use crate::codec::{Decoder, Version, encode};
use crate::{Blob, FromValue, Limits, RespError, ServerError, Value};

/// A RESP2 and RESP3 server. Its handler takes a [`Request`] and returns anything that converts
/// into a [`Value`].
///
/// The server handles HELLO, ASKING and QUIT itself. The credentials in a HELLO reach the handler
/// as an AUTH command.
pub type Server<H> = wf_comm::Server<Redis, H>;

/// The Redis-specific settings of a server, for [`Server::with_protocol`].
#[derive(Clone, Copy, Debug)]
pub struct Redis {
    /// The limits on one command. Default: 64 MiB in 1,048,576 arguments.
    pub limits: Limits,
}

impl Default for Redis {
    fn default() -> Self {
        let limits = Limits {
            max_bytes: 64 << 20,
            max_items: 1 << 20,
            ..Limits::default()
        };
        Self { limits }
    }
}

/// A command that a client has sent.
pub struct Request {
    /// The name, in upper case, and then the arguments.
    argv: Vec<Blob>,
    is_asking: bool,
    version: Version,
    connection: Connection,
}

impl Request {
    /// The command's name, in upper case. It is empty if that is not UTF-8.
    #[inline]
    pub fn name(&self) -> &str {
        self.argv[0].as_str().unwrap_or_default()
    }

    /// The arguments, without the name.
    #[inline]
    pub fn args(&self) -> &[Blob] {
        &self.argv[1..]
    }

    /// Converts the argument at the zero-based `index` to `T`. The error is suitable as a reply.
    pub fn arg<T: FromValue>(&self, index: usize) -> Result<T, ServerError> {
        let name = self.name();
        let Some(argument) = self.args().get(index) else {
            let text = format!("ERR wrong number of arguments for '{name}' command");
            return Err(ServerError::new(text));
        };
        Value::Bulk(argument.clone()).to().map_err(|_| {
            ServerError::new(format!(
                "ERR argument {} of '{name}' is not valid",
                index + 1
            ))
        })
    }

    /// Whether the command before this one was ASKING.
    pub fn is_asking(&self) -> bool {
        self.is_asking
    }

    /// The version in which the reply will be written.
    pub fn version(&self) -> Version {
        self.version
    }

    /// The connection, which can hold state such as the authenticated user.
    pub fn connection(&self) -> &Connection {
        &self.connection
    }
}

/// Shows only the name, since an argument may be a password.
impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Request({}, ..)", self.name())
    }
}

impl ServerProtocol for Redis {
    type Request = Request;
    type Response = Value;
    type Session = Session;

    const NAME: &'static str = "redis";

    fn describe<'a>(&self, request: &'a Request) -> Operation<'a> {
        telemetry::describe_command(request.name().as_bytes()).with_connection(request.connection())
    }

    #[inline]
    fn label(request: &Request) -> wf_poller::raw::RequestLabel {
        // A name with other characters can be a complete command line, including a password.
        let name = Some(&*request.argv[0]).filter(|name| name.iter().all(u8::is_ascii_alphabetic));
        wf_poller::raw::RequestLabel::new(b"redis", name.unwrap_or_default())
    }

    fn verdict(&self, response: &Value) -> Verdict {
        telemetry::classify_reply(response)
    }

    fn open(&self) -> Session {
        let limits = Limits {
            max_depth: 1,
            ..self.limits
        };
        Session {
            decoder: Decoder::new(limits),
            version: Version::Resp2,
            is_asking: false,
            state: HandlerState::Idle,
        }
    }
}

impl<T: Into<Value>> Respond<T> for Redis {
    #[inline]
    fn respond(value: T) -> Value {
        value.into()
    }
}

/// One connection of a [`Server`].
#[derive(Debug)]
pub struct Session {
    decoder: Decoder,
    version: Version,
    is_asking: bool,
    state: HandlerState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum HandlerState {
    Idle,
    Handling,
    /// Handling the AUTH of a HELLO, whose version applies if the handler accepts it.
    Authenticating(Version),
}

impl Session {
    /// Parses `HELLO [version [AUTH user password] [SETNAME name]]`. Returns the version, and the
    /// AUTH command if there are credentials.
    fn parse_hello(&self, args: &[Blob]) -> Result<(Version, Option<Vec<Blob>>), Value> {
        let (version, mut options) = match args {
            [] => (self.version, args),
            [number, rest @ ..] if number == "2" => (Version::Resp2, rest),
            [number, rest @ ..] if number == "3" => (Version::Resp3, rest),
            _ => return Err(Value::error("NOPROTO unsupported protocol version")),
        };
        let mut auth = None;
        loop {
            options = match options {
                [] => return Ok((version, auth)),
                [name, user, password, rest @ ..] if name.eq_ignore_ascii_case(b"AUTH") => {
                    auth = Some(vec!["AUTH".into(), user.clone(), password.clone()]);
                    rest
                }
                [name, _, rest @ ..] if name.eq_ignore_ascii_case(b"SETNAME") => rest,
                _ => return Err(Value::error("ERR syntax error in HELLO")),
            };
        }
    }

    fn accept_hello(&mut self, version: Version) -> Value {
        self.version = version;
        let fields: [(&str, Value); 6] = [
            ("server", "wf".into()),
            ("version", env!("CARGO_PKG_VERSION").into()),
            (
                "proto",
                if version == Version::Resp3 { 3 } else { 2 }.into(),
            ),
            ("mode", "standalone".into()),
            ("role", "master".into()),
            ("modules", Value::Array(Vec::new())),
        ];
        Value::Map(fields.map(|(name, value)| (name.into(), value)).into())
    }
}

impl ServerSession for Session {
    type Request = Request;
    type Response = Value;

    #[inline]
    fn advance(
        &mut self,
        wire: &mut Wire,
        serving: &ServerContext,
        _: &mut Context<'_>,
    ) -> Result<Next<Request>> {
        // Built-in replies bypass the handler, so they need their own check for backpressure.
        while self.state == HandlerState::Idle && !wire.output.is_full() {
            if serving.connection().is_closing() {
                return Ok(Next::Wait(Activity::Closing));
            }
            let Some(mut argv) = self.decoder.decode_command(&mut wire.input)? else {
                let activity = get_read_activity(&self.decoder, &wire.input);
                return Ok(Next::Wait(activity.unwrap_or(Activity::Idle)));
            };
            if argv[0].iter().any(u8::is_ascii_lowercase) {
                argv[0] = argv[0].to_ascii_uppercase().into();
            }
            let mut next_state = HandlerState::Handling;
            let built_in_reply = match &*argv[0] {
                // A web page can make a browser send these, with commands in the body.
                b"POST" | b"HOST:" => return Ok(Next::Wait(Activity::Closing)),
                b"QUIT" => {
                    serving.connection().close();
                    Some(Value::ok())
                }
                b"ASKING" => {
                    self.is_asking = true;
                    Some(Value::ok())
                }
                b"HELLO" => match self.parse_hello(&argv[1..]) {
                    Ok((version, Some(auth))) => {
                        next_state = HandlerState::Authenticating(version);
                        argv = auth;
                        None
                    }
                    Ok((version, None)) => Some(self.accept_hello(version)),
                    Err(error) => Some(error),
                },
                _ => None,
            };
            if let Some(reply) = built_in_reply {
                encode(&reply, self.version, &mut wire.output);
                continue;
            }
            self.state = next_state;
            return Ok(Next::Request(Request {
                argv,
                is_asking: std::mem::take(&mut self.is_asking),
                version: self.version,
                connection: serving.connection().clone(),
            }));
        }
        Ok(Next::Wait(Activity::Waiting))
    }

    #[inline]
    fn respond(
        &mut self,
        _: u64,
        reply: Result<Value>,
        wire: &mut Wire,
        _: &ServerContext,
    ) -> Result<()> {
        let mut reply = Value::from(reply);
        if let HandlerState::Authenticating(version) = self.state
            && reply.as_error().is_none()
        {
            reply = self.accept_hello(version);
        }
        self.state = HandlerState::Idle;
        encode(&reply, self.version, &mut wire.output);
        Ok(())
    }

    fn fail(&mut self, error: &Error, wire: &mut Wire) {
        if let Some(error) = error.find::<RespError>() {
            let reply = Value::error(format!("ERR Protocol error: {error}"));
            encode(&reply, self.version, &mut wire.output);
        }
    }
}
