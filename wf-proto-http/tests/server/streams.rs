//! Streamed bodies.

use wf_comm::{Bytes, Result};
use wf_proto_http::{Body, BodySender, Headers, Request};

use crate::support::{
    Counter, FLOOD_BYTES, HttpConnection, SHORT_TIMEOUT, connect, serve, serve_with,
};

fn spawn_producer<F>(write: impl FnOnce(BodySender) -> F) -> Body
where
    F: Future<Output: Send> + Send + 'static,
{
    let (sender, body) = Body::channel();
    wf_poller::spawn(write(sender)).detach();
    body
}

/// Returns a body of [`FLOOD_BYTES`], and adds each chunk to `count` when it is accepted.
fn create_flood_body(count: Counter) -> Body {
    spawn_producer(async move |sender| {
        while count.get() < FLOOD_BYTES {
            sender.send(Bytes::from_static(&[7; 1 << 16])).await?;
            count.add(1 << 16);
        }
        sender.finish();
        Result::<()>::Ok(())
    })
}

#[test]
fn chunks_and_trailers_are_streamed_in_both_directions() {
    let server = serve(async |mut request: Request| request.body());
    let mut peer = connect(&server);
    let response = peer
        .send_head("POST /", "Transfer-Encoding: chunked\r\n")
        .read_head();
    assert_eq!(response.header("transfer-encoding"), Some("chunked"));
    for chunk in ["a", "b"] {
        let echoed = peer.send(format!("1\r\n{chunk}\r\n")).read_chunk();
        assert_eq!(echoed.unwrap(), chunk.as_bytes());
    }
    assert_eq!(peer.send("0\r\nSum: 2\r\n\r\n").read_chunk(), None);
    assert_eq!(
        [peer.read_crlf_line(), peer.read_crlf_line()],
        ["Sum: 2", ""]
    );
    assert_eq!(peer.get("/").status, 200);
}

#[test]
fn a_handler_writes_trailers_of_its_own() {
    let server = serve(async |_| {
        let (sender, body) = Body::channel();
        let mut trailers = Headers::new();
        trailers.append("Sum", "0")?;
        sender.send("").await?;
        sender.send("abc").await?;
        sender.finish_with(trailers);
        Result::<Body>::Ok(body)
    });
    let response = connect(&server).get("/");
    assert_eq!(response.text(), "abc");
    assert_eq!(response.trailers, ["Sum: 0"]);
}

#[test]
fn a_slow_client_applies_backpressure_to_the_producer() {
    let (count, produced) = Counter::pair();
    let server = serve(async move |_| create_flood_body(count.clone()));
    let mut peer = connect(&server);
    peer.send_head("GET /", "");
    assert!(produced.wait_until_stable() < FLOOD_BYTES);
    assert_eq!(peer.read_response().body.len(), FLOOD_BYTES);
}

#[test]
fn a_slow_handler_applies_backpressure_to_the_client() {
    let (resume, resumed) = Counter::pair();
    let server = serve(async move |mut request: Request| {
        resumed.wait_for_async(1).await;
        let (mut body, mut total) = (request.body(), 0);
        while let Some(chunk) = body.next().await? {
            total += chunk.len();
        }
        Result::<String>::Ok(total.to_string())
    });
    let mut peer = connect(&server);
    peer.send_head("POST /", &format!("Content-Length: {FLOOD_BYTES}\r\n"));
    assert!(peer.start_flood().wait_until_stable() < FLOOD_BYTES);
    resume.add(1);
    assert_eq!(peer.read_response().text(), FLOOD_BYTES.to_string());
}

#[test]
fn an_echo_moves_only_as_fast_as_its_client_reads() {
    let server = serve(async |mut request: Request| request.body());
    let mut peer = connect(&server);
    peer.send_head("POST /", &format!("Content-Length: {FLOOD_BYTES}\r\n"));
    assert!(peer.start_flood().wait_until_stable() < FLOOD_BYTES);
    assert!(peer.read_response().body == vec![7; FLOOD_BYTES]);
}

#[test]
fn a_client_that_never_reads_is_reset_at_the_send_timeout() {
    let (count, produced) = Counter::pair();
    let server = serve_with(
        |settings| settings.send_timeout = SHORT_TIMEOUT,
        async move |_| create_flood_body(count.clone()),
    );
    let mut peer = connect(&server);
    peer.send_head("GET /", "");
    produced.wait_for(1);
    wf_testkit::wait_until("the connection closes", || server.connections() == 0);
    peer.expect_reset();
}

#[test]
fn an_idle_producer_is_notified_of_a_disconnect() {
    let (count, notified) = Counter::pair();
    let server = serve(async move |_| {
        let count = count.clone();
        spawn_producer(async move |sender| {
            sender.closed().await;
            count.add(usize::from(sender.send("late").await.is_err()));
        })
    });
    assert_eq!(
        connect(&server).send_head("GET /", "").read_head().status,
        200
    );
    notified.wait_for(1);
}

#[test]
fn a_failed_stream_resets_the_connection() {
    let server = serve(async |request: Request| {
        let declared = request.query().map(|length| length.parse().unwrap());
        let body = spawn_producer(async move |sender| {
            sender.send("abc").await.unwrap();
            if declared.is_some() {
                sender.finish();
            }
        });
        match declared {
            Some(length) => body.with_length(length),
            None => body,
        }
    });
    for target in ["/", "/?2", "/?4"] {
        let request = format!("GET {target} HTTP/1.0\r\n\r\n");
        connect(&server).send(request).expect_reset();
    }
    let response = connect(&server).get("/?3");
    assert_eq!(
        (response.text(), response.header("content-length")),
        ("abc", Some("3"))
    );
}
