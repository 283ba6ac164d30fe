//! Request bodies: streams, `Expect`, and early responses.

use wf_comm::{Bytes, Error};
use wf_proto_http::{Body, Client, Status};

use crate::support::*;

const TOO_LARGE: &str = "HTTP/1.1 413 Too Large\r\nContent-Length: 2\r\n\r\nno";

#[test]
fn both_bodies_stream_at_once() {
    let (_runtime, server, client) = (TestRuntime::new(1), MockServer::bind(), Client::new());
    let (sender, body) = Body::channel();
    let response = spawn_task(client.post(server.url("/")).body(body));
    let mut peer = server.accept();
    assert_contains(peer.respond(CHUNKED), "Transfer-Encoding: chunked");
    let mut response = response.wait().unwrap();
    for chunk in ["one", "two"] {
        wait(sender.send(chunk)).unwrap();
        peer.expect_bytes(format!("3\r\n{chunk}\r\n"));
        peer.send(format!("3\r\n{chunk}\r\n"));
        assert_eq!(wait(response.body.next()).unwrap().unwrap(), chunk);
    }
    sender.finish();
    peer.expect_bytes("0\r\n\r\n");
    peer.send("0\r\n\r\n");
    assert_eq!(wait(response.body.next()).unwrap(), None);

    let text = spawn_task(client.get(server.url("/")).text());
    peer.respond(OK);
    assert_eq!(text.wait().unwrap(), "ok");
}

#[test]
fn a_slow_server_applies_backpressure_to_the_writer() {
    let (_runtime, server, client) = (TestRuntime::new(1), MockServer::bind(), Client::new());
    let (sender, body) = Body::channel();
    let fetch = client
        .put(server.url("/"))
        .body(body.with_length(LARGE_BODY_BYTES as u64));
    let text = spawn_task(fetch.text());
    let (done_sender, done_receiver) = std::sync::mpsc::channel();
    let _writer = spawn_task(async move {
        let chunk = Bytes::from(vec![0; 1 << 16]);
        for _ in 0..LARGE_BODY_BYTES / chunk.len() {
            sender.send(chunk.clone()).await?;
        }
        sender.finish();
        done_sender.send(()).map_err(Error::other)
    });
    let mut peer = server.accept();
    assert_contains(
        peer.read_head(),
        &format!("Content-Length: {LARGE_BODY_BYTES}\r\n"),
    );
    (0..100).for_each(|_| run_pollers());
    assert!(done_receiver.try_recv().is_err());
    peer.discard_bytes(LARGE_BODY_BYTES);
    peer.send(OK);
    assert_eq!(text.wait().unwrap(), "ok");
}

#[test]
fn a_failed_or_wrong_length_stream_is_never_sent_as_complete() {
    let (_runtime, server, client) = (TestRuntime::new(1), MockServer::bind(), Client::new());
    for length in [None, Some(3), Some(5)] {
        let (sender, mut body) = Body::channel();
        if let Some(length) = length {
            body = body.with_length(length);
        }
        let response = spawn_task(client.put(server.url("/")).body(body));
        let mut peer = server.accept();
        peer.read_head();
        wait(sender.send("four")).unwrap();
        match length {
            Some(_) => sender.finish(),
            None => drop(sender),
        }
        response.wait().unwrap_err();
        let rest = peer.read_remaining();
        assert!(!rest.contains("0\r\n") && length != Some(rest.len() as u64));
    }
    server.assert_no_connection();
}

#[test]
fn an_early_error_response_is_returned_and_aborts_the_upload() {
    let (_runtime, server, client) = (TestRuntime::new(1), MockServer::bind(), Client::new());
    let (sender, stream) = Body::channel();
    for body in [stream, vec![0; LARGE_BODY_BYTES].into()] {
        let response = spawn_task(client.post(server.url("/")).body(body));
        let peer = server.respond(TOO_LARGE);
        let response = response.wait().unwrap();
        assert_eq!(response.status, Status::CONTENT_TOO_LARGE);
        assert_eq!(wait(response.text()).unwrap(), "no");
        assert!(peer.read_remaining().len() < LARGE_BODY_BYTES);
    }
    wait(sender.send("late")).unwrap_err();
}

#[test]
fn an_early_error_response_is_returned_even_after_a_reset() {
    let (_runtime, server, client) = (TestRuntime::new(1), MockServer::bind(), Client::new());
    let response = spawn_task(client.post(server.url("/")).body(vec![0; LARGE_BODY_BYTES]));
    server.respond(TOO_LARGE).reset();
    assert_eq!(response.wait().unwrap().status, Status::CONTENT_TOO_LARGE);
}

#[test]
fn an_early_success_does_not_abort_the_upload() {
    let (_runtime, server, client) = (TestRuntime::new(1), MockServer::bind(), Client::new());
    let mut peer = server.open_idle_connection(&client);
    let text = spawn_task(
        client
            .put(server.url("/"))
            .body(vec![0; LARGE_BODY_BYTES])
            .text(),
    );
    peer.respond(OK);
    assert_eq!(text.wait().unwrap(), "ok");
    peer.discard_bytes(LARGE_BODY_BYTES);
    peer.assert_no_data();

    let (sender, body) = Body::channel();
    let text = spawn_task(client.put(server.url("/")).body(body).text());
    peer.respond(OK);
    assert_eq!(text.wait().unwrap(), "ok");
    // Another request must not use the connection during the upload.
    let _other = server.open_idle_connection(&client);
    wait(sender.send("late")).unwrap();
    sender.finish();
    peer.expect_bytes("4\r\nlate\r\n0\r\n\r\n");
}

#[test]
fn a_body_with_expect_is_sent_after_100_or_a_timeout() {
    let (runtime, server, client) = (TestRuntime::paused(1), MockServer::bind(), Client::new());
    let mut peer = server.open_idle_connection(&client);
    for sends_continue in [true, false] {
        let fetch = client.post(server.url("/")).body("body");
        let text = spawn_task(fetch.header("Expect", "100-Continue").text());
        peer.read_head();
        peer.assert_no_data();
        if sends_continue {
            peer.send("HTTP/1.1 100 Continue\r\n\r\n");
        } else {
            runtime.advance_seconds(1);
        }
        peer.expect_bytes("body");
        peer.send(OK);
        assert_eq!(text.wait().unwrap(), "ok");
    }
}

#[test]
fn a_connection_whose_body_was_never_sent_is_not_pooled() {
    let (_runtime, server, client) = (TestRuntime::paused(1), MockServer::bind(), Client::new());
    for raw_response in [TOO_LARGE, OK] {
        let fetch = client.post(server.url("/")).body("body");
        let response = spawn_task(fetch.header("Expect", "100-continue"));
        let peer = server.respond(raw_response);
        assert_eq!(wait(response.wait().unwrap().text()).unwrap().len(), 2);
        assert_eq!(peer.read_remaining(), "");
    }
}
