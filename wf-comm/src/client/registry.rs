//! The table of a client's pools.
//!
//! Each poller has a shard that caches the table with its own reference to each pool, so a call
//! writes to no memory that calls on other pollers use. Protocol and member code never runs while
//! a lock in this module is held.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::sync::{Arc, Weak};
use std::task::Waker;

use crossbeam_utils::CachePadded;
use wf_poller::Handle;
use wf_poller::observe::metrics::{Snapshot, Source};
use wf_poller::raw::sync::Mutex;

use super::attempt::{Attempt, AttemptResources};
use super::call_state::{CallState, Purpose};
use super::deadline::CallDeadline;
use super::pool::{Pool, PoolHandle, PoolKey, SharedCall};
use super::protocol::ClientProtocol;
use super::settings::ClientSettings;
use super::telemetry::{ClientTelemetry, PeerLabels, collect_pool_gauges};
use crate::Target;
use crate::names::{Member, Query, Route, Routing};

/// The limit on recycled allocations per shard. Pipelined calls complete in bursts that are far
/// larger than the allocator's thread cache.
const MAX_RECYCLED_CALLS: usize = 1024;

/// The state that all shards of a client share. Dropping it closes the connections.
pub(super) struct ClientShared<P: ClientProtocol> {
    pub(super) protocol: Arc<P>,
    pub(super) runtime: Handle,
    pub(super) settings: ClientSettings,
    pools: Mutex<HashMap<PoolKey, Weak<Pool<P>>>>,
}

impl<P: ClientProtocol> ClientShared<P> {
    pub(super) fn new(protocol: P, settings: ClientSettings) -> Self {
        Self {
            protocol: Arc::new(protocol),
            runtime: Handle::current(),
            settings,
            pools: Mutex::default(),
        }
    }

    fn get_or_create_pool(&self, key: PoolKey, member: Option<&dyn Member>) -> Arc<Pool<P>> {
        if let Some(pool) = self.pools.lock().get(&key).and_then(Weak::upgrade) {
            return pool;
        }
        let mut settings = self.settings.clone();
        if let Some(member) = member {
            member.apply_overrides(&mut settings);
        }
        let (protocol, runtime) = (self.protocol.clone(), self.runtime.clone());
        let new_pool = Arc::new(Pool::new(protocol, runtime, key.clone(), settings));

        let mut pools = self.pools.lock();
        // Another thread may have created the pool while the lock was released.
        if let Some(pool) = pools.get(&key).and_then(Weak::upgrade) {
            return pool;
        }
        if pools.len() == pools.capacity() {
            pools.retain(|_, pool| pool.strong_count() > 0);
        }
        pools.insert(key, Arc::downgrade(&new_pool));
        new_pool
    }

    pub(super) fn list_pools(&self) -> Vec<Arc<Pool<P>>> {
        let pools = self.pools.lock();
        pools.values().filter_map(Weak::upgrade).collect()
    }
}

impl<P: ClientProtocol> Drop for ClientShared<P> {
    fn drop(&mut self) {
        for pool in self.list_pools() {
            pool.dispatcher.close();
        }
    }
}

impl<P: ClientProtocol> Source for ClientShared<P> {
    fn collect(&self, snapshot: &mut Snapshot) {
        let pools = self.list_pools().into_iter();
        let stats = pools.map(|pool| (pool.key.endpoint.to_string(), pool.dispatcher.stats()));
        collect_pool_gauges(P::NAME, stats.collect(), snapshot);
    }
}

/// The part of a client that belongs to one poller.
pub(super) struct ClientShard<P: ClientProtocol> {
    pub(super) shared: Arc<ClientShared<P>>,
    /// On its own cache line, because every poller reads `shared` through the first shard.
    cache: CachePadded<Mutex<ShardCache<P>>>,
    pub(super) telemetry: ClientTelemetry,
}

struct ShardCache<P: ClientProtocol> {
    /// Keyed by the hash of the borrowed [`PoolKey`] fields. A hit is checked for equality.
    pools: foldhash::HashMap<u64, PoolHandle<P>>,
    recycled: Vec<AttemptResources<P>>,
}

