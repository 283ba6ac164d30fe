//! Task flows for the benchmarks. Each flow verifies its result.

use std::hint::black_box;
use std::time::Duration;

use wf_poller::{Result, sleep, yield_now};
use wf_task::{Graph, Parallel, Plan, Series, parallel};

/// Returns `value` on the first poll.
pub async fn return_immediately(value: u64) -> Result<u64> {
    Ok(black_box(value))
}

/// Yields once, like a network call, and then returns `value`.
pub async fn yield_and_return(value: u64) -> Result<u64> {
    yield_now().await;
    return_immediately(value).await
}

/// Asserts that `values` equals `0..count`.
pub fn assert_sequential(values: Vec<u64>, count: u64) {
    assert!(values.into_iter().eq(0..count));
}

/// Runs a `Parallel` of `count` immediately ready tasks.
pub async fn run_ready_parallel(count: u64) -> Result<()> {
    assert_sequential(
        Parallel::new((0..count).map(return_immediately)).await?,
        count,
    );
    Ok(())
}

/// Runs a `Series` of `count` immediately ready steps.
pub async fn run_ready_series(count: u64) -> Result<()> {
    let mut series = Series::with_context(0);
    for step in 0..count {
        series.push_back_with(return_immediately(step), |series, step| {
            step.map(|step| series.context += step)
        });
    }
    assert_eq!(series.await?, count * (count - 1) / 2);
    Ok(())
}

/// Builds and runs a graph of `count` immediately ready nodes, each of which depends on the
/// previous two.
pub async fn run_ready_graph(count: u64) -> Result<()> {
    let mut graph = Graph::new();
    let (mut older, mut newer) = (
        graph.node("0", return_immediately(0)),
        graph.node("1", return_immediately(1)),
    );
    for _ in 2..count {
        let next = graph.after("next", (older, &newer), |(a, b)| {
            return_immediately(2 * b - a)
        });
        (older, newer) = (newer, next);
    }
    assert_eq!(graph.run(newer).await?, count - 1);
    Ok(())
}

/// Runs a `Parallel` of `count` timers of 1 ms.
pub async fn run_timers(count: u64) -> Result<()> {
    let timers = Parallel::new((0..count).map(|_| sleep(Duration::from_millis(1))));
    assert_eq!(timers.await?.len() as u64, count);
    Ok(())
}

/// Runs a tuple of four parallel branches.
pub async fn run_four_branches<T: Future<Output = Result<u64>>>(
    task: impl Fn(u64) -> T,
) -> Result<()> {
    assert_eq!(
        parallel((task(0), task(1), task(2), task(3))).await?,
        (0, 1, 2, 3)
    );
    Ok(())
}

/// Builds and runs a graph in which one node depends on three others.
pub async fn run_four_node_graph() -> Result<()> {
    let mut graph = Graph::new();
    let inputs = (
        graph.node("a", yield_and_return(1)),
        graph.node("b", yield_and_return(2)),
        graph.node("c", yield_and_return(3)),
    );
    let sum = graph.after("sum", inputs, |(a, b, c)| yield_and_return(a + b + c));
    assert_eq!(graph.run(sum).await?, 6);
    Ok(())
}

/// Builds the graph of [`run_four_node_graph`] as a `Plan`, which returns 6 for the input 1.
pub fn build_four_node_plan() -> Result<Plan<u64, u64>> {
    let mut plan = Plan::builder();
    let [a, b, c] =
        [1, 2, 3].map(|n| plan.node("input", move |request| yield_and_return(n * request)));
    let sum = plan.after("sum", (a, b, c), |_, (a, b, c)| yield_and_return(a + b + c));
    plan.build(sum)
}
