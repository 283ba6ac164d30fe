//! Drives an active server connection: reads, runs handlers, writes and closes.
//!
//! All requests from one read are handled before anything is written, so pipelined responses are
//! sent in one system call. While the output is full, the session is not advanced and the socket is
//! not read, which bounds the memory used by a peer that never reads.

use std::rc::Rc;
use std::task::{Context, Waker};

use wf_poller::Instant;
use wf_poller::raw::{DeadlineTimer, defer_current_task};

use super::closing::{CloseInputs, CloseState, CloseStep};
use super::connection::Connection;
use super::control::Control;
use super::handlers::Handlers;
use super::protocol::{Next, ServerContext, ServerProtocol, ServerSession};
use super::service::{Service, Session};
use super::shard::Shard;
use super::snapshot::ConnectionStatus;
use super::timeouts::{DRAIN_BUSY_TIMEOUT, TimeoutAction, TimeoutInputs, Timeouts};
use crate::channel::Channel;
use crate::{Activity, Address, Error, Fault, Result, Wire};

/// The number of read-write iterations in one poll before yielding to other tasks.
const MAX_ITERATIONS: usize = 4;
/// A write of up to this many bytes is briefly deferred, so that many connections write in a batch.
const MAX_DEFERRED_WRITE_BYTES: usize = 8 * 1024;

pub(super) struct ConnectionDriver<S: Service> {
    wire: Wire,
    session: Session<S>,
    context: ServerContext,
    handlers: Handlers<S>,
    timeouts: Timeouts,
    /// Whether the task yielded between encoding its responses and writing them.
    is_write_deferred: bool,
    close_state: CloseState,
}

/// The parts of a connection that exist even while it has no driver.
pub(super) struct ConnectionIo<'a, S> {
    pub(super) channel: &'a mut Channel,
    pub(super) timer: &'a mut DeadlineTimer,
    pub(super) shard: &'a Rc<Shard<S>>,
}

/// The result of [`ConnectionDriver::poll`]. The connection may be evicted from `idle_since` on.
pub(super) enum PollOutcome {
    Closed,
    Pending {
        idle_since: Instant,
    },
    /// The connection is idle, and the driver can be reused for another connection.
    Recyclable {
        idle_since: Instant,
    },
}

impl PollOutcome {
    const BUSY: Self = Self::Pending {
        idle_since: Instant::NEVER,
    };
}

impl<S: Service> ConnectionDriver<S> {
    /// Returns a driver for the connection to `peer`, reusing `pooled` if it is `Some`.
    #[inline]
    pub(super) fn reuse_or_new(
        pooled: Option<Box<Self>>,
        shard: &Shard<S>,
        peer: &Address,
        sequence: u64,
        waker: &Waker,
    ) -> Box<Self> {
        let now = Instant::now_cached();
        let Some(mut driver) = pooled else {
            return Self::new(shard, peer, sequence, waker, now);
        };
        driver.context.connection.reassign(peer, waker);
        driver.context.sequence = sequence;
        driver.timeouts = Timeouts::new(now);
        driver
    }

    fn new(
        shard: &Shard<S>,
        peer: &Address,
        sequence: u64,
        waker: &Waker,
        now: Instant,
    ) -> Box<Self> {
        let protocol = shard.service.protocol();
        let mut wire = Wire::new(now);
        wire.wants_tls = shard.shared.tls.is_some() && !S::Protocol::UPGRADES_TO_TLS;
        let connection =
            Connection::new(peer.clone(), waker.clone(), Control(shard.shared.clone()));
        Box::new(Self {
            wire,
            session: protocol.open(),
            context: ServerContext {
                connection,
                sequence,
                is_draining: false,
            },
            handlers: Handlers::new(),
            timeouts: Timeouts::new(now),
            is_write_deferred: false,
            close_state: CloseState::Open,
        })
    }

    #[inline]
    pub(super) fn sequence(&self) -> u64 {
        self.context.sequence
    }

    /// Makes all progress that is possible without blocking.
    #[inline]
    pub(super) fn poll(
        &mut self,
        mut io: ConnectionIo<'_, S>,
        can_recycle: bool,
        cx: &mut Context<'_>,
    ) -> PollOutcome {
        self.wire.now = Instant::now_cached();
        self.context.is_draining = io.shard.drain_started_at().is_some();
        let result = self.run_io_loop(&mut io, can_recycle, cx);
        self.handlers.release_unused_permit(io.shard);
        let outcome = result.unwrap_or_else(|error| {
            self.report_error(&error);
            PollOutcome::Closed
        });
        self.wire.release_buffers();
        outcome
    }

