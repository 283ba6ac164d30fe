//! The handle to an upstream, and updates of its member list.
//!
//! An update builds a new immutable list and publishes it. Each thread switches to the new list at
//! its next call.

use std::collections::HashSet;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use wf_comm::{Error, Result};
use wf_poller::observe::metrics::{Snapshot, Source, register};
use wf_poller::raw::sync::Mutex;
use wf_poller::{AbortOnDrop, observe};

use super::config::UpstreamConfig;
use super::discovery_state::DiscoveryState;
use super::member_list::MemberList;
use super::member_state::MemberState;
use crate::Member;

/// A named set of servers. Clones refer to the same upstream, which remains registered after they
/// are all dropped.
///
/// Updates are atomic and take effect immediately. In-flight calls complete.
#[derive(Clone)]
pub struct Upstream(Arc<Shared>);

/// A member and its current state.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Status {
    /// The member, as configured or discovered.
    pub member: Member,
    /// Whether the member accepts calls.
    pub state: State,
}

/// The availability of a member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// The member accepts calls if its weight is nonzero.
    Healthy,
    /// The member's circuit breaker is open, or its active health check is failing.
    Ejected,
    /// The member was [disabled](Upstream::disable).
    Disabled,
}

struct Shared {
    config: Arc<UpstreamConfig>,
    /// The version of `list`. It only decides whether to lock `list`, so accesses are relaxed.
    version: AtomicU64,
    /// Locked only to clone or replace the `Arc`.
    list: Mutex<Arc<MemberList>>,
    /// Serializes updates.
    update_lock: Mutex<()>,
    discovery: DiscoveryState,
    tasks: Mutex<Vec<AbortOnDrop<()>>>,
}

/// A weak reference, for an upstream's background tasks.
#[derive(Debug)]
pub(super) struct WeakUpstream(Weak<Shared>);

impl WeakUpstream {
    pub(super) fn upgrade(&self) -> Option<Upstream> {
        self.0.upgrade().map(Upstream)
    }
}

impl Upstream {
    pub(super) fn new(
        config: UpstreamConfig,
        members: Vec<Member>,
        discovery: DiscoveryState,
    ) -> Result<Self> {
        let config = Arc::new(config);
        let list = MemberList::new(&config, members, None)?;
        config.member_health.lock().clone_from(&list.health);
        Ok(Self(register(Arc::new(Shared {
            config,
            version: AtomicU64::new(list.version),
            list: Mutex::new(Arc::new(list)),
            update_lock: Mutex::new(()),
            discovery,
            tasks: Mutex::default(),
        }))))
    }

    /// Returns the name, in lowercase.
    pub fn name(&self) -> &str {
        &self.0.config.name
    }

    /// Returns the members in order, except those that discovery reports as unhealthy.
    pub fn members(&self) -> Vec<Status> {
        let to_status = |(member, state): (&Member, &MemberState)| Status {
            member: member.clone(),
            state: if state.health.disabled.load(Relaxed) {
                State::Disabled
            } else if state.health.is_ejected() {
                State::Ejected
            } else {
                State::Healthy
            },
        };
        let list = self.member_list();
        let members = list.iter().filter(|(member, _)| !member.is_placeholder());
        members.map(to_status).collect()
    }

    /// Returns the error of the latest discovery attempt, or `None` if it succeeded.
    pub fn discovery_error(&self) -> Option<Error> {
        self.0.discovery.last_error.lock().clone()
    }

    /// Appends `member`, or updates the existing member with the same address and group.
    pub fn add(&self, member: impl Into<Member>) -> Result<()> {
        let member = member.into();
        self.update_members(|list| Ok([list.balancer.members(), &[member]].concat()))
    }

    /// Removes the member at `address` from every group.
    pub fn remove(&self, address: impl fmt::Display) -> Result<()> {
        self.replace_or_remove(address, None)
    }

