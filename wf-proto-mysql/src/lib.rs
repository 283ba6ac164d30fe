#![cfg_attr(feature = "runtime", doc = include_str!("../README.md"))]
#![cfg_attr(not(feature = "runtime"), doc = "The MySQL protocol, without I/O.")]
#![cfg_attr(not(feature = "runtime"), no_std)]
#![forbid(unsafe_code)]

extern crate alloc;

pub mod codec;
mod data;
mod error;
#[cfg(feature = "runtime")]
mod runtime;
mod wire;

pub use data::*;
pub use error::{LoginError, ProtocolError, ServerError, ValueError};
#[cfg(feature = "runtime")]
pub use runtime::*;
