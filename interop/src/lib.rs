//! Code shared by the tokio interoperability tests and examples.

pub mod grpc;

#[cfg(doctest)]
#[doc = include_str!("../../docs/tokio.md")]
mod manual {}
