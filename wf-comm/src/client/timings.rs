//! The peer address and the phase durations of a call.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use wf_poller::Instant;

use crate::{Address, Phase};

/// The address that responded to a call, and the duration of each phase.
///
/// Times come from the pollers' cached clocks, which advance once every few polls.
#[derive(Clone)]
pub struct Timings {
    pub(super) connect: Arc<ConnectTimings>,
    pub(super) call_started_at: Instant,
    pub(super) send_started_at: Instant,
    pub(super) sent_at: Instant,
    pub(super) completed_at: Instant,
}

/// The phases that established a connection.
pub(super) struct ConnectTimings {
    pub(super) address: Address,
    /// Each phase with its start time, in order.
    pub(super) phases: Vec<(Phase, Instant)>,
    pub(super) established_at: Instant,
}

impl Timings {
    /// Returns the address of the server, or of the proxy if there was one.
    pub fn address(&self) -> &Address {
        &self.connect.address
    }

    /// Returns whether the connection was established before the call started.
    pub fn is_reused(&self) -> bool {
        self.connect.established_at <= self.call_started_at
    }

    /// Returns the time from the start of the call to its response: the sum of all phases.
    pub fn total(&self) -> Duration {
        self.completed_at - self.call_started_at
    }

    /// Returns the time spent in `phase`. Only the part of connecting that the call waited for
    /// is counted. Earlier attempts count as [`Phase::Wait`]. Reading the response counts as
    /// [`Phase::Response`], so [`Phase::Receive`] is zero.
    #[doc(alias = "phase_duration")]
    pub fn of(&self, phase: Phase) -> Duration {
        let transitions = self.connect.phases.iter().copied().chain([
            (Phase::Wait, self.connect.established_at),
            (Phase::Send, self.send_started_at),
            (Phase::Response, self.sent_at),
            (Phase::Receive, self.completed_at),
        ]);
        let mut current_phase = Phase::Wait;
        let mut phase_start = self.call_started_at;
        let mut total = Duration::ZERO;
        for (next_phase, next_start) in transitions {
            let next_start = next_start.min(self.completed_at).max(phase_start);
            if current_phase == phase {
                total += next_start - phase_start;
            }
            current_phase = next_phase;
            phase_start = next_start;
        }
        total
    }
}

impl fmt::Debug for Timings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use Phase::*;
        let phases = [Wait, Resolve, Connect, Tls, Login, Send, Response];
        let mut map = f.debug_map();
        map.entry(
            &format_args!("Address"),
            &format_args!("{}", self.address()),
        );
        map.entries(phases.map(|phase| (phase, self.of(phase))))
            .finish()
    }
}
