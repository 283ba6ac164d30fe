//! Server-sent events.

use std::future::pending;
use std::time::Duration;

use wf_comm::Error;
use wf_proto_http::Request;
use wf_testkit::TestRuntime;

use crate::support::{Counter, HttpConnection, TestRuntimeExt, connect, serve};

#[test]
fn no_text_can_forge_a_field_or_an_event() {
    let server = serve(async |request: Request| {
        request.events(async |events| {
            events.retry(Duration::from_secs(2)).await?;
            events.send(" a\r\n\nevent: b\rc\n").await?;
            assert!(events.send_as(Some("a\ndata: b"), None, "").await.is_err());
            assert!(events.send_as(None, Some("a\r"), "").await.is_err());
            events.send_as(Some("tick"), Some("7"), "").await
        })
    });
    let response = connect(&server).get("/");
    assert_eq!(response.header("content-type"), Some("text/event-stream"));
    let events: Vec<_> = response.text().split_terminator("\n\n").collect();
    assert_eq!(
        events,
        [
            "retry: 2000",
            "data:  a\ndata: \ndata: event: b\ndata: c\ndata: ",
            "event: tick\nid: 7\ndata: "
        ]
    );
}

#[test]
fn the_producer_is_dropped_when_the_client_disconnects_or_the_server_stops() {
    struct Guard(Counter);

    impl Drop for Guard {
        fn drop(&mut self) {
            self.0.add(1);
        }
    }

    let (count, dropped) = Counter::pair();
    let server = serve(async move |request: Request| {
        let guard = Guard(count.clone());
        request.events(async move |_events| {
            let _guard = guard;
            pending().await
        })
    });
    connect(&server).send_head("GET /", "").read_head();
    dropped.wait_for(1);

    let mut peer = connect(&server);
    peer.send_head("GET /", "").read_head();
    drop(server);
    peer.expect_reset();
    dropped.wait_for(2);
}

#[test]
fn an_event_stream_gets_the_stop_timeout_and_is_reset_if_unfinished() {
    for (event_count, is_complete) in [(10, true), (100, false)] {
        let runtime = TestRuntime::paused(1);
        let server = serve(async move |request: Request| {
            request.events(async move |events| {
                events.send("0").await?;
                for index in 1..event_count {
                    wf_poller::sleep(Duration::from_secs(2)).await;
                    events.send(&index.to_string()).await?;
                }
                Ok(())
            })
        });
        let mut peer = connect(&server);
        peer.send_head("GET /", "").read_head();
        assert_eq!(peer.read_chunk().unwrap(), b"data: 0\n\n");
        server.begin_stop();
        // The 13th event is sent 24 s into the `stop_timeout` of 25 s.
        for index in 1..event_count.min(13) {
            runtime.advance_without_output(1, &peer);
            if index == 8 {
                assert_eq!(peer.read_chunk().unwrap(), b":\n", "the heartbeat at 15 s");
            }
            runtime.advance_without_output(1, &peer);
            let event = peer.read_chunk().unwrap();
            assert_eq!(event, format!("data: {index}\n\n").as_bytes());
        }
        if is_complete {
            assert_eq!(peer.read_chunk(), None);
        } else {
            runtime.advance_without_output(1, &peer);
            peer.expect_reset();
        }
    }
}

#[test]
fn an_idle_stream_carries_a_heartbeat() {
    let runtime = TestRuntime::new(1);
    let server = serve(async |request: Request| request.events(async |_events| pending().await));
    let mut peer = connect(&server);
    peer.send_head("GET /", "").read_head();

    wf_testkit::wait_until("a heartbeat arrives", || {
        runtime.advance(Duration::from_secs(5));
        peer.is_readable()
    });
    assert_eq!(peer.read_chunk().unwrap(), b":\n");
}

#[test]
fn a_producer_error_resets_the_stream() {
    let server = serve(async |request: Request| {
        request.events(async |_| Err(Error::other("injected failure")))
    });
    connect(&server).send_head("GET /", "").expect_reset();
}
