//! Retry and hedging.

use std::assert_matches;
use std::collections::HashSet;

use wf_poller::{Error, ErrorKind, Instant};
use wf_task::{FlowError, Task, hedge, ms, retry};

use crate::support::*;

#[test]
fn retry_fails_with_the_last_error_and_the_attempt_count() {
    run_simulated(async {
        let error = expect_error(retry(|| fail_after::<()>(1)).await);
        assert_eq!(error.to_string(), "failed after 3 attempts: injected error");
        assert_matches!(
            error.find(),
            Some(FlowError::AttemptsExhausted { attempts: 3, .. })
        );
        assert_eq!(error.kind(), ErrorKind::Io);
    });
}

#[test]
fn backoff_delays_double_up_to_the_maximum_with_jitter() {
    run_simulated(async {
        let mut starts = Vec::new();
        let attempt = || {
            starts.push(Instant::now());
            fail_after::<()>(0)
        };
        expect_error(retry(attempt).attempts(16).backoff(ms(10), ms(40)).await);
        let delays: Vec<_> = starts
            .windows(2)
            .map(|pair| (pair[1] - pair[0]).as_millis())
            .collect();
        for (delay, max_delay) in delays.iter().zip([10, 20].into_iter().chain([40; 13])) {
            assert!((max_delay / 2..=max_delay).contains(delay), "{delays:?}");
        }
        assert!(delays.len() == 15 && HashSet::<_>::from_iter(&delays[2..]).len() > 1);
    });
}

#[test]
fn permanent_errors_are_retried_only_with_a_custom_predicate() {
    for kind in [
        ErrorKind::InvalidInput,
        ErrorKind::Cancelled,
        ErrorKind::TooLarge,
    ] {
        let attempt_count = SharedCounter::default();
        let attempt =
            || async { Err::<(), _>(Error::new(kind, attempt_count.increment().to_string())) };
        assert_eq!(expect_error(expect_ready(retry(attempt))).to_string(), "0");
        expect_error(retry(attempt).backoff(ms(0), ms(0)).when(|_| true).wait());
        assert_eq!(attempt_count.get(), 4);
    }
    assert_eq!(
        expect_error_kind(expect_ready(retry(panic_on_poll::<()>))),
        ErrorKind::Panicked
    );
}

#[test]
fn one_deadline_covers_every_attempt() {
    run_simulated(async {
        let unlimited = || retry(|| fail_after::<()>(4)).attempts(u32::MAX);
        let (result, elapsed) =
            measure_millis(unlimited().backoff(ms(0), ms(0)).timeout(ms(10))).await;
        assert_eq!(
            expect_error(result).to_string(),
            "failed after 3 attempts: timed out after 10.0ms"
        );
        assert_eq!(elapsed, 10);
        // A backoff delay that would exceed the deadline fails immediately.
        let (result, elapsed) =
            measure_millis(unlimited().backoff(ms(100), ms(100)).timeout(ms(10))).await;
        assert_eq!((expect_error_kind(result), elapsed), (ErrorKind::Io, 4));
    });
}

#[test]
fn an_attempt_that_exceeds_its_own_timeout_is_retried() {
    run_simulated(async {
        let mut durations = [99, 1].into_iter();
        let call = retry(|| succeed_after(durations.next().unwrap(), "ok").timeout(ms(5)))
            .backoff(ms(0), ms(0));
        let (result, elapsed) = measure_millis(call).await;
        assert_eq!((result.unwrap(), elapsed), ("ok", 6));
    });
}

#[test]
fn hedging_keeps_the_first_success_and_cancels_the_other() {
    run_simulated(async {
        // The duration of each attempt, and the expected winner, elapsed time and attempt count.
        for (durations, expected) in [
            ([3, 1], (0, 3, 1)),
            ([50, 2], (1, 7, 2)),
            ([8, 50], (0, 8, 2)),
        ] {
            let (attempt_count, drops) = (SharedCounter::default(), SharedCounter::default());
            let attempt = || {
                let number = attempt_count.increment();
                drops.count_drop(succeed_after(durations[number], number))
            };
            let (winner, elapsed) = measure_millis(hedge(ms(5), attempt)).await;
            assert_eq!((winner.unwrap(), elapsed, attempt_count.get()), expected);
            assert_eq!(drops.get(), attempt_count.get());
        }
    });
}

#[test]
fn a_hedged_failure_starts_the_next_attempt_or_waits_for_the_other() {
    run_simulated(async {
        let run = |attempts: [_; 2]| {
            let mut attempts = attempts.into_iter();
            measure_millis(hedge(ms(5), move || attempts.next().unwrap()))
        };
        let (result, elapsed) = run([fail_after(1).boxed(), succeed_after(1, 'b').boxed()]).await;
        assert_eq!((result.unwrap(), elapsed), ('b', 2));
        let (result, elapsed) = run([succeed_after(9, 'a').boxed(), fail_after(1).boxed()]).await;
        assert_eq!((result.unwrap(), elapsed), ('a', 9));
        let (result, elapsed) = run([fail_after(9).boxed(), fail_after(1).boxed()]).await;
        assert_eq!((expect_error_kind(result), elapsed), (ErrorKind::Io, 9));
    });
}
