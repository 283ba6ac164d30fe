//! The bytes that the request builder sends.

use std::collections::BTreeMap;

use wf_comm::{ClientSettings, ErrorKind};
use wf_proto_http::{Client, ClientOptions};

use crate::support::*;

#[test]
fn queries_forms_and_json_are_encoded() {
    let (_runtime, server, client) = (TestRuntime::new(1), MockServer::bind(), Client::new());
    let mut peer = server.open_idle_connection(&client);
    let (post, fields) = (|| client.post(server.url("/p?a=1#x")), [("b c", "é&=\r\n")]);
    let explicit_type = post().json_body(&()).header("content-type", "a/b");
    for (fetch, head_part, body) in [
        (
            post().query(&fields).query(&[("n", 2)]),
            "POST /p?a=1&b+c=%C3%A9%26%3D%0D%0A&n=2 HTTP",
            "",
        ),
        (post().query(&[("n", None::<u8>)]), "POST /p?a=1 HTTP", ""),
        (
            post().form(&fields),
            "Content-Type: application/x-www-form-urlencoded\r\n",
            "b+c=%C3%A9%26%3D%0D%0A",
        ),
        (
            post().json_body(&BTreeMap::from([("a", [1])])),
            "Content-Type: application/json\r\n",
            r#"{"a":[1]}"#,
        ),
        (explicit_type, "content-type: a/b\r\n", "null"),
    ] {
        let response = spawn_task(fetch.json::<Vec<u8>>());
        let head = peer.read_head();
        assert_contains(&head, head_part);
        assert_contains(&head, &format!("Content-Length: {}\r\n", body.len()));
        assert!(head.to_lowercase().matches("content-type").count() < 2);
        peer.expect_bytes(body);
        peer.send(OK.replace("ok", "[]"));
        assert_eq!(response.wait().unwrap(), [0u8; 0]);
    }
}

#[test]
fn the_most_specific_credentials_are_sent_and_never_printed() {
    let (_runtime, server) = (TestRuntime::new(1), MockServer::bind());
    let mut options = ClientOptions::default();
    options.headers.append("Authorization", "client's").unwrap();
    let client = Client::with_options(options, ClientSettings::default());
    let mut peer = server.open_idle_connection(&client);
    let get_with_userinfo = |userinfo| client.get(format!("http://{userinfo}{}", server.address()));
    for (fetch, value) in [
        (get_with_userinfo("").header("Other", "header"), "client's"),
        (get_with_userinfo("a:secret@"), "Basic YTpzZWNyZXQ="),
        (get_with_userinfo(":secret@"), "Basic OnNlY3JldA=="),
        (
            get_with_userinfo("a:b@").basic_auth("c", "secret"),
            "Basic YzpzZWNyZXQ=",
        ),
        (
            get_with_userinfo("a:b@").bearer_auth("secret\n"),
            "Bearer secret",
        ),
    ] {
        assert!(!format!("{fetch:?}").contains("secret"));
        let response = spawn_task(fetch);
        let head = peer.respond(OK);
        assert_contains(&head, &format!("Authorization: {value}\r\n"));
        assert_contains(&head, &format!("Host: {}\r\n", server.address()));
        assert_contains(&head, "User-Agent: wf/");
        assert_eq!(head.matches("Authorization").count(), 1);
        assert!(!format!("{:?}", response.wait().unwrap()).contains("secret"));
    }
}

#[test]
fn user_text_never_becomes_a_header_line() {
    let (_runtime, server, client) = (TestRuntime::new(1), MockServer::bind(), Client::new());
    let get = || client.get(server.url("/"));
    for fetch in [
        get().header("A", "b\r\nC: d"),
        get().header("A: b\r\nC", "d"),
        get().bearer_auth("a\nb"),
        get().query(&"not pairs"),
        client.connect(server.url("/"), "a:1 HTTP/1.1\r\nB: c"),
        client.get("http://"),
        client.get("127.0.0.1:1/no/scheme"),
    ] {
        assert_eq!(wait(fetch).unwrap_err().kind(), ErrorKind::InvalidInput);
    }
    server.assert_no_connection();

    let fetch = client.get(server.url("/a\r\nB: c"));
    let _response = spawn_task(fetch.header("Content-Length", "5"));
    let head = server.accept().read_head();
    assert_contains(&head, "GET /a%0D%0AB:%20c HTTP/1.1\r\n");
    assert!(!head.contains("Content-Length"));
}

#[test]
fn an_ipv6_host_keeps_its_brackets() {
    let Ok(listener) = std::net::TcpListener::bind("[::1]:0") else {
        return;
    };
    let (_runtime, address) = (TestRuntime::new(1), listener.local_addr().unwrap());
    let _response = spawn_task(Client::new().get(format!("http://{address}")));
    let head = MockConnection::from(listener.accept().unwrap().0).read_head();
    assert_contains(head, &format!("Host: [::1]:{}\r\n", address.port()));
}
