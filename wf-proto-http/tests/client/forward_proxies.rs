//! A client behind a forward proxy, and the forward proxy itself.

use std::io::BufRead;
use std::sync::Arc;

use wf_comm::{ClientSettings, Delivery, Phase, Running};
use wf_proto_http::{Client, ClientOptions, ForwardProxy, Proxies, Request, Server};
use wf_upstream::{Names, Upstream};

use crate::support::*;

/// Resolves every name to loopback, so that a request that bypasses its proxy stays local.
fn create_settings() -> ClientSettings {
    ClientSettings {
        names: Some(Arc::new(LoopbackResolver(0))),
        ..ClientSettings::default()
    }
}

fn create_proxied_client(proxies: Proxies, settings: ClientSettings) -> Client {
    let options = ClientOptions {
        proxies: Some(proxies),
        ..ClientOptions::default()
    };
    Client::with_options(options, settings)
}

fn parse_proxy_variables(variables: &[(&str, &str)]) -> Proxies {
    Proxies::from_vars(|name| {
        let entry = variables.iter().find(|(other, _)| *other == name);
        entry.map(|(_, value)| value.to_string())
    })
}

fn start_named_server(name: &'static str) -> Running {
    let server = Server::new(async move |_: Request| name);
    server.start("127.0.0.1:0").unwrap()
}

fn get_port(server: &Running) -> u16 {
    server.address().ip().unwrap().port()
}

fn start_forward_proxy(forbidden_port: u16) -> Running {
    let proxy =
        ForwardProxy::with_settings(move |_, to| to.port != forbidden_port, create_settings());
    let server = Server::new(async move |request| proxy.forward(request).await);
    server.start("127.0.0.1:0").unwrap()
}

#[test]
fn http_uses_absolute_form_with_separate_proxy_and_origin_credentials() {
    let (_runtime, proxy) = (TestRuntime::new(1), MockServer::bind());
    let proxies = Proxies::all(&format!("me:p%40ss@{}", proxy.address())).unwrap();
    assert!(!format!("{proxies:?}").contains("bWU6"));
    let response = spawn_task(
        create_proxied_client(proxies, create_settings()).get("http://a:b@Origin.test:81/x?y#z"),
    );
    let mut peer = proxy.accept();
    let head = peer.respond(OK);
    assert_contains(
        &head,
        "GET http://origin.test:81/x?y HTTP/1.1\r\nHost: origin.test:81\r\n",
    );
    assert_contains(&head, "\nProxy-Authorization: Basic bWU6cEBzcw==\r\n");
    assert_contains(&head, "\nAuthorization: Basic YTpi\r\n");
    let response = response.wait().unwrap();
    assert_eq!(
        response.timings().unwrap().address().ip(),
        Some(proxy.address())
    );
}

#[test]
fn https_goes_through_one_pooled_tunnel_for_each_origin() {
    let (_runtime, proxy, (tls, settings)) =
        (TestRuntime::new(1), MockServer::bind(), create_tls_config());
    let echo = async |request: Request| {
        let name = request.connection().tls().unwrap().server_name.as_deref();
        let received_values = [
            name,
            request.header("host"),
            request.header("proxy-authorization"),
        ];
        format!(
            "{} {}",
            request.target(),
            received_values.map(|text| text.unwrap_or("-")).join(" ")
        )
    };
    let origin = Server::new(echo).tls(tls).start("127.0.0.1:0").unwrap();
    let client = create_proxied_client(
        Proxies::all(&format!("me:pw@{}", proxy.address())).unwrap(),
        settings,
    );
    let fetch_through_tunnel = |url: &str, authority: &str| {
        let text = spawn_task(client.get(url).text());
        let mut peer = proxy.accept();
        assert_eq!(
            peer.respond("HTTP/1.1 100 \r\n\r\nHTTP/1.0 200 OK\r\nContent-Length: 9\r\n\r\n"),
            format!(
                "CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\n\
                 Proxy-Authorization: Basic bWU6cHc=\r\n\r\n"
            )
        );
        peer.relay_to(origin.address().ip().unwrap());
        text.wait()
    };
    assert_eq!(
        fetch_through_tunnel("https://a.test/1", "a.test:443").unwrap(),
        "/1 a.test a.test -"
    );
    assert_eq!(
        fetch_through_tunnel("https://a.test:8/2", "a.test:8").unwrap(),
        "/2 a.test a.test:8 -"
    );
    let reused_response = wait(client.get("https://a.test/3").text());
    assert_eq!(reused_response.unwrap(), "/3 a.test a.test -");
    let error = fetch_through_tunnel("https://c.test/", "c.test:443").unwrap_err();
    assert_eq!(get_comm_error(&error).phase, Phase::Tls);
    proxy.assert_no_connection();
}

