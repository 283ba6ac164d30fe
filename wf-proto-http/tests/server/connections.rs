//! The order of responses on a connection, and when it closes.

use wf_comm::Result;
use wf_poller::yield_now;
use wf_proto_http::{Body, Request, Response, Status};
use wf_testkit::{MockConnection, TestRuntime};

use crate::support::{
    Counter, FLOOD_BYTES, HttpConnection, SHORT_TIMEOUT, connect, echo, format_head, serve,
    serve_with,
};

const EXPECT: &str = "Expect: 100-continue\r\nContent-Length: 2\r\n";

fn create_stream(text: &'static str) -> Body {
    let (sender, body) = Body::channel();
    wf_poller::spawn(async move { sender.send(text).await.map(|()| sender.finish()) }).detach();
    body
}

#[test]
fn a_response_has_date_content_type_and_content_length() {
    let response = connect(&serve(echo)).get("/a?b");
    assert_eq!(response.status_and_text(), (200, "/a"));
    assert!(response.header("date").unwrap().ends_with(" GMT"));
    assert_eq!(
        response.header("content-type"),
        Some("text/plain; charset=utf-8")
    );
    assert_eq!(response.headers.len(), 3);
}

#[test]
fn pipelined_responses_are_in_request_order() {
    let server = serve(async |request: Request| {
        if request.path().ends_with('3') {
            yield_now().await;
        }
        echo(request).await
    });
    let request = |n: usize| match n % 3 {
        0 => format_head(&format!("GET /x{n}"), ""),
        1 => format_head("POST /x", "Content-Length: 3\r\n") + &format!("{n}\r\n"),
        _ => {
            format_head("PUT /x", "Transfer-Encoding: chunked\r\n")
                + &format!("3\r\n{n}\r\n0\r\n\r\n")
        }
    };
    let mut peer = connect(&server);
    peer.send((100..400).map(request).collect::<String>());
    for n in 100..400 {
        assert_eq!(peer.read_response().text(), format!("/x{n}"));
    }
}

#[test]
fn backpressure_applies_to_a_client_that_pipelines_and_never_reads() {
    static LARGE: [u8; 1 << 16] = [0; 1 << 16];
    let (count, handled) = Counter::pair();
    let server = serve(async move |_| {
        count.add(1);
        &LARGE[..]
    });
    let (mut peer, requests) = (connect(&server), FLOOD_BYTES / LARGE.len());
    peer.send(format_head("GET /", "").repeat(requests));
    assert!(handled.wait_until_stable() < requests);
    assert!((0..requests).all(|_| peer.read_response().body.len() == LARGE.len()));
}

#[test]
fn a_request_may_arrive_one_byte_at_a_time() {
    let server = serve(echo);
    let mut peer = connect(&server);
    let request =
        format_head("POST /", "Transfer-Encoding: chunked\r\n") + "2;x=y\r\nab\r\n0\r\n\r\n\r\n";
    for byte in request.repeat(2).bytes() {
        peer.send([byte]);
        std::thread::sleep(std::time::Duration::from_micros(100));
    }
    assert_eq!(
        [peer.read_response().text(), peer.read_response().text()],
        ["/ab", "/ab"]
    );
}

#[test]
fn a_client_that_half_closes_receives_every_response() {
    let server = serve(async |request: Request| {
        request.connection().closed().await;
        echo(request).await
    });
    let mut peer = connect(&server);
    peer.send_head("GET /a", "")
        .send_head("GET /b", "")
        .half_close();
    assert_eq!(
        [peer.read_response().text(), peer.read_response().text()],
        ["/a", "/b"]
    );
    assert_eq!(peer.read_until_eof(), b"");
}

#[test]
fn http_1_0_closes_unless_it_requests_keep_alive() {
    let server = serve(echo);
    let mut peer = connect(&server);
    let keep_alive_response = peer
        .send("GET /a HTTP/1.0\r\nConnection: Keep-Alive\r\n\r\n")
        .read_response();
    assert_eq!(keep_alive_response.header("connection"), Some("keep-alive"));
    assert_eq!(
        peer.send("GET /b HTTP/1.0\r\n\r\n")
            .read_final_response()
            .text(),
        "/b"
    );
}

#[test]
fn http_1_0_gets_a_stream_without_chunks() {
    let server = serve(async |_| create_stream("abc"));
    let request = "GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n";
    let response = connect(&server).send(request).read_final_response();
    assert_eq!(response.header("transfer-encoding"), None);
    assert_eq!(response.text(), "abc");
}

#[test]
fn either_side_may_send_connection_close() {
    let (count, handled) = Counter::pair();
    let server = serve(async move |request: Request| {
        count.add(1);
        let option = request.query().unwrap_or("keep-alive");
        Response::new(Status::OK, "").with_header("Connection", option)
    });
    for first in [
        format_head("GET /", "Connection: a, CLOSE\r\n"),
        format_head("GET /?close", ""),
    ] {
        connect(&server)
            .send(first + &format_head("GET /", ""))
            .read_final_response();
    }
    assert_eq!(handled.get(), 2);
}

