//! Redirects, by RFC 9110, section 15.4.

use wf_comm::Result;
use wf_proto_http::{Body, Client, Request, Response, Server, Status};

use crate::support::*;

fn format_redirect(status: u16, location: &str) -> String {
    format!("HTTP/1.1 {status} \r\nLocation: {location}\r\nContent-Length: 0\r\n\r\n")
}

#[test]
fn every_form_of_location_is_resolved() {
    let (_runtime, server, client) = (TestRuntime::new(1), MockServer::bind(), Client::new());
    let mut peer = server.open_idle_connection(&client);
    for (location, target) in [
        ("next", "/a/b/next"),
        ("../up?x=1#part", "/a/up?x=1"),
        ("?only", "/a/b/c?only"),
        ("/é b", "/%C3%A9%20b"),
        (&format!("//{}", server.address()), "/"),
        (&server.url("/whole").to_uppercase(), "/WHOLE"),
    ] {
        let response = spawn_task(client.get(server.url("/a/b/c?q")));
        peer.respond(format_redirect(302, location));
        assert_contains(peer.respond(OK), &format!("GET {target} HTTP/1.1\r\n"));
        let response = response.wait().unwrap();
        assert_eq!(response.url().unwrap().path_and_query(), target);
    }
    // Bytes that are not UTF-8 are percent-encoded, not replaced.
    let _text = spawn_task(client.get(server.url("/")).text());
    peer.respond(b"HTTP/1.1 302 \r\nLocation: /caf\xe9\r\nContent-Length: 0\r\n\r\n");
    assert_contains(peer.respond(OK), "GET /caf%E9 ");
}

#[test]
fn the_status_decides_the_method_and_the_body() {
    let (_runtime, server, client) = (TestRuntime::new(1), MockServer::bind(), Client::new());
    let mut peer = server.open_idle_connection(&client);
    for (status, original_method, expected_method) in [
        (301, "POST", "GET"),
        (302, "POST", "GET"),
        (302, "PUT", "PUT"),
        (303, "PUT", "GET"),
        (307, "POST", "POST"),
        (308, "POST", "POST"),
    ] {
        let fetch = client.request(original_method.parse().unwrap(), server.url("/"));
        let text = spawn_task(fetch.header("Content-Type", "a/b").body("body").text());
        peer.read_head();
        peer.expect_bytes("body");
        peer.send(format_redirect(status, "/next"));
        let head = peer.read_head();
        assert_contains(&head, &format!("{expected_method} /next "));
        assert_eq!(
            head.contains("Content-"),
            original_method == expected_method,
            "{head}"
        );
        peer.expect_bytes(if original_method == expected_method {
            "body"
        } else {
            ""
        });
        peer.send(OK);
        assert_eq!(text.wait().unwrap(), "ok");
    }
}

#[test]
fn credentials_are_sent_only_to_their_origin() {
    let (_runtime, client) = (TestRuntime::new(1), Client::new());
    let (first, second) = (MockServer::bind(), MockServer::bind());
    let (mut first_peer, mut second_peer) = (
        first.open_idle_connection(&client),
        second.open_idle_connection(&client),
    );
    let url = format!("http://user:p%40ss@{}/", first.address());
    let text = spawn_task(client.get(url).header("Cookie", "secret").text());
    for location in ["/same".into(), first.url("/too"), second.url("/")] {
        let head = first_peer.respond(format_redirect(307, &location));
        assert_contains(&head, "Authorization: Basic dXNlcjpwQHNz\r\n");
        assert_contains(&head, "Cookie: secret\r\n");
    }
    for head in [
        second_peer.respond(format_redirect(307, &first.url("/back"))),
        first_peer.respond(OK),
    ] {
        assert!(!head.contains("Auth") && !head.contains("Cookie"), "{head}");
    }
    assert_eq!(text.wait().unwrap(), "ok");
}

