use wf_proto_http::HttpError::*;
use wf_proto_http::Limits;
use wf_proto_http::codec::{BodyDecoder, Framing};

use super::feed::{self, Body, Outcome};

fn decode(wire: &str, framing: Framing) -> Outcome<Body> {
    feed::decode_body(wire.as_bytes(), framing, Limits::default())
}

#[test]
fn a_body_consumes_only_its_own_bytes() {
    for (framing, wire, data, used) in [
        (Framing::Empty, "next", "", 0),
        (Framing::Length(2), "hinext", "hi", 2),
        (Framing::UntilClose, "all", "all", 3),
        (
            Framing::Chunked,
            "01\r\nh\r\nA\r\n0123456789\r\n0\r\n\r\nnext",
            "h0123456789",
            27,
        ),
        (
            Framing::Chunked,
            "1 ; a = b;c;d=\"\\\";\"\r\nh\r\n0;e\r\n\r\n",
            "h",
            31,
        ),
    ] {
        let body = decode(wire, framing).unwrap().unwrap();
        assert_eq!(
            (&body.data[..], body.used),
            (data.as_bytes(), used),
            "{wire:?}"
        );
    }
}

#[test]
fn trailers_arrive_without_framing_fields() {
    let wire = "0\r\nA: b\r\nContent-Length: 9\r\nHost: x\r\nC:d\r\n\r\nnext";
    let body = decode(wire, Framing::Chunked).unwrap().unwrap();
    assert_eq!(format!("{:?}", body.trailers), r#"{"A": "b", "C": "d"}"#);
    assert_eq!(&wire[body.used..], "next");
}

#[test]
fn malformed_chunks_are_rejected() {
    for (wire, error) in [
        ("\r\n", InvalidChunkSize),
        ("1X", InvalidChunkSize),
        ("0x1", InvalidChunkSize),
        (" 1", InvalidChunkSize),
        ("-1", InvalidChunkSize),
        ("10000000000000000", InvalidChunkSize),
        ("1\n", InvalidLineEnd),
        ("1\rx", InvalidLineEnd),
        ("1;a\n", InvalidLineEnd),
        ("1;a=\"\n", InvalidLineEnd),
        ("1;a=\"\r", InvalidChunkExtension),
        ("1 \r", InvalidChunkExtension),
        ("1;\r", InvalidChunkExtension),
        ("1;a=\r", InvalidChunkExtension),
        ("1\r\nab", InvalidChunkEnd),
        ("1\r\na\n", InvalidChunkEnd),
        ("0\r\n\n", InvalidLineEnd),
        ("0\r\nGET / HTTP/1.1\r\n", InvalidHeaderName),
        ("0\r\nA: b\r\n c\r\n", FoldedHeader),
    ] {
        assert_eq!(decode(wire, Framing::Chunked), Err(error), "{wire:?}");
    }
}

#[test]
fn every_proper_prefix_of_a_body_is_truncated() {
    for (framing, wire) in [
        (Framing::Length(3), "abc"),
        (Framing::Chunked, "1\r\na\r\n0\r\nA: b\r\n\r\n"),
    ] {
        for end in 0..wire.len() {
            assert_eq!(decode(&wire[..end], framing), Ok(None));
        }
        assert_eq!(
            BodyDecoder::new(framing, Limits::default()).finish(),
            Err(TruncatedBody)
        );
    }
}

#[test]
fn a_failed_body_stays_failed() {
    let mut decoder = BodyDecoder::new(Framing::Chunked, Limits::default());
    assert_eq!(decoder.decode(b"x"), Err(InvalidChunkSize));
    assert_eq!(decoder.decode(b"0\r\n\r\n"), Err(InvalidChunkSize));
    assert_eq!(decoder.finish(), Err(InvalidChunkSize));
}
