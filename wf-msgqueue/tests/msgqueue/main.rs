//! Tests of wf-msgqueue's public API.

mod model;
#[cfg(feature = "std")]
mod threads;
