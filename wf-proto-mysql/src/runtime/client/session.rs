//! One client connection, with one command in flight at a time.
//!
//! It accepts a request only after the last reply has ended and every internal command has run, so
//! no caller sees another's rows or state. A cancelled reply is drained for a limited time; after
//! that the connection is aborted and its query killed.

use std::sync::Arc;
use std::task::Context;
use std::time::Duration;

use wf_comm::client::{CallId, ClientSession, Replies};
use wf_comm::{Activity, Address, Error, ErrorKind, Fault, Result, Target, Wire};

use super::config::SessionConfig;
use super::dispatch::{find_transaction_error, select_command, validate_scope};
use super::job::Job;
use super::login::Handshake;
use super::peer::Peer;
use super::request::{CloseError, Request, RequestKind, Response, Scope};
use super::statement_cache::StatementCache;
use super::tracker::{InternalCommand, SessionTracker};
use crate::codec::sql::StatementEffects;
use crate::codec::{Command, Event, Expect, Framer, MAX_PACKET, ReplyDecoder, SessionReport};
use crate::error::{ProtocolError, ServerError};
use crate::runtime::MAX_LOGIN_PACKET;

const ER_MAX_PREPARED_STMT_COUNT_REACHED: u16 = 1461;
/// `ER_UNKNOWN_STMT_HANDLER` and `ER_NEED_REPREPARE`.
const STALE_STATEMENT_ERRORS: [u16; 2] = [1243, 1615];
/// The drain timeout inside a transaction, whose locks block other sessions meanwhile. It lets a
/// reply that is already in transit arrive.
const TRANSACTION_DRAIN_TIMEOUT: Duration = Duration::from_millis(10);

pub(super) struct Session {
    config: Arc<SessionConfig>,
    framer: Framer,
    decoder: ReplyDecoder,
    awaiting: Awaiting,
    job: Option<Job>,
    tracker: SessionTracker,
    statements: StatementCache,
    /// Whether the server currently accepts several statements in one query.
    allows_multi: bool,
    /// The last row of the running internal command.
    internal_row: Option<Vec<u8>>,
    close_error: Option<CloseError>,
    handshake: Option<Box<Handshake>>,
    server: Box<Peer>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Awaiting {
    Nothing,
    Internal(InternalCommand),
    Prepared,
    Results,
    /// `COM_QUIT` has been written.
    Close,
}

/// The outcome of an attempt to write a request.
#[derive(PartialEq, Eq)]
enum SendOutcome {
    Sent,
    /// Other commands must run first.
    Deferred,
}

impl Session {
    pub(super) fn new(config: Arc<SessionConfig>, target: Target<'_>) -> Self {
        Self {
            handshake: Some(Box::new(Handshake::new(&config.options, target))),
            tracker: SessionTracker::new(config.options.init_statements.len()),
            config,
            framer: Framer::new(MAX_LOGIN_PACKET),
            decoder: ReplyDecoder::new(true),
            awaiting: Awaiting::Nothing,
            job: None,
            statements: StatementCache::new(),
            allows_multi: false,
            internal_row: None,
            close_error: None,
            server: Box::new(Peer::new(target)),
        }
    }

    #[inline]
    fn write_command(
        &mut self,
        command: Command<'_>,
        reply: Expect,
        awaiting: Awaiting,
        wire: &mut Wire,
    ) {
        command.encode(&mut self.framer, wire.output.buffer());
        self.decoder.expect(reply);
        self.awaiting = awaiting;
    }

    #[cold]
    fn write_internal_command(&mut self, command: InternalCommand, wire: &mut Wire) {
        if command == InternalCommand::Reset {
            self.statements = StatementCache::new();
        }
        self.tracker
            .build_command(command, &self.config.options.init_statements)
            .encode(&mut self.framer, wire.output.buffer());
        self.decoder.expect(Expect::Text);
        self.internal_row = None;
        self.awaiting = Awaiting::Internal(command);
    }

