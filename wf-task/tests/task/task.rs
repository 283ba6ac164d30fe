//! The methods of the `Task` trait.

use std::assert_matches;
use std::sync::mpsc;

use wf_poller::{Error, ErrorKind, Instant, Result, deadline, sleep, sleep_until, spawn};
use wf_task::{
    CancelHandle, FlowError, Graph, Parallel, Series, Task, control, lazy, ms, parallel, repeat,
    retry,
};
use wf_testkit::TestRuntime;

use crate::support::*;

#[test]
fn every_kind_of_task_calls_back_once_and_is_dropped_once() {
    let (_runtime, drops) = (TestRuntime::new(2), SharedCounter::default());
    let create_leaf = || drops.count_drop(sleep(ms(1)));
    let (sender, results) = mpsc::channel();
    fn make_callback<V>(sender: &mpsc::Sender<bool>) -> impl FnOnce(Result<V>) + use<V> {
        let sender = sender.clone();
        move |result| sender.send(result.is_ok()).unwrap()
    }
    let mut graph = Graph::new();
    graph.node("leaf", create_leaf());
    let (mut repeat_task, mut retry_task) = (Some(create_leaf()), Some(create_leaf()));
    let drop_guard = drops.drop_guard();

    create_leaf().start(make_callback(&sender));
    Series::new()
        .then(create_leaf())
        .start(make_callback(&sender));
    Parallel::new([create_leaf()]).start(make_callback(&sender));
    Parallel::new([create_leaf()])
        .spread()
        .start(make_callback(&sender));
    parallel((create_leaf(),)).start(make_callback(&sender));
    graph.run(()).start(make_callback(&sender));
    repeat(move || repeat_task.take()).start(make_callback(&sender));
    retry(move || retry_task.take().unwrap()).start(make_callback(&sender));
    control::Guard::new(())
        .run(create_leaf())
        .start(make_callback(&sender));
    wf_exec::go("test", || drop(drop_guard)).start(make_callback(&sender));
    drop(sender);
    assert_eq!(results.iter().collect::<Vec<_>>(), [true; 10]);
    assert_eq!(drops.get(), 10);
}

#[test]
fn a_callback_receives_an_error_after_a_panic_or_a_runtime_shutdown() {
    let (sender, results) = mpsc::channel();
    let runtime = TestRuntime::new(1);
    let other = sender.clone();
    panic_on_poll::<()>().start(move |result| other.send(expect_error_kind(result)).unwrap());
    assert_eq!(results.recv().unwrap(), ErrorKind::Panicked);
    never_complete::<()>().start(move |result| sender.send(expect_error_kind(result)).unwrap());
    drop(runtime);
    assert_eq!(results.iter().collect::<Vec<_>>(), [ErrorKind::Cancelled]);
}

#[test]
fn a_blocking_wait_on_a_worker_fails_immediately_with_a_clear_message() {
    let on_poller = spawn(async { never_complete::<()>().wait() })
        .wait()
        .unwrap();
    let on_compute = wf_exec::go("test", || never_complete::<()>().wait())
        .wait()
        .unwrap();
    for (result, thread) in [(on_poller, "poller"), (on_compute, "compute")] {
        let message = expect_error(result).to_string();
        assert!(
            message.contains(thread) && message.contains(".await"),
            "{message}"
        );
    }
}

#[test]
fn a_timeout_can_only_shorten_the_deadline() {
    run_simulated(async {
        let remaining_time =
            || async { Ok(deadline::current().map(|expires_at| expires_at - Instant::now())) };
        assert_eq!(
            remaining_time()
                .timeout(ms(90))
                .deadline(ms(50))
                .await
                .unwrap(),
            Some(ms(50))
        );
        assert_eq!(
            remaining_time()
                .timeout(ms(20))
                .deadline(ms(50))
                .await
                .unwrap(),
            Some(ms(20))
        );
        assert_eq!(
            remaining_time()
                .leaving(ms(10))
                .deadline(ms(50))
                .await
                .unwrap(),
            Some(ms(40))
        );
        assert_eq!(
            remaining_time()
                .leaving(ms(99))
                .deadline(ms(50))
                .await
                .unwrap(),
            Some(ms(0))
        );
        assert_eq!(remaining_time().leaving(ms(10)).await.unwrap(), None);
        assert_eq!(
            remaining_time()
                .timeout(std::time::Duration::MAX)
                .await
                .unwrap(),
            None
        );
    });
}

