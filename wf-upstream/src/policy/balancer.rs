//! Selection and failover over one member list.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use fastrand::Rng;
use once_cell::race::OnceBox;

use super::alias::AliasTable;
use super::kind::Policy;
use super::ring::{Ring, check_total_weight};
use super::smooth::build_cycle;
use crate::{Member, UpstreamError};

const MAX_MEMBERS: usize = 1 << 16;
/// The number of failover selections after which a scan of all members is cheaper.
const MAX_SELECTIONS_BEFORE_SCAN: usize = 16;

/// One thread's position in the cycle and its random number generator.
#[derive(Clone, Debug)]
pub struct Cursor {
    position: usize,
    rng: Rng,
}

impl Cursor {
    /// Creates a cursor at a random position derived from `seed`.
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let position = rng.u32(..) as usize;
        Self { position, rng }
    }
}

/// A call's routing key and failover constraints.
#[derive(Clone, Copy, Debug, Default)]
pub struct Call<'a> {
    /// The input of a hashing or manual policy.
    pub key: Option<&'a [u8]>,
    /// Whether `key` identifies stored data. If the policy routes by shard key, only the key's
    /// owner and its group are eligible.
    pub sharded: bool,
    /// Restricts failover to the group of the first selection, and then to ungrouped backups.
    pub first_pick_only: bool,
}

/// A policy applied to a list of members, which it identifies by index.
#[derive(Debug)]
pub struct Balancer {
    policy: Policy,
    members: Vec<Member>,
    /// Includes members with weight 0, so that draining one shifts no [`Policy::Manual`] index.
    primaries: Vec<u32>,
    has_drained_primary: bool,
    backups: Vec<u32>,
    groups: BTreeMap<u32, Vec<u32>>,
    /// The selection order of a round-robin policy. Empty for other policies.
    cycle: Vec<u32>,
    /// Whether `cycle` contains each member at most once.
    is_cycle_unweighted: bool,
    alias_table: AliasTable,
    ring_weights: Vec<(u32, u64)>,
    /// Under [`Policy::Auto`], built for the first shard key, because most protocols have none.
    ring: OnceBox<Ring>,
    is_sharded: bool,
}

impl Balancer {
    /// Builds the lookup tables that `policy` requires for `members`.
    pub fn new(policy: Policy, members: Vec<Member>) -> Result<Self, UpstreamError> {
        if members.len() > MAX_MEMBERS {
            return Err(UpstreamError::TooManyMembers { limit: MAX_MEMBERS });
        }
        let (backups, primaries): (Vec<_>, Vec<_>) =
            (0..members.len() as u32).partition(|&index| members[index as usize].backup);
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (index, member) in (0..).zip(&members) {
            if let Some(group) = member.group {
                groups.entry(group).or_default().push(index);
            }
        }
        let collect_weights = |weight_of: fn(&Member) -> u16| -> Vec<(u32, u64)> {
            let with_weight = |&index: &u32| (index, weight_of(&members[index as usize]).into());
            let weights = primaries.iter().map(with_weight);
            weights.filter(|&(_, weight)| weight > 0).collect()
        };
        let weights = collect_weights(|member| member.weight);
        let ring_weights = collect_weights(Member::effective_ring_weight);
        let cycle = match policy {
            Policy::RoundRobin => weights.iter().map(|&(index, _)| index).collect(),
            Policy::Auto | Policy::SmoothWeighted => build_cycle(&weights),
            _ => Vec::new(),
        };
        let ring = if policy.routes_by_any_key() {
            OnceBox::with_value(Box::new(Ring::new(&ring_weights, &members)?))
        } else {
            OnceBox::new()
        };
        Ok(Self {
            is_sharded: policy.routes_by_any_key()
                || policy.routes_by_shard_key() && ring_weights.len() > 1,
            has_drained_primary: weights.len() < primaries.len(),
            is_cycle_unweighted: cycle.len() == weights.len(),
            alias_table: AliasTable::new(&weights),
            policy,
            members,
            primaries,
            backups,
            groups,
            cycle,
            ring_weights,
            ring,
        })
    }

