//! Criterion benchmarks of wf-dns's codec.

use std::hint::black_box;

use criterion::{Criterion, Throughput};
use wf_bench::workloads::dns::{create_messages, encode_message};
use wf_dns::Message;

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    for (name, message) in create_messages() {
        let bytes = encode_message(&message);
        let mut group = criterion.benchmark_group(name);
        group.throughput(Throughput::Bytes(bytes.len() as u64));
        group.bench_function("decode", |b| b.iter(|| Message::decode(black_box(&bytes))));
        group.bench_function("encode", |b| b.iter(|| encode_message(black_box(&message))));
    }
    criterion.final_summary();
}
