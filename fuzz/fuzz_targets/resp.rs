//! Fuzzes the RESP decoder: split-point independence, limit enforcement, and an encode/decode round
//! trip.
#![no_main]

#[allow(dead_code, reason = "only the parser is used")]
#[path = "../../wf-proto-redis/src/runtime/slot_map.rs"]
mod slot_map;

// The sibling modules that `slot_map` imports.
#[path = "../../wf-proto-redis/src/runtime/fields.rs"]
mod fields;
mod error {
    pub(crate) use wf_proto_redis::ClientError;
}

use wf_proto_redis::codec::{Decoder, Version, encode};
use wf_proto_redis::{Blob, Command, Limits, RespError, Value};

const LIMITS: Limits = Limits {
    max_bytes: 4096,
    max_items: 256,
    max_depth: 8,
    max_line: 128,
};

type DecodeFn<T> = fn(&mut Decoder, &mut &[u8]) -> Result<Option<T>, RespError>;

/// Returns the items that `decode_next` decodes, and any error, when `data` is delivered
/// `read_size` bytes at a time.
fn decode_all<T>(
    data: &[u8],
    read_size: usize,
    decode_next: DecodeFn<T>,
) -> (Vec<T>, Option<RespError>) {
    let (mut decoder, mut buffer, mut items) = (Decoder::new(LIMITS), Vec::new(), Vec::new());
    for chunk in data.chunks(read_size) {
        buffer.extend_from_slice(chunk);
        let mut input = &buffer[..];
        loop {
            match decode_next(&mut decoder, &mut input) {
                Ok(Some(item)) => items.push(item),
                Ok(None) => break,
                Err(error) => return (items, Some(error)),
            }
        }
        assert!(input.len() < LIMITS.max_bytes + 32);
        buffer = input.to_vec();
    }
    (items, None)
}

fn encode_value(value: &Value, version: Version) -> Vec<u8> {
    let mut wire = Vec::new();
    encode(value, version, &mut wire);
    wire
}

libfuzzer_sys::fuzz_target!(
    |data: &[u8]| wf_fuzz::run_with_linear_memory(data, 256, || check_input(data))
);

fn check_input(data: &[u8]) {
    let read_size = data.last().map_or(1, |byte| usize::from(byte % 16) + 1);
    let values: DecodeFn<Value> = |decoder, input| decoder.decode(input);
    let unsplit = decode_all(data, usize::MAX, values);
    // Compare the `Debug` output, because NaN is not equal to itself.
    assert_eq!(
        format!("{unsplit:?}"),
        format!("{:?}", decode_all(data, read_size, values))
    );
    for value in &unsplit.0 {
        for version in [Version::Resp2, Version::Resp3] {
            let wire = encode_value(value, version);
            let mut input = &wire[..];
            let round_tripped = Decoder::default().decode(&mut input).unwrap().unwrap();
            assert!(input.is_empty());
            assert_eq!(encode_value(&round_tripped, version), wire);
        }
    }

    if let [slots, shards, ..] = &unsplit.0[..] {
        check_slot_map(slots, shards);
    }
    // With the default limits, only the allocation check detects preallocation of a declared
    // length.
    let _ = Decoder::default().decode(&mut &*data);
    let _ = Decoder::default().decode_command(&mut &*data);

    let commands: DecodeFn<_> = |decoder, input| decoder.decode_command(input);
    let unsplit = decode_all(data, usize::MAX, commands);
    assert_eq!(unsplit, decode_all(data, read_size, commands));
    for arguments in unsplit.0 {
        let mut wire = Vec::new();
        Command::new(&arguments[0])
            .args(&arguments[1..])
            .encode(&mut wire);
        assert_eq!(
            decode_all(&wire, read_size, commands),
            (vec![arguments], None)
        );
    }
}

/// Asserts that, for any `CLUSTER SLOTS` and `CLUSTER SHARDS` replies, each slot maps to a member
/// and members are unique.
fn check_slot_map(slots: &Value, shards: &Value) {
    let reporter: wf_comm::Endpoint = "tls://node:7000".parse().unwrap();
    let context = slot_map::AddressContext {
        reporter: reporter.target(),
        seed_name: None,
    };
    let previous = slot_map::SlotMap::default();
    let Ok(map) = slot_map::SlotMap::parse(&context, slots.clone(), shards.clone(), &previous)
    else {
        return;
    };
    for (index, member) in map.members.iter().enumerate() {
        let is_duplicate = map.members[..index]
            .iter()
            .any(|other| other.endpoint == member.endpoint);
        assert!(member.endpoint.target().tls && !is_duplicate);
    }
    let primaries = map.list_primaries();
    let mut owners = [0, 1, 5461, 16_383]
        .into_iter()
        .flat_map(|slot| map.find_owner(slot));
    assert!(owners.all(|owner| primaries.contains(&owner)));
}
