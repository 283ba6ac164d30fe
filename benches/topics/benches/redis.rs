//! Criterion benchmarks of the RESP decoder.

use criterion::{Criterion, Throughput};
use wf_bench::workloads::redis::{create_replies, decode};

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    for (name, wire, _) in create_replies() {
        let mut group = criterion.benchmark_group(name);
        group.throughput(Throughput::Bytes(wire.len() as u64));
        for read_size in [65_536, 1_460] {
            group.bench_function(format!("reads of {read_size} B"), |b| {
                b.iter(|| decode(&wire, read_size))
            });
        }
    }
    criterion.final_summary();
}
