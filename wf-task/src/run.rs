//! The task runner that every flow and wrapper shares.
//!
//! The task is converted into a future at its first poll, under the deadline that is current then.
//! A panic is converted into its error. The future is dropped before its result is returned, so its
//! resources are released before any subsequent task starts.

use std::cell::Cell;
use std::pin::Pin;
use std::task::{Context, Poll};

use wf_poller::Result;
use wf_poller::raw::catch_panic;

use crate::{Outcome, Task};

pin_project_lite::pin_project! {
    #[project = Projected]
    #[project_replace = Replaced]
    pub(crate) enum Run<T: IntoFuture> {
        Unstarted { task: T },
        Running { #[pin] future: T::IntoFuture },
        Done,
    }
}

impl<T: IntoFuture> Run<T> {
    #[inline]
    pub(crate) fn new(task: T) -> Self {
        Self::Unstarted { task }
    }

    /// Drops the task at its current await point.
    #[inline]
    pub(crate) fn stop(mut self: Pin<&mut Self>) {
        // Ignore a panic: the caller already has an error to report, and the panic hook has printed
        // this one.
        let _ = catch_panic(|| self.set(Self::Done));
    }
}

impl<T: Task> Future for Run<T> {
    type Output = Result<T::Value>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let polled = catch_panic(|| {
            if let Self::Unstarted { .. } = *self
                && let Replaced::Unstarted { task } = self.as_mut().project_replace(Self::Done)
            {
                let future = task.into_future();
                self.set(Self::Running { future });
            }
            let Projected::Running { future } = self.as_mut().project() else {
                panic!("a task was polled after completion");
            };
            let output = std::task::ready!(future.poll(cx));
            self.set(Self::Done);
            Poll::Ready(output.into_result())
        });
        polled.unwrap_or_else(|panic| {
            self.stop();
            Poll::Ready(Err(panic))
        })
    }
}

thread_local! {
    static STEP_COUNT: Cell<u32> = const { Cell::new(0) };
}

/// The cooperative scheduling budget of one poll of a flow. Steps of nested flows also count
/// against it.
pub(crate) struct Budget(u32);

impl Budget {
    const MAX_STEPS: u32 = 256;

    #[inline]
    pub(crate) fn new() -> Self {
        Self(STEP_COUNT.get())
    }

    /// Consumes one step. If the budget is exhausted, wakes the task and returns `Pending`.
    #[inline]
    pub(crate) fn consume_step(&self, cx: &Context<'_>) -> Poll<()> {
        let steps = STEP_COUNT.get();
        if steps.wrapping_sub(self.0) >= Self::MAX_STEPS {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        STEP_COUNT.set(steps.wrapping_add(1));
        Poll::Ready(())
    }
}

/// Implements `Debug` by printing only the type name, for types that hold futures or closures.
macro_rules! opaque_debug {
    ($($name:ident [$($parameters:tt)*] [$($arguments:tt)*]),+ $(,)?) => {$(
        impl<$($parameters)*> std::fmt::Debug for $name<$($arguments)*> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    )+};
}
pub(crate) use opaque_debug;
