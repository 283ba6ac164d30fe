//! The flags for opening a file or a directory that is only read.

use rustix::fs::OFlags;

/// Without `O_NONBLOCK`, opening a FIFO would block until it has a writer.
pub(crate) const READ_FLAGS: OFlags = OFlags::RDONLY
    .union(OFlags::CLOEXEC)
    .union(OFlags::NOCTTY)
    .union(OFlags::NONBLOCK);
pub(crate) const DIRECTORY_FLAGS: OFlags =
    SEARCH_FLAGS.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

/// Opens a directory only for path lookups.
#[cfg(target_os = "linux")]
const SEARCH_FLAGS: OFlags = OFlags::PATH;
/// macOS has no `O_PATH`, so a directory must be readable as well as searchable.
#[cfg(not(target_os = "linux"))]
const SEARCH_FLAGS: OFlags = OFlags::RDONLY;
