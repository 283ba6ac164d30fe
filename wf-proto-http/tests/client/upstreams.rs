//! Requests to an upstream.

use wf_comm::{ClientSettings, Running};
use wf_proto_http::{Body, Client, ClientOptions, Headers, Request, ReverseProxy, Server, Status};
use wf_upstream::{Member, Policy, Upstream};

use crate::support::*;

const BUSY: &str = "HTTP/1.1 503 Busy\r\nRetry-After: 7\r\nContent-Length: 4\r\n\r\nbusy";

/// Registers `app`, whose calls go to `main` first.
fn register_main_and_backup(main: impl std::fmt::Display, backup: impl std::fmt::Display) {
    let members = [Member::new(main), Member::new(backup).backup()];
    let upstream = Upstream::builder("app").members(members).max_fails(1000);
    upstream.register().unwrap();
}

fn create_client_failing_on(status: Status) -> Client {
    let options = ClientOptions {
        failures: vec![status],
        ..ClientOptions::default()
    };
    Client::with_options(options, ClientSettings::default())
}

fn start_fixed_server(status: Status, text: &'static str) -> Running {
    let server = Server::new(async move |_: Request| (status, text));
    server.start("127.0.0.1:0").unwrap()
}

fn create_failover_proxy() -> ReverseProxy {
    let proxy = ReverseProxy::new("http://app").unwrap();
    proxy.fail_over_on([Status::SERVICE_UNAVAILABLE])
}

#[test]
fn a_redirect_is_routed_through_upstreams() {
    let (_runtime, client) = (TestRuntime::new(1), Client::new());
    let (external, member) = (MockServer::bind(), MockServer::bind());
    let upstream = Upstream::builder("app").member(Member::new(member.address()));
    upstream.register().unwrap();
    let text = spawn_task(client.get(external.url("/")).text());
    let _peer = external.respond("HTTP/1.1 302 \r\nLocation: //App/x\r\nContent-Length: 0\r\n\r\n");
    assert_contains(
        member.accept().respond(OK),
        "GET /x HTTP/1.1\r\nHost: app\r\n",
    );
    assert_eq!(text.wait().unwrap(), "ok");
}

#[test]
fn a_status_classed_as_a_failure_ejects_its_member() {
    let _runtime = TestRuntime::new(1);
    let servers = [
        start_fixed_server(Status::TOO_MANY_REQUESTS, ""),
        start_fixed_server(Status::OK, ""),
    ];
    let members = servers.iter().map(|server| Member::new(server.address()));
    let upstream = Upstream::builder("app").members(members).max_fails(2);
    upstream.register().unwrap();
    let count_rejections = |client: Client| {
        let statuses = (0..20).map(|_| wait(client.post("http://app/")).unwrap().status);
        statuses.filter(|status| !status.is_success()).count()
    };
    assert_eq!(count_rejections(Client::new()), 10);
    assert_eq!(
        count_rejections(create_client_failing_on(Status::TOO_MANY_REQUESTS)),
        2
    );
}

#[test]
fn only_an_idempotent_request_fails_over_after_a_failure_status() {
    let (_runtime, busy) = (TestRuntime::new(1), Status::SERVICE_UNAVAILABLE);
    let (main, backup) = (
        start_fixed_server(busy, "main"),
        start_fixed_server(Status::OK, "backup"),
    );
    register_main_and_backup(main.address(), backup.address());
    let client = create_client_failing_on(busy);
    for (fetch, expected) in [
        (client.get("http://app/"), "backup"),
        (client.post("http://app/"), "main"),
        (client.post("http://app/").body("a").idempotent(), "backup"),
    ] {
        assert_eq!(wait(wait(fetch).unwrap().text()).unwrap(), expected);
    }
}

#[test]
fn a_key_overrides_the_path_for_routing() {
    let (_runtime, client) = (TestRuntime::new(1), Client::new());
    let servers = ["a", "b", "c"].map(|name| start_fixed_server(Status::OK, name));
    let members = servers.iter().map(|server| Member::new(server.address()));
    let upstream = Upstream::builder("app").members(members);
    upstream.policy(Policy::ConsistentHash).register().unwrap();
    let proxy = start_proxy_server(ReverseProxy::new("http://app").unwrap().key(|_| "user"));
    let collect_server_names = |fetch: &dyn Fn(u32) -> wf_proto_http::Fetch| {
        let names = (0..60).map(|path| wait(fetch(path).text()).unwrap());
        names.collect::<std::collections::BTreeSet<_>>()
    };
    assert!(collect_server_names(&|path| client.get(format!("http://app/{path}"))).len() > 1);
    let keyed = collect_server_names(&|path| client.get(format!("http://app/{path}")).key("user"));
    assert_eq!(keyed.len(), 1);
    let proxied =
        collect_server_names(&|path| client.get(format!("http://{}/{path}", proxy.address())));
    assert_eq!(proxied, keyed);
}

