//! Message framing on datagrams and streams, for both the client and the server.

use wf_comm::{Activity, Wire};

use crate::DnsError;

/// The size of the length prefix of each message on a stream.
const LENGTH_PREFIX_BYTES: usize = 2;
/// The maximum number of concurrent queries on one stream.
pub(super) const MAX_PIPELINED_QUERIES: usize = 64;

/// Passes the next message to `decode` and consumes it. Returns `None` if it is incomplete.
pub(super) fn read_frame<T>(wire: &mut Wire, decode: impl FnOnce(&[u8]) -> T) -> Option<T> {
    let (start, length) = if !wire.is_datagram() {
        let length = u16::from_be_bytes(*wire.input.first_chunk()?);
        (LENGTH_PREFIX_BYTES, length.into())
    } else if wire.input.is_empty() {
        return None;
    } else {
        (0, wire.input.len())
    };
    let value = decode(wire.input.get(start..start + length)?);
    wire.input.consume(start + length);
    Some(value)
}

/// Writes the message that `encode` appends, with a length prefix on a stream.
pub(super) fn write_frame(
    wire: &mut Wire,
    encode: impl FnOnce(&mut Vec<u8>) -> Result<(), DnsError>,
) -> Result<(), DnsError> {
    if wire.is_datagram() {
        return encode(wire.output.buffer());
    }
    wire.output.write_atomically(|output| {
        let buffer = output.buffer();
        buffer.extend([0; LENGTH_PREFIX_BYTES]);
        let start = buffer.len();
        encode(buffer)?;
        let length = (buffer.len() - start) as u16;
        buffer[start - LENGTH_PREFIX_BYTES..start].copy_from_slice(&length.to_be_bytes());
        Ok(())
    })
}

/// Returns `Receiving` if a partial message is buffered, and otherwise `between_messages`.
pub(super) fn connection_state(wire: &Wire, between_messages: Activity) -> Activity {
    if wire.input.is_empty() {
        between_messages
    } else {
        Activity::Receiving
    }
}
