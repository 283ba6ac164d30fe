use wf_proto_http::HttpError::*;
use wf_proto_http::codec::Framing::*;
use wf_proto_http::codec::{ResponseDecoder, Step};
use wf_proto_http::{Limits, Method, ResponseHead};

use super::feed::{self, Decoded, Outcome};

fn decode(wire: impl AsRef<[u8]>, method: &Method) -> Outcome<Decoded<ResponseHead>> {
    feed::decode_response(wire.as_ref(), method, Limits::default())
}

#[test]
fn the_method_and_status_decide_whether_a_body_follows() {
    for (method, head, expected) in [
        (
            Method::GET,
            "1.1 200 OK\r\nContent-Length: 5",
            (Length(5), true, false),
        ),
        (
            Method::GET,
            "1.0 200 OK\r\nContent-Length: 5",
            (Length(5), false, false),
        ),
        (
            Method::GET,
            "1.1 200 OK\r\nTransfer-Encoding: chunked",
            (Chunked, true, false),
        ),
        (
            Method::GET,
            "1.1 200 OK\r\nConnection: keep-alive",
            (UntilClose, false, false),
        ),
        (
            Method::HEAD,
            "1.1 200 OK\r\nContent-Length: 5",
            (Empty, true, false),
        ),
        (Method::GET, "1.1 103 Early Hints", (Empty, true, false)),
        (
            Method::GET,
            "1.1 204 No Content\r\nContent-Length: 5",
            (Empty, false, false),
        ),
        (
            Method::GET,
            "1.1 204 No Content\r\nContent-Length: 0",
            (Empty, true, false),
        ),
        (
            Method::GET,
            "1.1 304 \r\nTransfer-Encoding: chunked",
            (Empty, true, false),
        ),
        (
            Method::GET,
            "1.1 101 Switching Protocols",
            (Empty, false, true),
        ),
        (
            Method::CONNECT,
            "1.1 200 OK\r\nContent-Length: x",
            (Empty, false, true),
        ),
        (
            Method::CONNECT,
            "1.1 407 No\r\nContent-Length: 2",
            (Length(2), true, false),
        ),
    ] {
        let decoded = decode(format!("HTTP/{head}\r\n\r\n"), &method)
            .unwrap()
            .unwrap();
        assert_eq!(
            (decoded.framing, decoded.keep_alive, decoded.upgrade),
            expected,
            "{method} {head:?}"
        );
    }
}

#[test]
fn the_reason_may_be_missing_or_any_text() {
    let mut decoder = ResponseDecoder::new(Limits::default());
    for rest in [&b""[..], b" ", b" Tr\xe8s\tbien"] {
        let wire = [b"HTTP/1.1 299", rest, b"\r\nA: \xe9\r\n\r\n"].concat();
        let Ok(Step::Done { value, .. }) = decoder.decode(&wire, &Method::GET) else {
            panic!("{} was not decoded", wire.escape_ascii());
        };
        assert_eq!(
            (value.status().as_u16(), value.reason()),
            (299, rest.trim_ascii())
        );
        assert_eq!(value.headers().get_bytes("a"), Some(&b"\xe9"[..]));
    }
}

#[test]
fn folds_become_spaces_before_values_are_read() {
    let wire = "HTTP/1.1 200 OK\r\nA: b\r\n\tc\r\n \r\nContent-Length:\r\n 5\r\n\r\n";
    let decoded = decode(wire, &Method::GET).unwrap().unwrap();
    assert_eq!(
        (decoded.head.headers.get("a"), decoded.framing),
        (Some("b   c"), Length(5))
    );
}

#[test]
fn a_malformed_response_is_rejected() {
    for (wire, error) in [
        ("S", InvalidVersion),
        (
            "HTTP/2.0 200 OK\r\n",
            UnsupportedVersion { major: 2, minor: 0 },
        ),
        ("HTTP/1.1 x\r\n", InvalidStatus),
        ("HTTP/1.1 20 \r\n", InvalidStatus),
        ("HTTP/1.1 2000\r\n", InvalidStatus),
        ("HTTP/1.1 099 \r\n", InvalidStatus),
        ("HTTP/1.1 200 \0\r\n", InvalidStatus),
        ("HTTP/1.1 200 OK\r\nA: \0\r\n", InvalidHeaderValue),
        (
            "HTTP/1.1 200 OK\nContent-Length: 1, 2\n\n",
            ConflictingContentLength,
        ),
        (
            "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked, gzip\r\n\r\n",
            UnsupportedTransferCoding,
        ),
    ] {
        assert_eq!(decode(wire, &Method::GET), Err(error), "{wire:?}");
    }
}

#[test]
fn a_nonconforming_head_is_normalized_and_prevents_reuse() {
    for (lines, expected_headers, expected_framing) in [
        (
            "A: b\nContent-Length: 1",
            r#"{"A": "b", "Content-Length": "1"}"#,
            Length(1),
        ),
        ("A : b\r\r\n\tc\rd", r#"{"A": "b c d"}"#, UntilClose),
        (" A: b\r\nC: d\r\nE F: g\r\n h", r#"{"C": "d"}"#, UntilClose),
        (
            "Content-Length: 1\r\nTransfer-Encoding: chunked",
            r#"{"Transfer-Encoding": "chunked"}"#,
            Chunked,
        ),
    ] {
        let wire = format!("HTTP/1.1 200 OK\r\n{lines}\r\n\r\n");
        let decoded = decode(format!("{wire}body"), &Method::GET)
            .unwrap()
            .unwrap();
        assert_eq!(format!("{:?}", decoded.head.headers), expected_headers);
        assert_eq!(
            (decoded.framing, decoded.keep_alive, decoded.used),
            (expected_framing, false, wire.len())
        );
    }
}

#[test]
fn a_nonconforming_head_has_the_same_limits() {
    let wire = b"HTTP/1.1 200 OK\nA: b\nC: d\n\n";
    let decode = |header_count, head_bytes| {
        let limits = Limits {
            header_count,
            head_bytes,
            ..Limits::default()
        };
        feed::decode_response(wire, &Method::GET, limits).map(|decoded| decoded.is_some())
    };
    assert_eq!(decode(2, 27), Ok(true));
    assert_eq!(decode(1, 27), Err(TooManyHeaders { limit: 1 }));
    assert_eq!(decode(2, 26), Err(HeadTooLarge { limit: 26 }));
}
