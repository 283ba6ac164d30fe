//! Each invalid request returns its status, and does not affect other connections.

use std::time::Duration;

use wf_comm::{Error, Result};
use wf_proto_http::{Http, Rejection, Request, Server, Status};

use crate::support::{
    Counter, HttpConnection, SHORT_TIMEOUT, connect, echo, format_head, serve, serve_with,
};

const CHUNKED: &str = "Transfer-Encoding: chunked\r\n";

/// Asserts that neither `invalid_request` nor a request pipelined after it reaches the handler.
#[track_caller]
fn assert_rejected(invalid_request: &str, status: u16) {
    let (count, handled) = Counter::pair();
    let server = serve(async move |request| {
        count.add(1);
        echo(request).await
    });
    let mut other_client = connect(&server);
    other_client
        .send_head("POST /a", "Content-Length: 2\r\n")
        .send("b");
    let smuggled = format_head("GET /smuggled", "");
    let response = connect(&server)
        .send([invalid_request, &smuggled].concat())
        .read_final_response();
    assert_eq!(
        response.status,
        status,
        "{invalid_request:.200?}: {}",
        response.text()
    );
    assert!(response.body.len() > 10, "the error response has no reason");
    assert_eq!(
        other_client.send("c").read_response().status_and_text(),
        (200, "/abc")
    );
    assert_eq!(handled.get(), 1, "{invalid_request:.200?}");
}

#[test]
fn a_length_with_chunks_gets_400_in_either_order() {
    let length = "Content-Length: 5\r\n";
    for headers in [[length, CHUNKED], [CHUNKED, length]] {
        assert_rejected(
            &(format_head("POST /", &headers.concat()) + "0\r\n\r\n"),
            400,
        );
    }
}

#[test]
fn an_invalid_or_conflicting_length_gets_400() {
    let overflowing = "99999999999999999999";
    for length in [
        "",
        "1x",
        "-1",
        "+1",
        "1, 2",
        "1\r\nContent-Length: 2",
        overflowing,
    ] {
        let headers = format!("Content-Length: {length}\r\n");
        assert_rejected(&format_head("POST /", &headers), 400);
    }
}

#[test]
fn an_unknown_transfer_coding_is_rejected() {
    assert_rejected(
        &format_head("POST /", "Transfer-Encoding: gzip, chunked\r\n"),
        501,
    );
    assert_rejected(&format!("POST / HTTP/1.0\r\n{CHUNKED}\r\n0\r\n\r\n"), 400);
}

const BAD_CHUNKS: [&str; 6] = [
    "\r\n",
    "1X\r\na\r\n",
    "1\na\r\n",
    "1;a\nb\r\na\r\n",
    "10000000000000001\r\na\r\n",
    "1\r\nab\r\n",
];

#[test]
fn a_bad_chunk_gets_400() {
    for chunk in BAD_CHUNKS {
        assert_rejected(&(format_head("POST /", CHUNKED) + chunk + "0\r\n\r\n"), 400);
    }
}

#[test]
fn an_invalid_chunk_after_the_handler_starts_gets_400_and_fails_the_read() {
    let (count, step_count) = Counter::pair();
    let server = serve(async move |mut request: Request| {
        count.add(1);
        count.add(usize::from(request.bytes().await.is_err()));
    });
    for (index, chunk) in BAD_CHUNKS.iter().enumerate() {
        let mut peer = connect(&server);
        peer.send_head("POST /", CHUNKED);
        step_count.wait_for(2 * index + 1);
        assert_eq!(peer.send(chunk).read_final_response().status, 400);
        drop(peer);
        step_count.wait_for(2 * index + 2);
    }
}

#[test]
fn a_malformed_head_gets_400() {
    for invalid_request in [
        "GET / HTTP/1.1\r\n\r\n",
        "GET /a b HTTP/1.1\r\nHost: a\r\n\r\n",
        "GET / HTTP/1.1\nHost: a\n\n",
        "GET / HTTP/1.1\r\nHost : a\r\n\r\n",
        "GET / HTTP/1.1\r\nHost: a\r\nHost: b\r\n\r\n",
        "\x16\x03\x01\x02\x00",
    ] {
        assert_rejected(invalid_request, 400);
    }
    assert_rejected("GET / HTTP/2.0\r\nHost: a\r\n\r\n", 505);
}

#[test]
fn a_long_target_gets_414_and_a_large_head_431() {
    let long = "a".repeat(70_000);
    assert_rejected(&format_head(&format!("GET /{long}"), ""), 414);
    assert_rejected(&format_head("GET /", &format!("A: {long}\r\n")), 431);
    assert_rejected(&format_head("GET /", &"A: b\r\n".repeat(300)), 431);
}

