//! Criterion benchmarks of wf-uri.

use std::hint::black_box;

use criterion::{Criterion, Throughput};
use wf_bench::workloads::uri::{BASE, REFERENCES, create_urls};
use wf_uri::{Uri, Url, query};

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    for (name, text) in create_urls() {
        let url = Url::parse(&text).unwrap();
        let mut group = criterion.benchmark_group(name);
        group.throughput(Throughput::Bytes(text.len() as u64));
        group.bench_function("Url::parse", |b| b.iter(|| Url::parse(black_box(&text))));
        group.bench_function("Uri::parse", |b| {
            b.iter(|| Uri::parse(black_box(url.as_str())))
        });
        group.bench_function("normalize", |b| {
            b.iter(|| black_box(&url).as_uri().normalize())
        });
        if let Some(text) = url.query() {
            group.bench_function("query::pairs", |b| {
                b.iter(|| query::pairs(black_box(text)).map(black_box).count())
            });
        }
    }
    let base = Url::parse(BASE).unwrap();
    for (name, reference) in REFERENCES {
        criterion.bench_function(&format!("Url::join/{name}"), |b| {
            b.iter(|| base.join(black_box(reference)))
        });
    }
    criterion.final_summary();
}
