//! Compares task flows with tokio. Both runtimes have one thread per CPU, and time is measured
//! inside a spawned task.

use std::time::{Duration, Instant};

use tokio::task::JoinSet;
use wf_bench::compare;
use wf_bench::workloads::flows::*;
use wf_poller::Result;
use wf_task::trace::Tracer;
use wf_task::{Parallel, Task};

const MILLION: u64 = 1_000_000;
const SMALL_ROUNDS: u64 = 20_000;

async fn measure_flow<T: Future<Output = Result<()>>>(
    rounds: u64,
    flow: impl Fn() -> T,
) -> Duration {
    let start = Instant::now();
    for _ in 0..rounds {
        flow().await.expect("the flow failed");
    }
    start.elapsed()
}

fn create_wf_runner<T, F>(rounds: u64, flow: F) -> impl FnMut() -> Duration
where
    T: Future<Output = Result<()>> + Send + 'static,
    F: Fn() -> T + Copy + Send + 'static,
{
    move || {
        wf_poller::spawn(measure_flow(rounds, flow))
            .wait()
            .expect("the task panicked")
    }
}

fn create_tokio_runner<T, F>(rounds: u64, flow: F) -> impl FnMut() -> Duration
where
    T: Future<Output = Result<()>> + Send + 'static,
    F: Fn() -> T + Copy + Send + 'static,
{
    let runtime = tokio::runtime::Runtime::new().expect("failed to build the tokio runtime");
    move || {
        runtime
            .block_on(runtime.spawn(measure_flow(rounds, flow)))
            .expect("the task panicked")
    }
}

async fn spawn_and_join<T>(count: u64, task: impl Fn(u64) -> T) -> Result<()>
where
    T: Future<Output = Result<u64>> + Send + 'static,
{
    let handles: Vec<_> = (0..count).map(|n| tokio::spawn(task(n))).collect();
    for (handle, n) in handles.into_iter().zip(0..) {
        assert_eq!(handle.await.expect("the task panicked")?, n);
    }
    Ok(())
}

async fn run_join_set<T>(task: impl Fn(u64) -> T) -> Result<()>
where
    T: Future<Output = Result<u64>> + Send + 'static,
{
    let values = (0..4).map(task).collect::<JoinSet<_>>().join_all().await;
    assert_eq!(values.into_iter().sum::<Result<u64>>()?, 6);
    Ok(())
}

async fn run_try_join<T: Future<Output = Result<u64>>>(task: impl Fn(u64) -> T) -> Result<()> {
    assert_eq!(
        tokio::try_join!(task(0), task(1), task(2), task(3))?,
        (0, 1, 2, 3)
    );
    Ok(())
}

async fn run_tokio_timer(n: u64) -> Result<u64> {
    tokio::time::sleep(Duration::from_millis(1)).await;
    Ok(n)
}

fn compare_large_flows() {
    let create_tokio_baseline =
        || create_tokio_runner(1, || spawn_and_join(MILLION, return_immediately));
    let spread_ready = || async {
        assert_sequential(
            Parallel::new((0..MILLION).map(return_immediately))
                .spread()
                .await?,
            MILLION,
        );
        Ok(())
    };
    compare(
        "T8 parallel of 1,000,000 ready tasks",
        MILLION as usize,
        &mut [
            (
                "wf",
                &mut create_wf_runner(1, || run_ready_parallel(MILLION)),
            ),
            ("tokio spawn", &mut create_tokio_baseline()),
        ],
    );
    compare(
        "T9 graph of 1,000 ready nodes",
        MILLION as usize,
        &mut [
            ("wf", &mut create_wf_runner(1000, || run_ready_graph(1000))),
            ("tokio spawn, as in T8", &mut create_tokio_baseline()),
        ],
    );
    compare(
        "T10 1,000,000 timers of 1 ms",
        MILLION as usize,
        &mut [
            ("wf", &mut create_wf_runner(1, || run_timers(MILLION))),
            (
                "tokio spawn",
                &mut create_tokio_runner(1, || spawn_and_join(MILLION, run_tokio_timer)),
            ),
        ],
    );
    let spread_timers = || async {
        let timers = (0..MILLION).map(|_| wf_poller::sleep(Duration::from_millis(1)));
        assert_eq!(Parallel::new(timers).spread().await?.len() as u64, MILLION);
        Ok(())
    };
    compare(
        "T10 spread over the pollers",
        MILLION as usize,
        &mut [
            ("wf", &mut create_wf_runner(1, spread_timers)),
            (
                "tokio spawn",
                &mut create_tokio_runner(1, || spawn_and_join(MILLION, run_tokio_timer)),
            ),
        ],
    );
    compare(
        "T8 spread over the pollers",
        MILLION as usize,
        &mut [
            ("wf", &mut create_wf_runner(1, spread_ready)),
            ("tokio spawn", &mut create_tokio_baseline()),
        ],
    );
    compare(
        "medium parallel of 1,000 ready tasks",
        100_000,
        &mut [
            (
                "wf",
                &mut create_wf_runner(100, || run_ready_parallel(1000)),
            ),
            (
                "tokio spawn",
                &mut create_tokio_runner(100, || spawn_and_join(1000, return_immediately)),
            ),
        ],
    );
    compare(
        "medium series of 1,000 ready steps",
        100_000,
        &mut [("wf", &mut create_wf_runner(100, || run_ready_series(1000)))],
    );
}