#[test]
fn a_deadline_counts_from_the_call_and_a_timeout_from_the_start() {
    run_simulated(async {
        let (deadline, timeout) = (
            never_complete::<()>().deadline(ms(10)),
            never_complete::<()>().timeout(ms(10)),
        );
        sleep(ms(4)).await;
        assert_eq!(measure_millis(deadline).await.1, 6);
        let (result, elapsed) = measure_millis(timeout).await;
        assert_eq!(
            (expect_error(result).to_string(), elapsed),
            ("timed out after 10.0ms".into(), 10)
        );
    });
}

#[test]
fn a_task_that_times_out_is_dropped_before_the_error_is_returned() {
    let drops = SharedCounter::default();
    let mut task = Box::pin(drops.count_drop(never_complete::<()>()).timeout(ms(1)));
    let error = expect_error(task.as_mut().wait());
    assert_matches!(error.find(), Some(FlowError::TimedOut { .. }));
    assert_eq!(drops.get(), 1);
}

#[test]
fn at_the_deadline_a_nested_call_returns_its_own_error() {
    async fn call_until_deadline() -> Result<()> {
        sleep_until(deadline::current().unwrap()).await;
        Err(Error::new(ErrorKind::TimedOut, "no reply while connecting"))
    }
    let flow = || {
        let mut graph = Graph::new();
        graph.node(
            "db",
            Series::new().then(Parallel::new([parallel((call_until_deadline(),))])),
        );
        graph.run(()).timeout(ms(2))
    };
    let assert_nested_error = |result| {
        let message = expect_error(result).to_string();
        assert!(
            message.starts_with("node \"db\" failed") && message.ends_with("connecting"),
            "{message}"
        );
    };
    run_simulated(async move { assert_nested_error(flow().await) });

    // On a non-poller thread, the call's own timer may not have fired yet.
    let runtime = TestRuntime::paused(1);
    let foreign = expect_pending(flow());
    runtime.advance(ms(2));
    assert_nested_error(expect_ready(foreign));
}

#[test]
fn a_started_task_times_out_at_its_parents_deadline() {
    run_simulated(async {
        let (sender, result) = control::mailbox();
        let parent = async {
            never_complete::<()>().start(|result| sender.send(expect_error_kind(result)).unwrap())
        };
        parent.timeout(ms(7)).await.unwrap();
        let (result, elapsed) = measure_millis(result).await;
        assert_eq!((result.unwrap(), elapsed), (ErrorKind::TimedOut, 7));
    });
}

#[test]
fn a_detached_task_has_its_own_timeout() {
    run_simulated(async {
        let (sender, remaining_time) = control::mailbox();
        let work = async {
            sleep(ms(10)).await;
            sender
                .send(deadline::current().unwrap() - Instant::now())
                .unwrap();
        };
        async { work.detach(ms(100)) }.timeout(ms(1)).await.unwrap();
        assert_eq!(remaining_time.await.unwrap(), ms(90));
    });
}

#[test]
fn shutdown_waits_for_a_detached_task() {
    let runtime = wf_poller::Runtime::builder().pollers(1).build().unwrap();
    let finished = SharedCounter::default();
    let count = finished.clone();
    let work = async move { succeed_after(20, ()).await.map(|()| count.increment()) };
    runtime
        .block_on(async { work.detach(LONG_TIMEOUT) })
        .unwrap();
    assert!(runtime.shut_down(LONG_TIMEOUT).unwrap());
    assert_eq!(finished.get(), 1);
}

#[test]
fn a_handle_cancels_running_tasks_and_those_not_yet_started() {
    let (handle, drops) = (CancelHandle::new(), SharedCounter::default());
    let running = expect_pending(
        drops
            .count_drop(never_complete::<()>())
            .cancel_with(&handle),
    );
    let unstarted = lazy(|| -> std::future::Ready<()> { unreachable!() }).cancel_with(&handle);
    assert!(!handle.is_cancelled());
    let remote = handle.clone();
    std::thread::spawn(move || remote.cancel());
    assert_eq!(
        (expect_error_kind(running.wait()), drops.get()),
        (ErrorKind::Cancelled, 1)
    );
    assert_eq!(expect_error_kind(unstarted.wait()), ErrorKind::Cancelled);
    assert!(handle.is_cancelled());
}

#[test]
fn a_panic_while_a_task_is_dropped_stays_local() {
    struct PanicsOnDrop;
    impl Drop for PanicsOnDrop {
        fn drop(&mut self) {
            panic!("injected panic");
        }
    }
    let pending_task = async {
        let _panics_on_drop = PanicsOnDrop;
        never_complete::<()>().await
    };
    assert_eq!(
        expect_error_kind(pending_task.timeout(ms(1)).wait()),
        ErrorKind::TimedOut
    );
}