#[test]
fn the_proxy_rewrites_each_attempt_separately_and_replays_a_small_body() {
    let (_runtime, main, backup) = (TestRuntime::new(1), MockServer::bind(), MockServer::bind());
    register_main_and_backup(main.address(), backup.address());
    let proxy = start_proxy_server(create_failover_proxy().rewrite(|head, server| {
        head.set_target(&format!("/v1{}", head.target()))?;
        head.headers_mut().insert("Host", server.to_string())?;
        Ok(head.headers_mut().append("Key", server.port.to_string())?)
    }));
    let mut downstream = connect_to(&proxy);
    downstream
        .send("POST /chat HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nbo\r\n");
    main.assert_no_connection();
    downstream.send("2\r\ndy\r\n0\r\n\r\n");
    let _peers = [(&main, BUSY), (&backup, OK)].map(|(server, raw_response)| {
        let (mut peer, address) = (server.accept(), server.address());
        let head = peer.read_head();
        assert_contains(&head, "POST /v1/chat ");
        assert_contains(
            &head,
            &format!(
                "Host: {address}\r\nKey: {}\r\nContent-Length: 4",
                address.port()
            ),
        );
        assert_eq!(head.matches("Key").count(), 1);
        peer.expect_bytes("body");
        downstream.assert_no_data();
        peer.send(raw_response);
        peer
    });
    assert_contains(downstream.read_head(), "200 OK");
    downstream.expect_bytes("ok");
}

#[test]
fn a_body_is_replayed_if_it_just_fills_max_replay_bytes() {
    let (_runtime, main, backup) = (TestRuntime::new(1), MockServer::bind(), MockServer::bind());
    register_main_and_backup(main.address(), backup.address());
    for (limit, status) in [(4, "200 OK"), (3, "503")] {
        let proxy = start_proxy_server(create_failover_proxy().max_replay_bytes(limit));
        let mut downstream = connect_to(&proxy);
        downstream.send("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 4\r\n\r\nbo");
        run_pollers();
        downstream.send("dy");
        let mut first = main.respond("");
        first.expect_bytes("body");
        first.send(BUSY);
        let _second = (limit == 4).then(|| backup.respond(OK));
        assert_contains(downstream.read_head(), status);
    }
    backup.assert_no_connection();
}

#[test]
fn a_body_that_cannot_be_replayed_arrives_complete_in_one_attempt() {
    let (_runtime, backup) = (TestRuntime::new(1), MockServer::bind());
    let main = Server::new(async |mut request: Request| {
        let (mut body, mut received) = (request.body(), Vec::new());
        while let Some(chunk) = body.next().await.unwrap() {
            received.extend(chunk);
        }
        received.extend(
            body.trailers()
                .iter()
                .flat_map(|trailers| trailers.get_bytes("end").unwrap()),
        );
        (Status::SERVICE_UNAVAILABLE, received)
    });
    let main = main.start("127.0.0.1:0").unwrap();
    register_main_and_backup(main.address(), backup.address());
    let proxy = start_proxy_server(create_failover_proxy().max_replay_bytes(4));
    for chunks in [&["abc", "def", "ghi"][..], &["a"]] {
        let (sender, body) = Body::channel();
        let response = spawn_task(
            Client::new()
                .post(format!("http://{}", proxy.address()))
                .body(body),
        );
        chunks
            .iter()
            .for_each(|chunk| wait(sender.send(*chunk)).unwrap());
        let mut trailers = Headers::new();
        trailers.append("End", "!").unwrap();
        sender.finish_with(trailers);
        assert_eq!(
            wait(response.wait().unwrap().text()).unwrap(),
            chunks.concat() + "!"
        );
    }
    backup.assert_no_connection();
}

#[test]
fn the_last_error_response_is_returned_when_all_members_fail() {
    for backup_is_up in [true, false] {
        let (_runtime, main, backup) =
            (TestRuntime::new(1), MockServer::bind(), MockServer::bind());
        let refusing = RefusingAddress::bind();
        register_main_and_backup(
            main.address(),
            if backup_is_up {
                backup.address()
            } else {
                refusing.address()
            },
        );
        let proxy = start_proxy_server(create_failover_proxy());
        let mut downstream = connect_to(&proxy);
        downstream.send("POST / HTTP/1.1\r\nHost: a\r\n\r\n");
        let mut first = main.respond(BUSY);
        let _second = backup_is_up.then(|| backup.respond(BUSY));
        assert_contains(downstream.read_head(), "Retry-After: 7\r\n");
        downstream.expect_bytes("busy");
        first.assert_no_data();
    }
}

#[test]
fn a_caller_that_stalls_its_upload_ejects_no_member() {
    let (runtime, main, backup) = (
        TestRuntime::paused(1),
        MockServer::bind(),
        MockServer::bind(),
    );
    let members = [
        Member::new(main.address()),
        Member::new(backup.address()).backup(),
    ];
    let upstream = Upstream::builder("app").members(members).max_fails(1);
    upstream.register().unwrap();
    let proxy = start_proxy_server(ReverseProxy::new("http://app").unwrap());
    for _ in 0..2 {
        let mut downstream = connect_to(&proxy);
        downstream.send("PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: 4\r\n\r\nbo");
        let mut peer = main.respond("");
        peer.expect_bytes("bo");
        runtime.advance_seconds(30);
        assert_eq!(peer.read_remaining(), "");
        downstream.read_head();
    }
    backup.assert_no_connection();
}

#[test]
fn the_proxy_fails_over_a_streamed_body_when_a_member_is_down() {
    let (_runtime, backup) = (TestRuntime::new(1), MockServer::bind());
    let main = RefusingAddress::bind();
    register_main_and_backup(main.address(), backup.address());
    let proxy = start_proxy_server(ReverseProxy::new("http://app").unwrap());
    let mut downstream = connect_to(&proxy);
    downstream.send("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 4\r\n\r\nbo");
    backup.respond("").expect_bytes("bo");
}
