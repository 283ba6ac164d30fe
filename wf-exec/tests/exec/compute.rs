//! Round-robin scheduling of named queues, and the latency of batching.

use std::sync::{Arc, Barrier, Mutex, mpsc};

use wf_exec::{ComputePool, ExecSettings, go};
use wf_testkit::wait;

use crate::{block_worker, start_future, start_runtime};

#[test]
fn a_full_queue_neither_starves_nor_rejects_jobs_of_another() {
    let pool = ComputePool::bounded(1, 8);
    let blocked_worker = block_worker(|work| pool.go("backlogged", work));
    let order = Arc::new(Mutex::new(String::new()));
    let create_job = |name: char| {
        let order = order.clone();
        pool.go(name.to_string(), move || order.lock().unwrap().push(name))
    };
    let mut jobs: Vec<_> = (0..1000).map(|_| start_future(create_job('f'))).collect();
    jobs.extend(
        "aabbb"
            .chars()
            .map(|name| start_future(create_job(name).unless_full())),
    );
    drop(blocked_worker);
    jobs.into_iter().for_each(|job| wait(job).unwrap());
    assert_eq!(
        *order.lock().unwrap(),
        format!("fabfabfb{}", "f".repeat(997))
    );
}

#[test]
fn round_robin_is_fair_with_thousands_of_queues() {
    let pool = ComputePool::new(1);
    let blocked_worker = block_worker(|work| pool.go("busy", work));
    let (order, run_order) = mpsc::channel();
    let tenants = (0..5000).map(|n| format!("tenant-{n}"));
    let names = Vec::from_iter(
        tenants.chain(["backlogged", "backlogged", "backlogged", "short"].map(String::from)),
    );
    let submit_job = |name: &String| {
        let (order, owned_name) = (order.clone(), name.clone());
        start_future(pool.go(name, move || order.send(owned_name).unwrap()))
    };
    let jobs = Vec::from_iter(names.iter().map(submit_job));
    drop(blocked_worker);
    jobs.into_iter().for_each(|job| wait(job).unwrap());
    let run_order = Vec::from_iter(run_order.try_iter());
    assert!(run_order[..5000] == names[..5000]);
    assert_eq!(
        run_order[5000..],
        ["backlogged", "short", "backlogged", "backlogged"]
    );
}

#[test]
fn batched_results_are_not_delayed_by_a_following_long_job() {
    let pool = ComputePool::new(1);
    for _ in 0..20 {
        let blocked_worker = block_worker(|work| pool.go("q", work));
        let _earlier: Vec<_> = (0..200)
            .map(|_| start_future(pool.go("q", || ())))
            .collect();
        let mut last = start_future(pool.go("q", || ()));
        let (release, released) = mpsc::channel();
        let long = start_future(pool.go("q", move || released.recv().unwrap()));
        let mut blocked_worker = Some(blocked_worker);
        // Unblock the pool only after this thread's waker is registered.
        wait(std::future::poll_fn(|cx| {
            (last.as_mut().poll(cx), blocked_worker.take()).0
        }))
        .unwrap();
        release.send(()).unwrap();
        wait(long).unwrap();
    }
}

#[test]
fn long_jobs_after_a_batch_of_short_jobs_use_every_thread() {
    let runtime = start_runtime(ExecSettings {
        compute_threads: 4,
        ..Default::default()
    });
    // Batching uses real time, so it must work while the runtime's clock is paused.
    runtime.pause();
    let task = runtime.spawn(async {
        for _ in 0..20 {
            let barrier = Arc::new(Barrier::new(4));
            let short: Vec<_> = (0..200).map(|_| start_future(go("q", || ()))).collect();
            let start_barrier_job =
                |barrier: Arc<Barrier>| start_future(go("q", move || barrier.wait().is_leader()));
            let long: Vec<_> = (0..4).map(|_| start_barrier_job(barrier.clone())).collect();
            let mut leader_count = 0;
            for job in long {
                leader_count += usize::from(job.await.unwrap());
            }
            assert_eq!(leader_count, 1);
            drop(short);
        }
    });
    wait(task).unwrap();
}

#[cfg(target_os = "linux")]
#[test]
fn an_idle_pool_never_wakes() {
    let runtime = wf_poller::Runtime::builder().name("idle").build().unwrap();
    let run_series = || async {
        for _ in 0..100 {
            go("q", || ()).await.unwrap();
        }
    };
    let tasks: Vec<_> = (0..100).map(|_| runtime.spawn(run_series())).collect();
    tasks.into_iter().for_each(|task| wait(task).unwrap());
    let read_thread_activity = || {
        let threads = std::fs::read_dir("/proc/self/task").unwrap().flatten();
        let status =
            threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("status")).ok());
        let pool_status: String = status
            .filter(|status| status.starts_with("Name:\tidle-"))
            .collect();
        let lines = pool_status
            .lines()
            .filter(|line| line.starts_with("State") || line.contains("ctxt_switches"));
        lines.collect::<String>()
    };
    wf_testkit::wait_until("no thread is scheduled", || {
        let before = read_thread_activity();
        std::thread::sleep(std::time::Duration::from_millis(100));
        before.contains("sleeping")
            && !before.contains("running")
            && read_thread_activity() == before
    });
}
