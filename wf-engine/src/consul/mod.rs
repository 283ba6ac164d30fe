//! A Consul client that registers, deregisters, lists and watches services. A watch can serve as an
//! upstream's discovery source.
//!
//! The ACL token is sent only in a header, and redirects are not followed.
//!
//! ```no_run
//! use wf::consul::{Check, Client, Service};
//! use wf::{Task, upstream::Upstream};
//!
//! let consul = Client::new("127.0.0.1:8500")?;
//! let service = Service::new("ads", "127.0.0.1", 8001).check(Check::tcp("127.0.0.1:8001"));
//! consul.register(&service).wait()?;
//! Upstream::builder("ads").discover(consul.watch("ads")).register()?;
//! # Ok::<(), wf::Error>(())
//! ```

mod api;
mod client;
mod error;
mod instance;
mod service;
mod watch;

pub use client::Client;
pub use error::ConsulError;
pub use instance::{CheckReport, Health, Instance};
pub use service::{Check, Service};
pub use watch::{Query, Watch};
