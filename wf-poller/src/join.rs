//! Joining, aborting and detaching a spawned task.
//!
//! The task and its handle share one [`State`]. User code, such as a waker or the destructor of an
//! output, never runs under its lock.

use std::any::Any;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::{fmt, io, mem};

use crate::deadline::{self, WithDeadline};
use crate::error::{Cause, drop_and_capture_error};
use crate::raw::sync::{Mutex, set_waker, wake};
use crate::raw::{ShutdownGuard, catch_panic};
use crate::{Poller, Result, RuntimeError};

/// A future for the output of a spawned task. A panic or an abort is returned as an error.
///
/// Dropping the handle [detaches](Self::detach) the task, as in std and tokio. To cancel the task,
/// call [`abort`](Self::abort) or [`abort_on_drop`](Self::abort_on_drop).
pub struct JoinHandle<T> {
    /// `None` after the task was joined or detached.
    state: Option<Arc<Mutex<State<T>>>>,
    poller: Poller,
}

struct State<T> {
    stage: Stage<T>,
    mode: Mode,
    task_waker: Option<Waker>,
    join_waker: Option<Waker>,
    /// [`log_failure`] for `T`. A `Drop` impl cannot require `T: 'static` itself.
    log_failure: fn(Result<T>),
}

enum Stage<T> {
    Running,
    Completed(Result<T>),
    /// The future was dropped before completion, or the output was taken.
    Closed,
}

enum Mode {
    Joinable,
    Aborted,
    /// The guard is `None` for a daemon task.
    Detached(Option<ShutdownGuard>),
}

impl<T> JoinHandle<T> {
    /// Lets the task run in the background, as dropping the handle does.
    ///
    /// A graceful shutdown waits for the task, up to its timeout. A panic, or an
    /// [`Error`](crate::Error) in the task's output, is logged as a warning.
    pub fn detach(self) {
        drop(self);
    }

    /// Like [`detach`](Self::detach), but a graceful shutdown does not wait for the task. Use it
    /// for a task that never completes, such as a refresh loop.
    pub fn detach_daemon(mut self) {
        self.release(|_| None);
    }

    /// Cancels the task: its poller drops the future without polling it again. Awaiting the handle
    /// then returns an error of kind `Cancelled`, or the output if the task had completed.
    pub fn abort(&self) {
        let Some(state) = &self.state else { return };
        let mut state = state.lock();
        state.mode = Mode::Aborted;
        let task_waker = state.task_waker.take();
        drop(state);
        wake(task_waker);
    }

    /// Returns a handle that aborts the task when it is dropped.
    pub fn abort_on_drop(self) -> AbortOnDrop<T> {
        AbortOnDrop(self)
    }

    fn release(&mut self, acquire_guard: fn(Poller) -> Option<ShutdownGuard>) {
        let Some(state) = self.state.take() else {
            return;
        };
        let mut state = state.lock();
        let _join_waker = state.join_waker.take();
        if let Mode::Joinable = state.mode {
            match mem::replace(&mut state.stage, Stage::Closed) {
                Stage::Running => {
                    state.stage = Stage::Running;
                    state.mode = Mode::Detached(acquire_guard(self.poller));
                }
                Stage::Completed(result) => {
                    let log_failure = state.log_failure;
                    drop(state);
                    return log_failure(result);
                }
                Stage::Closed => {}
            }
        }
        drop(state);
    }
}

impl<T> Future for JoinHandle<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        let mut state = self.state.as_ref().expect("polled after completion").lock();
        let result = match mem::replace(&mut state.stage, Stage::Closed) {
            Stage::Running => {
                state.stage = Stage::Running;
                set_waker(&mut state.join_waker, cx.waker());
                return Poll::Pending;
            }
            Stage::Completed(result) => result,
            Stage::Closed => Err(RuntimeError::Dropped.into()),
        };
        drop(state);
        self.state = None;
        Poll::Ready(result)
    }
}

impl<T> Drop for JoinHandle<T> {
    fn drop(&mut self) {
        self.release(Poller::acquire_shutdown_guard);
    }
}

impl<T> fmt::Debug for JoinHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("JoinHandle").field(&self.poller).finish()
    }
}

/// A [`JoinHandle`] that aborts its task when it is dropped.
#[derive(Debug)]
#[must_use = "dropping this handle aborts the task"]
pub struct AbortOnDrop<T>(JoinHandle<T>);

