//! The behaviour that compute and handler pools share.

use std::assert_matches;
use std::cell::Cell;
use std::sync::{Arc, Barrier, Mutex};
use std::time::Duration;

use wf_exec::{ComputePool, ExecSettings, Go, HandlerPool, JobError, blocking, go};
use wf_poller::raw::queue_time;
use wf_poller::{ErrorKind, Handle, Instant, Runtime, block_on, deadline};
use wf_testkit::{wait, wait_until};

use crate::{Work, block_worker, configure_runtime, start_future};

const SECOND: Duration = Duration::from_secs(1);

/// The type of pool under test. Each has one thread and a `queue_limit` of four.
#[derive(Clone, Copy, Debug)]
enum PoolKind {
    Compute,
    Handler,
}

impl PoolKind {
    fn run<T: Send + 'static>(self, work: impl FnOnce() -> T + Send + 'static) -> Go<T> {
        match self {
            Self::Compute => go("rank", work),
            Self::Handler => blocking(work),
        }
    }

    fn resize(self, threads: usize) {
        match self {
            Self::Compute => ComputePool::current().resize(threads),
            Self::Handler => HandlerPool::current().resize(threads),
        }
    }

    fn create_timeout_error(self, started: bool) -> JobError {
        let queue = match self {
            Self::Compute => "rank".into(),
            Self::Handler => "handler".into(),
        };
        JobError::TimedOut { queue, started }
    }
}

fn for_each_pool_kind(test: impl Fn(PoolKind, Runtime)) {
    for kind in [PoolKind::Compute, PoolKind::Handler] {
        let runtime = configure_runtime(ExecSettings {
            compute_threads: 1,
            handler_threads: 1,
            queue_limit: 4,
            ..Default::default()
        })
        .build()
        .unwrap();
        runtime.pause();
        let _entered = runtime.enter();
        test(kind, runtime);
    }
}

/// Returns a closure that sets a flag, and the flag, whose reference count shows when the closure
/// is dropped.
fn create_flagged_job() -> (Work, Arc<Mutex<bool>>) {
    let has_run = Arc::new(Mutex::new(false));
    let flag = has_run.clone();
    (Box::new(move || *flag.lock().unwrap() = true), has_run)
}

fn is_dropped_without_running(has_run: Arc<Mutex<bool>>) -> bool {
    Arc::into_inner(has_run).is_some_and(|has_run| !has_run.into_inner().unwrap())
}

/// Returns a closure that stores a clone of `reference_count` in a thread-local, until the thread
/// exits.
fn track_thread_exit(reference_count: &Arc<()>) -> impl FnOnce() + Send + use<> {
    thread_local!(static TRACKER: Cell<Option<Arc<()>>> = const { Cell::new(None) });
    let reference_count = reference_count.clone();
    || TRACKER.set(Some(reference_count))
}

#[test]
fn a_job_is_lazy() {
    for_each_pool_kind(|kind, _runtime| {
        let (work, has_run) = create_flagged_job();
        let unpolled = kind.run(work);
        assert_eq!(wait(kind.run(|| 7)).unwrap(), 7);
        drop(unpolled);
        assert!(is_dropped_without_running(has_run));
    });
}

#[test]
fn a_panic_is_returned_to_the_caller_and_the_thread_survives() {
    for_each_pool_kind(|kind, _runtime| {
        let get_thread_id = || wait(kind.run(|| std::thread::current().id())).unwrap();
        let before = get_thread_id();
        let error = wait(kind.run(|| panic!("out of range"))).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Panicked);
        assert!(error.to_string().contains("out of range"));
        assert_eq!(get_thread_id(), before);
    });
}

#[test]
fn a_panic_while_dropping_a_cancelled_result_is_isolated() {
    struct PanicOnDrop;
    impl Drop for PanicOnDrop {
        fn drop(&mut self) {
            panic!("injected destructor panic");
        }
    }
    for_each_pool_kind(|kind, _runtime| {
        let barrier = Arc::new(Barrier::new(2));
        let job_barrier = barrier.clone();
        let job =
            start_future(kind.run(move || (job_barrier.wait(), job_barrier.wait(), PanicOnDrop)));
        barrier.wait();
        drop(job);
        barrier.wait();
        assert_eq!(wait(kind.run(|| 1)).unwrap(), 1);
    });
}

