//! The public API for CPU-bound work.

use std::fmt;
use std::sync::Arc;

use wf_poller::Handle;

use crate::compute::ComputeExecutor;
use crate::job_future::{Go, Target};
use crate::settings::DEFAULT_QUEUE_LIMIT;

/// Runs `work` on the current runtime's [`ComputePool`], in the queue `name`.
///
/// Queues are served round-robin, one job at a time, so a backlog in one cannot starve another.
/// `work` must not block; use [`blocking`](crate::blocking) for that.
///
/// ```
/// let sum = wf_exec::go("sums", || (1..=100).sum::<u32>());
/// assert_eq!(wf_poller::block_on(sum)??, 5050);
/// # Ok::<(), wf_poller::Error>(())
/// ```
#[doc(alias = "spawn_compute")]
#[inline]
pub fn go<T: Send + 'static>(
    name: impl AsRef<str>,
    work: impl FnOnce() -> T + Send + 'static,
) -> Go<T> {
    Go::new(Target::RuntimeCompute, name.as_ref(), work)
}

/// A thread pool that serves named queues round-robin. Threads are spawned on demand, and exit once
/// the last clone and the last future are dropped.
#[derive(Clone)]
pub struct ComputePool(Arc<ComputeExecutor>);

impl ComputePool {
    /// Creates a private pool of up to `max_threads` threads, at least one. Each job runs in the
    /// runtime of the task that awaits it.
    pub fn new(max_threads: usize) -> Self {
        Self::bounded(max_threads, DEFAULT_QUEUE_LIMIT)
    }

    /// Like [`new`](Self::new), with a capacity of `queue_limit` jobs per queue.
    pub fn bounded(max_threads: usize, queue_limit: usize) -> Self {
        Self(ComputeExecutor::new(max_threads, queue_limit, None))
    }

    /// Returns the current runtime's pool, which [`go`] uses.
    pub fn current() -> Self {
        Handle::with_current(|runtime| Self(ComputeExecutor::for_runtime(runtime).clone()))
    }

    /// Runs `work` on this pool, in the queue `name`. See [`go`].
    #[doc(alias = "spawn_compute")]
    pub fn go<T: Send + 'static>(
        &self,
        name: impl AsRef<str>,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Go<T> {
        Go::new(Target::Compute(self.0.clone()), name.as_ref(), work)
    }

    /// Returns the maximum number of threads.
    pub fn max_threads(&self) -> usize {
        self.0.max_threads()
    }

    /// Sets the maximum number of threads, at least one. Excess threads exit after their current job.
    pub fn resize(&self, max_threads: usize) {
        self.0.resize(max_threads);
    }
}

impl fmt::Debug for ComputePool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ComputePool({} threads)", self.max_threads())
    }
}
