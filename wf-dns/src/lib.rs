#![cfg_attr(feature = "runtime", doc = include_str!("../README.md"))]
#![cfg_attr(
    not(feature = "runtime"),
    doc = "The DNS codec and the state machines of a lookup, without I/O."
)]
#![cfg_attr(not(feature = "runtime"), no_std)]
#![forbid(unsafe_code)]

extern crate alloc;

mod codec;
mod codes;
mod error;
mod hosts;
mod message;
mod name;
mod name_server;
mod record;
mod resolv_conf;
#[cfg(feature = "runtime")]
mod runtime;
pub mod search;
mod text_error;

pub use codes::{Class, Opcode, Rcode, Type};
pub use error::DnsError;
pub use hosts::Hosts;
pub use message::{Edns, Flags, Message, Question};
pub use name::Name;
pub use name_server::{NameServer, Transport};
pub use record::{Data, Mx, Record, Soa, Srv, Txt};
pub use resolv_conf::ResolvConf;
#[cfg(feature = "runtime")]
pub use runtime::*;
pub use text_error::TextError;