    /// Atomically replaces the member at `address` with `member`, at the same index.
    pub fn replace(&self, address: impl fmt::Display, member: impl Into<Member>) -> Result<()> {
        self.replace_or_remove(address, Some(member.into()))
    }

    /// Replaces the member list. Retained members keep their health and round-robin position.
    pub fn set_all(&self, members: impl IntoIterator<Item: Into<Member>>) -> Result<()> {
        let members = members.into_iter().map(Into::into).collect();
        self.update_members(|_| Ok(members))
    }

    /// Stops routing calls to `address` until it is enabled. It keeps its points on a hash ring.
    pub fn disable(&self, address: impl fmt::Display) -> Result<()> {
        let list = self.member_list();
        let health = &list.find_member(address)?.health;
        health.disabled.store(true, Relaxed);
        Ok(())
    }

    /// Reverts [`disable`](Self::disable), and resets the member's circuit breaker.
    pub fn enable(&self, address: impl fmt::Display) -> Result<()> {
        let list = self.member_list();
        let health = &list.find_member(address)?.health;
        health.breaker.close();
        health.disabled.store(false, Relaxed);
        Ok(())
    }

    fn replace_or_remove(
        &self,
        address: impl fmt::Display,
        replacement: Option<Member>,
    ) -> Result<()> {
        self.update_members(|list| {
            let endpoint = &list.find_member(address)?.endpoint;
            let members = list.iter().filter_map(|(member, state)| {
                if state.endpoint == *endpoint {
                    replacement.clone()
                } else {
                    Some(member.clone())
                }
            });
            Ok(members.collect())
        })
    }

    fn update_members(
        &self,
        update: impl FnOnce(&MemberList) -> Result<Vec<Member>>,
    ) -> Result<()> {
        let _guard = self.0.update_lock.lock();
        let old = self.member_list();
        let members = update(&old)?;
        if members != old.balancer.members() {
            let new = Arc::new(MemberList::new(&self.0.config, members, Some(&old))?);
            self.0.config.member_health.lock().clone_from(&new.health);
            *self.0.list.lock() = new;
            self.0.version.store(old.version + 1, Relaxed);
        }
        Ok(())
    }

    /// Runs `task` without the caller's deadline and trace, until [`stop_tasks`](Self::stop_tasks).
    pub(super) fn spawn_task(&self, task: impl Future<Output = ()> + Send + 'static) {
        let task = observe::apart(|| wf_poller::spawn(task).abort_on_drop());
        self.0.tasks.lock().push(task);
    }

    /// Cancels health checks and discovery, and wakes the calls that wait for the first list.
    pub(super) fn stop_tasks(&self) {
        let _tasks = std::mem::take(&mut *self.0.tasks.lock());
        self.0.discovery.first_result.set();
    }

    pub(super) fn downgrade(&self) -> WeakUpstream {
        WeakUpstream(Arc::downgrade(&self.0))
    }

    #[inline]
    pub(super) fn discovery(&self) -> &DiscoveryState {
        &self.0.discovery
    }

    pub(super) fn member_list(&self) -> Arc<MemberList> {
        self.0.list.lock().clone()
    }

    #[inline]
    pub(super) fn list_version(&self) -> u64 {
        self.0.version.load(Relaxed)
    }

    #[inline]
    pub(super) fn config(&self) -> &UpstreamConfig {
        &self.0.config
    }
}

impl Source for Shared {
    fn collect(&self, snapshot: &mut Snapshot) {
        let list = self.list.lock().clone();
        // An address can be in several groups, but is reported once.
        let mut reported = HashSet::new();
        for (member, state) in list.iter() {
            if reported.insert(&state.endpoint) {
                state.metrics().write_to(snapshot, member.is_placeholder());
            }
        }
    }
}

impl fmt::Debug for Upstream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let UpstreamConfig { name, policy, .. } = self.config();
        let member_count = self.member_list().states.len();
        write!(f, "Upstream({name}, {policy:?}, {member_count} members)")
    }
}
