//! Parallels, as lists and as tuples.

use std::assert_matches;
use std::collections::HashSet;
use std::future::{poll_fn, ready};

use wf_poller::{ErrorKind, Poller, Result, deadline, yield_now};
use wf_task::control::{self, Counter};
use wf_task::{FlowError, Graph, Parallel, Task, ms, parallel, repeat};
use wf_testkit::TestRuntime;

use crate::support::*;

#[test]
fn results_are_ordered_regardless_of_completion_order() {
    run_simulated(async {
        let (values, elapsed) =
            measure_millis(Parallel::new((0..40).map(|n| succeed_after(40 - n, n)))).await;
        assert_eq!((values.unwrap(), elapsed), ((0..40).collect(), 40));
        let (values, elapsed) = measure_millis(parallel((
            succeed_after(9, "a"),
            succeed_after(2, 2),
            ready(()),
        )))
        .await;
        assert_eq!((values.unwrap(), elapsed), (("a", 2, ()), 9));
    });
}

#[test]
fn an_empty_parallel_completes_immediately_but_cannot_be_raced() {
    let empty = Parallel::<std::future::Ready<()>>::default;
    assert!(expect_ready(empty()).unwrap().is_empty());
    assert!(expect_ready(empty().collect_all()).unwrap().is_empty());
    assert!(expect_ready(empty().first(0)).unwrap().is_empty());
    assert_eq!(
        expect_error_kind(expect_ready(empty().race())),
        ErrorKind::InvalidInput
    );
    assert_eq!(
        expect_error_kind(expect_ready(empty().first(1))),
        ErrorKind::InvalidInput
    );
}

#[test]
fn the_first_failure_cancels_the_rest_and_names_its_branch() {
    let drops = SharedCounter::default();
    let hanging_task = || drops.count_drop(never_complete::<()>()).boxed();
    let mut list =
        Parallel::new([hanging_task(), fail_after(1).boxed(), hanging_task()]).into_future();
    let mut tuple = Box::pin(parallel((
        hanging_task(),
        panic_on_poll::<u8>(),
        hanging_task(),
    )));
    assert_eq!(
        expect_error((&mut list).wait()).to_string(),
        "branch 1 failed: injected error"
    );
    let error = expect_error(tuple.as_mut().wait());
    assert_matches!(error.find(), Some(FlowError::Branch { index: 1, .. }));
    assert_eq!((error.kind(), drops.get()), (ErrorKind::Panicked, 4));
}

#[test]
fn collect_all_returns_partial_results_at_the_deadline() {
    run_simulated(async {
        let branches = [
            succeed_after(1, 1).boxed(),
            panic_on_poll().boxed(),
            never_complete().boxed(),
            never_complete().boxed(),
            succeed_after(0, 5).boxed(),
        ];
        let (results, elapsed) = measure_millis(
            Parallel::new(branches)
                .limit(2)
                .collect_all()
                .timeout(ms(8)),
        )
        .await;
        let results: Vec<_> = results
            .unwrap()
            .into_iter()
            .map(|r| r.map_err(|e| e.kind()))
            .collect();
        let timed_out = Err(ErrorKind::TimedOut);
        assert_eq!(
            (results, elapsed),
            (
                vec![
                    Ok(1),
                    Err(ErrorKind::Panicked),
                    timed_out,
                    timed_out,
                    timed_out
                ],
                8
            )
        );
    });
}

#[test]
fn the_concurrency_limit_is_reached_and_never_exceeded() {
    run_simulated(async {
        let flow = |limit| Parallel::new((0..10).map(|n| succeed_after(3, n))).limit(limit);
        assert_eq!(measure_millis(flow(4)).await.1, 9);
        assert_eq!(measure_millis(flow(5)).await.1, 6);
        assert_eq!(measure_millis(flow(0)).await.1, 30);
    });
}

#[test]
fn first_ignores_failures_until_too_few_branches_remain() {
    run_simulated(async {
        let flow = || {
            Parallel::new([
                succeed_after(5, 'a').boxed(),
                fail_after(1).boxed(),
                succeed_after(3, 'c').boxed(),
                never_complete().boxed(),
            ])
        };
        assert_eq!(flow().first(2).await.unwrap(), [(2, 'c'), (0, 'a')]);
        let (result, elapsed) = measure_millis(flow().first(4)).await;
        assert_eq!((expect_error_kind(result), elapsed), (ErrorKind::Io, 1));
        assert_eq!(expect_error_kind(flow().race().await), ErrorKind::Io);
    });
}

#[test]
fn a_race_cancels_the_other_branches() {
    let drops = SharedCounter::default();
    let mut race = Box::pin(
        Parallel::new([3_600_000, 1].map(|n| drops.count_drop(succeed_after(n, n)))).race(),
    );
    assert_eq!((race.as_mut().wait().unwrap(), drops.get()), (1, 2));
}

#[test]
fn only_the_woken_branch_is_polled() {
    let poll_count = &SharedCounter::default();
    let count_polls = |counter: &Counter| {
        let mut finished = Box::pin(counter.finished());
        poll_fn(move |cx| {
            poll_count.increment();
            finished.as_mut().poll(cx)
        })
    };
    let counters: Vec<_> = (0..100).map(|_| Counter::new(1)).collect();
    let mut graph = Graph::new();
    for counter in &counters[50..98] {
        graph.node("node", count_polls(counter));
    }
    let list = Parallel::new(counters[..50].iter().map(count_polls));
    let mut flow = expect_pending(parallel((
        list,
        graph.run(()),
        count_polls(&counters[98]),
        count_polls(&counters[99]),
    )));
    for (woken_count, counter) in counters.iter().rev().enumerate() {
        assert_eq!(poll_count.get(), 100 + woken_count);
        counter.count_down();
        assert_eq!(poll_by_ref(&mut flow).is_ready(), woken_count == 99);
    }
}

