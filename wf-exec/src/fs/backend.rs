//! Dispatches file operations to a poller's io_uring or to the file threads.
//!
//! The file threads are separate from the handler pool, whose jobs may block on file operations.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Once, OnceLock};

use wf_poller::raw::Extension;
use wf_poller::{Handle, Result, observe};
use wf_sys::{FileOp, Ring};

use super::cancelled_writes::{self, FileId, WriteToken};
use super::error::FileError;
use super::ring::RingHandle;
use crate::handler::HandlerExecutor;
use crate::job::Job;
use crate::job_future::{Go, Target};
use crate::settings::get_or_create_extension;
use crate::telemetry::{FILE_POOL, JobTelemetry};

/// For a write of at most this size, the cost of dispatching exceeds that of the copy.
const MAX_SHORT_WRITE_BYTES: usize = 64 * 1024;

pub(super) struct Backend {
    threads: Arc<HandlerExecutor>,
    /// One per poller, created on first use. `None` if io_uring is unavailable.
    rings: Box<[OnceLock<Option<Arc<RingHandle>>>]>,
    ring_entries: u32,
    fallback_warning: Once,
    pub(super) max_file_bytes: u64,
}

/// Runs `op`, which modifies `file`, after the cancelled writes to `file`.
pub(super) async fn execute_write(file: FileId<'_>, op: FileOp) -> Result<FileOp> {
    cancelled_writes::run_write(file, |token| dispatch(op, Some(token))).await
}

/// Runs `op`, which does not modify `file`, after the cancelled writes to `file`.
pub(super) async fn execute(file: FileId<'_>, op: FileOp) -> Result<FileOp> {
    cancelled_writes::wait_for_completion(file).await?;
    dispatch(op, None).await
}

async fn dispatch(mut op: FileOp, token: Option<WriteToken>) -> Result<FileOp> {
    match Handle::with_current(|runtime| Backend::for_runtime(runtime).select_ring(&op, runtime)) {
        Some(ring) if observe::is_enabled() => {
            Box::pin(execute_with_telemetry(ring, op, token)).await
        }
        Some(ring) => ring.execute(op, token).await,
        None => {
            run_on_thread(move || {
                let _token = token;
                Ok(op.run().map(|()| op)?)
            })
            .await
        }
    }
}

async fn execute_with_telemetry(
    ring: Arc<RingHandle>,
    op: FileOp,
    token: Option<WriteToken>,
) -> Result<FileOp> {
    let observed = JobTelemetry::start(FILE_POOL, "ring", "running").observed;
    let result = ring.execute(op, token).await;
    observed.end_with(result.as_ref().err());
    result
}

pub(super) async fn run_on_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let threads = Handle::with_current(|runtime| Backend::for_runtime(runtime).threads.clone());
    Go::new(Target::Handlers(threads), FILE_POOL, work).await?
}

/// Runs `work`, which does not modify `path`, after the cancelled writes to `path`. All of its system
/// calls share one dispatch to a file thread.
pub(super) async fn run_on_path<T: Send + 'static>(
    operation: &'static str,
    path: impl AsRef<Path>,
    work: impl FnOnce(PathBuf) -> Result<T> + Send + 'static,
) -> Result<T> {
    let path = path.as_ref();
    let wrap_error = |cause| FileError::wrap(operation, Some(path), cause);
    cancelled_writes::wait_for_completion(FileId::from_path(path))
        .await
        .map_err(wrap_error)?;
    let path_buf = path.to_owned();
    run_on_thread(|| work(path_buf)).await.map_err(wrap_error)
}

impl Backend {
    pub(super) fn for_runtime(runtime: &Handle) -> &Self {
        get_or_create_extension(runtime, |settings| Self {
            threads: HandlerExecutor::new(FILE_POOL, settings.file_threads, settings.queue_limit),
            rings: runtime.pollers().iter().map(|_| OnceLock::new()).collect(),
            ring_entries: settings.ring_entries,
            fallback_warning: Once::new(),
            max_file_bytes: settings.max_file_bytes,
        })
    }

    /// Runs `work` detached and without a deadline. After shutdown, `work` is dropped instead.
    pub(super) fn spawn_detached(&self, work: impl FnOnce() + Send + 'static) {
        self.threads
            .submit(Arc::new(Job::new(FILE_POOL.into(), work)));
    }

    /// Returns the ring for `op`, or `None` to run it on a file thread.
    ///
    /// io_uring passes a write to a kernel worker, which sleeps after each one. A file thread spins
    /// between jobs, so it is faster for a short write unless there are several to batch.
    fn select_ring(&self, op: &FileOp, runtime: &Handle) -> Option<Arc<RingHandle>> {
        let is_short_write =
            matches!(op, FileOp::Write { .. }) && op.remaining() <= MAX_SHORT_WRITE_BYTES;
        self.get_local_ring(runtime).filter(|ring| {
            !(is_short_write
                && ring.available_capacity() == self.ring_entries
                && self.threads.is_idle())
        })
    }

    fn get_local_ring(&self, runtime: &Handle) -> Option<Arc<RingHandle>> {
        let (poller_index, entries) = (runtime.local_poller_index(), self.ring_entries);
        let create_ring = || match (wf_sys::HAS_RING && entries > 0).then(|| Ring::new(entries))? {
            Ok(ring) => Some(RingHandle::open(
                runtime.pollers()[poller_index],
                ring,
                entries,
                Ring::submit,
            )),
            Err(errno) => {
                let warn = || tracing::warn!(%errno, "io_uring is unavailable; file operations fall back to threads");
                self.fallback_warning.call_once(warn);
                None
            }
        };
        self.rings[poller_index].get_or_init(create_ring).clone()
    }
}

impl Extension for Backend {
    fn shut_down(&self) {
        self.threads.close();
    }
}