#[test]
fn a_rejected_or_timed_out_connect_names_the_proxy_and_sends_nothing() {
    let (runtime, proxy, (_, settings)) = (
        TestRuntime::paused(1),
        MockServer::bind(),
        create_tls_config(),
    );
    let settings = ClientSettings {
        retries: 0,
        ..settings
    };
    let client = create_proxied_client(Proxies::all(&proxy.url("")).unwrap(), settings);
    for (raw_response, cause) in [
        (
            "HTTP/1.1 407 \r\nContent-Length: 2\r\n\r\nno",
            "CONNECT with 407",
        ),
        ("", "(`login_timeout`)"),
    ] {
        let response = spawn_task(client.post("https://a.test/").body("secret"));
        runtime.advance_seconds(1);
        let peer = proxy.respond(raw_response);
        runtime.advance_seconds(10);
        let error = response.wait().unwrap_err();
        assert_eq!(get_comm_error(&error).delivery, Delivery::NotSent);
        assert_contains(&error, &format!("a.test:443 via {}", proxy.address()));
        assert_contains(&error, cause);
        assert_eq!(peer.read_remaining(), "");
    }
}

#[test]
fn the_connect_handshake_is_timed_as_the_login_phase() {
    let (runtime, proxy, (tls, settings)) = (
        TestRuntime::paused(1),
        MockServer::bind(),
        create_tls_config(),
    );
    let origin = Server::new(async |_: Request| "").tls(tls);
    let origin = origin.start("127.0.0.1:0").unwrap();
    let client = create_proxied_client(Proxies::all(&proxy.url("")).unwrap(), settings);
    let response = spawn_task(client.get("https://a.test/"));
    let mut peer = proxy.respond("");
    runtime.advance_seconds(2);
    peer.send("HTTP/1.1 200 OK\r\n\r\n");
    peer.fill_buf().unwrap();
    runtime.advance_seconds(3);
    peer.relay_to(origin.address().ip().unwrap());
    let response = response.wait().unwrap();
    let seconds = |phase| response.timings().unwrap().of(phase).as_secs();
    assert_eq!(
        [Phase::Connect, Phase::Login, Phase::Tls].map(seconds),
        [0, 2, 3]
    );
}

#[test]
fn plaintext_from_the_proxy_is_never_read_as_the_origins_response() {
    let (_runtime, proxy, (_, settings)) =
        (TestRuntime::new(1), MockServer::bind(), create_tls_config());
    let client = create_proxied_client(Proxies::all(&proxy.url("")).unwrap(), settings);
    let response = spawn_task(client.get("https://a.test/"));
    let _peer = proxy.respond(format!("HTTP/1.1 200 OK\r\n\r\n{OK}"));
    assert_eq!(
        get_comm_error(&response.wait().unwrap_err()).phase,
        Phase::Tls
    );
}

#[test]
fn variables_are_read_as_curl_reads_them() {
    let (_runtime, origin) = (TestRuntime::new(1), start_named_server("direct"));
    let servers = [start_named_server("one"), start_named_server("two")];
    let [first, second] = [0, 1].map(|index| servers[index].address().to_string());
    let padded_url = format!(" HTTP://{first}/ ");
    for (variables, expected) in [
        (&[("http_proxy", &*first)][..], "one"),
        (
            &[("http_proxy", &padded_url), ("all_proxy", &second)],
            "one",
        ),
        (&[("HTTP_PROXY", &first), ("https_proxy", &first)], "direct"),
        (&[("http_proxy", ""), ("ALL_PROXY", &second)], "two"),
        (&[("all_proxy", &first), ("ALL_PROXY", &second)], "one"),
        (&[("http_proxy", &first), ("NO_PROXY", "*")], "direct"),
        (
            &[("http_proxy", &first), ("no_proxy", "x"), ("NO_PROXY", "*")],
            "one",
        ),
        (
            &[("http_proxy", &first), ("https_proxy", "socks5://x")],
            "one",
        ),
        (
            &[("all_proxy", "socks5://x"), ("no_proxy", "test")],
            "direct",
        ),
    ] {
        let fetch = create_proxied_client(parse_proxy_variables(variables), create_settings());
        let fetch = fetch.get(format!("http://a.test:{}", get_port(&origin)));
        assert_eq!(wait(fetch.text()).unwrap(), expected, "{variables:?}");
    }
    let client = create_proxied_client(
        parse_proxy_variables(&[("HTTPS_PROXY", "socks5://a:secret@x")]),
        create_settings(),
    );
    assert_eq!(
        wait(client.get("https://a.test")).unwrap_err().to_string(),
        "cannot use $HTTPS_PROXY: a proxy's scheme must be http, not \"socks5\""
    );
}

