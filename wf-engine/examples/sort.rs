//! Sorts random numbers on the compute pool, first in one job and then in parallel.

use std::time::Instant;

use clap::Parser;
use wf::Task;
use wf::algorithm::{par_sort, sort};

/// Sorts random numbers on the compute pool, first in one job and then in parallel.
#[derive(Parser)]
struct Args {
    /// Number of values to sort.
    #[arg(default_value_t = 5_000_000, value_parser = clap::value_parser!(u32).range(..=200_000_000))]
    count: u32,
}

fn main() -> wf::Result<()> {
    let Args { count } = Args::parse();
    let numbers: Vec<u32> = (0..count).map(|_| fastrand::u32(..)).collect();
    let copy = numbers.clone();

    let start_time = Instant::now();
    let sequential_result = sort("sort", copy).wait()?;
    println!("one job:      {:.1?}", start_time.elapsed());

    let start_time = Instant::now();
    let parallel_result = par_sort("sort", numbers).wait()?;
    println!("every thread: {:.1?}", start_time.elapsed());

    assert!(sequential_result == parallel_result);
    println!(
        "smallest:     {:?}",
        &parallel_result[..parallel_result.len().min(5)]
    );
    Ok(())
}