fn compare_small_flows() {
    const ROUND_COUNT: u64 = SMALL_ROUNDS;
    compare(
        "small: 4 ready branches, per flow",
        ROUND_COUNT as usize,
        &mut [
            (
                "wf",
                &mut create_wf_runner(ROUND_COUNT, || run_four_branches(return_immediately)),
            ),
            (
                "try_join!",
                &mut create_tokio_runner(ROUND_COUNT, || run_try_join(return_immediately)),
            ),
            (
                "JoinSet",
                &mut create_tokio_runner(ROUND_COUNT, || run_join_set(return_immediately)),
            ),
        ],
    );
    let parallel_flow = || async {
        assert_sequential(Parallel::new((0..4).map(yield_and_return)).await?, 4);
        Ok(())
    };
    compare(
        "small: 4 waiting branches, per flow",
        ROUND_COUNT as usize,
        &mut [
            (
                "wf",
                &mut create_wf_runner(ROUND_COUNT, || run_four_branches(yield_and_return)),
            ),
            (
                "wf Parallel",
                &mut create_wf_runner(ROUND_COUNT, parallel_flow),
            ),
            (
                "try_join!",
                &mut create_tokio_runner(ROUND_COUNT, || run_try_join(yield_and_return)),
            ),
            (
                "JoinSet",
                &mut create_tokio_runner(ROUND_COUNT, || run_join_set(yield_and_return)),
            ),
        ],
    );
    let plan = &*Box::leak(Box::new(
        build_four_node_plan().expect("failed to build the plan"),
    ));
    let plan_flow = move || async move { plan.run(1).await.map(|sum| assert_eq!(sum, 6)) };
    let try_join_flow = || async {
        let (a, b, c) = tokio::try_join!(
            yield_and_return(1),
            yield_and_return(2),
            yield_and_return(3)
        )?;
        yield_and_return(a + b + c)
            .await
            .map(|sum| assert_eq!(sum, 6))
    };
    let join_set_flow = || async {
        let inputs = (1..=3)
            .map(yield_and_return)
            .collect::<JoinSet<_>>()
            .join_all()
            .await;
        let sum = tokio::spawn(yield_and_return(inputs.into_iter().sum::<Result<u64>>()?));
        sum.await
            .expect("the task panicked")
            .map(|sum| assert_eq!(sum, 6))
    };
    compare(
        "small: graph of 4 waiting nodes, per flow",
        ROUND_COUNT as usize,
        &mut [
            (
                "wf",
                &mut create_wf_runner(ROUND_COUNT, run_four_node_graph),
            ),
            ("wf Plan", &mut create_wf_runner(ROUND_COUNT, plan_flow)),
            (
                "manual try_join!",
                &mut create_tokio_runner(ROUND_COUNT, try_join_flow),
            ),
            (
                "JoinSet",
                &mut create_tokio_runner(ROUND_COUNT, join_set_flow),
            ),
        ],
    );
}

fn compare_tracing() {
    const ROUND_COUNT: u64 = SMALL_ROUNDS;
    let tracer = &*Box::leak(Box::new(Tracer::new(Duration::MAX)));
    let traced_flow = || async {
        let (result, trace) = run_four_node_graph().traced().await?;
        assert_eq!(trace.spans().len(), 5);
        result
    };
    compare(
        "trace: graph of 4 waiting nodes",
        ROUND_COUNT as usize,
        &mut [
            (
                "off",
                &mut create_wf_runner(ROUND_COUNT, run_four_node_graph),
            ),
            (
                "on, not retained",
                &mut create_wf_runner(ROUND_COUNT, move || {
                    run_four_node_graph().trace("four", tracer)
                }),
            ),
            (
                "on, retained",
                &mut create_wf_runner(ROUND_COUNT, traced_flow),
            ),
        ],
    );
    let untraced_flow = || async { return_immediately(1).await.map(drop) };
    compare(
        "trace: off, one ready task",
        MILLION as usize,
        &mut [
            ("plain", &mut create_wf_runner(MILLION, untraced_flow)),
            (
                "named",
                &mut create_wf_runner(MILLION, move || untraced_flow().named("task")),
            ),
        ],
    );
}

fn main() {
    compare_large_flows();
    compare_small_flows();
    compare_tracing();
}
