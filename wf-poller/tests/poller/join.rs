//! Detaching and aborting spawned tasks.

use std::future::pending;
use std::sync::mpsc;
use std::time::Duration;

use wf_poller::raw::oneshot;
use wf_poller::{ErrorKind, JoinHandle, block_on, sleep};

use crate::build_runtime;

const LONG_TIMEOUT: Duration = Duration::from_secs(60);

#[test]
fn a_dropped_or_detached_task_runs_and_delays_shutdown() {
    for release in [drop, JoinHandle::detach] {
        let runtime = build_runtime(2);
        let (sender, receiver) = mpsc::channel();
        release(runtime.spawn(async move {
            sleep(Duration::from_millis(20)).await;
            sender.send(9).unwrap();
        }));
        assert!(runtime.shut_down(LONG_TIMEOUT).unwrap());
        assert_eq!(receiver.try_recv(), Ok(9));
    }
}

#[test]
fn daemon_aborted_and_joinable_tasks_do_not_delay_shutdown() {
    let runtime = build_runtime(1);
    let (sender, started) = oneshot::channel();
    let daemon = runtime.spawn(async {
        sender.send(());
        pending::<()>().await;
    });
    daemon.detach_daemon();
    block_on(started).unwrap().unwrap();
    runtime.spawn(pending::<()>()).abort();
    let _joinable = runtime.spawn(pending::<()>());
    assert!(runtime.shut_down(Duration::ZERO).unwrap());
}

#[test]
fn an_aborted_task_is_dropped_before_the_join_fails() {
    let runtime = build_runtime(1);
    let (sender, receiver) = mpsc::channel();
    let task = runtime.spawn(async move {
        sender.send(()).unwrap();
        pending::<()>().await;
    });
    receiver.recv().unwrap();
    task.abort();
    let error = block_on(task).unwrap().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Cancelled);
    assert_eq!(receiver.try_recv(), Err(mpsc::TryRecvError::Disconnected));
}

#[test]
fn aborting_a_completed_task_keeps_its_output() {
    let runtime = build_runtime(1);
    let task = runtime.spawn(async { 7 });
    block_on(runtime.spawn(async {})).unwrap().unwrap();
    task.abort();
    assert_eq!(block_on(task).unwrap().unwrap(), 7);
}

#[test]
fn dropping_an_abort_guard_cancels_the_task() {
    let runtime = build_runtime(1);
    let (sender, receiver) = oneshot::channel::<()>();
    let task = runtime.spawn(async move {
        let _sender = sender;
        pending::<()>().await;
    });
    drop(task.abort_on_drop());
    assert!(block_on(receiver).unwrap().is_err());
}
