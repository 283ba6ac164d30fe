//! An open file. All I/O is positional, so any number of tasks can share it.

use std::cell::Cell;
use std::ffi::CString;
use std::fs::Metadata;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use wf_poller::{Error, ErrorKind, Handle, Poller, Result, yield_now};
use wf_sys::{AsFd, BorrowedFd, FileOp, OpenMode, OwnedFd};

use super::FileError;
use super::backend::{Backend, execute, execute_write, run_on_thread};
use super::cancelled_writes::{self, FileId};
use crate::expiry::is_deadline_expired;

/// Up to this size, copying from the page cache inline is faster than dispatching the read.
pub(super) const MAX_CACHED_READ_BYTES: usize = 256 * 1024;
/// The number of bytes that a thread reads inline before it yields to other tasks.
const MAX_BYTES_PER_YIELD: usize = 512 * 1024;
/// The cost of one system call, expressed in bytes copied.
const SYSCALL_COST_BYTES: usize = 4096;

/// An open file. Clones share one descriptor, which is closed once all clones and their operations
/// are dropped. A `close` that could block never runs on a poller.
#[derive(Clone, Debug)]
pub struct File(Arc<Descriptor>);

#[derive(Debug)]
struct Descriptor {
    /// `None` only during `drop`.
    file: Option<std::fs::File>,
    path: Option<PathBuf>,
    uses_page_cache: bool,
    closes_inline: bool,
}

impl File {
    /// Opens a file for reading.
    pub async fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(path, OpenMode::Read).await
    }

    /// Creates or truncates a file, for reading and writing.
    pub async fn create(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(path, OpenMode::Create).await
    }

    /// Opens a file in `mode`. For other flags, open it in [`blocking`](crate::blocking) and
    /// convert it with `From`.
    pub async fn open_with(path: impl AsRef<Path>, mode: OpenMode) -> Result<Self> {
        let path_buf = path.as_ref().to_owned();
        let wrap_error = |cause| FileError::wrap("open", Some(&path_buf), cause);
        let path = CString::new(path_buf.as_os_str().as_encoded_bytes()).map_err(|_| {
            wrap_error(Error::new(
                ErrorKind::InvalidInput,
                "the path contains a NUL byte",
            ))
        })?;
        let op = FileOp::Open {
            path,
            mode,
            opened: None,
        };
        let id = FileId::from_path(&path_buf);
        // An open that creates or truncates the file is a write.
        let result = if matches!(mode, OpenMode::Read | OpenMode::Update) {
            execute(id, op).await
        } else {
            execute_write(id, op).await
        };
        let FileOp::Open {
            opened: Some(opened),
            ..
        } = result.map_err(wrap_error)?
        else {
            unreachable!("a successful FileOp::Open sets `opened`");
        };
        let (file, path) = (Some(opened.into()), Some(path_buf));
        Ok(Self(Arc::new(Descriptor {
            file,
            path,
            uses_page_cache: true,
            closes_inline: false,
        })))
    }

    pub(super) fn from_root_entry(file: std::fs::File, closes_inline: bool) -> Self {
        Self(Arc::new(Descriptor {
            file: Some(file),
            path: None,
            uses_page_cache: true,
            closes_inline,
        }))
    }

    /// Returns whether `len` bytes from `offset` are known to be in the page cache.
    #[doc(hidden)]
    pub fn is_cached(&self, offset: u64, len: usize) -> bool {
        wf_sys::is_cached(self, offset, len)
    }

    /// Reads `len` bytes from `offset`, or fewer at EOF.
    pub async fn read_at(&self, offset: u64, len: usize) -> Result<Vec<u8>> {
        let buffer = allocate_buffer(len).map_err(|cause| self.wrap_error("read", cause))?;
        self.read_into_at(offset, buffer).await
    }

    /// Appends to `buffer` from `offset`, until its capacity or EOF is reached.
    pub async fn read_into_at(&self, offset: u64, buffer: Vec<u8>) -> Result<Vec<u8>> {
        Ok(self.read_vectored_at(offset, vec![buffer]).await?.remove(0))
    }

    /// [`read_into_at`](Self::read_into_at) for each of `buffers` in order.
    pub async fn read_vectored_at(
        &self,
        offset: u64,
        buffers: Vec<Vec<u8>>,
    ) -> Result<Vec<Vec<u8>>> {
        let file = self.0.clone();
        let mut op = FileOp::Read {
            file,
            offset,
            buffers,
        };
        let len = op.remaining();
        let may_read_inline = self.0.uses_page_cache
            && len <= MAX_CACHED_READ_BYTES
            && !is_deadline_expired()
            && !cancelled_writes::is_pending(self.get_id());
        if may_read_inline && wf_sys::read_cached(&mut op) {
            yield_after_cached_read(len).await;
        } else {
            op = self.execute("read", op).await?;
        }
        let FileOp::Read { buffers, .. } = op else {
            unreachable!("a FileOp never changes its variant");
        };
        Ok(buffers)
    }

    /// Writes all of `data` at `offset`. After an error, any part of it may have been written.
    pub async fn write_at(&self, offset: u64, data: impl Into<Bytes>) -> Result<()> {
        self.write_vectored_at(offset, [data]).await
    }

    /// [`write_at`](Self::write_at) for each of `buffers` in order.
    pub async fn write_vectored_at(
        &self,
        offset: u64,
        buffers: impl IntoIterator<Item: Into<Bytes>>,
    ) -> Result<()> {
        let (file, buffers) = (
            self.0.clone(),
            buffers.into_iter().map(Into::into).collect(),
        );
        let op = FileOp::Write {
            file,
            offset,
            buffers,
        };
        let result = execute_write(self.get_id(), op).await;
        result
            .map(drop)
            .map_err(|cause| self.wrap_error("write", cause))
    }

    /// Flushes the contents and metadata to the device, as `fsync` does.
    pub async fn sync_all(&self) -> Result<()> {
        self.sync(false).await
    }

    /// Flushes the contents, and the metadata needed to read them, as `fdatasync` does.
    pub async fn sync_data(&self) -> Result<()> {
        self.sync(true).await
    }

    /// Returns the file's size, timestamps and type.
    pub async fn metadata(&self) -> Result<Metadata> {
        self.wait_for_cancelled_writes("stat").await?;
        let shared = self.0.clone();
        let result = run_on_thread(move || Ok(shared.get_file().metadata()?)).await;
        result.map_err(|cause| self.wrap_error("stat", cause))
    }

    /// Drops this handle. If it is the last reference to the descriptor, waits until that is
    /// closed. Only a sync reports write-back errors.
    pub async fn close(self) -> Result<()> {
        self.wait_for_cancelled_writes("close").await?;
        let Some(mut descriptor) = Arc::into_inner(self.0) else {
            return Ok(());
        };
        let path = descriptor.path.take();
        let result = run_on_thread(move || {
            drop(descriptor);
            Ok(())
        });
        result
            .await
            .map_err(|cause| FileError::wrap("close", path.as_deref(), cause))
    }

    async fn sync(&self, data_only: bool) -> Result<()> {
        let file = self.0.clone();
        self.execute("sync", FileOp::Sync { file, data_only })
            .await
            .map(drop)
    }

    async fn execute(&self, operation: &'static str, op: FileOp) -> Result<FileOp> {
        execute(self.get_id(), op)
            .await
            .map_err(|cause| self.wrap_error(operation, cause))
    }

    async fn wait_for_cancelled_writes(&self, operation: &'static str) -> Result<()> {
        let result = cancelled_writes::wait_for_completion(self.get_id()).await;
        result.map_err(|cause| self.wrap_error(operation, cause))
    }

    fn get_id(&self) -> FileId<'_> {
        FileId {
            descriptor: Some(self.as_fd().as_raw_fd()),
            path: self.0.path.as_deref(),
        }
    }

    fn wrap_error(&self, operation: &'static str, cause: Error) -> Error {
        FileError::wrap(operation, self.0.path.as_deref(), cause)
    }
}