    /// Alternates between reading and writing. After an error, nothing more can be written.
    #[inline]
    fn run_io_loop(
        &mut self,
        io: &mut ConnectionIo<'_, S>,
        can_recycle: bool,
        cx: &mut Context<'_>,
    ) -> Result<PollOutcome> {
        let shard = io.shard;
        let (settings, now) = (&shard.shared.settings, self.wire.now);
        for _ in 0..MAX_ITERATIONS {
            if !std::mem::take(&mut self.is_write_deferred) {
                self.read_and_dispatch(io, cx)?;
                // The poll after a deferral skips the read, which would lose a wakeup from any other
                // source. A recyclable connection has no such source.
                let is_small = (1..=MAX_DEFERRED_WRITE_BYTES).contains(&self.wire.output.len());
                if can_recycle && is_small && self.is_recyclable() && defer_current_task() {
                    self.is_write_deferred = true;
                    return Ok(PollOutcome::BUSY);
                }
            }

            if self.context.is_draining {
                self.close_if_drain_expired(io);
            }
            let was_full = self.wire.output.is_full();
            let made_progress = io.channel.flush(&mut self.wire, cx)?;
            let is_flushed = io.channel.is_flushed(&self.wire);
            self.timeouts.on_write(now, made_progress, is_flushed);
            if self.timeouts.activity.is_terminal() && self.advance_close(io, cx)? {
                return Ok(PollOutcome::Closed);
            }
            let is_unblocked = made_progress && (self.wire.wake_when_sent || was_full);
            if is_unblocked
                || self.wire.wants_tls && is_flushed
                || self.wants_read() && io.channel.is_readable(cx)
            {
                continue;
            }

            let mut inputs = TimeoutInputs {
                is_handshaking: io.channel.is_handshaking(&self.wire),
                has_handlers: !self.handlers.is_empty(),
                is_new: self.context.sequence == 0,
                is_peer_closed: false,
                drain_started_at: shard.drain_started_at(),
            };
            let idle_since = self.timeouts.idle_since(&inputs);
            if can_recycle && is_flushed && self.is_recyclable() {
                return Ok(PollOutcome::Recyclable { idle_since });
            }
            inputs.is_peer_closed = io.channel.is_peer_closed(cx);
            if inputs.is_peer_closed {
                self.context.connection.set_closed();
                // While reading is paused, no read would report a reset.
                if io.channel.is_broken(&self.wire, cx)
                    || settings.cancel_on_close && inputs.has_handlers
                {
                    return Err(Fault::ClosedByPeer.into());
                }
            }
            let (mut deadline, mut action) = self.timeouts.next_timeout(settings, &inputs);
            if self.wire.wake_at < deadline && is_flushed && !self.timeouts.activity.is_terminal() {
                deadline = self.wire.wake_at;
                action = TimeoutAction::AdvanceSession;
            }
            if io.timer.poll(cx, deadline).is_pending() {
                return Ok(PollOutcome::Pending { idle_since });
            }
            self.handle_timeout(action, is_flushed && !inputs.is_handshaking)?;
        }
        cx.waker().wake_by_ref();
        Ok(PollOutcome::BUSY)
    }

    /// Reads from the socket once, and dispatches the complete requests.
    #[inline(always)]
    fn read_and_dispatch(
        &mut self,
        io: &mut ConnectionIo<'_, S>,
        cx: &mut Context<'_>,
    ) -> Result<()> {
        if self.wire.wants_tls {
            self.start_tls(io)?;
        }
        if self.wants_read() {
            let byte_count = io.channel.read_input(&mut self.wire, cx)?;
            let settings = &io.shard.shared.settings;
            self.timeouts.on_read(byte_count, self.wire.now, settings);
        }
        let is_handshaking = io.channel.is_handshaking(&self.wire);
        if is_handshaking && self.wire.input.is_eof() {
            return Err(Fault::ClosedByPeer.into());
        }
        if !is_handshaking
            && !self.timeouts.activity.is_terminal()
            && let Err(error) = self.advance_session(io, cx)
        {
            self.report_error(&error);
            self.timeouts.set_activity(Activity::Closing, self.wire.now);
        }
        Ok(())
    }

