//! Everything decoded through `feed` is also checked at several split points.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use wf_proto_http::codec::*;
use wf_proto_http::{Headers, Limits, Method, RequestHead, ResponseHead, Status};

use super::feed;

fn any_headers() -> impl Strategy<Value = Headers> {
    let value = prop_oneof![Just(b'\t'), 0x20..0x7f_u8, 0x80..=0xff_u8];
    vec(("x[-a-zA-Z0-9_.!~]{0,40}", vec(value, 0..300)), 0..6).prop_map(|lines| {
        let mut headers = Headers::new();
        for (name, value) in lines {
            headers.append(&name, value).unwrap();
        }
        headers
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, failure_persistence: None, ..Default::default() })]

    #[test]
    fn requests_round_trip(method in "GET|POST|[a-z-]{1,30}", target in "/[!-~é]{0,80}", headers in any_headers(), length: u64) {
        let mut head = RequestHead::new(method.parse()?, &target)?;
        *head.headers_mut() = headers;
        let mut wire = Vec::new();
        encode_request(&mut wire, &head, Framing::Length(length), Connection::Close, "a")?;
        let mut decoded = feed::decode_request(&wire, Limits::default())?.unwrap();
        prop_assert_eq!((decoded.framing, decoded.keep_alive, decoded.used), (Framing::Length(length), false, wire.len()));
        for added in ["host", "connection", "content-length"] {
            prop_assert!(decoded.head.headers_mut().remove(added));
        }
        prop_assert_eq!(decoded.head, head);
    }

    #[test]
    fn responses_round_trip(code in 100..1000_u16, headers in any_headers()) {
        let head = ResponseHead { headers, ..ResponseHead::new(Status::new(code)?) };
        let mut wire = Vec::new();
        let framing = encode_response(&mut wire, &head, &ResponseOptions::new(&Method::GET, Framing::Chunked));
        let mut decoded = feed::decode_response(&wire, &Method::GET, Limits::default())?.unwrap();
        decoded.head.headers.remove_hop_by_hop();
        prop_assert_eq!((decoded.head, decoded.framing, decoded.used), (head, framing, wire.len()));
    }

    #[test]
    fn chunks_round_trip(chunks in vec(vec(any::<u8>(), 1..300), 0..5), trailers in any_headers()) {
        let mut wire = Vec::new();
        for chunk in &chunks {
            encode_chunk_header(&mut wire, chunk.len());
            wire.extend_from_slice(chunk);
            encode_chunk_end(&mut wire);
        }
        encode_last_chunk(&mut wire, &trailers);
        let expected = feed::Body { data: chunks.concat(), trailers, used: wire.len() };
        prop_assert_eq!(feed::decode_body(&wire, Framing::Chunked, Limits::default())?, Some(expected));
    }

    #[test]
    fn split_point_never_changes_the_result_of_corrupted_input(
        mutations in vec((any::<Index>(), select(&b"\r\n\t :;,0a\0\xff"[..])), 0..3),
        limit in 0..150_u32,
    ) {
        let limits = Limits { head_bytes: limit, trailer_bytes: limit, chunk_line_bytes: limit, header_count: 3 };
        let mutate = |wire: &str| {
            let mut wire = wire.as_bytes().to_vec();
            for (index, byte) in &mutations {
                *index.get_mut(&mut wire) = *byte;
            }
            wire
        };
        let request = feed::decode_request(&mutate("\r\nPUT /a HTTP/1.1\r\nHost: a\r\nContent-Length: 10\r\n\r\n"), limits);
        let response = feed::decode_response(&mutate("HTTP/1.1 200 OK\r\nA: b\r\n c\r\nContent-Length: 10\r\n\r\n"), &Method::GET, limits);
        let chunks = mutate("2;a=\"b\"\r\nhi\r\n0\r\nA: b\r\n\r\n");
        let lenient = feed::decode_response_body(&chunks, Framing::Chunked, limits);
        if let strict @ Ok(Some(_)) = feed::decode_body(&chunks, Framing::Chunked, limits) {
            prop_assert_eq!(lenient, strict);
        }
        prop_assert!(request.ok().flatten().is_none_or(|decoded| decoded.used <= limit as usize));
        prop_assert!(response.ok().flatten().is_none_or(|decoded| decoded.used <= limit as usize));
    }
}
