//! Tests batches against `kafka-protocol`'s decoder, and against malformed input.

use bytes::{BufMut, Bytes};
use kafka_protocol::records::RecordBatchDecoder;
use proptest::prelude::*;
use wf_comm::ErrorKind;

use super::format::CRC_END;
use super::*;
use crate::fuzzing::{Parts, read, write};

const CODECS: [Compression; 4] = [
    Compression::Gzip,
    Compression::Snappy,
    Compression::Lz4,
    Compression::Zstd,
];

fn arbitrary_records() -> impl Strategy<Value = Vec<Parts>> {
    let field = || prop::option::of(prop::collection::vec(0..3u8, 0..200));
    prop::collection::vec((field(), field(), 0..1i64 << 45), 1..20)
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(100))]

    #[test]
    fn another_decoder_reads_the_encoded_records(records in arbitrary_records()) {
        let mut batch = Bytes::from(write(&records, Compression::None));
        let decoded = RecordBatchDecoder::decode(&mut batch).unwrap().records.into_iter();
        let decoded = decoded.map(|record| (record.key.map(Vec::from), record.value.map(Vec::from), record.timestamp));
        prop_assert_eq!(decoded.collect::<Vec<_>>(), records);
    }

    #[test]
    fn every_compression_round_trips(records in arbitrary_records(), code in 0..5i16) {
        let batch = write(&records, Compression::from_code(code).unwrap());
        prop_assert_eq!(read(&batch).unwrap(), records);
    }

    #[test]
    fn a_corrupt_byte_fails_the_checksum_and_never_panics_with_a_valid_one(
        records in arbitrary_records(), code in 0..5i16, index: prop::sample::Index, change in 1..=255u8,
    ) {
        let mut batch = write(&records, Compression::from_code(code).unwrap());
        let index = CRC_END + index.index(batch.len() - CRC_END);
        batch[index] ^= change;
        prop_assert!(read(&batch).is_err());
        seal(&mut batch, SequenceId::NONE);
        match read(&batch) {
            Ok(decoded) => prop_assert_eq!(decoded.len(), records.len()),
            Err(error) => prop_assert!(matches!(error.kind(), ErrorKind::Protocol | ErrorKind::TooLarge)),
        }
    }
}

#[test]
fn decompression_stops_at_the_limit() {
    for compression in CODECS {
        let compressed = compression.compress(&vec![0; 200_000]).unwrap();
        let decompress = |limit| compression.decompress(&compressed[HEADER_LEN..], limit);
        assert_eq!(decompress(200_000).unwrap().len(), 200_000);
        let error = decompress(199_999).unwrap_err();
        assert!(error.to_string().contains("max_batch_bytes"), "{error}");
    }
}

#[test]
fn an_oversized_declared_length_is_rejected() {
    let snappy_of_32_mib = [0x80, 0x80, 0x80, 0x10, 0, 0];
    let zstd_window_of_1_gib = [0x28, 0xb5, 0x2f, 0xfd, 0, 20 << 3, 1, 0, 0];
    for (compression, compressed, expected_text) in [
        (Compression::Snappy, &snappy_of_32_mib[..], "unexpected end"),
        (Compression::Zstd, &zstd_window_of_1_gib, "too much memory"),
    ] {
        let error = compression.decompress(compressed, 64 << 20).unwrap_err();
        assert!(error.to_string().contains(expected_text), "{error}");
    }
}

#[test]
fn the_java_clients_snappy_stream_is_read() {
    let mut stream = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01".to_vec();
    for text in ["first ", "second"] {
        let block = Compression::Snappy.compress(text.as_bytes()).unwrap();
        stream.put_u32((block.len() - HEADER_LEN) as u32);
        stream.put_slice(&block[HEADER_LEN..]);
    }
    let decompress = |length| Compression::Snappy.decompress(&stream[..length], 100);
    assert_eq!(decompress(stream.len()).unwrap(), b"first second");
    assert!(decompress(stream.len() - 1).is_err() && decompress(12).is_err());
}

#[test]
fn sequence_numbers_wrap_to_zero() {
    let sequence = i32::MAX - 1;
    let sequence_id = SequenceId {
        sequence,
        ..SequenceId::NONE
    };
    assert_eq!(sequence_id.advance(5).sequence, 3);
}