    /// Writes `request`, or arranges what must precede it. On an error it has written nothing.
    #[inline]
    fn send_request(&mut self, request: &Request, wire: &mut Wire) -> Result<SendOutcome> {
        if request.kind == RequestKind::Empty {
            return Ok(SendOutcome::Deferred);
        }
        validate_scope(request, &self.tracker, &self.server)?;
        if request.kind == RequestKind::Text && request.allows_multi != self.allows_multi {
            self.allows_multi = request.allows_multi;
            self.tracker
                .queue_command(InternalCommand::SetMultiStatements(request.allows_multi));
            return Ok(SendOutcome::Deferred);
        }
        let (command, reply, effects) =
            select_command(request, &mut self.statements, &mut self.decoder)?;
        if !self
            .tracker
            .check_out(effects, request.is_pinned(), wire.now())
        {
            return Ok(SendOutcome::Deferred);
        }
        if reply == Expect::Prepared {
            self.write_command(command, reply, Awaiting::Prepared, wire);
            return Ok(SendOutcome::Deferred);
        }
        self.tracker.on_statement_sent(effects, request.is_pinned());
        if effects.contains(StatementEffects::CHANGES_DATABASE) {
            // A statement is bound to the database in which it was prepared.
            self.statements.invalidate();
        }
        self.write_command(command, reply, Awaiting::Results, wire);
        Ok(SendOutcome::Sent)
    }

    /// Consumes the complete packets in the input.
    #[inline]
    fn read_replies(&mut self, wire: &mut Wire, replies: &mut Replies<Response>) -> Result<()> {
        while !wire.input.is_empty() {
            let (consumed, payload) = self.framer.read(&wire.input)?;
            let Some(payload) = payload else {
                wire.input.consume(consumed);
                break;
            };
            let event = self.decoder.handle(payload)?;
            let mut job = self
                .job
                .as_mut()
                .filter(|_| self.awaiting == Awaiting::Results);
            if matches!(event, Event::Row) {
                match &mut job {
                    Some(job) => job.on_row(payload),
                    None => self.internal_row = Some(payload.into()),
                }
            }
            wire.input.consume(consumed);
            match (event, job) {
                (Event::Row | Event::Consumed, _) => continue,
                (Event::Columns(columns), Some(job)) => job.on_columns(columns),
                (Event::Done(done), Some(job)) => {
                    let report = self.decoder.take_session_report();
                    if report.contains(SessionReport::DATABASE_CHANGED) {
                        self.statements.invalidate();
                    }
                    self.tracker
                        .on_statement_done(done.status, report, job.in_transaction());
                    job.on_done(done, replies);
                }
                (event, _) => self.handle_other_event(event, wire)?,
            }
            if self.decoder.is_idle() {
                self.awaiting = Awaiting::Nothing;
                if let Some(columns) = self.decoder.take_new_columns() {
                    self.statements.set_last_columns(columns);
                }
            }
        }
        if let Some(job) = &mut self.job {
            job.partial_packet_bytes = wire.input.len() + self.framer.buffered_len();
            job.flush_rows(
                self.config.options.max_result_bytes,
                self.config.drain_timeout,
                replies,
            );
        }
        Ok(())
    }

    #[cold]
    fn handle_other_event(&mut self, event: Event, wire: &mut Wire) -> Result<()> {
        match (event, self.awaiting) {
            (
                Event::Done(_),
                Awaiting::Internal(
                    InternalCommand::Identify | InternalCommand::IdentifyWithoutStartTime,
                ),
            ) => {
                self.server.identity = self.internal_row.take().unwrap_or_default();
            }
            (Event::Done(done), Awaiting::Internal(command)) => {
                let (row, report) = (self.internal_row.take(), self.decoder.take_session_report());
                self.tracker.on_internal_done(
                    command,
                    row.as_deref(),
                    done.status,
                    report,
                    wire.now(),
                );
            }
            (Event::Prepared { id, params }, _) => {
                let request = self.job.as_ref().and_then(|job| job.deferred.as_ref());
                let request = request.ok_or(ProtocolError::Malformed("reply"))?;
                self.statements.insert(request.sql(), id, params);
            }
            (Event::Error(error), _) => self.handle_server_error(error, wire)?,
            _ => {}
        }
        Ok(())
    }

