//! Observability: spans, trace ids, in-flight operations and metrics.
//!
//! One process-wide bit set holds the enabled features. While it is empty, each hook costs one
//! relaxed load and a branch. Otherwise a poller writes only to its own stripe of each table, and a
//! reader sums the stripes.

mod context;
mod in_flight;
mod instrumented;
pub mod metrics;
pub(crate) mod poller_metrics;
mod stripes;
mod trace;

use std::sync::Mutex;
use std::sync::atomic::{AtomicU8, Ordering};

pub use context::{apart, propagate_context, record_route, take_ids_from, trace};
pub use in_flight::{InFlight, Role, list_in_flight};
pub(crate) use in_flight::{Registration, register_blocked_poller};
pub use instrumented::{Instrumented, Subject, Tracker, error_label, work};
pub use trace::{SpanId, TraceContext, TraceId};

/// The observability features enabled in this process. All are disabled by default.
///
/// Until settings are [applied](Self::apply), building a runtime enables `spans` if the `tracing`
/// subscriber enables the target `wf` at level `DEBUG`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Deserialize),
    serde(default, deny_unknown_fields)
)]
pub struct Settings {
    /// Open a `tracing` span for each request, call and job, and propagate the current span to
    /// spawned tasks and jobs.
    pub spans: bool,
    /// Record latency histograms.
    pub metrics: bool,
    /// Track in-flight requests, calls and jobs.
    pub in_flight: bool,
    /// Continue the trace in a request's `traceparent` header. Otherwise each request starts a new
    /// trace, which is required for untrusted clients.
    pub accept_trace: bool,
    /// Add `traceparent` and `tracestate` headers to outgoing HTTP requests.
    pub send_trace: bool,
}

bitflags::bitflags! {
    /// [`Settings`] packed into one byte.
    struct Features: u8 {
        const SPANS = 1 << 0;
        const METRICS = 1 << 1;
        const IN_FLIGHT = 1 << 2;
        const ACCEPT_TRACE = 1 << 3;
        const SEND_TRACE = 1 << 4;
    }
}

/// The bits of [`Features`]. It guards no other memory, so all accesses are relaxed.
static ENABLED_FEATURES: AtomicU8 = AtomicU8::new(0);
/// Whether the program has called [`Settings::apply`].
static APPLIED: Mutex<bool> = Mutex::new(false);

impl Settings {
    /// All process-local features: `spans`, `metrics` and `in_flight`.
    pub const LOCAL: Self = Self {
        spans: true,
        metrics: true,
        in_flight: true,
        accept_trace: false,
        send_trace: false,
    };

    /// Applies these settings to all runtimes, for operations that start afterwards.
    pub fn apply(self) {
        *stripes::lock(&APPLIED) = true;
        ENABLED_FEATURES.store(self.to_features().bits(), Ordering::Relaxed);
    }

    /// Enables the features that are set in `self`, and leaves the others unchanged.
    #[doc(alias = "enable")]
    pub fn turn_on(self) {
        ENABLED_FEATURES.fetch_or(self.to_features().bits(), Ordering::Relaxed);
    }

    fn to_features(self) -> Features {
        let mut features = Features::empty();
        features.set(Features::SPANS, self.spans);
        features.set(Features::METRICS, self.metrics);
        features.set(Features::IN_FLIGHT, self.in_flight);
        features.set(Features::ACCEPT_TRACE, self.accept_trace);
        features.set(Features::SEND_TRACE, self.send_trace);
        features
    }

    /// Returns the current settings.
    #[inline]
    pub fn current() -> Self {
        let features = Features::from_bits_retain(ENABLED_FEATURES.load(Ordering::Relaxed));
        Self {
            spans: features.contains(Features::SPANS),
            metrics: features.contains(Features::METRICS),
            in_flight: features.contains(Features::IN_FLIGHT),
            accept_trace: features.contains(Features::ACCEPT_TRACE),
            send_trace: features.contains(Features::SEND_TRACE),
        }
    }
}

/// Enables spans only for a `DEBUG` subscriber: an ordinary `INFO` log must not add span overhead
/// to every request.
pub(crate) fn enable_spans_for_subscriber() {
    // Create a real span, because a bare `enabled` query leaves per-layer filter state set for the
    // next event.
    let spans = !tracing::debug_span!(target: "wf", "runtime").is_disabled();
    let applied = stripes::lock(&APPLIED);
    if !*applied {
        Settings {
            spans,
            ..Settings::default()
        }
        .turn_on();
    }
}

/// Returns whether any of the [`Settings`] is enabled.
#[inline(always)]
pub fn is_enabled() -> bool {
    ENABLED_FEATURES.load(Ordering::Relaxed) != 0
}
