//! The client and the server, on the communicator's public interface.

mod client;
mod error;
mod observe;
mod rows;
mod server;

pub use client::{Client, ClientOptions, Connection, Fetch, Query, Transaction};
pub use error::ClientError;
pub use rows::{Decoded, RowStream};
pub use server::{Login, MySql, Reply, Request, Server};

pub use crate::codec::{Credentials, LoginPath, ServerInfo};

/// The size limit of a packet before the login has completed, on either side.
const MAX_LOGIN_PACKET: usize = 128 << 10;
