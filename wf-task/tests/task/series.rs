//! Series, nested series and `repeat`.

use std::assert_matches;
use std::future::ready;

use wf_poller::{ErrorKind, sleep};
use wf_task::{FlowError, Series, Task, control, lazy, ms, repeat};

use crate::support::*;

#[test]
fn steps_pushed_while_it_runs_come_before_the_last_step() {
    let log = &Log::default();
    let series = Series::new().last(log.record("last")).then(sleep(ms(1)));
    let series = series.then_with(log.record("a"), |series, _| {
        series.push_back(log.record("back"));
        series.push_front(log.record("front"));
    });
    series.then(log.record("b")).wait().unwrap();
    assert_eq!(log.text(), "a front b back last");
}

#[test]
fn a_failed_step_stops_the_series_and_preserves_its_cause() {
    let (log, drops) = (Log::default(), SharedCounter::default());
    let series = Series::new()
        .then(log.record("a"))
        .then(fail_after::<()>(1));
    let error = expect_error(
        series
            .then(drops.count_drop(log.record("b")))
            .last(log.record("last"))
            .wait(),
    );
    assert_eq!(
        (error.kind(), error.to_string()),
        (ErrorKind::Io, "step 1 failed: injected error".into())
    );
    assert!(error.find::<std::io::Error>().is_some());
    assert_matches!(error.find(), Some(FlowError::Step { index: 1, .. }));
    assert_eq!((log.text(), drops.get()), ("a".into(), 1));
}

#[test]
fn a_callback_can_handle_a_failure_or_a_panic() {
    let record_kind =
        |series: &mut Series<Vec<_>>, result| series.context.push(expect_error_kind::<()>(result));
    let series = Series::default()
        .then_with(fail_after(0), record_kind)
        .last_with(panic_on_poll(), record_kind);
    assert_eq!(series.wait().unwrap(), [ErrorKind::Io, ErrorKind::Panicked]);
}

#[test]
fn a_panic_in_a_callback_is_that_steps_error() {
    let series = Series::new().then_with(ready(()), |_, result| assert!(result.is_err()));
    assert_eq!(expect_error_kind(expect_ready(series)), ErrorKind::Panicked);
}

#[test]
fn cancelling_drops_the_rest_and_the_last_step() {
    let log = Log::default();
    let series = Series::new().then_with(log.record("a"), |series, _| series.cancel());
    assert_eq!(
        expect_error_kind(series.then(log.record("b")).last(log.record("c")).wait()),
        ErrorKind::Cancelled
    );
    assert_eq!(log.text(), "a");
}

#[test]
fn a_nested_series_has_its_own_context_and_finishes_independently() {
    let log = Log::default();
    let nested = Series::with_context(5).then_with(log.record("in"), |nested, _| nested.finish());
    let nested = nested
        .then(log.record("never"))
        .last(log.record("module-last"));
    let outer = Series::with_context(String::new()).then_with(nested, |outer, nested_result| {
        nested_result.map(|nested_result| outer.context = nested_result.to_string())
    });
    assert_eq!(outer.then(log.record("out")).wait().unwrap(), "5");
    assert_eq!(log.text(), "in module-last out");
}

#[test]
fn lazy_steps_are_created_when_they_start() {
    let log = &Log::default();
    let series = Series::with_context("early")
        .then_with(log.record("first"), |series, _| series.context = "late")
        .then_lazy(|label| log.record(label))
        .then(lazy(|| {
            log.record(if log.text() == "first late" {
                "seen"
            } else {
                "unseen"
            })
        }));
    series.wait().unwrap();
    assert_eq!(log.text(), "first late seen");
}

#[test]
fn another_thread_can_push_until_the_series_ends() {
    let (log, (sender, receiver)) = (&Log::default(), control::mailbox());
    let mut series = Series::new().then(receiver);
    let handle = series.handle();
    let mut running = expect_pending(series);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            assert!(handle.edit(|series| series.push_back(log.record("pushed"))));
            sender.send(()).unwrap();
        });
        running.as_mut().wait().unwrap();
    });
    assert_eq!(log.text(), "pushed");
    assert!(!handle.edit(|_| unreachable!()));
}

#[test]
fn no_step_starts_after_the_deadline() {
    run_simulated(async {
        let log = Log::default();
        let series = Series::new().then_with(never_complete::<()>().leaving(ms(0)), |_, _| ());
        assert_eq!(
            expect_error_kind(series.then(log.record("late")).timeout(ms(5)).await),
            ErrorKind::TimedOut
        );
        let expired = Series::new().then(log.record("never")).leaving(ms(9));
        assert_eq!(
            expect_error_kind(expired.timeout(ms(5)).await),
            ErrorKind::TimedOut
        );
        assert_eq!(log.text(), "");
    });
}

#[test]
fn repeat_runs_until_its_factory_returns_none_or_a_task_fails() {
    let mut rounds = 0..3;
    repeat(|| Some(succeed_after(1, rounds.next()?)))
        .wait()
        .unwrap();
    assert!(rounds.is_empty());
    let mut rounds = 0..;
    let third_fails = |round| async move {
        if round == 2 {
            fail_after(0).await
        } else {
            Ok(())
        }
    };
    let error = expect_error(repeat(|| rounds.next().map(third_fails)).wait());
    assert_eq!(
        (error.to_string(), rounds.start),
        ("step 2 failed: injected error".into(), 3)
    );
}

#[test]
fn a_lazy_step_counts_as_one_step() {
    let series = Series::new()
        .then_lazy(|()| ready(()))
        .then_lazy(|()| fail_after::<()>(0));
    assert_eq!(
        expect_error(expect_ready(series)).to_string(),
        "step 1 failed: injected error"
    );
}
