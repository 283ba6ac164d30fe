//! One deadline covers every phase. The tests use a paused clock.

use std::sync::Arc;
use std::time::Duration;

use wf_comm::{ClientSettings, Delivery, ErrorKind, Phase};
use wf_poller::{Instant, deadline};
use wf_proto_http::{Body, Client, Fetch, Response};

use crate::support::*;

fn spawn_with_timeout(seconds: u64, fetch: Fetch) -> SpawnedTask<String> {
    let limit = Instant::now() + Duration::from_secs(seconds);
    spawn_task(deadline::with_deadline(Some(limit), fetch.text()))
}

fn create_client_with_dns_delay(seconds: u64) -> Client {
    Client::with_settings(ClientSettings {
        names: Some(Arc::new(LoopbackResolver(seconds))),
        ..ClientSettings::default()
    })
}

#[test]
fn the_callers_deadline_overrides_the_default_timeout() {
    let (runtime, server, client) = (TestRuntime::paused(1), MockServer::bind(), Client::new());
    let text = spawn_with_timeout(3600, client.get(server.url("/")));
    let mut peer = server.respond("");
    runtime.advance_seconds(3599);
    peer.send(OK);
    assert_eq!(text.wait().unwrap(), "ok");
}

#[test]
fn the_default_timeout_error_names_the_phase_peer_and_setting() {
    let (runtime, server, client) = (TestRuntime::paused(1), MockServer::bind(), Client::new());
    let response = spawn_task(client.get(server.url("/")));
    let peer = server.respond("");
    runtime.advance_seconds(30);
    assert_eq!(
        response.wait().unwrap_err().to_string(),
        format!(
            "waiting for a response from {}: timed out after 30s (`timeout`) (may have run)",
            server.address()
        )
    );
    assert_eq!(peer.read_remaining(), "");
}

#[test]
fn a_slow_lookup_fails_at_the_deadline_as_not_sent() {
    let (runtime, server) = (TestRuntime::paused(1), MockServer::bind());
    let url = format!("http://slow.test:{}", server.address().port());
    let text = spawn_with_timeout(2, create_client_with_dns_delay(9).get(url));
    runtime.advance_seconds(2);
    let error = text.wait().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TimedOut);
    assert_eq!(get_comm_error(&error).phase, Phase::Resolve);
    assert_eq!(get_comm_error(&error).delivery, Delivery::NotSent);
}

#[test]
fn lookups_and_retries_share_one_deadline() {
    let (runtime, server) = (TestRuntime::paused(1), MockServer::bind());
    let url = format!("http://slow.test:{}", server.address().port());
    let text = spawn_with_timeout(10, create_client_with_dns_delay(4).get(url));
    runtime.advance_seconds(4);
    drop(server.respond(""));
    runtime.advance_seconds(1);
    runtime.advance_seconds(4);
    let _idle_connection = server.respond("");
    runtime.advance_seconds(1);
    let error = text.wait().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TimedOut);
    assert_eq!(get_comm_error(&error).phase, Phase::Response);
}

#[test]
fn redirects_share_one_default_timeout() {
    let (runtime, server, client) = (TestRuntime::paused(1), MockServer::bind(), Client::new());
    let response = spawn_task(client.get(server.url("/")));
    let mut peer = server.respond("");
    runtime.advance_seconds(20);
    peer.send("HTTP/1.1 302 Found\r\nLocation: /next\r\nContent-Length: 0\r\n\r\n");
    peer.read_head();
    runtime.advance_seconds(10);
    assert_contains(response.wait().unwrap_err(), "after 30s (`timeout`)");
}

#[test]
fn a_tls_handshake_timeout_names_its_phase() {
    let (runtime, server, (_, settings)) = (
        TestRuntime::paused(1),
        MockServer::bind(),
        create_tls_config(),
    );
    let url = format!("https://a.test:{}", server.address().port());
    let text = spawn_with_timeout(5, Client::with_settings(settings).get(url));
    let mut peer = server.accept();
    peer.discard_bytes(1);
    runtime.advance_seconds(5);
    assert_eq!(get_comm_error(&text.wait().unwrap_err()).phase, Phase::Tls);
}

#[test]
fn a_response_reports_its_address_and_phase_timings() {
    let (runtime, server, client) = (
        TestRuntime::paused(1),
        MockServer::bind(),
        create_client_with_dns_delay(3),
    );
    let url = format!("http://slow.test:{}", server.address().port());
    let seconds = |response: &Response| {
        let phases = [Phase::Wait, Phase::Resolve, Phase::Send, Phase::Response];
        phases.map(|phase| response.timings().unwrap().of(phase).as_secs())
    };
    let response = spawn_task(client.get(&url));
    runtime.advance_seconds(3);
    let mut peer = server.respond("");
    runtime.advance_seconds(5);
    peer.send(OK);
    let response = response.wait().unwrap();
    let timings = response.timings().unwrap();
    assert_eq!(timings.address().ip(), Some(server.address()));
    assert_eq!(seconds(&response), [0, 3, 0, 5]);
    assert_eq!((timings.total().as_secs(), timings.is_reused()), (8, false));

    let (sender, body) = Body::channel();
    let response = spawn_task(client.post(&url).body(body));
    peer.read_head();
    runtime.advance_seconds(2);
    sender.finish();
    peer.expect_bytes("0\r\n\r\n");
    runtime.advance_seconds(1);
    peer.send(OK);
    let response = response.wait().unwrap();
    assert_eq!(seconds(&response), [0, 0, 2, 1]);
    assert!(response.timings().unwrap().is_reused());
}

#[test]
fn streams_have_an_inactivity_timeout_and_no_total_timeout() {
    let (runtime, server, client) = (TestRuntime::paused(1), MockServer::bind(), Client::new());
    let (sender, body) = Body::channel();
    let response = spawn_task(client.post(server.url("/")).body(body));
    let mut peer = server.respond("");
    for _ in 0..5 {
        runtime.advance_seconds(25);
        wait(sender.send("a")).unwrap();
        peer.expect_bytes("1\r\na\r\n");
    }
    sender.finish();
    peer.send(CHUNKED);
    let mut body = response.wait().unwrap().body;
    for _ in 0..5 {
        runtime.advance_seconds(55);
        peer.send("1\r\na\r\n");
        assert_eq!(wait(body.next()).unwrap().unwrap(), "a");
    }
    runtime.advance_seconds(60);
    assert_contains(wait(body.next()).unwrap_err(), "(`stream_timeout`)");
}
