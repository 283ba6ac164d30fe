//! One thread's handle to an upstream, which selects the member for each attempt.
//!
//! While all members are healthy, selection writes no shared memory, except for the in-flight
//! count that [`Policy::LeastLoaded`](crate::Policy) requires.

use std::any::Any;
use std::cell::OnceCell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use wf_comm::Endpoint;
use wf_comm::names::{Member, Query, Route, Routing, RoutingKey};

use super::breaker::BYPASS_TOKEN;
use super::clock::now_nanos;
use super::health::Health;
use super::member_list::MemberList;
use super::member_state::MemberState;
use super::upstream::Upstream;
use crate::UpstreamError;
use crate::policy::{Call, Cursor};

pub(super) struct LocalUpstream {
    pub(super) upstream: Upstream,
    list: Arc<MemberList>,
    cursor: Cursor,
    /// This thread's clones of `list.states`, created on first use.
    local_states: Vec<Option<Arc<MemberState>>>,
}

/// The members that are eligible in one selection pass.
struct SelectionPass(MinHealth, TriedMembers);

#[derive(Clone, Copy, PartialEq)]
enum MinHealth {
    Healthy,
    ProbeDue,
    Ejected,
}

/// Whether the members that the call has already tried are eligible.
#[derive(Clone, Copy, PartialEq)]
enum TriedMembers {
    Exclude,
    Include,
}

const FIRST_ATTEMPT_PASSES: &[SelectionPass] = &[
    SelectionPass(MinHealth::ProbeDue, TriedMembers::Exclude),
    SelectionPass(MinHealth::Ejected, TriedMembers::Exclude),
];

/// A call has few retries, so a retry becomes a probe only after all healthy members were tried. A
/// healthy member that failed once is preferred to an ejected member.
const RETRY_PASSES: &[SelectionPass] = &[
    SelectionPass(MinHealth::Healthy, TriedMembers::Exclude),
    SelectionPass(MinHealth::ProbeDue, TriedMembers::Exclude),
    SelectionPass(MinHealth::ProbeDue, TriedMembers::Include),
    SelectionPass(MinHealth::Ejected, TriedMembers::Exclude),
    SelectionPass(MinHealth::Ejected, TriedMembers::Include),
];

impl LocalUpstream {
    pub(super) fn new(upstream: Upstream) -> Self {
        Self {
            list: upstream.member_list(),
            upstream,
            cursor: Cursor::new(fastrand::u64(..)),
            local_states: Vec::new(),
        }
    }

    #[inline]
    pub(super) fn route(&mut self, query: &Query<'_>) -> Routing {
        match self.try_route(query) {
            Ok(route) => Routing::Ready(Ok(route)),
            Err(UpstreamError::Empty) => self.route_after_discovery(query),
            Err(error) => Routing::Ready(Err(error.into())),
        }
    }

    /// Returns whether two shard keys can be routed to different members.
    pub(super) fn is_sharded(&mut self) -> bool {
        if self.awaits_shard_list() {
            return true;
        }
        self.refresh_if_stale();
        self.list.sharding != Ok(false)
    }

    /// Returns whether shard keys must wait for discovery, because an incomplete list would route
    /// a key to a member that does not own it.
    #[inline]
    fn awaits_shard_list(&self) -> bool {
        self.upstream.config().policy.routes_by_shard_key()
            && self.upstream.discovery().awaits_first_list()
    }

    /// Routes `query` after discovery's first result, which may already have arrived.
    #[cold]
    fn route_after_discovery(&self, query: &Query<'_>) -> Routing {
        let (upstream, endpoint) = (self.upstream.clone(), Endpoint::from(query.target));
        let key = key_bytes(query).map(<[u8]>::to_vec);
        let has_shard_key = matches!(query.key, RoutingKey::Shard(_));
        Routing::Pending(Box::pin(async move {
            upstream.discovery().first_result.wait().await;
            let key = match key.as_deref() {
                Some(key) if has_shard_key => RoutingKey::Shard(key),
                Some(key) => RoutingKey::Affinity(key),
                None => RoutingKey::None,
            };
            let query = Query::new(endpoint.target(), key, &[]);
            let route = Self::new(upstream.clone()).try_route(&query);
            route.map_err(|error| match (error, upstream.discovery_error()) {
                (UpstreamError::Empty, Some(cause)) => {
                    UpstreamError::Undiscovered(cause.to_string()).into()
                }
                (error, _) => error.into(),
            })
        }))
    }

