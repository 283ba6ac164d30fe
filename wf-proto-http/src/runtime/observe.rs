//! HTTP in spans and metrics, and W3C Trace Context in its headers.

use std::sync::Arc;

use wf_comm::observe::Operation;
use wf_poller::observe::TraceContext;
use wf_poller::raw::sync::Mutex;

use super::client::protocol::PreparedRequest;
use super::{Body, Request};
use crate::{Headers, Method};

const TRACEPARENT: &str = "traceparent";
const TRACESTATE: &str = "tracestate";
const METHODS: [&str; 9] = [
    "GET", "POST", "HEAD", "PUT", "DELETE", "PATCH", "OPTIONS", "CONNECT", "TRACE",
];

pub(super) fn describe_request(request: &Request) -> Operation<'_> {
    let operation = describe_operation(request.method(), request.path());
    let operation = operation.with_connection(request.connection());
    operation.with_parent_trace(|| parse_trace_context(request.headers()))
}

/// Only a target in origin form is recorded, since others may contain credentials.
pub(super) fn describe_operation<'a>(method: &Method, target: &'a str) -> Operation<'a> {
    let method = METHODS.into_iter().find(|&known| known == method.as_str());
    let path = target.split(['?', '#']).next();
    let path = path.filter(|path| path.starts_with('/'));
    Operation::http(method, path.unwrap_or_default())
}

/// Returns `None` unless there is exactly one valid `traceparent` header.
fn parse_trace_context(headers: &Headers) -> Option<TraceContext> {
    let mut parents = headers.get_all(TRACEPARENT);
    let parent = parents.next().filter(|_| parents.next().is_none())?;
    Some(TraceContext::parse(parent)?.with_state(headers.get_all(TRACESTATE)))
}

/// Replaces `request` with a copy whose headers carry `trace`. A streamed body is taken from the
/// original, which the caller shares, as an attempt would take it.
pub(super) fn propagate(request: &mut Arc<PreparedRequest>, trace: &TraceContext) {
    let mut head = request.head.clone();
    let headers = head.headers_mut();
    headers.remove(TRACESTATE);
    let parent = headers.insert(TRACEPARENT, trace.to_string());
    let state = trace.state().map(|state| headers.append(TRACESTATE, state));
    // Adding a header fails only for a head of 4 GiB, which is then sent without the trace.
    if parent.and(state.transpose()).is_err() {
        return;
    }
    let mut body_slot = request.body.lock();
    let copy = body_slot.as_ref().and_then(Body::try_clone);
    let body = Mutex::new(copy.or_else(|| body_slot.take()));
    drop(body_slot);
    *request = Arc::new(request.with_message(head, body));
}
