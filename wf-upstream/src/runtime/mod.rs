//! Upstreams as a client's name service.

mod address_breakers;
mod breaker;
mod budget;
mod builder;
mod check;
mod clock;
mod config;
mod discover;
mod discovery_state;
mod dns;
mod endpoint;
mod health;
mod local_upstream;
mod member_list;
mod member_state;
mod metrics;
mod names;
#[cfg(feature = "serde")]
mod serde_impl;
mod settings;
mod upstream;

pub use budget::RetryBudget;
pub use builder::Builder;
pub use check::Check;
pub use discover::Discover;
pub use dns::Dns;
pub use names::{Names, names};
pub use settings::{DnsRecords, UpstreamSettings};
pub use upstream::{State, Status, Upstream};

/// The atomics that loom replaces.
mod sync {
    #[cfg(wf_loom)]
    pub(super) use loom::sync::atomic::AtomicU64;
    #[cfg(not(wf_loom))]
    pub(super) use std::sync::atomic::AtomicU64;
}
