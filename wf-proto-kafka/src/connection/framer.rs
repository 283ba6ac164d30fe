//! Request and response framing: lengths, headers, correlation ids and version selection.

use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};
use kafka_protocol::messages::ResponseHeader;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::protocol::Decodable;
use wf_comm::{Fault, Result, Wire};

use super::api::Body;
use crate::error::malformed;
use crate::{Cluster, KafkaError};

/// The maximum size of a response. A broker's default limit on a request is 100 MiB.
pub(crate) const MAX_RESPONSE: usize = 128 << 20;
/// The maximum size of a response before authentication, and of a flexible response, whose unknown
/// tagged fields take ten times their size in memory.
pub(super) const MAX_SMALL_RESPONSE: usize = 512 << 10;

/// Writes the length and header of a request, and parses those of a response.
pub(super) struct Framer {
    pub(super) cluster: Arc<Cluster>,
    /// Empty until the ApiVersions response arrives.
    pub(super) versions: Vec<ApiVersion>,
    next_request_id: i32,
    next_response_id: i32,
}

impl Framer {
    pub(super) fn new(cluster: Arc<Cluster>) -> Self {
        Self {
            cluster,
            versions: Vec::new(),
            next_request_id: 0,
            next_response_id: 0,
        }
    }

    /// Writes `body` in the newest version that both sides support, and returns that version.
    pub(super) fn write(&mut self, body: &mut dyn Body, wire: &mut Wire) -> Result<i16> {
        let spec = body.spec();
        let (request, min, max) = (spec.name, spec.min, spec.max);
        let supported = self.versions.iter().find(|api| api.api_key == spec.key);
        let version = match supported {
            Some(api) if api.min_version <= max && min <= api.max_version => {
                max.min(api.max_version)
            }
            None if self.next_request_id == 0 && self.versions.is_empty() => min,
            _ => return Err(KafkaError::Unsupported { request, min, max }.into()),
        };
        let id = self.cluster.client_id.as_bytes();
        let (length_offset, written_before) =
            (wire.output.buffer().len(), wire.output.written_offset());
        let header = wire.output.buffer();
        header.put_u32(0);
        header.put_i16(spec.key);
        header.put_i16(version);
        header.put_i32(self.next_request_id);
        header.put_i16(id.len() as i16);
        header.put_slice(id);
        if spec.is_flexible(version) {
            header.put_u8(0); // No tagged fields.
        }
        body.write(version, &mut wire.output)?;
        let length = (wire.output.written_offset() - written_before - 4) as u32;
        wire.output.buffer()[length_offset..length_offset + 4]
            .copy_from_slice(&length.to_be_bytes());
        self.next_request_id = self.next_request_id.wrapping_add(1);
        Ok(version)
    }

    /// Returns the body of the next response, once it is complete.
    pub(super) fn read(
        &mut self,
        wire: &mut Wire,
        limit: usize,
        is_flexible: bool,
    ) -> Result<Option<Bytes>> {
        let mut header = &wire.input[..];
        if header.starts_with(&[0x15, 0x03]) {
            return Err(malformed("response", "the broker expects TLS"));
        }
        let (Ok(length), Ok(id)) = (header.try_get_u32(), header.try_get_i32()) else {
            return Ok(None);
        };
        if id != self.next_response_id || length < 4 {
            let reason = "its correlation id matches no request; is the peer a Kafka broker?";
            return Err(malformed("response", reason));
        }
        let length = length as usize - 4;
        if length > limit {
            let setting = "the size of a response";
            return Err(Fault::TooLarge { setting, limit }.into());
        }
        if header.len() < length {
            return Ok(None);
        }
        self.next_response_id = self.next_response_id.wrapping_add(1);
        wire.input.consume(4);
        let mut response = wire.input.take(4 + length);
        ResponseHeader::decode(&mut response, is_flexible.into())
            .map_err(|reason| malformed("response", reason))?;
        Ok(Some(response))
    }
}
