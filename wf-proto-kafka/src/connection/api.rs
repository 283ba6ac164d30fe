//! The request types of this client, and the supported versions of each.
//!
//! The ranges end before the flexible versions, which add nothing that it uses. The exception is
//! InitProducerId, because tansu requires version 3.

use std::ops::Range;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::buf::{ByteBuf, NotEnoughBytesError};
use kafka_protocol::protocol::{Decodable, Encodable, StrBytes};
use wf_comm::client::RetryPolicy;
use wf_comm::{Output, Result};

use crate::Partition;
use crate::error::malformed;

/// The maximum number of items in any array of a response.
const MAX_ITEMS: usize = 1 << 17;

#[derive(Clone, Copy)]
pub(crate) struct ApiSpec {
    pub(crate) name: &'static str,
    pub(super) key: i16,
    pub(crate) min: i16,
    pub(crate) max: i16,
    /// Whether the request needs a dedicated connection. A broker handles a connection's requests
    /// serially, so a long poll would block others, and a heartbeat must not be blocked.
    pub(super) is_exclusive: bool,
    pub(super) retry_policy: RetryPolicy,
}

impl ApiSpec {
    /// Returns whether `version` has tagged fields, in the body and in the headers.
    pub(super) fn is_flexible(&self, version: i16) -> bool {
        ApiKey::try_from(self.key).is_ok_and(|key| key.request_header_version(version) > 1)
    }

    /// Returns the error code of a response that fails to decode, or 0. Some brokers write nulls
    /// into non-nullable fields of an error response.
    pub(crate) fn error_code(&self, response: &[u8], version: i16) -> i16 {
        let throttled_from = match ApiKey::try_from(self.key) {
            Ok(ApiKey::JoinGroup) => 2,
            Ok(ApiKey::SyncGroup | ApiKey::FindCoordinator) => 1,
            _ => return 0,
        };
        let rest = response.get(if version < throttled_from { 0.. } else { 4.. });
        rest.unwrap_or_default().try_get_i16().unwrap_or(0)
    }
}

/// A type-erased request.
pub(crate) trait Body: Send + 'static {
    fn spec(&self) -> ApiSpec;
    fn write(&mut self, version: i16, output: &mut Output) -> Result<()>;
}

/// A request with the type of its response.
pub(crate) trait Api: Body {
    type Response: Decodable;
}

macro_rules! apis {
    ($($name:ident: $type:ty => $response:ty, $min:literal..=$max:literal, $exclusive:literal $(, $adapt:expr)?;)*) => {$(
        impl Body for $type {
            fn spec(&self) -> ApiSpec {
                ApiSpec {
                    name: stringify!($name),
                    key: ApiKey::$name as i16,
                    min: $min,
                    max: $max,
                    is_exclusive: $exclusive,
                    retry_policy: RetryPolicy::Always,
                }
            }

            fn write(&mut self, version: i16, output: &mut Output) -> Result<()> {
                $($adapt(&mut *self, version);)?
                let result = self.encode(output.buffer(), version);
                result.map_err(|reason| malformed(concat!(stringify!($name), " request"), reason))
            }
        }

        impl Api for $type {
            type Response = $response;
        }
    )*};
}

apis! {
    ApiVersions: ApiVersionsRequest => ApiVersionsResponse, 0..=0, false;
    SaslHandshake: SaslHandshakeRequest => SaslHandshakeResponse, 1..=1, false;
    SaslAuthenticate: SaslAuthenticateRequest => SaslAuthenticateResponse, 0..=1, false;
    Metadata: MetadataRequest => MetadataResponse, 1..=8, false, adapt_metadata_request;
    InitProducerId: InitProducerIdRequest => InitProducerIdResponse, 0..=3, false;
    Fetch: FetchRequest => FetchResponse, 4..=11, true;
    ListOffsets: ListOffsetsRequest => ListOffsetsResponse, 2..=3, false;
    FindCoordinator: FindCoordinatorRequest => FindCoordinatorResponse, 0..=2, false;
    JoinGroup: JoinGroupRequest => JoinGroupResponse, 1..=5, true;
    SyncGroup: SyncGroupRequest => SyncGroupResponse, 0..=3, true;
    Heartbeat: HeartbeatRequest => HeartbeatResponse, 0..=3, true;
    LeaveGroup: LeaveGroupRequest => LeaveGroupResponse, 0..=2, false;
    OffsetCommit: OffsetCommitRequest => OffsetCommitResponse, 2..=7, false;
    OffsetFetch: OffsetFetchRequest => OffsetFetchResponse, 2..=5, false;
}

/// Before version 4, only the broker's configuration controls topic creation.
fn adapt_metadata_request(request: &mut MetadataRequest, version: i16) {
    request.allow_auto_topic_creation |= version < 4;
}

/// A Produce request that references its batches, which `ProduceRequest` would copy.
pub(crate) struct Produce {
    pub(crate) acks: i16,
    pub(crate) timeout: Duration,
    /// Batches of the same topic are adjacent.
    pub(crate) batches: Vec<(Partition, Bytes)>,
}

impl Body for Produce {
    fn spec(&self) -> ApiSpec {
        ApiSpec {
            name: "Produce",
            key: ApiKey::Produce as i16,
            min: 3,
            max: 8,
            is_exclusive: false,
            // The producer must track each attempt that may have been written.
            retry_policy: RetryPolicy::IfNotSent,
        }
    }

