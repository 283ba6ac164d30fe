//! The targets and client headers that the proxies forward.

use std::io::BufRead;

use wf_proto_http::{ForwardProxy, Request, ReverseProxy, Server};

use crate::support::*;

const CLIENT_HEADERS: &str = "X-Real-IP: 1.1.1.1\r\nForwarded: for=1.1.1.1\r\n\
    X-Forwarded-Host: other\r\nx-forwarded-prefix: /other\r\nTrue-Client-IP: 1.1.1.1\r\n\
    X-Original-URL: /admin\r\nX-Forwarded-Proto: https\r\n";
const UNSAFE_HEADERS: &str = "X_Forwarded_For: 1.1.1.1\r\nx.real_ip: 1.1.1.1\r\n\
    Proxy: http://other\r\nTransfer_Encoding: chunked\r\n";

/// Returns the head that the origin receives for a request with spoofed headers.
fn forward_spoofed_request(configure: impl FnOnce(ReverseProxy) -> ReverseProxy) -> String {
    let (_runtime, origin) = (TestRuntime::new(1), MockServer::bind());
    let proxy = start_proxy_server(configure(ReverseProxy::new(origin.url("")).unwrap()));
    let mut client = connect_to(&proxy);
    client.send(format!(
        "GET / HTTP/1.1\r\nHost: a\r\napi_key: 1\r\n{UNSAFE_HEADERS}{CLIENT_HEADERS}\
         X-Forwarded-For: a, b\r\nx-forwarded-for: c\r\n\r\n"
    ));
    origin.accept().read_head()
}

fn read_request_line(peer: &mut MockConnection) -> String {
    let mut line = Vec::new();
    peer.read_until(b'\r', &mut line).unwrap();
    line.trim_ascii().escape_ascii().to_string()
}

#[test]
fn an_untrusted_client_cannot_spoof_forwarding_headers() {
    assert_eq!(
        forward_spoofed_request(|proxy| proxy),
        "GET / HTTP/1.1\r\nHost: a\r\napi_key: 1\r\n\
         X-Forwarded-For: 127.0.0.1\r\nX-Forwarded-Proto: http\r\n\r\n"
    );
}

#[test]
fn only_trusted_proxies_may_send_forwarding_headers() {
    let forward_trusting =
        |peers: [&str; 2]| forward_spoofed_request(|proxy| proxy.trusted_proxies(peers).unwrap());
    for peers in [["::1", "127.0.0.1"], ["unix", " 127.0.0.0/8"]] {
        assert_eq!(
            forward_trusting(peers),
            format!(
                "GET / HTTP/1.1\r\nHost: a\r\napi_key: 1\r\n{CLIENT_HEADERS}\
                 X-Forwarded-For: a, b, c, 127.0.0.1\r\n\r\n"
            )
        );
    }
    assert!(!forward_trusting(["unix", "127.0.1.0/24"]).contains("1.1.1.1"));
    let error = "10.0.0.0/33"
        .parse::<wf_proto_http::TrustedProxy>()
        .unwrap_err();
    assert_contains(error, "\"10.0.0.0/33\"");
}

#[test]
fn headers_that_the_program_adds_are_kept_and_their_aliases_removed() {
    let (_runtime, origin) = (TestRuntime::new(1), MockServer::bind());
    let proxy = ReverseProxy::new(origin.url("")).unwrap();
    let proxy = proxy.rewrite(|head, _| Ok(head.headers_mut().insert("X-Role", "guest")?));
    let server = Server::new(async move |request: Request| {
        let request = request.with_header("X-Forwarded-User", "al")?;
        proxy.forward(request.with_header("X-Id", "7")?).await
    });
    let server = server.start("127.0.0.1:0").unwrap();
    let mut client = connect_to(&server);
    client.send(
        "GET / HTTP/1.1\r\nHost: a\r\nX-Forwarded-User: root\r\nX_Id: 0\r\nx_role: admin\r\n\r\n",
    );
    assert_eq!(
        origin.accept().read_head(),
        "GET / HTTP/1.1\r\nHost: a\r\nX-Forwarded-User: al\r\nX-Id: 7\r\n\
         X-Forwarded-For: 127.0.0.1\r\nX-Forwarded-Proto: http\r\nX-Role: guest\r\n\r\n"
    );
}

