//! The cached slot map of a cluster, or of a primary that sentinels monitor.
//!
//! A sentinel's reply is a map with one range, so both share this code. One task at a time
//! refreshes the map, under its own timeout, for all waiting callers.

use std::sync::Arc;
use std::time::Duration;

use wf_comm::{Endpoint, Error, Result};
use wf_poller::raw::sync::Mutex;
use wf_poller::raw::{OnceSignal, run_until_cancelled, timeout_at};
use wf_poller::{Handle, Instant, deadline, sleep, sleep_until};

use super::discovery::Cluster;
use super::error::ClientError;
use super::sentinel::{Notification, Sentinels};
use super::slot_map::{Node, SlotMap};
use crate::slot;

/// The minimum time between two refreshes, except after a successful one from sentinels.
const MIN_REFRESH_INTERVAL: Duration = Duration::from_millis(50);
/// A map in use is refreshed from this age, in case a node hangs without closing its connections.
const MAX_AGE: Duration = Duration::from_secs(5);
/// How often a pending call or a subscription compares its node with the map.
const NODE_CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub(super) enum Source {
    Cluster(Cluster),
    Sentinel(Arc<Sentinels>),
}

pub(super) struct Topology {
    source: Source,
    runtime: Handle,
    /// How long a caller without a deadline waits for a refresh.
    timeout: Duration,
    state: Mutex<State>,
    /// Ends the tasks that watch the sentinels.
    dropped: Arc<OnceSignal>,
}

#[derive(Default)]
struct State {
    map: Option<Arc<SlotMap>>,
    /// When the last refresh finished, and its error.
    last_refresh: Option<(Instant, Option<Error>)>,
    refresh: Refresh,
}

/// The state of the refresh task. Each signal is set when its refresh finishes.
#[derive(Default)]
enum Refresh {
    #[default]
    Idle,
    Scheduled(Arc<OnceSignal>),
    /// `next` was requested after `current` had started, so `current` may be too old for it.
    Running {
        current: Arc<OnceSignal>,
        next: Option<Arc<OnceSignal>>,
    },
}

impl Refresh {
    /// Returns the signal of a refresh that has not started yet.
    fn request(&mut self) -> Arc<OnceSignal> {
        match self {
            Self::Idle => {
                *self = Self::Scheduled(Arc::default());
                self.request()
            }
            Self::Scheduled(finished) => finished.clone(),
            Self::Running { next, .. } => next.get_or_insert_default().clone(),
        }
    }

    fn start(&mut self) {
        if let Self::Scheduled(finished) = self {
            *self = Self::Running {
                current: finished.clone(),
                next: None,
            };
        }
    }

    /// Returns the signal of the refresh that was running.
    fn finish(&mut self) -> Option<Arc<OnceSignal>> {
        let Self::Running { current, next } = std::mem::take(self) else {
            return None;
        };
        *self = next.map_or(Self::Idle, Self::Scheduled);
        Some(current)
    }
}

impl Topology {
    pub(super) fn new(source: Source, timeout: Duration) -> Arc<Self> {
        Arc::new(Self {
            source,
            runtime: Handle::current(),
            timeout,
            state: Mutex::default(),
            dropped: Arc::default(),
        })
    }

    pub(super) fn is_cluster(&self) -> bool {
        matches!(self.source, Source::Cluster(_))
    }

    /// Returns the cached map, and requests a refresh if it has reached `MAX_AGE`.
    pub(super) fn get_cached_map(self: &Arc<Self>) -> Option<Arc<SlotMap>> {
        let state = self.state.lock();
        let is_expired =
            |(finished, _): &(Instant, _)| *finished + MAX_AGE <= Instant::now_cached();
        let is_due = matches!(state.refresh, Refresh::Idle)
            && state.last_refresh.as_ref().is_some_and(is_expired);
        let map = state.map.clone();
        drop(state);
        if is_due {
            self.request_refresh();
        }
        map
    }

    /// Returns the cached map, or waits for the first one.
    pub(super) async fn get_map(self: &Arc<Self>) -> Result<Arc<SlotMap>> {
        if let Some(map) = self.get_cached_map() {
            return Ok(map);
        }
        let running = match &self.state.lock().refresh {
            Refresh::Running { current, .. } => Some(current.clone()),
            _ => None,
        };
        self.wait_for_refresh(running.unwrap_or_else(|| self.request_refresh()))
            .await
    }

    /// Returns a map that was fetched after this call.
    pub(super) async fn fetch_map(self: &Arc<Self>) -> Result<Arc<SlotMap>> {
        self.wait_for_refresh(self.request_refresh()).await
    }

    async fn wait_for_refresh(&self, finished: Arc<OnceSignal>) -> Result<Arc<SlotMap>> {
        let deadline = deadline::current().unwrap_or(Instant::now() + self.timeout);
        let has_finished = timeout_at(deadline, finished.wait()).await.is_some();
        let state = self.state.lock();
        match (&state.last_refresh, &state.map) {
            (Some((_, Some(error))), _) => Err(error.clone()),
            (_, Some(map)) if has_finished => Ok(map.clone()),
            _ => Err(ClientError::DiscoveryTimedOut.into()),
        }
    }

    /// Schedules a refresh, and returns the signal that is set when it finishes.
    pub(super) fn request_refresh(self: &Arc<Self>) -> Arc<OnceSignal> {
        let mut state = self.state.lock();
        let was_idle = matches!(state.refresh, Refresh::Idle);
        let is_first = was_idle && state.last_refresh.is_none();
        let finished = state.refresh.request();
        drop(state);
        if was_idle {
            self.spawn(self.clone().run_refreshes());
        }
        if is_first {
            self.watch_sentinels();
        }
        finished
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        wf_poller::observe::apart(|| self.runtime.spawn(task)).detach_daemon();
    }

