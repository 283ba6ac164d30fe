//! RESP replies for the codec benchmarks.

use bytes::BytesMut;
use wf_proto_redis::Value;
use wf_proto_redis::codec::{Decoder, Version, encode};

/// Returns each case's name, its encoded replies and their count.
pub fn create_replies() -> Vec<(&'static str, Vec<u8>, usize)> {
    let create_string = |length| Value::from(vec![b'x'; length]);
    let entry = Value::Array(vec![
        create_string(15),
        Value::Array(vec![create_string(5), 7.into()]),
    ]);
    let cases = [
        ("status", Value::ok(), 20_000),
        ("integer", 1_234_567.into(), 20_000),
        ("16 B string", create_string(16), 20_000),
        ("500 B string", create_string(500), 4_000),
        ("1 MiB string", create_string(1 << 20), 4),
        (
            "100 strings of 40 B",
            vec![create_string(40); 100].into(),
            200,
        ),
        ("1,000 nested entries", vec![entry; 1000].into(), 4),
    ];
    let encode_case = |(name, value, count)| {
        let mut wire = Vec::new();
        encode(&value, Version::Resp2, &mut wire);
        (name, wire.repeat(count), count)
    };
    cases.map(encode_case).into()
}

/// Copies `wire` into a buffer `read_size` bytes at a time to simulate reads, and returns the
/// number of decoded values.
pub fn decode(wire: &[u8], read_size: usize) -> usize {
    let (mut decoder, mut input, mut count) = (Decoder::default(), BytesMut::new(), 0);
    for chunk in wire.chunks(read_size) {
        input.extend_from_slice(chunk);
        while let Some(value) = decoder.decode(&mut input).expect("invalid RESP") {
            std::hint::black_box(&value);
            count += 1;
        }
    }
    count
}
