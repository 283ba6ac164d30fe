//! Connection reuse and request retries.

use wf_comm::{ClientSettings, Delivery};
use wf_proto_http::{Body, Client, Request, Server};
use wf_testkit::wait_until;

use crate::support::*;

#[test]
fn one_request_opens_one_connection() {
    let (_runtime, server, client) = (TestRuntime::new(1), MockServer::bind(), Client::new());
    let _peer = server.open_idle_connection(&client);
    server.assert_no_connection();
}

#[test]
fn an_idempotent_request_is_resent_after_a_stale_connection_even_without_retries() {
    let (_runtime, server) = (TestRuntime::new(1), MockServer::bind());
    let client = Client::with_settings(ClientSettings {
        retries: 0,
        ..ClientSettings::default()
    });
    let mut peer = server.open_idle_connection(&client);
    for fetch in [
        client.get(server.url("/")),
        client.put(server.url("/")),
        client.post(server.url("/")).idempotent(),
    ] {
        let text = spawn_task(fetch.text());
        let first = peer.read_head();
        drop(peer);
        peer = server.accept();
        assert_eq!(peer.respond(OK), first);
        assert_eq!(text.wait().unwrap(), "ok");
    }
}

#[test]
fn a_post_that_may_have_run_is_not_sent_again() {
    let (_runtime, server, client) = (TestRuntime::new(1), MockServer::bind(), Client::new());
    let mut peer = server.open_idle_connection(&client);
    let response = spawn_task(client.post(server.url("/")).body("pay"));
    peer.read_head();
    peer.expect_bytes("pay");
    drop(peer);
    let error = response.wait().unwrap_err();
    assert_eq!(get_comm_error(&error).delivery, Delivery::MayHaveRun);
    assert_contains(error, "may have run");
    server.assert_no_connection();
}

#[test]
fn a_consumed_stream_is_not_sent_again() {
    let (_runtime, server, client) = (TestRuntime::new(1), MockServer::bind(), Client::new());
    let (mut peer, (sender, body)) = (server.open_idle_connection(&client), Body::channel());
    let response = spawn_task(client.put(server.url("/")).body(body));
    wait(sender.send("part")).unwrap();
    peer.read_head();
    drop(peer);
    response.wait().unwrap_err();
    wait(sender.send("more")).unwrap_err();
    server.assert_no_connection();
}

#[test]
fn an_idle_connection_is_evicted_on_close_or_unsolicited_data() {
    let (_runtime, server, client) = (TestRuntime::new(1), MockServer::bind(), Client::new());
    drop(server.open_idle_connection(&client));
    wait_until("the connection is evicted", || {
        client.load().connections == 0
    });

    let mut peer = server.open_idle_connection(&client);
    peer.send("HTTP/1.1 408 Request Timeout\r\n\r\n");
    assert_eq!(peer.read_remaining(), "");
    let text = spawn_task(client.post(server.url("/")).text());
    let _peer = server.respond(OK);
    assert_eq!(text.wait().unwrap(), "ok");
}

#[test]
fn only_a_clean_connection_that_both_sides_keep_is_reused() {
    let (_runtime, server, client) = (TestRuntime::new(1), MockServer::bind(), Client::new());
    let get = || client.get(server.url("/"));
    for (fetch, raw_response) in [
        (get(), OK.replace("OK", "OK\r\nConnection: x, Close")),
        (get(), OK.replace("1.1", "1.0")),
        (get(), OK.repeat(2)),
        (get().header("Connection", "close"), OK.into()),
    ] {
        let text = spawn_task(fetch.text());
        let peer = server.respond(raw_response);
        assert_eq!(text.wait().unwrap(), "ok");
        assert_eq!(peer.read_remaining(), "");
    }
    let mut peer = server.open_idle_connection(&client);
    for _ in 0..2 {
        let text = spawn_task(get().text());
        peer.respond(OK.replace("1.1 200 OK", "1.0 200 OK\r\nConnection: Keep-Alive"));
        assert_eq!(text.wait().unwrap(), "ok");
    }
}

