use std::future::pending;
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use wf_poller::raw::{AsyncFd, Ready, oneshot, spawn_local};
use wf_poller::{ErrorKind, Instant, Poller, Runtime, block_on, deadline, sleep, spawn, yield_now};
use wf_testkit::wait_until;

use crate::build_runtime;

#[test]
fn a_task_and_its_children_stay_on_one_poller() {
    let runtime = build_runtime(3);
    for &poller in runtime.pollers() {
        let task = poller.spawn(async { spawn(async { Poller::current() }).await.unwrap() });
        assert_eq!(block_on(task).unwrap().unwrap(), Some(poller));
    }
}

#[test]
fn a_panic_is_returned_to_the_joiner_and_the_poller_continues() {
    struct PanicsOnDrop;
    impl Drop for PanicsOnDrop {
        fn drop(&mut self) {
            panic!("injected destructor panic");
        }
    }
    let runtime = build_runtime(1);
    let task = runtime.spawn(async { panic!("injected panic") });
    let error = block_on(task).unwrap().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Panicked);
    assert!(error.to_string().contains("injected panic"));

    let panics_on_drop = PanicsOnDrop;
    drop(
        runtime
            .spawn(async move {
                let _panics_on_drop = panics_on_drop;
                pending::<()>().await;
            })
            .abort_on_drop(),
    );
    assert_eq!(block_on(runtime.spawn(async { 1 })).unwrap().unwrap(), 1);
}

#[test]
fn shutdown_fails_waiters_and_later_spawns() {
    let runtime = build_runtime(2);
    let handle = runtime.handle().clone();
    let task = runtime.spawn(pending::<()>());
    drop(runtime);
    // The next runtime reuses the inboxes, and must not receive the old runtime's jobs.
    let _next = build_runtime(2);
    for task in [task, handle.spawn(async {})] {
        let error = block_on(task).unwrap().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Cancelled);
    }
}

#[test]
fn shutdown_waits_for_guards_up_to_its_timeout() {
    let (graceful, is_done) = (build_runtime(1), Arc::new(AtomicBool::new(false)));
    let (guard, flag) = (graceful.acquire_shutdown_guard(), is_done.clone());
    let task = graceful.spawn(async move {
        sleep(Duration::from_millis(5)).await;
        flag.store(true, SeqCst);
        drop(guard);
    });
    task.detach_daemon();
    assert!(graceful.shut_down(Duration::from_secs(60)).unwrap());
    assert!(is_done.load(SeqCst));

    let timed_out = build_runtime(1);
    let _guard = timed_out.acquire_shutdown_guard();
    assert!(!timed_out.shut_down(Duration::from_millis(1)).unwrap());
}

#[test]
fn a_blocking_wait_on_a_poller_fails_immediately() {
    let runtime = build_runtime(1);
    let task = runtime.spawn(async { block_on(pending::<()>()) });
    let error = block_on(task).unwrap().unwrap().unwrap_err();
    assert!(error.to_string().contains("poller thread"), "{error}");
}

#[test]
fn busy_tasks_starve_neither_timers_nor_io() {
    fn respawn() {
        spawn_local(async { respawn() });
    }
    let runtime = build_runtime(1);
    let poller = runtime.pollers()[0];
    let _spinner = poller.spawn(async {
        loop {
            yield_now().await;
        }
    });
    poller.post(respawn);

    let (mut writer, reader) = UnixStream::pair().unwrap();
    let (sender, receiver) = oneshot::channel();
    poller.post(move || {
        spawn_local(async move {
            let reader = AsyncFd::new(reader).unwrap();
            sleep(Duration::from_millis(1)).await;
            writer.write_all(b"x").unwrap();
            std::future::poll_fn(|cx| {
                if reader.track_readiness(cx).intersects(Ready::READ) {
                    std::task::Poll::Ready(())
                } else {
                    std::task::Poll::Pending
                }
            })
            .await;
            sender.send("read");
        });
    });
    assert_eq!(block_on(receiver).unwrap().unwrap(), "read");
}

