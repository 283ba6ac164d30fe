use wf_proto_http::HttpError::{self, *};
use wf_proto_http::codec::{Framing, RequestDecoder, Step};
use wf_proto_http::{Limits, RequestHead, Version};

use super::feed::{self, Decoded, Outcome};

fn decode(wire: impl AsRef<[u8]>) -> Outcome<Decoded<RequestHead>> {
    feed::decode_request(wire.as_ref(), Limits::default())
}

fn decode_with_headers(version: &str, lines: &str) -> Result<Decoded<RequestHead>, HttpError> {
    decode(format!(
        "POST / HTTP/{version}\r\nHost: a\r\n{lines}\r\n\r\n"
    ))
    .map(Option::unwrap)
}

#[test]
fn pipelined_requests_are_decoded_in_order() {
    let mut wire = &b"GET /a HTTP/1.1\r\nHost: a\r\n\r\n\r\nPURGE /b HTTP/1.0\r\n\r\nGE"[..];
    let mut decoder = RequestDecoder::new(Limits::default());
    let mut requests = Vec::new();
    while let Step::Done { value, used } = decoder.decode(wire).unwrap() {
        requests.push(format!(
            "{} {} {} {:?}",
            value.method(),
            value.target(),
            value.version(),
            value.headers()
        ));
        wire = &wire[used..];
    }
    assert_eq!(
        requests,
        [r#"GET /a HTTP/1.1 {"Host": "a"}"#, "PURGE /b HTTP/1.0 {}"]
    );
    assert_eq!(wire, b"GE");
}

#[test]
fn an_invalid_request_line_is_rejected_before_the_head_ends() {
    for (wire, error) in [
        (&b"\x16"[..], InvalidMethod),
        (b" GET", InvalidMethod),
        (b"GET\t", InvalidMethod),
        (b"\nGET", InvalidLineEnd),
        (b"GET  ", InvalidTarget),
        (b"GET /\0", InvalidTarget),
        (b"GET /\r", InvalidVersion),
        (b"GET /a b", InvalidVersion),
        (b"GET / http", InvalidVersion),
        (b"GET / HTTP/1.10", InvalidVersion),
        (b"GET / HTTP/1.1\n", InvalidLineEnd),
        (b"PRI * HTTP/2.0", UnsupportedVersion { major: 2, minor: 0 }),
    ] {
        assert_eq!(decode(wire), Err(error), "{}", wire.escape_ascii());
    }
}

#[test]
fn a_target_must_have_a_form_that_its_method_allows() {
    let line = |line: &[u8]| decode([line, b" HTTP/1.1\r\nHost: a\r\n\r\n"].concat());
    for valid in [
        "GET //a?b",
        "GET /caf\u{e9}",
        "GET HTTP://a:1?b",
        "OPTIONS *",
        "CONNECT [::1]:443",
    ] {
        let head = line(valid.as_bytes()).unwrap().unwrap().head;
        assert_eq!(format!("{} {}", head.method(), head.target()), valid);
    }
    let head = line(b"GET /\xe9?\xd6\xd0%").unwrap().unwrap().head;
    assert_eq!(head.target(), "/%E9?%D6%D0%");
    assert_eq!(head.target_bytes(), b"/\xe9?\xd6\xd0%");
    for invalid in [
        &b"GET *"[..],
        b"GET a",
        b"GET http:///",
        b"GET http://u:p@a/",
        b"CONNECT /",
        b"CONNECT a",
        b"CONNECT a:",
    ] {
        assert_eq!(
            line(invalid),
            Err(InvalidTarget),
            "{}",
            invalid.escape_ascii()
        );
    }
}

#[test]
fn a_malformed_header_line_is_rejected() {
    for (lines, error) in [
        ("A : b", InvalidHeaderName),
        (": b", InvalidHeaderName),
        ("A", InvalidHeaderName),
        ("\u{e9}: b", InvalidHeaderName),
        ("A: b\0", InvalidHeaderValue),
        ("A: b\x7f", InvalidHeaderValue),
        ("A: b\nB: c", InvalidLineEnd),
        ("A: b\rB: c", InvalidLineEnd),
        ("A: b\r\n c", FoldedHeader),
        ("\tA: b", FoldedHeader),
    ] {
        assert_eq!(decode_with_headers("1.1", lines), Err(error), "{lines:?}");
    }
}

#[test]
fn ambiguous_framing_is_rejected() {
    for (lines, error, status) in [
        (
            "Content-Length: 1\r\nTransfer-Encoding: chunked",
            LengthWithTransferEncoding,
            400,
        ),
        (
            "Transfer-Encoding: chunked\r\nContent-Length: 0",
            LengthWithTransferEncoding,
            400,
        ),
        (
            "Content-Length: 1\r\nContent-Length: 2",
            ConflictingContentLength,
            400,
        ),
        ("Content-Length: 1, 2", ConflictingContentLength, 400),
        ("Content-Length:", InvalidContentLength, 400),
        ("Content-Length: +1", InvalidContentLength, 400),
        ("Content-Length: 1 1", InvalidContentLength, 400),
        ("Content-Length: 1,", InvalidContentLength, 400),
        (
            "Content-Length: 18446744073709551616",
            InvalidContentLength,
            400,
        ),
        ("Transfer-Encoding:", InvalidTransferEncoding, 400),
        ("Transfer-Encoding: identity", InvalidTransferEncoding, 400),
        ("Transfer-Encoding: ,chunked", InvalidTransferEncoding, 400),
        (
            "Transfer-Encoding: chunked, gzip",
            InvalidTransferEncoding,
            400,
        ),
        (
            "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked",
            InvalidTransferEncoding,
            400,
        ),
        (
            "Transfer-Encoding: gzip, chunked",
            UnsupportedTransferCoding,
            501,
        ),
    ] {
        assert_eq!(decode_with_headers("1.1", lines), Err(error), "{lines:?}");
        assert_eq!(error.status(), status);
    }
    assert_eq!(
        decode_with_headers("1.0", "Transfer-Encoding: chunked"),
        Err(TransferEncodingInHttp10)
    );
}

#[test]
fn framing_is_read_in_any_case_and_spacing() {
    for (lines, framing) in [
        ("Content_Length: 5", Framing::Empty),
        ("CONTENT-LENGTH:\t007 ", Framing::Length(7)),
        (
            "content-length:7\r\nContent-Length: 7, 7",
            Framing::Length(7),
        ),
        (
            "Content-Length: 18446744073709551615",
            Framing::Length(u64::MAX),
        ),
        ("transfer-ENCODING:  Chunked\t", Framing::Chunked),
    ] {
        assert_eq!(
            decode_with_headers("1.1", lines).unwrap().framing,
            framing,
            "{lines:?}"
        );
    }
}

#[test]
fn http_11_needs_one_valid_host() {
    let host = |host| decode(format!("GET / HTTP/1.1\r\nHost: {host}\r\n\r\n")).err();
    for valid in [
        "",
        "a",
        "A.b-c:80 ",
        "my_service:1",
        "[::1]",
        "[2001:db8::1]:443",
        "a%20b",
    ] {
        assert_eq!(host(valid), None, "{valid}");
    }
    for invalid in [
        "a b", "a/b", "u@a", "a:b", "a:1:2", ":80", "[::1", "[x]", "[::1]x", "a%2", "\u{e9}",
    ] {
        assert_eq!(host(invalid), Some(InvalidHost), "{invalid}");
    }
    assert_eq!(decode_with_headers("1.1", "host: a"), Err(DuplicateHost));
    assert_eq!(decode("GET / HTTP/1.1\r\n\r\n"), Err(MissingHost));
}

#[test]
fn connection_flags_follow_the_version_and_token_lists() {
    for (version, lines, flags) in [
        ("1.1", "A: b", (true, false, false)),
        ("1.0", "A: b", (false, false, false)),
        ("1.0", "Connection: Keep-Alive", (true, false, false)),
        (
            "1.1",
            "Connection: keep-alive\r\nConnection: a, CLOSE",
            (false, false, false),
        ),
        ("1.1", "Connection: closed, upgrade", (true, false, false)),
        (
            "1.1",
            "Connection: a,Upgrade\r\nUpgrade: b",
            (true, true, false),
        ),
        (
            "1.0",
            "Connection: upgrade\r\nUpgrade: b",
            (false, false, false),
        ),
        (
            "1.1",
            "Expect: 100-Continue\r\nContent-Length: 1",
            (true, false, true),
        ),
        ("1.1", "Expect: 100-continue", (true, false, false)),
        (
            "1.0",
            "Expect: 100-continue\r\nContent-Length: 1",
            (false, false, false),
        ),
    ] {
        let decoded = decode_with_headers(version, lines).unwrap();
        assert_eq!(
            (
                decoded.keep_alive,
                decoded.upgrade,
                decoded.expects_continue
            ),
            flags,
            "{version} {lines:?}"
        );
    }
    assert_eq!(
        decode_with_headers("1.2", "A: b").unwrap().head.version(),
        Version::Http11
    );
}
