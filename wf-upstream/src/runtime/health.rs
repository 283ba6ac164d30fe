//! The health state of a member.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};

use crossbeam_utils::CachePadded;
use wf_poller::observe::metrics::Timer;

use super::breaker::Breaker;

/// The health and metrics of one address, which persist across member list updates. The fields
/// guard no other memory, so all accesses are relaxed.
#[derive(Debug, Default)]
pub(super) struct Health {
    pub(super) breaker: Breaker,
    pub(super) disabled: AtomicBool,
    pub(super) ejected_by_check: AtomicBool,
    pub(super) failed_checks: AtomicU32,
    pub(super) ejection_count: AtomicU64,
    pub(super) latency: OnceLock<Timer>,
    /// Updated only if `UpstreamConfig::tracks_in_flight` is set.
    pub(super) in_flight: CachePadded<AtomicU32>,
}

impl Health {
    pub(super) fn is_ejected(&self) -> bool {
        self.ejected_by_check.load(Relaxed) || self.breaker.is_open()
    }
}