impl<P: ClientProtocol> ClientShard<P> {
    pub(super) fn new(shared: Arc<ClientShared<P>>, peer_labels: Arc<PeerLabels>) -> Self {
        let cache = Mutex::new(ShardCache {
            pools: HashMap::default(),
            recycled: Vec::new(),
        });
        Self {
            shared,
            cache: cache.into(),
            telemetry: ClientTelemetry::new(peer_labels),
        }
    }

    /// Asks the name service for the member of the next attempt. `tried` have already failed.
    #[inline]
    pub(super) fn route_request(&self, request: &P::Request, tried: &[Arc<dyn Member>]) -> Routing {
        let Some(name_service) = &self.shared.settings.names else {
            return Routing::Direct;
        };
        let protocol = &self.shared.protocol;
        let query = Query::new(protocol.target(request), protocol.key(request), tried);
        name_service.route(&query)
    }

    /// Submits `request` to the pool for its target, or for the member of `route`.
    #[inline(always)]
    pub(super) fn start_attempt(
        &self,
        request: P::Request,
        purpose: Purpose,
        route: Option<&Route>,
        deadline: CallDeadline,
        has_retries_left: bool,
        waker: &Waker,
    ) -> Attempt<P> {
        let protocol = &self.shared.protocol;
        let is_exclusive = (purpose == Purpose::Lease || protocol.is_exclusive(&request))
            && protocol.concurrency() > 1;
        let member = route.map(|route| &*route.member);
        let target = protocol.target(&request);
        let target = member.map_or(target, |member| member.resolve_target(target));
        let (pool, mut recycled_call) = self.acquire_resources(target, is_exclusive, member);
        let create_state = || CallState::new(request, purpose, deadline, waker);
        let call = match recycled_call.as_mut().and_then(Arc::get_mut) {
            Some(state) => {
                *state = create_state();
                recycled_call.expect("`Arc::get_mut` returned its content")
            }
            None => Arc::new(create_state()),
        };
        let has_alternative = has_retries_left && route.is_some_and(|route| route.has_alternative);
        Attempt::start(pool, call, has_alternative)
    }

    /// Keeps the allocations of a completed attempt for a later call.
    #[inline]
    pub(super) fn recycle_resources(&self, mut resources: AttemptResources<P>) {
        let Some(state) = Arc::get_mut(&mut resources.call) else {
            return;
        };
        state.drop_request();
        let recycled = &mut self.cache.lock().recycled;
        if recycled.len() < MAX_RECYCLED_CALLS {
            recycled.push(resources);
        }
    }

    /// Returns the pool for `target`, and a recycled call allocation if there is one.
    #[inline]
    fn acquire_resources(
        &self,
        target: Target<'_>,
        is_exclusive: bool,
        member: Option<&dyn Member>,
    ) -> (PoolHandle<P>, Option<SharedCall<P>>) {
        let overrides_id = member.map_or(0, Member::overrides_id);
        let has_same_key = |pool: &PoolHandle<P>| {
            pool.key.is_exclusive == is_exclusive
                && pool.key.overrides_id == overrides_id
                && pool.key.endpoint.target() == target
        };
        let mut cache = self.cache.lock();
        let call = match cache.recycled.pop() {
            Some(AttemptResources { pool, call }) if has_same_key(&pool) => {
                return (pool, Some(call));
            }
            other => other.map(|resources| resources.call),
        };
        let hasher = cache.pools.hasher();
        let hash = hasher.hash_one((target, is_exclusive, overrides_id));
        if let Some(pool) = cache.pools.get(&hash).filter(|pool| has_same_key(pool)) {
            return (pool.clone(), call);
        }
        drop(cache);
        let key = PoolKey {
            endpoint: target.into(),
            is_exclusive,
            overrides_id,
        };
        (self.cache_pool(hash, key, member), call)
    }

    #[cold]
    fn cache_pool(&self, hash: u64, key: PoolKey, member: Option<&dyn Member>) -> PoolHandle<P> {
        let pool: PoolHandle<P> = Arc::new(self.shared.get_or_create_pool(key, member).into());
        let cache = &mut *self.cache.lock();
        if cache.pools.len() >= self.shared.settings.max_servers {
            cache.recycled.clear();
            for (_, evicted) in cache.pools.drain() {
                evicted.dispatcher.evict_idle();
            }
        }
        cache.pools.insert(hash, pool.clone());
        pool
    }
}
