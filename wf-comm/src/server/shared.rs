//! The state shared by all tasks of one server.
//!
//! A shutdown sets three signals in order: `stopping` (not ready, but still accepting), `draining`
//! (the listener is closed) and `terminating` (remaining work must be dropped). `stopped` is set
//! when the last [`WorkGuard`] is dropped.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use crossbeam_utils::CachePadded;
use wf_poller::raw::{OnceSignal, run_until_cancelled};
use wf_poller::{Handle, Instant, sleep};

use super::in_flight::InFlightCounter;
use super::settings::ServerSettings;
use crate::tls::Acceptor;
use crate::{Address, Error, Fault};

#[derive(Debug)]
pub(super) struct ServerShared {
    pub(super) settings: ServerSettings,
    pub(super) tls: Option<Acceptor>,
    pub(super) runtime: Handle,
    pub(super) address: Address,
    /// The number of open connections, indexed by poller.
    pub(super) connection_counts: Box<[CachePadded<AtomicUsize>]>,
    pub(super) in_flight: InFlightCounter,
    /// The number of requests rejected because of `max_in_flight`.
    pub(super) shed_count: CachePadded<AtomicU64>,
    pub(super) work_guard: Weak<WorkGuard>,
    pub(super) stopping: OnceSignal,
    pub(super) draining: OnceSignal,
    pub(super) terminating: OnceSignal,
    pub(super) stopped: Arc<OnceSignal>,
    /// Set if the shutdown dropped unfinished work.
    pub(super) aborted: OnceSignal,
    /// When `stop_timeout` expires. It is initialized before `draining` is set.
    pub(super) stop_deadline: OnceLock<Instant>,
}

/// Held by every task that a shutdown waits for. Dropping it sets [`ServerShared::stopped`].
#[derive(Debug)]
pub(super) struct WorkGuard(Arc<OnceSignal>);

impl Drop for WorkGuard {
    fn drop(&mut self) {
        self.0.set();
    }
}

impl ServerShared {
    /// Creates the state of a server on the current runtime.
    pub(super) fn new(
        settings: ServerSettings,
        tls: Option<Acceptor>,
        address: Address,
    ) -> (Arc<Self>, Arc<WorkGuard>) {
        let runtime = Handle::current();
        let poller_count = runtime.pollers().len();
        let stopped = Arc::<OnceSignal>::default();
        let work_guard = Arc::new(WorkGuard(stopped.clone()));
        let shared = Arc::new(Self {
            in_flight: InFlightCounter::new(poller_count, settings.max_in_flight),
            settings,
            tls,
            address,
            connection_counts: (0..poller_count).map(|_| Default::default()).collect(),
            runtime,
            shed_count: Default::default(),
            work_guard: Arc::downgrade(&work_guard),
            stopping: OnceSignal::default(),
            draining: OnceSignal::default(),
            terminating: OnceSignal::default(),
            stopped,
            aborted: OnceSignal::default(),
            stop_deadline: OnceLock::new(),
        });
        (shared, work_guard)
    }

    /// Counts a request rejected because of `max_in_flight`, and returns its error.
    #[cold]
    pub(super) fn shed_request(&self) -> Error {
        self.shed_count.fetch_add(1, Ordering::Relaxed);
        let limit = self.settings.max_in_flight;
        Fault::Overloaded { limit }.into()
    }

    pub(super) fn connection_count(&self) -> usize {
        self.connection_counts
            .iter()
            .map(|count| count.load(Ordering::Relaxed))
            .sum()
    }

    /// Runs `accept_loop` until `stop_delay` has elapsed after the start of a shutdown.
    pub(super) async fn run_until_drain(&self, accept_loop: impl Future) {
        let stop_delay = async {
            self.stopping.wait().await;
            run_until_cancelled(self.terminating.wait(), sleep(self.settings.stop_delay)).await;
        };
        run_until_cancelled(stop_delay, accept_loop).await;
    }

    /// Waits up to `stop_timeout` for work in progress, and then aborts the remaining work.
    pub(super) async fn drain(&self) {
        let stop_timeout = self.settings.stop_timeout;
        let _ = self.stop_deadline.set(Instant::now() + stop_timeout);
        self.draining.set();
        let completed = run_until_cancelled(sleep(stop_timeout), self.stopped.wait()).await;
        if completed.is_none() {
            tracing::warn!("`stop_timeout` ({stop_timeout:?}) expired; aborting unfinished work");
            self.aborted.set();
        }
        self.terminating.set();
    }
}
