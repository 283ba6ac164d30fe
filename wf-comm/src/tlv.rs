//! A built-in type-length-value (TLV) protocol.

use crate::framed::Codec;
use crate::{Bytes, Fault, Input, Output, Result};

const HEADER_BYTES: usize = 8;

/// A TLV message.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Message {
    /// The application-defined type.
    pub kind: u32,
    /// The value, which may be empty.
    pub value: Bytes,
}

impl Message {
    /// Creates a message of type `kind`.
    pub fn new(kind: u32, value: impl Into<Bytes>) -> Self {
        let value = value.into();
        Self { kind, value }
    }
}

/// The codec for both clients and servers: a 4-byte big-endian type, a 4-byte big-endian length,
/// and the value.
#[derive(Clone, Copy, Debug)]
pub struct Tlv {
    /// The maximum length of a value, when decoding and encoding. A longer value is rejected as
    /// soon as its header is received. Default: 16 MiB.
    pub max_value_bytes: u32,
}

impl Default for Tlv {
    fn default() -> Self {
        Self {
            max_value_bytes: 16 << 20,
        }
    }
}

impl Tlv {
    fn check_length(&self, length: usize) -> Result<u32, Fault> {
        let (setting, limit) = ("max_value_bytes", self.max_value_bytes as usize);
        if length > limit {
            return Err(Fault::TooLarge { setting, limit });
        }
        Ok(length as u32)
    }
}

impl Codec for Tlv {
    type Incoming = Message;
    type Outgoing = Message;

    fn decode(&mut self, input: &mut Input) -> Result<Option<Message>> {
        let ([kind, length, ..], _) = input.as_chunks() else {
            return Ok(None);
        };
        let (kind, length) = (
            u32::from_be_bytes(*kind),
            u32::from_be_bytes(*length) as usize,
        );
        self.check_length(length)?;
        if input.len() - HEADER_BYTES < length {
            return Ok(None);
        }
        input.consume(HEADER_BYTES);
        Ok(Some(Message::new(kind, input.take(length))))
    }

    fn encode(&mut self, message: &Message, output: &mut Output) -> Result<()> {
        output.write(&message.kind.to_be_bytes());
        output.write(&self.check_length(message.value.len())?.to_be_bytes());
        output.share(&message.value);
        Ok(())
    }

    fn max_message_bytes(&self) -> usize {
        HEADER_BYTES.saturating_add(self.max_value_bytes as usize)
    }
}
