//! The instrumentation of one request, call or job.
//!
//! The operation ends exactly once, on drop, so a cancelled or panicking operation is also timed,
//! has its span closed and is unregistered.

use std::borrow::Cow;
use std::fmt;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tracing::Span;
use tracing::field::{Empty, display};

use super::context::{self, ID_PROVIDER};
use super::in_flight::{PhaseProbe, Progress, Record, Registration};
use super::metrics::Timer;
use super::stripes::lock;
use super::{Role, Settings, TraceContext};
use crate::ErrorKind;

/// The description of an operation. It must contain no secret.
#[derive(Clone, Debug)]
pub struct Subject {
    /// The role of this process.
    pub role: Role,
    /// The protocol name or pool kind.
    pub system: &'static str,
    /// The method, command or queue name. It is used as a metric label.
    pub name: Cow<'static, str>,
    /// Additional detail, such as a path.
    pub detail: String,
    /// The client's address, or the server name that the caller specified.
    pub peer: String,
}

/// Instruments one operation according to the [`Settings`].
pub struct Instrumented<'a> {
    record: Arc<Record>,
    span: Span,
    /// The span that is entered: `span`, or the enclosing span if `span` is disabled.
    scope: Span,
    timer: Option<&'a Timer>,
    /// The status label, and whether it indicates a failure.
    status: Option<(Cow<'static, str>, bool)>,
    _registration: Option<Registration>,
}

/// Reports the progress of an [`Instrumented`] to the in-flight registry.
pub struct Tracker(Arc<Record>);

impl<'a> Instrumented<'a> {
    /// Starts an operation in `phase`, as a child of `remote` or else of the current operation.
    ///
    /// `span` must declare the fields `trace_id`, `span_id`, `parent_span_id`, `error.type` and
    /// `otel.status_code`. `timer` receives as labels the name, the route (for a server request)
    /// and the status.
    pub fn begin(
        subject: Subject,
        phase: &'static str,
        remote: Option<TraceContext>,
        timer: Option<&'a Timer>,
        span: impl FnOnce(&Subject) -> Span,
    ) -> Self {
        let settings = Settings::current();
        let span = if settings.spans {
            span(&subject)
        } else {
            Span::none()
        };
        let derive_child = |parent: &TraceContext| (parent.new_child(), Some(parent.span_id()));
        let inherited = remote.as_ref().map(derive_child);
        let inherited =
            inherited.or_else(|| context::with_current(|record| derive_child(&record.trace)));
        let (mut trace, parent) = inherited.unwrap_or_else(|| (TraceContext::new_root(), None));
        let scope = if span.is_disabled() {
            context::current_span()
        } else {
            if parent.is_none() {
                trace.set_sampled();
            }
            let exported = ID_PROVIDER
                .get()
                .and_then(|provider| provider(&span, remote.as_ref()));
            trace = exported.unwrap_or(trace);
            span.record("trace_id", display(trace.trace_id()));
            span.record("span_id", display(trace.span_id()));
            parent.inspect(|id| _ = span.record("parent_span_id", display(id)));
            span.clone()
        };
        let record = Arc::new(Record {
            subject,
            trace,
            parent,
            request: context::with_current(Record::enclosing_request).flatten(),
            started_at: Instant::now(),
            progress: Mutex::new(Progress {
                phase,
                ..Progress::default()
            }),
        });
        Self {
            _registration: settings
                .in_flight
                .then(|| Registration::new(record.clone())),
            record,
            span,
            scope,
            timer,
            status: None,
        }
    }

    /// Runs `work` in this operation's context.
    pub fn enter<T>(&self, work: impl FnOnce() -> T) -> T {
        context::enter(Some(&self.record), &self.scope, work)
    }

    /// Polls `future` in this operation's context.
    pub async fn run<F: Future>(&self, future: F) -> F::Output {
        let mut future = pin!(future);
        poll_fn(|cx| self.enter(|| future.as_mut().poll(cx))).await
    }

    /// Returns the operation's description.
    pub fn subject(&self) -> &Subject {
        &self.record.subject
    }

    /// Returns the operation's span.
    pub fn span(&self) -> &Span {
        &self.span
    }

    /// Returns the operation's trace context.
    pub fn trace(&self) -> &TraceContext {
        &self.record.trace
    }

