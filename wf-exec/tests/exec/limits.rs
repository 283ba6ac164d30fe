//! Each limit, at its value and just above it.

use std::time::Duration;

use wf_exec::{JobError, blocking, fs, go};
use wf_poller::{Instant, Result, deadline};
use wf_testkit::{TestRuntime, wait};

use super::*;

/// Asserts that `job` is still queued after enough time for a thread to spawn.
#[track_caller]
fn assert_stays_queued<T: std::fmt::Debug>(job: impl Future<Output = Result<T>>) {
    let expires_at = Instant::now() + Duration::from_millis(30);
    let error = wait(deadline::with_deadline(Some(expires_at), job)).unwrap_err();
    let is_queued = matches!(
        error.find(),
        Some(JobError::TimedOut { started: false, .. })
    );
    assert!(is_queued, "{error}");
}

fn start_small_runtime() -> TestRuntime {
    start_runtime(ExecSettings {
        compute_threads: 3,
        handler_threads: 4,
        file_threads: 2,
        ring_entries: 0,
        ..Default::default()
    })
}

#[test]
fn jobs_beyond_the_thread_limit_are_queued() {
    let _runtime = start_small_runtime();
    let compute: fn(Work) -> Go<()> = |work| go("limits", work);
    for (run, threads) in [(compute, 3), (blocking, 4)] {
        let _running = Vec::from_iter((0..threads).map(|_| block_worker(run)));
        assert_stays_queued(run(Box::new(|| {})));
    }
}

#[test]
fn file_operations_beyond_file_threads_are_queued() {
    let (_runtime, directory) = (start_small_runtime(), tempfile::tempdir().unwrap());
    let mut blocked_reads = Vec::new();
    for name in ["a", "b"] {
        let Some(pipe) = files::create_fifo(directory.path(), name) else {
            return;
        };
        wait(fs::metadata(&pipe)).unwrap();
        blocked_reads.push((start_future(fs::read(pipe.clone())), pipe));
    }
    assert_stays_queued(fs::metadata(directory.path()));
    for (read, pipe) in blocked_reads {
        std::fs::write(pipe, "").unwrap();
        wait(read).unwrap();
    }
}

#[test]
fn a_file_of_up_to_4_mib_may_be_kept_open() {
    let directory = tempfile::tempdir().unwrap();
    let root = fs::Root::new(directory.path()).unwrap();
    let file = std::fs::File::create(directory.path().join("a")).unwrap();
    let [empty, full, over] = [0, 4 << 20, (4 << 20) + 1].map(|size| {
        file.set_len(size).unwrap();
        wait(root.open("a")).unwrap().is_local()
    });
    // On some kernels and file systems, `is_local` is false for every size.
    assert_eq!((full, over), (empty, false));
}
