//! The public API for blocking work.

use std::fmt;
use std::sync::Arc;

use wf_poller::Handle;

use crate::handler::HandlerExecutor;
use crate::job_future::{Go, Target};
use crate::settings::DEFAULT_QUEUE_LIMIT;
use crate::telemetry::HANDLER_POOL;

/// Runs `work`, which may block, on the current runtime's [`HandlerPool`].
///
/// ```
/// let read = wf_exec::blocking(|| std::env::current_dir());
/// assert!(wf_poller::block_on(read)???.is_absolute());
/// # Ok::<(), wf_poller::Error>(())
/// ```
#[doc(alias = "spawn_blocking")]
pub fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Go<T> {
    Go::new(Target::RuntimeHandlers, HANDLER_POOL, work)
}

/// A thread pool for blocking work. Threads are spawned on demand, and exit after 10 idle seconds or
/// once the last clone and the last future are dropped.
#[derive(Clone)]
pub struct HandlerPool(Arc<HandlerExecutor>);

impl HandlerPool {
    /// Creates a private pool of up to `max_threads` threads, at least one. Each job runs in the
    /// runtime of the task that awaits it.
    pub fn new(max_threads: usize) -> Self {
        Self::bounded(max_threads, DEFAULT_QUEUE_LIMIT)
    }

    /// Like [`new`](Self::new), with a capacity of `queue_limit` queued jobs.
    pub fn bounded(max_threads: usize, queue_limit: usize) -> Self {
        Self(HandlerExecutor::new(HANDLER_POOL, max_threads, queue_limit))
    }

    /// Returns the current runtime's pool, which [`blocking`] uses.
    pub fn current() -> Self {
        Handle::with_current(|runtime| Self(HandlerExecutor::for_runtime(runtime).clone()))
    }

    /// Runs `work` on this pool. Jobs start in the order of their first poll.
    pub fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Go<T> {
        Go::new(Target::Handlers(self.0.clone()), HANDLER_POOL, work)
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

impl fmt::Debug for HandlerPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "HandlerPool({} threads)", self.max_threads())
    }
}