#[test]
fn dropping_a_request_closes_its_connection_and_frees_its_slot() {
    let (_runtime, server) = (TestRuntime::new(1), MockServer::bind());
    let client = Client::with_settings(ClientSettings {
        max_connections: 1,
        ..ClientSettings::default()
    });
    let mut first = Box::pin(client.get(server.url("/first")).into_future());
    let cx = &mut std::task::Context::from_waker(std::task::Waker::noop());
    assert!(first.as_mut().poll(cx).is_pending());
    let mut peer = server.accept();
    peer.read_head();
    let second = spawn_task(client.get(server.url("/second")).text());
    wait_until("the second request is queued", || {
        client.load().waiting == 1
    });
    drop(first);
    assert_eq!(peer.read_remaining(), "");
    assert_contains(server.accept().respond(OK), "GET /second ");
    assert_eq!(second.wait().unwrap(), "ok");
}

#[test]
fn a_dropped_body_is_drained_only_if_it_ends_soon() {
    let (runtime, server, client) = (TestRuntime::paused(1), MockServer::bind(), Client::new());
    let mut peer = server.open_idle_connection(&client);
    let fetch_and_drop_body = |peer: &mut MockConnection, raw_response: &str| {
        let response = spawn_task(client.get(server.url("/")));
        peer.respond(raw_response);
        drop(response.wait().unwrap());
    };
    fetch_and_drop_body(&mut peer, CHUNKED);
    peer.send("2\r\nok\r\n0\r\n\r\n");
    peer.assert_no_data();

    fetch_and_drop_body(&mut peer, CHUNKED);
    runtime.advance_seconds(1);
    assert_eq!(peer.read_remaining(), "");

    let mut peer = server.open_idle_connection(&client);
    fetch_and_drop_body(
        &mut peer,
        "HTTP/1.1 200 OK\r\nContent-Length: 9999999\r\n\r\n",
    );
    assert_eq!(peer.read_remaining(), "");
}

#[test]
fn a_body_outlives_its_client() {
    let (_runtime, server) = (TestRuntime::new(1), MockServer::bind());
    let response = spawn_task(Client::new().get(server.url("/")));
    let mut peer = server.respond(CHUNKED);
    let response = response.wait().unwrap();
    peer.assert_no_data();
    peer.send("2\r\nok\r\n0\r\n\r\n");
    assert_eq!(wait(response.text()).unwrap(), "ok");
    assert_eq!(peer.read_remaining(), "");
}

#[test]
fn two_tls_names_at_one_address_never_share_a_connection() {
    let (_runtime, (tls, settings)) = (TestRuntime::new(1), create_tls_config());
    let name = async |request: Request| request.connection().tls()?.server_name.clone();
    let server = Server::new(name).tls(tls).start("127.0.0.1:0").unwrap();
    let port = server.address().ip().unwrap().port();
    let client = Client::with_settings(settings);
    let get = |name| wait(client.get(format!("https://{name}:{port}")).text());
    for name in ["a.test", "b.test", "a.test", "b.test"] {
        assert_eq!(get(name).unwrap(), name);
    }
    assert_eq!(client.load().connections, 2);
    assert_contains(get("c.test").unwrap_err(), "c.test");
}

#[test]
fn a_connection_with_ambiguous_framing_is_not_reused() {
    let (_runtime, server, client) = (TestRuntime::new(1), MockServer::bind(), Client::new());
    let chunked = format!("{CHUNKED}2\r\nok\r\n0\r\n\r\n");
    for (response, expected) in [
        (OK.replace("\r\n", "\n"), "ok"),
        (OK.replace("Length:", "Length :"), "ok"),
        (OK.replace("OK", "OK\r\nTransfer-Encoding: identity"), "ok"),
        (chunked.replace("OK", "OK\r\nContent-Length: 7"), "ok"),
        (chunked.replace("chunked", "chunked, chunked"), "ok"),
        (
            chunked.replace("1.1 200 OK", "1.0 200 OK\r\nConnection: keep-alive"),
            "ok",
        ),
        (chunked.replace("2\r\nok", "2\nok"), "ok"),
        (chunked.replace("0\r\n\r\n", "0\r\n\n"), "ok"),
        (
            "HTTP/1.1 204 No Content\r\nContent-Length: 2\r\n\r\n".into(),
            "",
        ),
    ] {
        let text = spawn_task(client.get(server.url("/")).text());
        let peer = server.respond(&response);
        assert_eq!(text.wait().unwrap(), expected, "{response:?}");
        assert_eq!(peer.read_remaining(), "");
    }
}
