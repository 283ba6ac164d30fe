//! Very large flows run, fail and are dropped on a small stack, and yield to other tasks.

use std::future::ready;

use wf_poller::{ErrorKind, Result};
use wf_task::{FlowError, Graph, Node, Parallel, Series, Task, ms, repeat, retry};

use crate::support::*;

const MILLION: usize = 1_000_000;

fn run_on_small_stack(test: impl FnOnce() + Send + 'static) {
    let thread = std::thread::Builder::new().stack_size(128 << 10);
    thread.spawn(test).unwrap().join().unwrap();
}

fn build_long_series(drops: &SharedCounter) -> Series<'static, usize> {
    (0..MILLION).fold(Series::with_context(0), |series, _| {
        let drop_guard = drops.drop_guard();
        series.then_with(ready(()), move |series, _| {
            series.context += 1;
            drop(drop_guard);
        })
    })
}

fn build_long_chain(
    first: impl Future<Output = Result<usize>> + Send + 'static,
) -> (Graph<'static>, [Node<usize>; 2]) {
    let mut graph = Graph::new();
    let head = graph.node("head", first);
    let step = |n| ready(Ok(n + 1));
    let second = graph.after("link", &head, step);
    let tail = (2..MILLION).fold(second, |node, _| graph.after("link", node, step));
    (graph, [head, tail])
}

#[test]
fn a_million_ready_steps_run_in_constant_stack() {
    run_on_small_stack(|| {
        assert_eq!(
            build_long_series(&SharedCounter::default()).wait().unwrap(),
            MILLION
        )
    });
}

#[test]
fn a_million_steps_are_cancelled_in_constant_stack() {
    run_on_small_stack(|| {
        let drops = SharedCounter::default();
        drop(expect_pending(build_long_series(&drops)));
        assert_eq!(drops.get(), MILLION);
    });
}

#[test]
fn a_million_node_chain_runs_in_constant_stack() {
    run_on_small_stack(|| {
        let (graph, [_, tail]) = build_long_chain(ready(Ok(1)));
        assert_eq!(graph.run(tail).wait().unwrap(), MILLION);
    });
}

#[test]
fn a_million_node_chain_is_cancelled_in_constant_stack() {
    run_on_small_stack(|| {
        let drops = SharedCounter::default();
        let (mut graph, [_, tail]) = build_long_chain(never_complete());
        let drop_guard = drops.drop_guard();
        let end = graph.after("end", tail, |_| async { drop(drop_guard) });
        drop(expect_pending(graph.run(end)));
        assert_eq!(drops.get(), 1);
    });
}

#[test]
fn a_million_node_chain_is_skipped_in_constant_stack() {
    run_on_small_stack(|| {
        let (graph, [_, tail]) = build_long_chain(fail_after(0));
        let error = expect_error(graph.run(tail).wait());
        assert!(
            error.to_string().ends_with("link, link and 999994 more)"),
            "{error}"
        );
    });
}

#[test]
fn a_million_node_cycle_is_found_in_constant_stack() {
    run_on_small_stack(|| {
        let (mut graph, [head, tail]) = build_long_chain(never_complete());
        graph.order(&tail, &head);
        let error = expect_error(graph.run(tail).wait());
        assert!(
            matches!(error.find(), Some(FlowError::Cycle { path }) if path.len() == MILLION + 1)
        );
        assert!(error.to_string().len() < 1000);
    });
}

#[test]
fn the_first_of_ten_thousand_branches_fails_and_the_rest_are_dropped() {
    run_on_small_stack(|| {
        let (drops, started) = (
            SharedCounter::default(),
            &wf_task::control::Counter::new(10_000),
        );
        let branch = |n| {
            drops.count_drop(async move {
                started.count_down();
                started.finished().await?;
                if n == 0 {
                    fail_after::<()>(0).await
                } else {
                    never_complete().await
                }
            })
        };
        assert_eq!(
            expect_error_kind(Parallel::new((0..10_000).map(branch)).wait()),
            ErrorKind::Io
        );
        assert_eq!(drops.get(), 10_000);
    });
}

#[test]
fn flows_that_are_always_ready_yield_even_when_nested() {
    let steps = &SharedCounter::default();
    let step = || async { Ok(steps.increment()) };
    let short = || (0..100).fold(Series::new(), |series, _| series.then(step()));
    let mut graph = Graph::new();
    for _ in 0..100 {
        graph.node("short", short());
    }
    for flow in [
        graph.run(()).boxed(),
        async { Parallel::new((0..100).map(|_| short())).await.map(drop) }.boxed(),
    ] {
        let before = steps.get();
        drop(expect_pending(flow));
        assert!((1..1000).contains(&(steps.get() - before)));
    }
}

#[test]
fn an_infinite_ready_flow_still_times_out() {
    let infinite = repeat(|| Some(ready(())));
    assert_eq!(
        expect_error_kind(wf_poller::spawn(infinite.timeout(ms(2))).wait().unwrap()),
        ErrorKind::TimedOut
    );
    let without_backoff = retry(|| fail_after::<()>(0))
        .attempts(u32::MAX)
        .backoff(ms(0), ms(0));
    drop(expect_pending(without_backoff));
}
