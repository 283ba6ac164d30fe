//! Criterion benchmarks of the MySQL codec: decoding a response of 1,000 rows into tuples.
#![allow(missing_docs, reason = "criterion's macros generate public items")]

use criterion::{Criterion, criterion_group, criterion_main};
use wf_proto_mysql::codec::{Event, Expect, Framer, MAX_PACKET, ReplyDecoder, ReplyEncoder};
use wf_proto_mysql::{Column, ColumnType, ResultSet};

fn decode(mut wire: &[u8], decoder: &mut ReplyDecoder, expect: Expect) -> Vec<(u64, String)> {
    let (mut framer, mut set) = (Framer::new(MAX_PACKET), ResultSet::partial([]));
    decoder.expect(expect);
    while let (used, Some(payload)) = framer.read(wire).unwrap() {
        match decoder.handle(payload).unwrap() {
            Event::Columns(columns) => set = ResultSet::partial(columns),
            Event::Row => set.push_payload(payload),
            _ => {}
        }
        wire = &wire[used..];
    }
    set.decode().unwrap()
}

fn bench_rows(criterion: &mut Criterion) {
    let mut set = ResultSet::new([
        Column::new("id", ColumnType::LONG_LONG),
        Column::new("name", ColumnType::VAR_STRING),
    ]);
    (0..1000)
        .try_for_each(|id| set.push((id, format!("user number {id}"))))
        .unwrap();
    for (name, expect) in [("text", Expect::Text), ("binary", Expect::Binary)] {
        let (mut encoder, mut framer, mut wire) =
            (ReplyEncoder::default(), Framer::new(0), Vec::new());
        encoder
            .result(&set, expect == Expect::Binary, &mut framer, &mut wire)
            .unwrap();
        encoder.finish(&mut framer, &mut wire);
        let mut decoder = ReplyDecoder::new(true);
        assert_eq!(decode(&wire, &mut decoder, expect).len(), 1000);
        criterion.bench_function(name, |bencher| {
            bencher.iter(|| decode(&wire, &mut decoder, expect))
        });
    }
}

criterion_group!(benches, bench_rows);
criterion_main!(benches);
