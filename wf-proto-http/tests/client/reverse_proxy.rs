//! The reverse proxy, between a raw client and a raw origin.

use std::sync::mpsc;

use wf_comm::{Result, Running};
use wf_proto_http::{Client, Request, ReverseProxy, Server};

use crate::support::*;

const GET: &str = "GET / HTTP/1.1\r\nHost: a\r\n\r\n";

fn start_proxy() -> (MockServer, Running, MockConnection) {
    let origin = MockServer::bind();
    let proxy = start_proxy_server(ReverseProxy::new(origin.url("")).unwrap());
    let client = connect_to(&proxy);
    (origin, proxy, client)
}

#[test]
fn only_end_to_end_headers_are_forwarded_with_the_client_address() {
    let (_runtime, (origin, _proxy, mut client)) = (TestRuntime::new(1), start_proxy());
    client.send(
        "GET /a/./%2f?b HTTP/1.1\r\nHost: site\r\nConnection: Secret, x-forwarded-for\r\nSecret: 1\r\n\
         Keep-Alive: 5\r\nTE: gzip\r\nProxy-Authorization: x\r\nX-Forwarded-For: named\r\n\
         Cookie: a\r\nCookie: b\r\nX-Forwarded-Proto: https\r\n\r\n",
    );
    let mut peer = origin.accept();
    let raw_response = "HTTP/1.1 200 OK\r\nDate: then\r\nConnection: private\r\nPrivate: 1\r\n\
        Set-Cookie: a\r\nSet-Cookie: b\r\nContent-Length: 0\r\n\r\n";
    assert_eq!(
        peer.respond(raw_response),
        "GET /a/./%2f?b HTTP/1.1\r\nHost: site\r\nCookie: a\r\nCookie: b\r\n\
         X-Forwarded-For: 127.0.0.1\r\nX-Forwarded-Proto: http\r\n\r\n"
    );
    assert_eq!(
        client.read_head(),
        raw_response.replace("Connection: private\r\nPrivate: 1\r\n", "")
    );

    client.send("GET http://far:81 HTTP/1.0\r\nHost: FAR:81\r\nX-Forwarded-For: a, b\r\nx-forwarded-for: c\r\n\r\n");
    let head = peer.respond(format!("{CHUNKED}2\r\nok\r\n0\r\n\r\n"));
    assert_contains(
        &head,
        "GET / HTTP/1.1\r\nHost: far:81\r\nX-Forwarded-For: 127.0.0.1\r\n",
    );
    assert!(client.read_remaining().ends_with("\r\n\r\nok"));
}

#[test]
fn the_target_is_intact_after_large_headers_are_removed() {
    let (_runtime, (origin, _proxy, mut client)) = (TestRuntime::new(1), start_proxy());
    let (path, large) = ("p".repeat(2000), "x".repeat(8000));
    client.send(format!(
        "GET /{path} HTTP/1.1\r\nProxy-Authorization: {large}\r\nHost: a\r\n\r\n"
    ));
    let expected = format!("GET /{path} HTTP/1.1\r\nHost: a\r\nX-Forwarded-For: ");
    assert!(origin.accept().read_head().starts_with(&expected));
}

#[test]
fn redirects_codings_and_errors_are_forwarded_unchanged() {
    let (_runtime, (origin, _proxy, mut client)) = (TestRuntime::new(1), start_proxy());
    client.send(GET);
    let mut peer = origin.respond(OK);
    client.read_head();
    client.expect_bytes("ok");
    for (method, head, body) in [
        ("GET", "302 Found\r\nLocation: /\r\nContent-Length: 0", ""),
        (
            "GET",
            "200 OK\r\nContent-Encoding: gzip\r\nContent-Length: 3",
            "raw",
        ),
        ("GET", "503 Service Unavailable\r\nContent-Length: 2", "no"),
        ("GET", "304 Not Modified\r\nContent-Length: 9", ""),
        ("GET", "204 No Content", ""),
        ("HEAD", "200 OK\r\nContent-Length: 9", ""),
        ("HEAD", "200 OK\r\nTransfer-Encoding: chunked", ""),
        (
            "GET",
            "200 OK\r\nTransfer-Encoding: chunked",
            "1\r\na\r\n0\r\nSum: 1\r\n\r\n",
        ),
    ] {
        client.send(GET.replace("GET", method));
        let raw_response =
            format!("HTTP/1.1 {head}\r\n\r\n{body}").replacen("\r\n", "\r\nDate: x\r\n", 1);
        peer.respond(&raw_response);
        client.expect_bytes(&raw_response);
    }
    client.assert_no_data();
}

