#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod channel;
pub mod client;
mod error;
pub mod framed;
mod input;
#[cfg(all(test, wf_loom))]
mod loom_stream;
pub mod names;
pub mod observe;
mod output;
pub mod server;
pub mod stream;
mod target;
pub mod tls;
pub mod tlv;
mod wire;

pub use bytes::Bytes;
pub use client::{Client, ClientSettings};
pub use error::{CommError, Delivery, Fault, Phase};
pub use input::Input;
pub use output::Output;
pub use server::{Connection, Listen, Running, Server, ServerSettings};
pub use target::{Endpoint, ProxyConfig, Target, Transport};
pub use wf_poller::{Error, ErrorKind, Result};
pub use wf_sys::Address;
pub use wire::{Activity, Wire};
