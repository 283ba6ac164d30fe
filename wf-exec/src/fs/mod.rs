//! Asynchronous file operations, which never block a poller on disk I/O.
//!
//! They own their buffers, can be awaited on any thread and inherit the caller's deadline. An
//! operation that is cancelled or times out before it starts never runs. One that has started runs
//! to completion, and its buffers and descriptor stay alive until then. Later operations on the
//! same [`File`] or path wait for a cancelled write.
//!
//! ```
//! use wf_exec::fs::{self, File};
//!
//! # let directory = tempfile::tempdir()?;
//! # let path = directory.path().join("log");
//! # wf_poller::block_on(async {
//! let file = File::create(&path).await?;
//! file.write_at(0, "hello, world").await?;
//! file.sync_data().await?;
//! assert_eq!(fs::read_at(&path, 7, 100).await?, b"world");
//! # Ok::<(), wf_poller::Error>(()) })??;
//! # Ok::<(), wf_poller::Error>(())
//! ```

mod backend;
mod cancelled_writes;
mod error;
mod file;
mod read_all;
mod ring;
mod root;

use std::fs::Metadata;
use std::path::Path;

use bytes::Bytes;
use wf_poller::Result;

use backend::{run_on_path, run_on_thread};
use cancelled_writes::FileId;
pub use error::FileError;
pub use file::File;
pub use read_all::read;
pub use root::{Entry, Root};
pub use wf_sys::OpenMode;

/// Creates or replaces a file. It is not synced, and concurrent readers may see a partial write.
pub async fn write(path: impl AsRef<Path>, contents: impl Into<Bytes>) -> Result<()> {
    let (path, contents) = (path.as_ref(), contents.into());
    let path_buf = path.to_owned();
    let write = cancelled_writes::run_write(FileId::from_path(path), |token| {
        run_on_thread(move || {
            let _token = token;
            Ok(std::fs::write(path_buf, contents)?)
        })
    });
    write
        .await
        .map_err(|cause| FileError::wrap("write", Some(path), cause))
}

/// Returns the size, timestamps and type of `path`, following symbolic links.
pub async fn metadata(path: impl AsRef<Path>) -> Result<Metadata> {
    run_on_path("stat", path, |path| Ok(path.metadata()?)).await
}

/// Opens `path` for one [`File::read_at`].
pub async fn read_at(path: impl AsRef<Path>, offset: u64, len: usize) -> Result<Vec<u8>> {
    File::open(path).await?.read_at(offset, len).await
}

/// Opens `path` for one [`File::write_at`], and closes it. The file is created if it is missing,
/// and is not truncated.
pub async fn write_at(path: impl AsRef<Path>, offset: u64, data: impl Into<Bytes>) -> Result<()> {
    let file = File::open_with(path, OpenMode::Write).await?;
    file.write_at(offset, data).await?;
    file.close().await
}

/// Opens `path` for one [`File::sync_all`]. Syncing a directory makes its entries durable.
pub async fn sync_all(path: impl AsRef<Path>) -> Result<()> {
    File::open(path).await?.sync_all().await
}

/// Opens `path` for one [`File::sync_data`].
pub async fn sync_data(path: impl AsRef<Path>) -> Result<()> {
    File::open(path).await?.sync_data().await
}
