//! The per-runtime table of named primitives.
//!
//! An entry exists exactly while a task holds a lease on it, and the number of leases is limited.
//! Each `Kind` has its own namespace.

use std::any::Any;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use wf_poller::raw::Extension;
use wf_poller::raw::sync::Mutex;
use wf_poller::{Handle, Result};

use crate::FlowError;
use crate::run::opaque_debug;

/// A runtime's table of named primitives. To change its limit, pass one to
/// [`Builder::with`](wf_poller::Builder::with).
pub struct Registry(Arc<Mutex<Table>>);
opaque_debug!(Registry[][]);

impl Extension for Registry {}

struct Table {
    /// The state and lease count of each name.
    entries: HashMap<Key, (Box<dyn Any + Send>, usize)>,
    lease_count: usize,
    limit: usize,
}

type Key = (Kind, Arc<str>);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    Counter,
    Mailbox,
    Guard,
    Timer,
}

impl Registry {
    /// Creates a registry that allows `limit` named tasks at a time. Default: 65,536.
    pub fn with_limit(limit: usize) -> Self {
        let entries = HashMap::new();
        Self(Arc::new(Mutex::new(Table {
            entries,
            lease_count: 0,
            limit,
        })))
    }
}

fn current_table() -> Arc<Mutex<Table>> {
    Handle::with_current(|runtime| {
        runtime
            .extension(|| Registry::with_limit(1 << 16))
            .0
            .clone()
    })
}

fn downcast_state<S: Clone + 'static>(state: &dyn Any, name: &str) -> Result<S> {
    let wrong_type = || FlowError::WrongType { name: name.into() }.into();
    state.downcast_ref().cloned().ok_or_else(wrong_type)
}

/// Returns the state of `name`, if any task holds a lease on it.
pub(super) fn find<S: Clone + 'static>(kind: Kind, name: &str) -> Result<Option<S>> {
    let table = current_table();
    let table = table.lock();
    let entry = table.entries.get(&(kind, name.into()));
    entry
        .map(|(state, _)| downcast_state(&**state, name))
        .transpose()
}

/// Acquires a lease on `name` and returns its state, which is created if absent.
pub(super) fn acquire_lease<S: Default + Clone + Send + 'static>(
    kind: Kind,
    name: &str,
) -> Result<(S, Lease)> {
    let (shared, key) = (current_table(), (kind, Arc::from(name)));
    let mut table = shared.lock();
    if table.lease_count >= table.limit {
        let (name, limit) = (name.into(), table.limit);
        return Err(FlowError::TooManyNames { name, limit }.into());
    }
    let entry = table.entries.entry(key.clone());
    let (state, lease_count) = entry.or_insert_with(|| (Box::new(S::default()), 0));
    let state = downcast_state(&**state, name)?;
    *lease_count += 1;
    table.lease_count += 1;
    drop(table);
    Ok((state, Lease(shared, key)))
}

pub(super) struct Lease(Arc<Mutex<Table>>, Key);

impl Drop for Lease {
    fn drop(&mut self) {
        let mut table = self.0.lock();
        table.lease_count -= 1;
        if let Entry::Occupied(mut entry) = table.entries.entry(self.1.clone()) {
            entry.get_mut().1 -= 1;
            // The state can contain a user's message, so drop it after releasing the lock.
            let _unused = (entry.get().1 == 0).then(|| entry.remove());
            drop(table);
        }
    }
}
