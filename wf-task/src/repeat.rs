//! Tasks that are created on demand.

use std::future::poll_fn;
use std::task::{Poll, ready};

use wf_poller::Result;
use wf_poller::raw::catch_panic;

use crate::run::{Budget, Run, opaque_debug};
use crate::trace::Probe;
use crate::{FlowError, Task, timeout};

/// Returns a task that calls `factory` when it starts, and then runs the resulting task.
pub fn lazy<T: Task, F: FnOnce() -> T>(factory: F) -> Lazy<F> {
    Lazy(factory)
}

/// The task returned by [`lazy`].
#[must_use = "a task does nothing unless it is awaited or started"]
pub struct Lazy<F>(F);
opaque_debug!(Lazy[F][F]);

impl<T: Task, F: FnOnce() -> T> IntoFuture for Lazy<F> {
    type Output = T::Output;
    type IntoFuture = T::IntoFuture;

    fn into_future(self) -> T::IntoFuture {
        self.0().into_future()
    }
}

/// Sequentially runs the tasks that `next` returns, until it returns `None` or a task fails.
///
/// ```
/// # use wf_task::*;
/// let mut delays = [1, 2, 3].into_iter();
/// repeat(|| Some(wf_poller::sleep(ms(delays.next()?)))).wait()?;
/// # Ok::<(), wf_poller::Error>(())
/// ```
pub fn repeat<T: Task>(mut next: impl FnMut() -> Option<T>) -> impl Future<Output = Result<()>> {
    let mut running: Option<Probe> = None;
    let (mut run, mut index) = (Box::pin(Run::<T>::Done), 0);
    poll_fn(move |cx| {
        let (budget, expired) = (Budget::new(), timeout::last_poll());
        loop {
            if let Some(probe) = &mut running {
                let result =
                    ready!(probe.poll(|| timeout::fail_if_expired(run.as_mut().poll(cx), expired)));
                result.map_err(|cause| FlowError::Step { index, cause })?;
                running = None;
                index += 1;
            }
            ready!(budget.consume_step(cx));
            match (catch_panic(&mut next)?, expired) {
                (None, _) => return Poll::Ready(Ok(())),
                (Some(_), Some(expired)) => return Poll::Ready(Err(expired.into())),
                (Some(task), None) => run.set(Run::new(task)),
            }
            running = Some(Probe::open_numbered("step", index));
        }
    })
}
