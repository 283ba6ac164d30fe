//! Blocking a non-runtime thread on a future.

use std::cell::Cell;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use crate::raw::sync::atomic::{AtomicBool, Ordering};
use crate::raw::sync::thread::{self, Thread};
use crate::{Result, RuntimeError};

thread_local! {
    static MUST_NOT_BLOCK: Cell<Option<&'static str>> = const { Cell::new(None) };
}

/// Makes every later [`block_on`] on the calling thread fail. `thread` is the thread kind shown in
/// the error, such as "poller".
pub fn forbid_blocking(thread: &'static str) {
    MUST_NOT_BLOCK.set(Some(thread));
}

/// Returns an error if blocking the calling thread could deadlock the runtime.
pub fn check_may_block() -> Result<()> {
    match MUST_NOT_BLOCK.get() {
        Some(thread) => Err(RuntimeError::WouldDeadlock { thread }.into()),
        None => Ok(()),
    }
}

/// Runs `future` on the calling thread, which is parked while the future is pending.
///
/// # Errors
///
/// Fails immediately on a poller or compute thread, where blocking could deadlock.
pub fn block_on<F: IntoFuture>(future: F) -> Result<F::Output> {
    check_may_block()?;
    let thread_waker = Arc::new(ThreadWaker {
        thread: thread::current(),
        woken: AtomicBool::new(false),
    });
    let waker = Waker::from(thread_waker.clone());
    let mut future = pin!(future.into_future());
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Ok(output);
        }
        // The flag preserves a wakeup whose park token a nested `block_on` consumed. Acquire pairs
        // with the Release in `wake_by_ref`.
        while !thread_waker.woken.swap(false, Ordering::Acquire) {
            thread::park();
        }
    }
}

struct ThreadWaker {
    thread: Thread,
    woken: AtomicBool,
}

impl Wake for ThreadWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.woken.swap(true, Ordering::Release) {
            self.thread.unpark();
        }
    }
}
