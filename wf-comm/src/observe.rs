//! The types with which a protocol describes its requests to spans, metrics and the in-flight list.
//! They are used only while [`wf_poller::observe`] is enabled.
//!
//! They must not contain secrets: no query strings, headers, keys, values or SQL.

use std::borrow::Cow;
use std::net::SocketAddr;

use tracing::Span;
use tracing::field::{Empty, display};
use wf_poller::observe::metrics::{OTHER, Timer};
use wf_poller::observe::{self, InFlight, Instrumented, Role, Settings, Subject, TraceContext};

use crate::{Address, Connection, Error, Target};

/// The length in bytes to which a path or a DNS name is truncated.
const MAX_DETAIL_BYTES: usize = 256;

/// A description of a request. Its kind selects the OpenTelemetry attribute names.
#[derive(Debug, Default)]
#[must_use]
pub struct Operation<'a> {
    kind: OperationKind,
    name: Cow<'static, str>,
    detail: Cow<'a, str>,
    client: Option<&'a Address>,
    parent: Option<TraceContext>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum OperationKind {
    #[default]
    Generic,
    Http,
    Database,
    Messaging,
    Dns,
}

impl<'a> Operation<'a> {
    /// Creates an operation called `name`. The name is a metric label, so its cardinality should be
    /// low.
    pub fn new(name: impl Into<Cow<'static, str>>) -> Self {
        Self::with_kind(OperationKind::Generic, name.into(), "".into())
    }

    /// Describes an HTTP request. `method` is `None` for a nonstandard method.
    pub fn http(method: Option<&'static str>, path: &'a str) -> Self {
        Self::with_kind(
            OperationKind::Http,
            method.unwrap_or(OTHER).into(),
            path.into(),
        )
    }

    /// Describes a database `command`, which is `None` if it is not recognized.
    pub fn database(command: Option<impl Into<Cow<'static, str>>>) -> Self {
        let name = command.map_or(OTHER.into(), Into::into);
        Self::with_kind(OperationKind::Database, name, "".into())
    }

    /// Describes a request to a message broker.
    pub fn messaging(name: &'static str) -> Self {
        Self::with_kind(OperationKind::Messaging, name.into(), "".into())
    }

    /// Describes a DNS query for `name`. `kind` is the mnemonic of the record type, if it has one.
    pub fn dns(kind: Option<&'static str>, name: String) -> Self {
        Self::with_kind(
            OperationKind::Dns,
            kind.unwrap_or(OTHER).into(),
            name.into(),
        )
    }

    /// On a server, records the `connection` on which the request arrived.
    pub fn with_connection(mut self, connection: &'a Connection) -> Self {
        self.client = Some(connection.peer());
        self
    }

    /// On a server, uses the trace context that `read` extracts from the request as the parent, if
    /// `accept_trace` is enabled.
    pub fn with_parent_trace(mut self, read: impl FnOnce() -> Option<TraceContext>) -> Self {
        self.parent = Settings::current().accept_trace.then(read).flatten();
        self
    }

    fn with_kind(kind: OperationKind, name: Cow<'static, str>, detail: Cow<'a, str>) -> Self {
        Self {
            kind,
            name,
            detail,
            ..Self::default()
        }
    }
}

/// The status of a response, for spans and metrics.
#[derive(Clone, Debug, PartialEq, Eq)]
#[doc(alias = "ResponseStatus")]
pub struct Verdict {
    pub(crate) status: Cow<'static, str>,
    code: Option<u16>,
    failed: bool,
}

impl Verdict {
    /// The success status of a protocol without status codes.
    pub const OK: Self = Self {
        status: Cow::Borrowed("ok"),
        code: None,
        failed: false,
    };

    /// Creates a status from a numeric `code`.
    pub fn code(code: u16, failed: bool) -> Self {
        Self {
            status: code.to_string().into(),
            code: Some(code),
            failed,
        }
    }

    /// Creates a named status. The name is a metric label, so its cardinality should be low.
    pub fn named(status: impl Into<Cow<'static, str>>, failed: bool) -> Self {
        Self {
            status: status.into(),
            code: None,
            failed,
        }
    }

    /// Creates a failure status that is named after the kind of `error`.
    pub fn error(error: &Error) -> Self {
        Self::named(observe::error_label(error.kind()), true)
    }
}

/// An instrumented server request or client call.
pub(crate) struct InstrumentedOperation<'a> {
    pub(crate) observed: Instrumented<'a>,
    kind: OperationKind,
}

