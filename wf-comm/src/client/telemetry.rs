//! Spans, metrics and in-flight entries of client calls.
//!
//! The in-flight list reads a call's phase on demand through a callback, so a connection does no
//! extra work for an instrumented call.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tracing::Span;
use wf_poller::observe::metrics::{MAX_CARDINALITY, Metric, OTHER, Snapshot, Timer};
use wf_poller::observe::{Settings, Tracker};
use wf_poller::raw::sync::Mutex;

use super::call_state::{AttemptResult, Failure, Purpose};
use super::protocol::ClientProtocol;
use super::stats::Load;
use crate::observe::{InstrumentedOperation, Operation, Verdict};
use crate::{Phase, Result};

const POOL_LABELS: &[&str] = &["protocol", "peer"];

static CALL_DURATION: Metric = Metric {
    name: "wf_client_call_duration_seconds",
    help: "Duration of a call across all its attempts, by the server that the caller addressed.",
    labels: &["protocol", "peer", "operation", "status"],
};
static POOL_WAIT: Metric = Metric {
    name: "wf_client_pool_wait_seconds",
    help: "Time that an attempt waited for an idle or new connection.",
    labels: POOL_LABELS,
};
static POOL_CONNECTIONS: Metric = Metric {
    name: "wf_client_pool_connections",
    help: "Connections that are established or connecting.",
    labels: POOL_LABELS,
};
static POOL_WAITING_CALLS: Metric = Metric {
    name: "wf_client_pool_waiting_calls",
    help: "Calls that are waiting for a connection.",
    labels: POOL_LABELS,
};

/// The limit on one client's `peer` labels, so that a client of many hosts cannot use all series.
const MAX_PEER_LABELS: usize = MAX_CARDINALITY / 4;

/// The `peer` labels of one client: the first `MAX_PEER_LABELS` peers that it calls.
#[derive(Default)]
pub(super) struct PeerLabels(OnceLock<Box<[OnceLock<String>; MAX_PEER_LABELS]>>);

impl PeerLabels {
    fn get_label<'a>(&self, peer: &'a str) -> &'a str {
        let create_slots = || Box::new([const { OnceLock::new() }; MAX_PEER_LABELS]);
        let mut slots = self.0.get_or_init(create_slots).iter();
        if slots.any(|slot| slot.get_or_init(|| peer.into()) == peer) {
            peer
        } else {
            OTHER
        }
    }
}

struct PeerTimers {
    call_duration: Timer,
    pool_wait: Timer,
}

/// The timers of one client on one poller, by `peer` label.
pub(super) struct ClientTelemetry {
    labels: Arc<PeerLabels>,
    timers: Mutex<HashMap<String, Arc<PeerTimers>>>,
}

impl ClientTelemetry {
    pub(super) fn new(labels: Arc<PeerLabels>) -> Self {
        let timers = Mutex::default();
        Self { labels, timers }
    }

    fn get_timers(&self, protocol: &str, peer: &str) -> Arc<PeerTimers> {
        let mut timers = self.timers.lock();
        if let Some(peer_timers) = timers.get(peer) {
            return peer_timers.clone();
        }
        let label = self.labels.get_label(peer);
        timers.get(label).cloned().unwrap_or_else(|| {
            let peer_timers = Arc::new(PeerTimers {
                call_duration: Timer::new(&CALL_DURATION, &[protocol, label]),
                pool_wait: Timer::new(&POOL_WAIT, &[protocol, label]),
            });
            timers.insert(label.into(), peer_timers.clone());
            peer_timers
        })
    }

