//! The future of a compute job or a blocking job.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use wf_poller::raw::queue_time;
use wf_poller::{ErrorKind, Handle, Instant, Result, deadline, observe};

use crate::compute::ComputeExecutor;
use crate::expiry::{Expiry, is_deadline_expired};
use crate::handler::HandlerExecutor;
use crate::job::{Job, JobContext, Joinable, create_timeout_error};
use crate::telemetry::{COMPUTE_POOL, HANDLER_POOL, JobTelemetry};

/// The polls take a few microseconds in total, and the thread's other tasks run between them.
const MAX_BUSY_POLLS: u8 = 32;

/// A future that submits a closure to a pool on its first poll, and resolves to the closure's
/// result.
///
/// - The closure inherits the deadline of the first poll. If that expires, the result is
///   [`JobError::TimedOut`](crate::JobError::TimedOut).
/// - On timeout or drop, a job that has not started never runs. A job that has started runs to
///   completion, and its result is dropped.
/// - A panic in the closure becomes an error of kind `Panicked`.
#[must_use = "a job does nothing unless awaited"]
#[doc(alias = "JobFuture")]
pub struct Go<T> {
    /// `None` once the result has been returned.
    job: Option<Arc<dyn Joinable<T>>>,
    target: Target,
    submitted: bool,
    /// The remaining number of busy polls before the thread may sleep.
    remaining_busy_polls: u8,
    reject_when_full: bool,
    expiry: Expiry,
}

/// The pool that runs a job. The `Arc` keeps a private pool alive for as long as its futures.
pub(crate) enum Target {
    RuntimeCompute,
    RuntimeHandlers,
    Compute(Arc<ComputeExecutor>),
    Handlers(Arc<HandlerExecutor>),
}

impl<T: 'static> Go<T> {
    #[inline]
    pub(crate) fn new(
        target: Target,
        queue: &str,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Self
    where
        T: Send,
    {
        Self {
            job: Some(Arc::new(Job::new(queue.into(), work))),
            target,
            submitted: false,
            remaining_busy_polls: 0,
            reject_when_full: false,
            expiry: Expiry::default(),
        }
    }

    /// Sheds load: if the queue is full, fails with [`JobError::Full`](crate::JobError::Full)
    /// instead of waiting for capacity.
    #[doc(alias = "reject_when_full")]
    pub fn unless_full(mut self) -> Self {
        self.reject_when_full = true;
        self
    }

    /// Submits the job before the first poll. Fails if the deadline has expired.
    pub(crate) fn submit_now(mut self) -> Result<Self> {
        let job = self.job.clone().expect("the future has not completed");
        if is_deadline_expired() {
            return Err(create_timeout_error(&*job, false));
        }
        self.submit(job, Waker::noop());
        self.submitted = true;
        Ok(self)
    }

    fn get_pool_name(&self) -> &'static str {
        match &self.target {
            Target::RuntimeCompute | Target::Compute(_) => COMPUTE_POOL,
            Target::RuntimeHandlers => HANDLER_POOL,
            Target::Handlers(pool) => pool.name(),
        }
    }

    /// Submits `job`, and returns whether the result is expected within a few microseconds.
    fn submit(&self, job: Arc<dyn Joinable<T>>, waker: &Waker) -> bool {
        // Only a runtime's own compute threads enter it permanently. Others enter it per job.
        let enters_runtime = !matches!(self.target, Target::RuntimeCompute);
        let context = JobContext {
            deadline: deadline::current(),
            runtime: enters_runtime.then(Handle::current),
            queued_at: queue_time::is_measured().then(Instant::now),
            telemetry: observe::is_enabled()
                .then(|| JobTelemetry::start(self.get_pool_name(), job.queue_name(), "queued")),
            reject_when_full: self.reject_when_full,
        };
        job.prepare(context, waker);
        match &self.target {
            Target::RuntimeCompute => {
                return Handle::with_current(|runtime| {
                    ComputeExecutor::for_runtime(runtime).submit(job)
                });
            }
            Target::Compute(pool) => return pool.submit(job),
            Target::RuntimeHandlers => {
                Handle::with_current(|runtime| HandlerExecutor::for_runtime(runtime).submit(job))
            }
            Target::Handlers(pool) => pool.submit(job),
        }
        false
    }
}

impl<T: 'static> Future for Go<T> {
    type Output = Result<T>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        let this = self.get_mut();
        let job = this.job.as_ref().expect("polled after completion");
        let result = if this.submitted
            && let Poll::Ready(result) = job.poll(cx.waker())
        {
            result
        } else if this.expiry.poll_expired(cx) {
            Err(create_timeout_error(
                &**job,
                job.cancel(ErrorKind::TimedOut),
            ))
        } else {
            if !std::mem::replace(&mut this.submitted, true) && this.submit(job.clone(), cx.waker())
            {
                this.remaining_busy_polls = MAX_BUSY_POLLS;
            }
            if this.remaining_busy_polls > 0 {
                this.remaining_busy_polls -= 1;
                (0..4).for_each(|_| std::hint::spin_loop());
                cx.waker().wake_by_ref();
            }
            return Poll::Pending;
        };
        this.job = None;
        this.expiry = Expiry::default();
        Poll::Ready(result)
    }
}

impl<T> Drop for Go<T> {
    fn drop(&mut self) {
        if let Some(job) = &self.job {
            job.cancel(ErrorKind::Cancelled);
        }
    }
}

impl<T> fmt::Debug for Go<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let queue = self.job.as_ref().map(|job| job.queue_name());
        f.debug_struct("Go").field("queue", &queue).finish()
    }
}
