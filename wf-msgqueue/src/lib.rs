#![doc = include_str!("../README.md")]
#![no_std]
#![deny(unsafe_code)]

extern crate alloc;
#[cfg(feature = "std")]
extern crate std;

#[cfg(feature = "std")]
mod blocking;
mod error;
#[allow(unsafe_code)]
mod lock;
#[cfg(all(test, wf_loom))]
mod loom_queue;
mod queue;
mod sync;
mod waiters;

pub use error::{GetError, PutError};
pub use queue::MsgQueue;