    /// Runs `send` with `request` inside the call's span, timer and in-flight entry.
    /// `get_status` labels a successful output.
    pub(super) async fn instrument<P: ClientProtocol, T, F: Future<Output = Result<T>>>(
        &self,
        protocol: &P,
        mut request: P::Request,
        purpose: Purpose,
        send: impl FnOnce(P::Request, Box<AttemptRecorder>) -> F,
        get_status: impl FnOnce(&T) -> Verdict,
    ) -> Result<T> {
        let settings = Settings::current();
        let peer = protocol.target(&request).to_string();
        let timers = settings.metrics.then(|| self.get_timers(P::NAME, &peer));
        let instrumented = {
            let operation = match purpose {
                Purpose::Send => protocol.describe(&request),
                Purpose::Lease => Operation::new("pin"),
            };
            let timer = timers.as_ref().map(|timers| &timers.call_duration);
            InstrumentedOperation::begin_call(
                P::NAME,
                operation,
                (protocol.target(&request), peer),
                timer,
            )
        };
        if settings.send_trace && purpose == Purpose::Send {
            protocol.propagate_trace(&mut request, instrumented.observed.trace());
        }
        let recorder = Box::new(AttemptRecorder {
            tracker: instrumented.observed.tracker(),
            span: instrumented.observed.span().clone(),
            timers: timers.clone(),
            attempt_count: 0,
            last_member: None,
        });
        let result = instrumented.observed.run(send(request, recorder)).await;
        instrumented.end(result.as_ref().map_or_else(Verdict::error, get_status));
        result
    }
}

/// Returns the status label of one attempt.
pub(super) fn get_attempt_status<P: ClientProtocol>(
    protocol: &P,
    result: &AttemptResult<P::Response>,
) -> Verdict {
    match result {
        AttemptResult::Response(response) => protocol.verdict(response),
        AttemptResult::Leased(_) => Verdict::OK,
        AttemptResult::Failed(failure) => match &**failure {
            Failure::NotStarted => Verdict::named("io", true),
            Failure::Session(error) => Verdict::error(error),
            Failure::StaleConnection(error) | Failure::Transport(error) => {
                Verdict::error(&error.cause)
            }
        },
    }
}

/// Records the attempts of one instrumented call.
pub(super) struct AttemptRecorder {
    tracker: Tracker,
    span: Span,
    timers: Option<Arc<PeerTimers>>,
    attempt_count: u32,
    last_member: Option<String>,
}

impl AttemptRecorder {
    pub(super) fn has_metrics(&self) -> bool {
        self.timers.is_some()
    }

    pub(super) fn record_backoff(&self) {
        self.tracker.set_phase("backoff");
    }

    /// Records the start of an attempt, on upstream `member` if the call was routed.
    pub(super) fn record_start(
        &mut self,
        member: Option<String>,
        get_phase: impl Fn() -> Phase + Send + Sync + 'static,
    ) {
        self.attempt_count += 1;
        self.last_member.clone_from(&member);
        self.tracker
            .record_attempt(member, move || get_phase_label(get_phase()));
    }

    /// Records the end of an attempt. `pool_wait` is `None` if it was not queued.
    pub(super) fn record_end(&self, pool_wait: Option<Duration>) {
        self.tracker.set_phase("route");
        if let (Some(timers), Some(pool_wait)) = (&self.timers, pool_wait) {
            timers.pool_wait.record(&[], pool_wait);
        }
    }
}

impl Drop for AttemptRecorder {
    fn drop(&mut self) {
        self.span.record("wf.member", self.last_member.as_deref());
        let attempt_count = Some(self.attempt_count).filter(|&count| count > 1);
        self.span.record("wf.attempts", attempt_count);
    }
}

fn get_phase_label(phase: Phase) -> &'static str {
    match phase {
        Phase::Wait => "wait",
        Phase::Resolve => "resolve",
        Phase::Connect => "connect",
        Phase::Tls => "tls",
        Phase::Login => "login",
        Phase::Send => "send",
        Phase::Response => "response",
        Phase::Receive => "receive",
    }
}

/// Adds the gauges of a client's `pools`, each given with its peer, to `snapshot`.
pub(super) fn collect_pool_gauges(
    protocol: &str,
    mut pools: Vec<(String, Load)>,
    snapshot: &mut Snapshot,
) {
    // Sorting gives the same peers their own label in every snapshot.
    pools.sort_unstable_by(|left, right| left.0.cmp(&right.0));
    for (index, (peer, stats)) in pools.iter().enumerate() {
        let labels = [protocol, if index < MAX_PEER_LABELS { peer } else { OTHER }];
        snapshot.add_gauge(&POOL_CONNECTIONS, &labels, stats.connections);
        snapshot.add_gauge(&POOL_WAITING_CALLS, &labels, stats.waiting);
    }
}
