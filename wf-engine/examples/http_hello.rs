//! Responds to every request with the same text.

mod common;

use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use clap::Parser;

/// Responds to every request with the same text.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    serve: common::ServerArgs,
    /// Respond with this many bytes instead of a greeting.
    #[arg(long)]
    body_bytes: Option<usize>,
    /// Keep the compute pool full of jobs of about 5 ms, to show that latency stays low.
    #[arg(long)]
    busy_compute: bool,
    /// Time every request for the latency histograms, to show what that costs.
    #[arg(long)]
    metrics: bool,
}

static JOB_COUNT: AtomicU64 = AtomicU64::new(0);

fn main() -> wf::Result<()> {
    let args = Args::parse();
    args.serve.start_runtime()?;
    wf::observe::Settings {
        metrics: args.metrics,
        ..Default::default()
    }
    .apply();
    let body: &'static str = match args.body_bytes {
        Some(count) => "x".repeat(count).leak(),
        None => "Hello, world!\n",
    };
    let started_at = Instant::now();
    let _compute = args.busy_compute.then(fill_compute_pool);

    args.serve
        .run(wf::http::Server::new(async move |_request| body))?;

    if args.busy_compute {
        let (job_count, seconds) = (
            JOB_COUNT.load(Ordering::Relaxed),
            started_at.elapsed().as_secs_f64(),
        );
        println!("compute jobs: {job_count} in {seconds:.3} seconds");
    }
    Ok(())
}

/// Two loops for each CPU, so that a job always waits behind the running one.
fn fill_compute_pool() -> Vec<wf::JoinHandle<()>> {
    let cpu_count = std::thread::available_parallelism().map_or(1, usize::from);
    let keep_busy = async || while wf::go("busy", run_busy_job).await.is_ok() {};
    (0..2 * cpu_count).map(|_| wf::spawn(keep_busy())).collect()
}

fn run_busy_job() {
    let mut state = black_box(1_u64);
    for _ in 0..3_700_000 {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
    }
    black_box(state);
    JOB_COUNT.fetch_add(1, Ordering::Relaxed);
}
