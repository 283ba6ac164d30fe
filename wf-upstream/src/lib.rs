#![cfg_attr(feature = "runtime", doc = include_str!("../README.md"))]
#![cfg_attr(not(feature = "runtime"), doc = "Load-balancing policies.", no_std)]
#![forbid(unsafe_code)]

extern crate alloc;

mod error;
mod member;
#[cfg(feature = "runtime")]
mod overrides;
pub mod policy;
#[cfg(feature = "runtime")]
mod runtime;

pub use error::UpstreamError;
pub use member::Member;
pub use policy::Policy;
#[cfg(feature = "runtime")]
pub use runtime::*;
