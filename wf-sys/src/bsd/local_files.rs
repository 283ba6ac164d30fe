//! Stub: macOS and FreeBSD have no non-blocking `open`.

use std::fs::{File, Metadata};
use std::path::Path;

/// The file systems that can open a file without blocking. It is always empty on this system.
#[derive(Debug, Default)]
pub struct LocalFiles(());

impl LocalFiles {
    /// Records the file system of a file. It is a no-op on this system.
    pub fn record_file_system(&self, _file: &File, _metadata: &Metadata) {}

    /// Opens a file without blocking. It always returns `None` on this system.
    pub fn open_cached(&self, _path: &Path, _max_size: u64) -> Option<(File, u64)> {
        None
    }
}
