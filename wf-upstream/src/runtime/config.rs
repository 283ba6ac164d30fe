//! The configuration and state that all members of an upstream share.

use std::sync::Arc;

use crossbeam_utils::CachePadded;
use wf_poller::raw::sync::Mutex;

use super::breaker::BreakerSettings;
use super::budget::TokenBucket;
use super::health::Health;
use crate::Policy;

pub(super) type KeyExtractor = fn(&[u8]) -> &[u8];

#[derive(Debug)]
pub(super) struct UpstreamConfig {
    pub(super) name: String,
    pub(super) policy: Policy,
    pub(super) tracks_in_flight: bool,
    pub(super) key_extractor: Option<KeyExtractor>,
    pub(super) try_another: bool,
    pub(super) fail_fast: bool,
    pub(super) breaker: BreakerSettings,
    pub(super) server_name: Option<String>,
    pub(super) tls: bool,
    pub(super) retry_budget: CachePadded<TokenBucket>,
    /// The health of each member in the current list.
    pub(super) member_health: Mutex<Vec<Arc<Health>>>,
}

impl UpstreamConfig {
    /// Makes a probe due for every open breaker. Called when a total outage ends, because the first
    /// recovered member would otherwise receive all calls until the others' recovery times expire.
    #[cold]
    pub(super) fn half_open_all(&self) {
        for health in &*self.member_health.lock() {
            health.breaker.force_half_open();
        }
    }
}
