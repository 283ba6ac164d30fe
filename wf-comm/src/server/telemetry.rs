//! Instruments request handlers and exports the metrics of a server.

use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use wf_poller::observe::Settings;
use wf_poller::observe::metrics::{Metric, Snapshot, Source, Timer, register};

use super::protocol::ServerProtocol;
use super::shared::ServerShared;
use crate::Result;
use crate::observe::{InstrumentedOperation, Verdict};

const LABELS: &[&str] = &["protocol", "server"];

static DURATION: Metric = Metric {
    name: "wf_server_request_duration_seconds",
    help: "The time from calling a handler to its response.",
    labels: &["protocol", "server", "operation", "route", "status"],
};
static CONNECTIONS: Metric = Metric {
    name: "wf_server_connections",
    help: "Open connections.",
    labels: LABELS,
};
static IN_FLIGHT: Metric = Metric {
    name: "wf_server_requests_in_flight",
    help: "Handlers that are running.",
    labels: LABELS,
};
static SHED: Metric = Metric {
    name: "wf_server_shed_requests",
    help: "Requests that were rejected because max_in_flight handlers were running.",
    labels: LABELS,
};

/// Only the server's tasks hold this, so its time series are removed when it stops.
pub(super) struct ServerTelemetry<P> {
    protocol: Arc<P>,
    shared: Arc<ServerShared>,
    address: String,
    timer: OnceLock<Timer>,
}

impl<P: ServerProtocol> ServerTelemetry<P> {
    pub(super) fn register(protocol: Arc<P>, shared: Arc<ServerShared>) -> Arc<Self> {
        register(Arc::new(Self {
            protocol,
            address: shared.address.to_string(),
            shared,
            timer: OnceLock::new(),
        }))
    }

    /// Calls `call_handler` with `request`, and records its span and duration.
    pub(super) async fn instrument_request(
        &self,
        request: P::Request,
        call_handler: impl AsyncFnOnce(P::Request) -> Result<P::Response>,
    ) -> Result<P::Response> {
        let create_timer = || Timer::new(&DURATION, &[P::NAME, &self.address]);
        let timer = || self.timer.get_or_init(create_timer);
        let timer = Settings::current().metrics.then(timer);
        let instrumented =
            InstrumentedOperation::begin_request(P::NAME, self.protocol.describe(&request), timer);
        let response = instrumented.observed.run(call_handler(request)).await;
        instrumented.end(match &response {
            Ok(response) => self.protocol.verdict(response),
            Err(error) => Verdict::error(error),
        });
        response
    }
}

impl<P: ServerProtocol> Source for ServerTelemetry<P> {
    fn collect(&self, snapshot: &mut Snapshot) {
        let (shared, labels) = (&self.shared, [P::NAME, &self.address]);
        let in_flight_count = shared.in_flight.total();
        snapshot.add_gauge(&CONNECTIONS, &labels, shared.connection_count());
        snapshot.add_gauge(&IN_FLIGHT, &labels, in_flight_count);
        snapshot.add_counter(&SHED, &labels, shared.shed_count.load(Ordering::Relaxed));
    }
}