    /// Returns the members, in their original order.
    pub fn members(&self) -> &[Member] {
        &self.members
    }

    /// Returns whether shard keys determine the member, or an error if the weights exceed the
    /// ring's limit. In that case [`pick`](Self::pick) returns `None` for every shard key.
    pub fn check_sharding(&self) -> Result<bool, UpstreamError> {
        if self.is_sharded {
            check_total_weight(&self.ring_weights)?;
        }
        Ok(self.is_sharded)
    }

    /// Migrates `cursor` from the `old` balancer, so that unweighted round robin continues with the
    /// same member.
    pub fn resume(&self, old: &Self, cursor: &mut Cursor) {
        if !self.is_cycle_unweighted || !old.is_cycle_unweighted || old.cycle.is_empty() {
            return;
        }
        let positions: BTreeMap<_, _> = self.cycle_addresses().zip(0..).collect();
        let upcoming = old.cycle_addresses().cycle();
        let upcoming = upcoming.skip(cursor.position % old.cycle.len());
        cursor.position = upcoming
            .take(old.cycle.len())
            .find_map(|address| positions.get(address).copied())
            .unwrap_or(cursor.position);
    }

    fn cycle_addresses(&self) -> impl Iterator<Item = &str> + Clone {
        let address_of = |&index: &u32| &*self.members[index as usize].address;
        self.cycle.iter().map(address_of)
    }

    /// Returns the index of a member that has nonzero weight and satisfies `is_usable`. `load_of`
    /// returns a member's in-flight call count, and is called only by [`Policy::LeastLoaded`].
    #[inline]
    pub fn pick(
        &self,
        cursor: &mut Cursor,
        call: Call<'_>,
        is_usable: impl Fn(usize) -> bool,
        load_of: impl Fn(usize) -> u32,
    ) -> Option<usize> {
        let mut point = None;
        let first = match &self.policy {
            Policy::Manual(select_index) => select_index(call.key.unwrap_or_default())
                .checked_rem(self.primaries.len())
                .map(|position| self.primaries[position] as usize),
            Policy::LeastLoaded => self.select_least_loaded(&mut cursor.rng, &is_usable, load_of),
            _ => self.select_next(&mut point, cursor, call),
        };
        let is_drained = |index: usize| self.has_drained_primary && self.members[index].weight == 0;
        match first {
            Some(first) if !is_drained(first) && is_usable(first) => Some(first),
            _ => self.fail_over(first, point, cursor, call, &is_usable),
        }
    }

    /// Returns whether `call` could fail over from the member at index `selected`.
    #[inline]
    pub fn has_alternative(&self, selected: usize, call: Call<'_>) -> bool {
        let has_group_peer = || {
            let group = self.members[selected].group;
            group.is_some_and(|group| self.groups[&group].len() > 1)
        };
        if self.is_restricted_to_shard(call) {
            has_group_peer()
        } else if call.first_pick_only {
            !self.backups.is_empty() || has_group_peer()
        } else {
            self.members.len() > 1
        }
    }

    #[inline]
    fn is_restricted_to_shard(&self, call: Call<'_>) -> bool {
        call.sharded && self.is_sharded
    }

