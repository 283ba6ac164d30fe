//! The Linux backend.

#[cfg(feature = "file")]
pub(crate) mod beneath;
#[cfg(feature = "file")]
pub(crate) mod local_files;
#[cfg(feature = "file")]
pub(crate) mod page_cache;
pub(crate) mod queue;
#[cfg(feature = "file")]
#[cfg_attr(
    not(any(
        target_arch = "x86_64",
        target_arch = "aarch64",
        target_arch = "riscv64",
        target_arch = "loongarch64",
        target_arch = "powerpc64"
    )),
    path = "../no_ring.rs"
)]
pub(crate) mod ring;
mod sched;
mod seccomp;
pub(crate) mod socket;

#[cfg(feature = "file")]
pub(crate) use rustix::fs::{fdatasync as sync_data, fsync as sync_all};
pub(crate) use sched::set_thread_latency;
