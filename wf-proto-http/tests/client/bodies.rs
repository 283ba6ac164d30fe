//! Response framing and truncation.

use wf_comm::{ClientSettings, ErrorKind, Phase};
use wf_proto_http::{Client, Http, Status};

use crate::support::*;

#[test]
fn responses_without_a_body_end_at_their_head() {
    let (_runtime, server, client) = (TestRuntime::new(1), MockServer::bind(), Client::new());
    let mut peer = server.open_idle_connection(&client);
    for (fetch, head) in [
        (client.head(server.url("/")), "200 OK\r\nContent-Length: 9"),
        (
            client.head(server.url("/")),
            "200 OK\r\nTransfer-Encoding: chunked",
        ),
        (client.get(server.url("/")), "204 No Content"),
        (client.get(server.url("/")), "304\r\nContent-Length: 9"),
    ] {
        let response = spawn_task(fetch);
        peer.respond(format!("HTTP/1.1 {head}\r\n\r\n"));
        assert_eq!(wait(response.wait().unwrap().text()).unwrap(), "");
    }
}

#[test]
fn interim_responses_are_skipped_however_they_are_split() {
    let (_runtime, server, client) = (TestRuntime::new(1), MockServer::bind(), Client::new());
    let response = spawn_task(client.get(server.url("/")));
    let mut peer = server.respond("HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 102\r\n\r\n");
    let rest = "HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n\
        HTTP/1.1 200\r\nName: é\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\nSum: 1\r\n\r\n";
    for byte in rest.bytes() {
        peer.send([byte]);
        run_pollers();
    }
    let mut response = response.wait().unwrap();
    assert_eq!(response.status, Status::OK);
    assert_eq!(response.header("link"), None);
    assert_eq!(response.header("name"), Some("é"));
    let mut text = Vec::new();
    while let Some(chunk) = wait(response.body.next()).unwrap() {
        text.extend(chunk);
    }
    assert_eq!(text, b"ok");
    assert_eq!(response.body.trailers().unwrap().get("sum"), Some("1"));
}

#[test]
fn a_close_ends_a_body_without_a_length_but_a_reset_does_not() {
    let (_runtime, server, client) = (TestRuntime::new(1), MockServer::bind(), Client::new());
    let text = spawn_task(client.get(server.url("/")).text());
    drop(server.respond("HTTP/1.0 200 OK\r\n\r\nall of it"));
    assert_eq!(text.wait().unwrap(), "all of it");

    let response = spawn_task(client.get(server.url("/")));
    let peer = server.respond("HTTP/1.0 200 OK\r\n\r\nsome of");
    let response = response.wait().unwrap();
    peer.reset();
    let error = wait(response.text()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Io);
}

#[test]
fn a_truncated_body_is_an_error_that_names_the_server() {
    let (_runtime, server, client) = (TestRuntime::new(1), MockServer::bind(), Client::new());
    for raw_response in [
        "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhalf".into(),
        format!("{CHUNKED}5\r\nhalf"),
        format!("{CHUNKED}4\r\nhalf\r\n"),
        format!("{CHUNKED}4\r\nhalf\r\n0\r\n"),
    ] {
        let text = spawn_task(client.get(server.url("/")).text());
        drop(server.respond(raw_response));
        let error = text.wait().unwrap_err();
        assert_eq!(get_comm_error(&error).peer, server.address().to_string());
    }
    server.assert_no_connection();
}

#[test]
fn invalid_framing_is_rejected_and_not_retried() {
    let (_runtime, server, client) = (TestRuntime::new(1), MockServer::bind(), Client::new());
    for raw_response in [
        "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nok",
        "HTTP/1.1 200 OK\r\nContent-Length: 2x\r\n\r\nok",
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1X\r\n",
        "SSH-2.0-OpenSSH\r\n",
    ] {
        let text = spawn_task(client.get(server.url("/")).text());
        let peer = server.respond(raw_response);
        assert_eq!(text.wait().unwrap_err().kind(), ErrorKind::Protocol);
        assert_eq!(peer.read_remaining(), "");
    }
    server.assert_no_connection();
}

#[test]
fn collecting_stops_at_the_limit_and_so_does_a_head() {
    let (_runtime, server) = (TestRuntime::new(1), MockServer::bind());
    let http = Http {
        max_body_bytes: 3,
        ..Http::default()
    };
    let options = wf_proto_http::ClientOptions {
        http,
        ..Default::default()
    };
    let client = Client::with_options(options, ClientSettings::default());
    let endless_head = format!(
        "HTTP/1.1 200 OK\r\nA: {}",
        "a".repeat(http.limits.head_bytes as _)
    );
    for raw_response in [
        "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 4\r\n\r\nfour".into(),
        "HTTP/1.1 200 OK\r\nContent-Length: 99999999999\r\n\r\n".into(),
        format!("{CHUNKED}4\r\nfour\r\n"),
        endless_head,
    ] {
        let text = spawn_task(client.get(server.url("/")).text());
        let peer = server.respond(raw_response);
        assert_eq!(text.wait().unwrap_err().kind(), ErrorKind::TooLarge);
        peer.read_remaining();
    }
}

#[test]
fn a_slow_reader_applies_backpressure_without_data_loss() {
    let (runtime, server, client) = (TestRuntime::paused(1), MockServer::bind(), Client::new());
    let response = spawn_task(client.get(server.url("/")));
    let mut peer = server.respond("HTTP/1.1 200 OK\r\n\r\n");
    let body = response.wait().unwrap().body;
    let sent = peer.send_until_blocked();
    // Backpressure has paused reading, so `stream_timeout` does not apply.
    runtime.advance_seconds(3600);
    drop(peer);
    assert_eq!(wait(body.bytes_up_to(u64::MAX)).unwrap().len(), sent);
}

#[test]
fn a_truncated_head_fails_in_the_receive_phase() {
    let (_runtime, server, client) = (TestRuntime::new(1), MockServer::bind(), Client::new());
    let response = spawn_task(client.post(server.url("/")));
    let mut peer = server.respond("HTTP/1.1 200 OK\r\nContent-");
    peer.assert_no_data();
    drop(peer);
    assert_eq!(
        get_comm_error(&response.wait().unwrap_err()).phase,
        Phase::Receive
    );
}

#[test]
fn a_proxy_forwards_a_nonconforming_response_in_canonical_form() {
    let (_runtime, origin) = (TestRuntime::new(1), MockServer::bind());
    let proxy = start_proxy_server(wf_proto_http::ReverseProxy::new(origin.url("")).unwrap());
    let mut downstream = connect_to(&proxy);
    downstream.send("GET / HTTP/1.1\r\nHost: a\r\n\r\n");
    let _upstream = origin.respond(
        "HTTP/1.1 200 OK\nDate: today\nX-Unit : 7\nno colon\nX-Text: a\rb\n c\n\
         Content-Length: 1\nTransfer-Encoding: chunked\n\n2 \nok\n0\nX-Sum : 1\n\n",
    );
    downstream.expect_bytes(
        "HTTP/1.1 200 OK\r\nDate: today\r\nX-Unit: 7\r\nX-Text: a b c\r\n\
         Transfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\nX-Sum: 1\r\n\r\n",
    );
}
