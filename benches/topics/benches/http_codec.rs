//! Criterion benchmarks of the HTTP codec.

use std::hint::black_box;

use criterion::Criterion;
use wf_bench::workloads::http_codec::{DATE, WRK_REQUEST, create_heads, process_request};
use wf_proto_http::codec::*;
use wf_proto_http::{Headers, Limits, Method};

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    let mut requests = RequestDecoder::new(Limits::default());
    let mut responses = ResponseDecoder::new(Limits::default());
    for (name, wire) in create_heads() {
        let is_response = wire.starts_with("HTTP/");
        criterion.bench_function(&format!("decode {name}"), |bencher| {
            bencher.iter(|| {
                let wire = black_box(wire.as_bytes());
                assert!(if is_response {
                    matches!(responses.decode(wire, &Method::GET), Ok(Step::Done { .. }))
                } else {
                    matches!(requests.decode(wire), Ok(Step::Done { .. }))
                });
            });
        });
    }

    let mut out = Vec::new();
    criterion.bench_function("serve", |bencher| {
        bencher.iter(|| {
            out.clear();
            process_request(
                &mut requests,
                black_box(WRK_REQUEST.as_bytes()),
                DATE,
                &mut out,
            );
        });
    });

    let mut chunks = format!("400\r\n{}\r\n", "d".repeat(1024))
        .repeat(64)
        .into_bytes();
    encode_last_chunk(&mut chunks, &Headers::new());
    criterion.bench_function("decode 64 chunks", |bencher| {
        bencher.iter(|| {
            let mut decoder = BodyDecoder::new(Framing::Chunked, Limits::default());
            let mut rest = black_box(&chunks[..]);
            while let Ok((used, BodyStep::Data(_))) = decoder.decode(rest) {
                rest = &rest[used..];
            }
            assert!(decoder.is_done());
        });
    });
    criterion.final_summary();
}
