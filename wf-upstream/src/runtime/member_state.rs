//! The runtime state of a member, which resolves call targets and records call outcomes.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use wf_comm::names::{self, Outcome};
use wf_comm::{ClientSettings, Endpoint, Target, Transport};

use super::breaker::{BYPASS_TOKEN, BreakerSettings};
use super::clock::now_nanos;
use super::config::UpstreamConfig;
use super::health::Health;
use super::metrics::MemberMetrics;
use crate::Member;
use crate::overrides::Overrides;

/// Each thread routes to its own clone, so that threads do not contend on a reference count.
#[derive(Clone, Debug)]
#[repr(align(64))]
pub(super) struct MemberState {
    pub(super) health: Arc<Health>,
    pub(super) config: Arc<UpstreamConfig>,
    pub(super) endpoint: Endpoint,
    breaker_settings: BreakerSettings,
    overrides: Overrides,
}

impl MemberState {
    pub(super) fn new(
        member: &Member,
        endpoint: Endpoint,
        health: Arc<Health>,
        config: &Arc<UpstreamConfig>,
    ) -> Self {
        let overrides = member.overrides.clone();
        Self {
            health,
            config: config.clone(),
            endpoint,
            breaker_settings: BreakerSettings {
                max_fails: overrides.max_fails.unwrap_or(config.breaker.max_fails),
                ..config.breaker
            },
            overrides,
        }
    }

    pub(super) fn metrics(&self) -> MemberMetrics<'_> {
        MemberMetrics {
            upstream_name: &self.config.name,
            endpoint: &self.endpoint,
            health: &self.health,
        }
    }

    #[cold]
    fn handle_breaker_transition(&self, token: u64, outcome: Outcome) {
        let (upstream, member) = (&self.config.name, &self.endpoint);
        if outcome == Outcome::Success {
            tracing::info!(upstream, %member, "restored a member: a call succeeded");
            if token == BYPASS_TOKEN {
                self.config.half_open_all();
            }
        } else {
            self.health.ejection_count.fetch_add(1, Relaxed);
            tracing::warn!(upstream, %member, "ejected a member: `max_fails` consecutive calls failed");
        }
    }
}

impl names::Member for MemberState {
    #[inline]
    fn resolve_target<'a>(&'a self, requested: Target<'a>) -> Target<'a> {
        let member = self.endpoint.target();
        let tls = member.tls || requested.tls || self.config.tls;
        let server_name = || {
            (self.overrides.server_name.as_deref())
                .or(self.config.server_name.as_deref())
                .or(requested.server_name)
                .unwrap_or(requested.host)
        };
        let (port, transport) = match member.transport {
            Transport::Unix => (0, Transport::Unix),
            Transport::Tcp if member.port == 0 => (requested.port, requested.transport),
            Transport::Tcp => (member.port, requested.transport),
            Transport::Udp if member.port == 0 => (requested.port, Transport::Udp),
            Transport::Udp => (member.port, Transport::Udp),
        };
        Target {
            host: member.host,
            port,
            transport,
            tls,
            server_name: tls.then(server_name),
            proxy: None,
        }
    }

    fn apply_overrides(&self, settings: &mut ClientSettings) {
        if let Some(settings_override) = &self.overrides.settings {
            (settings_override.apply)(settings);
        }
    }

    fn overrides_id(&self) -> u64 {
        let settings = self.overrides.settings.as_ref();
        settings.map_or(0, |settings| settings.id)
    }

    fn record_latency(&self, status: &str, duration: std::time::Duration) {
        self.metrics().record_attempt(status, duration);
    }

    fn report(&self, token: u64, outcome: Outcome) {
        if self.config.tracks_in_flight {
            self.health.in_flight.fetch_sub(1, Relaxed);
        }
        if outcome == Outcome::Success {
            self.config.retry_budget.deposit(now_nanos);
        }
        let breaker = &self.health.breaker;
        if breaker.record_outcome(token, outcome, self.breaker_settings, now_nanos) {
            self.handle_breaker_transition(token, outcome);
        }
    }
}