pub(super) fn allocate_buffer(len: usize) -> Result<Vec<u8>> {
    let mut buffer = Vec::new();
    match buffer.try_reserve_exact(len) {
        Ok(()) => Ok(buffer),
        Err(_) => Err(Error::new(
            ErrorKind::TooLarge,
            format!("could not allocate a buffer of {len} bytes"),
        )),
    }
}

/// Yields once per `MAX_BYTES_PER_YIELD` bytes. Cached reads never return `Pending`, so a loop of
/// them would otherwise starve the poller's other tasks.
pub(super) async fn yield_after_cached_read(len: usize) {
    thread_local!(static BYTES_SINCE_YIELD: Cell<usize> = const { Cell::new(0) });
    let total = BYTES_SINCE_YIELD.get() + len + SYSCALL_COST_BYTES;
    BYTES_SINCE_YIELD.set(total % MAX_BYTES_PER_YIELD);
    if total >= MAX_BYTES_PER_YIELD {
        yield_now().await;
    }
}

impl From<std::fs::File> for File {
    fn from(file: std::fs::File) -> Self {
        let uses_page_cache = wf_sys::uses_page_cache(&file);
        Self(Arc::new(Descriptor {
            file: Some(file),
            path: None,
            uses_page_cache,
            closes_inline: false,
        }))
    }
}

impl From<OwnedFd> for File {
    fn from(descriptor: OwnedFd) -> Self {
        std::fs::File::from(descriptor).into()
    }
}

impl AsFd for File {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Descriptor {
    fn get_file(&self) -> &std::fs::File {
        self.file.as_ref().expect("`file` is taken only in drop")
    }
}

impl AsFd for Descriptor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.get_file().as_fd()
    }
}

impl Drop for Descriptor {
    /// Closes on a file thread, because the last `close` may flush the file or free its blocks.
    fn drop(&mut self) {
        if !self.closes_inline && Poller::current().is_some() {
            let file = self.file.take();
            Handle::with_current(|runtime| {
                Backend::for_runtime(runtime).spawn_detached(|| drop(file))
            });
        }
    }
}