    /// Fails the job or falls back from an internal command. Returns an error that ends the connection.
    fn handle_server_error(&mut self, server_error: ServerError, wire: &mut Wire) -> Result<()> {
        let error = Error::from(server_error.clone());
        let is_recoverable = error.kind() != ErrorKind::Io;
        match (self.awaiting, &mut self.job) {
            (Awaiting::Internal(command), _)
                if is_recoverable && self.tracker.recover_from_error(command) => {}
            // Closing this session's statements may free a slot, so the statement is prepared again.
            (Awaiting::Prepared, _)
                if server_error.code == ER_MAX_PREPARED_STMT_COUNT_REACHED
                    && self.statements.evict(0, &mut self.framer, &mut wire.output) => {}
            (Awaiting::Prepared | Awaiting::Results, Some(job)) if is_recoverable => {
                if STALE_STATEMENT_ERRORS.contains(&server_error.code) {
                    self.statements.invalidate();
                }
                let was_executed = self.awaiting == Awaiting::Results;
                self.tracker
                    .on_statement_failed(&server_error, was_executed, job.in_transaction());
                job.error = Some(error);
                job.deferred = None;
            }
            _ => {
                // It is stored now, since a pinned caller may read it as soon as the connection leaves the pool.
                if let Some(close_error) = self.close_error.take() {
                    close_error.get_or_init(|| error.clone());
                }
                return Err(error);
            }
        }
        Ok(())
    }

    /// While no reply is pending, finishes the job if it is over and writes the next command.
    #[inline]
    fn send_next(&mut self, wire: &mut Wire, replies: &mut Replies<Response>) {
        while self.awaiting == Awaiting::Nothing {
            if let Some(job) = self
                .job
                .take_if(|job| job.deferred.is_none() || job.is_cancelled())
            {
                self.finish_job(job, wire, replies);
            }
            if self.tracker.is_poisoned() {
                if let Some(mut job) = self.job.take()
                    && let Some(request) = job.deferred.take()
                {
                    job.complete(Ok(Response::NotSent(request)), replies);
                }
                return self.goodbye(wire);
            }
            if let Some(command) = self.tracker.next_command(wire.now()) {
                return self.write_internal_command(command, wire);
            }
            let Some(mut job) = self.job.take() else {
                return;
            };
            self.resume_job(&mut job, wire, replies);
            self.job = Some(job);
        }
    }

    #[cold]
    fn resume_job(&mut self, job: &mut Job, wire: &mut Wire, replies: &mut Replies<Response>) {
        let Some(request) = job.deferred.take() else {
            return;
        };
        if request.kind != RequestKind::Empty {
            match self.send_request(&request, wire) {
                Ok(SendOutcome::Sent) => {}
                Ok(SendOutcome::Deferred) => job.deferred = Some(request),
                Err(error) => job.error = Some(error),
            }
        } else if job.ends_checkout
            || self
                .tracker
                .check_out(StatementEffects::empty(), true, wire.now())
        {
            job.complete(
                Ok(Response::Info(Box::new(self.server.info.clone()))),
                replies,
            );
        } else {
            job.deferred = Some(request);
        }
    }

    #[inline]
    fn finish_job(&mut self, mut job: Job, wire: &mut Wire, replies: &mut Replies<Response>) {
        if let Some(error) = find_transaction_error(&job, &self.tracker) {
            job.error.get_or_insert_with(|| error.into());
        }
        let options = &self.config.options;
        self.statements
            .evict(options.statement_cache, &mut self.framer, &mut wire.output);
        if job.ends_checkout {
            self.close_error = None;
            self.tracker.release(options.always_reset, wire.now());
        }
        job.finish(replies);
    }

