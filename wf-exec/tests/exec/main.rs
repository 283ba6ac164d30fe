//! Tests of wf-exec's public API.
#![cfg(not(wf_loom))]

mod algorithm;
mod cancelled_writes;
mod compute;
mod files;
mod jobs;
mod limits;
#[cfg(target_os = "linux")]
mod process;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod seccomp;

use std::pin::Pin;
use std::sync::mpsc;
use std::task::{Context, Waker};

use wf_exec::{ExecSettings, Go};
use wf_poller::{Builder, Runtime};
use wf_testkit::TestRuntime;

fn configure_runtime(settings: ExecSettings) -> Builder {
    Runtime::builder().pollers(2).with(settings)
}

fn start_runtime(settings: ExecSettings) -> TestRuntime {
    TestRuntime::from_builder(configure_runtime(settings))
}

/// Polls `future` once, which submits its job, and asserts that it is pending.
fn start_future<F: Future>(future: F) -> Pin<Box<F>> {
    let mut future = Box::pin(future);
    let cx = &mut Context::from_waker(Waker::noop());
    assert!(future.as_mut().poll(cx).is_pending());
    future
}

type Work = Box<dyn FnOnce() + Send>;

/// A running job that blocks its thread until `release` is dropped.
struct BlockedWorker {
    release: mpsc::Sender<()>,
    job: Pin<Box<Go<()>>>,
}

fn block_worker(run: impl FnOnce(Work) -> Go<()>) -> BlockedWorker {
    let ((release, released), (start, has_started)) = (mpsc::channel(), mpsc::channel());
    let job = start_future(run(Box::new(move || {
        start.send(()).unwrap();
        released.recv().unwrap_err();
    })));
    has_started.recv().unwrap();
    BlockedWorker { release, job }
}
