//! Racing a future against a deadline, a signal or another future.
//!
//! Every race is biased: the work is polled first, so its output is never discarded in favor of a
//! deadline or signal that became ready at the same time.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use crate::{Instant, deadline, sleep_until};

/// The output of [`select`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Either<L, R> {
    /// The left future completed first.
    Left(L),
    /// The right future completed first.
    Right(R),
}

/// Returns the output of the first future to complete, and drops the other. Polls `left` first.
pub async fn select<L: Future, R: Future>(left: L, right: R) -> Either<L::Output, R::Output> {
    let (mut left, mut right) = (pin!(left), pin!(right));
    poll_fn(|cx| match left.as_mut().poll(cx) {
        Poll::Ready(output) => Poll::Ready(Either::Left(output)),
        Poll::Pending => right.as_mut().poll(cx).map(Either::Right),
    })
    .await
}

/// Returns the output of `work`, or `None` if `cancellation` completes first.
// Not built on `select`: a nested `async fn` would store both futures once more.
pub async fn run_until_cancelled<T>(
    cancellation: impl Future,
    work: impl Future<Output = T>,
) -> Option<T> {
    let (mut work, mut cancellation) = (pin!(work), pin!(cancellation));
    poll_fn(|cx| match work.as_mut().poll(cx) {
        Poll::Ready(output) => Poll::Ready(Some(output)),
        Poll::Pending => cancellation.as_mut().poll(cx).map(|_| None),
    })
    .await
}

/// Returns the output of `work`, or `None` if `deadline` expires first. Inside `work`, `deadline`
/// replaces the inherited deadline.
pub fn timeout_at<T>(
    deadline: Instant,
    work: impl Future<Output = T>,
) -> impl Future<Output = Option<T>> {
    run_until_cancelled(
        sleep_until(deadline),
        deadline::with_deadline(Some(deadline), work),
    )
}

/// Returns the output of `work`, or `None` if the inherited deadline expires first.
pub async fn run_until_deadline<T>(work: impl Future<Output = T>) -> Option<T> {
    let deadline = deadline::current().unwrap_or(Instant::NEVER);
    run_until_cancelled(sleep_until(deadline), work).await
}
