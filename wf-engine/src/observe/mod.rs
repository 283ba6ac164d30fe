//! Observability: `tracing` spans, W3C trace context, in-flight operations and metrics.
//!
//! Each is disabled until its handler is created, a subscriber enables the DEBUG level, or
//! [`Settings::apply`] is called.

#[cfg(feature = "metrics")]
mod prometheus;

#[cfg(feature = "metrics")]
pub use prometheus::{Collector, metrics_page, registry_page};
#[cfg(feature = "metrics")]
pub use prometheus_client;
#[cfg(feature = "comm")]
pub use wf_comm::observe::in_flight;
pub use wf_poller::observe::{
    InFlight, Role, Settings, SpanId, Subject, TraceContext, TraceId, apart, metrics,
    take_ids_from, trace, work,
};

/// Returns a handler that lists the oldest 1,000 [in-flight](in_flight) operations, one per line.
/// The list contains paths and addresses, so do not expose it to untrusted clients.
///
/// Calling this enables [`Settings::in_flight`].
#[cfg(feature = "http")]
pub fn in_flight_page() -> impl AsyncFn(crate::http::Request) -> String + Copy + Send + Sync {
    const MAX_ENTRIES: usize = 1000;

    let settings = Settings {
        in_flight: true,
        ..Settings::default()
    };
    settings.turn_on();
    async |_| {
        let entries = in_flight().await;
        let lines = entries
            .iter()
            .take(MAX_ENTRIES)
            .map(|entry| format!("{entry}\n"));
        let overflow_line = (entries.len() > MAX_ENTRIES)
            .then(|| format!("and {} more\n", entries.len() - MAX_ENTRIES));
        lines.chain(overflow_line).collect()
    }
}
