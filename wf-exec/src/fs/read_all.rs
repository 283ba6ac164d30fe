//! Reading an entire file: inline from the page cache if possible, and otherwise on a file thread.

use std::io::Read;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use wf_poller::{Error, ErrorKind, Handle, Result, observe};
use wf_sys::{FileOp, LocalFiles};

use super::backend::{Backend, run_on_path};
use super::cancelled_writes::{self, FileId};
use super::file::{MAX_CACHED_READ_BYTES, allocate_buffer, yield_after_cached_read};
use crate::expiry::is_deadline_expired;
use crate::telemetry::{FILE_POOL, JobTelemetry};

static LOCAL_FILES: LazyLock<LocalFiles> = LazyLock::new(LocalFiles::default);

/// Reads an entire file of at most [`max_file_bytes`](crate::ExecSettings::max_file_bytes).
pub async fn read(path: impl AsRef<Path>) -> Result<Vec<u8>> {
    let limit = Handle::with_current(|runtime| Backend::for_runtime(runtime).max_file_bytes);
    if !is_deadline_expired()
        && !cancelled_writes::is_pending(FileId::from_path(path.as_ref()))
        && let Some(contents) = read_cached(path.as_ref(), limit.min(MAX_CACHED_READ_BYTES as u64))
    {
        yield_after_cached_read(contents.len()).await;
        return Ok(contents);
    }
    run_on_path("read", path, move |path| read_blocking(&path, limit)).await
}

/// Returns `None` on any error, which [`read_blocking`] then reports.
fn read_cached(path: &Path, max_size: u64) -> Option<Vec<u8>> {
    let (file, size) = LOCAL_FILES.open_cached(path, max_size)?;
    // The extra byte detects a file that has grown since `statx`.
    let buffers = vec![Vec::with_capacity(size as usize + 1)];
    let (file, offset) = (Arc::new(file), 0);
    let mut op = FileOp::Read {
        file,
        offset,
        buffers,
    };
    let is_complete = wf_sys::read_cached(&mut op) && op.remaining() > 0;
    if is_complete && observe::is_enabled() {
        let telemetry = JobTelemetry::start(FILE_POOL, "cache", "running");
        telemetry.observed.end_with(None);
    }
    match op {
        FileOp::Read { mut buffers, .. } if is_complete => buffers.pop(),
        _ => None,
    }
}

fn read_blocking(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let create_size_error = || {
        let message = format!("the file exceeds the max_file_bytes of {limit} bytes");
        Error::new(ErrorKind::TooLarge, message)
    };
    let file = std::fs::File::open(path)?;
    let metadata = file.metadata()?;
    LOCAL_FILES.record_file_system(&file, &metadata);
    // The size is only a hint: the file may grow, and files in /proc report a size of zero.
    let size = metadata.len();
    if size > limit {
        return Err(create_size_error());
    }
    let mut contents = allocate_buffer(size.try_into().unwrap_or(usize::MAX))?;
    let mut bounded = file.take(limit.saturating_add(1));
    if bounded.read_to_end(&mut contents)? as u64 > limit {
        return Err(create_size_error());
    }
    Ok(contents)
}
