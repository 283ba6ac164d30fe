//! The client's own limits, just below and just above.

use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Context, Waker};

use wf_comm::names::{NameService, Pending};
use wf_comm::{ClientSettings, ErrorKind};
use wf_proto_http::{Client, ClientOptions, EventReader, Method, Request, ReverseProxy};

use crate::support::*;

fn format_head_with_length(length: usize) -> String {
    format!("HTTP/1.1 200 OK\r\nContent-Length: {length}\r\n\r\n")
}

#[test]
fn a_collected_body_may_equal_max_body_bytes() {
    let (_runtime, server) = (TestRuntime::new(1), MockServer::bind());
    let mut options = ClientOptions::default();
    options.http.max_body_bytes = 2;
    let client = Client::with_options(options, ClientSettings::default());
    let mut peer = server.open_idle_connection(&client);
    for (body, error) in [("2\r\nok", None), ("3\r\nok!", Some(ErrorKind::TooLarge))] {
        let text = spawn_task(client.get(server.url("/")).text());
        peer.respond(format!("{CHUNKED}{body}\r\n0\r\n\r\n"));
        assert_eq!(text.wait().err().map(|error| error.kind()), error);
    }
}

#[test]
fn ten_redirects_are_followed_and_no_more() {
    let (_runtime, server, client) = (TestRuntime::new(1), MockServer::bind(), Client::new());
    let mut peer = server.open_idle_connection(&client);
    let redirect = "HTTP/1.1 302 \r\nLocation: /\r\nContent-Length: 0\r\n\r\n";
    for (last_response, expected) in [(OK, "ok"), (redirect, "more than 10 redirects")] {
        let text = spawn_task(client.get(server.url("/")).text());
        for _ in 0..10 {
            peer.respond(redirect);
        }
        peer.respond(last_response);
        assert_contains(
            text.wait().unwrap_or_else(|error| error.to_string()),
            expected,
        );
    }
}

#[test]
fn a_dropped_body_of_64_kib_keeps_its_connection() {
    let (_runtime, server, client) = (TestRuntime::paused(1), MockServer::bind(), Client::new());
    let mut peer = server.open_idle_connection(&client);
    let fetch_and_drop_body = |peer: &mut MockConnection, length| {
        let response = spawn_task(client.get(server.url("/")));
        peer.respond(format_head_with_length(length));
        drop(response.wait().unwrap());
    };
    fetch_and_drop_body(&mut peer, 64 << 10);
    peer.send([0; 64 << 10]);
    peer.assert_no_data();
    fetch_and_drop_body(&mut peer, (64 << 10) + 1);
    assert_eq!(peer.read_remaining(), "");
}

#[test]
fn an_event_may_equal_max_event_bytes() {
    let read = |text: &'static str| wait(EventReader::new(text.into()).max_event_bytes(10).next());
    assert_eq!(read("data:12345\n\n").unwrap().unwrap().data, "12345");
    assert_contains(read("data:123456\n\n").unwrap_err(), "`max_event_bytes`");
}

/// Advances the clock by `milliseconds`, and asserts that `peer` receives nothing before that.
#[track_caller]
fn advance_expecting_no_data(milliseconds: u64, peer: &mut MockConnection) {
    for step in [milliseconds - 1, 1] {
        peer.assert_no_data();
        wf_poller::Handle::current().advance(std::time::Duration::from_millis(step));
    }
}

#[test]
fn a_body_waits_a_second_for_100_continue() {
    let (_runtime, server, client) = (TestRuntime::paused(1), MockServer::bind(), Client::new());
    let mut peer = server.open_idle_connection(&client);
    let _call = spawn_task(
        client
            .post(server.url("/"))
            .body("body")
            .header("Expect", "100-continue"),
    );
    peer.read_head();
    advance_expecting_no_data(1000, &mut peer);
    peer.expect_bytes("body");
}

#[test]
fn a_dropped_body_has_100_ms_to_arrive() {
    let (_runtime, server, client) = (TestRuntime::paused(1), MockServer::bind(), Client::new());
    let response = spawn_task(client.get(server.url("/")));
    let mut peer = server.respond(format_head_with_length(1));
    drop(response.wait().unwrap());
    advance_expecting_no_data(100, &mut peer);
    assert_eq!(peer.read_remaining(), "");
}

#[test]
fn a_body_sender_blocks_at_128_kib_of_unread_data() {
    // Each chunk counts as its length plus 64 bytes.
    for (size, has_capacity) in [((128 << 10) - 65, true), ((128 << 10) - 64, false)] {
        let (sender, _body) = wf_proto_http::Body::channel();
        let cx = &mut std::task::Context::from_waker(std::task::Waker::noop());
        let is_accepted = |size| {
            std::pin::pin!(sender.send(vec![0; size]))
                .poll(cx)
                .is_ready()
        };
        assert_eq!([size, 1].map(is_accepted), [true, has_capacity]);
    }
}

#[test]
fn a_proxy_opens_16_384_connections_to_a_server() {
    /// Its lookups never complete, so that no descriptor is used.
    #[derive(Debug)]
    struct PendingResolver;

    impl NameService for PendingResolver {
        fn resolve(&self, _: &str, _: u16) -> Pending<Vec<SocketAddr>> {
            Box::pin(std::future::pending())
        }
    }

    let _runtime = TestRuntime::paused(1);
    let settings = ClientSettings {
        names: Some(Arc::new(PendingResolver)),
        ..ClientSettings::default()
    };
    let proxy = ReverseProxy::with_settings("http://host.test", settings).unwrap();
    let start_call = || {
        let mut call = Box::pin(proxy.forward(Request::new(Method::GET, "/").unwrap()));
        let cx = &mut Context::from_waker(Waker::noop());
        assert!(call.as_mut().poll(cx).is_pending());
        call
    };
    let mut calls = Vec::new();
    for count in [16_384, 16_385] {
        calls.resize_with(count, start_call);
        let load = proxy.load();
        assert_eq!((load.waiting, load.connections), (count, 16_384));
    }
}