    fn write(&mut self, _: i16, output: &mut Output) -> Result<()> {
        let topics = || self.batches.chunk_by(|a, b| a.0.topic == b.0.topic);
        let buffer = output.buffer();
        buffer.put_i16(-1); // No transactional id.
        buffer.put_i16(self.acks);
        buffer.put_i32(to_millis(self.timeout));
        buffer.put_i32(topics().count() as i32);
        for batches in topics() {
            let (buffer, topic) = (output.buffer(), batches[0].0.topic.as_bytes());
            buffer.put_i16(topic.len() as i16);
            buffer.put_slice(topic);
            buffer.put_i32(batches.len() as i32);
            for (partition, batch) in batches {
                output.buffer().put_i32(partition.index);
                output.buffer().put_i32(batch.len() as i32);
                output.share(batch);
            }
        }
        Ok(())
    }
}

impl Api for Produce {
    type Response = ProduceResponse;
}

pub(crate) fn to_millis(duration: Duration) -> i32 {
    duration.as_millis().try_into().unwrap_or(i32::MAX)
}

pub(crate) fn to_protocol_string<T: From<StrBytes>>(text: &str) -> T {
    StrBytes::from_string(text.into()).into()
}

/// Decodes `bytes` as `version` of the message named `subject`.
pub(crate) fn decode<T: Decodable>(subject: &'static str, bytes: Bytes, version: i16) -> Result<T> {
    T::decode(&mut LengthCappedBuf(bytes), version).map_err(|reason| malformed(subject, reason))
}

/// A buffer that reports at most [`MAX_ITEMS`] remaining bytes.
///
/// `kafka-protocol` reserves capacity for the declared length of an array if that many bytes
/// remain. An item takes up to about 250 bytes of memory, so a large response could cause gigabytes
/// to be allocated. Strings and byte fields are sliced from the response instead, and are checked
/// against its real length.
struct LengthCappedBuf(Bytes);

impl Buf for LengthCappedBuf {
    fn remaining(&self) -> usize {
        self.0.len().min(MAX_ITEMS)
    }

    fn chunk(&self) -> &[u8] {
        &self.0[..self.remaining()]
    }

    fn advance(&mut self, count: usize) {
        self.0.advance(count);
    }
}

impl ByteBuf for LengthCappedBuf {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.0.peek_bytes(range)
    }

    fn get_bytes(&mut self, size: usize) -> Bytes {
        self.0.get_bytes(size)
    }

    fn try_get_bytes(&mut self, size: usize) -> Result<Bytes, NotEnoughBytesError> {
        self.0.try_get_bytes(size)
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn an_array_cannot_declare_an_item_for_each_byte_of_a_large_response() {
        let mut response = vec![0; 8 << 20];
        response[4..8].copy_from_slice(&(4i32 << 20).to_be_bytes());
        let error = decode::<FetchResponse>("Fetch", response.into(), 4).unwrap_err();
        assert!(error.to_string().contains("(4194304) exceeds"), "{error}");
    }

    #[test]
    fn produce_is_written_as_the_generated_type_writes_it() {
        let batch = Bytes::from(vec![7; 5000]);
        let data = |index| {
            PartitionProduceData::default()
                .with_index(index)
                .with_records(Some(batch.clone()))
        };
        let topic = |name, partitions| {
            TopicProduceData::default()
                .with_name(to_protocol_string(name))
                .with_partition_data(partitions)
        };
        let generated = ProduceRequest::default()
            .with_acks(-1)
            .with_timeout_ms(3000)
            .with_topic_data(vec![
                topic("a", vec![data(0), data(2)]),
                topic("b", vec![data(1)]),
            ]);
        let mut request = Produce {
            acks: -1,
            timeout: Duration::from_secs(3),
            batches: [("a", 0), ("a", 2), ("b", 1)]
                .map(|(topic, index)| (Partition::new(topic, index), batch.clone()))
                .into(),
        };
        for version in request.spec().min..=request.spec().max {
            let (mut expected, mut output) = (Vec::new(), Output::default());
            generated.encode(&mut expected, version).unwrap();
            request.write(version, &mut output).unwrap();
            assert!(output.to_vec() == expected, "version {version}");
        }
    }

    #[test]
    fn an_array_may_have_131_072_items() {
        for (count, is_accepted) in [(131_072, true), (131_073, false)] {
            let mut bytes = vec![0; 6 + 6 * count];
            bytes[2..6].copy_from_slice(&(count as u32).to_be_bytes());
            let response = decode::<ApiVersionsResponse>("response", bytes.into(), 0);
            assert_eq!(response.is_ok(), is_accepted);
        }
    }

    proptest! {
        #[test]
        fn arbitrary_bytes_decode_or_fail_as_malformed(
            bytes in prop::collection::vec(prop_oneof![4 => Just(0u8), 2 => 0..3u8, 1 => any::<u8>()], 0..120),
        ) {
            let bytes = Bytes::from(bytes);
            let errors = [
                decode::<FetchResponse>("response", bytes.clone(), 11).err(),
                decode::<MetadataResponse>("response", bytes.clone(), 8).err(),
                decode::<JoinGroupResponse>("response", bytes, 5).err(),
            ];
            for error in errors.into_iter().flatten() {
                prop_assert!(error.to_string().starts_with("malformed response: "));
            }
        }
    }
}
