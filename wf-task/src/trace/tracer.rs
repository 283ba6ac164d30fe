//! Tail-based sampling of traces.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use wf_poller::raw::sync::Mutex;

use super::probe::Recording;
use super::{Status, Trace};

/// Stores the most recent traces of flows that were slow, failed or were dropped before completion;
/// see [`Task::trace`](crate::Task::trace). Clones share the traces.
#[derive(Clone, Debug)]
pub struct Tracer {
    slow_threshold: Duration,
    capacity: usize,
    traces: Arc<Mutex<VecDeque<Trace>>>,
}

impl Tracer {
    /// Creates a tracer for flows that take `slow_threshold` or longer. Zero stores every trace,
    /// and [`Duration::MAX`] only unsuccessful ones.
    pub fn new(slow_threshold: Duration) -> Self {
        let (capacity, traces) = (64, Arc::default());
        Self {
            slow_threshold,
            capacity,
            traces,
        }
    }

    /// Sets the maximum number of stored traces, beyond which the oldest is dropped. Default: 64.
    #[must_use]
    pub fn capacity(mut self, capacity: usize) -> Self {
        self.capacity = capacity;
        self
    }

    /// Removes and returns the stored traces, oldest first.
    pub fn take(&self) -> Vec<Trace> {
        std::mem::take(&mut *self.traces.lock()).into()
    }

    pub(super) fn submit(&self, recording: Recording) {
        let root = &recording.records[0];
        let is_fast = root
            .end
            .is_some_and(|end| end - root.ready < self.slow_threshold);
        if is_fast && matches!(root.status, Status::Done) {
            return;
        }
        let trace = Trace::new(recording);
        let mut traces = self.traces.lock();
        traces.push_back(trace);
        if traces.len() > self.capacity {
            traces.pop_front();
        }
    }
}
