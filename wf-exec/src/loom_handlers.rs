//! Loom models of the handler pool, including its message queue.
//!
//! Under loom the idle timeout expires immediately, so thread exit races with every job.

use std::future::poll_fn;
use std::sync::Arc;

use loom::future::block_on;
use loom::thread;
use wf_poller::raw::oneshot;
use wf_poller::{ErrorKind, Result};

use crate::handler::HandlerExecutor;
use crate::job::{Job, Joinable};
use crate::telemetry::HANDLER_POOL;

fn check_model(
    max_preemptions: usize,
    thread_count: usize,
    queue_limit: usize,
    body: fn(&Arc<HandlerExecutor>),
) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(max_preemptions);
    builder.check(move || {
        body(&HandlerExecutor::new(
            HANDLER_POOL,
            thread_count,
            queue_limit,
        ))
    });
}

pub(crate) fn create_job<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Arc<dyn Joinable<T>> {
    Arc::new(Job::new("q".into(), work))
}

pub(crate) fn wait_for_result<T>(job: &Arc<dyn Joinable<T>>) -> Result<T> {
    block_on(poll_fn(|cx| job.poll(cx.waker())))
}

#[test]
fn loom_no_job_is_lost_when_submission_races_with_thread_exit() {
    check_model(2, 1, 8, |pool| {
        for n in 0..2 {
            let job = create_job(move || n);
            pool.submit(job.clone());
            assert_eq!(wait_for_result(&job).unwrap(), n);
        }
    });
}

#[test]
fn loom_a_job_in_the_overflow_queue_runs() {
    check_model(2, 1, 1, |pool| {
        let jobs = [create_job(|| ()), create_job(|| ())];
        jobs.iter().for_each(|job| pool.submit(job.clone()));
        jobs.iter().for_each(|job| wait_for_result(job).unwrap());
    });
}

#[test]
fn loom_a_blocked_handler_does_not_delay_the_next_job() {
    check_model(1, 2, 8, |pool| {
        let (release, released) = oneshot::channel();
        let (blocked, next) = (
            create_job(|| block_on(released).unwrap()),
            create_job(|| release.send(())),
        );
        pool.submit(blocked.clone());
        pool.submit(next.clone());
        wait_for_result(&blocked).unwrap();
    });
}

#[test]
fn loom_a_handler_racing_shutdown_runs_or_fails() {
    check_model(2, 1, 1, |pool| {
        let (closing_pool, job) = (pool.clone(), create_job(|| ()));
        thread::spawn(move || closing_pool.close());
        pool.submit(job.clone());
        let outcome = wait_for_result(&job).map_err(|error| error.kind());
        assert!(matches!(outcome, Ok(()) | Err(ErrorKind::Cancelled)));
    });
}
