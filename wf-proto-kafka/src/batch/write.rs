//! Encodes a batch.

use bytes::BufMut;

use super::compression::Compression;
use super::format::{CRC_END, HEADER_LEN, LENGTH_END, MAGIC, compute_crc};
use crate::Record;

/// The producer id, epoch and sequence number by which a broker detects a duplicate batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SequenceId {
    pub(crate) producer: i64,
    pub(crate) epoch: i16,
    pub(crate) sequence: i32,
}

impl SequenceId {
    /// The value for a producer without idempotence.
    pub(crate) const NONE: Self = Self {
        producer: -1,
        epoch: -1,
        sequence: -1,
    };

    /// Returns the sequence that follows a batch of `count` records. Sequence numbers wrap to 0.
    pub(crate) fn advance(self, count: i32) -> Self {
        let sequence = self.sequence.wrapping_add(count) & i32::MAX;
        Self { sequence, ..self }
    }
}

/// A batch that accepts records.
#[derive(Debug, Default)]
pub(crate) struct BatchBuilder {
    /// Space for the header, followed by the encoded records.
    pub(crate) bytes: Vec<u8>,
    pub(crate) count: i32,
    first_timestamp: i64,
    max_timestamp: i64,
}

impl BatchBuilder {
    /// Returns an upper bound on the bytes that `record` adds to a batch.
    #[inline]
    pub(crate) fn get_max_size(record: &Record<'_>) -> usize {
        // The length, the attributes, the timestamp delta and the offset delta.
        get_content_size(record) + 5 + 1 + 10 + 5
    }

    /// Appends `record` with `timestamp`, and returns its index in the batch.
    #[inline]
    pub(crate) fn push(&mut self, record: &Record<'_>, timestamp: i64) -> i32 {
        let (index, output) = (self.count, &mut self.bytes);
        if index == 0 {
            output.resize(HEADER_LEN, 0);
            self.first_timestamp = timestamp;
            self.max_timestamp = timestamp;
        }
        self.max_timestamp = self.max_timestamp.max(timestamp);
        self.count += 1;
        let timestamp_delta = timestamp.wrapping_sub(self.first_timestamp);
        let length = 1
            + get_varint_size(timestamp_delta)
            + get_varint_size(index.into())
            + get_content_size(record);
        put_varint(output, length as i64);
        output.push(0);
        put_varint(output, timestamp_delta);
        put_varint(output, index.into());
        put_field(output, record.key);
        put_field(output, record.value);
        put_varint(output, record.headers.len() as i64);
        for (name, value) in record.headers {
            put_field(output, Some(name.as_bytes()));
            put_field(output, Some(value));
        }
        index
    }

    /// Returns the batch, complete except for the fields that [`seal`] writes. It stays
    /// uncompressed if that is smaller.
    pub(crate) fn finish(&mut self, compression: Compression) -> Vec<u8> {
        let compressed = compression.compress(&self.bytes[HEADER_LEN..]);
        let (mut batch, compression) = match compressed {
            Some(compressed) if compressed.len() < self.bytes.len() => (compressed, compression),
            _ => (std::mem::take(&mut self.bytes), Compression::None),
        };
        let length = (batch.len() - LENGTH_END) as i32;
        let mut header = &mut batch[..HEADER_LEN];
        header.put_i64(0); // The broker assigns the base offset.
        header.put_i32(length);
        header.put_i32(-1); // The broker assigns the leader epoch.
        header.put_u8(MAGIC);
        header.put_u32(0);
        header.put_i16(compression as i16);
        header.put_i32(self.count - 1);
        header.put_i64(self.first_timestamp);
        header.put_i64(self.max_timestamp);
        header.put_bytes(0, 14);
        header.put_i32(self.count);
        batch
    }
}

/// Writes `sequence_id` and the checksum into a finished batch.
pub(crate) fn seal(batch: &mut [u8], sequence_id: SequenceId) {
    let mut field = &mut batch[HEADER_LEN - 18..];
    field.put_i64(sequence_id.producer);
    field.put_i16(sequence_id.epoch);
    field.put_i32(sequence_id.sequence);
    let crc = compute_crc(batch);
    batch[CRC_END - 4..CRC_END].copy_from_slice(&crc.to_be_bytes());
}

#[inline]
fn get_content_size(record: &Record<'_>) -> usize {
    let field = |bytes: &[u8]| get_varint_size(bytes.len() as i64) + bytes.len();
    let header = |(name, value): &(&str, &[u8])| field(name.as_bytes()) + field(value);
    record.key.map_or(1, field)
        + record.value.map_or(1, field)
        + get_varint_size(record.headers.len() as i64)
        + record.headers.iter().map(header).sum::<usize>()
}

#[inline]
fn encode_zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

#[inline]
fn get_varint_size(value: i64) -> usize {
    (encode_zigzag(value) | 1).ilog2() as usize / 7 + 1
}

#[inline]
fn put_varint(output: &mut Vec<u8>, value: i64) {
    let mut rest = encode_zigzag(value);
    while rest >= 0x80 {
        output.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    output.push(rest as u8);
}

#[inline]
fn put_field(output: &mut Vec<u8>, field: Option<&[u8]>) {
    put_varint(output, field.map_or(-1, |bytes| bytes.len() as i64));
    output.extend_from_slice(field.unwrap_or_default());
}
