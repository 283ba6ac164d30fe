//! Measures the cost of submitting a closure to a thread pool and receiving its result.

use std::hint::black_box;
use std::time::{Duration, Instant};

use tokio::runtime::Runtime;
use tokio::task::spawn_blocking;
use wf_bench::{compare, measure_elapsed};
use wf_exec::{blocking, go};
use wf_poller::block_on;

pub(crate) fn run(tokio: &Runtime) {
    let zero_duration = Duration::ZERO;
    compare_compute_series(tokio, "T7 go: 200 series, empty", 200, 500, zero_duration);
    compare_compute_series(tokio, "go: 16 series, empty", 16, 2000, zero_duration);
    compare_compute_series(tokio, "go: one series, empty", 1, 5000, zero_duration);
    compare_compute_series(
        tokio,
        "go: 200 series, 5 us jobs",
        200,
        50,
        Duration::from_micros(5),
    );
    compare_compute_series(
        tokio,
        "go: 200 series, 100 us jobs",
        200,
        5,
        Duration::from_micros(100),
    );

    for (case, series_count, job_count) in [
        ("blocking: one series", 1, 5000),
        ("blocking: 200 series", 200, 100),
    ] {
        compare(
            case,
            series_count * job_count,
            &mut [
                ("wf", &mut || {
                    measure_wf_tasks(series_count, move || {
                        run_jobs_sequentially(job_count, |n| blocking(move || n))
                    })
                }),
                ("tokio", &mut || {
                    measure_tokio_tasks(tokio, series_count, move || {
                        run_jobs_sequentially(job_count, |n| spawn_blocking(move || n))
                    })
                }),
            ],
        );
    }
}

fn compare_compute_series(
    tokio: &Runtime,
    case: &str,
    series_count: usize,
    job_count: usize,
    job_duration: Duration,
) {
    let run_job = move |n| {
        if !job_duration.is_zero() {
            let start = Instant::now();
            while start.elapsed() < job_duration {}
        }
        black_box(n)
    };
    compare(
        case,
        series_count * job_count,
        &mut [
            ("wf", &mut || {
                measure_wf_tasks(series_count, move || {
                    run_jobs_sequentially(job_count, move |n| go("bench", move || run_job(n)))
                })
            }),
            ("tokio", &mut || {
                measure_tokio_tasks(tokio, series_count, move || {
                    run_jobs_sequentially(job_count, move |n| spawn_blocking(move || run_job(n)))
                })
            }),
        ],
    );
}

async fn run_jobs_sequentially<E: std::fmt::Debug, F: Future<Output = Result<usize, E>>>(
    job_count: usize,
    job: impl Fn(usize) -> F,
) {
    for n in 0..job_count {
        assert_eq!(job(n).await.unwrap(), n);
    }
}

/// Spawns `count` wf tasks, and returns the elapsed time until all complete.
pub(crate) fn measure_wf_tasks<F: Future<Output = ()> + Send + 'static>(
    count: usize,
    task: impl Fn() -> F,
) -> Duration {
    measure_elapsed(|| {
        let tasks: Vec<_> = (0..count).map(|_| wf_poller::spawn(task())).collect();
        tasks
            .into_iter()
            .for_each(|task| block_on(task).unwrap().unwrap());
    })
}

/// Spawns `count` tokio tasks, and returns the elapsed time until all complete.
pub(crate) fn measure_tokio_tasks<F: Future<Output = ()> + Send + 'static>(
    tokio: &Runtime,
    count: usize,
    task: impl Fn() -> F,
) -> Duration {
    measure_elapsed(|| {
        let tasks: Vec<_> = (0..count).map(|_| tokio.spawn(task())).collect();
        tasks
            .into_iter()
            .for_each(|task| tokio.block_on(task).unwrap());
    })
}
