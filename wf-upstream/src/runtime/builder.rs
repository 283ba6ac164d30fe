//! The builder that configures and registers an upstream.

use std::time::Duration;

use wf_comm::Result;

use super::breaker::BreakerSettings;
use super::budget::TokenBucket;
use super::clock::to_nanos;
use super::config::{KeyExtractor, UpstreamConfig};
use super::discover::BoxedSource;
use super::discovery_state::DiscoveryState;
use super::{Check, Discover, Dns, DnsRecords, Names, RetryBudget, Upstream, UpstreamSettings};
use crate::{Member, Policy};

/// Builds an [`Upstream`]. Created by [`Upstream::builder`].
#[derive(Debug)]
#[must_use = "an upstream does nothing until it is registered"]
pub struct Builder {
    name: String,
    settings: UpstreamSettings,
    key_extractor: Option<KeyExtractor>,
    check: Option<Check>,
    source: Option<BoxedSource>,
    last_known: Vec<Member>,
}

impl Upstream {
    /// Returns a builder for the upstream `name`, which is case-insensitive.
    pub fn builder(name: impl Into<String>) -> Builder {
        Builder::new(name.into())
    }
}

impl Builder {
    fn new(name: String) -> Self {
        Self {
            name: name.trim().to_ascii_lowercase(),
            settings: UpstreamSettings::default(),
            key_extractor: None,
            check: None,
            source: None,
            last_known: Vec::new(),
        }
    }

    /// Replaces all settings and members with `settings`, for example from a file.
    pub fn settings(mut self, settings: UpstreamSettings) -> Self {
        self.settings = settings;
        self
    }

    /// Sets the load-balancing policy. Default: [`Policy::Auto`].
    pub fn policy(mut self, policy: Policy) -> Self {
        self.settings.policy = policy;
        self
    }

    /// Adds a member.
    pub fn member(self, member: impl Into<Member>) -> Self {
        self.members([member])
    }

    /// Adds several members.
    pub fn members(mut self, members: impl IntoIterator<Item: Into<Member>>) -> Self {
        self.settings
            .members
            .extend(members.into_iter().map(Into::into));
        self
    }

    /// Updates the member list from `source`, in addition to the members set on this builder. While
    /// the list is empty, calls wait for the first result of `source`. Calls that are routed by a
    /// shard key always wait for it.
    pub fn discover(mut self, source: impl Discover) -> Self {
        self.source = Some(BoxedSource::new(source));
        self
    }

    /// Runs `check` on each member in the background, so that a failed member is ejected without
    /// failing calls.
    pub fn check(mut self, check: Check) -> Self {
        self.check = Some(check);
        self
    }

    /// Sets the function that extracts the hashed part of a routing key, such as the path without
    /// the query. Default: the entire key.
    pub fn key(mut self, extractor: fn(&[u8]) -> &[u8]) -> Self {
        self.key_extractor = Some(extractor);
        self
    }

    /// Sets whether a call may fail over to another primary member when the selected member and its
    /// group are unavailable. If `false`, only an ungrouped backup is eligible. Default: `true`.
    pub fn try_another(mut self, enabled: bool) -> Self {
        self.settings.try_another = enabled;
        self
    }

    /// Sets the number of consecutive failures that ejects a member. Default: 5.
    pub fn max_fails(mut self, count: u32) -> Self {
        self.settings.max_fails = count;
        self
    }

    /// Sets the time that a member stays ejected before one call probes it. Default: 30 s.
    pub fn recovery(mut self, time: Duration) -> Self {
        self.settings.recovery = time;
        self
    }

    /// Sets whether a call fails immediately when every eligible member is ejected. By default it
    /// is sent to an ejected member.
    pub fn fail_fast(mut self, enabled: bool) -> Self {
        self.settings.fail_fast = enabled;
        self
    }

    /// Sets the members to use until discovery returns its first list, so that calls neither wait
    /// for the source nor fail while it is unavailable.
    pub fn last_known(mut self, members: impl IntoIterator<Item: Into<Member>>) -> Self {
        self.last_known = members.into_iter().map(Into::into).collect();
        self
    }

    /// Sets the retry budget that all callers share.
    pub fn retry_budget(mut self, budget: RetryBudget) -> Self {
        self.settings.retry_budget = budget;
        self
    }

    /// Sets the name to verify in members' certificates. Default: the host in the call, which is
    /// the upstream's name.
    pub fn server_name(mut self, name: impl Into<String>) -> Self {
        self.settings.server_name = Some(name.into());
        self
    }

    /// Sets whether every member, including discovered ones, is reached over TLS, even if
    /// neither its address nor the call's URL requests TLS. Default: `false`.
    pub fn tls(mut self, enabled: bool) -> Self {
        self.settings.tls = enabled;
        self
    }

    /// Registers the upstream for all existing and future clients of the current runtime, and logs
    /// its settings.
    pub fn register(self) -> Result<Upstream> {
        let settings = self.settings.clone();
        // Log only after validation, because a rejected address may be a URL with a password.
        let upstream = self.register_in(&Names::current())?;
        tracing::info!(
            upstream = upstream.name(),
            ?settings,
            "registered an upstream"
        );
        Ok(upstream)
    }

    /// Registers the upstream for the clients that use `names`. Health checks and discovery run on
    /// the current runtime.
    pub fn register_in(self, names: &Names) -> Result<Upstream> {
        let settings = self.settings;
        let source = self.source.or_else(|| {
            Some(BoxedSource::new(match settings.discover.as_ref()? {
                DnsRecords::Addresses { host, port } => Dns::addresses(host, *port),
                DnsRecords::Srv(name) => Dns::srv(name),
            }))
        });
        let config = UpstreamConfig {
            name: self.name,
            policy: settings.policy.clone(),
            tracks_in_flight: matches!(settings.policy, Policy::LeastLoaded),
            key_extractor: self.key_extractor,
            try_another: settings.try_another,
            fail_fast: settings.fail_fast,
            breaker: BreakerSettings {
                max_fails: settings.max_fails,
                recovery_nanos: to_nanos(settings.recovery),
            },
            server_name: settings.server_name.clone(),
            tls: settings.tls,
            retry_budget: TokenBucket::new(settings.retry_budget).into(),
            member_health: Default::default(),
        };
        let discovery = DiscoveryState::new(source.is_some() && self.last_known.is_empty());
        let members = [self.last_known, settings.members.clone()].concat();
        let upstream = Upstream::new(config, members, discovery)?;
        names.add_upstream(&upstream)?;
        if let Some(source) = source {
            upstream.spawn_task(source.into_task(upstream.downgrade(), settings.members));
        }
        if let Some(check) = self.check {
            upstream.spawn_task(check.run_periodically(upstream.downgrade()));
        }
        Ok(upstream)
    }
}
