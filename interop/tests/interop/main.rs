//! Interoperability tests with other Rust libraries, and tests of the Cargo features that depend on
//! them.

mod bridge;
mod differential;
mod inside_tokio;
mod multipart;
mod postgres;
mod tower;
