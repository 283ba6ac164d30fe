use wf::comm::Running;
use wf::http::{Body, Client, ClientOptions, Request, Response, ReverseProxy, Server, Status};
use wf::observe::{self, Settings, TraceContext};
use wf::{ClientSettings, Result, Task};

use crate::support::*;

const TRACE: &str = "0123456789abcdef0123456789abcdef";
const PARENT: &str = "00-0123456789abcdef0123456789abcdef-00000000000000a1-01";

/// Starts a server that echoes the trace headers and the body, and redirects `/moved`.
fn start_echo_server() -> Running {
    let handler = async |mut request: Request| -> Result<Response> {
        let body = request.text().await?;
        if request.path() == "/moved" {
            return Response::new(Status::TEMPORARY_REDIRECT, "").with_header("Location", "/");
        }
        let join_header_values = |name| Vec::from_iter(request.headers().get_all(name)).join(&b'&');
        let received = [
            join_header_values("traceparent"),
            join_header_values("tracestate"),
            body.into(),
        ];
        Ok(Response::new(Status::OK, received.join(&b'|')))
    };
    Server::new(handler).start(ANY_PORT).unwrap()
}

fn start_calling_frontend(backend: &Running) -> Running {
    let (client, url) = (create_client(), format_url(backend, "/back"));
    let handler = async move |_: Request| client.get(&url).text().await;
    Server::new(handler).start(ANY_PORT).unwrap()
}

fn start_proxy_frontend(backend: &Running) -> Running {
    let proxy = ReverseProxy::new(format_url(backend, "")).unwrap();
    let handler = async move |request| proxy.forward(request).await;
    Server::new(handler).start(ANY_PORT).unwrap()
}

/// Sends `headers` unchanged. Returns the `traceparent` and `tracestate` that the backend received.
fn send_with_headers(frontend: &Running, headers: &[(&str, &str)]) -> (String, String) {
    let options = ClientOptions {
        send_trace: false,
        ..create_client_options()
    };
    let request = Client::with_options(options, ClientSettings::default())
        .get(format_url(frontend, "/front"));
    let request = headers.iter().fold(request, |request, (name, value)| {
        request.header(name, value)
    });
    let text = request.text().wait().unwrap();
    let received: Vec<_> = text.split('|').collect();
    (received[0].into(), received[1].into())
}

#[test]
fn a_trace_goes_through_a_handler_and_a_proxy_with_a_new_parent_at_each_hop() {
    for start_frontend in [start_calling_frontend, start_proxy_frontend] {
        let _guard = lock_and_apply(ALL_ENABLED);
        let backend = start_echo_server();
        let headers = [("TraceParent", PARENT), ("tracestate", "a=1 , b=2")];
        let (parent, state) = send_with_headers(&start_frontend(&backend), &headers);
        assert_eq!(state, "a=1,b=2");
        let wait_for_child_span = |name, id| {
            wait_for_span(&[("name", name), ("trace_id", TRACE), ("parent_span_id", id)])
        };
        let request = wait_for_child_span("request", "00000000000000a1");
        let call = wait_for_child_span("call", &request["span_id"]);
        assert_eq!(parent, format!("00-{TRACE}-{}-01", call["span_id"]));
        wait_for_child_span("request", &call["span_id"]);
    }
}

#[test]
fn by_default_no_header_is_added_and_a_proxy_changes_none() {
    for settings in [Settings::default(), Settings::LOCAL] {
        let _guard = lock_and_apply(settings);
        let (backend, headers) = (
            start_echo_server(),
            [("traceparent", PARENT), ("tracestate", "a=1")],
        );
        assert_eq!(
            send_with_headers(&start_calling_frontend(&backend), &headers),
            Default::default()
        );
        assert_eq!(
            send_with_headers(&start_proxy_frontend(&backend), &headers),
            (PARENT.into(), "a=1".into())
        );
    }
}

#[test]
fn a_trace_that_is_not_accepted_or_not_valid_is_restarted_without_its_state() {
    let untrusted_settings = Settings {
        accept_trace: false,
        ..ALL_ENABLED
    };
    for (settings, parent) in [
        (untrusted_settings, PARENT),
        (ALL_ENABLED, &PARENT.to_uppercase()),
    ] {
        let _guard = lock_and_apply(settings);
        let (backend, headers) = (
            start_echo_server(),
            [("traceparent", parent), ("tracestate", "a=1")],
        );
        let (parent, state) = send_with_headers(&start_proxy_frontend(&backend), &headers);
        let trace = TraceContext::parse(parent).unwrap();
        assert_ne!(trace.trace_id().to_string(), TRACE);
        assert!(trace.is_sampled());
        assert_eq!(state, "");
    }
}

#[test]
fn trace_ids_propagate_without_spans_and_preserve_bodies() {
    let _guard = lock_and_apply(Settings {
        send_trace: true,
        ..Settings::default()
    });
    let (backend, client) = (start_echo_server(), create_client());
    let (sender, stream) = Body::channel();
    wf::spawn(async move { sender.send("streamed").await.map(|()| sender.finish()) }).detach();
    for (target, body, text) in [
        ("/moved", "buffered".into(), "buffered"),
        ("/", stream, "streamed"),
    ] {
        let post = client.post(format_url(&backend, target)).body(body).text();
        let work = observe::work("post", TraceContext::parse(PARENT), post);
        let received = work.wait().unwrap();
        assert!(received.starts_with(&format!("00-{TRACE}-")), "{received}");
        assert!(received.ends_with(&format!("-01||{text}")), "{received}");
    }
}
