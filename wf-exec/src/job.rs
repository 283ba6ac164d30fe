//! One closure and its result, shared by a future and a pool.
//!
//! One mutex resolves every race: the closure is taken exactly once, by the worker that runs it or
//! by the first cancellation or failure. No user code (closure, destructor or waker) runs under
//! that mutex.

use std::mem;
use std::sync::Arc;
use std::task::{Poll, Waker};

use smol_str::SmolStr;
use wf_poller::raw::sync::atomic::{AtomicBool, Ordering};
use wf_poller::raw::sync::{Mutex, set_waker};
use wf_poller::raw::{catch_and_log_panic, catch_panic, queue_time};
use wf_poller::{Error, ErrorKind, Handle, Instant, Result, deadline};

use crate::JobError;
use crate::telemetry::JobTelemetry;

/// A type-erased job in a pool's queue.
pub(crate) type QueuedJob = Arc<dyn Runnable>;

pub(crate) trait Runnable: Send + Sync {
    fn queue_name(&self) -> &SmolStr;

    /// Returns whether the job was cancelled. It then holds no user data.
    fn is_cancelled(&self) -> bool;

    /// Returns whether the job fails, instead of waiting, when its queue is full.
    fn rejects_when_full(&self) -> bool;

    /// Runs the closure unless the job was cancelled or has expired, and returns the waker to wake.
    fn run(&self) -> Option<Waker>;

    /// Completes the job with `error` and wakes its waiter, unless the job has started.
    fn fail(&self, error: Error);
}

/// The interface between a job and its future.
pub(crate) trait Joinable<T>: Runnable {
    /// Stores `context` and `waker`. It must be called before the job is queued.
    fn prepare(&self, context: JobContext, waker: &Waker);

    fn poll(&self, waker: &Waker) -> Poll<Result<T>>;

    /// Drops the closure or the result, and returns whether the job had started.
    fn cancel(&self, error_kind: ErrorKind) -> bool;
}

/// The context that a job inherits from its caller.
#[derive(Default)]
pub(crate) struct JobContext {
    pub(crate) deadline: Option<Instant>,
    /// The runtime to enter, if the worker thread has not entered it permanently.
    pub(crate) runtime: Option<Handle>,
    /// The time of submission, if a trace measures queue time.
    pub(crate) queued_at: Option<Instant>,
    pub(crate) telemetry: Option<Box<JobTelemetry>>,
    pub(crate) reject_when_full: bool,
}

pub(crate) struct Job<F, T> {
    queue: SmolStr,
    /// Only a hint for skipping the job, so `Relaxed` suffices: `state` is authoritative.
    cancelled: AtomicBool,
    state: Mutex<State<F, T>>,
}

struct State<F, T> {
    stage: Stage<F, T>,
    waker: Option<Waker>,
    context: JobContext,
    started: bool,
    /// `NEVER` until the job starts, and always if `context.queued_at` is `None`.
    started_at: Instant,
}

enum Stage<F, T> {
    Pending(F),
    Running,
    Completed(Result<T>),
    Taken,
}

impl<F, T> Job<F, T> {
    pub(crate) fn new(queue: SmolStr, work: F) -> Self {
        Self {
            queue,
            cancelled: AtomicBool::new(false),
            state: Mutex::new(State {
                stage: Stage::Pending(work),
                waker: None,
                context: JobContext::default(),
                started: false,
                started_at: Instant::NEVER,
            }),
        }
    }

    /// Completes a claimed job with `error`, without running it.
    #[cold]
    fn reject(&self, work: F, telemetry: Option<Box<JobTelemetry>>, error: Error) -> Option<Waker> {
        catch_and_log_panic(|| drop(work));
        if let Some(telemetry) = telemetry {
            catch_and_log_panic(|| telemetry.record_cancellation(error.kind()));
        }
        self.finish(Err(error))
    }

    fn finish(&self, result: Result<T>) -> Option<Waker> {
        let mut state = self.state.lock();
        if let Stage::Running = state.stage {
            state.stage = Stage::Completed(result);
            return state.waker.take();
        }
        drop(state);
        catch_and_log_panic(|| drop(result));
        None
    }
}

