//! The span and trace context that a task inherits from its parent.
//!
//! Like the deadline, they are stored in a thread-local only while a future is polled or a job
//! runs, so they work on any executor.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::sync::{Arc, OnceLock};

use tracing::Span;

use super::in_flight::Record;
use super::stripes::lock;
use super::{Settings, TraceContext};
use crate::deadline;

type IdProvider = dyn Fn(&Span, Option<&TraceContext>) -> Option<TraceContext> + Send + Sync;

pub(super) static ID_PROVIDER: OnceLock<Box<IdProvider>> = OnceLock::new();

thread_local! {
    static CURRENT: RefCell<Option<Arc<Record>>> = const { RefCell::new(None) };
    static IS_ROOT_CONTEXT: Cell<bool> = const { Cell::new(false) };
}

/// Returns the trace context of the running request, call or job. It is `None` if all [`Settings`]
/// were disabled when that operation started.
#[doc(alias = "current_trace_context")]
pub fn trace() -> Option<TraceContext> {
    with_current(|record| record.trace.clone())
}

/// Installs a hook through which an exporter, such as an OpenTelemetry layer, supplies the ids.
///
/// `provider` is called with each new enabled span, before it is entered, and with its remote
/// parent, if any. It returns the span's trace context. Only the first call installs a hook and
/// returns true.
#[doc(alias = "set_id_provider")]
pub fn take_ids_from(
    provider: impl Fn(&Span, Option<&TraceContext>) -> Option<TraceContext> + Send + Sync + 'static,
) -> bool {
    ID_PROVIDER.set(Box::new(provider)).is_ok()
}

/// Runs `start` in the root context: tasks that it spawns inherit no deadline, span or trace. Use
/// it for tasks that many requests share, or that outlive a request.
#[doc(alias = "with_root_context")]
pub fn apart<T>(start: impl FnOnce() -> T) -> T {
    let outer = IS_ROOT_CONTEXT.replace(true);
    scopeguard::defer!(IS_ROOT_CONTEXT.set(outer));
    deadline::scope(None, start)
}

/// Records the route `pattern` that matched the current request. If `nested`, it is appended to the
/// outer router's prefix.
#[cold]
pub fn record_route(pattern: &str, nested: bool) {
    if let Some(request) = with_current(Record::enclosing_request).flatten() {
        let route = &mut lock(&request.progress).route;
        if !nested {
            route.clear();
        }
        route.push_str(pattern);
    }
}

pub(super) fn with_current<T>(work: impl FnOnce(&Arc<Record>) -> T) -> Option<T> {
    let result = CURRENT.try_with(|current| current.borrow().as_ref().map(work));
    result.ok().flatten()
}

/// Runs `work` inside `span`, with `record` as the current operation.
pub(super) fn enter<T>(record: Option<&Arc<Record>>, span: &Span, work: impl FnOnce() -> T) -> T {
    let outer = CURRENT.replace(record.cloned());
    scopeguard::defer!(drop(CURRENT.replace(outer)));
    span.in_scope(work)
}

/// Returns the subscriber's current span, or a disabled span if `Settings::spans` is off.
pub(super) fn current_span() -> Span {
    if Settings::current().spans {
        Span::current()
    } else {
        Span::none()
    }
}

/// Propagates the current operation and span to every poll of `task`.
pub fn propagate_context<F: Future + ?Sized>(
    mut task: std::pin::Pin<Box<F>>,
) -> impl Future<Output = F::Output> {
    let (record, span) = if IS_ROOT_CONTEXT.get() {
        (None, Span::none())
    } else {
        (with_current(Arc::clone), current_span())
    };
    poll_fn(move |cx| enter(record.as_ref(), &span, || task.as_mut().poll(cx)))
}
