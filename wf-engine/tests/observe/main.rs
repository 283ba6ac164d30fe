//! Spans, trace context, the list of in-flight operations, and metrics.
//!
//! The settings and the subscriber are process-wide, so a mutex serializes the tests.

mod activation;
mod in_flight;
mod metrics;
mod spans;
mod support;
mod trace_context;
