//! Deadlines and timeouts.
//!
//! A timeout can only shorten the inherited deadline. When the deadline expires, the task gets a
//! *last poll*, in which flows poll every running branch and start no new one. So a call can return
//! its own error, and a flow its partial results.

use std::cell::Cell;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use wf_poller::{Error, Instant, Result, Sleep, deadline, sleep_until};

use crate::run::{Run, opaque_debug};
use crate::{FlowError, Task};

/// An argument of [`Task::deadline`]: an [`Instant`], or a [`Duration`] from now.
pub trait IntoDeadline {
    /// Converts this value to an instant on the runtime's clock.
    fn into_deadline(self) -> Instant;
}

impl IntoDeadline for Instant {
    fn into_deadline(self) -> Instant {
        self
    }
}

impl IntoDeadline for Duration {
    fn into_deadline(self) -> Instant {
        Instant::now() + self
    }
}

impl IntoDeadline for std::time::Instant {
    fn into_deadline(self) -> Instant {
        Instant::now() + self.saturating_duration_since(Self::now())
    }
}

pin_project_lite::pin_project! {
    /// The future of [`Task::deadline`], [`Task::timeout`] and [`Task::leaving`].
    #[must_use = "a task does nothing unless it is awaited or started"]
    pub struct Timeout<T: IntoFuture> {
        timer: Timer,
        #[pin]
        run: Run<T>,
    }
}
opaque_debug!(Timeout[T: IntoFuture][T]);

impl<T: IntoFuture> Timeout<T> {
    pub(crate) fn new(task: T, bounds: TimeBounds) -> Self {
        let (timer, run) = (Timer::Unstarted(bounds), Run::new(task));
        Self { timer, run }
    }
}

impl<T: Task> Future for Timeout<T> {
    type Output = Result<T::Value>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let result = ready!(this.timer.poll(cx, |cx| this.run.as_mut().poll(cx)));
        this.run.stop();
        Poll::Ready(result)
    }
}

/// Enforces the inherited deadline, which a spawned task only propagates.
pub(crate) fn enforce_deadline<T: IntoFuture>(task: T) -> Timeout<T> {
    Timeout::new(task, TimeBounds::INHERITED)
}

/// The time bounds of a task. The earliest one applies.
#[derive(Clone, Copy)]
pub(crate) struct TimeBounds {
    pub(crate) deadline: Instant,
    pub(crate) timeout: Duration,
    pub(crate) reserve: TimeReserve,
}

/// The part of the inherited deadline that is reserved for subsequent tasks.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum TimeReserve {
    None,
    Time(Duration),
    /// The time remaining at the task's start, divided by this number.
    Fraction(u32),
}

impl TimeBounds {
    /// Applies only the inherited deadline.
    pub(crate) const INHERITED: Self = Self {
        deadline: Instant::NEVER,
        timeout: Duration::MAX,
        reserve: TimeReserve::None,
    };

    fn start(self) -> Timer {
        // Only a timeout needs an exact start time.
        let now = if self.timeout == Duration::MAX {
            Instant::now_cached()
        } else {
            Instant::now()
        };
        let inherited = deadline::current().map_or(Instant::NEVER, |deadline| match self.reserve {
            TimeReserve::None => deadline,
            TimeReserve::Time(time) => deadline - time,
            TimeReserve::Fraction(divisor) => deadline - (deadline - now) / divisor,
        });
        let deadline = inherited.min(self.deadline).min(now + self.timeout);
        Timer::Started(deadline, deadline - now, sleep_until(deadline))
    }
}

/// Enforces a `TimeBounds`.
pub(crate) enum Timer {
    Unstarted(TimeBounds),
    /// The deadline, the time until it at the start, and its timer.
    Started(Instant, Duration, Sleep),
}

impl Timer {
    /// Polls `task` under the deadline, which is computed at the first call.
    pub(crate) fn poll<V>(
        &mut self,
        cx: &mut Context<'_>,
        mut task: impl FnMut(&mut Context<'_>) -> Poll<Result<V>>,
    ) -> Poll<Result<V>> {
        if let Self::Unstarted(bounds) = self {
            *self = bounds.start();
        }
        let Self::Started(deadline, allowed, sleep) = self else {
            unreachable!("the timer was started above");
        };
        deadline::scope(Some(*deadline), || {
            let is_before_deadline =
                *deadline == Instant::NEVER || Instant::now_cached() < *deadline;
            if is_before_deadline && LAST_POLL.get().is_none() {
                if let Poll::Ready(result) = task(cx) {
                    return Poll::Ready(result);
                }
                ready!(Pin::new(sleep).poll(cx));
            }
            let outer = LAST_POLL.replace(Some(*allowed));
            scopeguard::defer!(LAST_POLL.set(outer));
            match task(cx) {
                Poll::Pending => Poll::Ready(Err(Expired(*allowed).into())),
                ready => ready,
            }
        })
    }
}

thread_local! {
    static LAST_POLL: Cell<Option<Duration>> = const { Cell::new(None) };
}

/// An expired deadline. It converts to the error of each unfinished task.
#[derive(Clone, Copy)]
pub(crate) struct Expired(Duration);

impl From<Expired> for Error {
    fn from(Expired(allowed): Expired) -> Self {
        FlowError::TimedOut { allowed }.into()
    }
}

/// Returns the expired deadline if this is a last poll.
#[inline]
pub(crate) fn last_poll() -> Option<Expired> {
    LAST_POLL.get().map(Expired)
}

/// In a last poll, converts a pending branch into a timeout error.
#[inline(always)]
pub(crate) fn fail_if_expired<V>(
    mut poll: Poll<Result<V>>,
    expired: Option<Expired>,
) -> Poll<Result<V>> {
    if let (Some(expired), Poll::Pending) = (expired, &poll) {
        poll = Poll::Ready(Err(expired.into()));
    }
    poll
}