#[test]
fn credentials_do_not_follow_from_https_to_http_on_the_same_port() {
    let (_runtime, (tls, settings)) = (TestRuntime::new(1), create_tls_config());
    let downgrade = async |request: Request| -> Result<_> {
        assert!(request.header("authorization").is_some());
        let location = format!("http://{}/", request.header("host").unwrap());
        Response::new(Status::FOUND, "").with_header("Location", location)
    };
    let secure = Server::new(downgrade)
        .tls(tls)
        .start("127.0.0.1:0")
        .unwrap();
    let secure_address = secure.address().ip().unwrap();

    // One port serves both: the first connection is relayed to the TLS server.
    let front = MockServer::bind();
    let url = format!("https://a.test:{}", front.address().port());
    let fetch = Client::with_settings(settings).get(url);
    let fetch = fetch.header("Authorization", "secret");
    let text = spawn_task(fetch.header("Cookie", "secret").text());
    front.accept().relay_to(secure_address);
    assert!(!front.accept().respond(OK).contains("secret"));
    assert_eq!(text.wait().unwrap(), "ok");
}

#[test]
fn an_unusable_redirect_is_returned_or_fails_with_its_cause() {
    let (_runtime, server, client) = (TestRuntime::new(1), MockServer::bind(), Client::new());
    let mut peer = server.open_idle_connection(&client);
    let get = || client.get(server.url("/"));
    for (fetch, raw_response) in [
        (get().redirects(0), format_redirect(302, "/")),
        (get(), format_redirect(300, "/")),
        (
            get(),
            format_redirect(302, "/").replace("Location", "Other"),
        ),
    ] {
        let response = spawn_task(fetch);
        peer.respond(raw_response);
        assert!(response.wait().unwrap().status.is_redirection());
    }
    for (location, hops, cause) in [
        ("/", 3, "more than 2 redirects"),
        ("file:///x", 1, "neither http nor https"),
        ("http://[", 1, "invalid URL"),
    ] {
        let response = spawn_task(get().redirects(2));
        for _ in 0..hops {
            peer.respond(format_redirect(302, location));
        }
        assert_contains(response.wait().unwrap_err(), cause);
    }
    let (_sender, stream) = Body::channel();
    let response = spawn_task(client.post(server.url("/")).body(stream));
    peer.respond(format_redirect(307, "/"));
    assert_eq!(response.wait().unwrap().status.as_u16(), 307);
}

#[test]
fn only_allowlisted_headers_follow_to_another_origin() {
    let (_runtime, first, second) = (TestRuntime::new(1), MockServer::bind(), MockServer::bind());
    let mut options = wf_proto_http::ClientOptions::default();
    options.headers.append("X-Default-Key", "secret").unwrap();
    let client = Client::with_options(options, Default::default());
    let mut fetch = client.put(first.url("/")).body("body");
    for name in ["X-Api-Key", "Referer", "Private-Token"] {
        fetch = fetch.header(name, "secret");
    }
    let allowed = ["Accept-Language", "Content-Type", "If-Match", "Range"];
    for name in allowed {
        fetch = fetch.header(name, "value");
    }
    let _response = spawn_task(fetch);
    let _peer = first.respond(format_redirect(307, &second.url("/")));
    let head = second.accept().read_head();
    assert!(!head.contains("secret"), "{head}");
    for name in allowed {
        assert_contains(&head, &format!("{name}: value\r\n"));
    }
    assert_contains(&head, "User-Agent: wf/");
}

#[test]
fn a_redirect_that_would_resend_a_body_in_clear_text_is_returned() {
    let (_runtime, plain, (tls, settings)) =
        (TestRuntime::new(1), MockServer::bind(), create_tls_config());
    let location = plain.url("/");
    let downgrade = async move |mut request: Request| -> Result<_> {
        request.bytes().await?;
        let status = Status::new(request.path()[1..].parse()?)?;
        Response::new(status, "").with_header("Location", &location)
    };
    let secure = Server::new(downgrade)
        .tls(tls)
        .start("127.0.0.1:0")
        .unwrap();
    let port = secure.address().ip().unwrap().port();
    let client = Client::with_settings(settings);
    let put = |status| {
        client
            .put(format!("https://a.test:{port}/{status}"))
            .body("secret")
    };
    for status in [301, 302, 307, 308] {
        assert_eq!(wait(put(status)).unwrap().status.as_u16(), status);
    }
    plain.assert_no_connection();
    let _response = spawn_task(put(303));
    assert_contains(plain.accept().read_head(), "GET / ");
}
