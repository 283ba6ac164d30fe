//! The task of one client connection.
//!
//! The task runs after every caller that was ready before it, so their requests are sent in one
//! write. It publishes its capacity to the pool before it delivers responses, so that a caller's
//! next request finds it ready.

mod connect_attempt;
mod connector;
mod in_flight;
mod io;
mod lifecycle;
mod timeouts;

use std::future::poll_fn;
use std::mem;
use std::net::IpAddr;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use wf_poller::raw::{AsyncFd, DeadlineTimer, catch_panic};
use wf_poller::{Instant, RuntimeError, sleep_until};
use wf_sys::Socket;

use super::call_state::{Failure, Progress, Purpose};
use super::id::ConnectionId;
use super::pool::{ConnectPermit, ConnectionCommands, ConnectionUsage, Pool, SharedCall};
use super::protocol::{ClientProtocol, ClientSession, Replies};
use super::timings::Timings;
use crate::names::Outcome;
use crate::{Activity, Address, CommError, Delivery, Error, ErrorKind, Fault, Phase, Result};
use crate::{Transport, tls};
use connect_attempt::{ConnectAttempt, Established};
use in_flight::InFlightCalls;
use io::ConnectionIo;
use lifecycle::{Lifecycle, LifecycleEvent};
use timeouts::{Timeout, TimeoutKind};

/// The number of read and write rounds after which the task yields.
const MAX_ROUNDS_PER_POLL: usize = 4;
/// If a server closes an unused connection within this time, the next connect is delayed by it.
const EARLY_CLOSE_BACKOFF: Duration = Duration::from_millis(100);

/// Spawns a connection task for each of `permits`. A task belongs to the pool and has its own
/// timeouts, so it outlives the call that caused it and warms the pool for the next call.
pub(super) fn spawn_connections<P: ClientProtocol>(
    pool: &Arc<Pool<P>>,
    permits: Vec<ConnectPermit>,
) {
    for permit in permits {
        let poller = pool.runtime.pollers()[permit.shard_index];
        let (pool, attempt) = (pool.clone(), ConnectAttempt::new(pool.clone(), permit));
        poller
            .post(move || wf_poller::raw::spawn_local(run_task(pool, attempt, permit.not_before)));
    }
}

async fn run_task<P: ClientProtocol>(
    pool: Arc<Pool<P>>,
    mut attempt: ConnectAttempt<P>,
    not_before: Option<Instant>,
) {
    if let Some(instant) = not_before {
        sleep_until(instant).await;
    }
    let result = {
        // Boxed, so that its memory is freed when the connection is open.
        let mut connecting = Box::pin(async {
            let (socket, address) =
                connector::connect(&pool, |phase| attempt.set_phase(phase)).await?;
            let mut session = pool.protocol.open(pool.key.endpoint.target());
            session.on_connected(&address);
            Ok((socket, address, session))
        });
        let on_panic = |error| Poll::Ready(Err(pool.create_error(Phase::Connect, None, error)));
        poll_fn(|cx| catch_panic(|| connecting.as_mut().poll(cx)).unwrap_or_else(on_panic)).await
    };
    match result {
        Ok((socket, address, session)) => {
            let mut connection = ClientConnection::new(pool, attempt, socket, address, session);
            poll_fn(|cx| connection.poll(cx)).await;
        }
        Err(error) => spawn_connections(&pool, attempt.fail(error)),
    }
}

/// What a connection holds in its pool.
enum PoolEntry<P: ClientProtocol> {
    Connecting(ConnectAttempt<P>),
    Established(Established),
    Removed,
}

struct ClientConnection<P: ClientProtocol> {
    pool: Arc<Pool<P>>,
    entry: PoolEntry<P>,
    lifecycle: Lifecycle,
    address: Address,
    io: ConnectionIo,
    timer: DeadlineTimer,
    session: P::Session,
    calls: InFlightCalls<P>,
    replies: Replies<P::Response>,
    has_completed_call: bool,
}

impl<P: ClientProtocol> ClientConnection<P> {
    fn new(
        pool: Arc<Pool<P>>,
        attempt: ConnectAttempt<P>,
        socket: AsyncFd<Socket>,
        address: Address,
        session: P::Session,
    ) -> Self {
        let target = pool.key.endpoint.target();
        let mut io = ConnectionIo::new(socket, &pool.settings);
        io.wire.datagram = target.transport == Transport::Udp;
        io.wire.wants_tls = target.tls && !P::UPGRADES_TO_TLS && target.proxy.is_none();
        Self {
            pool,
            entry: PoolEntry::Connecting(attempt),
            lifecycle: Lifecycle::Connecting,
            address,
            io,
            timer: DeadlineTimer::default(),
            session,
            calls: InFlightCalls::new(),
            replies: Replies::default(),
            has_completed_call: false,
        }
    }

