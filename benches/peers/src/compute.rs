//! OS threads that saturate every available core with fixed-size jobs.

use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::Instant;

use clap::Args;
use tokio::signal::unix::{SignalKind, signal};

use crate::Result;

#[derive(Args, Clone, Copy)]
pub(crate) struct Compute {
    /// Saturate every available core with 5 ms jobs, and print the job count on SIGTERM
    #[arg(long)]
    pub(crate) busy_compute: bool,
    /// Number of compute threads per core
    #[arg(long, default_value_t = 1)]
    threads_per_core: usize,
}

/// Computes for about 5 ms. Each iteration depends on the previous one, so the optimizer cannot
/// remove any.
fn run_job() -> u64 {
    let mut state = black_box(1_u64);
    for _ in 0..3_700_000 {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
    }
    black_box(state)
}

impl Compute {
    /// Runs jobs until SIGTERM, then prints the number of completed jobs.
    pub(crate) async fn run_until_sigterm(self) -> Result {
        static JOB_COUNT: AtomicU64 = AtomicU64::new(0);
        let mut sigterm = signal(SignalKind::terminate())?;
        let start = Instant::now();
        for _ in 0..thread::available_parallelism()?.get() * self.threads_per_core {
            thread::spawn(|| {
                loop {
                    run_job();
                    JOB_COUNT.fetch_add(1, Ordering::Relaxed);
                }
            });
        }
        sigterm.recv().await;
        let (job_count, seconds) = (
            JOB_COUNT.load(Ordering::Relaxed),
            start.elapsed().as_secs_f64(),
        );
        println!("compute jobs: {job_count} in {seconds:.3} seconds");
        Ok(())
    }
}
