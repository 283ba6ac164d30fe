//! The codec, the client against real and mock servers, and the server.

mod codec;
mod limits;
#[cfg(feature = "runtime")]
#[path = "."]
mod runtime {
    mod classification;
    mod cluster;
    mod commands;
    mod fan_out;
    mod faults;
    mod fixed_limits;
    mod sentinel;
    mod server;
    mod subscriptions;
    mod support;
}
