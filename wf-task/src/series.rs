//! Sequential execution of steps.
//!
//! A series advances in a loop, so it uses constant stack. The running step is removed from the
//! queue, so its callback can modify the queue.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};

use wf_poller::Result;
use wf_poller::raw::catch_panic;
use wf_poller::raw::sync::Mutex;

use crate::run::{Budget, Run, opaque_debug};
use crate::trace::Probe;
use crate::{FlowError, Outcome, Task, timeout};

/// Runs steps in order with a shared context, and returns that context.
///
/// A failed step stops the series, unless its callback handles the failure. A series is itself a
/// task, so a nested series has its own context and last step, and [`finish`](Self::finish) ends
/// only the nested one.
///
/// ```
/// # use wf_task::*;
/// let log = Series::with_context(Vec::new())
///     .then(wf_poller::sleep(ms(1)))
///     .then_with(async { Ok(2) }, |series, pages| {
///         for page in 0..pages? {
///             series.push_back_with(async move { Ok(page) }, |series, page| {
///                 series.context.push(page?);
///                 Ok(())
///             });
///         }
///         Ok(())
///     })
///     .wait()?;
/// assert_eq!(log, [0, 1]);
/// # Ok::<(), wf_poller::Error>(())
/// ```
#[must_use = "a task does nothing unless it is awaited or started"]
pub struct Series<'a, C = ()> {
    /// The state that the steps' callbacks share.
    pub context: C,
    queue: VecDeque<BoxStep<'a, C>>,
    last: Option<BoxStep<'a, C>>,
    cancelled: bool,
    inbox: Option<Arc<Inbox<'a, C>>>,
}

type BoxStep<'a, C> = Pin<Box<dyn Step<'a, C> + Send + 'a>>;
type Edit<'a, C> = Box<dyn FnOnce(&mut Series<'a, C>) + Send + 'a>;
/// `None` once the series has no remaining steps.
type Inbox<'a, C> = Mutex<Option<Vec<Edit<'a, C>>>>;

impl Series<'_> {
    /// Creates an empty series without a context.
    pub fn new() -> Self {
        Self::default()
    }
}

impl<C: Default> Default for Series<'_, C> {
    fn default() -> Self {
        Self::with_context(C::default())
    }
}

impl<'a, C> Series<'a, C> {
    /// Creates an empty series with `context`.
    pub fn with_context(context: C) -> Self {
        Self {
            context,
            queue: VecDeque::new(),
            last: None,
            cancelled: false,
            inbox: None,
        }
    }

    /// Appends `task`. Its value is discarded.
    pub fn then(mut self, task: impl Task<IntoFuture: Send> + Send + 'a) -> Self {
        self.push_back(task);
        self
    }

    /// Appends `task`, with a callback that receives the series and the task's result. The step
    /// fails only if the callback fails.
    pub fn then_with<T: Task<IntoFuture: Send> + Send + 'a, O: Outcome>(
        mut self,
        task: T,
        callback: impl FnOnce(&mut Self, Result<T::Value>) -> O + Send + 'a,
    ) -> Self {
        self.push_back_with(task, callback);
        self
    }

    /// Appends a step whose task `factory` creates from the context when the step starts.
    pub fn then_lazy<T: Task<IntoFuture: Send> + Send + 'a>(
        mut self,
        factory: impl FnOnce(&mut C) -> T + Send + 'a,
    ) -> Self {
        let (run, factory) = (Run::<T>::Done, Some(factory));
        self.queue.push_back(Box::pin(LazyStep { run, factory }));
        self
    }

    /// Sets the step that runs after all others, including those pushed later. It does not run
    /// after a failure or a cancellation.
    pub fn last(self, task: impl Task<IntoFuture: Send> + Send + 'a) -> Self {
        self.last_with(task, |_, result| result)
    }

    /// Like [`last`](Self::last), with a callback as in [`then_with`](Self::then_with).
    pub fn last_with<T: Task<IntoFuture: Send> + Send + 'a, O: Outcome>(
        mut self,
        task: T,
        callback: impl FnOnce(&mut Self, Result<T::Value>) -> O + Send + 'a,
    ) -> Self {
        self.last = Some(box_step(task, callback));
        self
    }

    /// Like [`then`](Self::then), for a borrowed or running series.
    pub fn push_back(&mut self, task: impl Task<IntoFuture: Send> + Send + 'a) {
        self.push_back_with(task, |_, result| result);
    }

    /// Like [`then_with`](Self::then_with), for a borrowed or running series.
    pub fn push_back_with<T: Task<IntoFuture: Send> + Send + 'a, O: Outcome>(
        &mut self,
        task: T,
        callback: impl FnOnce(&mut Self, Result<T::Value>) -> O + Send + 'a,
    ) {
        self.queue.push_back(box_step(task, callback));
    }

    /// Inserts `task` as the next step.
    pub fn push_front(&mut self, task: impl Task<IntoFuture: Send> + Send + 'a) {
        self.push_front_with(task, |_, result| result);
    }

    /// Inserts `task` as the next step, with a callback as in [`then_with`](Self::then_with).
    pub fn push_front_with<T: Task<IntoFuture: Send> + Send + 'a, O: Outcome>(
        &mut self,
        task: T,
        callback: impl FnOnce(&mut Self, Result<T::Value>) -> O + Send + 'a,
    ) {
        self.queue.push_front(box_step(task, callback));
    }

    /// Drops the queued steps, so that the series runs its last step and succeeds.
    pub fn finish(&mut self) {
        self.queue.clear();
    }

    /// Fails the series with `Cancelled` before its next step. To also interrupt the running step,
    /// use [`Task::cancel_with`].
    pub fn cancel(&mut self) {
        self.cancelled = true;
    }

    /// Returns a handle through which other tasks and threads can modify the running series.
    pub fn handle(&mut self) -> SeriesHandle<'a, C> {
        let new_inbox = || Arc::new(Mutex::new(Some(Vec::new())));
        SeriesHandle(Arc::downgrade(self.inbox.get_or_insert_with(new_inbox)))
    }

    fn next_step(&mut self) -> Result<Option<BoxStep<'a, C>>> {
        while let Some(inbox) = &self.inbox {
            let mut inbox = inbox.lock();
            let edits = inbox.as_mut().map(std::mem::take).unwrap_or_default();
            if edits.is_empty() {
                // Close the inbox under the lock, so that each edit is either applied or rejected.
                inbox.take_if(|_| self.queue.is_empty() && self.last.is_none());
                break;
            }
            drop(inbox);
            catch_panic(|| edits.into_iter().for_each(|edit| edit(self)))?;
        }
        if self.cancelled {
            return Err(FlowError::Cancelled.into());
        }
        Ok(self.queue.pop_front().or_else(|| self.last.take()))
    }
}