#[test]
fn exceptions_match_complete_labels_and_networks() {
    let (_runtime, origin, proxy) = (
        TestRuntime::new(1),
        start_named_server("direct"),
        start_named_server("proxy"),
    );
    let proxy_address = proxy.address().to_string();
    let fetch_server_name = |proxies, host| {
        let url = format!("http://{host}:{}", get_port(&origin));
        wait(
            create_proxied_client(proxies, create_settings())
                .get(url)
                .text(),
        )
        .unwrap()
    };
    for (exceptions, host, expected) in [
        ("a.test", "a.test", "direct"),
        ("x, A.Test", "www.a.test.", "direct"),
        ("x .a.test.", "a.test", "direct"),
        ("*.a.test", "www.a.test", "direct"),
        ("a.test", "nota.test", "proxy"),
        ("www.a.test,,.", "a.test", "proxy"),
        ("127.0.0.1", "127.0.0.1", "direct"),
        ("[::1],127.0.0.0/30", "127.0.0.1", "direct"),
        ("127.0.0.4/30,0.1", "127.0.0.1", "proxy"),
    ] {
        let proxies = Proxies::all(&proxy_address).unwrap().except(exceptions);
        assert_eq!(
            fetch_server_name(proxies, host),
            expected,
            "{exceptions} {host}"
        );
    }
    for host in ["127.0.0.1", "localhost", "app.localhost"] {
        let proxies = parse_proxy_variables(&[("http_proxy", &proxy_address)]);
        assert_eq!(fetch_server_name(proxies, host), "direct");
    }
}

#[test]
fn an_upstream_name_bypasses_the_proxy() {
    let (_runtime, member, proxy) = (
        TestRuntime::new(1),
        start_named_server("member"),
        start_named_server("proxy"),
    );
    let names = Names::new(LoopbackResolver(0));
    let upstream = Upstream::builder("ads").member(member.address().to_string());
    upstream.register_in(&names).unwrap();
    let settings = ClientSettings {
        names: Some(names.into()),
        ..ClientSettings::default()
    };
    let proxies = parse_proxy_variables(&[("http_proxy", &proxy.address().to_string())]);
    let client = create_proxied_client(proxies, settings);
    assert_eq!(wait(client.get("http://ads/").text()).unwrap(), "member");
    assert_eq!(wait(client.get("http://other/").text()).unwrap(), "proxy");
}

#[test]
fn the_forward_proxy_serves_absolute_urls_within_its_policy() {
    let (_runtime, origin, forbidden) =
        (TestRuntime::new(1), MockServer::bind(), MockServer::bind());
    let (proxy, refusing) = (
        start_forward_proxy(forbidden.address().port()),
        RefusingAddress::bind(),
    );
    let mut downstream = connect_to(&proxy);
    let url = origin.url("?q");
    downstream.send(format!(
        "GET {url} HTTP/1.1\r\nHost: x\r\nProxy-Authorization: y\r\n\r\n"
    ));
    let mut peer = origin.accept();
    let expected = format!(
        "GET /?q HTTP/1.1\r\nHost: {}\r\nVia: 1.1 wf\r\n\r\n",
        origin.address()
    );
    assert_eq!(peer.respond(OK), expected);
    let head = downstream.read_head();
    assert_contains(&head, "200 OK");
    assert_contains(&head, "\nVia: 1.1 wf\r\n");

    for (request_line, status) in [
        (format!("GET {}", forbidden.url("/")), "403"),
        (format!("CONNECT {}", forbidden.address()), "403"),
        (format!("CONNECT {}", refusing.address()), "502"),
        ("GET /".into(), "400"),
        ("GET ftp://a.test/".into(), "400"),
    ] {
        let mut downstream = connect_to(&proxy);
        downstream.send(format!("{request_line} HTTP/1.1\r\nHost: x\r\n\r\n"));
        assert_contains(downstream.read_head(), &format!("HTTP/1.1 {status}"));
    }
    forbidden.assert_no_connection();
}

