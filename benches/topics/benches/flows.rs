//! Criterion benchmarks of task flows, each of which runs on a poller.

use std::time::Instant;

use criterion::{Criterion, Throughput};
use wf_bench::workloads::flows::*;
use wf_poller::{Result, spawn};
use wf_task::Task;

fn bench_flow<T, F>(criterion: &mut Criterion, name: &str, task_count: u64, flow: F)
where
    T: Future<Output = Result<()>> + Send + 'static,
    F: Fn(u64) -> T + Copy + Send + 'static,
{
    let mut group = criterion.benchmark_group(name);
    group.throughput(Throughput::Elements(task_count));
    group.bench_function(task_count.to_string(), |bencher| {
        bencher.iter_custom(|rounds| {
            let handle = spawn(async move {
                let start = Instant::now();
                for _ in 0..rounds {
                    flow(task_count).await.expect("the flow failed");
                }
                start.elapsed()
            });
            handle.wait().expect("the task panicked")
        });
    });
}

fn main() {
    let criterion = &mut Criterion::default().configure_from_args();
    for task_count in [4, 1000, 100_000] {
        bench_flow(criterion, "series", task_count, run_ready_series);
        bench_flow(criterion, "parallel", task_count, run_ready_parallel);
        bench_flow(criterion, "graph", task_count, run_ready_graph);
    }
    bench_flow(criterion, "timers", 100_000, run_timers);
    bench_flow(criterion, "tuple", 4, |_| {
        run_four_branches(yield_and_return)
    });
    bench_flow(criterion, "waiting graph", 4, |_| run_four_node_graph());
    bench_flow(criterion, "traced graph", 4, |_| async {
        run_four_node_graph().traced().await?.0
    });
    criterion.final_summary();
}
