//! Parallel map and reduce: one job per chunk of items, and one job that combines the results in
//! order.

use std::sync::Arc;

use futures_util::TryStreamExt;
use futures_util::stream::FuturesOrdered;
use wf_poller::Result;

use crate::{ComputePool, go};

/// Several chunks per thread balance the load when items differ in cost.
const CHUNKS_PER_THREAD: usize = 8;

/// Applies `transform` to every item in parallel, and preserves their order.
pub fn map<T, U>(
    name: impl AsRef<str>,
    items: Vec<T>,
    transform: impl Fn(&T) -> U + Send + Sync + 'static,
) -> impl Future<Output = Result<Vec<U>>>
where
    T: Send + Sync + 'static,
    U: Send + 'static,
{
    let process_chunk = move |chunk: &[T]| chunk.iter().map(&transform).collect::<Vec<U>>();
    process_in_chunks(name, items, process_chunk, |chunks| {
        let mut output = Vec::with_capacity(chunks.iter().map(Vec::len).sum());
        chunks.into_iter().for_each(|chunk| output.extend(chunk));
        output
    })
}

/// Combines all items, or returns `None` if `items` is empty. `combine` must be associative, but
/// need not be commutative.
pub fn reduce<T: Clone + Send + Sync + 'static>(
    name: impl AsRef<str>,
    items: Vec<T>,
    combine: impl Fn(T, T) -> T + Send + Sync + 'static,
) -> impl Future<Output = Result<Option<T>>> {
    map_reduce(name, items, T::clone, combine)
}

/// [`reduce`] over the results of `transform`, without collecting them first.
pub fn map_reduce<T, U>(
    name: impl AsRef<str>,
    items: Vec<T>,
    transform: impl Fn(&T) -> U + Send + Sync + 'static,
    combine: impl Fn(U, U) -> U + Send + Sync + 'static,
) -> impl Future<Output = Result<Option<U>>>
where
    T: Send + Sync + 'static,
    U: Send + 'static,
{
    let (combine_items, combine_chunks) = {
        let combine = Arc::new(combine);
        (combine.clone(), combine)
    };
    let process_chunk = move |chunk: &[T]| chunk.iter().map(&transform).reduce(&*combine_items);
    process_in_chunks(name, items, process_chunk, move |chunks| {
        chunks.into_iter().flatten().reduce(&*combine_chunks)
    })
}

async fn process_in_chunks<T, Partial, Output>(
    name: impl AsRef<str>,
    items: Vec<T>,
    process_chunk: impl Fn(&[T]) -> Partial + Send + Sync + 'static,
    combine_partials: impl FnOnce(Vec<Partial>) -> Output + Send + 'static,
) -> Result<Output>
where
    T: Send + Sync + 'static,
    Partial: Send + 'static,
    Output: Send + 'static,
{
    let len = items.len();
    let chunk_count = ComputePool::current()
        .max_threads()
        .saturating_mul(CHUNKS_PER_THREAD);
    let chunk_len = len.div_ceil(chunk_count).max(1);
    let shared = Arc::new((items, process_chunk));
    let jobs = FuturesOrdered::from_iter((0..len).step_by(chunk_len).map(|start| {
        let shared = shared.clone();
        go(&name, move || {
            shared.1(&shared.0[start..len.min(start + chunk_len)])
        })
    }));
    let partials = jobs.try_collect().await?;
    go(name, move || {
        // Dropping the items can be expensive, so it also runs on the pool.
        drop(shared);
        combine_partials(partials)
    })
    .await
}
