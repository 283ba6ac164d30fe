//! Spawning tasks and yielding.

use std::future::poll_fn;

use std::task::{Poll, Waker};

use crate::{Handle, JoinHandle, local};

/// Spawns `future` on the current runtime, with the caller's deadline. When called on a poller, the
/// task runs on that poller.
///
/// Dropping the handle [detaches](JoinHandle::detach) the task.
pub fn spawn<F>(future: F) -> JoinHandle<F::Output>
where
    F: Future<Output: Send> + Send + 'static,
{
    Handle::with_current(|runtime| runtime.spawn(future))
}

/// Spawns `future` on the calling poller, without a handle or a deadline. It need not be `Send`,
/// and it does not delay a shutdown. A panic terminates the task and is logged.
///
/// # Panics
///
/// If the calling thread is not a poller; see [`Poller::post`](crate::Poller::post).
#[inline]
pub fn spawn_local(future: impl Future<Output = ()> + 'static) {
    let task = Box::pin(future);
    local::with_or_panic(|local| local.tasks.borrow_mut().insert(task));
}

/// Yields to every other runnable task.
pub async fn yield_now() {
    let mut yielded = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut yielded, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

/// Reschedules the running task after a few other runnable tasks, in one batch with all tasks that
/// also called this. Consecutive tasks that make the same system call then find its code in the CPU
/// caches.
///
/// Returns false, without rescheduling, if no other task is runnable. It reschedules the entire
/// task, so call it only from a top-level future.
#[inline]
pub fn defer_current_task() -> bool {
    local::with(|local| local.tasks.borrow_mut().defer_running_task()).unwrap_or(false)
}

/// Wakes `waker` after the calling poller has run this tick's tasks and before it blocks, so that
/// they can share one system call. On other threads, wakes it immediately.
pub fn wake_at_tick_end(waker: &Waker) {
    if local::with(|local| local.tick_end_wakers.borrow_mut().push(waker.clone())).is_none() {
        waker.wake_by_ref();
    }
}
