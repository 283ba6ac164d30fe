//! The executor of blocking jobs.

mod pool;

use std::sync::Arc;

use wf_poller::Handle;
use wf_poller::observe::metrics::{Snapshot, Source, register};
use wf_poller::raw::Extension;

use crate::job::QueuedJob;
use crate::settings::get_or_create_extension;
use crate::telemetry::{HANDLER_POOL, report_pool_gauges};
use pool::Pool;

/// The owner of a `Pool`, which closes it on drop. Worker threads reference only the `Pool`.
pub(crate) struct HandlerExecutor(Arc<Pool>);

/// The executor that a runtime owns.
struct RuntimeExecutor(Arc<HandlerExecutor>);

impl HandlerExecutor {
    pub(crate) fn new(name: &'static str, max_threads: usize, queue_limit: usize) -> Arc<Self> {
        register(Arc::new(Self(Pool::new(name, max_threads, queue_limit))))
    }

    pub(crate) fn for_runtime(runtime: &Handle) -> &Arc<Self> {
        let extension = get_or_create_extension(runtime, |settings| {
            RuntimeExecutor(Self::new(
                HANDLER_POOL,
                settings.handler_threads,
                settings.queue_limit,
            ))
        });
        &extension.0
    }

    pub(crate) fn name(&self) -> &'static str {
        self.0.name
    }

    pub(crate) fn max_threads(&self) -> usize {
        self.0.max_threads()
    }

    pub(crate) fn resize(&self, max_threads: usize) {
        self.0.resize(max_threads);
    }

    pub(crate) fn submit(&self, job: QueuedJob) {
        self.0.submit(job);
    }

    pub(crate) fn is_idle(&self) -> bool {
        let (_, job_count) = self.0.get_stats();
        job_count == 0
    }

    /// Fails all queued jobs and all later submissions.
    pub(crate) fn close(&self) {
        self.0.close();
    }
}

impl Source for HandlerExecutor {
    fn collect(&self, snapshot: &mut Snapshot) {
        let (thread_count, job_count) = self.0.get_stats();
        let busy_count = job_count.min(thread_count);
        report_pool_gauges(
            snapshot,
            self.name(),
            thread_count,
            busy_count,
            job_count - busy_count,
        );
    }
}

impl Drop for HandlerExecutor {
    fn drop(&mut self) {
        self.close();
    }
}

impl Extension for RuntimeExecutor {
    fn shut_down(&self) {
        self.0.close();
    }
}
