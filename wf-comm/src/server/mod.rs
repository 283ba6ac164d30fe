//! A server for any protocol.
//!
//! One task accepts connections and assigns each to the least-loaded poller for its lifetime.
//! Handlers run on that poller too, so their futures need not be `Send`. Implement
//! [`ServerProtocol`] for full control, or [`Codec`](crate::framed::Codec) for a message protocol.

mod accept;
mod builder;
mod closing;
mod connection;
mod control;
mod datagram;
mod driver;
mod handlers;
mod in_flight;
mod listen;
#[cfg(all(test, wf_loom))]
mod loom_shutdown;
mod protocol;
mod service;
mod settings;
mod shard;
mod shared;
mod signals;
pub(crate) mod snapshot;
mod task;
mod telemetry;
mod timeouts;
mod worker;

pub use builder::Server;
pub use connection::Connection;
pub use control::{Control, Running};
pub use listen::Listen;
pub use protocol::{Next, Respond, ServerContext, ServerProtocol, ServerSession};
pub use settings::ServerSettings;
pub use signals::termination;
