//! Computes the next timeout of a client connection. It reads no clock.

use std::time::Duration;

use wf_poller::Instant;

use super::lifecycle::Lifecycle;
use crate::Activity;
use crate::client::settings::ClientSettings;

/// The action to take when a timeout expires.
#[derive(Clone, Copy)]
pub(super) enum TimeoutKind {
    /// Fail the connection with an error that names this setting and its value.
    Fatal(&'static str, Duration),
    /// Close the connection, unless `min_connections` needs it.
    KeepAlive,
    /// Stop accepting calls.
    Drain,
    /// Fail the calls whose deadline has passed.
    CallDeadline,
    /// Advance the session.
    Session,
}

#[derive(Clone, Copy)]
pub(super) struct Timeout {
    pub(super) expires_at: Instant,
    pub(super) kind: TimeoutKind,
}

impl Timeout {
    #[inline(always)]
    pub(super) fn new(expires_at: Instant, kind: TimeoutKind) -> Self {
        Self { expires_at, kind }
    }

    #[inline]
    fn fatal(start: Instant, setting: &'static str, duration: Duration) -> Self {
        Self::new(start + duration, TimeoutKind::Fatal(setting, duration))
    }

    /// Returns the timeout that expires first, or `self` if they are equal.
    #[inline(always)]
    pub(super) fn min(self, other: Self) -> Self {
        // The fields are selected separately, so a caller that reads only `expires_at` compiles
        // to a plain minimum.
        let kind = if other.expires_at < self.expires_at {
            other.kind
        } else {
            self.kind
        };
        Self::new(self.expires_at.min(other.expires_at), kind)
    }
}

pub(super) struct Timeouts {
    activity: Activity,
    created_at: Instant,
    max_age_at: Instant,
    /// The start of `activity`. A head and its body count as one activity.
    activity_started_at: Instant,
    /// The start of the current wait for bytes from the peer.
    read_idle_since: Instant,
    /// The start of the current wait for the peer to accept output.
    write_blocked_since: Option<Instant>,
    last_write_at: Instant,
}

impl Timeouts {
    pub(super) fn new(now: Instant, settings: &ClientSettings) -> Self {
        // Jitter prevents connections that were opened together from closing together.
        let jitter = (settings.max_age / 5000).saturating_mul(fastrand::u32(..1000));
        Self {
            activity: Activity::Login,
            created_at: now,
            max_age_at: now + (settings.max_age - jitter),
            activity_started_at: now,
            read_idle_since: now,
            write_blocked_since: None,
            last_write_at: now,
        }
    }

    #[inline]
    pub(super) fn activity(&self) -> Activity {
        self.activity
    }

    #[inline]
    pub(super) fn last_write_at(&self) -> Instant {
        self.last_write_at
    }

    pub(super) fn get_age(&self, now: Instant) -> Duration {
        now - self.created_at
    }

    #[inline]
    pub(super) fn is_past_max_age(&self, now: Instant) -> bool {
        now >= self.max_age_at
    }

    /// Returns whether `activity` differs from the previous one.
    #[inline]
    pub(super) fn set_activity(&mut self, activity: Activity, now: Instant) -> bool {
        let previous = std::mem::replace(&mut self.activity, activity);
        if previous != activity {
            self.read_idle_since = now;
            if !(is_receiving(previous) && is_receiving(activity)) {
                self.activity_started_at = now;
            }
        }
        previous != activity
    }

    /// Restarts the timeout of the current activity.
    #[inline]
    pub(super) fn restart_activity(&mut self, now: Instant) {
        self.activity_started_at = now;
    }

    #[inline]
    pub(super) fn on_read(&mut self, now: Instant) {
        self.read_idle_since = now;
    }

    #[inline]
    pub(super) fn on_write(&mut self, now: Instant, made_progress: bool, is_flushed: bool) {
        if made_progress {
            self.last_write_at = now;
            // No response is due until the server has received all of a long request.
            if self.write_blocked_since.take().is_some() {
                self.read_idle_since = now;
            }
        }
        self.write_blocked_since = (!is_flushed).then(|| self.write_blocked_since.unwrap_or(now));
    }

    pub(super) fn get_tls_timeout(&self, settings: &ClientSettings) -> Timeout {
        Timeout::fatal(
            self.activity_started_at,
            "tls_timeout",
            settings.tls_timeout,
        )
    }

    /// Returns the connection's own timeout that expires first. `has_cancelled_calls` indicates
    /// that the response to a cancelled call is still pending.
    #[inline(always)]
    pub(super) fn get_next(
        &self,
        settings: &ClientSettings,
        lifecycle: Lifecycle,
        has_cancelled_calls: bool,
    ) -> Timeout {
        let mut next = Timeout::new(Instant::NEVER, TimeoutKind::Session);
        let mut add_timeout = |timeout| next = next.min(timeout);
        let (started_at, idle_since) = (self.activity_started_at, self.read_idle_since);
        match self.activity {
            Activity::Login => {
                let duration = settings.login_timeout;
                add_timeout(Timeout::fatal(started_at, "login_timeout", duration));
            }
            Activity::Idle if lifecycle == Lifecycle::Open => {
                let expires_at = started_at + settings.keep_alive;
                add_timeout(Timeout::new(expires_at, TimeoutKind::KeepAlive));
                add_timeout(Timeout::new(self.max_age_at, TimeoutKind::Drain));
            }
            Activity::Streaming => {
                let duration = settings.stream_timeout;
                add_timeout(Timeout::fatal(idle_since, "stream_timeout", duration));
            }
            _ => {}
        }
        if let Some(blocked_since) = self.write_blocked_since {
            let duration = settings.send_timeout;
            add_timeout(Timeout::fatal(blocked_since, "send_timeout", duration));
        } else if let Some(duration) = settings.response_timeout
            && matches!(self.activity, Activity::Waiting | Activity::Receiving)
        {
            add_timeout(Timeout::fatal(idle_since, "response_timeout", duration));
        }
        if let Some(duration) = settings.receive_timeout
            && is_receiving(self.activity)
        {
            add_timeout(Timeout::fatal(started_at, "receive_timeout", duration));
        }
        if has_cancelled_calls && !lifecycle.is_draining() {
            let expires_at = idle_since + settings.drain_timeout;
            add_timeout(Timeout::new(expires_at, TimeoutKind::Drain));
        }
        next
    }
}

#[inline]
fn is_receiving(activity: Activity) -> bool {
    matches!(
        activity,
        Activity::Receiving | Activity::Streaming | Activity::Paused
    )
}