impl<T> AbortOnDrop<T> {
    /// Returns the plain handle, without aborting the task.
    pub fn into_inner(mut self) -> JoinHandle<T> {
        JoinHandle {
            state: self.0.state.take(),
            poller: self.0.poller,
        }
    }
}

impl<T> Future for AbortOnDrop<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        Pin::new(&mut self.0).poll(cx)
    }
}

impl<T> Drop for AbortOnDrop<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Drops the result of a detached task, and logs the error that it contains, if any.
fn log_failure<T: 'static>(result: Result<T>) {
    let log = |error: &dyn fmt::Display| tracing::warn!(%error, "a detached task failed");
    let output = result.as_ref().ok();
    if let Some(error) = output.and_then(|output| find_std_error(output)) {
        log(error);
    } else if let Some(error) = drop_and_capture_error(result) {
        log(&error);
    }
}

/// Returns the error in `output` if that is a `Result<(), E>` with a common error type from std.
fn find_std_error(output: &dyn Any) -> Option<&dyn fmt::Display> {
    fn downcast_error<E: fmt::Display + 'static>(output: &dyn Any) -> Option<&dyn fmt::Display> {
        Some(output.downcast_ref::<Result<(), E>>()?.as_ref().err()?)
    }
    downcast_error::<io::Error>(output)
        .or_else(|| downcast_error::<Cause>(output))
        .or_else(|| downcast_error::<String>(output))
        .or_else(|| downcast_error::<&str>(output))
}

/// The task's end of the [`State`]. Dropping it before completion cancels the join.
struct Completer<T>(Option<Arc<Mutex<State<T>>>>);

impl<T> Completer<T> {
    /// Returns whether the task must stop, and otherwise registers `waker` for an abort.
    fn poll_aborted(&self, waker: &Waker) -> bool {
        let Some(state) = &self.0 else { return true };
        let mut state = state.lock();
        set_waker(&mut state.task_waker, waker);
        matches!(state.mode, Mode::Aborted)
    }

    /// Publishes `result`, which is `None` if the future was dropped before completion.
    fn complete(&mut self, result: Option<Result<T>>) {
        let Some(state) = self.0.take() else { return };
        let mut state = state.lock();
        state.task_waker = None;
        if let Mode::Detached(guard) = &mut state.mode {
            // The guard outlives the log call, so that the process cannot exit before it.
            let guard = guard.take();
            let log_failure = state.log_failure;
            drop(state);
            match result {
                Some(result) => log_failure(result),
                None if guard.is_some() => log_failure(Err(RuntimeError::Dropped.into())),
                None => {}
            }
            return;
        }
        state.stage = result.map_or(Stage::Closed, Stage::Completed);
        let join_waker = state.join_waker.take();
        drop(state);
        wake(join_waker);
    }
}

impl<T> Drop for Completer<T> {
    fn drop(&mut self) {
        self.complete(None);
    }
}

pin_project_lite::pin_project! {
    /// A spawned future that publishes its result to a [`JoinHandle`].
    pub(crate) struct JoinableTask<F: Future> {
        // Declared first, so that it is dropped before `completer` wakes the joiner.
        #[pin]
        future: Option<WithDeadline<F>>,
        completer: Completer<F::Output>,
    }
}

impl<F: Future + 'static> JoinableTask<F> {
    /// Wraps `future`, which will run on `poller` with the caller's deadline.
    pub(crate) fn new(future: F, poller: Poller) -> (Self, JoinHandle<F::Output>) {
        let state = Some(Arc::new(Mutex::new(State {
            stage: Stage::Running,
            mode: Mode::Joinable,
            task_waker: None,
            join_waker: None,
            log_failure,
        })));
        let task = Self {
            future: Some(deadline::with_deadline(deadline::current(), future)),
            completer: Completer(state.clone()),
        };
        (task, JoinHandle { state, poller })
    }
}

impl<F: Future> Future for JoinableTask<F> {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let mut this = self.project();
        let Some(future) = this.future.as_mut().as_pin_mut() else {
            return Poll::Ready(());
        };
        if this.completer.poll_aborted(cx.waker()) {
            return Poll::Ready(());
        }
        let result = match catch_panic(|| future.poll(cx)) {
            Ok(poll) => Ok(ready!(poll)),
            Err(panic) => Err(panic),
        };
        // Drop the future first: the joiner can rely on its resources having been released.
        let drop_result = catch_panic(|| this.future.set(None));
        let result = result.and_then(|output| drop_result.map(|()| output));
        this.completer.complete(Some(result));
        Poll::Ready(())
    }
}