#[test]
fn a_body_over_the_limit_gets_413_however_it_is_framed() {
    let http = Http {
        max_body_bytes: 4,
        ..Http::default()
    };
    let server = Server::with_protocol(http, echo);
    let server = server.start("127.0.0.1:0").unwrap();
    let mut peer = connect(&server);
    let with_length = format_head("POST /", "Content-Length: 5\r\n") + "12345";
    let chunks = format_head("POST /", CHUNKED) + "3\r\n123\r\n2\r\n45\r\n0\r\n\r\n";
    for request in [with_length, chunks] {
        let response = peer.send(request).read_response();
        assert_eq!(response.status, 413);
        assert!(response.text().contains("max_body_bytes"));
    }
    peer.send_head("POST /", "Content-Length: 4\r\n")
        .send("1234");
    assert_eq!(peer.read_response().status_and_text(), (200, "/1234"));
    peer.send_head("POST /", "Content-Length: 9000000000\r\n");
    assert_eq!(peer.read_final_response().status, 413);
}

#[test]
fn a_slow_head_gets_408_and_an_idle_client_is_closed() {
    let server = serve_with(
        |settings| settings.receive_timeout = 5 * SHORT_TIMEOUT,
        echo,
    );
    let mut other_client = connect(&server);
    assert_eq!(other_client.get("/").status, 200);
    let (mut idle_client, mut slow_client) = (connect(&server), connect(&server));
    assert_eq!(
        slow_client
            .send("GET / HTTP/1.1\r\nHo")
            .read_final_response()
            .status,
        408
    );
    assert_eq!(idle_client.read_until_eof(), b"");
    assert_eq!(other_client.get("/").status, 200);
}

#[test]
fn a_stalled_body_gets_408() {
    let server = serve_with(|settings| settings.stream_timeout = SHORT_TIMEOUT, echo);
    let mut peer = connect(&server);
    peer.send_head("POST /", "Content-Length: 9\r\n").send("1");
    assert_eq!(peer.read_final_response().status, 408);
}

#[test]
fn a_truncated_body_gets_400() {
    let server = serve(echo);
    for headers in ["Content-Length: 9\r\n", CHUNKED] {
        let mut peer = connect(&server);
        peer.send_head("POST /", headers)
            .send("1\r\na\r\n")
            .half_close();
        assert_eq!(peer.read_final_response().status, 400);
    }
}

#[test]
fn a_panic_or_an_error_gets_500_without_details() {
    let server = serve(async |request: Request| -> Result<&str> {
        match request.path() {
            "/panic" => panic!("secret"),
            "/error" => Err(Error::other("secret")),
            "/rejected" => Err(Rejection::new(Status::CONFLICT, "taken").into()),
            _ => Ok("fine"),
        }
    });
    let mut peer = connect(&server);
    for path in ["/panic", "/error"] {
        let response = peer.get(path);
        assert_eq!(
            response.status_and_text(),
            (500, "500 Internal Server Error\n")
        );
    }
    assert_eq!(peer.get("/rejected").status_and_text(), (409, "taken\n"));
    assert_eq!(peer.get("/").status_and_text(), (200, "fine"));
}

#[test]
fn requests_over_max_in_flight_get_503() {
    let (resume, resumed) = Counter::pair();
    let server = serve_with(
        |settings| settings.max_in_flight = 1,
        async move |_| resumed.wait_for_async(1).await,
    );
    let (mut first, mut second) = (connect(&server), connect(&server));
    first.send_head("GET /", "");
    wf_testkit::wait_until("the handler runs", || server.in_flight() == 1);
    assert_eq!(second.get("/").status, 503);
    resume.add(1);
    assert_eq!(first.read_response().status, 204);
    wf_testkit::wait_until("the handler ends", || server.in_flight() == 0);
    assert_eq!(second.get("/").status, 204);
}

#[test]
fn a_stop_closes_idle_connections_immediately_and_others_at_the_stop_timeout() {
    let set_long_timeouts = |settings: &mut wf_comm::ServerSettings| {
        settings.receive_timeout = Duration::from_secs(600);
        settings.stop_timeout = Duration::from_secs(600);
    };
    let server = serve_with(set_long_timeouts, echo);
    let mut idle_client = connect(&server);
    server.begin_stop();
    assert_eq!(idle_client.read_until_eof(), b"");
    assert!(wf_poller::block_on(server.stop()).unwrap());

    let server = serve_with(|settings| settings.stop_timeout = SHORT_TIMEOUT, echo);
    let mut partial_client = connect(&server);
    partial_client
        .send(format_head("GET /", "") + "GET / HT")
        .read_response();
    assert!(!wf_poller::block_on(server.stop()).unwrap());
    assert_eq!(partial_client.read_until_eof(), b"");
}
