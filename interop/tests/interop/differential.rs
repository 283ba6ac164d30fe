//! Differential tests of wf's head decoders against httparse, on valid and mutated heads.
//!
//! If wf accepts a head, httparse must parse it identically. If only httparse accepts it, wf's
//! error must come from one of its intentionally stricter checks.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use wf_proto_http::codec::{RequestDecoder, ResponseDecoder, Step};
use wf_proto_http::{HttpError, Limits, Method, Version};

const REQUEST_START: &str =
    "(\r\n)?(GET|POST|[A-Z!#~-]{1,9}) /[!-\"$-~é]{0,40} HTTP/1\\.[01]\r\nHost: a\\.test\r\n";
const RESPONSE_START: &str = "HTTP/1\\.[01] [1-5][0-9]{2}( [ -~]{0,12})?\r\n";
const FIELD: &str = "[Xx][a-zA-Z0-9_.-]{0,40}:[ \t]{0,2}[ -~\té]{0,70}\r\n";

/// Generates a head, and whether it is unmutated and therefore valid.
fn generate_head(start: &'static str) -> impl Strategy<Value = (Vec<u8>, bool)> {
    let byte = prop_oneof![
        any::<u8>(),
        proptest::sample::select(&b"\r\n \t:\0\x7f"[..])
    ];
    let edits = vec((any::<Index>(), 0..3, byte), 0..3);
    (start, vec(FIELD, 0..6), edits).prop_map(|(start, fields, edits)| {
        let mut wire = (start + &fields.concat() + "\r\n").into_bytes();
        for (index, kind, byte) in &edits {
            let index = index.index(wire.len());
            match kind {
                0 => wire[index] = *byte,
                1 => wire.insert(index, *byte),
                _ => drop(wire.remove(index)),
            }
        }
        (wire, edits.is_empty())
    })
}

fn has_bare_line_feed(wire: &[u8]) -> bool {
    wire.starts_with(b"\n")
        || wire
            .windows(2)
            .any(|pair| pair[1] == b'\n' && pair[0] != b'\r')
}

fn collect_header_pairs<'a>(fields: &[httparse::Header<'a>]) -> Vec<(&'a str, &'a [u8])> {
    fields
        .iter()
        .map(|field| (field.name, field.value))
        .collect()
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(5000))]

    #[test]
    fn request_decoding_matches_httparse((wire, is_valid) in generate_head(REQUEST_START)) {
        let mut storage = [httparse::EMPTY_HEADER; 16];
        let mut peer_head = httparse::Request::new(&mut storage);
        match (RequestDecoder::new(Limits::default()).decode(&wire), peer_head.parse(&wire)) {
            // httparse rejects versions HTTP/1.2 to HTTP/1.9.
            (Ok(Step::Done { value, .. }), Err(httparse::Error::Version)) => {
                prop_assert!(!is_valid && value.version() == Version::Http11);
            }
            // httparse rejects a request target that is not UTF-8.
            (Ok(Step::Done { value, .. }), Err(httparse::Error::Token)) => {
                prop_assert!(str::from_utf8(value.into_owned().target_bytes()).is_err());
            }
            (Ok(Step::Done { value, used }), status) => {
                prop_assert_eq!(status, Ok(httparse::Status::Complete(used)));
                prop_assert_eq!(peer_head.method, Some(value.method().as_str()));
                prop_assert_eq!(peer_head.path, Some(value.target()));
                prop_assert_eq!(peer_head.version, Some(u8::from(value.version() == Version::Http11)));
                prop_assert_eq!(collect_header_pairs(peer_head.headers), value.headers().iter().collect::<Vec<_>>());
            }
            (wf_result, Ok(httparse::Status::Complete(_))) => {
                use HttpError::{InvalidHost, InvalidTarget, MissingHost};
                let is_stricter_check = matches!(wf_result, Err(InvalidTarget | MissingHost | InvalidHost))
                    || wf_result.is_err() && has_bare_line_feed(&wire);
                prop_assert!(!is_valid && is_stricter_check, "{:?}", wf_result.err());
            }
            _ => prop_assert!(!is_valid),
        }
    }

    #[test]
    fn response_decoding_matches_httparse((wire, is_valid) in generate_head(RESPONSE_START)) {
        let mut storage = [httparse::EMPTY_HEADER; 16];
        let mut peer_head = httparse::Response::new(&mut storage);
        let has_obs_fold = wire.windows(2).any(|pair| matches!(pair, b"\n " | b"\n\t"));
        match (ResponseDecoder::new(Limits::default()).decode(&wire, &Method::GET), peer_head.parse(&wire)) {
            // wf unfolds obs-fold line continuations, which is required of a client.
            (Ok(Step::Done { .. }), Err(error)) if has_obs_fold || error == httparse::Error::Version => {
                prop_assert!(!is_valid);
            }
            // wf accepts a nonconforming head, but then never reuses the connection.
            (Ok(Step::Done { value, .. }), Err(_) | Ok(httparse::Status::Partial)) => {
                prop_assert!(!is_valid && !value.keep_alive);
            }
            (Ok(Step::Done { value, used }), status) => {
                prop_assert_eq!(status, Ok(httparse::Status::Complete(used)));
                prop_assert_eq!(peer_head.code, Some(value.status().as_u16()));
                prop_assert_eq!(peer_head.version, Some(u8::from(value.version() == Version::Http11)));
                prop_assert_eq!(collect_header_pairs(peer_head.headers), value.headers().iter().collect::<Vec<_>>());
            }
            (wf_result, Ok(httparse::Status::Complete(_))) => {
                let is_stricter_check = peer_head.code < Some(100);
                prop_assert!(!is_valid && wf_result.is_err() && is_stricter_check, "{:?}", wf_result.err());
            }
            _ => prop_assert!(!is_valid),
        }
    }
}