#[cfg(feature = "http")]
#[test]
fn a_conversion_through_the_http_crate_does_not_make_headers_trusted() {
    let (_runtime, origin) = (TestRuntime::new(1), MockServer::bind());
    let proxy = ReverseProxy::new(origin.url("")).unwrap();
    let server = Server::new(async move |request: Request| {
        let converted: http::Request<wf_proto_http::Body> = request.try_into()?;
        proxy.forward(converted.try_into()?).await
    });
    let server = server.start("127.0.0.1:0").unwrap();
    let mut client = connect_to(&server);
    client.send(format!("GET / HTTP/1.1\r\nHost: a\r\n{CLIENT_HEADERS}\r\n"));
    assert_eq!(
        origin.accept().read_head(),
        "GET / HTTP/1.1\r\nhost: a\r\nX-Forwarded-For: 127.0.0.1\r\nX-Forwarded-Proto: http\r\n\r\n"
    );
}

#[test]
fn a_target_cannot_escape_the_prefix_that_rewrite_adds() {
    let (_runtime, origin) = (TestRuntime::new(1), MockServer::bind());
    let proxy = ReverseProxy::new(origin.url("")).unwrap();
    let proxy = proxy.rewrite(|head, _| Ok(head.set_target(&format!("/v1{}", head.target()))?));
    let proxy = start_proxy_server(proxy);
    for target in [
        "/../admin",
        "/%2e%2e/admin",
        "/.%2E%2fadmin",
        "/..\\admin",
        "/..;/admin",
        "/a/..?b",
        "/..%00/admin",
        "http://a/../admin",
    ] {
        let mut client = connect_to(&proxy);
        client.send(format!("GET {target} HTTP/1.1\r\nHost: a\r\n\r\n"));
        origin.assert_no_connection();
        assert_contains(client.read_head(), "HTTP/1.1 400");
    }
}

#[test]
fn a_reverse_proxy_forwards_a_target_that_is_not_utf8() {
    let (_runtime, origin) = (TestRuntime::new(1), MockServer::bind());
    let proxy = start_proxy_server(ReverseProxy::new(origin.url("")).unwrap());
    let mut client = connect_to(&proxy);
    client.send(b"GET /\xD6?q=\xD6\xD0 HTTP/1.1\r\nHost: a\r\n\r\n");
    assert_eq!(
        read_request_line(&mut origin.accept()),
        r"GET /\xd6?q=\xd6\xd0 HTTP/1.1"
    );
}

#[test]
fn a_forward_proxy_does_not_reencode_the_target() {
    let (_runtime, origin) = (TestRuntime::new(1), MockServer::bind());
    let proxy = ForwardProxy::new(|_, _| true);
    let proxy = Server::new(async move |request| proxy.forward(request).await);
    let proxy = proxy.start("127.0.0.1:0").unwrap();
    let mut connections = Vec::new();
    for (target, expected) in [
        (&b"/?a[]=1&b={}^|%"[..], "/?a[]=1&b={}^|%"),
        (b"//a/../%7e[%zz]", "//a/../%7e[%zz]"),
        (b"?q=\xD6\xD0#fragment", r"/?q=\xd6\xd0"),
    ] {
        let mut client = connect_to(&proxy);
        let start = format!("GET {}", origin.url(""));
        client.send([start.as_bytes(), target, b" HTTP/1.1\r\nHost: a\r\n\r\n"].concat());
        let mut peer = origin.accept();
        assert_eq!(
            read_request_line(&mut peer),
            format!("GET {expected} HTTP/1.1")
        );
        connections.push((client, peer));
    }
}
