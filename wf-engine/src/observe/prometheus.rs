//! Encodes wf's metrics in the Prometheus text format and in OpenMetrics.

use std::fmt;
use std::sync::Once;

use prometheus_client::collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, prometheus_text, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use wf_poller::observe::Settings;
use wf_poller::observe::metrics::{BOUNDS, Snapshot, Value};

use crate::http::{Request, Response, Status};
use crate::{Error, Result};

const OPEN_METRICS_MEDIA_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const TEXT_MEDIA_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Returns a handler that responds to a Prometheus scrape with wf's metrics.
///
/// Calling this enables [`Settings::metrics`].
pub fn metrics_page() -> impl AsyncFn(Request) -> Result<Response> + Send + Sync {
    let mut registry = Registry::default();
    registry.register_collector(Box::new(Collector::new()));
    async move |request| registry_page(&registry, &request)
}

/// Returns a response with the metrics of `registry`: in OpenMetrics if the `Accept` header of
/// `request` lists it, and otherwise in the Prometheus text format.
pub fn registry_page(registry: &Registry, request: &Request) -> Result<Response> {
    let accept = request.header("accept").unwrap_or_default();
    let mut body = String::new();
    let (result, media_type) = if accept.to_ascii_lowercase().contains("/openmetrics-text") {
        (text::encode(&mut body, registry), OPEN_METRICS_MEDIA_TYPE)
    } else {
        (
            prometheus_text::encode(&mut body, registry),
            TEXT_MEDIA_TYPE,
        )
    };
    result.map_err(|_| Error::other("failed to encode the metrics registry"))?;
    Response::new(Status::OK, body).with_header("Content-Type", media_type)
}

/// Adds wf's metrics to a [`Registry`] that also contains application metrics.
#[derive(Clone, Copy, Debug)]
pub struct Collector(());

impl Collector {
    /// Creates a collector and enables [`Settings::metrics`].
    pub fn new() -> Self {
        let settings = Settings {
            metrics: true,
            ..Settings::default()
        };
        settings.turn_on();
        Self(())
    }
}

impl Default for Collector {
    fn default() -> Self {
        Self::new()
    }
}

impl collector::Collector for Collector {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        static WARNING: Once = Once::new();
        if !Settings::current().metrics {
            WARNING.call_once(|| {
                tracing::warn!("histograms are not updated: `Settings::apply` disabled `metrics`");
            });
        }
        for (metric, series) in Snapshot::take().iter() {
            let kind = match series.values().next() {
                Some(Value::Counter(_)) => MetricType::Counter,
                Some(Value::Gauge(_)) => MetricType::Gauge,
                Some(Value::Histogram(_)) => MetricType::Histogram,
                None => continue,
            };
            let mut family = encoder.encode_descriptor(metric.name, metric.help, None, kind)?;
            for (label_values, value) in series {
                let labels: Vec<_> = metric.labels.iter().copied().zip(label_values).collect();
                let mut series_encoder = family.encode_family(&labels)?;
                match value {
                    Value::Counter(count) => {
                        series_encoder.encode_counter::<NoLabelSet, _, u64>(count, None)
                    }
                    Value::Gauge(level) => series_encoder.encode_gauge(level),
                    Value::Histogram(histogram) => {
                        let bounds = BOUNDS.iter().map(|&micros| micros as f64 / 1e6);
                        let bounds = bounds.chain([f64::INFINITY]);
                        let buckets: Vec<_> = bounds.zip(histogram.buckets).collect();
                        let (sum, count) =
                            (histogram.sum.as_secs_f64(), histogram.buckets.iter().sum());
                        series_encoder.encode_histogram::<NoLabelSet>(sum, count, &buckets, None)
                    }
                }?;
            }
        }
        Ok(())
    }
}
