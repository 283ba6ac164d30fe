//! Tests of the communicator through its public API.

mod support;

mod client_isolation;
mod close_message;
mod custom_protocol;
mod early_response;
mod framed;
mod limits;
mod pool;
mod retry;
mod server;
mod shutdown;
mod timeouts;
mod tls;
mod transports;
