//! Per-member metrics.
//!
//! They are collected only from the current member list, because an idle thread can retain a
//! removed member indefinitely.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use wf_comm::Endpoint;
use wf_poller::observe::metrics::{Metric, Snapshot, Timer};

use super::health::Health;

const LABELS: &[&str] = &["upstream", "member"];

static ATTEMPT_DURATION: Metric = Metric {
    name: "wf_upstream_attempt_duration_seconds",
    help: "The duration of one attempt on a member.",
    labels: &["upstream", "member", "status"],
};
static MEMBER_UP: Metric = Metric {
    name: "wf_upstream_member_up",
    help: "1 if a member accepts calls, and 0 if it is ejected, disabled or reported unhealthy.",
    labels: LABELS,
};
static EJECTIONS: Metric = Metric {
    name: "wf_upstream_member_ejections",
    help: "The number of times that failed calls have opened a member's circuit breaker.",
    labels: LABELS,
};

/// The metrics of one member, with their label values.
pub(super) struct MemberMetrics<'a> {
    pub(super) upstream_name: &'a str,
    pub(super) endpoint: &'a Endpoint,
    pub(super) health: &'a Health,
}

impl MemberMetrics<'_> {
    pub(super) fn record_attempt(&self, status: &str, duration: Duration) {
        let timer = self.health.latency.get_or_init(|| {
            let labels = [self.upstream_name, &self.endpoint.to_string()];
            Timer::new_unregistered(&ATTEMPT_DURATION, &labels)
        });
        timer.record(&[status], duration);
    }

    pub(super) fn write_to(&self, snapshot: &mut Snapshot, is_placeholder: bool) {
        let health = self.health;
        let labels = [self.upstream_name, &self.endpoint.to_string()];
        let is_up = !is_placeholder && !health.disabled.load(Relaxed) && !health.is_ejected();
        snapshot.set_flag(&MEMBER_UP, &labels, is_up);
        snapshot.add_counter(&EJECTIONS, &labels, health.ejection_count.load(Relaxed));
        health
            .latency
            .get()
            .inspect(|timer| snapshot.add_timer(timer));
    }
}
