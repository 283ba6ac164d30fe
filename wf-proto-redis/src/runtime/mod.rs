//! The client and the server, built on wf-comm's public interface.
//!
//! The client's modules import only from the rows below their own:
//!
//! | Modules | Responsibility |
//! |---|---|
//! | `client`; `scan`, `subscription`; `connection`, `subscription_task` | The public interface |
//! | `router`; `catalog`, `fan_out`, `servers` | Classifies commands and distributes them |
//! | `backend`; `node_call`, `redirect` | Sends a batch to the server of its key |
//! | `topology`; `sentinel`; `discovery`; `slot_map` | Tracks which server that is |
//! | `batch`, `protocol`; `session`; `handshake`, `request`; `sink` | One connection |

mod backend;
mod batch;
mod call;
mod catalog;
mod client;
mod command_info;
mod connection;
mod discovery;
mod error;
mod fan_out;
mod fields;
mod handshake;
mod io;
mod merge;
mod node_call;
mod protocol;
mod redirect;
mod request;
mod router;
mod scan;
mod script;
mod sentinel;
mod server;
mod servers;
mod session;
mod sink;
mod slot_map;
mod subscription;
mod subscription_task;
#[cfg(test)]
mod table_tests;
mod telemetry;
mod topic;
mod topology;
mod url;
#[cfg(test)]
mod url_tests;

pub use call::Call;
pub use client::{Client, ClientOptions};
pub use connection::Connection;
pub use error::ClientError;
pub use scan::Scan;
pub use script::Script;
pub use server::{Redis, Request, Server};
pub use servers::Servers;
pub use sink::{Event, Message};
pub use subscription::{Subscription, Topics};
