#![doc = include_str!("../README.md")]

#[cfg(feature = "consul")]
pub mod consul;
#[cfg(feature = "gateway")]
pub mod gateway;
pub mod observe;
#[cfg(feature = "toml")]
pub mod settings;
#[cfg(feature = "tokio")]
pub mod tokio;

pub use wf_exec::{
    ComputePool, ExecSettings, Go, HandlerPool, JobError, algorithm, blocking, fs, go,
};
pub use wf_poller::{
    AbortOnDrop, Builder as RuntimeBuilder, Context, Error, ErrorKind, Handle, Instant, JoinHandle,
    Result, Runtime, RuntimeError, RuntimeSettings, Sleep, block_on, sleep, sleep_until, spawn,
    yield_now,
};
pub use wf_task::{
    BoxTask, CancelHandle, FlowError, Graph, Node, Parallel, Plan, Series, Task, control, flow,
    hedge, lazy, ms, parallel, repeat, retry, trace,
};
pub use wf_uri as uri;

/// The deadline that a task inherits. [`Task::deadline`] sets one.
pub mod deadline {
    pub use wf_poller::deadline::current;

    /// Returns the time until the deadline, if there is one. Pass it to another library's
    /// timeout, such as gRPC's timeout or SQL's `statement_timeout`.
    pub fn remaining() -> Option<std::time::Duration> {
        current().map(|deadline| deadline - crate::Instant::now())
    }
}

/// The most commonly used items: `use wf::prelude::*;`.
///
/// Protocol types are excluded, because each protocol has its own `Client`, `Server` and `Request`.
pub mod prelude {
    pub use crate::{Context, Error, ErrorKind, Graph, Parallel, Result, Series, Task};
    pub use crate::{blocking, go, hedge, ms, parallel, retry, sleep};
    #[cfg(feature = "http")]
    pub use wf_proto_http::IntoResponse;
    #[cfg(feature = "json")]
    pub use wf_proto_http::Json;
}

#[cfg(feature = "comm")]
pub use wf_comm::{self as comm, Bytes, ClientSettings, ServerSettings, tls};
#[cfg(feature = "comm")]
pub use wf_dns as dns;
#[cfg(feature = "http")]
pub use wf_proto_http as http;
#[cfg(feature = "kafka")]
pub use wf_proto_kafka as kafka;
#[cfg(feature = "mysql")]
pub use wf_proto_mysql as mysql;
#[cfg(feature = "redis")]
pub use wf_proto_redis as redis;
#[cfg(feature = "comm")]
pub use wf_upstream as upstream;
