//! Fuzzes the decoders of broker data. The first byte selects a record batch or a response.
#![no_main]

use wf_comm::{ErrorKind, Result};
use wf_fuzz::{run_with_linear_memory, run_with_memory_limit};
use wf_proto_kafka::Compression::{Gzip, Lz4, None, Snappy, Zstd};
use wf_proto_kafka::fuzzing::{BATCH_LIMIT, read, reseal, response, write};

/// The offset of the batch attributes byte whose low three bits are the compression codec.
const COMPRESSION_OFFSET: usize = 22;
/// The maximum buffer size that the LZ4 decoder preallocates for the block size in a frame header.
const LZ4_BUFFER_BYTES: usize = 17 << 20;

libfuzzer_sys::fuzz_target!(|data: &[u8]| match *data {
    [mode @ ..128, ref log @ ..] => check_batch(mode, log.to_vec()),
    [kind, version, ref bytes @ ..] => {
        // An array preallocates up to 250 bytes per remaining input byte, and arrays can be nested.
        assert_protocol_or_size_error(&run_with_linear_memory(data, 1024, || {
            response(kind, version, bytes)
        }));
    }
    _ => {}
});

fn check_batch(mode: u8, mut log: Vec<u8>) {
    reseal(&mut log);
    // A 7-byte record decodes to 56 bytes, in a vector that grows by doubling.
    let max_bytes = match log.get(COMPRESSION_OFFSET).map_or(0, |byte| byte & 7) as i32 {
        0 => 32 * log.len(),
        code if code == Lz4 as i32 => 32 * BATCH_LIMIT + LZ4_BUFFER_BYTES,
        _ => 32 * BATCH_LIMIT,
    };
    let decoded = run_with_memory_limit(max_bytes, || read(&log));
    assert_protocol_or_size_error(&decoded);
    // Encoding adds a header to each record, and the batch must remain within `BATCH_LIMIT`.
    let Some(records) = decoded
        .ok()
        .filter(|records| (1..100).contains(&records.len()))
    else {
        return;
    };
    if write(&records, None).len() <= BATCH_LIMIT {
        let compression = [None, Gzip, Snappy, Lz4, Zstd][usize::from(mode % 5)];
        assert_eq!(read(&write(&records, compression)).unwrap(), records);
    }
}

fn assert_protocol_or_size_error<T>(result: &Result<T>) {
    if let Err(error) = result {
        assert!(matches!(
            error.kind(),
            ErrorKind::Protocol | ErrorKind::TooLarge
        ));
    }
}
