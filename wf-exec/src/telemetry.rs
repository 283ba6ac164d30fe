//! The spans and metrics of jobs and pools. Pools with the same name share their metrics.

use std::sync::LazyLock;

use tracing::field::Empty;
use wf_poller::observe::metrics::{Metric, Snapshot, Timer};
use wf_poller::observe::{Instrumented, Role, Settings, Subject, error_label};
use wf_poller::raw::catch_panic;
use wf_poller::{ErrorKind, Result};

static JOB_WAIT: Metric = Metric {
    name: "wf_job_wait_seconds",
    help: "The time that a job was queued before it started or was cancelled.",
    labels: &["pool", "queue"],
};
static JOB_DURATION: Metric = Metric {
    name: "wf_job_duration_seconds",
    help: "The time from a job's submission to its completion.",
    labels: &["pool", "queue", "status"],
};
static QUEUED_JOBS: Metric = Metric {
    name: "wf_pool_queued_jobs",
    help: "Jobs that are queued for a thread.",
    labels: &["pool"],
};
static THREADS: Metric = Metric {
    name: "wf_pool_threads",
    help: "Running threads, busy or idle.",
    labels: &["pool"],
};
static BUSY_THREADS: Metric = Metric {
    name: "wf_pool_busy_threads",
    help: "Threads that are running a job.",
    labels: &["pool"],
};

pub(crate) const COMPUTE_POOL: &str = "compute";
pub(crate) const HANDLER_POOL: &str = "handler";
pub(crate) const FILE_POOL: &str = "file";

/// For each pool name, the timers for queue time and for total duration.
static TIMERS: LazyLock<[(&str, Timer, Timer); 3]> = LazyLock::new(|| {
    [COMPUTE_POOL, HANDLER_POOL, FILE_POOL].map(|pool| {
        let timer = |metric| Timer::new(metric, &[pool]);
        (pool, timer(&JOB_WAIT), timer(&JOB_DURATION))
    })
});

/// The span and timers of one job.
pub(crate) struct JobTelemetry {
    pub(crate) observed: Instrumented<'static>,
    wait_timer: Option<&'static Timer>,
}

impl JobTelemetry {
    #[cold]
    pub(crate) fn start(pool: &'static str, queue: &str, phase: &'static str) -> Box<Self> {
        let find = || TIMERS.iter().find(|timers| timers.0 == pool);
        let timers = Settings::current().metrics.then(find).flatten();
        let subject = Subject {
            role: Role::Job,
            system: pool,
            name: queue.to_owned().into(),
            detail: String::new(),
            peer: String::new(),
        };
        let span = |_: &Subject| {
            tracing::info_span!(
                target: "wf",
                "job",
                otel.name = queue,
                wf.pool = pool,
                trace_id = Empty,
                span_id = Empty,
                parent_span_id = Empty,
                "error.type" = Empty,
                otel.status_code = Empty,
            )
        };
        Box::new(Self {
            observed: Instrumented::begin(
                subject,
                phase,
                None,
                timers.map(|timers| &timers.2),
                span,
            ),
            wait_timer: timers.map(|timers| &timers.1),
        })
    }

    /// Runs the job's closure inside its span, and ends the span.
    #[cold]
    pub(crate) fn run<T>(self, work: impl FnOnce() -> T) -> Result<T> {
        let observed = self.record_queue_time();
        observed.tracker().set_phase("running");
        let result = catch_panic(|| observed.enter(work));
        observed.end_with(result.as_ref().err());
        result
    }

    /// Ends the span of a job that never ran. Its queue time is recorded, because under overload
    /// such jobs wait longest.
    #[cold]
    pub(crate) fn record_cancellation(self, error_kind: ErrorKind) {
        self.record_queue_time()
            .end(error_label(error_kind).into(), true);
    }

    fn record_queue_time(self) -> Instrumented<'static> {
        let Self {
            observed,
            wait_timer,
        } = self;
        wait_timer.inspect(|timer| timer.record(&[&observed.subject().name], observed.age()));
        observed
    }
}

/// Adds a pool's thread and queue gauges to `snapshot`.
pub(crate) fn report_pool_gauges(
    snapshot: &mut Snapshot,
    pool: &str,
    thread_count: usize,
    busy_count: usize,
    queued_count: usize,
) {
    for (metric, count) in [
        (&THREADS, thread_count),
        (&BUSY_THREADS, busy_count),
        (&QUEUED_JOBS, queued_count),
    ] {
        snapshot.add_gauge(metric, &[pool], count);
    }
}
