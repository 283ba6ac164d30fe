//! Task wrappers that start a trace or add a span to one.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use wf_poller::Result;
use wf_poller::raw::sync::Mutex;

use super::probe::Recording;
use super::{Probe, Trace, Tracer};
use crate::error::Name;
use crate::run::{Run, opaque_debug};
use crate::{Task, timeout};

pin_project_lite::pin_project! {
    /// The future of [`Task::named`].
    #[must_use = "a task does nothing unless it is awaited or started"]
    pub struct Named<T: IntoFuture> {
        #[pin]
        run: Run<T>,
        name: Option<Name>,
        probe: Probe,
    }
}

impl<T: IntoFuture> Named<T> {
    pub(crate) fn new(task: T, name: Name) -> Self {
        let (run, name, probe) = (Run::new(task), Some(name), Probe::OFF);
        Self { run, name, probe }
    }

    /// Wraps `task` in the already open span of `probe`.
    pub(crate) fn with_probe(task: T, probe: Probe) -> Self {
        let (run, name) = (Run::new(task), None);
        Self { run, name, probe }
    }
}

impl<T: Task> Future for Named<T> {
    type Output = Result<T::Value>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        if let Some(name) = this.name.take() {
            *this.probe = Probe::open_named(&name);
        }
        this.probe.poll(|| this.run.poll(cx))
    }
}

/// The root span of a flow, which starts at the first poll.
struct Root {
    name: Name,
    open: Option<(Probe, Arc<Mutex<Recording>>)>,
}

impl Root {
    fn poll<T: Task>(
        &mut self,
        mut run: Pin<&mut Run<T>>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<T::Value>> {
        let name = &mut self.name;
        let (probe, _) = self
            .open
            .get_or_insert_with(|| Probe::open_root(std::mem::take(name)));
        probe.poll(|| {
            // Convert a timeout here, so that an outer deadline still yields a complete trace.
            let result = ready!(timeout::fail_if_expired(
                run.as_mut().poll(cx),
                timeout::last_poll()
            ));
            run.stop();
            Poll::Ready(result)
        })
    }

    fn finish(&mut self) -> Option<Recording> {
        let (probe, recording) = self.open.take()?;
        drop(probe);
        let mut recording = recording.lock();
        Some(std::mem::take(&mut *recording))
    }
}

pin_project_lite::pin_project! {
    /// The future of [`Task::traced`].
    #[must_use = "a task does nothing unless it is awaited or started"]
    pub struct Traced<T: IntoFuture> {
        #[pin]
        run: Run<T>,
        root: Root,
    }
}

impl<T: IntoFuture> Traced<T> {
    pub(crate) fn new(task: T) -> Self {
        let (run, name) = (Run::new(task), "flow".into());
        let root = Root { name, open: None };
        Self { run, root }
    }
}

impl<T: Task> Future for Traced<T> {
    type Output = Result<(Result<T::Value>, Trace)>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let result = ready!(this.root.poll(this.run, cx));
        let recording = this
            .root
            .finish()
            .expect("the root span opens at the first poll");
        Poll::Ready(Ok((result, Trace::new(recording))))
    }
}

pin_project_lite::pin_project! {
    /// The future of [`Task::trace`].
    #[must_use = "a task does nothing unless it is awaited or started"]
    pub struct RecordTrace<T: IntoFuture> {
        // Dropped first, so that its spans have ended when the trace is submitted.
        #[pin]
        run: Run<T>,
        submitter: TraceSubmitter,
    }
}
opaque_debug!(Named[T: IntoFuture][T], Traced[T: IntoFuture][T], RecordTrace[T: IntoFuture][T]);

/// Submits the trace to its tracer when dropped.
struct TraceSubmitter(Root, Tracer);

impl TraceSubmitter {
    fn submit(&mut self) {
        if let Some(recording) = self.0.finish() {
            self.1.submit(recording);
        }
    }
}

impl Drop for TraceSubmitter {
    fn drop(&mut self) {
        self.submit();
    }
}

impl<T: IntoFuture> RecordTrace<T> {
    pub(crate) fn new(task: T, name: Name, tracer: &Tracer) -> Self {
        let (run, submitter) = (
            Run::new(task),
            TraceSubmitter(Root { name, open: None }, tracer.clone()),
        );
        Self { run, submitter }
    }
}

impl<T: Task> Future for RecordTrace<T> {
    type Output = Result<T::Value>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let result = ready!(this.submitter.0.poll(this.run, cx));
        this.submitter.submit();
        Poll::Ready(result)
    }
}
