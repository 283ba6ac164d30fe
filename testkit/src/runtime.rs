//! A runtime per test, and functions that drive futures from the test's thread.

use std::ops::Deref;
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use wf_poller::{Builder, Entered, Handle, Runtime};

use crate::{TEST_TIMEOUT, wait_until};

/// The number of round trips to each poller after which [`run_until_idle`] returns.
const IDLE_ROUND_COUNT: usize = 20;

/// A runtime that is current on the test's thread until it is dropped.
#[derive(Debug)]
pub struct TestRuntime {
    _entered: Entered,
    runtime: Runtime,
}

impl TestRuntime {
    /// Starts a runtime with `poller_count` pollers.
    pub fn new(poller_count: usize) -> Self {
        Self::from_builder(Runtime::builder().pollers(poller_count))
    }

    /// Starts a runtime whose clock advances only on request, so that no timeout expires early.
    pub fn paused(poller_count: usize) -> Self {
        let runtime = Self::new(poller_count);
        runtime.pause();
        runtime
    }

    /// Starts the runtime that `builder` describes.
    pub fn from_builder(builder: Builder) -> Self {
        let runtime = builder.build().expect("failed to start the runtime");
        let _entered = runtime.enter();
        Self { _entered, runtime }
    }

    /// Advances the clock by `duration`, running the pollers until idle before and after.
    pub fn advance_and_run(&self, duration: Duration) {
        run_until_idle(self);
        self.advance(duration);
        run_until_idle(self);
    }

    /// Advances the clock by `timeout`, and calls `before_expiry` 1 ms earlier.
    pub fn advance_to_timeout(&self, timeout: Duration, before_expiry: impl FnOnce()) {
        let last_step = Duration::from_millis(1);
        self.advance_and_run(timeout - last_step);
        before_expiry();
        self.advance_and_run(last_step);
    }

    /// Advances the clock by `step` repeatedly until `condition` is true.
    #[track_caller]
    pub fn advance_until(&self, step: Duration, mut condition: impl FnMut() -> bool) {
        wait_until("the condition holds after advancing the clock", || {
            let is_met = condition();
            if !is_met {
                self.advance(step);
            }
            is_met
        });
    }

    /// Calls `function` while every poller is blocked, so that it cannot race with their tasks.
    pub fn with_pollers_blocked<T>(&self, function: impl FnOnce() -> T) -> T {
        let (blocked_sender, blocked_receiver) = mpsc::channel();
        // Dropping these senders unblocks the pollers.
        let mut unblock_senders = Vec::new();
        for poller in self.pollers() {
            let blocked_sender = blocked_sender.clone();
            let (unblock_sender, unblock_receiver) = mpsc::channel::<()>();
            poller.post(move || _ = (blocked_sender.send(()), unblock_receiver.recv()));
            let blocked = blocked_receiver.recv_timeout(TEST_TIMEOUT);
            blocked.expect("the poller did not run the blocking job");
            unblock_senders.push(unblock_sender);
        }
        function()
    }
}

impl Deref for TestRuntime {
    type Target = Handle;

    fn deref(&self) -> &Handle {
        &self.runtime
    }
}

/// Gives every poller of `runtime` enough ticks to process the events that it has received.
pub fn run_until_idle(runtime: &Handle) {
    for poller in runtime.pollers().repeat(IDLE_ROUND_COUNT) {
        wait(poller.spawn(wf_poller::yield_now())).expect("the runtime has stopped");
    }
}

/// Runs `future` on the calling thread, with an executor that is independent of wf. It polls only
/// when woken and panics after [`TEST_TIMEOUT`], so a lost wake-up fails the test.
#[track_caller]
pub fn wait<F: IntoFuture>(future: F) -> F::Output {
    struct ThreadWaker {
        thread: Thread,
        is_woken: AtomicBool,
    }
    impl Wake for ThreadWaker {
        fn wake(self: Arc<Self>) {
            self.is_woken.store(true, Ordering::SeqCst);
            self.thread.unpark();
        }
    }
    let state = Arc::new(ThreadWaker {
        thread: thread::current(),
        is_woken: AtomicBool::new(false),
    });
    let waker = Waker::from(state.clone());
    let deadline = Instant::now() + TEST_TIMEOUT;
    let mut future = pin!(future.into_future());
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return output;
        }
        while !state.is_woken.swap(false, Ordering::SeqCst) {
            let remaining = deadline.checked_duration_since(Instant::now());
            thread::park_timeout(remaining.expect("the future did not complete in `TEST_TIMEOUT`"));
        }
    }
}

/// Polls the borrowed `future` once with a no-op waker, and returns the result of that poll.
pub fn poll_by_ref<F: Future + Unpin>(future: &mut F) -> Poll<F::Output> {
    Pin::new(future).poll(&mut Context::from_waker(Waker::noop()))
}

/// Polls `future` once, which starts a call or queues a job.
pub fn poll_once<F: IntoFuture>(future: F) -> StartedFuture<F::IntoFuture> {
    let mut started = StartedFuture {
        future: Box::pin(future.into_future()),
        output: None,
    };
    started.is_finished();
    started
}

/// A future that has been polled. Dropping it cancels the future.
#[must_use = "dropping it cancels the future"]
pub struct StartedFuture<F: Future> {
    future: Pin<Box<F>>,
    output: Option<F::Output>,
}

impl<F: Future> StartedFuture<F> {
    /// Polls the future unless it has completed, and returns whether it has.
    pub fn is_finished(&mut self) -> bool {
        let cx = &mut Context::from_waker(Waker::noop());
        if self.output.is_none()
            && let Poll::Ready(output) = self.future.as_mut().poll(cx)
        {
            self.output = Some(output);
        }
        self.output.is_some()
    }

    /// Returns the future's output, running it with [`wait`] if necessary.
    #[track_caller]
    pub fn wait(self) -> F::Output {
        match self.output {
            Some(output) => output,
            None => wait(self.future),
        }
    }
}

impl<F: Future> std::fmt::Debug for StartedFuture<F> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("StartedFuture").finish_non_exhaustive()
    }
}
