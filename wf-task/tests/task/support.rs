//! Simulated time, manual polling, and drop counting.

use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::Duration;

use wf_poller::{Error, ErrorKind, Handle, Instant, Result, sleep, sleep_until, yield_now};
use wf_task::{Task, ms};
use wf_testkit::TestRuntime;
pub(crate) use wf_testkit::poll_by_ref;

/// A timeout that no test reaches, even on a loaded machine.
pub(crate) const LONG_TIMEOUT: Duration = Duration::from_secs(3600);

/// Runs `test` on a poller whose clock advances by 1 ms whenever the other tasks are idle.
pub(crate) fn run_simulated(test: impl Future<Output = ()> + Send + 'static) {
    let runtime = TestRuntime::paused(1);
    let simulation = runtime.spawn(async {
        let clock = wf_poller::spawn(async {
            loop {
                for _ in 0..32 {
                    yield_now().await;
                }
                Handle::current().advance(ms(1));
                sleep_until(Instant::now()).await;
            }
        });
        let _clock = clock.abort_on_drop();
        test.await;
    });
    simulation.wait().unwrap();
}

/// Returns the task's output, and its duration in milliseconds on the runtime's clock.
pub(crate) async fn measure_millis<T: IntoFuture>(task: T) -> (T::Output, u128) {
    let start = Instant::now();
    (task.await, start.elapsed().as_millis())
}

pub(crate) async fn succeed_after<T>(millis: u64, value: T) -> Result<T> {
    sleep(ms(millis)).await;
    Ok(value)
}

pub(crate) async fn fail_after<T>(millis: u64) -> Result<T> {
    if millis > 0 {
        sleep(ms(millis)).await;
    }
    Err(std::io::Error::other("injected error").into())
}

pub(crate) async fn never_complete<T>() -> Result<T> {
    std::future::pending().await
}

pub(crate) async fn panic_on_poll<T>() -> Result<T> {
    panic!("injected panic")
}

#[track_caller]
pub(crate) fn expect_error<T>(result: Result<T>) -> Error {
    result.err().expect("expected an error")
}

#[track_caller]
pub(crate) fn expect_error_kind<T>(result: Result<T>) -> ErrorKind {
    expect_error(result).kind()
}

/// Polls `task` once, asserts that it is pending, and returns its future.
#[track_caller]
pub(crate) fn expect_pending<T: IntoFuture>(task: T) -> Pin<Box<T::IntoFuture>> {
    let mut future = Box::pin(task.into_future());
    assert!(poll_by_ref(&mut future).is_pending());
    future
}

/// Polls `task` once, and returns its output. Panics if it is pending.
#[track_caller]
pub(crate) fn expect_ready<T: IntoFuture>(task: T) -> T::Output {
    match poll_by_ref(&mut pin!(task.into_future())) {
        Poll::Ready(output) => output,
        Poll::Pending => panic!("the task is still pending"),
    }
}

/// An atomic counter that tasks share.
#[derive(Clone, Default)]
pub(crate) struct SharedCounter(Arc<AtomicUsize>);

/// Increments its counter when dropped.
pub(crate) struct DropGuard(SharedCounter);

impl SharedCounter {
    pub(crate) fn increment(&self) -> usize {
        self.0.fetch_add(1, Ordering::SeqCst)
    }

    pub(crate) fn get(&self) -> usize {
        self.0.load(Ordering::SeqCst)
    }

    pub(crate) fn drop_guard(&self) -> DropGuard {
        DropGuard(self.clone())
    }

    /// Wraps `task` so that dropping it increments this counter.
    pub(crate) fn count_drop<T: Future>(
        &self,
        task: T,
    ) -> impl Future<Output = T::Output> + use<T> {
        let drop_guard = self.drop_guard();
        async {
            let _drop_guard = drop_guard;
            task.await
        }
    }
}

impl Drop for DropGuard {
    fn drop(&mut self) {
        self.0.increment();
    }
}

/// Records events in order.
#[derive(Default)]
pub(crate) struct Log(Mutex<Vec<&'static str>>);

impl Log {
    pub(crate) async fn record(&self, entry: &'static str) {
        self.0.lock().unwrap().push(entry);
    }

    pub(crate) fn text(&self) -> String {
        self.0.lock().unwrap().join(" ")
    }
}