    #[inline]
    fn wants_read(&self) -> bool {
        let activity = self.timeouts.activity;
        let accepts_input = !self.wire.output.is_full()
            && !is_read_paused(activity)
            && activity != Activity::Closed;
        accepts_input && !self.wire.input.is_eof() && !self.wire.wants_tls
    }

    /// Returns whether the driver holds no state of this connection, other than unsent output.
    #[inline]
    fn is_recyclable(&self) -> bool {
        self.timeouts.activity == Activity::Idle
            && self.handlers.is_empty()
            && self.wire.input.is_empty()
            && !self.wire.input.is_eof()
            && self.context.connection.is_reusable()
    }

    #[cold]
    fn start_tls(&mut self, io: &mut ConnectionIo<'_, S>) -> Result<()> {
        let open_session = || io.shard.shared.tls.as_ref().ok_or(Fault::NoTls)?.open();
        if io.channel.upgrade_to_tls(&mut self.wire, open_session)? {
            self.timeouts.restart(self.wire.now);
        }
        Ok(())
    }

    /// Passes requests to handlers and responses to the session, until the session waits.
    #[inline]
    fn advance_session(&mut self, io: &ConnectionIo<'_, S>, cx: &mut Context<'_>) -> Result<()> {
        if let Some(info) = &self.wire.tls {
            self.context.connection.set_tls(info);
        }
        let mut poll_inline_handler = true;
        let mut activity = loop {
            // Handlers are polled even when the output is full, because they may hold a resource
            // that other tasks need.
            self.handlers.deliver_responses(
                poll_inline_handler,
                cx,
                #[inline(always)]
                |sequence, response| {
                    self.session
                        .respond(sequence, response, &mut self.wire, &self.context)
                },
            )?;
            // Plaintext received before the TLS handshake must never be decoded as a request.
            if self.wire.wants_tls {
                break Activity::Login;
            }
            if self.wire.output.is_full() {
                return Ok(());
            }
            self.wire.clear_wake_requests();
            let unread_len = self.wire.input.len();
            let request = match self.session.advance(&mut self.wire, &self.context, cx)? {
                Next::Request(request) => request,
                Next::Wait(_) if self.wire.wants_tls => break Activity::Login,
                // Poll the handler now, so that it consumes this chunk of its request body. If that
                // were deferred to the next tick, every connection would hold a buffer at once.
                Next::Wait(activity)
                    if self.wire.input.len() < unread_len
                        && !self.handlers.is_empty()
                        && !activity.is_terminal() =>
                {
                    poll_inline_handler = true;
                    continue;
                }
                Next::Wait(activity) => break activity,
            };
            let sequence = self.context.sequence;
            self.context.sequence += 1;
            self.timeouts.restart(self.wire.now);
            let connection = &self.context.connection;
            poll_inline_handler =
                (self.handlers).start_handler(io.shard, connection, (sequence, request), cx);
        };
        if !is_read_paused(activity) && !activity.is_terminal() && self.handlers.is_empty() {
            if self.wire.input.is_eof() {
                activity = Activity::Closed;
            } else if self.context.connection.is_closing() {
                if self.close_state.on_close_requested() {
                    activity = Activity::Closing;
                } else {
                    cx.waker().wake_by_ref();
                }
            }
        }
        if self.timeouts.set_activity(activity, self.wire.now) && activity == Activity::Listening {
            // No timeout applies in this state, so only TCP keepalive detects a dead peer.
            let _ = io.channel.socket().enable_tcp_keepalive();
        }
        Ok(())
    }

    /// After [`DRAIN_BUSY_TIMEOUT`], closes the connection together with the response that is about
    /// to be written. At any other time, the close could race with the peer's next request.
    #[cold]
    fn close_if_drain_expired(&mut self, io: &ConnectionIo<'_, S>) {
        let (now, drain_started_at) = (self.wire.now, io.shard.drain_started_at());
        if drain_started_at.is_some_and(|start| start + DRAIN_BUSY_TIMEOUT <= now)
            && self.timeouts.activity == Activity::Idle
            && self.handlers.is_empty()
            && !self.wire.output.is_empty()
            // With a full output the session was not advanced, so `activity` may be stale.
            && !self.wire.output.is_full()
            && self.wire.input.is_empty()
        {
            // Corking puts the response and the FIN in one packet. It fails only for a Unix socket
            // or a disconnected peer.
            let _ = io.channel.socket().set_tcp_cork();
            self.timeouts.set_activity(Activity::Closing, now);
        }
    }