#[test]
fn a_dropped_job_is_freed_immediately_and_never_runs() {
    for_each_pool_kind(|kind, _runtime| {
        let blocked_worker = block_worker(|work| kind.run(work));
        // This exceeds `queue_limit`.
        for _ in 0..10 {
            let (work, has_run) = create_flagged_job();
            drop(start_future(kind.run(work)));
            assert!(is_dropped_without_running(has_run));
        }
        drop(blocked_worker);
        assert_eq!(wait(kind.run(|| 1)).unwrap(), 1);
    });
}

#[test]
fn the_closure_inherits_the_callers_deadline_and_runtime() {
    for_each_pool_kind(|kind, runtime| {
        runtime.advance(1000 * SECOND);
        let expires_at = Some(Instant::now() + SECOND);
        let read_context = || kind.run(|| (deadline::current(), Instant::now()));
        assert_eq!(
            wait(deadline::with_deadline(expires_at, read_context())).unwrap(),
            (expires_at, runtime.now())
        );
        assert_eq!(wait(read_context()).unwrap().0, None);
    });
}

#[test]
fn a_timeout_reports_the_queue_and_whether_the_job_started() {
    for_each_pool_kind(|kind, runtime| {
        let expires_at = Some(Instant::now() + SECOND);
        let running = deadline::scope(expires_at, || block_worker(|work| kind.run(work)));
        let (work, has_run) = create_flagged_job();
        let queued = deadline::scope(expires_at, || start_future(kind.run(work)));
        let queued = runtime.spawn(queued);
        runtime.advance(SECOND);

        let error = wait(queued).unwrap().unwrap_err();
        assert_eq!(
            (error.kind(), error.find()),
            (ErrorKind::TimedOut, Some(&kind.create_timeout_error(false)))
        );
        assert!(is_dropped_without_running(has_run));
        assert_eq!(
            wait(running.job).unwrap_err().find(),
            Some(&kind.create_timeout_error(true))
        );
    });
}

#[test]
fn the_deadline_wakes_a_waiter_whose_job_is_still_queued() {
    for_each_pool_kind(|kind, runtime| {
        let _blocked_worker = block_worker(|work| kind.run(work));
        runtime.resume();
        let expires_at = Some(Instant::now() + Duration::from_millis(20));
        let error = wait(deadline::with_deadline(expires_at, kind.run(|| ()))).unwrap_err();
        assert_eq!(error.find(), Some(&kind.create_timeout_error(false)));
    });
}

#[test]
fn an_expired_job_never_runs_even_if_its_future_is_not_polled() {
    for_each_pool_kind(|kind, runtime| {
        let blocked_worker = block_worker(|work| kind.run(work));
        let (work, has_run) = create_flagged_job();
        let expired = deadline::scope(Some(Instant::now() + SECOND), || {
            start_future(kind.run(work))
        });
        runtime.advance(SECOND);
        drop(blocked_worker);
        wait(kind.run(|| ())).unwrap();
        assert!(is_dropped_without_running(has_run));
        assert_eq!(
            wait(expired).unwrap_err().find(),
            Some(&kind.create_timeout_error(false))
        );
    });
}

#[test]
fn queue_time_is_recorded_in_the_trace() {
    for_each_pool_kind(|kind, runtime| {
        let blocked_worker = block_worker(|work| kind.run(work));
        let job = kind.run(|| Handle::current().advance(5 * SECOND));
        let (job, _) = queue_time::measure(|| start_future(job));
        runtime.advance(2 * SECOND);
        drop(blocked_worker);
        assert_eq!(queue_time::measure(|| wait(job).unwrap()).1, 2 * SECOND);
    });
}

#[test]
fn callers_wait_at_a_full_queue_in_order_unless_they_shed_load() {
    for_each_pool_kind(|kind, _runtime| {
        let blocked_worker = block_worker(|work| kind.run(work));
        let order = Arc::new(Mutex::new(Vec::new()));
        let create_job = |n| {
            let order = order.clone();
            kind.run(move || order.lock().unwrap().push(n))
        };
        let mut jobs: Vec<_> = (0..4)
            .map(|n| start_future(create_job(n).unless_full()))
            .collect();
        let error = wait(create_job(99).unless_full()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Overloaded);
        assert_matches!(error.find(), Some(JobError::Full { limit: 4, .. }));
        jobs.extend((4..20).map(|n| start_future(create_job(n))));
        drop(blocked_worker);
        jobs.into_iter().for_each(|job| wait(job).unwrap());
        assert_eq!(*order.lock().unwrap(), Vec::from_iter(0..20));
    });
}

