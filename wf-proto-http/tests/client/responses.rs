//! Reading a response as text, and the errors that reading returns.

use wf_comm::{ErrorKind, Result};
use wf_proto_http::{Client, ClientError, IntoResponse, Method, Request, Server, Status};

use crate::support::*;

fn fetch_text(content_type: &str, body: &[u8]) -> Result<String> {
    let server = MockServer::bind();
    let text = spawn_task(Client::new().get(server.url("/")).text());
    let head = format!("HTTP/1.1 200 OK\r\nContent-Type: {content_type}\r\n\r\n");
    drop(server.respond([head.as_bytes(), body].concat()));
    text.wait()
}

#[test]
fn text_is_decoded_by_its_declared_charset() {
    let _runtime = TestRuntime::new(1);
    for (content_type, body, expected) in [
        ("text/plain; charset=GBK", &b"\xD1\xA7"[..], "学"),
        ("text/plain;CHARSET=\"iso-8859-1\"", b"caf\xE9", "café"),
        ("text/html; a=b; charset=Shift_JIS ;", b"\x8Aw", "学"),
        ("text/plain; charset=utf-16", b"\xFE\xFF\0a", "a"),
        ("text/plain; charset=utf8", b"\xEF\xBB\xBFa", "a"),
        ("text/plain; charset=", b"\xD1\xA7", "ѧ"),
        ("text/plain; charset=none", b"ascii", "ascii"),
        ("text/plain", b"\xD1\xA7", "ѧ"),
    ] {
        assert_eq!(fetch_text(content_type, body).unwrap(), expected);
        let request = Request::new(Method::POST, "/").unwrap().with_body(body);
        let mut request = request.with_header("Content-Type", content_type).unwrap();
        assert_eq!(wait(request.text()).unwrap(), expected);
    }
    for (content_type, body, expected) in [
        ("text/plain", &b"caf\xE9"[..], "UTF-8"),
        ("text/plain; charset=gbk", b"\xD1", "GBK"),
        ("text/plain; charset=cp437", b"\xD1\xA7", "cp437"),
    ] {
        assert_contains(fetch_text(content_type, body).unwrap_err(), expected);
    }
}

#[test]
fn a_response_error_names_the_request_and_becomes_a_502() {
    let (_runtime, server, client) = (TestRuntime::new(1), MockServer::bind(), Client::new());
    let address = server.address();
    let post = || {
        client.post(format!(
            "http://secret:secret@{address}/a?key=secret#secret"
        ))
    };
    let assert_error = |error: wf_comm::Error, status: &str| {
        assert_contains(&error, &format!("POST http://{address}/a (peer {address})"));
        assert_contains(&error, status);
        assert!(!error.to_string().contains("secret"), "{error}");
        assert_eq!(error.into_response().status, Status::BAD_GATEWAY);
    };
    let text = spawn_task(post().text());
    drop(server.respond("HTTP/1.1 404 Not Found\r\n\r\n"));
    let error = text.wait().unwrap_err();
    assert!(matches!(
        error.find(),
        Some(ClientError::Status(Status::NOT_FOUND))
    ));
    assert_error(error, "404 Not Found");

    for (response, expected) in [
        (&b"HTTP/1.1 200 OK\r\n\r\n\xff"[..], "UTF-8"),
        (
            b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\nplain text",
            "gzip",
        ),
        (
            b"HTTP/1.1 200 OK\r\nContent-Length: 99999999999\r\n\r\n",
            "max_body_bytes",
        ),
        (
            b"HTTP/1.1 302 Found\r\nLocation: ftp://a.test/\r\n\r\n",
            "ftp",
        ),
    ] {
        let text = spawn_task(post().text());
        drop(server.respond(response));
        assert_error(text.wait().unwrap_err(), expected);
    }
    let events = spawn_task(post().events());
    drop(server.respond("HTTP/1.1 200 OK\r\n\r\n"));
    assert_error(events.wait().unwrap_err(), "text/event-stream");
    #[cfg(feature = "json")]
    {
        let number = spawn_task(post().json::<u8>());
        drop(server.respond("HTTP/1.1 200 OK\r\n\r\n<html>"));
        assert_error(number.wait().unwrap_err(), "line 1");
    }
}

#[test]
fn debug_output_omits_the_secrets_of_the_request() {
    let (_runtime, server) = (TestRuntime::new(1), MockServer::bind());
    let fetch = Client::new().get(format!("http://secret@{}/?secret", server.address()));
    let fetch = fetch.header("X-Api-Key", "secret");
    assert!(!format!("{fetch:?}").contains("secret"), "{fetch:?}");
    let response = spawn_task(fetch);
    let _peer = server.respond(OK);
    assert!(!format!("{:?}", response.wait().unwrap()).contains("secret"));
}

#[test]
fn a_tls_body_that_ends_without_close_notify_is_an_error_that_names_it() {
    let (_runtime, relay, (tls, settings)) =
        (TestRuntime::new(1), MockServer::bind(), create_tls_config());
    // A streamed response has no length in HTTP/1.0, which only `rewrite` can request.
    let handler = async |_: Request| {
        let (sender, body) = wf_proto_http::Body::channel();
        sender.send("partial").await?;
        wf_poller::spawn(async move { sender.closed().await }).detach();
        Result::<_>::Ok(body)
    };
    let origin = Server::new(handler).tls(tls).start("127.0.0.1:0").unwrap();
    let proxy = wf_proto_http::ReverseProxy::with_settings(
        format!("https://a.test:{}", relay.address().port()),
        settings,
    );
    let proxy = proxy.unwrap().rewrite(|head, _| {
        head.set_version(wf_proto_http::Version::Http10);
        Ok(())
    });
    let request = Request::new(Method::GET, "/").unwrap();
    let response = spawn_task(async move { proxy.forward(request).await });
    let peer = relay.accept();
    let socket = peer.stream().try_clone().unwrap();
    peer.relay_to(origin.address().ip().unwrap());
    let mut body = response.wait().unwrap().body;
    assert_eq!(wait(body.next()).unwrap().unwrap(), "partial");
    socket.shutdown(std::net::Shutdown::Write).unwrap();
    let error = wait(body.next()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Io);
    assert_contains(error, "close_notify");
}

#[test]
fn a_decoding_error_in_a_streamed_body_names_the_request_once() {
    let (_runtime, server, client) = (TestRuntime::new(1), MockServer::bind(), Client::new());
    let expected = format!("GET {} (peer {})", server.url("/a"), server.address());
    for coding in ["gzip", "compress"] {
        let raw_response =
            format!("HTTP/1.1 200 OK\r\nContent-Encoding: {coding}\r\n\r\nplain text");
        let fetch_response = || {
            let response = spawn_task(client.get(server.url("/a")));
            drop(server.respond(&raw_response));
            response.wait().unwrap()
        };
        for error in [
            wait(fetch_response().body.next()).unwrap_err(),
            wait(fetch_response().text()).unwrap_err(),
        ] {
            assert_contains(&error, coding);
            assert_eq!(error.to_string().matches(&expected).count(), 1, "{error}");
        }
    }
}
