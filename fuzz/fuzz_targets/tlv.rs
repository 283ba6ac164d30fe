//! Fuzzes the TLV codec: split-point independence, agreement with a reference decoder, and an
//! encode/decode round trip.
#![no_main]

use wf_comm::framed::Codec;
use wf_comm::tlv::{Message, Tlv};
use wf_comm::{Input, Output};

/// Returns the messages in `wire`, and whether the next value exceeds `limit`.
fn decode_reference(mut wire: &[u8], limit: u32) -> (Vec<Message>, bool) {
    let mut messages = Vec::new();
    while let Some((header, rest)) = wire.split_first_chunk() {
        let header = u64::from_be_bytes(*header);
        if header as u32 > limit {
            return (messages, true);
        }
        let Some((value, rest)) = rest.split_at_checked(header as u32 as usize) else {
            break;
        };
        messages.push(Message::new((header >> 32) as u32, value.to_vec()));
        wire = rest;
    }
    (messages, false)
}

fn decode_in_chunks(mut tlv: Tlv, wire: &[u8], size: usize) -> (Vec<Message>, bool) {
    let (mut input, mut messages) = (Input::default(), Vec::new());
    for chunk in wire.chunks(size) {
        input.push(chunk);
        while let Some(decoded) = tlv.decode(&mut input).transpose() {
            match decoded {
                Ok(message) => messages.push(message),
                Err(_) => return (messages, true),
            }
        }
        assert!(input.len() < tlv.max_message_bytes());
    }
    (messages, false)
}

/// The buffer size that an `Input` allocates for its first byte. On a poller, all inputs share one
/// buffer.
const READ_BUFFER_BYTES: usize = 128 << 10;

libfuzzer_sys::fuzz_target!(|wire: &[u8]| {
    wf_fuzz::run_with_memory_limit(READ_BUFFER_BYTES + 32 * wire.len(), || check_input(wire));
});

fn check_input(wire: &[u8]) {
    for max_value_bytes in [4, 16 << 20] {
        let mut tlv = Tlv { max_value_bytes };
        let expected = decode_reference(wire, max_value_bytes);
        for size in [1, 7, usize::MAX] {
            assert_eq!(decode_in_chunks(tlv, wire, size), expected);
        }
        let mut output = Output::default();
        for message in &expected.0 {
            tlv.encode(message, &mut output).unwrap();
        }
        assert!(wire.starts_with(&output.to_vec()));
    }
}
