//! The registry of in-flight operations.
//!
//! Each operation is registered in the stripe of the thread that started it. Reading the registry
//! needs no cooperation from a poller, so it also shows the operation that blocks one.

use std::fmt;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use slab::Slab;

use super::stripes::{Stripes, lock};
use super::{SpanId, Subject, TraceContext};

static REGISTRY: LazyLock<Stripes<Slab<Arc<Record>>>> = LazyLock::new(Stripes::default);

/// An in-flight request, call or job. It displays as one line.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct InFlight {
    /// The description of the operation.
    pub subject: Subject,
    /// The current phase, such as `handling` or `connect`.
    pub phase: &'static str,
    /// The time elapsed since the operation started.
    pub age: Duration,
    /// For a call: the number of attempts started.
    pub attempts: u32,
    /// For a call to an upstream: the member selected for the latest attempt.
    pub member: Option<String>,
    /// The trace and span ids.
    pub trace: Option<TraceContext>,
    /// The span id of the parent operation, local or remote.
    pub parent: Option<SpanId>,
}

/// The role of this process in an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// An incoming request on a server.
    Served,
    /// An outgoing call of a client.
    Called,
    /// A job on a pool, or a file operation.
    Job,
    /// A future passed to [`work`](super::work).
    Own,
}

pub(super) struct Record {
    pub(super) subject: Subject,
    pub(super) trace: TraceContext,
    pub(super) parent: Option<SpanId>,
    /// The enclosing request, whose router may run inside this operation.
    pub(super) request: Option<Arc<Record>>,
    pub(super) started_at: Instant,
    pub(super) progress: Mutex<Progress>,
}

pub(super) type PhaseProbe = Arc<dyn Fn() -> &'static str + Send + Sync>;

/// The mutable state of an operation.
#[derive(Default)]
pub(super) struct Progress {
    pub(super) phase: &'static str,
    /// Overrides `phase` with a value derived from state that the operation already maintains.
    pub(super) probe: Option<PhaseProbe>,
    pub(super) route: String,
    pub(super) attempts: u32,
    pub(super) member: Option<String>,
}

/// An entry in the registry. Dropping it removes the entry.
pub(crate) struct Registration(&'static Mutex<Slab<Arc<Record>>>, usize);

impl Registration {
    pub(super) fn new(record: Arc<Record>) -> Self {
        let stripe = REGISTRY.current();
        Self(stripe, lock(stripe).insert(record))
    }
}

/// Lists a blocked poller as its `request`, or else by `poller_index`. Returns `None` if
/// [`in_flight`](super::Settings::in_flight) is enabled, since its operations are then listed.
pub(crate) fn register_blocked_poller(
    poller_index: usize,
    request: Option<String>,
    blocked_for: Duration,
) -> Option<Registration> {
    if super::Settings::current().in_flight {
        return None;
    }
    let subject = Subject {
        role: if request.is_some() {
            Role::Served
        } else {
            Role::Own
        },
        system: "",
        name: "".into(),
        detail: request.unwrap_or_else(|| format!("poller {poller_index}")),
        peer: String::new(),
    };
    let now = Instant::now();
    Some(Registration::new(Arc::new(Record {
        subject,
        trace: TraceContext::new_root(),
        parent: None,
        request: None,
        started_at: now.checked_sub(blocked_for).unwrap_or(now),
        progress: Mutex::new(Progress {
            phase: "blocked",
            ..Progress::default()
        }),
    })))
}

impl Drop for Registration {
    fn drop(&mut self) {
        let _record = lock(self.0).remove(self.1);
    }
}

/// Returns, in unspecified order, the unfinished operations that started while
/// [`in_flight`](super::Settings::in_flight) was enabled, and any blocked pollers.
pub fn list_in_flight() -> Vec<InFlight> {
    let mut records = Vec::new();
    for stripe in REGISTRY.iter() {
        records.extend(stripe.iter().map(|(_, record)| record.clone()));
    }
    // Read the clock once, so that ages are ordered like start times.
    let now = Instant::now();
    records
        .iter()
        .map(|record| record.to_in_flight(now))
        .collect()
}

impl Record {
    /// Returns the enclosing server request, which can be `self`.
    pub(super) fn enclosing_request(self: &Arc<Self>) -> Option<Arc<Self>> {
        match self.subject.role {
            Role::Served => Some(self.clone()),
            _ => self.request.clone(),
        }
    }

    fn to_in_flight(&self, now: Instant) -> InFlight {
        let progress = lock(&self.progress);
        let (phase, probe) = (progress.phase, progress.probe.clone());
        let (attempts, member) = (progress.attempts, progress.member.clone());
        drop(progress);
        let phase = probe.map_or(phase, |probe| probe());
        InFlight {
            attempts,
            member,
            trace: Some(self.trace.clone()),
            parent: self.parent,
            ..InFlight::new(self.subject.clone(), phase, now - self.started_at)
        }
    }
}

impl InFlight {
    /// Creates an entry without trace ids.
    pub fn new(subject: Subject, phase: &'static str, age: Duration) -> Self {
        Self {
            subject,
            phase,
            age,
            attempts: 0,
            member: None,
            trace: None,
            parent: None,
        }
    }
}

impl fmt::Display for InFlight {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (subject, age, phase) = (&self.subject, self.age.as_secs_f64(), self.phase);
        let (role, preposition) = match subject.role {
            Role::Served => ("served", "from"),
            Role::Called => ("called", "to"),
            Role::Job => ("job", "on"),
            Role::Own => ("work", "on"),
        };
        write!(f, "{age:9.3}s {role:6} {phase:9}")?;
        for field in [subject.system, &subject.name, &subject.detail] {
            if !field.is_empty() {
                write!(f, " {}", field.escape_debug())?;
            }
        }
        if !subject.peer.is_empty() {
            write!(f, " {preposition} {}", subject.peer.escape_debug())?;
        }
        if let Some(member) = &self.member {
            write!(f, " at {}", member.escape_debug())?;
        }
        if self.attempts > 1 {
            write!(f, " attempt={}", self.attempts)?;
        }
        if let Some(trace) = &self.trace {
            write!(f, " trace={} span={}", trace.trace_id(), trace.span_id())?;
        }
        self.parent.map_or(Ok(()), |id| write!(f, " parent={id}"))
    }
}
