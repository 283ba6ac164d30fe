//! Entry points to the private decoders, for tests and the fuzz target.

use std::fmt::Debug;
use std::ops::Range;

use bytes::Bytes;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Decodable;
use wf_comm::Result;

use crate::batch::{BatchBuilder, BatchHeader, HEADER_LEN, RecordCursor, SequenceId, seal};
use crate::connection::{Api, Produce, decode};
use crate::{Compression, Headers, Record};

/// The maximum decompressed size in [`read`].
pub const BATCH_LIMIT: usize = 256 << 10;

/// The key, value and timestamp of a record.
pub type Parts = (Option<Vec<u8>>, Option<Vec<u8>>, i64);

/// Encodes a sealed batch of at least one record.
pub fn write(parts: &[Parts], compression: Compression) -> Vec<u8> {
    let mut builder = BatchBuilder::default();
    for (key, value, time) in parts {
        let mut record = Record::new("topic", "").headers(&[("name", b"value")]);
        record.key = key.as_deref();
        record.value = value.as_deref();
        let max_len = builder.bytes.len().max(HEADER_LEN) + BatchBuilder::get_max_size(&record);
        builder.push(&record, *time);
        assert!(builder.bytes.len() <= max_len);
    }
    let mut batch = builder.finish(compression);
    seal(&mut batch, SequenceId::NONE);
    batch
}

/// Recomputes the checksum of the first batch in `log`, so that decoding passes verification.
pub fn reseal(log: &mut [u8]) {
    if let Ok(Some(header)) = BatchHeader::read(log) {
        seal(&mut log[..header.size], SequenceId::NONE);
    }
}

/// Decodes the records of the first batch in `log`. A truncated batch yields none.
pub fn read(log: &[u8]) -> Result<Vec<Parts>> {
    let Some(header) = BatchHeader::read(log)? else {
        return Ok(Vec::new());
    };
    header.verify(&log[..header.size])?;
    let compressed = &log[HEADER_LEN..header.size];
    let body = header.compression()?.decompress(compressed, BATCH_LIMIT)?;
    let copy_range = |range: Range<u32>| body[range.start as usize..range.end as usize].to_vec();
    let (mut records, mut parts) = (RecordCursor::new(header), Vec::new());
    while let Some(fields) = records.next(&body)? {
        assert!((header.offset..header.end).contains(&fields.offset));
        let headers = copy_range(fields.headers);
        assert_eq!(Headers::new(&headers).next().is_none(), headers.is_empty());
        parts.push((
            fields.key.map(copy_range),
            fields.value.map(copy_range),
            fields.time,
        ));
    }
    Ok(parts)
}

/// Decodes `bytes` as one of the broker's message types, in a supported version. Every value of
/// `kind` and `version` selects one.
pub fn response(kind: u8, version: u8, bytes: &[u8]) -> Result<()> {
    let produce = || Produce {
        acks: 1,
        timeout: Default::default(),
        batches: Vec::new(),
    };
    match kind % 18 {
        0 => decode_response_to(produce(), version, bytes),
        1 => decode_response_to(ApiVersionsRequest::default(), version, bytes),
        2 => decode_response_to(SaslHandshakeRequest::default(), version, bytes),
        3 => decode_response_to(SaslAuthenticateRequest::default(), version, bytes),
        4 => decode_response_to(MetadataRequest::default(), version, bytes),
        5 => decode_response_to(InitProducerIdRequest::default(), version, bytes),
        6 => decode_response_to(FetchRequest::default(), version, bytes),
        7 => decode_response_to(ListOffsetsRequest::default(), version, bytes),
        8 => decode_response_to(FindCoordinatorRequest::default(), version, bytes),
        9 => decode_response_to(JoinGroupRequest::default(), version, bytes),
        10 => decode_response_to(SyncGroupRequest::default(), version, bytes),
        11 => decode_response_to(HeartbeatRequest::default(), version, bytes),
        12 => decode_response_to(LeaveGroupRequest::default(), version, bytes),
        13 => decode_response_to(OffsetCommitRequest::default(), version, bytes),
        14 => decode_response_to(OffsetFetchRequest::default(), version, bytes),
        15 => decode_message::<ResponseHeader>(i16::from(version % 2), bytes),
        16 => decode_message::<ConsumerProtocolSubscription>(0, bytes),
        _ => decode_message::<ConsumerProtocolAssignment>(0, bytes),
    }
}

fn decode_response_to<A: Api<Response: Debug + PartialEq>>(
    request: A,
    version_selector: u8,
    bytes: &[u8],
) -> Result<()> {
    let spec = request.spec();
    let version = spec.min + i16::from(version_selector) % (spec.max - spec.min + 1);
    decode_message::<A::Response>(version, bytes)
}

/// Decodes `bytes`, and checks that trailing bytes do not change the result.
fn decode_message<T: Decodable + Debug + PartialEq>(version: i16, bytes: &[u8]) -> Result<()> {
    let exact = decode::<T>("response", Bytes::copy_from_slice(bytes), version)?;
    let longer = decode::<T>("response", [bytes, &[0xff; 8]].concat().into(), version);
    assert_eq!(longer.ok(), Some(exact));
    Ok(())
}
