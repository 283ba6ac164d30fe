#![cfg_attr(feature = "runtime", doc = include_str!("../README.md"))]
#![cfg_attr(
    not(feature = "runtime"),
    doc = "The RESP2 and RESP3 codec, without I/O."
)]
#![cfg_attr(not(feature = "runtime"), no_std)]
#![forbid(unsafe_code)]

extern crate alloc;

mod blob;
pub mod codec;
mod command;
mod convert;
mod error;
mod named;
#[cfg(feature = "runtime")]
mod runtime;
mod slot;
#[cfg(feature = "runtime")]
mod spec;
#[cfg(feature = "runtime")]
mod table;
mod value;

pub use blob::Blob;
pub use codec::Limits;
pub use command::{Arg, Command};
pub use error::{ConvertError, RespError, ServerError};
#[cfg(feature = "runtime")]
pub use runtime::*;
pub use slot::{hash_tag, slot};
pub use value::{FromValue, Value};
