//! Fuzzes the response head decoder: split-point independence, agreement with httparse, and an
//! encode/decode round trip.

#![no_main]

#[allow(dead_code, reason = "each target uses one decoder")]
#[path = "../../wf-proto-http/tests/http/codec/feed.rs"]
mod feed;

use wf_proto_http::codec::{ResponseOptions, encode_response};
use wf_proto_http::{Limits, Method, Version};

libfuzzer_sys::fuzz_target!(|wire: &[u8]| wf_fuzz::run_with_linear_memory(wire, 64, || {
    check_input(wire)
}));

fn check_input(wire: &[u8]) {
    let method = &[Method::GET, Method::HEAD, Method::CONNECT][wire.len() % 3];
    let Ok(Some(mut wf_message)) = feed::decode_response(wire, method, Limits::default()) else {
        return;
    };

    let mut storage = [httparse::EMPTY_HEADER; 256];
    let mut peer_message = httparse::Response::new(&mut storage);
    match httparse::ParserConfig::default()
        .allow_obsolete_multiline_headers_in_responses(true)
        .parse_response(&mut peer_message, wire)
    {
        // httparse rejects versions HTTP/1.2 to HTTP/1.9.
        Err(httparse::Error::Version) => assert_eq!(wf_message.head.version, Version::Http11),
        // wf normalizes a nonconforming head and disables keep-alive for it.
        _ if !wf_message.keep_alive => {}
        status => {
            assert_eq!(status, Ok(httparse::Status::Complete(wf_message.used)));
            assert_eq!(peer_message.code, Some(wf_message.head.status.as_u16()));
            assert_eq!(peer_message.headers.len(), wf_message.head.headers.len());
            for ((name, value), peer_header) in
                wf_message.head.headers.iter().zip(peer_message.headers)
            {
                // httparse does not unfold obs-fold line continuations.
                assert!(name == peer_header.name && !value.contains(&b'\n'));
                assert_eq!(
                    normalize_whitespace(value),
                    normalize_whitespace(peer_header.value)
                );
            }
        }
    }

    let mut out = Vec::new();
    let framing = encode_response(
        &mut out,
        &wf_message.head,
        &ResponseOptions::new(method, wf_message.framing),
    );
    let max_limits = Limits {
        head_bytes: u32::MAX,
        header_count: u32::MAX,
        ..Limits::default()
    };
    let mut round_tripped = feed::decode_response(&out, method, max_limits)
        .unwrap()
        .unwrap();
    assert_eq!(
        (round_tripped.used, round_tripped.framing, framing),
        (out.len(), wf_message.framing, wf_message.framing)
    );
    for head in [&mut wf_message.head, &mut round_tripped.head] {
        head.headers.remove_hop_by_hop();
        head.headers.remove("content-length");
        // The encoder may add `Connection: close`, which makes a header named `close` hop-by-hop.
        head.headers.remove("close");
    }
    assert_eq!(round_tripped.head, wf_message.head);
}

fn normalize_whitespace(value: &[u8]) -> Vec<u8> {
    value
        .trim_ascii()
        .iter()
        .map(|&byte| byte.max(b' '))
        .collect()
}
