//! Retries and hedged attempts.
//!
//! Both use one state machine with a single timer for the next attempt. A failure sets it to the
//! backoff delay, and the start of a hedged attempt sets it to the hedge delay. It is never set at
//! or after the deadline.

use std::ops::ControlFlow::{Break, Continue};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use wf_poller::raw::{Backoff, catch_panic};
use wf_poller::{Error, ErrorKind, Instant, Result, Sleep, deadline, sleep_until};

use crate::branches::Branches;
use crate::run::{Budget, opaque_debug};
use crate::{FlowError, Task, ms, timeout};

/// Runs the task that `factory` returns, and a new one after each failure: three attempts in total,
/// with exponential backoff from 20 ms.
///
/// Use it only for idempotent operations.
///
/// ```
/// # use wf_task::*;
/// let mut replies = [Err(wf_poller::Error::other("busy")), Ok(7)].into_iter();
/// let call = retry(|| std::future::ready(replies.next().unwrap()));
/// assert_eq!(call.attempts(5).backoff(ms(1), ms(100)).wait()?, 7);
/// # Ok::<(), wf_poller::Error>(())
/// ```
pub fn retry<T: Task, F: FnMut() -> T>(factory: F) -> Attempts<F> {
    let policy = Policy {
        attempts: 3,
        backoff: Backoff::new(ms(20), ms(2000)),
        failure_count: 0,
        hedge_delay: Duration::MAX,
    };
    Attempts {
        factory,
        retry_if: is_retryable,
        policy,
    }
}

/// Runs the task that `factory` returns, and a second one if the first fails or is still running
/// after `delay`. Returns the first success and cancels the other attempt.
///
/// Use it only for idempotent operations.
pub fn hedge<T: Task, F: FnMut() -> T>(delay: Duration, factory: F) -> Attempts<F> {
    let mut hedged = retry(factory)
        .attempts(2)
        .backoff(Duration::ZERO, Duration::ZERO);
    hedged.policy.hedge_delay = delay;
    hedged
}

fn is_retryable(error: &Error) -> bool {
    use ErrorKind::*;
    !matches!(error.kind(), InvalidInput | Cancelled | Panicked | TooLarge)
}

/// The task returned by [`retry`] and [`hedge`].
///
/// No attempt starts at or after the deadline: if the backoff delay would reach it, the last error
/// is returned immediately.
#[must_use = "a task does nothing unless it is awaited or started"]
pub struct Attempts<F, P = fn(&Error) -> bool> {
    factory: F,
    retry_if: P,
    policy: Policy,
}

struct Policy {
    attempts: u32,
    backoff: Backoff,
    failure_count: u32,
    hedge_delay: Duration,
}

impl<F, P> Attempts<F, P> {
    /// Sets the maximum number of attempts, including the first. At least one is always made.
    pub fn attempts(mut self, attempts: u32) -> Self {
        self.policy.attempts = attempts;
        self
    }

    /// Sets the backoff delay, which doubles from `initial_delay` up to `max_delay`. A random
    /// jitter reduces each delay by up to 50%, so that callers do not retry simultaneously.
    pub fn backoff(mut self, initial_delay: Duration, max_delay: Duration) -> Self {
        self.policy.backoff = Backoff::new(initial_delay, max_delay);
        self
    }

    /// Sets the predicate for retryable errors. By default all kinds are retryable except
    /// `InvalidInput`, `TooLarge`, `Cancelled` and `Panicked`.
    #[doc(alias = "retry_if")]
    pub fn when<Q: FnMut(&Error) -> bool>(self, retry_if: Q) -> Attempts<F, Q> {
        let Self {
            factory, policy, ..
        } = self;
        Attempts {
            factory,
            retry_if,
            policy,
        }
    }
}

impl Policy {
    fn next_delay(&mut self) -> Duration {
        self.failure_count += 1;
        self.backoff.compute_jittered_delay(self.failure_count)
    }
}

impl<T: Task, F: FnMut() -> T, P: FnMut(&Error) -> bool> IntoFuture for Attempts<F, P> {
    type Output = Result<T::Value>;
    type IntoFuture = AttemptsRun<T, F, P>;

    fn into_future(self) -> Self::IntoFuture {
        AttemptsRun {
            running: Branches::new("attempt", Vec::new(), usize::MAX),
            settings: self,
            attempt_count: 0,
            next: None,
            failure: None,
        }
    }
}

/// The future of [`Attempts`].
#[must_use = "a task does nothing unless it is awaited or started"]
pub struct AttemptsRun<T: IntoFuture, F, P> {
    running: Branches<T>,
    settings: Attempts<F, P>,
    attempt_count: u32,
    next: Option<Sleep>,
    failure: Option<Error>,
}
opaque_debug!(Attempts[F, P][F, P], AttemptsRun[T: IntoFuture, F, P][T, F, P]);

impl<T: IntoFuture, F, P> Unpin for AttemptsRun<T, F, P> {}

impl<T: Task, F: FnMut() -> T, P> AttemptsRun<T, F, P> {
    fn start_attempt(&mut self) -> Result<()> {
        self.running.push(catch_panic(&mut self.settings.factory)?);
        self.attempt_count += 1;
        self.schedule_next_attempt(self.settings.policy.hedge_delay);
        Ok(())
    }

    fn schedule_next_attempt(&mut self, delay: Duration) {
        let allowed = self.attempt_count < self.settings.policy.attempts && delay != Duration::MAX;
        let start_time = allowed.then(|| Instant::now() + delay);
        self.next = start_time
            .filter(|&start_time| is_before_deadline(start_time))
            .map(sleep_until);
    }
}

fn is_before_deadline(start_time: Instant) -> bool {
    timeout::last_poll().is_none()
        && deadline::current().is_none_or(|deadline| start_time < deadline)
}

impl<T: Task, F: FnMut() -> T, P: FnMut(&Error) -> bool> Future for AttemptsRun<T, F, P> {
    type Output = Result<T::Value>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let (this, budget) = (self.get_mut(), Budget::new());
        if this.attempt_count == 0 {
            this.start_attempt()?;
        }
        loop {
            let mut failure = None;
            let polled = this.running.poll(cx, |_, result| match result {
                Err(error) if (this.settings.retry_if)(&error) => {
                    failure = Some(error);
                    Continue(())
                }
                result => Break(result),
            });
            if let Poll::Ready(Break(result)) = polled {
                return Poll::Ready(result);
            }
            if failure.is_some() {
                this.failure = failure;
                let delay = this.settings.policy.next_delay();
                this.schedule_next_attempt(delay);
            }
            let Some(next) = &mut this.next else {
                let _ = ready!(polled);
                let cause = this.failure.take().expect("every attempt has failed");
                return Poll::Ready(Err(match this.attempt_count {
                    1 => cause,
                    attempts => FlowError::AttemptsExhausted { attempts, cause }.into(),
                }));
            };
            ready!(Pin::new(next).poll(cx));
            ready!(budget.consume_step(cx));
            this.next = None;
            if is_before_deadline(Instant::now()) {
                this.start_attempt()?;
            }
        }
    }
}
