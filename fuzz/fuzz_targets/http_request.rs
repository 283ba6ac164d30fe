//! Fuzzes the request head decoder: split-point independence, agreement with httparse, and an
//! encode/decode round trip.

#![no_main]

#[allow(dead_code, reason = "each target uses one decoder")]
#[path = "../../wf-proto-http/tests/http/codec/feed.rs"]
mod feed;

use wf_proto_http::codec::{Connection, Framing, encode_request};
use wf_proto_http::{Limits, Version};

libfuzzer_sys::fuzz_target!(|wire: &[u8]| wf_fuzz::run_with_linear_memory(wire, 64, || {
    check_input(wire)
}));

fn check_input(wire: &[u8]) {
    let low_limits = Limits {
        head_bytes: 60,
        header_count: 2,
        ..Limits::default()
    };
    let low_limit_result = feed::decode_request(wire, low_limits);
    let decoded = feed::decode_request(wire, Limits::default());
    assert!(!matches!(low_limit_result, Ok(Some(_))) || low_limit_result == decoded);
    let Ok(Some(mut wf_message)) = decoded else {
        return;
    };

    let mut storage = [httparse::EMPTY_HEADER; 256];
    let mut peer_message = httparse::Request::new(&mut storage);
    match peer_message.parse(wire) {
        // httparse rejects versions HTTP/1.2 to HTTP/1.9.
        Err(httparse::Error::Version) => assert_eq!(wf_message.head.version(), Version::Http11),
        // httparse rejects a request target that is not UTF-8.
        Err(httparse::Error::Token) => {
            assert!(str::from_utf8(wf_message.head.target_bytes()).is_err())
        }
        status => {
            assert_eq!(status, Ok(httparse::Status::Complete(wf_message.used)));
            assert_eq!(peer_message.method, Some(wf_message.head.method().as_str()));
            assert_eq!(peer_message.path, Some(wf_message.head.target()));
            assert!(
                wf_message
                    .head
                    .headers()
                    .iter()
                    .eq(peer_message.headers.iter().map(|h| (h.name, h.value)))
            );
        }
    }

    let mut out = Vec::new();
    encode_request(
        &mut out,
        &wf_message.head,
        wf_message.framing,
        Connection::Close,
        "a",
    )
    .unwrap();
    let max_limits = Limits {
        head_bytes: u32::MAX,
        header_count: u32::MAX,
        ..Limits::default()
    };
    let mut round_tripped = feed::decode_request(&out, max_limits).unwrap().unwrap();
    assert!(round_tripped.used == out.len() && !round_tripped.keep_alive);
    assert!(
        round_tripped.framing == wf_message.framing
            || (wf_message.framing, round_tripped.framing) == (Framing::Empty, Framing::Length(0))
    );
    for head in [&mut wf_message.head, &mut round_tripped.head] {
        head.headers_mut().remove_hop_by_hop();
        head.headers_mut().remove("content-length");
        // The encoder may add `Connection: close`, which makes a header named `close` hop-by-hop.
        head.headers_mut().remove("close");
        head.headers_mut().remove("host");
    }
    assert_eq!(round_tripped.head, wf_message.head);
}