    /// Returns the time elapsed since the operation started.
    pub fn age(&self) -> Duration {
        self.record.started_at.elapsed()
    }

    /// Returns a handle for reporting progress.
    pub fn tracker(&self) -> Tracker {
        Tracker(self.record.clone())
    }

    /// Ends the operation with `status`, which is used as a metric label.
    pub fn end(mut self, status: Cow<'static, str>, failed: bool) {
        self.status = Some((status, failed));
    }

    /// Ends the operation with status `ok`, or with the kind of `error`.
    pub fn end_with(self, error: Option<&crate::Error>) {
        let status = error.map_or("ok", |error| error_label(error.kind()));
        self.end(status.into(), error.is_some());
    }
}

impl Drop for Instrumented<'_> {
    fn drop(&mut self) {
        let (status, failed) = match &self.status {
            Some((status, failed)) => (&**status, *failed),
            None if std::thread::panicking() => (error_label(ErrorKind::Panicked), true),
            None => (error_label(ErrorKind::Cancelled), true),
        };
        let mut progress = lock(&self.record.progress);
        // Release these now: a task spawned from the operation can keep the record alive.
        let (route, _probe) = (std::mem::take(&mut progress.route), progress.probe.take());
        drop(progress);
        let Subject { role, name, .. } = self.subject();
        match (self.timer, role) {
            (Some(timer), Role::Served) => timer.record(&[name, &route, status], self.age()),
            (Some(timer), _) => timer.record(&[name, status], self.age()),
            (None, _) => {}
        }
        if !route.is_empty() && !self.span.is_disabled() {
            self.span.record("http.route", &*route);
            self.span.record("otel.name", format!("{name} {route}"));
        }
        if failed {
            self.span.record("error.type", status);
            self.span.record("otel.status_code", "ERROR");
        }
    }
}

impl Tracker {
    /// Records that the operation entered `phase`.
    pub fn set_phase(&self, phase: &'static str) {
        let mut progress = lock(&self.0.progress);
        progress.phase = phase;
        let _probe = progress.probe.take();
        drop(progress);
    }

    /// Records a new attempt. `probe` returns its phase whenever the registry is read.
    pub fn record_attempt(
        &self,
        member: Option<String>,
        probe: impl Fn() -> &'static str + Send + Sync + 'static,
    ) {
        let probe: PhaseProbe = Arc::new(probe);
        let mut progress = lock(&self.0.progress);
        progress.attempts += 1;
        progress.member = member;
        let _old = progress.probe.replace(probe);
        drop(progress);
    }
}

/// Instruments `future` like a request: with a span, trace ids and an in-flight entry. It continues
/// the trace `parent`, for example from a queue message, or else the current trace.
#[doc(alias = "instrument")]
pub async fn work<F: IntoFuture>(
    name: &'static str,
    parent: Option<TraceContext>,
    future: F,
) -> F::Output {
    if !super::is_enabled() {
        return future.await;
    }
    let subject = Subject {
        role: Role::Own,
        system: "",
        name: name.into(),
        detail: String::new(),
        peer: String::new(),
    };
    let observed = Instrumented::begin(subject, "running", parent, None, |_| {
        tracing::info_span!(
            target: "wf",
            "work",
            otel.name = name,
            trace_id = Empty,
            span_id = Empty,
            parent_span_id = Empty,
            "error.type" = Empty,
            otel.status_code = Empty,
        )
    });
    let output = observed.run(async { future.await }).await;
    observed.end_with(None);
    output
}

/// Returns the label for `kind` in spans and metrics.
pub fn error_label(kind: ErrorKind) -> &'static str {
    match kind {
        ErrorKind::TimedOut => "timed_out",
        ErrorKind::Cancelled => "cancelled",
        ErrorKind::Panicked => "panicked",
        ErrorKind::Overloaded => "overloaded",
        ErrorKind::TooLarge => "too_large",
        ErrorKind::InvalidInput => "invalid_input",
        ErrorKind::Protocol => "protocol",
        ErrorKind::Unavailable => "unavailable",
        ErrorKind::Tls => "tls",
        ErrorKind::Io => "io",
        ErrorKind::Other => "error",
    }
}

impl fmt::Debug for Instrumented<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Observed").field(self.subject()).finish()
    }
}

impl fmt::Debug for Tracker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Tracker").field(&self.0.subject).finish()
    }
}
