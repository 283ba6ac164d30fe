//! Fuzzes the chunked body decoder: split-point independence, agreement with httparse, and an
//! encode/decode round trip.

#![no_main]

#[allow(dead_code, reason = "each target uses one decoder")]
#[path = "../../wf-proto-http/tests/http/codec/feed.rs"]
mod feed;

use wf_proto_http::Limits;
use wf_proto_http::codec::{Framing, encode_chunk_end, encode_chunk_header, encode_last_chunk};

libfuzzer_sys::fuzz_target!(|wire: &[u8]| wf_fuzz::run_with_linear_memory(wire, 32, || {
    check_input(wire)
}));

fn check_input(wire: &[u8]) {
    let low_limits = Limits {
        chunk_line_bytes: 40,
        trailer_bytes: 20,
        header_count: 2,
        ..Limits::default()
    };
    let low_limit_result = feed::decode_body(wire, Framing::Chunked, low_limits);
    let decoded = feed::decode_body(wire, Framing::Chunked, Limits::default());
    assert!(!matches!(low_limit_result, Ok(Some(_))) || low_limit_result == decoded);
    let Ok(Some(wf_message)) = decoded else {
        return;
    };

    let (mut rest, mut out) = (wire, Vec::new());
    loop {
        // httparse accepts at most 16 digits, including leading zeros.
        while let [b'0', next, ..] = rest
            && next.is_ascii_hexdigit()
        {
            rest = &rest[1..];
        }
        let (line, size) = httparse::parse_chunk_size(rest).unwrap().unwrap();
        let size = size as usize;
        rest = &rest[line..];
        if size == 0 {
            break;
        }
        encode_chunk_header(&mut out, size);
        out.extend_from_slice(&rest[..size]);
        encode_chunk_end(&mut out);
        rest = rest[size..].strip_prefix(b"\r\n").unwrap();
    }
    let (trailers, _) = httparse::parse_headers(rest, &mut [httparse::EMPTY_HEADER; 256])
        .unwrap()
        .unwrap();
    assert_eq!(wf_message.used, wire.len() - rest.len() + trailers);

    encode_last_chunk(&mut out, &wf_message.trailers);
    let round_tripped = feed::decode_body(&out, Framing::Chunked, Limits::default());
    assert_eq!(
        round_tripped,
        Ok(Some(feed::Body {
            used: out.len(),
            ..wf_message
        }))
    );
}
