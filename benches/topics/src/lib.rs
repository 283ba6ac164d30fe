//! Timing utilities and workloads for wf's in-process benchmarks. Runs of wf and its peers are
//! interleaved, and the median is reported.
//!
//! Each command-line argument is a [pattern](matches_pattern) that selects cases.

#[cfg(feature = "interfaces")]
pub mod calls;
#[cfg(feature = "growth")]
pub mod growth;
mod line;
#[cfg(feature = "machine")]
pub mod machine;
pub mod workloads;

use std::time::{Duration, Instant};

pub use line::ResultLine;

/// The number of runs per median.
pub const RUN_COUNT: usize = 5;

/// Returns the median of `samples`.
pub fn compute_median(samples: impl IntoIterator<Item = f64>) -> f64 {
    let mut samples: Vec<f64> = samples.into_iter().collect();
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// Returns the elapsed wall-clock time of `work`.
pub fn measure_elapsed<T>(work: impl FnOnce() -> T) -> Duration {
    let start = Instant::now();
    std::hint::black_box(work());
    start.elapsed()
}

/// Returns whether `text` contains `pattern`, in which `*` matches any substring.
pub fn matches_pattern(text: &str, pattern: &str) -> bool {
    let mut parts = pattern.split('*');
    let rest = parts.try_fold(text, |rest, part| Some(rest.split_once(part)?.1));
    rest.is_some()
}

/// Returns whether `case` matches a command-line pattern, or there are no patterns.
pub fn is_selected(case: &str) -> bool {
    let mut patterns = std::env::args().skip(1).peekable();
    patterns.peek().is_none() || patterns.any(|pattern| matches_pattern(case, &pattern))
}

/// A label, and a function that performs one run, verifies its result and returns its duration.
pub type Implementation<'a> = (&'a str, &'a mut dyn FnMut() -> Duration);

/// Prints one [`ResultLine`] of nanoseconds per operation. `implementations[0]` must be wf.
pub fn compare(case: &str, operation_count: usize, implementations: &mut [Implementation<'_>]) {
    let names: Vec<_> = implementations
        .iter()
        .map(|implementation| implementation.0)
        .collect();
    interleave(case, [""], &names, |index| {
        [implementations[index].1().as_nanos() as f64 / operation_count as f64]
    });
}

/// Prints one [`ResultLine`] per entry of `metrics`. `run` takes an implementation index and returns one
/// value per metric.
fn interleave<const N: usize>(
    case: &str,
    metrics: [&str; N],
    names: &[&str],
    mut run: impl FnMut(usize) -> [f64; N],
) {
    if !is_selected(case) {
        return;
    }
    let mut run_round = |_| Vec::from_iter((0..names.len()).map(&mut run));
    // Warm-up round for caches and pools; its results are discarded.
    run_round(0);
    let rounds: Vec<_> = (0..RUN_COUNT).map(run_round).collect();
    for (metric, suffix) in metrics.iter().enumerate() {
        let summarize = |(index, name): (usize, &&str)| {
            let runs = rounds.iter().map(|results| results[index][metric]);
            (name.to_string(), compute_median(runs))
        };
        let line = ResultLine {
            case: format!("{case}{suffix}"),
            measurements: names.iter().enumerate().map(summarize).collect(),
        };
        println!("{line}");
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn pattern_segments_match_in_order() {
        let matches = |pattern| super::matches_pattern("GET, await, 64 in flight", pattern);
        assert!(matches("await") && matches("GET*64") && matches(""));
        assert!(!matches("64*GET") && !matches("wait*wait"));
    }
}
