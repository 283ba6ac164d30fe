//! A thread-local batch of the jobs that a poller submits in one event loop iteration.
//!
//! Jobs from one thread reach the pool in order. The batch is flushed when it is full, at the end
//! of the iteration, and when the thread exits.

use std::cell::Cell;
use std::sync::{Arc, LazyLock};
use std::task::{Wake, Waker};

use wf_poller::Poller;
use wf_poller::raw::wake_at_tick_end;

use super::pool::Pool;
use crate::job::QueuedJob;

const CAPACITY: usize = 128;

struct Batch {
    pool: Arc<Pool>,
    jobs: Vec<QueuedJob>,
}

thread_local! {
    static BATCH: Cell<Option<Box<Batch>>> = const { Cell::new(None) };
}

static FLUSH_WAKER: LazyLock<Waker> = LazyLock::new(|| Arc::new(FlushWaker(0)).into());

/// Submits `job`, through the batch if `pool` is batching. The return value is that of
/// [`Pool::submit`].
#[inline]
pub(super) fn submit_job(pool: &Arc<Pool>, job: QueuedJob) -> bool {
    let current = BATCH.try_with(Cell::take).ok().flatten();
    let mut batch = match current.filter(|current| Arc::ptr_eq(&current.pool, pool)) {
        Some(current) => current,
        None if pool.is_batching() && Poller::current().is_some() => {
            wake_at_tick_end(&FLUSH_WAKER);
            let (pool, jobs) = (pool.clone(), Vec::with_capacity(CAPACITY));
            Box::new(Batch { pool, jobs })
        }
        None => return pool.submit([job]),
    };
    batch.jobs.push(job);
    if batch.jobs.len() < CAPACITY {
        // If the thread is exiting, this drops the batch, which flushes it.
        let _ = BATCH.try_with(|slot| slot.replace(Some(batch)));
    }
    false
}

impl Drop for Batch {
    fn drop(&mut self) {
        self.pool.submit(self.jobs.drain(..));
    }
}

/// The waker that flushes the batch. If it were zero-sized, its pointer would be past the end of
/// the allocation, which leak checkers report as a leak.
struct FlushWaker(#[expect(dead_code, reason = "only its size matters")] u8);

impl Wake for FlushWaker {
    fn wake(self: Arc<Self>) {
        drop(BATCH.take());
    }
}
