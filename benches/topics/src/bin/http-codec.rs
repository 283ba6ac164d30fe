//! Prints the nanoseconds per head for wf and httparse.
//!
//! wf also validates `Host` and determines framing and keep-alive, which httparse leaves to its
//! caller. httparse is called with uninitialized header storage, which is its fastest API.

use std::hint::black_box;
use std::mem::MaybeUninit;
use std::time::Duration;

use wf_bench::workloads::http_codec::{DATE, WRK_REQUEST, create_heads, process_request};
use wf_bench::{compare, measure_elapsed};
use wf_proto_http::codec::{HeadersView, RequestDecoder, ResponseDecoder, Step};
use wf_proto_http::{Limits, Method};

/// Returns a wf decoder that passes the headers of each complete head to `inspect_headers`.
fn create_wf_decoder<const IS_RESPONSE: bool>(
    mut inspect_headers: impl FnMut(HeadersView<'_>),
) -> impl FnMut(&[u8]) -> Option<usize> {
    let mut requests = RequestDecoder::new(Limits::default());
    let mut responses = ResponseDecoder::new(Limits::default());
    move |input| {
        if IS_RESPONSE {
            let Ok(Step::Done { value, used }) = &responses.decode(input, &Method::GET) else {
                return None;
            };
            inspect_headers(black_box(value).headers());
            Some(*used)
        } else {
            let Ok(Step::Done { value, used }) = &requests.decode(input) else {
                return None;
            };
            inspect_headers(black_box(value).headers());
            Some(*used)
        }
    }
}

fn create_httparse_decoder<const IS_RESPONSE: bool>(
    mut inspect_headers: impl FnMut(&[httparse::Header<'_>]),
) -> impl FnMut(&[u8]) -> Option<usize> {
    let config = httparse::ParserConfig::default();
    move |input| {
        let mut storage = [const { MaybeUninit::uninit() }; 256];
        let status = if IS_RESPONSE {
            let mut head = httparse::Response::new(&mut []);
            let status = config.parse_response_with_uninit_headers(&mut head, input, &mut storage);
            inspect_headers(black_box(&head).headers);
            status
        } else {
            let mut head = httparse::Request::new(&mut []);
            let status = head.parse_with_uninit_headers(input, &mut storage);
            inspect_headers(black_box(&head).headers);
            status
        };
        status
            .ok()
            .filter(httparse::Status::is_complete)
            .map(httparse::Status::unwrap)
    }
}

/// Measures `rounds` decodes of `wire`, which is delivered `read_size` bytes at a time.
fn measure_incremental_decode(
    wire: &[u8],
    read_size: usize,
    rounds: usize,
    mut decode: impl FnMut(&[u8]) -> Option<usize>,
) -> Duration {
    measure_elapsed(|| {
        for _ in 0..rounds {
            let mut end = 0;
            while end < wire.len() {
                end = wire.len().min(end + read_size);
                assert_eq!(
                    decode(black_box(&wire[..end])),
                    (end == wire.len()).then_some(end)
                );
            }
        }
    })
}

fn compare_decoders<const IS_RESPONSE: bool>(name: &str, wire: &[u8]) {
    let (mut wf_headers, mut peer_headers) = (Vec::new(), Vec::new());
    create_wf_decoder::<IS_RESPONSE>(|headers| {
        wf_headers.extend(
            headers
                .iter()
                .map(|(name, value)| (name.to_owned(), value.to_vec())),
        )
    })(wire);
    create_httparse_decoder::<IS_RESPONSE>(|headers| {
        peer_headers.extend(
            headers
                .iter()
                .map(|line| (line.name.to_owned(), line.value.to_vec())),
        )
    })(wire);
    assert!(
        !wf_headers.is_empty() && wf_headers == peer_headers,
        "{name}: the headers differ"
    );

    for (label, read_count) in [("1 read", 1), ("2 reads", 2), ("16 reads", 16)] {
        let read_size = wire.len().div_ceil(read_count);
        let rounds = 60_000_000 / (wire.len() + 200) / read_count;
        compare(
            &format!("{name}, {} B, {label}", wire.len()),
            rounds,
            &mut [
                ("wf", &mut || {
                    measure_incremental_decode(
                        wire,
                        read_size,
                        rounds,
                        create_wf_decoder::<IS_RESPONSE>(|_| ()),
                    )
                }),
                ("httparse", &mut || {
                    measure_incremental_decode(
                        wire,
                        read_size,
                        rounds,
                        create_httparse_decoder::<IS_RESPONSE>(|_| ()),
                    )
                }),
            ],
        );
    }
}

fn main() {
    for (name, wire) in create_heads() {
        if wire.starts_with("HTTP/") {
            compare_decoders::<true>(name, wire.as_bytes());
        } else {
            compare_decoders::<false>(name, wire.as_bytes());
        }
    }

    const BATCH_COUNT: usize = 20_000;
    let pipeline = WRK_REQUEST.repeat(16).into_bytes();
    let (mut decoder, mut out) = (RequestDecoder::new(Limits::default()), Vec::new());
    let mut run = || {
        measure_elapsed(|| {
            for _ in 0..BATCH_COUNT {
                out.clear();
                for start in (0..pipeline.len()).step_by(WRK_REQUEST.len()) {
                    process_request(&mut decoder, black_box(&pipeline[start..]), DATE, &mut out);
                }
                assert!(out.ends_with(b"Content-Length: 64\r\n\r\n"));
            }
        })
    };
    compare(
        "serve: decode, copy, encode the response head",
        16 * BATCH_COUNT,
        &mut [("wf", &mut run)],
    );
}