    #[inline]
    fn poll_activity(&mut self, wire: &mut Wire, cx: &Context<'_>) -> Activity {
        match (&mut self.job, self.awaiting) {
            (_, Awaiting::Close) => Activity::Closed,
            (Some(job), _) => job.poll_activity(self.config.drain_timeout, wire, cx),
            (None, Awaiting::Nothing) => {
                if let Some(deadline) = self.tracker.cleanup_deadline() {
                    wire.wake_at(deadline);
                }
                Activity::Idle
            }
            // No caller's deadline covers an internal command, so `login_timeout` does.
            (None, _) => Activity::Login,
        }
    }
}

impl ClientSession for Session {
    type Request = Request;
    type Response = Response;

    fn on_connected(&mut self, address: &Address) {
        self.server.set_address(address);
    }

    #[inline]
    fn available_capacity(&self) -> usize {
        usize::from(
            self.handshake.is_none() && self.awaiting == Awaiting::Nothing && self.job.is_none(),
        )
    }

    #[inline]
    fn start(&mut self, call: CallId, request: &mut Request, wire: &mut Wire) -> Result<()> {
        let mut job = Job::new(call, request);
        if let Scope::Pinned { close_error, .. } = &request.scope {
            self.close_error = Some(close_error.clone());
        }
        if self.send_request(request, wire)? == SendOutcome::Deferred {
            job.deferred = Some(Box::new(request.clone()));
        }
        self.job = Some(job);
        Ok(())
    }

    #[inline]
    fn advance(
        &mut self,
        wire: &mut Wire,
        replies: &mut Replies<Response>,
        cx: &mut Context<'_>,
    ) -> Result<Activity> {
        if let Some(handshake) = &mut self.handshake {
            let Some((info, decoder)) = handshake.advance(&mut self.framer, wire, cx)? else {
                return Ok(Activity::Login);
            };
            self.tracker.on_login(&info, decoder.has_eof_packets());
            self.handshake = None;
            self.server.info = info;
            self.decoder = decoder;
            self.framer.set_limit(MAX_PACKET);
        }
        let result = self.read_replies(wire, replies);
        // A server may close with an error right after a complete reply, which is still delivered.
        if result.is_err()
            && self.awaiting == Awaiting::Nothing
            && let Some(job) = self.job.take_if(|job| job.deferred.is_none())
        {
            self.finish_job(job, wire, replies);
        }
        result?;
        self.send_next(wire, replies);
        Ok(self.poll_activity(wire, cx))
    }

    fn cancel(&mut self, _call: CallId) {
        let Some(job) = &mut self.job else { return };
        // A `COMMIT` or `ROLLBACK` releases the locks itself.
        if self.tracker.has_transaction() && !job.ends_checkout {
            job.cancel(self.config.drain_timeout.min(TRANSACTION_DRAIN_TIMEOUT));
        } else {
            job.cancel(self.config.drain_timeout);
        }
    }

    fn goodbye(&mut self, wire: &mut Wire) {
        if self.awaiting == Awaiting::Nothing {
            Command::Quit.encode(&mut self.framer, wire.output.buffer());
            self.awaiting = Awaiting::Close;
        }
    }

    fn on_error(&mut self, error: &Error) {
        let Some(job) = self.job.take() else { return };
        job.fail_stream(error);
        // A server that closed the connection may be a new process, with new connection ids.
        let is_closed_locally =
            error.kind() != ErrorKind::Io || error.find() == Some(&Fault::ClosedLocally);
        if let Some(kill_query) = &self.config.kill_query
            && is_closed_locally
            && self.awaiting == Awaiting::Results
        {
            kill_query(
                self.server.to_cancel_target(),
                self.server.info.connection_id,
            );
        }
    }
}
