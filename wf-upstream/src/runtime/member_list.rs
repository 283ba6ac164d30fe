//! One immutable version of an upstream's member list.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use wf_comm::{Endpoint, Result};

use super::config::UpstreamConfig;
use super::endpoint::parse_endpoint;
use super::health::Health;
use super::member_state::MemberState;
use crate::member::RingWeight;
use crate::policy::Balancer;
use crate::{Member, UpstreamError};

pub(super) struct MemberList {
    pub(super) version: u64,
    pub(super) balancer: Balancer,
    pub(super) states: Vec<MemberState>,
    /// The `health` of each of `states`, stored contiguously for selection.
    pub(super) health: Vec<Arc<Health>>,
    /// Whether shard keys determine the member, or the reason that they cannot be routed.
    pub(super) sharding: Result<bool, UpstreamError>,
}

impl MemberList {
    /// Builds the successor of `old`. Health is keyed by address, so it carries over. A later entry
    /// of `members` replaces an earlier one with the same address and group.
    pub(super) fn new(
        config: &Arc<UpstreamConfig>,
        members: Vec<Member>,
        old: Option<&Self>,
    ) -> Result<Self> {
        let old_states = old.iter().flat_map(|old| &old.states);
        let mut health_by_endpoint: HashMap<Endpoint, Arc<Health>> = old_states
            .map(|state| (state.endpoint.clone(), state.health.clone()))
            .collect();
        let mut indexes = HashMap::new();
        let mut entries = Vec::new();
        for member in members {
            let endpoint = parse_endpoint(&member.address)?;
            let health = health_by_endpoint.entry(endpoint.clone()).or_default();
            let index = *indexes
                .entry((endpoint.clone(), member.group))
                .or_insert(entries.len());
            let state = MemberState::new(&member, endpoint, health.clone(), config);
            match entries.get_mut(index) {
                Some(entry) => *entry = (member, state),
                None => entries.push((member, state)),
            }
        }
        let (members, states): (_, Vec<_>) = entries.into_iter().unzip();
        let balancer = Balancer::new(config.policy.clone(), members)?;
        let is_unresolved_primary =
            |member: &&Member| !member.backup && member.ring_weight == RingWeight::Unresolved;
        let sharding = match balancer.members().iter().find(is_unresolved_primary) {
            Some(Member { address, .. }) if config.policy.routes_by_shard_key() => Err(
                UpstreamError::Undiscovered(format!("the shard {address} could not be resolved")),
            ),
            _ => balancer.check_sharding(),
        };
        Ok(Self {
            version: old.map_or(0, |old| old.version + 1),
            balancer,
            health: states.iter().map(|state| state.health.clone()).collect(),
            states,
            sharding,
        })
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&Member, &MemberState)> {
        self.balancer.members().iter().zip(&self.states)
    }

    pub(super) fn find_member(&self, address: impl fmt::Display) -> Result<&MemberState> {
        let address = address.to_string();
        let endpoint = parse_endpoint(&address)?;
        let state = self.states.iter().find(|state| state.endpoint == endpoint);
        state.ok_or_else(|| UpstreamError::NoSuchMember(address).into())
    }
}