    fn watch_sentinels(self: &Arc<Self>) {
        let Source::Sentinel(sentinels) = &self.source else {
            return;
        };
        for index in 0..sentinels.count() {
            let (sentinels, dropped, topology) = (
                sentinels.clone(),
                self.dropped.clone(),
                Arc::downgrade(self),
            );
            let notify = move |notification| {
                if let Some(topology) = topology.upgrade() {
                    topology.handle_notification(notification);
                }
            };
            self.spawn(async move {
                run_until_cancelled(dropped.wait(), sentinels.watch(index, notify)).await;
            });
        }
    }

    fn handle_notification(self: &Arc<Self>, notification: Notification) {
        match notification {
            Notification::PrimaryMayHaveChanged => _ = self.request_refresh(),
            Notification::FailoverStarted => {
                if let Some(primary) = self.get_cached_map().and_then(|map| map.find_owner(0)) {
                    primary.delay_writes();
                }
            }
        }
    }

    async fn run_refreshes(self: Arc<Self>) {
        loop {
            let last_refresh = self.state.lock().last_refresh.clone();
            // Each new connection waits for the sentinels, so their queries are not delayed.
            if let Some((finished, error)) = last_refresh
                && (self.is_cluster() || error.is_some())
            {
                sleep_until(finished + MIN_REFRESH_INTERVAL).await;
            }
            let previous = {
                let mut state = self.state.lock();
                state.refresh.start();
                state.map.clone().unwrap_or_default()
            };
            let result = match &self.source {
                Source::Cluster(cluster) => cluster.fetch_map(&previous).await,
                Source::Sentinel(sentinels) => fetch_sentinel_map(sentinels, &previous).await,
            };
            if !self.finish_refresh(&previous, result.map(Arc::new)) {
                return;
            }
        }
    }

    /// Publishes `result`. Returns whether another refresh is scheduled.
    fn finish_refresh(&self, previous: &SlotMap, result: Result<Arc<SlotMap>>) -> bool {
        let mut state = self.state.lock();
        state.last_refresh = Some((Instant::now(), result.as_ref().err().cloned()));
        if let Ok(map) = &result {
            state.map = Some(map.clone());
        }
        let finished = state.refresh.finish();
        let is_scheduled = !matches!(state.refresh, Refresh::Idle);
        drop(state);
        if let Ok(map) = result {
            let removed = previous
                .members
                .iter()
                .filter(|node| !map.members.contains(node));
            removed.for_each(|node| node.evicted.set());
        }
        if let Some(finished) = finished {
            finished.set();
        }
        is_scheduled
    }

    /// Returns the primary of `key`.
    pub(super) async fn find_owner(self: &Arc<Self>, key: &[u8]) -> Result<Arc<Node>> {
        let slot = slot(key);
        if let Some(node) = self.get_map().await?.find_owner(slot) {
            return Ok(node);
        }
        let node = self.fetch_map().await?.find_owner(slot);
        Ok(node.ok_or(ClientError::UnservedSlot(slot))?)
    }

    /// Returns the primary of `key` after `failed` has failed, if that is now another node.
    pub(super) async fn find_successor(
        self: &Arc<Self>,
        key: &[u8],
        failed: &Arc<Node>,
    ) -> Option<Arc<Node>> {
        let map = if failed.evicted.is_set() {
            self.get_map().await
        } else {
            self.fetch_map().await
        };
        map.ok()?
            .find_owner(slot(key))
            .filter(|node| node != failed)
    }

    /// Returns the node at `address`. An unlisted address is an error, so that a redirect cannot
    /// send the credentials to another server.
    pub(super) async fn find_member(self: &Arc<Self>, address: &Endpoint) -> Result<Arc<Node>> {
        if let Some(node) = self.get_map().await?.find_member(address) {
            return Ok(node);
        }
        let node = self.fetch_map().await?.find_member(address);
        Ok(node.ok_or_else(|| ClientError::UnlistedNode(address.to_string()))?)
    }

    /// Whether replies from `node` must be discarded. A primary that sentinels have replaced keeps
    /// acknowledging writes that will be lost, whereas a cluster's node redirects them.
    pub(super) fn is_replaced(&self, node: &Node) -> bool {
        !self.is_cluster() && node.evicted.is_set()
    }

    /// Completes when calls should stop waiting for `node`. Keeps refreshing the map.
    pub(super) async fn wait_for_eviction(self: &Arc<Self>, node: &Node) {
        let periodic_check = self.wait_until(|_| node.evicted.is_set());
        if self.is_cluster() {
            // A node that has left the map may still respond, so it has until the next check.
            periodic_check.await;
        } else {
            run_until_cancelled(node.evicted.wait(), periodic_check).await;
        }
    }

    /// Checks `condition` against the map every `NODE_CHECK_INTERVAL`, until it holds.
    pub(super) async fn wait_until(self: &Arc<Self>, condition: impl Fn(&SlotMap) -> bool) {
        loop {
            sleep(NODE_CHECK_INTERVAL).await;
            if self.get_cached_map().is_some_and(|map| condition(&map)) {
                return;
            }
        }
    }
}

async fn fetch_sentinel_map(sentinels: &Sentinels, previous: &SlotMap) -> Result<SlotMap> {
    let map = SlotMap::with_primary(sentinels.fetch_primary().await?, previous);
    // After the first map, events announce each failover.
    if previous.members.is_empty()
        && let [primary] = &map.members[..]
        && sentinels.is_replacing(&primary.endpoint).await
    {
        primary.delay_writes();
    }
    Ok(map)
}

impl Drop for Topology {
    fn drop(&mut self) {
        self.dropped.set();
    }
}
