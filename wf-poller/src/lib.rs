#![doc = include_str!("../README.md")]
#![deny(unsafe_code)]

mod async_fd;
mod backoff;
mod blocking;
mod clock;
mod convert;
pub mod deadline;
mod error;
mod event_loop;
mod extension;
mod inbox;
mod join;
mod latch;
mod local;
#[cfg(all(test, wf_loom))]
mod loom_models;
pub mod observe;
mod poller;
pub mod raw;
mod run_queue;
mod runtime;
pub mod settings;
mod shutdown_guard;
mod sleep;
mod spawn;
mod wait_list;
mod waker;
mod watchdog;

pub use blocking::block_on;
pub use clock::Instant;
pub use convert::Context;
pub use error::{Error, ErrorKind, Result, RuntimeError};
pub use join::{AbortOnDrop, JoinHandle};
pub use poller::Poller;
pub use runtime::{Builder, Entered, Handle, Runtime};
pub use settings::RuntimeSettings;
pub use sleep::{Sleep, sleep, sleep_until};
pub use spawn::{spawn, yield_now};
