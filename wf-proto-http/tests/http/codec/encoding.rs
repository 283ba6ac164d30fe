use wf_proto_http::HttpError::*;
use wf_proto_http::codec::Framing::*;
use wf_proto_http::codec::*;
use wf_proto_http::{HttpError, Method, RequestHead, ResponseHead, Status, Version};

use super::messages::build_headers;

/// The lines of a head, joined by `|`.
fn join_lines(out: Vec<u8>) -> String {
    String::from_utf8(out)
        .unwrap()
        .strip_suffix("\r\n\r\n")
        .unwrap()
        .replace("\r\n", "|")
}

fn format_response(code: u16, lines: &str, options: ResponseOptions<'_>) -> (String, Framing) {
    let mut out = Vec::new();
    let head = ResponseHead {
        headers: build_headers(lines),
        ..ResponseHead::new(Status::new(code).unwrap())
    };
    let body = encode_response(&mut out, &head, &options);
    (join_lines(out), body)
}

fn format_request(
    method: Method,
    lines: &str,
    framing: Framing,
    host: &str,
) -> Result<String, HttpError> {
    let mut out = Vec::new();
    let mut head = RequestHead::new(method, "/")?;
    *head.headers_mut() = build_headers(lines);
    let result = encode_request(&mut out, &head, framing, Connection::Unstated, host);
    assert_eq!(result.is_err(), out.is_empty());
    result.map(|()| join_lines(out))
}

#[test]
fn a_response_never_contradicts_its_framing() {
    let conflicting = "Content-Length: 9|Transfer-Encoding: gzip|Connection: close";
    for (method, code, lines, framing, wire, body) in [
        (
            Method::GET,
            200,
            conflicting,
            Length(2),
            "200 OK|Content-Length: 2",
            Length(2),
        ),
        (
            Method::GET,
            299,
            conflicting,
            Empty,
            "299 |Content-Length: 0",
            Length(0),
        ),
        (
            Method::GET,
            200,
            conflicting,
            Chunked,
            "200 OK|Transfer-Encoding: chunked",
            Chunked,
        ),
        (
            Method::GET,
            200,
            "Connection: keep-alive",
            UntilClose,
            "200 OK|Connection: close",
            UntilClose,
        ),
        (
            Method::GET,
            100,
            conflicting,
            Length(2),
            "100 Continue",
            Empty,
        ),
        (
            Method::GET,
            204,
            conflicting,
            Chunked,
            "204 No Content",
            Empty,
        ),
        (
            Method::GET,
            304,
            conflicting,
            Empty,
            "304 Not Modified|Content-Length: 9",
            Empty,
        ),
        (
            Method::GET,
            304,
            "Content-Length: x",
            Length(0),
            "304 Not Modified",
            Empty,
        ),
        (
            Method::HEAD,
            200,
            conflicting,
            Length(0),
            "200 OK|Content-Length: 9",
            Empty,
        ),
        (
            Method::HEAD,
            200,
            conflicting,
            Length(2),
            "200 OK|Content-Length: 2",
            Empty,
        ),
        (Method::HEAD, 200, "", Empty, "200 OK", Empty),
        (
            Method::CONNECT,
            200,
            conflicting,
            Length(2),
            "200 OK",
            Empty,
        ),
    ] {
        let decoded = format_response(code, lines, ResponseOptions::new(&method, framing));
        assert_eq!(decoded, (format!("HTTP/1.1 {wire}"), body));
    }
}

#[test]
fn http_10_gets_no_chunks() {
    let mut out = Vec::new();
    let mut head = RequestHead::new(Method::PUT, "/").unwrap();
    head.set_version(Version::Http10);
    assert_eq!(
        encode_request(&mut out, &head, Chunked, Connection::Close, "a"),
        Err(TransferEncodingInHttp10)
    );
    let head = ResponseHead {
        version: Version::Http10,
        ..ResponseHead::new(Status::OK)
    };
    assert_eq!(
        encode_response(
            &mut out,
            &head,
            &ResponseOptions::new(&Method::GET, Chunked)
        ),
        UntilClose
    );
    assert_eq!(join_lines(out), "HTTP/1.0 200 OK|Connection: close");
}

#[test]
fn other_connection_options_are_preserved() {
    let options = ResponseOptions {
        connection: Connection::KeepAlive,
        ..ResponseOptions::new(&Method::GET, Empty)
    };
    let (wire, _) = format_response(
        101,
        "Connection: close, Upgrade, content-length|Upgrade: a",
        options,
    );
    assert_eq!(
        wire,
        "HTTP/1.1 101 Switching Protocols|Upgrade: a|Connection: keep-alive, Upgrade"
    );
}

#[test]
fn headers_override_the_defaults() {
    let options = ResponseOptions {
        date: Some(DefaultValue::from_static("now")),
        content_type: Some(DefaultValue::from_static("a/b")),
        ..ResponseOptions::new(&Method::GET, Length(1))
    };
    assert_eq!(
        format_response(200, "", options).0,
        "HTTP/1.1 200 OK|Date: now|Content-Type: a/b|Content-Length: 1"
    );
    assert_eq!(
        format_response(200, "date: x|content-type: y", options).0,
        "HTTP/1.1 200 OK|date: x|content-type: y|Content-Length: 1"
    );
    assert_eq!(
        format_response(204, "", options).0,
        "HTTP/1.1 204 No Content|Date: now"
    );
    assert_eq!(DefaultValue::new(b"a\r\nb: c"), Err(InvalidHeaderValue));
}

#[test]
fn a_request_has_one_valid_host_and_its_own_framing() {
    assert_eq!(
        format_request(Method::GET, "Content-Length: 9", Empty, "[::1]:8").unwrap(),
        "GET / HTTP/1.1|Host: [::1]:8"
    );
    assert_eq!(
        format_request(Method::POST, "host: b", Empty, "a").unwrap(),
        "POST / HTTP/1.1|host: b|Content-Length: 0"
    );
    assert_eq!(
        format_request(Method::GET, "", Empty, "a\r\nb: c"),
        Err(InvalidHost)
    );
    assert_eq!(
        format_request(Method::GET, "Host: a|Host: b", Empty, "a"),
        Err(DuplicateHost)
    );
    assert_eq!(
        format_request(Method::PUT, "", UntilClose, "a"),
        Err(UnframedRequest)
    );
}

#[test]
fn trailers_carry_no_framing() {
    let mut out = Vec::new();
    encode_last_chunk(&mut out, &build_headers("A: b|Content-Length: 1|C: d"));
    assert_eq!(join_lines(out), "0|A: b|C: d");
}
