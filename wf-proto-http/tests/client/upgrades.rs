//! Protocol upgrades and CONNECT tunnels.

use wf_comm::ErrorKind;
use wf_proto_http::{Client, ReverseProxy};
use wf_testkit::wait_until;

use crate::support::*;

const UPGRADE_RESPONSE: &str =
    "HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: chat\r\n\r\n";
const UPGRADE_REQUEST: &str =
    "GET / HTTP/1.1\r\nHost: a\r\nConnection: keep-alive, Upgrade\r\nUpgrade: chat\r\n\r\n";

#[test]
fn an_upgraded_connection_has_no_timeout_and_supports_half_close() {
    let (runtime, server, client) = (TestRuntime::paused(1), MockServer::bind(), Client::new());
    let response = spawn_task(client.get(server.url("/")).upgrade("chat"));
    let mut peer = server.accept();
    let head = peer.respond(format!("{UPGRADE_RESPONSE}early"));
    assert_contains(&head, "Upgrade: chat\r\n");
    assert_contains(&head, "Connection: upgrade\r\n");
    let mut stream = response.wait().unwrap().upgrade().unwrap();
    assert_eq!(wait(stream.read()).unwrap().unwrap(), "early");

    let _other = server.open_idle_connection(&client);
    runtime.advance_seconds(100_000);
    peer.shutdown_write();
    assert_eq!(wait(stream.read()).unwrap(), None);
    wait(stream.write("late")).unwrap();
    drop(stream);
    assert_eq!(peer.read_remaining(), "late");
    wait_until("the connection is closed", || {
        client.load().connections == 0
    });
}

#[test]
fn an_upgraded_connection_has_backpressure_and_a_reset_is_an_error() {
    let (_runtime, server, client) = (TestRuntime::new(1), MockServer::bind(), Client::new());
    let response =
        spawn_task(client.connect(format!("http://a:b@{}", server.address()), "far.test:22"));
    let mut peer = server.accept();
    let head = peer.respond("HTTP/1.1 200 OK\r\n\r\n");
    assert_contains(
        &head,
        "CONNECT far.test:22 HTTP/1.1\r\nHost: far.test:22\r\n",
    );
    assert_contains(&head, "Proxy-Authorization: Basic YTpi\r\n");
    let mut stream = response.wait().unwrap().upgrade().unwrap();
    let mut remaining = peer.send_until_blocked();
    while remaining > 0 {
        remaining -= wait(stream.read()).unwrap().unwrap().len();
    }
    peer.reset();
    assert_eq!(wait(stream.read()).unwrap_err().kind(), ErrorKind::Io);
}

#[test]
fn an_upgrade_must_be_both_requested_and_accepted() {
    let (_runtime, server, client) = (TestRuntime::new(1), MockServer::bind(), Client::new());
    let response = spawn_task(client.get(server.url("/")).upgrade("chat"));
    let mut peer = server.respond(OK);
    assert_contains(response.wait().unwrap().upgrade().unwrap_err(), "200 OK");

    let response = spawn_task(client.get(server.url("/")));
    peer.respond(UPGRADE_RESPONSE);
    assert_contains(response.wait().unwrap_err(), "without an `Upgrade` header");
    assert_eq!(peer.read_remaining(), "");
}

#[test]
fn the_reverse_proxy_relays_bytes_after_an_upgrade() {
    let (_runtime, origin) = (TestRuntime::new(1), MockServer::bind());
    let proxy = start_proxy_server(ReverseProxy::new(origin.url("")).unwrap());
    let mut downstream = connect_to(&proxy);
    downstream.send(format!("{UPGRADE_REQUEST}first"));
    let mut peer = origin.accept();
    let request = peer.read_head();
    peer.assert_no_data();
    peer.send(format!("{UPGRADE_RESPONSE}hello"));
    for head in [request, downstream.read_head()] {
        assert_contains(&head, "Upgrade: chat\r\n");
        assert_contains(&head, "Connection: upgrade\r\n");
    }
    peer.expect_bytes("first");
    downstream.expect_bytes("hello");
    let sent = downstream.send_until_blocked();
    downstream.shutdown_write();
    assert_eq!(peer.send_until_blocked().min(1), 1);
    peer.discard_bytes(sent);
    peer.shutdown_write();
    assert!(!downstream.read_remaining().is_empty());
    assert_eq!(peer.read_remaining(), "");
}

#[test]
fn the_reverse_proxy_forwards_no_upgrade_that_would_bypass_handlers() {
    let (_runtime, origin) = (TestRuntime::new(1), MockServer::bind());
    let proxy = start_proxy_server(ReverseProxy::new(origin.url("")).unwrap());
    for request_head in [
        UPGRADE_REQUEST.replace("chat", "chat, H2C"),
        UPGRADE_REQUEST.replace(", Upgrade", ""),
        UPGRADE_REQUEST.replace("1.1", "1.0"),
    ] {
        let mut downstream = connect_to(&proxy);
        downstream.send(request_head);
        assert!(!origin.accept().respond(UPGRADE_RESPONSE).contains("pgrade"));
        assert_contains(downstream.read_head(), "502");
    }
}