#[test]
fn head_204_and_304_carry_no_body() {
    let server = serve(async |request: Request| match request.path() {
        "/stream" => Response::new(Status::OK, create_stream("abc")),
        path => Response::new(Status::new(path[1..].parse().unwrap()).unwrap(), "abc"),
    });
    let mut peer = connect(&server);
    let length =
        |peer: &mut MockConnection| peer.read_head().header("content-length").map(String::from);
    assert_eq!(
        length(peer.send_head("HEAD /200", "")).as_deref(),
        Some("3")
    );
    for request in ["HEAD /stream", "GET /204", "GET /304"] {
        assert_eq!(length(peer.send_head(request, "")), None);
    }
    assert_eq!(peer.get("/200").text(), "abc");
}

#[test]
fn a_handler_cannot_override_the_framing_or_inject_a_header() {
    let server = serve(async |_| -> Result<Response> {
        assert!(
            Response::new(Status::OK, "")
                .with_header("A", "b\r\nC: d")
                .is_err()
        );
        let response = Response::new(Status::OK, "abc").with_header("Content-Length", "1")?;
        response.with_header("Transfer-Encoding", "chunked")
    });
    let response = connect(&server).get("/");
    assert_eq!(
        (response.text(), response.header("transfer-encoding")),
        ("abc", None)
    );
}

#[test]
fn continue_is_sent_when_the_handler_reads_the_body() {
    let server = serve(echo);
    let mut peer = connect(&server);
    assert_eq!(peer.send_head("POST /", EXPECT).read_response().status, 100);
    assert_eq!(peer.send("ab").read_response().text(), "/ab");
    let head_and_body = format_head("POST /", EXPECT) + "cd";
    assert_eq!(peer.send(head_and_body).read_response().text(), "/cd");
}

#[test]
fn continue_precedes_a_response_that_streams_the_body() {
    let server = serve(async |mut request: Request| request.body());
    let mut peer = connect(&server);
    assert_eq!(peer.send_head("POST /", EXPECT).read_response().status, 100);
    assert_eq!(peer.send("ab").read_response().text(), "ab");
}

#[test]
fn continue_is_not_sent_if_the_handler_rejects_without_reading() {
    let server = serve(async |_| Status::FORBIDDEN);
    let response = connect(&server)
        .send_head("POST /", EXPECT)
        .read_final_response();
    assert_eq!(response.status, 403);
}

#[test]
fn a_small_unread_body_is_skipped() {
    let server = serve(async |request: Request| request.path().to_owned());
    let (mut peer, embedded_request) = (connect(&server), format_head("GET /decoy", ""));
    let length = format!("Content-Length: {}\r\n", embedded_request.len());
    assert_eq!(
        peer.send_head("POST /a", &length).read_response().text(),
        "/a"
    );
    assert_eq!(peer.send(embedded_request).get("/b").text(), "/b");
}

#[test]
fn a_large_unread_body_closes_the_connection_after_the_response() {
    let server = serve(async |_| "early");
    let mut peer = connect(&server);
    peer.send_head("POST /", "Content-Length: 4000000\r\n");
    assert_eq!(
        peer.send(vec![0; 4_000_000]).read_final_response().text(),
        "early"
    );

    let mut peer = connect(&server);
    peer.send_head("POST /", "Transfer-Encoding: chunked\r\n");
    peer.send(format!("1000\r\n{:4096}\r\n", "").repeat(200));
    assert_eq!(peer.read_response().text(), "early");
    assert_eq!(peer.read_until_eof(), b"");
}

#[test]
fn a_handler_outlives_its_connection_unless_cancel_on_close_is_set() {
    for cancel in [false, true] {
        let (count, step_count) = Counter::pair();
        let server = serve_with(
            |settings| settings.cancel_on_close = cancel,
            async move |request: Request| {
                count.add(1);
                request.connection().closed().await;
                wf_poller::sleep(SHORT_TIMEOUT * if cancel { 3000 } else { 1 }).await;
                count.add(1);
            },
        );
        let mut peer = connect(&server);
        peer.send_head("GET /", "");
        step_count.wait_for(1);
        drop(peer);
        wf_testkit::wait_until("the handler ends", || server.in_flight() == 0);
        assert_eq!(step_count.get(), if cancel { 1 } else { 2 });
    }
}

#[test]
fn a_request_pipelined_after_a_large_response_is_served_during_a_stop() {
    let runtime = TestRuntime::new(1);
    runtime.pause();
    let server = serve(async |request: Request| vec![0; request.path()[1..].parse().unwrap()]);
    let mut peer = connect(&server);
    peer.send(format_head("GET /20000000", "") + &format_head("GET /1", ""));
    peer.read_head();
    server.begin_stop();
    wf_testkit::run_until_idle(&runtime);
    runtime.advance(std::time::Duration::from_secs(2));
    peer.receive(20_000_000);
    assert_eq!(peer.read_final_response().status_and_text(), (200, "\0"));
}

#[test]
fn a_stop_waits_for_responses_and_connection_tasks() {
    let (count, step_count) = Counter::pair();
    let server = serve(async move |request: Request| {
        count.add(1);
        request.connection().server().draining().await;
        let count = count.clone();
        request.connection().spawn(async move {
            count.wait_for_async(2).await;
            count.add(1);
        });
    });
    let mut peer = connect(&server);
    peer.send_head("GET /", "");
    step_count.wait_for(1);
    server.begin_stop();
    assert_eq!(peer.read_response().status, 204);
    drop(peer);
    step_count.add(1);
    assert!(wf_poller::block_on(server.stop()).unwrap());
    assert_eq!(step_count.get(), 3);
}