#[test]
fn both_bodies_stream_concurrently_with_backpressure() {
    let (_runtime, (origin, _proxy, mut client)) = (TestRuntime::new(1), start_proxy());
    client.send(format!(
        "PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: {LARGE_BODY_BYTES}\r\n\r\nup"
    ));
    let mut peer = origin.respond(format!(
        "HTTP/1.1 200 OK\r\nContent-Length: {LARGE_BODY_BYTES}\r\n\r\ndown"
    ));
    peer.expect_bytes("up");
    client.read_head();
    client.expect_bytes("down");
    let (upload, download) = (client.send_until_blocked(), peer.send_until_blocked());
    client.discard_bytes(download);
    peer.discard_bytes(upload);
}

#[test]
fn an_origin_failure_returns_502_and_a_timeout_504() {
    let (runtime, (origin, _proxy, mut client)) = (TestRuntime::paused(1), start_proxy());
    for (raw_response, status) in [
        (Some(""), "502 Bad Gateway"),
        (Some("nonsense\r\n"), "502 Bad Gateway"),
        (None, "504 Gateway Timeout"),
    ] {
        client.send(GET.replace("GET", "POST"));
        let connection = origin.respond(raw_response.unwrap_or(""));
        let _idle_connection = raw_response.is_none().then_some(connection);
        runtime.advance_seconds(if raw_response.is_none() { 30 } else { 0 });
        assert_contains(client.read_head(), status);
        client.expect_bytes(format!("{status}\n"));
    }
}

#[test]
fn a_truncated_body_is_never_forwarded_as_complete() {
    let (_runtime, (origin, proxy, mut client)) = (TestRuntime::new(1), start_proxy());
    client.send(GET);
    let peer = origin.respond(format!("{CHUNKED}4\r\nhalf\r\n"));
    client.read_head();
    client.expect_bytes("4\r\nhalf\r\n");
    drop(peer);
    assert_eq!(client.read_remaining(), "");

    let mut client = connect_to(&proxy);
    client.send("PUT / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n");
    let mut peer = origin.respond("");
    peer.expect_bytes("4\r\nhalf\r\n");
    drop(client);
    assert_eq!(peer.read_remaining(), "");
    origin.assert_no_connection();
}

#[test]
fn a_client_disconnect_closes_an_idle_origin_stream() {
    let (_runtime, (origin, _proxy, mut client)) = (TestRuntime::new(1), start_proxy());
    client.send(GET);
    let peer = origin.respond(CHUNKED);
    client.read_head();
    drop(client);
    assert_eq!(peer.read_remaining(), "");
}

#[test]
fn the_origin_decides_on_expect_100_continue() {
    let (_runtime, (origin, _proxy, mut client)) = (TestRuntime::paused(1), start_proxy());
    let put = "PUT / HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 4\r\n\r\n";
    client.send(put);
    let mut peer = origin.respond("");
    client.assert_no_data();
    peer.send("HTTP/1.1 100 Continue\r\n\r\n");
    assert_contains(client.read_head(), "100 Continue");
    client.send("body");
    peer.expect_bytes("body");
    peer.send(OK);
    client.read_head();
    client.expect_bytes("ok");

    client.send(put);
    peer.respond("HTTP/1.1 401 No\r\nContent-Length: 0\r\n\r\n");
    assert_contains(client.read_head(), "HTTP/1.1 401");
}

#[test]
fn an_early_error_response_reaches_a_client_that_is_still_sending() {
    let (_runtime, (origin, _proxy, mut client)) = (TestRuntime::new(1), start_proxy());
    client.send(format!(
        "PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: {LARGE_BODY_BYTES}\r\n\r\n"
    ));
    let mut peer = origin.respond("");
    client.send_until_blocked();
    peer.send("HTTP/1.1 413 No\r\nContent-Length: 2\r\n\r\nno");
    assert_contains(client.read_head(), "HTTP/1.1 413");
    client.expect_bytes("no");
}

