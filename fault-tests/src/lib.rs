#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod backend;
mod client;
pub mod execution_log;
mod payload;
pub mod scenarios;
mod servers;

pub use backend::{Backend, BackendKind};
pub use client::{ClientConfig, ScenarioClient};
pub use payload::Payload;
pub use scenarios::Scenario;
pub use servers::{LARGE_RESPONSE_BYTES, PEM_VARIABLE, get_pem};
