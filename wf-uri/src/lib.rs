#![doc = include_str!("../README.md")]
#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod class;
mod error;
mod normalize;
mod parse;
pub mod path;
pub mod percent;
pub mod query;
mod repair;
mod uri;
mod url;

pub use error::{Component, ErrorKind, UriError};
pub use uri::{Host, Uri};
pub use url::Url;
