//! The executor of CPU-bound jobs.

mod batch;
mod cost_estimator;
#[cfg(all(test, wf_loom))]
mod loom_pool;
mod named_queues;
mod pool;

use std::sync::Arc;

use wf_poller::Handle;
use wf_poller::observe::metrics::{Snapshot, Source, register};
use wf_poller::raw::Extension;

use crate::job::QueuedJob;
use crate::settings::get_or_create_extension;
use crate::telemetry::{COMPUTE_POOL, report_pool_gauges};
use pool::Pool;

/// The owner of a `Pool`, which closes it on drop. Worker threads reference only the `Pool`.
pub(crate) struct ComputeExecutor(Arc<Pool>);

/// The executor that a runtime owns.
struct RuntimeExecutor(Arc<ComputeExecutor>);

impl ComputeExecutor {
    pub(crate) fn new(
        max_threads: usize,
        queue_limit: usize,
        runtime: Option<Handle>,
    ) -> Arc<Self> {
        register(Arc::new(Self(Pool::new(max_threads, queue_limit, runtime))))
    }

    #[inline]
    pub(crate) fn for_runtime(runtime: &Handle) -> &Arc<Self> {
        let extension = get_or_create_extension(runtime, |settings| {
            RuntimeExecutor(Self::new(
                settings.compute_threads,
                settings.queue_limit,
                Some(runtime.clone()),
            ))
        });
        &extension.0
    }

    pub(crate) fn max_threads(&self) -> usize {
        self.0.max_threads()
    }

    pub(crate) fn resize(&self, max_threads: usize) {
        self.0.resize(max_threads);
    }

    /// Submits `job`, and returns whether its result is expected within a few microseconds.
    #[inline]
    pub(crate) fn submit(&self, job: QueuedJob) -> bool {
        batch::submit_job(&self.0, job)
    }
}

impl Source for ComputeExecutor {
    fn collect(&self, snapshot: &mut Snapshot) {
        let (thread_count, busy_count, queued_count) = self.0.get_stats();
        report_pool_gauges(
            snapshot,
            COMPUTE_POOL,
            thread_count,
            busy_count,
            queued_count,
        );
    }
}

impl Drop for ComputeExecutor {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl Extension for RuntimeExecutor {
    fn shut_down(&self) {
        self.0.0.close();
    }
}