#[test]
fn a_branch_that_is_always_ready_starves_no_other() {
    let busy = (0..20).map(|_| repeat(|| Some(ready(()))).boxed());
    let yielding = async {
        for _ in 0..10 {
            yield_now().await;
        }
    };
    let winner = Parallel::new(busy.chain([yielding.boxed()]))
        .first(1)
        .wait()
        .unwrap();
    assert_eq!(winner, [(20, ())]);
}

#[test]
fn no_wake_from_another_thread_is_lost() {
    let (senders, mailboxes): (Vec<_>, Vec<_>) = (0..4000).map(|_| control::mailbox()).unzip();
    let flow = expect_pending(Parallel::new(mailboxes));
    let mut senders = senders.into_iter().enumerate();
    for _ in 0..4 {
        let batch: Vec<_> = senders.by_ref().take(1000).collect();
        std::thread::spawn(|| {
            batch
                .into_iter()
                .rev()
                .for_each(|(n, sender)| sender.send(n).unwrap())
        });
    }
    assert!(flow.wait().unwrap().into_iter().eq(0..4000));
}

#[test]
fn spread_branches_use_every_poller_and_inherit_the_deadline() {
    let branch = |_| async { Ok((Poller::current().unwrap(), deadline::current().is_some())) };
    let runtime = TestRuntime::new(3);
    let observed = runtime.block_on(
        Parallel::new((0..9).map(branch))
            .spread()
            .timeout(LONG_TIMEOUT),
    );
    let observed: HashSet<_> = observed.unwrap().unwrap().into_iter().collect();
    assert_eq!(
        observed,
        runtime
            .pollers()
            .iter()
            .map(|&poller| (poller, true))
            .collect()
    );
}

#[test]
fn a_failure_cancels_spread_branches_too() {
    let running = control::WaitGroup::new();
    let member = running.enter();
    let hanging_task = async move {
        let _member = member;
        never_complete::<()>().await
    };
    let result: Result<_> = Parallel::new([hanging_task.boxed(), panic_on_poll().boxed()])
        .spread()
        .wait();
    assert_eq!(expect_error_kind(result), ErrorKind::Panicked);
    running.finished().timeout(LONG_TIMEOUT).wait().unwrap();
}

#[test]
fn a_race_result_cancels_spread_branches_that_never_yield() {
    // With one poller, the order of events is independent of the OS scheduler.
    let runtime = TestRuntime::new(1);
    let started = std::sync::Arc::new(std::sync::Mutex::new(0));
    let branches = Vec::from_iter((0..200).map(|_| started.clone()).map(async |started| {
        *started.lock().unwrap() += 1;
        std::thread::sleep(ms(1));
        Ok(())
    }));
    let race = runtime.spawn(Parallel::new(branches).spread().race().into_future());
    race.wait().unwrap().unwrap();
    drop(runtime);
    assert!(*started.lock().unwrap() <= 3, "{started:?}");
}

#[test]
fn a_spread_branch_that_times_out_returns_its_own_error() {
    run_simulated(async {
        let branch = || {
            let mut graph = Graph::new();
            graph.node("hung", never_complete::<()>());
            graph.run(())
        };
        let flow = Parallel::new([branch()]).spread().timeout(ms(50));
        assert_eq!(
            expect_error(flow.await).to_string(),
            "branch 0 failed: node \"hung\" failed: timed out after 49.0ms"
        );
    });
}

#[test]
fn spread_branches_respect_the_concurrency_limit_and_result_order() {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
    static RUNNING: AtomicUsize = AtomicUsize::new(0);

    for (count, limit) in [(0, 1), (1, 5), (700, 1), (700, 5), (5000, usize::MAX)] {
        let branch = move |n| async move {
            assert!(RUNNING.fetch_add(1, SeqCst) < limit);
            wf_poller::yield_now().await;
            RUNNING.fetch_sub(1, SeqCst);
            Ok(n)
        };
        let flow = Parallel::new((0..count).map(branch)).spread().limit(limit);
        let values = TestRuntime::new(3)
            .block_on(flow.timeout(LONG_TIMEOUT))
            .unwrap()
            .unwrap();
        assert!(values.into_iter().eq(0..count));
    }
}

#[test]
fn at_the_deadline_each_spread_branch_has_its_value_or_a_timeout() {
    run_simulated(async {
        let branch = |n| succeed_after(if n < 2 { 1 } else { 100 }, n);
        let flow = Parallel::new((0..9).map(branch)).spread().limit(2);
        let results = flow.collect_all().timeout(ms(50)).await.unwrap();
        let (completed, timed_out) = results.split_at(2);
        assert_matches!(completed, [Ok(0), Ok(1)]);
        let kinds: Vec<_> = timed_out.iter().cloned().map(expect_error_kind).collect();
        assert_eq!(kinds, [ErrorKind::TimedOut; 7]);
    });
}