impl<F, T> State<F, T> {
    fn claim_closure(&mut self) -> Option<F> {
        match mem::replace(&mut self.stage, Stage::Running) {
            Stage::Pending(work) => Some(work),
            other => {
                self.stage = other;
                None
            }
        }
    }

    fn report_queue_time(&self) {
        if let Some(queued_at) = self.context.queued_at {
            queue_time::add(self.started_at.min(Instant::now()) - queued_at);
        }
    }
}

impl<F: FnOnce() -> T + Send, T: Send> Runnable for Job<F, T> {
    fn queue_name(&self) -> &SmolStr {
        &self.queue
    }

    fn is_cancelled(&self) -> bool {
        self.cancelled.load(Ordering::Relaxed)
    }

    fn rejects_when_full(&self) -> bool {
        self.state.lock().context.reject_when_full
    }

    fn run(&self) -> Option<Waker> {
        let mut state = self.state.lock();
        let work = state.claim_closure()?;
        let _entered = state.context.runtime.take().map(|runtime| runtime.enter());
        let deadline = state.context.deadline;
        let expired = deadline.is_some_and(|deadline| deadline <= Instant::now());
        state.started = !expired;
        if state.context.queued_at.is_some() {
            state.started_at = Instant::now();
        }
        let telemetry = state.context.telemetry.take();
        drop(state);
        if expired {
            return self.reject(work, telemetry, create_timeout_error(self, false));
        }
        self.finish(
            catch_panic(|| {
                deadline::scope(deadline, || match telemetry {
                    None => Ok(work()),
                    Some(telemetry) => telemetry.run(work),
                })
            })
            .flatten(),
        )
    }

    fn fail(&self, error: Error) {
        let mut state = self.state.lock();
        let Some(work) = state.claim_closure() else {
            return;
        };
        let telemetry = state.context.telemetry.take();
        drop(state);
        wake_waiter(self.reject(work, telemetry, error));
    }
}

impl<F: FnOnce() -> T + Send, T: Send> Joinable<T> for Job<F, T> {
    fn prepare(&self, context: JobContext, waker: &Waker) {
        let mut state = self.state.lock();
        state.context = context;
        state.waker = Some(waker.clone());
    }

    fn poll(&self, waker: &Waker) -> Poll<Result<T>> {
        let mut state = self.state.lock();
        match mem::replace(&mut state.stage, Stage::Taken) {
            Stage::Completed(result) => {
                state.report_queue_time();
                Poll::Ready(result)
            }
            other => {
                state.stage = other;
                set_waker(&mut state.waker, waker);
                Poll::Pending
            }
        }
    }

    fn cancel(&self, error_kind: ErrorKind) -> bool {
        let mut state = self.state.lock();
        let _dropped_after_unlock = (
            mem::replace(&mut state.stage, Stage::Taken),
            state.waker.take(),
            state.context.runtime.take(),
        );
        let telemetry = state.context.telemetry.take();
        self.cancelled.store(true, Ordering::Relaxed);
        state.report_queue_time();
        let started = state.started;
        drop(state);
        if let Some(telemetry) = telemetry {
            telemetry.record_cancellation(error_kind);
        }
        started
    }
}

pub(crate) fn create_timeout_error(job: &(impl Runnable + ?Sized), started: bool) -> Error {
    let queue = job.queue_name().to_string();
    JobError::TimedOut { queue, started }.into()
}

/// Fails `job` because its pool is closed.
pub(crate) fn reject_closed(job: QueuedJob) {
    let queue = job.queue_name().to_string();
    job.fail(JobError::ShutDown { queue }.into());
}

/// Fails `job` because its queue has reached `limit`.
pub(crate) fn reject_full(job: QueuedJob, limit: usize) {
    let queue = job.queue_name().to_string();
    job.fail(JobError::Full { queue, limit }.into());
}

/// Logs a failed thread spawn, and returns the error for the jobs of a pool that has no thread.
pub(crate) fn report_spawn_failure(cause: &std::io::Error) -> Error {
    tracing::warn!(%cause, "could not spawn a pool thread");
    std::io::Error::new(
        cause.kind(),
        format!("could not spawn a pool thread: {cause}"),
    )
    .into()
}

pub(crate) fn wake_waiter(waker: Option<Waker>) {
    catch_and_log_panic(|| wf_poller::raw::sync::wake(waker));
}