    /// Performs the close steps that are possible now. Returns whether the socket can be dropped.
    fn advance_close(&mut self, io: &mut ConnectionIo<'_, S>, cx: &Context<'_>) -> Result<bool> {
        if self.timeouts.activity == Activity::Aborted {
            return Ok(true);
        }
        // This task no longer polls the handlers, and the close may take until the linger timeout.
        self.handlers.detach(io.shard, &self.context.connection);
        if !self.wire.input.is_empty() {
            self.timeouts.activity = Activity::Closing;
        }
        self.wire.input.clear();
        loop {
            match self.close_state.next_step(CloseInputs {
                is_output_empty: self.wire.output.is_empty(),
                is_flushed: io.channel.is_flushed(&self.wire),
                expects_input: self.timeouts.activity != Activity::Closed
                    && !self.wire.input.is_eof(),
            }) {
                CloseStep::Wait => return Ok(false),
                CloseStep::CloseSocket => return Ok(true),
                CloseStep::SendCloseNotify => {
                    io.channel.send_close_notify();
                    let made_progress = io.channel.flush(&mut self.wire, cx)?;
                    let is_flushed = io.channel.is_flushed(&self.wire);
                    self.timeouts
                        .on_write(self.wire.now, made_progress, is_flushed);
                }
                CloseStep::ShutdownWrite => {
                    io.channel.socket().shutdown_write()?;
                    self.context.connection.set_closed();
                }
            }
        }
    }

    /// If `can_respond`, the session may write an error response before the connection closes.
    #[cold]
    fn handle_timeout(&mut self, action: TimeoutAction, can_respond: bool) -> Result<()> {
        let activity = match action {
            TimeoutAction::AdvanceSession => return Ok(()),
            TimeoutAction::CloseGracefully => Activity::Closed,
            TimeoutAction::DropConnection => return Err(Fault::ClosedByPeer.into()),
            TimeoutAction::Fail { setting, timeout } => {
                let error = Fault::timed_out(setting, timeout).into();
                if !can_respond {
                    return Err(error);
                }
                self.report_error(&error);
                Activity::Closing
            }
        };
        self.timeouts.set_activity(activity, self.wire.now);
        Ok(())
    }

    /// Logs `error` and passes it to the session, unless the session has already finished.
    #[cold]
    fn report_error(&mut self, error: &Error) {
        if !self.timeouts.activity.is_terminal() {
            tracing::debug!(%error, peer = %self.context.connection.peer(), "connection failed");
            self.session.fail(error, &mut self.wire);
        }
    }

    pub(super) fn status(&self, channel: &Channel) -> ConnectionStatus {
        ConnectionStatus {
            activity: self.timeouts.activity,
            started_at: self.timeouts.started_at,
            has_handlers: !self.handlers.is_empty(),
            is_handshaking: channel.is_handshaking(&self.wire),
            is_flushed: channel.is_flushed(&self.wire),
        }
    }

    /// Notifies the session and the handlers that the connection's task is being dropped.
    pub(super) fn release_connection(&mut self, shard: &Rc<Shard<S>>, channel: &Channel) {
        let is_truncated = match self.timeouts.activity {
            Activity::Aborted | Activity::Sending => true,
            Activity::Closed | Activity::Closing => false,
            Activity::Idle if self.handlers.is_empty() => false,
            // No handler or pusher holds the connection, so no output was cut off.
            Activity::Receiving
                if self.handlers.is_empty() && self.context.connection.is_reusable() =>
            {
                false
            }
            _ => shard.shared.terminating.is_set(),
        };
        // A reset prevents the peer from treating a truncated response or stream as complete, and
        // frees the kernel's buffers immediately.
        if is_truncated || !channel.is_flushed(&self.wire) {
            let _ = channel.socket().reset_on_close();
        }
        if !self.timeouts.activity.is_terminal() {
            self.session
                .fail(&Fault::ClosedLocally.into(), &mut self.wire);
        }
        self.context.connection.set_closed();
        self.handlers.detach(shard, &self.context.connection);
    }
}

/// Returns whether a session in `activity` is waiting for something other than input.
#[inline]
fn is_read_paused(activity: Activity) -> bool {
    matches!(
        activity,
        Activity::Sending | Activity::Waiting | Activity::Paused
    )
}
