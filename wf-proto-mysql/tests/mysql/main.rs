//! The MySQL codec, client and server, through their public interface.

mod codec;
mod conversions;
mod isolation;
mod legacy_servers;
mod limits;
mod logins;
mod mock_servers;
mod queries;
mod server;
mod sessions;
mod support;
mod transactions;
mod types;
mod urls;