#[test]
fn shutdown_fails_queued_jobs_and_stops_the_threads() {
    for_each_pool_kind(|kind, runtime| {
        let reference_count = Arc::new(());
        wait(kind.run(track_thread_exit(&reference_count))).unwrap();
        let running = block_worker(|work| kind.run(work));
        let queued: Vec<_> = (0..10).map(|_| start_future(kind.run(|| ()))).collect();
        drop(runtime);
        for job in queued.into_iter().chain([Box::pin(kind.run(|| ()))]) {
            assert_eq!(wait(job).unwrap_err().kind(), ErrorKind::Cancelled);
        }
        drop(running.release);
        wait(running.job).unwrap();
        wait_until("the thread exits", || {
            Arc::strong_count(&reference_count) == 1
        });
    });
}

#[test]
fn a_pool_first_used_after_shutdown_rejects_jobs() {
    for_each_pool_kind(|kind, runtime| {
        drop(runtime);
        assert_eq!(
            wait(kind.run(|| ())).unwrap_err().kind(),
            ErrorKind::Cancelled
        );
    });
}

#[test]
fn a_pool_grows_and_shrinks_while_it_runs() {
    for_each_pool_kind(|kind, _runtime| {
        let (reference_count, barrier) = (Arc::new(()), Arc::new(Barrier::new(6)));
        let start_job = |_| {
            let (track, barrier) = (track_thread_exit(&reference_count), barrier.clone());
            start_future(kind.run(move || (track(), barrier.wait())))
        };
        let jobs: Vec<_> = (0..6).map(start_job).collect();
        kind.resize(6);
        jobs.into_iter().for_each(|job| _ = wait(job).unwrap());
        assert_eq!(Arc::strong_count(&reference_count), 1 + 6);
        kind.resize(2);
        wait_until("four threads exit", || {
            Arc::strong_count(&reference_count) == 1 + 2
        });
        assert_eq!(wait(kind.run(|| 1)).unwrap(), 1);
    });
}

#[test]
fn a_private_pool_serves_any_runtime_and_closes_with_its_last_future() {
    let reference_count = Arc::new(());
    let (compute, handlers) = (ComputePool::new(1), HandlerPool::new(1));
    for name in ["first", "second"] {
        let runtime = Runtime::builder().pollers(1).name(name).build().unwrap();
        let read_context = || Handle::current().name().to_owned();
        for job in [compute.go("q", read_context), handlers.run(read_context)] {
            assert_eq!(runtime.block_on(job).unwrap().unwrap(), name);
        }
    }
    let last = [
        compute.go("q", track_thread_exit(&reference_count)),
        handlers.run(track_thread_exit(&reference_count)),
    ];
    drop((compute, handlers));
    last.into_iter().for_each(|job| wait(job).unwrap());
    wait_until("both threads exit", || {
        Arc::strong_count(&reference_count) == 1
    });
}

#[test]
fn a_blocking_wait_fails_on_a_compute_thread_and_works_on_a_handler() {
    let nested = || block_on(go("inner", || 3));
    let error = wait(go("outer", nested)).unwrap().unwrap_err();
    assert!(error.to_string().contains("compute thread"), "{error}");
    assert_eq!(wait(blocking(nested)).unwrap().unwrap().unwrap(), 3);
}

#[test]
fn no_result_is_lost_or_swapped_under_load() {
    for_each_pool_kind(|kind, runtime| {
        kind.resize(3);
        let run_series = move |series: u32| async move {
            for step in 0..300 {
                assert_eq!(
                    kind.run(move || (series, step)).await.unwrap(),
                    (series, step)
                );
            }
        };
        let tasks: Vec<_> = (0..64).map(|n| runtime.spawn(run_series(n))).collect();
        wait(run_series(64));
        tasks.into_iter().for_each(|task| wait(task).unwrap());
    });
}
