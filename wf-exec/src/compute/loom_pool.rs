//! Loom models of the compute pool. Loom reports a lost wakeup as a deadlock.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use loom::future::block_on;
use loom::thread;
use wf_poller::ErrorKind;
use wf_poller::raw::oneshot;

use super::pool::Pool;
use crate::job::QueuedJob;
use crate::loom_handlers::{create_job, wait_for_result};

fn check_model(max_preemptions: usize, thread_count: usize, body: fn(&Arc<Pool>)) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(max_preemptions);
    builder.check(move || {
        let pool = Pool::new(thread_count, 8, None);
        body(&pool);
        pool.close();
    });
}

#[test]
fn loom_no_job_is_lost_when_submission_races_with_worker_sleep() {
    check_model(3, 1, |pool| {
        for n in 0..2 {
            let job = create_job(move || n);
            pool.submit([job.clone() as QueuedJob]);
            assert_eq!(wait_for_result(&job).unwrap(), n);
        }
    });
}

#[test]
fn loom_a_deferred_waker_does_not_wait_for_a_long_job() {
    check_model(2, 1, |pool| {
        let (release, released) = oneshot::channel();
        let (short, long) = (
            create_job(|| ()),
            create_job(|| block_on(released).unwrap()),
        );
        pool.submit([short.clone() as QueuedJob, long.clone()]);
        wait_for_result(&short).unwrap();
        release.send(());
        wait_for_result(&long).unwrap();
    });
}

#[test]
fn loom_a_job_queued_after_a_long_job_runs_on_the_idle_thread() {
    check_model(1, 2, |pool| {
        let (release, released) = oneshot::channel();
        let first = create_job(|| ());
        let (long, last) = (
            create_job(|| block_on(released).unwrap()),
            create_job(|| ()),
        );
        pool.submit([first.clone() as QueuedJob, long.clone()]);
        wait_for_result(&first).unwrap();
        pool.submit([last.clone() as QueuedJob]);
        wait_for_result(&last).unwrap();
        release.send(());
        wait_for_result(&long).unwrap();
    });
}

#[test]
fn loom_a_job_racing_shutdown_runs_or_fails() {
    check_model(4, 1, |pool| {
        let closing_pool = pool.clone();
        thread::spawn(move || closing_pool.close());
        let run_count = Arc::new(AtomicUsize::new(0));
        let counter = run_count.clone();
        let job = create_job(move || counter.fetch_add(1, SeqCst));
        pool.submit([job.clone() as QueuedJob]);
        let outcome = (
            wait_for_result(&job).map_err(|error| error.kind()),
            run_count.load(SeqCst),
        );
        assert!(matches!(
            outcome,
            (Ok(0), 1) | (Err(ErrorKind::Cancelled), 0)
        ));
    });
}

#[test]
fn loom_cancel_reports_whether_the_job_started() {
    check_model(4, 1, |pool| {
        let run_count = Arc::new(AtomicUsize::new(0));
        let counter = run_count.clone();
        let (dropped, later) = (
            create_job(move || counter.fetch_add(1, SeqCst)),
            create_job(|| ()),
        );
        pool.submit([dropped.clone() as QueuedJob]);
        let started = dropped.cancel(wf_poller::ErrorKind::Cancelled);
        pool.submit([later.clone() as QueuedJob]);
        wait_for_result(&later).unwrap();
        assert_eq!(
            (run_count.load(SeqCst), Arc::strong_count(&run_count)),
            (started.into(), 1)
        );
    });
}

#[test]
fn loom_no_job_is_lost_when_the_pool_shrinks() {
    check_model(1, 2, |pool| {
        // `first` blocks until `second` has completed, so each needs its own thread.
        let (release, released) = oneshot::channel();
        let (first, second) = (
            create_job(|| block_on(released).unwrap()),
            create_job(|| ()),
        );
        pool.submit([first.clone() as QueuedJob, second.clone()]);
        wait_for_result(&second).unwrap();
        release.send(());
        wait_for_result(&first).unwrap();

        pool.resize(1);
        let last = create_job(|| ());
        pool.submit([last.clone() as QueuedJob]);
        wait_for_result(&last).unwrap();
    });
}
