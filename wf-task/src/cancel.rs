//! External cancellation of tasks.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use wf_poller::Result;
use wf_poller::raw::{Latch, LatchState, Wait};

use crate::run::{Run, opaque_debug};
use crate::{FlowError, Task};

/// Cancels, from any thread, every task bound to it with [`Task::cancel_with`].
///
/// Clones share one state. Dropping a handle does not cancel.
#[derive(Clone, Debug, Default)]
pub struct CancelHandle(Arc<Latch>);

impl CancelHandle {
    /// Creates a handle that is not cancelled.
    pub fn new() -> Self {
        Self::default()
    }

    /// Drops each running task at its current await point. A task that has not started never
    /// starts.
    pub fn cancel(&self) {
        self.0.set(());
    }

    /// Returns whether [`cancel`](Self::cancel) has been called.
    pub fn is_cancelled(&self) -> bool {
        self.0.is_set()
    }

    pub(crate) fn bind_task<T: IntoFuture>(&self, task: T) -> Cancellable<T> {
        let (cancelled, run) = (self.0.clone().wait_owned(), Run::new(task));
        Cancellable { cancelled, run }
    }
}

pin_project_lite::pin_project! {
    /// The future of [`Task::cancel_with`].
    #[must_use = "a task does nothing unless it is awaited or started"]
    pub struct Cancellable<T: IntoFuture> {
        cancelled: Wait<LatchState, Arc<Latch>>,
        #[pin]
        run: Run<T>,
    }
}
opaque_debug!(Cancellable[T: IntoFuture][T]);

impl<T: Task> Future for Cancellable<T> {
    type Output = Result<T::Value>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        if Pin::new(this.cancelled).poll(cx).is_pending() {
            return this.run.poll(cx);
        }
        this.run.stop();
        Poll::Ready(Err(FlowError::Cancelled.into()))
    }
}
