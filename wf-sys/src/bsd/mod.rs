//! The backend for macOS and FreeBSD. `system` holds the code that differs between the two.

#[cfg(feature = "file")]
pub(crate) mod beneath;
#[cfg(feature = "file")]
pub(crate) mod local_files;
#[cfg(feature = "file")]
pub(crate) mod page_cache;
pub(crate) mod queue;
#[cfg(feature = "file")]
#[path = "../no_ring.rs"]
pub(crate) mod ring;
pub(crate) mod socket;
#[cfg_attr(target_os = "macos", path = "macos.rs")]
#[cfg_attr(not(target_os = "macos"), path = "freebsd.rs")]
mod system;

#[cfg(feature = "file")]
pub(crate) use system::{sync_all, sync_data};

/// A no-op: neither system has a per-thread time slice. Thread priorities are no substitute,
/// because they change the thread's CPU share.
pub(crate) fn set_thread_latency(_: crate::Latency) -> crate::Result<()> {
    Ok(())
}
