//! In-place parallel quicksort, with one job per partition step and std's sort at the leaves.
//!
//! No job blocks on another. Each job submits its successors, so the pool never depends on the
//! caller being polled, and returns their futures, so dropping the sort cancels them all.

use std::cmp::Ordering;
use std::hint::select_unpredictable;
use std::mem;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use smol_str::SmolStr;
use wf_poller::raw::catch_panic;
use wf_poller::{Result, yield_now};

use super::owned_slice::{OwnedSlice, into_owned_slice};
use super::presorted::{SlicePair, split_if_presorted};
use crate::expiry::is_deadline_expired;
use crate::{ComputePool, Go, go};

/// Sorting a shorter slice takes less time than passing it to another thread.
const MIN_LEAF_LEN: usize = 4096;
/// Sorting a longer slice would delay the jobs of other queues for too long.
const MAX_LEAF_LEN: usize = 1 << 20;
const LEAVES_PER_THREAD: usize = 8;
const SAMPLE_COUNT: usize = 127;
/// The maximum input size that is sorted inline. Each item counts as at least 8 bytes.
const MAX_INLINE_BYTES: usize = 16 * 1024;

/// Sorts `items` in place and in parallel. The sort is unstable.
///
/// Up to 16 KiB of items without a destructor, such as numbers, are sorted on the calling thread,
/// which is faster than submitting a job.
pub async fn par_sort<T: Ord + Send + 'static>(
    name: impl AsRef<str>,
    mut items: Vec<T>,
) -> Result<Vec<T>> {
    // Comparing items that own heap memory can take unbounded time.
    if mem::needs_drop::<T>()
        || items.len() > MAX_INLINE_BYTES / size_of::<T>().max(8)
        || is_deadline_expired()
    {
        return par_sort_by(name, items, T::cmp).await;
    }
    catch_panic(|| items.sort_unstable())?;
    // Without this yield, a loop of inline sorts would starve the poller's other tasks.
    yield_now().await;
    Ok(items)
}

/// [`par_sort`] with the comparator `compare`, which always runs on the pool.
pub async fn par_sort_by<T: Send + 'static>(
    name: impl AsRef<str>,
    mut items: Vec<T>,
    compare: impl Fn(&T, &T) -> Ordering + Send + Sync + 'static,
) -> Result<Vec<T>> {
    let thread_count = ComputePool::current().max_threads();
    let leaf_count = thread_count.saturating_mul(LEAVES_PER_THREAD);
    let leaf_len = (items.len() / leaf_count).clamp(MIN_LEAF_LEN, MAX_LEAF_LEN);
    // The depth limit bounds the cost of bad pivots: beyond it, std's sort is O(n log n) on any
    // input.
    let depth = 2 * (items.len() / leaf_len).max(1).ilog2() + 2;
    let pair_count = thread_count.max(items.len() / MAX_LEAF_LEN);
    let queue = name.as_ref().into();
    let sort = Arc::new(Sort {
        queue,
        compare,
        leaf_len,
        depth,
        pair_count,
    });
    for detect_presorted in [true, false] {
        let (owner, slice) = into_owned_slice(items);
        let first = if detect_presorted {
            SortStep::DetectPresorted(slice)
        } else {
            SortStep::Sort(slice, depth)
        };
        let mut jobs = FuturesUnordered::from_iter([sort.create_job(first)]);
        let mut sorted = true;
        while let Some(finished) = jobs.next().await {
            match finished?? {
                StepResult::Submitted(successors) => jobs.extend(successors),
                StepResult::NotPresorted => sorted = false,
            }
        }
        items = owner
            .into_vec()
            .expect("each job drops its slice before it completes");
        if sorted {
            break;
        }
    }
    Ok(items)
}

/// The state shared by all jobs of one sort.
struct Sort<C> {
    queue: SmolStr,
    compare: C,
    leaf_len: usize,
    depth: u32,
    pair_count: usize,
}

enum SortStep<T> {
    DetectPresorted(OwnedSlice<T>),
    VerifyPresorted(SlicePair<T>),
    /// A slice and its remaining recursion depth.
    Sort(OwnedSlice<T>, u32),
}

type Job = Go<Result<StepResult>>;

enum StepResult {
    Submitted(Vec<Job>),
    NotPresorted,
}

