//! Compares the time per item of wf's parallel sort with rayon and std.

use std::cell::LazyCell;
use std::time::{Duration, Instant};

use rayon::slice::ParallelSliceMut;
use wf_bench::compare;
use wf_exec::algorithm::par_sort;

pub(crate) fn run() {
    for len in [1000, 50_000, 2_000_000] {
        compare_sorts("u64 random", len, |_| fastrand::u64(..));
    }
    let len = 2_000_000;
    compare_sorts("u64 sorted", len, |n| n as u64);
    compare_sorts("u64 reversed", len, |n| !(n as u64));
    compare_sorts("u64 8 distinct", len, |_| fastrand::u64(..8));
    let len = 200_000;
    compare_sorts("strings random", len, |_| fastrand::u64(..).to_string());
    compare_sorts("strings sorted", len, |n| format!("{n:012}"));
    compare_sorts("strings sorted", 10 * len, |n| format!("{n:012}"));
    compare_sorts("strings reversed", len, |n| format!("{:012}", len - n));
    compare_sorts("strings 8 distinct", len, |_| {
        format!("user-{}", fastrand::u8(..8))
    });
}

fn compare_sorts<T: Ord + Clone + Send + 'static>(
    distribution: &str,
    len: usize,
    item: impl Fn(usize) -> T,
) {
    let input = LazyCell::new(|| (0..len).map(item).collect::<Vec<T>>());
    let expected = LazyCell::new(|| sort_with_std(input.clone()));
    let measure_sort = |sort: fn(Vec<T>) -> Vec<T>| -> Duration {
        let items = input.clone();
        let start = Instant::now();
        let sorted = sort(items);
        let elapsed = start.elapsed();
        assert!(sorted == *expected);
        elapsed
    };
    compare(
        &format!("sort: {len} {distribution}"),
        len,
        &mut [
            ("wf", &mut || measure_sort(sort_with_wf)),
            ("rayon", &mut || measure_sort(sort_with_rayon)),
            ("std", &mut || measure_sort(sort_with_std)),
        ],
    );
}

fn sort_with_wf<T: Ord + Send + 'static>(items: Vec<T>) -> Vec<T> {
    wf_poller::block_on(par_sort("sort", items))
        .unwrap()
        .unwrap()
}

fn sort_with_rayon<T: Ord + Send>(mut items: Vec<T>) -> Vec<T> {
    items.par_sort_unstable();
    items
}

fn sort_with_std<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort_unstable();
    items
}
