//! Process isolation and runtime helpers.

use std::panic;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use wf::{Handle, Runtime};
use wf_fault_tests::execution_log;
use wf_testkit::run_until_idle;
use wf_testkit::usage::run_isolated;

/// Runs `test` in its own process, and fails it on any panic, including one that wf catches.
pub(crate) fn run_isolated_strict(test: impl FnOnce()) {
    static PANICKED: AtomicBool = AtomicBool::new(false);
    run_isolated(|| {
        let default_hook = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            PANICKED.store(true, Ordering::SeqCst);
            default_hook(info);
        }));
        execution_log::enable();
        test();
        assert!(!PANICKED.load(Ordering::SeqCst), "a thread has panicked");
    });
}

pub(crate) fn create_runtime(pollers: usize) -> Runtime {
    Runtime::builder().pollers(pollers).build().unwrap()
}

pub(crate) fn advance_clock(runtime: &Handle, duration: Duration) {
    runtime.advance(duration);
    run_until_idle(runtime);
}