    /// Returns the ring and the key to hash, if `call` is routed by hash.
    #[inline]
    fn ring_and_key<'a>(&self, call: Call<'a>) -> Option<(&Ring, &'a [u8])> {
        let is_hashed = self.policy.routes_by_any_key() || self.is_restricted_to_shard(call);
        let key = call.key.filter(|_| is_hashed)?;
        // `check_sharding` reports the error that leaves the ring empty.
        let build = || Box::new(Ring::new(&self.ring_weights, &self.members).unwrap_or_default());
        Some((self.ring.get_or_init(build), key))
    }

    /// Returns the policy's next selection. `point` is the call's position on the ring.
    #[inline]
    fn select_next(
        &self,
        point: &mut Option<usize>,
        cursor: &mut Cursor,
        call: Call<'_>,
    ) -> Option<usize> {
        if let Some((ring, key)) = self.ring_and_key(call) {
            return (!ring.is_empty()).then(|| ring.next_member(point, key));
        }
        if self.cycle.is_empty() {
            return self.alias_table.sample(&mut cursor.rng);
        }
        if cursor.position >= self.cycle.len() {
            cursor.position %= self.cycle.len();
        }
        cursor.position += 1;
        Some(self.cycle[cursor.position - 1] as usize)
    }

    #[inline]
    fn select_least_loaded(
        &self,
        rng: &mut Rng,
        is_usable: impl Fn(usize) -> bool,
        load_of: impl Fn(usize) -> u32,
    ) -> Option<usize> {
        let first = self.alias_table.sample(rng)?;
        let second = self.alias_table.sample_excluding(rng, first);
        // Cross-multiplication compares load per unit of weight without a division.
        let scale_load =
            |index, other: usize| u64::from(load_of(index)) * u64::from(self.members[other].weight);
        let prefers_second = !is_usable(first)
            || scale_load(second, first) < scale_load(first, second) && is_usable(second);
        Some(if prefers_second { second } else { first })
    }

    #[cold]
    fn fail_over(
        &self,
        first: Option<usize>,
        mut point: Option<usize>,
        cursor: &mut Cursor,
        call: Call<'_>,
        is_usable: &dyn Fn(usize) -> bool,
    ) -> Option<usize> {
        let is_usable = &|index: usize| self.members[index].weight > 0 && is_usable(index);
        let peer = first.and_then(|first| self.select_in_group(first, &mut cursor.rng, is_usable));
        if peer.is_some() || self.is_restricted_to_shard(call) {
            return peer;
        }
        if call.first_pick_only {
            let is_eligible =
                |index: usize| self.members[index].group.is_none() && is_usable(index);
            return self.sample_best_tier(&self.backups, &mut cursor.rng, is_eligible);
        }
        for _ in 0..MAX_SELECTIONS_BEFORE_SCAN {
            let Some(next) = self.select_next(&mut point, cursor, call) else {
                break;
            };
            if is_usable(next) {
                return Some(next);
            }
            if let Some(peer) = self.select_in_group(next, &mut cursor.rng, is_usable) {
                return Some(peer);
            }
        }
        let Some(sampled) = self.sample_best_tier(&self.primaries, &mut cursor.rng, is_usable)
        else {
            return self.sample_best_tier(&self.backups, &mut cursor.rng, is_usable);
        };
        // A hashed call continues along the ring, so that its key always maps to the same member.
        // One traversal visits every primary.
        let point_count = self.ring_and_key(call).map_or(0, |(ring, _)| ring.len());
        (0..point_count)
            .map_while(|_| self.select_next(&mut point, cursor, call))
            .find(|&index| is_usable(index))
            .or(Some(sampled))
    }

    /// Returns a usable member in the group of the member at `index`, preferring primaries.
    fn select_in_group(
        &self,
        index: usize,
        rng: &mut Rng,
        is_usable: &dyn Fn(usize) -> bool,
    ) -> Option<usize> {
        self.sample_best_tier(&self.groups[&self.members[index].group?], rng, is_usable)
    }

    /// Samples by weight among the usable `candidates` of the best tier: primaries, and then
    /// backups by `backup_tier`. Uses one pass, because `is_usable` can change concurrently.
    fn sample_best_tier(
        &self,
        candidates: &[u32],
        rng: &mut Rng,
        is_usable: impl Fn(usize) -> bool,
    ) -> Option<usize> {
        let (mut best_tier, mut total_weight, mut selected) = ((true, u16::MAX), 0, None);
        for index in candidates.iter().map(|&index| index as usize) {
            let member = &self.members[index];
            let tier = (member.backup, member.backup_tier);
            if tier > best_tier || !is_usable(index) {
                continue;
            }
            if tier < best_tier {
                best_tier = tier;
                total_weight = 0;
            }
            total_weight += u64::from(member.weight);
            if rng.u64(..total_weight) < member.weight.into() {
                selected = Some(index);
            }
        }
        selected
    }
}