#[test]
fn the_forward_proxy_tunnels_to_a_server_that_sends_first() {
    let (_runtime, origin, proxy) = (
        TestRuntime::new(1),
        MockServer::bind(),
        start_forward_proxy(0),
    );
    let (client, proxy_url) = (Client::new(), format!("http://{}", proxy.address()));
    for _ in 0..2 {
        let response = spawn_task(client.connect(&proxy_url, &origin.address().to_string()));
        let mut peer = origin.accept();
        peer.send("220 hello");
        let mut stream = response.wait().unwrap().upgrade().unwrap();
        assert_eq!(wait(stream.read()).unwrap().unwrap(), "220 hello");
        wait(stream.write("QUIT")).unwrap();
        drop(stream);
        assert_eq!(peer.read_remaining(), "QUIT");
    }
}

#[test]
fn the_client_reaches_a_tls_server_through_the_forward_proxy() {
    let (_runtime, proxy, (tls, settings)) = (
        TestRuntime::new(1),
        start_forward_proxy(0),
        create_tls_config(),
    );
    let echo = Server::new(async |mut request: Request| request.body());
    let origin = echo.tls(tls).start("127.0.0.1:0").unwrap();
    let client = create_proxied_client(
        Proxies::all(&proxy.address().to_string()).unwrap(),
        settings,
    );
    let sent: Vec<u8> = (0..3_000_000u32).map(|index| (index % 251) as u8).collect();
    let fetch = client.put(format!("https://b.test:{}", get_port(&origin)));
    assert!(wait(fetch.body(sent.clone()).bytes()).unwrap() == sent);
}

#[test]
fn an_upgrade_gets_its_own_tunnel_even_without_tls() {
    let (_runtime, proxy) = (TestRuntime::new(1), MockServer::bind());
    let proxies = Proxies::all(&format!("me:pw@{}", proxy.address())).unwrap();
    let client = create_proxied_client(proxies, create_settings());
    let plain = spawn_task(client.get("http://a.test/").text());
    let mut pooled = proxy.respond(OK);
    plain.wait().unwrap();

    let response = spawn_task(client.get("http://a.test/room").upgrade("chat"));
    let mut peer = proxy.accept();
    assert_eq!(
        peer.respond("HTTP/1.1 200 OK\r\n\r\n"),
        "CONNECT a.test:80 HTTP/1.1\r\nHost: a.test:80\r\nProxy-Authorization: Basic bWU6cHc=\r\n\r\n"
    );
    let head = peer.respond("HTTP/1.1 101 \r\nConnection: upgrade\r\nUpgrade: chat\r\n\r\nhi");
    assert!(head.starts_with("GET /room HTTP/1.1\r\nHost: a.test\r\n"));
    assert!(!head.contains("Proxy-"), "{head}");
    let mut stream = response.wait().unwrap().upgrade().unwrap();
    assert_eq!(wait(stream.read()).unwrap().unwrap(), "hi");
    pooled.assert_no_data();
}

#[test]
fn proxy_authorization_is_sent_with_connect_and_not_through_the_tunnel() {
    let (_runtime, proxy, (tls, settings)) =
        (TestRuntime::new(1), MockServer::bind(), create_tls_config());
    let echo = async |request: Request| format!("{:?}", request.header("proxy-authorization"));
    let origin = Server::new(echo).tls(tls).start("127.0.0.1:0").unwrap();
    let fetch = create_proxied_client(Proxies::all(&proxy.url("")).unwrap(), settings)
        .get("https://a.test/");
    let text = spawn_task(fetch.header("proxy-authorization", "Bearer t").text());
    let mut peer = proxy.accept();
    let head = peer.respond("HTTP/1.1 200 OK\r\n\r\n");
    assert_contains(head, "\nProxy-Authorization: Bearer t\r\n");
    peer.relay_to(origin.address().ip().unwrap());
    assert_eq!(text.wait().unwrap(), "None");
}

#[test]
fn proxy_credentials_are_removed_from_a_direct_request() {
    let (_runtime, proxy, origin) = (TestRuntime::new(1), MockServer::bind(), MockServer::bind());
    let proxies = Proxies::all(&proxy.url("")).unwrap().except("127.0.0.1");
    for client in [
        create_proxied_client(proxies, Default::default()),
        Client::new(),
    ] {
        let fetch = client.get(origin.url("/"));
        let _response = spawn_task(fetch.header("Proxy-Authorization", "secret"));
        assert!(!origin.accept().respond(OK).contains("secret"));
    }
}
