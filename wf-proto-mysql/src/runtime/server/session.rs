//! One server connection, which handles one command at a time.
//!
//! No command is read before the login is accepted, or while a reply is unfinished.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use wf_comm::server::{Next, ServerContext, ServerSession};
use wf_comm::{Activity, Error, Result, Wire};
use wf_poller::Instant;

use super::config::MySql;
use super::handshake::Handshake;
use super::message::{Content, Reply, Request, Sql, to_server_error};
use super::statements::StatementTable;
use crate::codec::{Command, Framer, LoginRequest, ReplyEncoder};
use crate::runtime::MAX_LOGIN_PACKET;
use crate::{ResultSet, RowStream, ServerError};

/// After this idle time a connection is exempt from `keep_alive`, to preserve its session, and TCP
/// keepalive detects a lost client.
const KEEPALIVE_DELAY: Duration = Duration::from_secs(10);

/// The state of one connection of a [`Server`](super::Server).
pub struct Session {
    server: MySql,
    framer: Framer,
    encoder: ReplyEncoder,
    statements: StatementTable,
    state: SessionState,
    client: Option<Arc<LoginRequest>>,
    /// Whether the reply in progress has binary rows.
    binary: bool,
}

enum SessionState {
    Login(Box<Handshake>),
    /// With the time of the last command.
    Ready(Instant),
    Handling,
    Streaming(RowStream),
}

/// The action for a command, which does not borrow its bytes.
enum Action {
    Handle(Arc<Sql>, Option<Vec<crate::Value<'static>>>),
    Prepared(u32, u16),
    Multi(bool),
    Ok,
    NoReply,
    Quit,
}

impl Session {
    pub(super) fn new(server: MySql) -> Self {
        Self {
            server,
            framer: Framer::new(MAX_LOGIN_PACKET),
            encoder: ReplyEncoder::default(),
            statements: StatementTable::default(),
            state: SessionState::Login(Box::new(Handshake::New)),
            client: None,
            binary: false,
        }
    }

    fn await_command(&mut self, wire: &Wire) {
        self.framer.restart();
        self.state = SessionState::Ready(wire.now());
    }

    fn end_reply(&mut self, result: Result<(), ServerError>, wire: &mut Wire) {
        match result {
            Ok(()) => self.encoder.finish(&mut self.framer, wire.output.buffer()),
            Err(error) => self
                .encoder
                .error(&error, &mut self.framer, wire.output.buffer()),
        }
        self.await_command(wire);
    }

    fn write_set(&mut self, set: &ResultSet, wire: &mut Wire) -> Result<(), ServerError> {
        self.encoder
            .result(set, self.binary, &mut self.framer, wire.output.buffer())
            .map_err(ServerError::unknown)
    }

    /// Handles one command. Returns `None` if the caller should continue with the next.
    fn handle_command(
        &mut self,
        idle_since: Instant,
        wire: &mut Wire,
        server_context: &ServerContext,
    ) -> Result<Option<Next<Request>>> {
        let (consumed, payload) = self.framer.read(&wire.input)?;
        let action = match payload {
            Some(payload) => Some(select_action(
                Command::decode(payload)?,
                &mut self.statements,
                &self.server,
            )),
            None => None,
        };
        wire.input.consume(consumed);
        let (Some(action), Some(client)) = (action, &mut self.client) else {
            return Ok(Some(Next::Wait(self.select_activity(
                idle_since,
                wire,
                server_context,
            ))));
        };
        match action {
            Ok(Action::Handle(sql, params)) => {
                self.state = SessionState::Handling;
                self.binary = params.is_some();
                let (client, connection) = (client.clone(), server_context.connection().clone());
                return Ok(Some(Next::Request(Request {
                    sql,
                    params,
                    client,
                    connection,
                })));
            }
            Ok(Action::Quit) => return Ok(Some(Next::Wait(Activity::Closed))),
            Ok(Action::Prepared(id, params)) => {
                self.encoder
                    .prepared(id, params, &mut self.framer, wire.output.buffer())
            }
            Ok(Action::Multi(is_enabled)) => {
                Arc::make_mut(client).multi_statements = is_enabled;
                self.encoder
                    .option_set(&mut self.framer, wire.output.buffer());
            }
            Ok(Action::NoReply) => {}
            Ok(Action::Ok) => self.end_reply(Ok(()), wire),
            Err(error) => self.end_reply(Err(error), wire),
        }
        self.await_command(wire);
        Ok(None)
    }