    #[inline]
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.io.wire.now = Instant::now_cached();
        let result = catch_panic(|| self.poll_io(cx)).flatten();
        self.io.wire.release_buffers();
        match result {
            Ok(Poll::Pending) => return Poll::Pending,
            Ok(Poll::Ready(())) => self.close_gracefully(cx),
            Err(error) => self.close(error),
        }
        Poll::Ready(())
    }

    fn poll_io(&mut self, cx: &mut Context<'_>) -> Result<Poll<()>> {
        for _ in 0..MAX_ROUNDS_PER_POLL {
            self.io.read(cx)?;
            if !self.io.is_tls_handshaking() {
                self.process_calls(cx)?;
            } else if self.io.wire.input.is_eof() {
                return Err(Fault::ClosedByPeer.into());
            }
            let session_can_advance = self.write_output(cx)?;
            if self.is_finished() {
                return Ok(Poll::Ready(()));
            }
            if session_can_advance || self.io.can_read(cx) {
                continue;
            }
            let progress = self.get_progress();
            if let PoolEntry::Connecting(attempt) = &mut self.entry {
                attempt.set_phase(progress.phase);
            }
            self.calls.publish_progress(progress);
            // The timeout's kind is computed only after it has expired.
            let expires_at = self.get_next_timeout().expires_at;
            if self.timer.poll(cx, expires_at).is_pending() {
                return Ok(Poll::Pending);
            }
            self.handle_timeout()?;
        }
        cx.waker().wake_by_ref();
        Ok(Poll::Pending)
    }

    /// Sends output, and starts TLS if the session requested it. Returns whether the session
    /// must be advanced again.
    #[inline]
    fn write_output(&mut self, cx: &Context<'_>) -> Result<bool> {
        let (io, pool) = (&mut self.io, &*self.pool);
        let was_full = io.wire.output.is_full();
        let made_progress = io.write(cx)?;
        if made_progress && io.activity() == Activity::Sending {
            self.calls
                .extend_default_deadlines(io.wire.now + pool.settings.timeout);
        }
        let started_tls = io.channel.upgrade_to_tls(&mut io.wire, || open_tls(pool))?;
        if started_tls {
            io.timeouts.restart_activity(io.wire.now);
        }
        Ok(started_tls
            || made_progress && io.wire.wake_when_sent
            || was_full && !io.wire.output.is_full())
    }

    #[inline]
    fn advance_session(&mut self, cx: &mut Context<'_>) -> Result<Activity> {
        let io = &mut self.io;
        io.wire.clear_wake_requests();
        let mut activity = self.session.advance(&mut io.wire, &mut self.replies, cx)?;
        if io.wire.wants_tls && self.lifecycle == Lifecycle::Connecting {
            activity = Activity::Login;
        }
        if io.wire.datagram {
            io.wire.input.clear();
        }
        if !self.replies.is_empty() {
            self.has_completed_call = true;
            // With back-to-back responses the activity never changes, so its timeout restarts here.
            io.timeouts.restart_activity(io.wire.now);
        }
        if io.timeouts.set_activity(activity, io.wire.now) && activity == Activity::Listening {
            // No timeout applies, so only TCP keepalive detects a dead peer.
            let _ = io.channel.socket().enable_tcp_keepalive();
        }
        if io.wire.input.is_eof() && activity != Activity::Paused && !activity.is_terminal() {
            return Err(Fault::ClosedByPeer.into());
        }
        if activity == Activity::Idle && !io.wire.input.is_empty() {
            return Err(Fault::Unsolicited.into());
        }
        Ok(activity)
    }

    /// Advances the session, takes calls from the pool and delivers responses, until neither the
    /// session nor the pool has more work.
    fn process_calls(&mut self, cx: &mut Context<'_>) -> Result<()> {
        let mut published_capacity = None;
        loop {
            let activity = self.advance_session(cx)?;
            if self.lifecycle == Lifecycle::Connecting && activity != Activity::Login {
                self.finish_handshake(cx)?;
            }
            let PoolEntry::Established(Established { id, .. }) = self.entry else {
                return Ok(());
            };
            let mut commands = ConnectionCommands::default();
            let capacity = self.update_capacity();
            if published_capacity != Some(capacity) {
                let now = self.io.wire.now;
                let on_dequeue = |call: &SharedCall<P>| call.lock().dequeued = Some((id, now));
                let unsent = &mut self.calls.unsent;
                commands = self.pool.dispatcher.sync(id, capacity, unsent, on_dequeue);
                published_capacity = Some(capacity.saturating_sub(unsent.len()));
            }
            self.deliver_responses()?;
            let has_commands = commands != ConnectionCommands::default();
            if has_commands {
                self.apply_commands(commands);
                published_capacity = None;
            }
            if !self.start_unsent_calls(id, cx)? && !has_commands {
                return Ok(());
            }
        }
    }

    #[cold]
    fn finish_handshake(&mut self, cx: &Context<'_>) -> Result<()> {
        if self.io.activity().is_terminal() {
            return Err(Fault::ClosedByPeer.into());
        }
        if self.is_tls_missing() {
            return Err(Fault::NoTls.into());
        }
        if let PoolEntry::Connecting(attempt) = mem::replace(&mut self.entry, PoolEntry::Removed) {
            let (established, permits) = attempt.succeed(self.address.clone(), cx.waker());
            self.entry = PoolEntry::Established(established);
            self.lifecycle.apply(LifecycleEvent::Established);
            spawn_connections(&self.pool, permits);
        }
        Ok(())
    }

    /// Delivers the session's results to their callers. Fails if any has a stale call id.
    #[inline]
    fn deliver_responses(&mut self) -> Result<()> {
        let mut status = Ok(());
        for (id, result) in self.replies.drain() {
            let record_timings = |response: &mut _, call_started_at, send_started_at| {
                if let PoolEntry::Established(established) = &self.entry {
                    self.pool.protocol.record_timings(response, || Timings {
                        connect: established.timings.clone(),
                        call_started_at,
                        send_started_at,
                        sent_at: self.io.timeouts.last_write_at(),
                        completed_at: self.io.wire.now,
                    });
                }
            };
            if let Err(error) = self.calls.complete(id, result, record_timings) {
                status = Err(error);
            }
        }
        status
    }

    /// Returns whether a request written now would be lost but reported as "may have run". If the
    /// server has never responded, calls are still written, so that they fail instead of looping.
    #[inline]
    fn is_closing(&self) -> bool {
        self.io.activity().is_terminal() || self.io.is_peer_closed() && self.has_completed_call
    }

    /// Applies `max_age`, and returns how many more calls the pool may submit.
    #[inline]
    fn update_capacity(&mut self) -> usize {
        // A new connection serves at least the call that it was opened for.
        if self.has_completed_call && self.io.timeouts.is_past_max_age(self.io.wire.now) {
            self.lifecycle.apply(LifecycleEvent::Drain);
        }
        if self.lifecycle != Lifecycle::Open || self.is_closing() {
            0
        } else if self.pool.key.is_exclusive {
            usize::from(self.io.activity() == Activity::Idle)
        } else {
            self.session.available_capacity()
        }
    }

    fn apply_commands(&mut self, commands: ConnectionCommands) {
        let is_idle = self.io.activity() == Activity::Idle && self.calls.unsent.is_empty();
        if commands.drain || commands.close_if_idle && is_idle {
            self.lifecycle.apply(LifecycleEvent::Drain);
        }
        if let Some(lease_end) = commands.end_lease {
            self.lifecycle.apply(LifecycleEvent::EndLease(lease_end));
        }
        if commands.remove_cancelled {
            self.remove_expired_calls();
        }
    }

    fn remove_expired_calls(&mut self) {
        let (progress, now) = (self.get_progress(), self.io.wire.now);
        let (pool, address) = (&self.pool, &self.address);
        let on_timeout = |call: &SharedCall<P>, progress| {
            let fault = call.deadline.to_fault(&pool.settings);
            let error = pool.create_error(Phase::Send, Some(address), fault);
            call.fail(Failure::expired(progress, error));
        };
        let on_cancel = |id| self.session.cancel(id);
        let any_timed_out = self
            .calls
            .remove_expired(now, progress, on_timeout, on_cancel);
        if any_timed_out && !progress.is_waiting_for_body {
            self.report_timeout(progress.phase);
        }
    }

    /// Reports the address as failed to the name service. A hung server still accepts
    /// connections, so connect outcomes alone would not reveal it.
    #[cold]
    fn report_timeout(&self, phase: Phase) {
        // Behind a proxy, the timeout may be the origin's fault and not this address's.
        let target = self.pool.key.endpoint.target();
        let was_resolved = target.proxy.is_none() && target.host.parse::<IpAddr>().is_err();
        if let Some(address) = self.address.ip()
            && was_resolved
            && phase <= Phase::Response
        {
            let name_service = self.pool.settings.name_service();
            name_service.report_outcome(address, Outcome::Failure);
        }
    }

    /// Starts as many unsent calls as the session and the output accept. Returns whether it
    /// removed any from the queue.
    #[inline]
    fn start_unsent_calls(&mut self, id: ConnectionId, cx: &Context<'_>) -> Result<bool> {
        let mut removed_any = false;
        while !self.calls.unsent.is_empty()
            && !self.io.wire.output.is_full()
            && !self.is_closing()
            && self.session.available_capacity() > 0
            && let Some(call) = self.calls.unsent.pop_front()
        {
            removed_any = true;
            if call.deadline.expires_at <= self.io.wire.now {
                self.calls.unsent.push_front(call);
                self.remove_expired_calls();
            } else if call.purpose == Purpose::Send {
                self.write_request(call);
            } else if call.try_grant_lease(id) {
                self.lifecycle.apply(LifecycleEvent::StartLease);
            }
            if self.io.wire.datagram {
                self.io.channel.flush(&mut self.io.wire, cx)?;
            }
        }
        Ok(removed_any)
    }

    #[inline]
    fn write_request(&mut self, call: SharedCall<P>) {
        let mut guard = call.lock();
        let state = &mut *guard;
        let Some(request) = state.request.as_mut().filter(|_| !state.is_cancelled) else {
            return;
        };
        let wire = &mut self.io.wire;
        let (output_offset, checkpoint) = (wire.output.written_offset(), wire.output.checkpoint());
        let id = self.calls.allocate_id();
        let result = catch_panic(|| self.session.start(id, request, wire));
        if result.is_err() {
            self.lifecycle.apply(LifecycleEvent::Drain);
        }
        let result = result.flatten();
        state.progress = result.is_ok().then_some(Progress::SENT);
        drop(guard);
        match result {
            Ok(()) => self.calls.insert(call, output_offset, wire.now),
            Err(error) => {
                wire.output.rollback(checkpoint);
                call.fail(Failure::Session(error));
            }
        }
    }

    #[inline]
    fn is_finished(&self) -> bool {
        let is_drained = self.lifecycle == Lifecycle::Draining && !self.calls.has_active();
        match self.io.activity() {
            _ if self.lifecycle == Lifecycle::Poisoned => true,
            Activity::Closed | Activity::Closing => self.io.is_flushed(),
            Activity::Aborted => true,
            Activity::Idle => is_drained && self.io.is_flushed(),
            // No response was delivered, so no consumer exists to resume the session.
            Activity::Paused if !self.has_completed_call => is_drained,
            _ => is_drained && self.calls.has_cancelled(),
        }
    }

    fn is_tls_missing(&self) -> bool {
        self.pool.key.endpoint.target().tls && self.io.wire.tls.is_none()
    }

    fn get_progress(&self) -> Progress {
        let activity = self.io.activity();
        let phase = match self.lifecycle {
            _ if self.io.is_tls_handshaking() => Phase::Tls,
            _ if activity == Activity::Login => Phase::Login,
            Lifecycle::Connecting if self.is_tls_missing() => Phase::Tls,
            Lifecycle::Connecting => Phase::Connect,
            _ => self.io.get_call_phase(),
        };
        Progress {
            phase,
            is_waiting_for_body: activity == Activity::Sending && self.io.is_flushed(),
        }
    }

    #[inline(always)]
    fn get_next_timeout(&self) -> Timeout {
        let (timeouts, settings) = (&self.io.timeouts, &self.pool.settings);
        if self.io.is_tls_handshaking() {
            return timeouts.get_tls_timeout(settings);
        }
        let call_deadline = self.calls.next_deadline();
        timeouts
            .get_next(settings, self.lifecycle, self.calls.has_cancelled())
            .min(Timeout::new(call_deadline, TimeoutKind::CallDeadline))
            .min(Timeout::new(self.io.wire.wake_at, TimeoutKind::Session))
    }

    #[cold]
    fn handle_timeout(&mut self) -> Result<()> {
        match self.get_next_timeout().kind {
            TimeoutKind::Fatal(setting, duration) => {
                return Err(Fault::timed_out(setting, duration).into());
            }
            TimeoutKind::KeepAlive if self.pool.dispatcher.is_at_minimum() => {
                self.io.timeouts.restart_activity(self.io.wire.now);
            }
            TimeoutKind::KeepAlive | TimeoutKind::Drain => {
                self.lifecycle.apply(LifecycleEvent::Drain);
            }
            TimeoutKind::CallDeadline => self.remove_expired_calls(),
            TimeoutKind::Session => {}
        }
        Ok(())
    }

    /// Sends the protocol's close message and `close_notify` on a best-effort basis, and closes.
    fn close_gracefully(&mut self, cx: &Context<'_>) {
        let io = &mut self.io;
        if io.activity() == Activity::Aborted {
            let _ = io.channel.socket().reset_on_close();
        } else if io.wire.output.is_empty() {
            if io.activity() == Activity::Idle {
                let _ = catch_panic(|| self.session.goodbye(&mut io.wire));
                let _ = io.channel.flush(&mut io.wire, cx);
            }
            io.channel.send_close_notify();
            let _ = io.channel.flush(&mut io.wire, cx);
        }
        self.close(Fault::ClosedLocally.into());
    }

    /// Removes the connection from its pool, and fails its pending calls with `cause`.
    #[cold]
    fn close(&mut self, cause: Error) {
        let phase = self.get_progress().phase;
        if cause.kind() == ErrorKind::TimedOut {
            self.report_timeout(phase);
        }
        let error = self.pool.create_error(phase, Some(&self.address), cause);
        if let PoolEntry::Established(Established { id, .. }) = self.entry {
            self.remove_from_pool(id);
            let _ = catch_panic(|| self.deliver_responses());
        }
        match mem::replace(&mut self.entry, PoolEntry::Removed) {
            PoolEntry::Connecting(attempt) => spawn_connections(&self.pool, attempt.fail(error)),
            PoolEntry::Established(_) => self.fail_pending_calls(error),
            PoolEntry::Removed => {}
        }
    }

    fn remove_from_pool(&mut self, id: ConnectionId) {
        let now = self.io.wire.now;
        let usage = if self.has_completed_call {
            ConnectionUsage::ServedCalls
        } else if self.io.timeouts.is_past_max_age(now) {
            ConnectionUsage::ExpiredUnused
        } else {
            ConnectionUsage::ClosedUnused
        };
        let closed_early = !self.has_completed_call
            && !self.calls.has_started()
            && !self.lifecycle.is_draining()
            && self.io.timeouts.get_age(now) < EARLY_CLOSE_BACKOFF;
        let backoff_until = closed_early.then(|| now + EARLY_CLOSE_BACKOFF);
        let dispatcher = &self.pool.dispatcher;
        let (new_calls, permits) = dispatcher.remove_connection(id, usage, backoff_until);
        spawn_connections(&self.pool, permits);
        self.calls.unsent.extend(new_calls);
    }

    fn fail_pending_calls(&mut self, not_sent: CommError) {
        let may_have_run = CommError {
            delivery: Delivery::MayHaveRun,
            ..not_sent.clone()
        };
        let is_stale = self.has_completed_call
            && not_sent.phase != Phase::Receive
            && not_sent.cause.kind() == ErrorKind::Io;
        let sent_len = self.io.wire.output.sent_offset();
        self.calls.fail_all(|output_offset| {
            let error = if output_offset < sent_len {
                may_have_run.clone()
            } else {
                not_sent.clone()
            };
            if is_stale {
                Failure::StaleConnection(error)
            } else {
                Failure::Transport(error)
            }
        });
        self.session.on_error(&may_have_run.into());
    }
}

impl<P: ClientProtocol> Drop for ClientConnection<P> {
    fn drop(&mut self) {
        if let PoolEntry::Established(_) = self.entry {
            self.close(RuntimeError::Dropped.into());
        }
    }
}

fn open_tls<P: ClientProtocol>(pool: &Pool<P>) -> Result<tls::Session> {
    let target = pool.key.endpoint.target();
    let server_name = target.server_name.unwrap_or(target.host);
    if target.tls {
        pool.settings.tls.open(server_name)
    } else if P::UPGRADES_TO_TLS {
        pool.settings.tls.open_unverified(server_name)
    } else {
        Err(Fault::NoTls.into())
    }
}
