#![cfg_attr(feature = "runtime", doc = include_str!("../README.md"))]
#![cfg_attr(
    not(feature = "runtime"),
    doc = "The HTTP/1.0 and 1.1 codec, without I/O."
)]
#![cfg_attr(not(feature = "std"), no_std)]
#![deny(unsafe_code)]

extern crate alloc;
#[cfg(all(test, not(feature = "std")))]
extern crate std;

pub mod codec;
mod error;
mod head;
mod headers;
mod limits;
mod method;
#[cfg(feature = "runtime")]
mod runtime;
mod scan;
mod status;
mod syntax;
mod target;

pub use error::HttpError;
pub use head::{RequestHead, ResponseHead, Version};
pub use headers::Headers;
pub use limits::Limits;
pub use method::Method;
#[cfg(feature = "runtime")]
pub use runtime::*;
pub use status::Status;