/// Creates a span with the fields common to clients and servers, which `tracing` requires to be
/// declared statically.
macro_rules! span {
    ([$($start:tt)*], $side:literal, $kind:expr, $subject:expr, $($rest:tt)*) => {{
        let (system, name, detail) = ($subject.system, &*$subject.name, &*$subject.detail);
        let if_kind = |kind, text| Some(text).filter(|_| $kind == kind);
        tracing::info_span!(
            target: "wf",
            $($start)*,
            otel.name = if name.is_empty() { system } else { name },
            otel.kind = $side,
            network.protocol.name = system,
            http.request.method = if_kind(OperationKind::Http, name),
            url.path = if_kind(OperationKind::Http, detail),
            db.system.name = if_kind(OperationKind::Database, system),
            db.operation.name = if_kind(OperationKind::Database, name),
            messaging.system = if_kind(OperationKind::Messaging, system),
            messaging.operation.name = if_kind(OperationKind::Messaging, name),
            dns.question.name = if_kind(OperationKind::Dns, detail),
            $($rest)*
            http.response.status_code = Empty,
            db.response.status_code = Empty,
            trace_id = Empty,
            span_id = Empty,
            parent_span_id = Empty,
            "error.type" = Empty,
            otel.status_code = Empty,
        )
    }};
}

impl<'a> InstrumentedOperation<'a> {
    pub(crate) fn begin_request(
        system: &'static str,
        operation: Operation<'_>,
        timer: Option<&'a Timer>,
    ) -> Self {
        let (kind, client) = (operation.kind, operation.client);
        let peer = client
            .filter(|_| is_detail_enabled())
            .map(Address::to_string);
        let span = |subject: &Subject| {
            let client = client.and_then(Address::ip);
            span!(
                [parent: None, "request"], "server", kind, subject,
                client.address = client.map(|client| display(client.ip())),
                client.port = client.as_ref().map(SocketAddr::port),
                http.route = Empty,
            )
        };
        let start = (Role::Served, "handling");
        Self::begin(start, system, operation, peer, timer, span)
    }

    pub(crate) fn begin_call(
        system: &'static str,
        operation: Operation<'_>,
        (server, peer): (Target<'_>, String),
        timer: Option<&'a Timer>,
    ) -> Self {
        let kind = operation.kind;
        let span = |subject: &Subject| {
            span!(
                ["call"],
                "client",
                kind,
                subject,
                server.address = server.host,
                server.port = Some(server.port).filter(|&port| port != 0),
                wf.member = Empty,
                wf.attempts = Empty,
            )
        };
        let start = (Role::Called, "route");
        Self::begin(start, system, operation, Some(peer), timer, span)
    }

    fn begin(
        (role, phase): (Role, &'static str),
        system: &'static str,
        operation: Operation<'_>,
        peer: Option<String>,
        timer: Option<&'a Timer>,
        span: impl FnOnce(&Subject) -> Span,
    ) -> Self {
        let Operation { kind, detail, .. } = operation;
        let max_len = if is_detail_enabled() {
            MAX_DETAIL_BYTES
        } else {
            0
        };
        let subject = Subject {
            role,
            system,
            name: operation.name,
            detail: detail[..detail.floor_char_boundary(max_len)].into(),
            peer: peer.unwrap_or_default(),
        };
        let observed = Instrumented::begin(subject, phase, operation.parent, timer, span);
        Self { observed, kind }
    }

    pub(crate) fn end(self, verdict: Verdict) {
        let span = self.observed.span();
        match self.kind {
            OperationKind::Http => {
                span.record("http.response.status_code", verdict.code.map(i64::from))
            }
            OperationKind::Database => {
                span.record("db.response.status_code", verdict.code.map(display))
            }
            _ => span,
        };
        self.observed.end(verdict.status, verdict.failed);
    }
}

fn is_detail_enabled() -> bool {
    let settings = Settings::current();
    settings.spans || settings.in_flight
}

/// Returns the unfinished requests, calls and jobs of the process, oldest first.
///
/// It queries the status of every server connection, so requests that are being received and
/// responses that are being sent are listed regardless of the [`Settings`]. Other entries require
/// [`Settings::in_flight`].
pub async fn in_flight() -> Vec<InFlight> {
    let connections = crate::server::snapshot::collect_snapshot().await;
    let mut list = observe::list_in_flight();
    crate::server::snapshot::merge_snapshot(&mut list, connections);
    list.sort_by_key(|entry| std::cmp::Reverse(entry.age));
    list
}