    fn select_activity(
        &self,
        idle_since: Instant,
        wire: &mut Wire,
        server_context: &ServerContext,
    ) -> Activity {
        let (keepalive_at, expires_at) = (
            idle_since + KEEPALIVE_DELAY,
            idle_since + self.server.idle_timeout,
        );
        if !wire.input.is_empty() || self.framer.is_reassembling() {
            Activity::Streaming
        } else if wire.now() >= expires_at {
            Activity::Closed
        } else if server_context.is_stopping() {
            // Only an open transaction is kept for the server's `stop_timeout`.
            if self.encoder.has_transaction() {
                Activity::Listening
            } else {
                Activity::Idle
            }
        } else if wire.now() >= keepalive_at {
            wire.wake_at(expires_at);
            Activity::Listening
        } else {
            wire.wake_at(keepalive_at.min(expires_at));
            Activity::Idle
        }
    }
}

fn select_action(
    command: Command<'_>,
    statements: &mut StatementTable,
    server: &MySql,
) -> Result<Action, ServerError> {
    Ok(match command {
        Command::Query(sql) => Action::Handle(Sql::new(sql), None),
        Command::Use(name) => {
            let name = String::from_utf8_lossy(name).replace('`', "``");
            Action::Handle(Sql::new(format!("USE `{name}`").as_bytes()), None)
        }
        Command::Prepare(sql) => statements
            .prepare(sql, server)
            .map(|(id, params)| Action::Prepared(id, params))?,
        Command::Execute(id, params) => statements
            .execute(id, params)
            .map(|(sql, params)| Action::Handle(sql, Some(params)))?,
        Command::LongData(id, param, data) => {
            statements.append(id, param, data, server);
            Action::NoReply
        }
        Command::Close(id) => {
            statements.close(id);
            Action::NoReply
        }
        Command::ResetStatement(id) => statements.reset(id).map(|()| Action::Ok)?,
        Command::MultiStatements(is_enabled) => Action::Multi(is_enabled),
        Command::Ping => Action::Ok,
        Command::Quit => Action::Quit,
        // Only the handler knows the session's state, so a reset cannot be guaranteed.
        Command::ResetSession | Command::Other(_) => {
            return Err(ServerError::new(1047, "08S01", "Unknown command"));
        }
    })
}

impl ServerSession for Session {
    type Request = Request;
    type Response = Reply;

    fn advance(
        &mut self,
        wire: &mut Wire,
        server_context: &ServerContext,
        cx: &mut Context<'_>,
    ) -> Result<Next<Request>> {
        while !wire.output.is_full() {
            match &mut self.state {
                SessionState::Login(handshake) => {
                    let Some(client) = handshake.advance(
                        &self.server,
                        &mut self.framer,
                        wire,
                        server_context,
                        cx,
                    )?
                    else {
                        return Ok(Next::Wait(Activity::Login));
                    };
                    self.client = Some(Arc::new(client));
                    self.framer.set_limit(self.server.max_packet_bytes);
                    self.end_reply(Ok(()), wire);
                }
                SessionState::Ready(_) if server_context.connection().is_closing() => {
                    return Ok(Next::Wait(Activity::Closing));
                }
                &mut SessionState::Ready(idle_since) => {
                    if let Some(next) = self.handle_command(idle_since, wire, server_context)? {
                        return Ok(next);
                    }
                }
                SessionState::Handling => return Ok(Next::Wait(Activity::Waiting)),
                SessionState::Streaming(rows) => match rows.poll_batch(cx) {
                    Poll::Pending => break,
                    Poll::Ready(Ok(Some(batch))) => {
                        if let Err(error) = self.write_set(&batch, wire) {
                            self.end_reply(Err(error), wire);
                        }
                    }
                    Poll::Ready(end) => {
                        self.end_reply(end.map(drop).map_err(|error| to_server_error(&error)), wire)
                    }
                },
            }
        }
        Ok(Next::Wait(Activity::Sending))
    }

    fn respond(
        &mut self,
        _: u64,
        reply: Result<Reply>,
        wire: &mut Wire,
        _: &ServerContext,
    ) -> Result<()> {
        match Reply::from(reply).0 {
            Content::Stream(rows) => self.state = SessionState::Streaming(rows),
            Content::Error(error) => self.end_reply(Err(error), wire),
            Content::Sets(sets) => {
                let result = sets.iter().try_for_each(|set| self.write_set(set, wire));
                self.end_reply(result, wire);
            }
        }
        Ok(())
    }

    fn fail(&mut self, error: &Error, wire: &mut Wire) {
        self.end_reply(Err(to_server_error(error)), wire);
    }
}

impl std::fmt::Debug for Session {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Session").finish_non_exhaustive()
    }
}
