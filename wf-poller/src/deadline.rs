//! The deadline that a task inherits from its parent.
//!
//! It is stored in a thread-local only while a future is being polled, so it works on any executor.
//! This module propagates it; calls and flows enforce it.

use std::cell::Cell;
use std::pin::Pin;
use std::task::{Context, Poll};

use crate::Instant;

thread_local! {
    static DEADLINE: Cell<Instant> = const { Cell::new(Instant::NEVER) };
}

/// Returns the deadline of the running task, if it has one.
#[inline]
pub fn current() -> Option<Instant> {
    Some(DEADLINE.get()).filter(|&deadline| deadline != Instant::NEVER)
}

/// Runs `work` with `deadline` as the current deadline.
#[inline]
pub fn scope<T>(deadline: Option<Instant>, work: impl FnOnce() -> T) -> T {
    let outer = DEADLINE.replace(deadline.unwrap_or(Instant::NEVER));
    scopeguard::defer!(DEADLINE.set(outer));
    work()
}

/// Wraps `future` so that `deadline` is the current deadline during each of its polls.
pub fn with_deadline<F: Future>(deadline: Option<Instant>, future: F) -> WithDeadline<F> {
    let deadline = deadline.unwrap_or(Instant::NEVER);
    WithDeadline { deadline, future }
}

pin_project_lite::pin_project! {
    /// The future of [`with_deadline`].
    #[derive(Debug)]
    #[must_use = "futures do nothing unless awaited"]
    pub struct WithDeadline<F> {
        deadline: Instant,
        #[pin]
        future: F,
    }
}

impl<F: Future> Future for WithDeadline<F> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        scope(Some(*this.deadline), || this.future.poll(cx))
    }
}
