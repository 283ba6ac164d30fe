//! The `Task` extension trait.

use std::borrow::Cow;
use std::pin::Pin;
use std::time::Duration;

use wf_poller::raw::catch_panic;
use wf_poller::{Result, RuntimeError, block_on, deadline, spawn};

use crate::CancelHandle;
use crate::cancel::Cancellable;
use crate::run::Run;
use crate::timeout::{self, IntoDeadline, TimeBounds, TimeReserve, Timeout};
use crate::trace::{Named, RecordTrace, Traced, Tracer};

/// The output of a task: a [`Result`], or `()` for an infallible task.
#[diagnostic::on_unimplemented(
    message = "a task must return `wf::Result<_>` or `()`, not `{Self}`",
    note = "wrap a plain value in `Ok(..)`, and convert another error with `?` or `Error::other`"
)]
pub trait Outcome {
    /// The success value.
    type Value;

    /// Converts this output into a `Result`.
    fn into_result(self) -> Result<Self::Value>;
}

impl<T> Outcome for Result<T> {
    type Value = T;

    #[inline]
    fn into_result(self) -> Self {
        self
    }
}

impl Outcome for () {
    type Value = ();

    #[inline]
    fn into_result(self) -> Result<()> {
        Ok(())
    }
}

/// A type-erased task, returned by [`Task::boxed`].
pub type BoxTask<'a, V> = Pin<Box<dyn Future<Output = Result<V>> + Send + 'a>>;

/// Any value that can be awaited for a [`Result`] or `()`.
///
/// Each wrapper returns a flat `Result` of the same value, so wrappers compose without nesting, and
/// converts a panic into an error.
pub trait Task: IntoFuture<Output: Outcome<Value = Self::Value>> + Sized {
    /// The task's success value.
    type Value;

    /// Runs the task on the calling thread, which is parked while the task is pending.
    ///
    /// On a poller or compute thread it fails immediately, because blocking could deadlock.
    fn wait(self) -> Result<Self::Value> {
        block_on(Run::new(self)).flatten()
    }

    /// Spawns the task on a poller, with the caller's deadline.
    ///
    /// `callback` is called on that poller exactly once: with the result, or with a `Cancelled`
    /// error if the runtime stops first. It must not block.
    fn start(self, callback: impl FnOnce(Result<Self::Value>) + Send + 'static)
    where
        Self: IntoFuture<IntoFuture: Send> + Send + 'static,
    {
        let mut callback = Callback(Some(callback), std::marker::PhantomData);
        let run = timeout::enforce_deadline(self);
        spawn(async move { callback.call(run.await) }).detach_daemon();
    }

    /// Spawns the task in the background, with the timeout `budget` instead of the caller's
    /// deadline. A graceful shutdown waits for it. A failure is logged as a `tracing` warning.
    fn detach(self, budget: Duration)
    where
        Self: IntoFuture<IntoFuture: Send> + Send + 'static,
    {
        let task = self.timeout(budget);
        deadline::scope(None, || spawn(async { task.await.map(drop) })).detach();
    }

    /// Times out at `deadline`: an instant, or a duration measured from this call.
    ///
    /// All nested tasks inherit the deadline. An earlier inherited deadline still applies.
    fn deadline(self, deadline: impl IntoDeadline) -> Timeout<Self> {
        let deadline = deadline.into_deadline();
        Timeout::new(
            self,
            TimeBounds {
                deadline,
                ..TimeBounds::INHERITED
            },
        )
    }

    /// Like [`deadline`](Self::deadline), but measured from the task's first poll.
    fn timeout(self, timeout: Duration) -> Timeout<Self> {
        Timeout::new(
            self,
            TimeBounds {
                timeout,
                ..TimeBounds::INHERITED
            },
        )
    }

    /// Times out `reserve` before the inherited deadline, which reserves that time for subsequent
    /// tasks. Without an inherited deadline, it has no effect.
    #[doc(alias = "reserve_time")]
    fn leaving(self, reserve: Duration) -> Timeout<Self> {
        Timeout::new(
            self,
            TimeBounds {
                reserve: TimeReserve::Time(reserve),
                ..TimeBounds::INHERITED
            },
        )
    }

    /// Fails the task with `Cancelled` once `handle` is cancelled.
    fn cancel_with(self, handle: &CancelHandle) -> Cancellable<Self> {
        handle.bind_task(self)
    }

    /// Erases the task's type, so that different tasks can be stored in one collection.
    fn boxed<'a>(self) -> BoxTask<'a, Self::Value>
    where
        Self: IntoFuture<IntoFuture: Send> + Send + 'a,
    {
        Box::pin(Run::new(self))
    }

    /// Adds a span called `name` to any trace that the task runs in.
    fn named(self, name: impl Into<Cow<'static, str>>) -> Named<Self> {
        Named::new(self, name.into())
    }

    /// Traces the task, and returns its result with its [`Trace`](crate::trace::Trace). The outer
    /// result is always `Ok`.
    fn traced(self) -> Traced<Self> {
        Traced::new(self)
    }

    /// Traces the task as `name`. `tracer` stores the trace if the task is slow, fails or is
    /// dropped before completion.
    fn trace(self, name: impl Into<Cow<'static, str>>, tracer: &Tracer) -> RecordTrace<Self> {
        RecordTrace::new(self, name.into(), tracer)
    }
}

impl<T: IntoFuture<Output: Outcome>> Task for T {
    type Value = <T::Output as Outcome>::Value;
}

/// A callback that is called with a `Cancelled` error if it is dropped without having been called.
struct Callback<V, F: FnOnce(Result<V>)>(Option<F>, std::marker::PhantomData<fn(V)>);

impl<V, F: FnOnce(Result<V>)> Callback<V, F> {
    fn call(&mut self, result: Result<V>) {
        if let Some(callback) = self.0.take()
            && let Err(error) = catch_panic(|| callback(result))
        {
            tracing::error!(%error, "a task's callback panicked");
        }
    }
}

impl<V, F: FnOnce(Result<V>)> Drop for Callback<V, F> {
    fn drop(&mut self) {
        if self.0.is_some() {
            self.call(Err(RuntimeError::Dropped.into()));
        }
    }
}
