//! The metrics of one poller, which it publishes at the end of each event-loop tick.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::Settings;
use super::metrics::{Metric, Snapshot, Source, Timer, register};
use crate::Instant;
use crate::local::Local;

const LABELS: &[&str] = &["runtime", "poller"];

static TICK_DURATION: Metric = Metric {
    name: "wf_poller_turn_duration_seconds",
    help: "Duration of one event-loop iteration, excluding the wait for events.",
    labels: LABELS,
};
static TASKS: Metric = Metric {
    name: "wf_poller_tasks",
    help: "Number of tasks on a poller, including one per connection.",
    labels: LABELS,
};
static READY_TASKS: Metric = Metric {
    name: "wf_poller_ready_tasks",
    help: "Number of runnable tasks at the end of a poller's last event-loop iteration.",
    labels: LABELS,
};

#[repr(align(128))]
pub(crate) struct PollerMetrics {
    labels: [String; 2],
    timer: Timer,
    tasks: AtomicUsize,
    ready: AtomicUsize,
}

/// Records the tick that began at `started_at`, using the poller's cached time.
#[cold]
pub(crate) fn record_tick(
    metrics: &mut Option<Arc<PollerMetrics>>,
    local: &Local,
    started_at: Instant,
) {
    if !Settings::current().metrics {
        return *metrics = None;
    }
    let metrics = metrics.get_or_insert_with(|| {
        let labels = [local.runtime.name().into(), local.index.to_string()];
        register(Arc::new(PollerMetrics {
            timer: Timer::new(&TICK_DURATION, &[&labels[0], &labels[1]]),
            labels,
            tasks: AtomicUsize::new(0),
            ready: AtomicUsize::new(0),
        }))
    });
    metrics.timer.record(&[], local.now.get() - started_at);
    let (tasks, ready) = local.tasks.borrow().task_counts();
    metrics.tasks.store(tasks, Relaxed);
    metrics.ready.store(ready, Relaxed);
}

impl Source for PollerMetrics {
    fn collect(&self, snapshot: &mut Snapshot) {
        let labels = self.labels.each_ref().map(String::as_str);
        snapshot.add_gauge(&TASKS, &labels, self.tasks.load(Relaxed));
        snapshot.add_gauge(&READY_TASKS, &labels, self.ready.load(Relaxed));
    }
}
