//! Span recording.
//!
//! A flow opens a probe when a task becomes ready, and polls the task through it. The open span is
//! stored in a thread-local only during that poll, so traces work on any executor. Without an
//! active trace, a probe is a null pointer, and opening one costs a thread-local read.

use std::cell::RefCell;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use wf_poller::raw::queue_time;
use wf_poller::raw::sync::Mutex;
use wf_poller::{Instant, Result};

use super::Status;
use crate::error::Name;

/// The maximum number of spans in one trace.
const MAX_SPANS: usize = 10_000;

/// The spans of one trace, each after its parent.
#[derive(Default)]
pub(super) struct Recording {
    pub(super) records: Vec<Record>,
    pub(super) omitted: usize,
}

pub(super) struct Record {
    pub(super) label: Label,
    pub(super) parent: Option<usize>,
    /// The sibling that had completed most recently when this task became ready.
    pub(super) predecessor: Option<usize>,
    /// The child that completed most recently.
    pub(super) last_child: Option<usize>,
    pub(super) ready: Instant,
    pub(super) end: Option<Instant>,
    pub(super) queued: Duration,
    pub(super) poll_count: u32,
    pub(super) status: Status,
}

pub(super) enum Label {
    Named(Name),
    Numbered(&'static str, usize),
}

#[derive(Clone)]
struct SpanRef {
    recording: Arc<Mutex<Recording>>,
    /// `None` for a span beyond `MAX_SPANS`, and for the parent of the root.
    span: Option<usize>,
}

thread_local! {
    static CURRENT: RefCell<Option<SpanRef>> = const { RefCell::new(None) };
}

/// Returns whether the task being polled is traced.
#[inline]
pub(crate) fn is_tracing() -> bool {
    queue_time::is_measured()
}

/// Measures one task. Dropping it before completion records a cancellation.
#[derive(Debug)]
pub struct Probe(Option<Box<OpenSpan>>);

struct OpenSpan {
    /// Moved into `CURRENT` during a poll.
    span_ref: Option<SpanRef>,
    /// When the task started waiting for its first poll.
    waiting_since: Option<Instant>,
    queued: Duration,
    poll_count: u32,
    status: Status,
}
crate::run::opaque_debug!(OpenSpan[][]);

impl Probe {
    pub(crate) const OFF: Self = Self(None);

    /// Creates a probe for a task with a user-supplied name.
    #[inline]
    pub(crate) fn open_named(name: &Name) -> Self {
        if is_tracing() {
            Self::open_child(Label::Named(name.clone()))
        } else {
            Self::OFF
        }
    }

    /// Creates a probe for a task that has only an index, such as "branch 3".
    #[inline]
    pub(crate) fn open_numbered(prefix: &'static str, index: usize) -> Self {
        if is_tracing() {
            Self::open_child(Label::Numbered(prefix, index))
        } else {
            Self::OFF
        }
    }

    /// Starts a new trace.
    pub(super) fn open_root(name: Name) -> (Self, Arc<Mutex<Recording>>) {
        let recording = Arc::<Mutex<Recording>>::default();
        (Self::open(&recording, None, Label::Named(name)), recording)
    }

    #[cold]
    fn open_child(label: Label) -> Self {
        CURRENT.with_borrow(|span_ref| match span_ref {
            Some(SpanRef { recording, span }) => Self::open(recording, *span, label),
            None => Self::OFF,
        })
    }

    fn open(recording: &Arc<Mutex<Recording>>, parent: Option<usize>, label: Label) -> Self {
        let ready = Instant::now();
        let Recording { records, omitted } = &mut *recording.lock();
        // The records are taken when the root completes, and a distributed branch can outlive the
        // root.
        let attached = parent.map_or(records.is_empty(), |parent| parent < records.len());
        let span = (attached && records.len() < MAX_SPANS).then_some(records.len());
        if span.is_some() {
            records.push(Record {
                label,
                parent,
                predecessor: parent.and_then(|parent| records[parent].last_child),
                last_child: None,
                ready,
                end: None,
                queued: Duration::ZERO,
                poll_count: 0,
                status: Status::Cancelled,
            });
        } else {
            *omitted += 1;
        }
        let recording = recording.clone();
        Self(Some(Box::new(OpenSpan {
            span_ref: Some(SpanRef { recording, span }),
            waiting_since: Some(ready),
            queued: Duration::ZERO,
            poll_count: 0,
            status: Status::Cancelled,
        })))
    }

    /// Records that the task became ready at `since`, and was delayed by a concurrency limit.
    #[inline]
    pub(crate) fn with_queue_start(mut self, since: Option<Instant>) -> Self {
        if let (Some(open), Some(since)) = (&mut self.0, since) {
            open.waiting_since = Some(since);
            open.update_record(|records, span| records[span].ready = since);
        }
        self
    }

    /// Records that the task will never run.
    #[inline]
    pub(crate) fn skip(&mut self) {
        if let Some(mut open) = self.0.take() {
            open.status = Status::Skipped;
        }
    }

    /// Polls the task, and ends the span when it is ready.
    #[inline]
    pub(crate) fn poll<V>(&mut self, task: impl FnOnce() -> Poll<Result<V>>) -> Poll<Result<V>> {
        let Some(open) = &mut self.0 else {
            return task();
        };
        let poll = open.enter(task);
        if let Poll::Ready(result) = &poll {
            open.status = result
                .as_ref()
                .map_or_else(|e| Status::Failed(e.clone()), |_| Status::Done);
            self.0 = None;
        }
        poll
    }
}

impl OpenSpan {
    #[cold]
    fn enter<T>(&mut self, task: impl FnOnce() -> T) -> T {
        self.queued += self
            .waiting_since
            .take()
            .map_or(Duration::ZERO, Instant::elapsed);
        self.poll_count += 1;
        CURRENT.with_borrow_mut(|current| std::mem::swap(current, &mut self.span_ref));
        let _restore = scopeguard::guard(&mut self.span_ref, |outer| {
            CURRENT.with_borrow_mut(|current| std::mem::swap(current, outer));
        });
        let (poll, queued) = queue_time::measure(task);
        self.queued += queued;
        poll
    }

    fn update_record(&self, update: impl FnOnce(&mut [Record], usize)) {
        if let Some(SpanRef {
            recording,
            span: Some(span),
        }) = &self.span_ref
            && let records = &mut recording.lock().records
            && *span < records.len()
        {
            update(records, *span);
        }
    }
}

impl Drop for OpenSpan {
    fn drop(&mut self) {
        let now = Instant::now();
        let status = std::mem::replace(&mut self.status, Status::Cancelled);
        self.update_record(|records, span| {
            let record = &mut records[span];
            record.queued += self.queued
                + self
                    .waiting_since
                    .map_or(Duration::ZERO, |start| now - start);
            let has_completed = matches!(status, Status::Done | Status::Failed(_));
            record.end = Some(now);
            record.poll_count = self.poll_count;
            record.status = status;
            // A cancelled task is not on the critical path, unless no sibling completed.
            if let Some(parent) = record.parent
                && (has_completed || records[parent].last_child.is_none() && self.poll_count > 0)
            {
                records[parent].last_child = Some(span);
            }
        });
    }
}
