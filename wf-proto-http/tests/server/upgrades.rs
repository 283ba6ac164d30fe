//! Upgraded connections and CONNECT tunnels.

use std::time::Duration;

use wf_comm::{Bytes, Result};
use wf_proto_http::{Request, Status, Upgraded};
use wf_testkit::{MockConnection, TestRuntime};

use crate::support::{
    Counter, FLOOD_BYTES, HttpConnection, SHORT_TIMEOUT, TestRuntimeExt, connect, format_head,
    serve, serve_with,
};

const UPGRADE_HEADERS: &str = "Connection: keep-alive, Upgrade\r\nUpgrade: other, Bytes\r\n";

async fn echo(mut stream: Upgraded) -> Result<()> {
    while let Some(bytes) = stream.read().await? {
        stream.write(bytes).await?;
    }
    stream.write("bye").await
}

async fn count_bytes(stream: &mut Upgraded) -> Result<usize> {
    let mut total = 0;
    while let Some(bytes) = stream.read().await? {
        total += bytes.len();
    }
    Ok(total)
}

fn connect_and_upgrade(server: &wf_comm::Running) -> MockConnection {
    let mut peer = connect(server);
    assert_eq!(
        peer.send_head("GET /", UPGRADE_HEADERS)
            .read_response()
            .status,
        101
    );
    peer
}

#[test]
fn an_upgrade_keeps_the_bytes_that_follow_its_request() {
    let server = serve(async |request: Request| request.upgrade("bytes", echo));
    let mut peer = connect(&server);
    let response = peer
        .send(format_head("GET /", UPGRADE_HEADERS) + "early")
        .read_response();
    assert_eq!(
        response.headers[1..],
        ["Upgrade: bytes", "Connection: upgrade"]
    );
    assert_eq!(peer.receive(5), b"early");
    assert_eq!(peer.send("late").half_close().read_until_eof(), b"latebye");
}

#[test]
fn an_upgrade_begins_after_the_requests_body() {
    let server = serve(async |request: Request| request.upgrade("bytes", echo));
    let mut peer = connect(&server);
    peer.send_head("POST /", &format!("{UPGRADE_HEADERS}Content-Length: 4\r\n"));
    assert_eq!(peer.read_response().status, 101);
    assert_eq!(
        peer.send("bodyrest").half_close().read_until_eof(),
        b"restbye"
    );
}

#[test]
fn a_protocol_that_was_not_offered_gets_426() {
    let server = serve(async |request: Request| request.upgrade("bytes", echo));
    let mut peer = connect(&server);
    for headers in [
        "",
        "Upgrade: bytes\r\n",
        "Connection: upgrade\r\nUpgrade: h2c\r\n",
    ] {
        let response = peer.send_head("GET /", headers).read_response();
        assert_eq!(
            (response.status, response.header("upgrade")),
            (426, Some("bytes"))
        );
    }
    assert_eq!(
        peer.send(format!("GET / HTTP/1.0\r\n{UPGRADE_HEADERS}\r\n"))
            .read_response()
            .status,
        426
    );
}

#[test]
fn connect_opens_a_tunnel() {
    let server = serve(async |request: Request| request.tunnel(echo));
    let mut peer = connect(&server);
    assert_eq!(peer.get("/").header("allow"), Some("CONNECT"));
    let response = peer.send_head("CONNECT test:1", "").read_head();
    assert_eq!((response.status, response.headers.len()), (200, 1));
    assert_eq!(peer.send("a").half_close().read_until_eof(), b"abye");
}

#[test]
fn input_after_a_rejected_connect_is_not_parsed_as_a_request() {
    let server = serve(async |_| Status::FORBIDDEN);
    let requests = format_head("CONNECT test:1", "") + &format_head("GET /", "");
    assert_eq!(
        connect(&server).send(requests).read_final_response().status,
        403
    );
}

#[test]
fn the_server_may_half_close_and_continue_reading() {
    let (count, received) = Counter::pair();
    let server = serve(async move |request: Request| {
        let count = count.clone();
        request.upgrade("bytes", async move |mut stream| {
            stream.write("all").await?;
            stream.finish();
            assert!(stream.write("more").await.is_err());
            // Meanwhile the client closes too, with its last bytes unread.
            wf_poller::sleep(SHORT_TIMEOUT).await;
            count.add(count_bytes(&mut stream).await?);
            Ok(())
        })
    });
    let mut peer = connect_and_upgrade(&server);
    assert_eq!(peer.read_until_eof(), b"all");
    for _ in 0..30 {
        peer.send([0; 10_000]);
    }
    drop(peer);
    received.wait_for(300_000);
    wf_testkit::wait_until("the connection closes", || server.connections() == 0);
}

#[test]
fn a_response_may_follow_long_after_the_client_half_closes() {
    let server = serve_with(
        |settings| settings.stream_timeout = SHORT_TIMEOUT,
        async |request: Request| {
            request.upgrade("bytes", async |mut stream| {
                let total = count_bytes(&mut stream).await?;
                wf_poller::sleep(Duration::from_millis(2200)).await;
                stream.write(total.to_string()).await
            })
        },
    );
    assert_eq!(
        connect_and_upgrade(&server)
            .send("abc")
            .half_close()
            .read_until_eof(),
        b"3"
    );
}

#[test]
fn a_client_that_does_not_read_applies_backpressure_to_an_echo() {
    let server = serve(async |request: Request| request.upgrade("bytes", echo));
    let mut peer = connect_and_upgrade(&server);
    assert!(peer.start_flood().wait_until_stable() < FLOOD_BYTES);
    assert!(peer.receive(FLOOD_BYTES) == vec![7; FLOOD_BYTES]);
}

#[test]
fn one_direction_flows_while_the_other_is_blocked() {
    let server = serve(async |request: Request| {
        request.upgrade("bytes", async |mut stream| {
            stream.write(Bytes::from(vec![0; FLOOD_BYTES])).await?;
            assert_eq!(count_bytes(&mut stream).await?, FLOOD_BYTES);
            Ok(())
        })
    });
    let mut peer = connect_and_upgrade(&server);
    peer.start_flood().wait_for(FLOOD_BYTES);
    assert_eq!(peer.half_close().read_until_eof().len(), FLOOD_BYTES);
}

#[test]
fn a_panic_resets_the_connection() {
    let server = serve(async |request: Request| {
        request.upgrade("bytes", async |mut stream| {
            stream.read().await?;
            panic!("injected failure")
        })
    });
    connect_and_upgrade(&server).send("a").expect_reset();
}

#[test]
fn a_reset_is_an_error_and_not_eof() {
    let (count, error_count) = Counter::pair();
    let server = serve(async move |request: Request| {
        let count = count.clone();
        request.upgrade("bytes", async move |mut stream| {
            count.add(usize::from(stream.read().await.is_err()));
            Ok(())
        })
    });
    let mut peer = connect(&server);
    // Closing with the 101 unread resets.
    peer.send_head("GET /", UPGRADE_HEADERS)
        .stream()
        .peek(&mut [0])
        .unwrap();
    drop(peer);
    error_count.wait_for(1);
}

#[test]
fn a_tunnel_gets_the_stop_timeout_and_is_then_reset() {
    let runtime = TestRuntime::paused(1);
    let server = serve(async |request: Request| request.upgrade("bytes", echo));
    let mut peer = connect_and_upgrade(&server);
    server.begin_stop();
    runtime.advance_without_output(24, &peer);
    assert_eq!(peer.send("open").receive(4), b"open");
    runtime.advance_without_output(1, &peer);
    peer.expect_reset();
}
