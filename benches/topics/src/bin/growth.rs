//! Prints each case's CPU time per byte at its base size and at ten times that size. Exits with a
//! failure status if the ratio exceeds `MAX_GROWTH_RATIO`. Command-line arguments select cases.

use std::cell::Cell;
use std::process::ExitCode;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use wf_bench::growth::{CONNECTION_CASES, Case, DECODER_CASES, ReadSize};

/// The ratio is about 1 for linear complexity and 10 for quadratic. A fast case can approach 3,
/// because larger buffers cause cache misses and page faults.
const MAX_GROWTH_RATIO: f64 = 5.0;
const RUN_COUNT: usize = 5;
/// A case that exceeds this duration has low enough variance for a single run.
const SINGLE_RUN_THRESHOLD: Duration = Duration::from_millis(50);

/// Returns this thread's CPU time since the previous call.
fn take_elapsed_cpu_time() -> Duration {
    thread_local!(static LAST: Cell<Duration> = Cell::default());
    let now = Duration::try_from(clock_gettime(ClockId::ThreadCPUTime))
        .expect("the CPU time is negative");
    now - LAST.replace(now)
}

/// Returns the minimum nanoseconds per byte over all runs.
fn measure_cost(case: Case, size: usize, read_size: ReadSize) -> f64 {
    let mut minimum = Duration::MAX;
    for _ in 0..RUN_COUNT {
        minimum = minimum.min(case.run(size, read_size, take_elapsed_cpu_time));
        if minimum > SINGLE_RUN_THRESHOLD {
            break;
        }
    }
    minimum.as_nanos() as f64 / size as f64
}

fn main() -> ExitCode {
    let patterns: Vec<String> = std::env::args().skip(1).collect();
    let is_selected = |case: &Case| {
        patterns.is_empty() || patterns.iter().any(|pattern| case.name.contains(pattern))
    };
    let mut status = ExitCode::SUCCESS;
    println!(
        "{:<34}{:>8}{:>10}{:>10}{:>8}",
        "ns per byte", "bytes", "1x", "10x", "growth"
    );
    for case in DECODER_CASES
        .iter()
        .chain(CONNECTION_CASES)
        .copied()
        .filter(is_selected)
    {
        for &(read_size, size) in case.sizes {
            let [base, large] = [1, 10].map(|factor| measure_cost(case, factor * size, read_size));
            let (name, growth) = (format!("{} {read_size:?}", case.name), large / base);
            print!("{name:<34}{size:>8}{base:>10.1}{large:>10.1}{growth:>8.2}");
            if growth > MAX_GROWTH_RATIO {
                print!("  not linear");
                status = ExitCode::FAILURE;
            }
            println!();
        }
    }
    status
}
