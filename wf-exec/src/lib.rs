#![doc = include_str!("../README.md")]
#![deny(unsafe_code)]

pub mod algorithm;
mod compute;
mod compute_pool;
mod error;
mod expiry;
pub mod fs;
mod handler;
mod handler_pool;
mod job;
mod job_future;
mod job_queue;
#[cfg(all(test, wf_loom))]
mod loom_handlers;
mod settings;
mod sync;
mod telemetry;

pub use compute_pool::{ComputePool, go};
pub use error::JobError;
pub use handler_pool::{HandlerPool, blocking};
pub use job_future::Go;
pub use settings::ExecSettings;
