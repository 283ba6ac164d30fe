//! Inputs and operations that a topic's binary shares with its criterion benchmark.

#[cfg(any(feature = "dns", feature = "workloads"))]
pub mod dns;
#[cfg(any(feature = "flows", feature = "workloads"))]
pub mod flows;
#[cfg(any(feature = "http-codec", feature = "workloads"))]
pub mod http_codec;
#[cfg(feature = "kernel")]
pub mod queues;
#[cfg(any(feature = "redis", feature = "workloads"))]
pub mod redis;
#[cfg(feature = "kernel")]
pub mod timers;
#[cfg(any(feature = "upstream", feature = "workloads"))]
pub mod upstream;
#[cfg(any(feature = "uri", feature = "workloads"))]
pub mod uri;
