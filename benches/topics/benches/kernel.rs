//! Criterion benchmarks of wf-timer and wf-msgqueue.

use criterion::{Criterion, Throughput};
use std::collections::VecDeque;
use std::hint::black_box;
use std::task::Waker;
use wf_bench::workloads::queues::measure_throughput;
use wf_bench::workloads::timers::{WfTimers, list_workloads};
use wf_msgqueue::MsgQueue;
use wf_timer::TimerCell;

const OPERATION_COUNT: usize = 100_000;

fn bench_workloads(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("workload");
    group.throughput(Throughput::Elements(OPERATION_COUNT as u64));
    for (name, run) in list_workloads::<WfTimers>() {
        for active_count in [100, OPERATION_COUNT] {
            group.bench_function(format!("timer {name}, {active_count} active"), |bencher| {
                bencher.iter_custom(|runs| {
                    (0..runs).map(|_| run(active_count, OPERATION_COUNT)).sum()
                });
            });
        }
    }
    for thread_count in [1, 4, 16] {
        let run =
            |_| measure_throughput(&MsgQueue::unbounded(), thread_count, OPERATION_COUNT as u64);
        group.bench_function(format!("queue {thread_count}:{thread_count}"), |bencher| {
            bencher.iter_custom(|runs| (0..runs).map(run).sum());
        });
    }
}

fn bench_single_calls(criterion: &mut Criterion) {
    criterion.bench_function("timer cell poll and fire", |bencher| {
        bencher.iter(|| {
            let cell = black_box(TimerCell::new());
            assert!(cell.poll(Waker::noop()).is_pending() && cell.fire());
        });
    });
    let queue = MsgQueue::unbounded();
    criterion.bench_function("queue put and get", |bencher| {
        bencher.iter(|| {
            queue.try_put(black_box(1)).unwrap();
            assert_eq!(queue.try_get(), Ok(1));
        });
    });
    let mut batch: VecDeque<u64> = (0..64).collect();
    criterion.bench_function("queue put and get a batch of 64", |bencher| {
        bencher.iter(|| {
            queue.try_put_batch(&mut batch).unwrap();
            assert_eq!(queue.try_get_batch(&mut batch, 64), Ok(64));
        });
    });
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    bench_workloads(&mut criterion);
    bench_single_calls(&mut criterion);
    criterion.final_summary();
}