#[test]
fn a_handler_can_inspect_both_bodies() {
    let (_runtime, origin, (sender, chunks)) =
        (TestRuntime::new(1), MockServer::bind(), mpsc::channel());
    let proxy = ReverseProxy::new(origin.url("")).unwrap();
    let server = Server::new(async move |mut request: Request| -> Result<_> {
        let [upload, download] = [(); 2].map(|()| sender.clone());
        let body = request
            .body()
            .inspect(move |chunk| upload.send(chunk.to_vec()).unwrap());
        request.set_body(body);
        let mut response = proxy.forward(request).await?;
        response.body = response
            .body
            .inspect(move |chunk| download.send(chunk.to_vec()).unwrap());
        Ok(response)
    });
    let server = server.start("127.0.0.1:0").unwrap();
    let response = spawn_task(
        Client::new()
            .put(format!("http://{}", server.address()))
            .body("up"),
    );
    let mut peer = origin.respond("HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\n");
    let mut response = response.wait().unwrap();
    assert_eq!(chunks.recv().unwrap(), b"up");
    assert_eq!(response.header("content-length"), Some("6"));
    for chunk in ["one", "two"] {
        peer.send(chunk);
        assert_eq!(wait(response.body.next()).unwrap().unwrap(), chunk);
        assert_eq!(chunks.recv().unwrap(), chunk.as_bytes());
    }
}

#[test]
fn an_origin_url_with_a_path_and_a_connect_request_are_rejected() {
    for origin in ["http://app/v1", "http://a:b@app", "http://app?x"] {
        assert_contains(ReverseProxy::new(origin).unwrap_err(), "`rewrite`");
    }
    let (_runtime, (origin, _proxy, mut client)) = (TestRuntime::new(1), start_proxy());
    client.send("CONNECT a.test:22 HTTP/1.1\r\nHost: a.test:22\r\n\r\n");
    assert_contains(client.read_head(), "501");
    origin.assert_no_connection();
}

#[test]
fn a_panic_in_rewrite_fails_only_its_own_request() {
    let (_runtime, origin) = (TestRuntime::new(1), MockServer::bind());
    let proxy = ReverseProxy::new(origin.url("")).unwrap();
    let proxy = start_proxy_server(proxy.rewrite(|head, _| {
        assert_ne!(head.target(), "/panic");
        Ok(())
    }));
    let mut client = connect_to(&proxy);
    client.send(GET.replace("/ ", "/panic ") + GET);
    assert_contains(client.read_head(), "500");
    assert_eq!(origin.accept().read_remaining(), "");
    let _peer = origin.respond(OK);
    assert_contains(client.read_head(), "200 OK");
}

#[test]
fn the_connection_header_cannot_remove_host_or_a_handlers_header() {
    let (_runtime, origin) = (TestRuntime::new(1), MockServer::bind());
    let proxy = ReverseProxy::new(origin.url("")).unwrap();
    let server = Server::new(async move |request: Request| {
        proxy.forward(request.with_header("User", "guest")?).await
    });
    let server = server.start("127.0.0.1:0").unwrap();
    let mut client = connect_to(&server);
    client.send("GET / HTTP/1.1\r\nHost: a\r\nConnection: user, host\r\nUser: root\r\n\r\n");
    let head = origin.accept().read_head();
    assert_contains(head, "HTTP/1.1\r\nHost: a\r\nUser: guest\r\nX-Forwarded");
}

#[test]
fn an_absolute_target_must_match_the_host_header() {
    let (_runtime, (origin, proxy, _)) = (TestRuntime::new(1), start_proxy());
    for rest in ["1.1\r\nHost: public", "1.0"] {
        let mut client = connect_to(&proxy);
        client.send(format!("GET http://private/ HTTP/{rest}\r\n\r\n"));
        assert_contains(client.read_head(), "HTTP/1.1 400");
    }
    origin.assert_no_connection();
}
