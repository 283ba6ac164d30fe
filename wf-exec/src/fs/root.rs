//! A directory that untrusted paths cannot escape.

use std::fs::Metadata;
use std::path::Path;
use std::sync::Arc;

use wf_poller::Result;
use wf_sys::Directory;

use super::backend::run_on_thread;
use super::{File, FileError};

/// Closing a larger file that has been unlinked frees too many blocks to run on a poller.
const MAX_INLINE_CLOSE_BYTES: u64 = 4 << 20;

/// An open directory, under which files are opened by relative paths. It refers to the same inode
/// even if its path is later renamed or replaced.
#[derive(Clone, Debug)]
pub struct Root {
    directory: Arc<Directory>,
    /// Absolute, so that a change of working directory does not affect it.
    path: Arc<Path>,
}

impl Root {
    /// Opens the directory at `path`. This blocks, so do it at startup.
    pub fn new(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let opened = Directory::open(path);
        let directory =
            opened.map_err(|errno| FileError::wrap("open", Some(path), errno.into()))?;
        Ok(Self {
            directory: Arc::new(directory),
            path: std::path::absolute(path)?.into(),
        })
    }

    /// Opens the directory that the original path currently resolves to, on a file thread.
    pub async fn reopen(&self) -> Result<Self> {
        let path = self.path.clone();
        run_on_thread(move || Self::new(path)).await
    }

    /// Opens `path` for reading and reads its metadata. It may have any file type. No `..`
    /// component or symbolic link can escape the root, and an absolute link is never followed.
    /// Without `openat2`, no link is followed.
    pub async fn open(&self, path: &str) -> Result<Entry> {
        let entry = match self.directory.open_cached(path) {
            Some(opened) => Entry::new(opened, true),
            None => {
                let (directory, path) = (self.directory.clone(), path.to_owned());
                run_on_thread(move || Entry::new(directory.open_beneath(&path), false)).await
            }
        };
        entry.map_err(|cause| FileError::wrap("open", Some(path.as_ref()), cause))
    }
}

/// Clones are equal.
impl PartialEq for Root {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.directory, &other.directory)
    }
}

impl Eq for Root {}

/// The result of [`Root::open`].
#[derive(Debug)]
pub struct Entry {
    /// The open file.
    pub file: File,
    /// The file's metadata at the time it was opened.
    pub metadata: Metadata,
    is_local: bool,
}

impl Entry {
    fn new(opened: wf_sys::Result<std::fs::File>, is_cached: bool) -> Result<Self> {
        let file = opened?;
        let metadata = file.metadata()?;
        let is_local = is_cached && metadata.len() <= MAX_INLINE_CLOSE_BYTES;
        let file = File::from_root_entry(file, is_local);
        Ok(Self {
            file,
            metadata,
            is_local,
        })
    }

    /// Returns whether `fstat` and `close` cannot block: the file has at most 4 MiB, is on a local
    /// file system, and was opened from the dentry cache.
    #[doc(hidden)]
    pub fn is_local(&self) -> bool {
        self.is_local
    }

    /// Returns whether the file [`is_local`](Self::is_local), and has not been written, renamed or
    /// unlinked since it was opened. A second change within the file system's timestamp granularity
    /// may go undetected.
    #[doc(hidden)]
    pub fn is_unchanged(&self) -> bool {
        self.is_local && Directory::is_unchanged(&self.file, &self.metadata)
    }
}