impl<C: Send + Sync + 'static> Sort<C> {
    fn create_job<T: Send + 'static>(self: &Arc<Self>, step: SortStep<T>) -> Job
    where
        C: Fn(&T, &T) -> Ordering,
    {
        let sort = self.clone();
        go(&self.queue, move || {
            let Some(successors) = sort.run_step(step) else {
                return Ok(StepResult::NotPresorted);
            };
            let jobs = successors
                .into_iter()
                .map(|step| sort.create_job(step).submit_now());
            jobs.collect::<Result<_>>().map(StepResult::Submitted)
        })
    }

    /// Runs `step` and returns its successors, or `None` if the input turned out not to be
    /// presorted.
    fn run_step<T>(&self, step: SortStep<T>) -> Option<Vec<SortStep<T>>>
    where
        C: Fn(&T, &T) -> Ordering,
    {
        match step {
            SortStep::DetectPresorted(slice) => {
                match split_if_presorted(slice, self.pair_count, &self.compare) {
                    Ok(pairs) => Some(pairs.into_iter().map(SortStep::VerifyPresorted).collect()),
                    Err(slice) => self.run_step(SortStep::Sort(slice, self.depth)),
                }
            }
            SortStep::VerifyPresorted(pair) => {
                pair.verify_and_reverse(&self.compare).then(Vec::new)
            }
            SortStep::Sort(slice, depth) => {
                let leaf_len = if depth == 0 {
                    usize::MAX
                } else {
                    self.leaf_len
                };
                let halves = sort_or_partition(slice, leaf_len, &self.compare)
                    .into_iter()
                    .flatten();
                let unsorted = halves.filter(|half| half.len() > 1);
                Some(
                    unsorted
                        .map(|half| SortStep::Sort(half, depth - 1))
                        .collect(),
                )
            }
        }
    }
}

/// Sorts `slice` and returns `None`, or partitions it and returns the two unsorted sides.
fn sort_or_partition<T>(
    mut slice: OwnedSlice<T>,
    leaf_len: usize,
    compare: &impl Fn(&T, &T) -> Ordering,
) -> Option<[OwnedSlice<T>; 2]> {
    let items = slice.as_mut_slice();
    if items.len() <= leaf_len {
        items.sort_unstable_by(compare);
        return None;
    }
    if items.is_sorted_by(|a, b| compare(a, b).is_le()) {
        return None;
    }
    if items.is_sorted_by(|a, b| compare(a, b).is_ge()) {
        items.reverse();
        return None;
    }
    let (less_count, equal_count) = partition_around_pivot(items, compare);
    let (left, remainder) = slice.split_at(less_count);
    Some([left, remainder.split_at(equal_count).1])
}

/// Partitions `items` around a sampled pivot. Returns the number of items less than the pivot, and
/// the number of following items known to equal it.
fn partition_around_pivot<T>(
    items: &mut [T],
    compare: &impl Fn(&T, &T) -> Ordering,
) -> (usize, usize) {
    for sample in 0..SAMPLE_COUNT {
        items.swap(sample, fastrand::usize(sample..items.len()));
    }
    items[..SAMPLE_COUNT].select_nth_unstable_by(SAMPLE_COUNT / 2, compare);
    items.swap(0, SAMPLE_COUNT / 2);
    let (pivot, remainder) = items.split_at_mut(1);
    let order = |item: &T| compare(item, &pivot[0]);
    let duplicates = remainder[..SAMPLE_COUNT - 1]
        .iter()
        .filter(|item| order(item).is_eq());
    let (less_count, equal_count) = if duplicates.count() > SAMPLE_COUNT / 32 {
        partition_three_way(remainder, order)
    } else {
        (partition(remainder, |item| order(item).is_lt()), 0)
    };
    items.swap(0, less_count);
    (less_count, 1 + equal_count)
}

/// Three-way partition. Returns the number of items less than the pivot, and the number equal to
/// it.
fn partition_three_way<T>(items: &mut [T], order: impl Fn(&T) -> Ordering) -> (usize, usize) {
    let (mut less_count, mut less_or_equal_count) = (0, 0);
    for index in 0..items.len() {
        let order = order(&items[index]);
        items.swap(less_or_equal_count, index);
        items.swap(
            select_unpredictable(order.is_lt(), less_count, less_or_equal_count),
            less_or_equal_count,
        );
        less_count += usize::from(order.is_lt());
        less_or_equal_count += usize::from(order.is_le());
    }
    (less_count, less_or_equal_count - less_count)
}

/// Moves the items that satisfy `predicate` to the front and returns their count. It is branchless,
/// to avoid mispredictions.
fn partition<T>(items: &mut [T], predicate: impl Fn(&T) -> bool) -> usize {
    let mut match_count = 0;
    for index in 0..items.len() {
        let is_match = predicate(&items[index]);
        items.swap(match_count, index);
        match_count += usize::from(is_match);
    }
    match_count
}
