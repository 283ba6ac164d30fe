//! Selects the next timeout of a server connection. The current time is always a parameter.

use std::time::Duration;

use wf_poller::Instant;

use super::settings::ServerSettings;
use crate::Activity;

/// The time for which a new connection, or one with a partial request, cannot be evicted.
pub(super) const EVICTION_GRACE_PERIOD: Duration = Duration::from_secs(1);
/// The idle timeout during a drain. A peer that was active more recently may have a request in
/// transit, which an immediate close would lose.
const DRAIN_IDLE_TIMEOUT: Duration = Duration::from_millis(500);
/// The time into a drain after which a continuously busy connection closes with its next response.
pub(super) const DRAIN_BUSY_TIMEOUT: Duration = Duration::from_secs(2);
/// The time for which input is discarded after the last response, to avoid a reset. It is also the
/// time for which a stream with no output stays open after the peer's FIN.
const LINGER_TIMEOUT: Duration = Duration::from_secs(2);

/// Returns when an idle connection closes. If `is_new`, the connection has sent no request, and
/// `idle_since` includes [`EVICTION_GRACE_PERIOD`].
#[inline]
pub(super) fn compute_idle_deadline(
    settings: &ServerSettings,
    drain_started_at: Option<Instant>,
    idle_since: Instant,
    is_new: bool,
) -> Instant {
    let (since, timeout) = if is_new {
        (idle_since - EVICTION_GRACE_PERIOD, settings.receive_timeout)
    } else {
        (idle_since, settings.keep_alive)
    };
    match drain_started_at {
        Some(start) => (since + DRAIN_IDLE_TIMEOUT.min(timeout))
            .min(start + DRAIN_BUSY_TIMEOUT + DRAIN_IDLE_TIMEOUT),
        None => since + timeout,
    }
}

/// The action to take when a timeout expires.
#[derive(Clone, Copy)]
pub(super) enum TimeoutAction {
    /// Fail the connection with an error that names `setting` and its value.
    Fail {
        setting: &'static str,
        timeout: Duration,
    },
    CloseGracefully,
    DropConnection,
    AdvanceSession,
}

pub(super) struct Timeouts {
    pub(super) activity: Activity,
    /// When `activity` was entered or last restarted.
    pub(super) started_at: Instant,
    /// The start of the `stream_timeout` window. Each received byte advances it by
    /// `1 / min_receive_rate` seconds, up to the current time.
    stream_window_start: Instant,
    last_write_at: Instant,
    is_write_blocked: bool,
}

/// The connection state, other than the activity, that selects a timeout.
pub(super) struct TimeoutInputs {
    /// The TLS handshake is in progress.
    pub(super) is_handshaking: bool,
    pub(super) has_handlers: bool,
    /// The connection has not sent a request yet.
    pub(super) is_new: bool,
    /// The peer has closed its write side.
    pub(super) is_peer_closed: bool,
    pub(super) drain_started_at: Option<Instant>,
}

impl Timeouts {
    #[inline]
    pub(super) fn new(now: Instant) -> Self {
        Self {
            activity: Activity::Idle,
            started_at: now,
            stream_window_start: now,
            last_write_at: now,
            is_write_blocked: false,
        }
    }

    /// Sets the activity. If it changed, restarts its timeout and returns `true`.
    #[inline]
    pub(super) fn set_activity(&mut self, activity: Activity, now: Instant) -> bool {
        let changed = std::mem::replace(&mut self.activity, activity) != activity;
        if changed {
            self.restart(now);
        }
        changed
    }

    #[inline]
    pub(super) fn restart(&mut self, now: Instant) {
        self.started_at = now;
        self.stream_window_start = now;
    }

    #[inline]
    pub(super) fn on_read(&mut self, byte_count: usize, now: Instant, settings: &ServerSettings) {
        if self.activity == Activity::Streaming {
            let credit =
                Duration::from_secs(byte_count as u64).checked_div(settings.min_receive_rate);
            self.stream_window_start =
                credit.map_or(now, |credit| now.min(self.stream_window_start + credit));
        }
    }

    #[inline]
    pub(super) fn on_write(&mut self, now: Instant, made_progress: bool, is_flushed: bool) {
        if made_progress || !is_flushed && !self.is_write_blocked {
            self.last_write_at = now;
        }
        // Reading is paused while writes are blocked, so that time is not charged to the peer.
        if self.is_write_blocked && made_progress {
            self.restart(now);
        }
        self.is_write_blocked = !is_flushed;
    }

    /// Returns the time from which the connection may be evicted.
    #[inline]
    pub(super) fn idle_since(&self, inputs: &TimeoutInputs) -> Instant {
        match self.activity {
            _ if inputs.has_handlers || self.is_write_blocked => Instant::NEVER,
            Activity::Idle if !inputs.is_new => self.started_at.max(self.last_write_at),
            Activity::Idle | Activity::Login | Activity::Receiving => {
                self.started_at + EVICTION_GRACE_PERIOD
            }
            _ => Instant::NEVER,
        }
    }

    /// Returns the deadline that applies in the current state, and the action at that deadline.
    #[inline]
    pub(super) fn next_timeout(
        &self,
        settings: &ServerSettings,
        inputs: &TimeoutInputs,
    ) -> (Instant, TimeoutAction) {
        let fail_after = |start: Instant, setting, timeout| {
            (start + timeout, TimeoutAction::Fail { setting, timeout })
        };
        let drop_at = |deadline| (deadline, TimeoutAction::DropConnection);
        let no_timeout = (Instant::NEVER, TimeoutAction::AdvanceSession);
        match self.activity {
            _ if inputs.is_handshaking && self.activity != Activity::Closing => {
                let tls_timeout = fail_after(self.started_at, "tls_timeout", settings.tls_timeout);
                match inputs
                    .drain_started_at
                    .map(|start| start + DRAIN_BUSY_TIMEOUT)
                {
                    Some(deadline) if deadline < tls_timeout.0 => drop_at(deadline),
                    _ => tls_timeout,
                }
            }
            _ if self.is_write_blocked => {
                fail_after(self.last_write_at, "send_timeout", settings.send_timeout)
            }
            activity if activity.is_terminal() => drop_at(self.started_at + LINGER_TIMEOUT),
            Activity::Login | Activity::Receiving => {
                fail_after(self.started_at, "receive_timeout", settings.receive_timeout)
            }
            Activity::Streaming => fail_after(
                self.stream_window_start,
                "stream_timeout",
                settings.stream_timeout,
            ),
            _ if inputs.has_handlers => no_timeout,
            Activity::Idle => {
                let (drain_start, idle_since) = (inputs.drain_started_at, self.idle_since(inputs));
                let deadline =
                    compute_idle_deadline(settings, drain_start, idle_since, inputs.is_new);
                (deadline, TimeoutAction::CloseGracefully)
            }
            // A long-lived session is work in progress, so a drain gives it all of `stop_timeout`.
            Activity::Listening => no_timeout,
            // The consumer is still processing input that arrived before the peer's FIN.
            Activity::Paused if inputs.is_peer_closed => {
                drop_at(self.started_at.max(self.last_write_at) + settings.keep_alive)
            }
            _ if inputs.is_peer_closed => drop_at(self.last_write_at + LINGER_TIMEOUT),
            _ => no_timeout,
        }
    }
}
