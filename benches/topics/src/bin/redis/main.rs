//! Compares the cost of reply decoding and of client calls with the redis crate.

mod client;

use std::io::Read;

use wf_bench::workloads::redis::{create_replies, decode};
use wf_bench::{compare, measure_elapsed};

/// A reader that returns at most the given number of bytes per read.
struct ChunkedReader<'a>(&'a [u8], usize);

impl Read for ChunkedReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let length = buffer.len().min(self.1);
        self.0.read(&mut buffer[..length])
    }
}

fn compare_decoders() {
    for (name, wire, count) in create_replies() {
        for (label, read_size) in [("unsplit", wire.len()), ("split", 1_460)] {
            let mut measure_wf = || measure_elapsed(|| assert_eq!(decode(&wire, read_size), count));
            let mut measure_peer = || {
                measure_elapsed(|| {
                    let (mut parser, mut input) =
                        (redis::Parser::new(), ChunkedReader(&wire, read_size));
                    for _ in 0..count {
                        std::hint::black_box(parser.parse_value(&mut input).expect("invalid RESP"));
                    }
                    assert!(input.0.is_empty());
                })
            };
            let case = format!("decode {name}, {label}");
            compare(
                &case,
                count,
                &mut [("wf", &mut measure_wf), ("redis", &mut measure_peer)],
            );
        }
    }
}

fn main() {
    compare_decoders();
    client::run();
}
