//! Sorting, merging, mapping and reducing on the current runtime's compute pool.
//!
//! Each task is lazy and owns its input. It runs as ordinary [`go`] jobs in the queue `name`, so it
//! is scheduled round-robin with other queues and inherits the caller's deadline. After a panic, a
//! timeout or cancellation, its queued jobs never run, and the items are dropped exactly once when
//! the running jobs finish. Only a small [`par_sort`] runs inline.
//!
//! ```
//! use wf_exec::algorithm::{map, par_sort, reduce};
//!
//! # wf_poller::block_on(async {
//! let sorted = par_sort("report", vec![3, 1, 2]).await?;
//! let squares = map("report", sorted, |n| n * n).await?;
//! assert_eq!(reduce("report", squares, |a, b| a + b).await?, Some(14));
//! # Ok::<(), wf_poller::Error>(()) })??;
//! # Ok::<(), wf_poller::Error>(())
//! ```

mod map;
#[allow(unsafe_code)]
mod owned_slice;
mod par_sort;
mod presorted;

use std::cmp::Ordering;

pub use map::{map, map_reduce, reduce};
pub use par_sort::{par_sort, par_sort_by};

use crate::{Go, go};

/// Sorts `items` in one job. The sort is unstable.
pub fn sort<T: Ord + Send + 'static>(name: impl AsRef<str>, items: Vec<T>) -> Go<Vec<T>> {
    sort_by(name, items, T::cmp)
}

/// [`sort`] with the comparator `compare`.
pub fn sort_by<T: Send + 'static>(
    name: impl AsRef<str>,
    mut items: Vec<T>,
    compare: impl FnMut(&T, &T) -> Ordering + Send + 'static,
) -> Go<Vec<T>> {
    go(name, move || {
        items.sort_unstable_by(compare);
        items
    })
}

/// Merges two sorted vectors in one job. The merge is stable: on a tie, items of `left` come first.
/// Unsorted input takes longer, but the result is still sorted.
pub fn merge<T: Ord + Send + 'static>(
    name: impl AsRef<str>,
    left: Vec<T>,
    right: Vec<T>,
) -> Go<Vec<T>> {
    merge_by(name, left, right, T::cmp)
}

/// [`merge`] with the comparator `compare`.
pub fn merge_by<T: Send + 'static>(
    name: impl AsRef<str>,
    mut left: Vec<T>,
    right: Vec<T>,
    compare: impl FnMut(&T, &T) -> Ordering + Send + 'static,
) -> Go<Vec<T>> {
    go(name, move || {
        left.extend(right);
        // The stable sort finds the two runs and merges them.
        left.sort_by(compare);
        left
    })
}