/// Modifies a running [`Series`] from another task or thread; see [`Series::handle`].
pub struct SeriesHandle<'a, C = ()>(Weak<Inbox<'a, C>>);

impl<'a, C> SeriesHandle<'a, C> {
    /// Schedules `edit` to run before the next step, unless the series fails first. Returns false
    /// if the series has ended.
    pub fn edit(&self, edit: impl FnOnce(&mut Series<'a, C>) + Send + 'a) -> bool {
        let Some(inbox) = self.0.upgrade() else {
            return false;
        };
        let mut edits = inbox.lock();
        edits
            .as_mut()
            .map(|edits| edits.push(Box::new(edit)))
            .is_some()
    }
}

impl<C> Clone for SeriesHandle<'_, C> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

trait Step<'a, C> {
    fn poll(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        probe: &mut Probe,
        series: &mut Series<'a, C>,
    ) -> Poll<Result<()>>;
}

pin_project_lite::pin_project! {
    struct CallbackStep<T: IntoFuture, F> {
        #[pin]
        run: Run<T>,
        callback: Option<F>,
    }
}

fn box_step<'a, C, T: Task<IntoFuture: Send> + Send + 'a, O: Outcome>(
    task: T,
    callback: impl FnOnce(&mut Series<'a, C>, Result<T::Value>) -> O + Send + 'a,
) -> BoxStep<'a, C> {
    let (run, callback) = (Run::new(task), Some(callback));
    Box::pin(CallbackStep { run, callback })
}

impl<'a, C, T: Task, F, O: Outcome> Step<'a, C> for CallbackStep<T, F>
where
    F: FnOnce(&mut Series<'a, C>, Result<T::Value>) -> O,
{
    fn poll(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        probe: &mut Probe,
        series: &mut Series<'a, C>,
    ) -> Poll<Result<()>> {
        let this = self.project();
        let result = ready!(probe.poll(|| this.run.poll(cx)));
        let callback = this.callback.take().expect("a step finishes once");
        Poll::Ready(catch_panic(|| callback(series, result).into_result().map(drop)).flatten())
    }
}

pin_project_lite::pin_project! {
    struct LazyStep<T: IntoFuture, F> {
        #[pin]
        run: Run<T>,
        factory: Option<F>,
    }
}

impl<'a, C, T: Task, F: FnOnce(&mut C) -> T> Step<'a, C> for LazyStep<T, F> {
    fn poll(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        probe: &mut Probe,
        series: &mut Series<'a, C>,
    ) -> Poll<Result<()>> {
        let mut this = self.project();
        probe.poll(|| {
            if let Some(factory) = this.factory.take() {
                let task = catch_panic(|| factory(&mut series.context))?;
                this.run.set(Run::new(task));
            }
            this.run.poll(cx).map_ok(drop)
        })
    }
}

impl<'a, C> IntoFuture for Series<'a, C> {
    type Output = Result<C>;
    type IntoFuture = SeriesRun<'a, C>;

    fn into_future(self) -> SeriesRun<'a, C> {
        SeriesRun {
            running: None,
            series: Some(self),
            index: 0,
        }
    }
}

/// The future of a [`Series`].
#[must_use = "a task does nothing unless it is awaited or started"]
pub struct SeriesRun<'a, C> {
    running: Option<(BoxStep<'a, C>, Probe)>,
    series: Option<Series<'a, C>>,
    index: usize,
}
opaque_debug!(Series[C]['_, C], SeriesHandle[C]['_, C], SeriesRun[C]['_, C]);

impl<C> Unpin for SeriesRun<'_, C> {}

impl<C> SeriesRun<'_, C> {
    fn poll_steps(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        let series = self.series.as_mut().expect("polled after completion");
        let (budget, expired) = (Budget::new(), timeout::last_poll());
        loop {
            let index = self.index;
            if let Some((step, probe)) = &mut self.running {
                let result = ready!(timeout::fail_if_expired(
                    step.as_mut().poll(cx, probe, series),
                    expired
                ));
                self.running = None;
                self.index += 1;
                result.map_err(|cause| FlowError::Step { index, cause })?;
                continue;
            }
            ready!(budget.consume_step(cx));
            let Some(step) = series.next_step()? else {
                return Poll::Ready(Ok(()));
            };
            if let Some(expired) = expired {
                return Poll::Ready(Err(expired.into()));
            }
            self.running = Some((step, Probe::open_numbered("step", index)));
        }
    }
}

impl<C> Future for SeriesRun<'_, C> {
    type Output = Result<C>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<C>> {
        let result = ready!(self.poll_steps(cx));
        let series = self
            .series
            .take()
            .expect("`poll_steps` checked that the series is present");
        Poll::Ready(result.map(|()| series.context))
    }
}