#[test]
fn no_wake_is_lost_between_pollers_under_load() {
    let runtime = build_runtime(4);
    let count = Arc::new(AtomicUsize::new(0));
    let tasks = (0..16).map(|i| {
        let (other, count) = (runtime.pollers()[(i + 1) % 4], count.clone());
        runtime.pollers()[i % 4].spawn(async move {
            for _ in 0..500 {
                count.fetch_add(other.spawn(async { 1 }).await.unwrap(), SeqCst);
            }
        })
    });
    for task in tasks.collect::<Vec<_>>() {
        block_on(task).unwrap().unwrap();
    }
    assert_eq!(count.load(SeqCst), 16 * 500);
}

#[test]
fn a_spawned_task_inherits_the_deadline() {
    let runtime = build_runtime(1);
    let expected = Some(Instant::now() + Duration::from_secs(5));
    let child = || async { spawn(async { deadline::current() }).await.unwrap() };
    let task = deadline::scope(expected, || runtime.spawn(child()));
    assert_eq!(block_on(task).unwrap().unwrap(), expected);
    assert_eq!(block_on(runtime.spawn(child())).unwrap().unwrap(), None);
}

/// Returns a function that reads line `key` of `/proc/.../status` for the runtime's first poller.
fn make_status_reader(runtime: &Runtime, key: &'static str) -> impl Fn() -> String {
    let link = runtime.spawn(async { std::fs::read_link("/proc/thread-self").unwrap() });
    let path = std::path::Path::new("/proc").join(block_on(link).unwrap().unwrap());
    move || {
        let status = std::fs::read_to_string(path.join("status")).unwrap();
        let line = status.lines().find(|line| line.starts_with(key));
        line.unwrap().to_owned()
    }
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "reads /proc")]
fn an_idle_poller_never_runs() {
    let runtime = build_runtime(1);
    let _long_timer = runtime.spawn(sleep(Duration::from_secs(3600)));
    let read_context_switches = make_status_reader(&runtime, "voluntary_ctxt_switches");
    let read_state = make_status_reader(&runtime, "State");
    wait_until(
        "the poller blocks for 200 ms without a context switch",
        || {
            let before = read_context_switches();
            std::thread::sleep(Duration::from_millis(200));
            read_state().contains("sleeping") && read_context_switches() == before
        },
    );
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "reads /proc")]
fn the_poller_count_matches_the_allowed_cpus_and_pollers_are_not_pinned() {
    let runtime = Runtime::builder().build().unwrap();
    let cpu_count = std::thread::available_parallelism().unwrap().get();
    assert_eq!(runtime.pollers().len(), cpu_count);
    let test_status = std::fs::read_to_string("/proc/thread-self/status").unwrap();
    let poller_cpus = make_status_reader(&runtime, "Cpus_allowed_list")();
    assert!(test_status.lines().any(|line| line == poller_cpus));
}

#[test]
fn deferred_tasks_resume_in_batches_ahead_of_a_long_queue() {
    let runtime = build_runtime(1);
    let order = Arc::new(std::sync::Mutex::new(Vec::new()));
    let log = order.clone();
    runtime.pollers()[0].post(move || {
        for task in 0..100 {
            let (log, mut is_first_poll) = (log.clone(), true);
            spawn_local(std::future::poll_fn(move |_| {
                if std::mem::take(&mut is_first_poll) && wf_poller::raw::defer_current_task() {
                    log.lock().unwrap().push(None);
                    return std::task::Poll::Pending;
                }
                log.lock().unwrap().push(Some(task));
                std::task::Poll::Ready(())
            }));
        }
    });
    wait_until("all tasks have completed", || {
        order.lock().unwrap().iter().flatten().count() == 100
    });
    let first_batch: Vec<_> = [None; 32].into_iter().chain((0..32).map(Some)).collect();
    assert_eq!(order.lock().unwrap()[..64], first_batch);
}

#[test]
fn tasks_from_any_number_of_threads_share_exactly_the_pollers() {
    for count in [1, 3] {
        let (runtime, get_thread_id) = (build_runtime(count), || async {
            std::thread::current().id()
        });
        let poller_threads = runtime
            .pollers()
            .iter()
            .map(|poller| poller.spawn(get_thread_id()));
        let poller_threads: std::collections::HashSet<_> = poller_threads
            .map(|task| block_on(task).unwrap().unwrap())
            .collect();
        assert_eq!(poller_threads.len(), count);
        for _ in 0..=count {
            let task =
                std::thread::scope(|scope| scope.spawn(|| runtime.spawn(get_thread_id())).join());
            assert!(poller_threads.contains(&block_on(task.unwrap()).unwrap().unwrap()));
        }
    }
}