    #[inline]
    fn try_route(&mut self, query: &Query<'_>) -> Result<Route, UpstreamError> {
        let sharded = matches!(query.key, RoutingKey::Shard(_));
        if sharded && self.awaits_shard_list() {
            return Err(UpstreamError::Empty);
        }
        self.refresh_if_stale();
        if sharded && let Err(error) = &self.list.sharding {
            return Err(error.clone());
        }
        let config = self.upstream.config();
        let extract_key = |key| config.key_extractor.map_or(key, |extract| extract(key));
        let call = Call {
            key: key_bytes(query).map(extract_key),
            sharded,
            first_pick_only: !config.try_another,
        };
        let (index, token) = self.select_member(call, query.tried)?;
        let (list, config) = (&*self.list, self.upstream.config());
        let state =
            self.local_states[index].get_or_insert_with(|| Arc::new(list.states[index].clone()));
        if config.tracks_in_flight {
            state.health.in_flight.fetch_add(1, Relaxed);
        }
        // Dropping `route` decrements `in_flight` and releases the probe, if it holds one.
        let has_alternative = list.balancer.has_alternative(index, call);
        let route = Route::new(state.clone(), token, has_alternative);
        if let Some(failed) = query.tried.last() {
            let is_exempt =
                token != BYPASS_TOKEN && health_of(failed).is_some_and(Health::is_ejected);
            if !is_exempt && !config.retry_budget.try_withdraw(now_nanos()) {
                return Err(UpstreamError::RetryBudgetExhausted);
            }
        }
        Ok(route)
    }

    /// Returns the index of the selected member and its circuit breaker's token.
    #[inline]
    fn select_member(
        &mut self,
        call: Call<'_>,
        tried: &[Arc<dyn Member>],
    ) -> Result<(usize, u64), UpstreamError> {
        let list = &*self.list;
        let initial_cursor = self.cursor.clone();
        // Read the clock lazily and at most once: only open breakers need it, and many may be open.
        let cached_time = OnceCell::new();
        let now = || *cached_time.get_or_init(now_nanos);
        let load_of = |index: usize| list.health[index].in_flight.load(Relaxed);
        let passes = if tried.is_empty() {
            FIRST_ATTEMPT_PASSES
        } else {
            RETRY_PASSES
        };
        for &SelectionPass(min_health, tried_members) in passes {
            let is_usable = |index: usize| {
                let health = &*list.health[index];
                let is_same_member =
                    |member| health_of(member).is_some_and(|other| std::ptr::eq(other, health));
                !health.disabled.load(Relaxed)
                    && match min_health {
                        MinHealth::Healthy => !health.is_ejected(),
                        MinHealth::ProbeDue => {
                            !health.ejected_by_check.load(Relaxed)
                                && health.breaker.would_admit(now)
                        }
                        MinHealth::Ejected => true,
                    }
                    && (tried_members == TriedMembers::Include || !tried.iter().any(is_same_member))
            };
            let balancer = &list.balancer;
            while let Some(index) = balancer.pick(&mut self.cursor, call, is_usable, load_of) {
                let config = self.upstream.config();
                if min_health == MinHealth::Ejected {
                    return if config.fail_fast {
                        Err(UpstreamError::Ejected)
                    } else {
                        Ok((index, BYPASS_TOKEN))
                    };
                }
                // Admission fails only if another thread has claimed the probe since `is_usable`.
                if let Some(token) = list.health[index].breaker.try_admit(config.breaker, now) {
                    return Ok((index, token));
                }
            }
            // An unsuccessful pass must not advance the round-robin position.
            self.cursor = initial_cursor.clone();
        }
        Err(if list.states.is_empty() {
            UpstreamError::Empty
        } else {
            UpstreamError::Drained
        })
    }

    #[inline]
    fn refresh_if_stale(&mut self) {
        if self.upstream.list_version() != self.list.version
            || self.local_states.len() != self.list.states.len()
        {
            self.refresh_list();
        }
    }

    #[cold]
    fn refresh_list(&mut self) {
        let list = self.upstream.member_list();
        list.balancer.resume(&self.list.balancer, &mut self.cursor);
        self.local_states = vec![None; list.states.len()];
        self.list = list;
    }
}

#[inline]
fn key_bytes<'a>(query: &Query<'a>) -> Option<&'a [u8]> {
    match query.key {
        RoutingKey::None => None,
        RoutingKey::Affinity(key) | RoutingKey::Shard(key) => Some(key),
    }
}

fn health_of(member: &Arc<dyn Member>) -> Option<&Health> {
    let state: &MemberState = (&**member as &dyn Any).downcast_ref()?;
    Some(&state.health)
}
