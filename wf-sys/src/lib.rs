#![doc = include_str!("../README.md")]
#![no_std]

extern crate alloc;
#[cfg(feature = "std")]
extern crate std;

// Selects the platform backend. Both directories export the same names.
#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(not(target_os = "linux"), path = "bsd/mod.rs")]
mod os;
#[cfg(not(any(target_os = "linux", target_os = "macos", target_os = "freebsd")))]
compile_error!("wf supports only Linux, macOS and FreeBSD");

mod address;
mod control_layout;
mod datagram;
#[cfg(feature = "file")]
mod directory;
mod errno;
#[cfg(feature = "file")]
mod file;
#[cfg(feature = "std")]
mod inherited;
mod io_limits;
mod latency;
#[cfg(feature = "file")]
mod open_flags;
mod process;
mod ready;
mod selector;
mod socket;

pub use address::{Address, DatagramSource};
#[cfg(feature = "file")]
pub use directory::Directory;
#[cfg(feature = "file")]
pub use file::{FileOp, OpenMode, SharedFd};
pub use latency::Latency;
#[cfg(feature = "file")]
pub use os::{
    local_files::LocalFiles,
    page_cache::{is_cached, read_cached, uses_page_cache},
    ring::{HAS_RING, Ring},
};
pub use process::{
    monotonic_nanos, raise_descriptor_limit, raise_malloc_trim_threshold, set_thread_latency,
};
pub use ready::{Event, Ready};
pub use rustix::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
pub use rustix::io::{Errno, IoSlice, Result};
pub use selector::{Events, Selector};
pub use socket::{Socket, Transport};

use errno::check_libc_result;
