//! Collects a snapshot of the status of every server connection.
//!
//! Connections store no extra state for it. Each is woken once, and reports the state that it
//! already tracks for its timeouts.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::{Rc, Weak};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use wf_poller::observe::{InFlight, Role, Subject};
use wf_poller::raw::{oneshot, spawn_local, timeout_at};
use wf_poller::{Instant, Poller, yield_now};

use crate::{Activity, Address};

/// The time after which an unresponsive poller is omitted from a snapshot.
const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(1);
const PHASE_HANDLING: &str = "handling";
const PHASE_RECEIVE: &str = "receive";

/// The pollers on which a server has run.
static POLLERS: Mutex<Vec<Poller>> = Mutex::new(Vec::new());

thread_local! {
    static LOCAL_SOURCES: LocalSources = LocalSources::new();
}

/// The snapshot sources of one poller. The poller is listed in [`POLLERS`] while this exists.
struct LocalSources {
    poller: Option<Poller>,
    sources: RefCell<Vec<Weak<dyn SnapshotSource>>>,
}

impl LocalSources {
    fn new() -> Self {
        let poller = Poller::current();
        lock_pollers().extend(poller);
        let sources = RefCell::default();
        Self { poller, sources }
    }
}

impl Drop for LocalSources {
    fn drop(&mut self) {
        lock_pollers().retain(|&poller| Some(poller) != self.poller);
    }
}

fn lock_pollers() -> MutexGuard<'static, Vec<Poller>> {
    POLLERS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The connections of one server on one poller.
pub(super) trait SnapshotSource {
    fn collector(&self) -> &SnapshotCollector;
    /// Wakes every connection, so that it calls [`SnapshotCollector::record_status`].
    fn request_statuses(&self);
}

#[derive(Default)]
pub(super) struct SnapshotCollector {
    /// The number of snapshots in progress.
    request_count: Cell<usize>,
    /// Indexed by connection key, so a connection that is polled twice appears once.
    entries: RefCell<HashMap<u32, SnapshotEntry>>,
}

#[derive(Clone)]
pub(crate) struct SnapshotEntry {
    in_flight: InFlight,
    /// All peers of a Unix socket have the same address, so the address alone does not associate a
    /// handler with this connection.
    has_handlers: bool,
}

/// The state that an active connection reports to a snapshot.
pub(super) struct ConnectionStatus {
    pub(super) activity: Activity,
    pub(super) started_at: Instant,
    pub(super) has_handlers: bool,
    pub(super) is_handshaking: bool,
    pub(super) is_flushed: bool,
}

impl SnapshotCollector {
    #[inline]
    pub(super) fn is_collecting(&self) -> bool {
        self.request_count.get() > 0
    }

    pub(super) fn record_status(
        &self,
        key: u32,
        protocol_name: &'static str,
        peer: &Address,
        status: ConnectionStatus,
    ) {
        let phase = match status.activity {
            _ if status.is_handshaking => "tls",
            Activity::Login => "login",
            Activity::Receiving | Activity::Streaming => PHASE_RECEIVE,
            _ if status.has_handlers => PHASE_HANDLING,
            Activity::Sending | Activity::Paused => "send",
            _ if !status.is_flushed => "send",
            Activity::Listening => "listen",
            _ => return,
        };
        let subject = Subject {
            role: Role::Served,
            system: protocol_name,
            name: "".into(),
            detail: String::new(),
            peer: peer.to_string(),
        };
        let entry = SnapshotEntry {
            in_flight: InFlight::new(subject, phase, status.started_at.elapsed()),
            has_handlers: status.has_handlers,
        };
        self.entries.borrow_mut().insert(key, entry);
    }

    fn begin_snapshot(&self) {
        self.request_count.update(|count| count + 1);
    }

    fn finish_snapshot(&self) -> Vec<SnapshotEntry> {
        let entries = self.entries.borrow().values().cloned().collect();
        self.request_count.update(|count| count - 1);
        if !self.is_collecting() {
            self.entries.take();
        }
        entries
    }
}

/// Includes `source`, which belongs to the calling poller, in snapshots until it is dropped.
pub(super) fn register_source(source: Weak<dyn SnapshotSource>) {
    LOCAL_SOURCES.with(|local| {
        let mut sources = local.sources.borrow_mut();
        sources.retain(|source| source.strong_count() > 0);
        sources.push(source);
    });
}

/// Returns the non-idle connections of all pollers that respond within [`SNAPSHOT_TIMEOUT`].
pub(crate) async fn collect_snapshot() -> Vec<SnapshotEntry> {
    let request_snapshot = |poller: &Poller| {
        let (sender, receiver) = oneshot::channel();
        poller.post(|| spawn_local(async { sender.send(collect_local_snapshot().await) }));
        receiver
    };
    let receivers: Vec<_> = lock_pollers().iter().map(request_snapshot).collect();
    let deadline = Instant::now() + SNAPSHOT_TIMEOUT;
    let mut entries = Vec::new();
    for receiver in receivers {
        let received = timeout_at(deadline, receiver).await;
        entries.extend(received.and_then(Result::ok).unwrap_or_default());
    }
    entries
}

async fn collect_local_snapshot() -> Vec<SnapshotEntry> {
    let sources: Vec<Rc<dyn SnapshotSource>> = LOCAL_SOURCES.with(|local| {
        local
            .sources
            .borrow()
            .iter()
            .flat_map(Weak::upgrade)
            .collect()
    });
    for source in &sources {
        source.collector().begin_snapshot();
        source.request_statuses();
    }
    // Every woken connection is ahead of this task in the run queue.
    yield_now().await;
    let collectors = sources.iter().map(|source| source.collector());
    collectors
        .flat_map(SnapshotCollector::finish_snapshot)
        .collect()
}

/// Appends `connections` to `list`. A connection whose handler is already in `list` is not added
/// again; if its request is still being received, the handler's phase is updated instead.
pub(crate) fn merge_snapshot(list: &mut Vec<InFlight>, mut connections: Vec<SnapshotEntry>) {
    let get_key = |entry: &InFlight| (entry.subject.system, entry.subject.peer.clone());
    let mut handler_indexes: HashMap<_, Vec<_>> = HashMap::new();
    for (index, entry) in list.iter().enumerate() {
        if entry.subject.role == Role::Served {
            handler_indexes
                .entry(get_key(entry))
                .or_default()
                .push(index);
        }
    }
    connections.retain(|connection| {
        let indexes = handler_indexes.get(&get_key(&connection.in_flight));
        let indexes = indexes.filter(|_| connection.has_handlers);
        match (connection.in_flight.phase, indexes.map(Vec::as_slice)) {
            (PHASE_HANDLING, Some(_)) => false,
            (PHASE_RECEIVE, Some(&[index])) => {
                list[index].phase = PHASE_RECEIVE;
                false
            }
            _ => true,
        }
    });
    list.extend(connections.into_iter().map(|entry| entry.in_flight));
}
