//! Hash tags and slots, as the Redis Cluster specification defines them.

use crc::{CRC_16_XMODEM, Crc};
use memchr::memchr;

/// Returns the part of `key` that is hashed: the bytes between its first `{` and the next `}`, or
/// the entire key if those are missing or empty.
#[inline]
pub fn hash_tag(key: &[u8]) -> &[u8] {
    let tag = memchr(b'{', key).and_then(|open| {
        let rest = &key[open + 1..];
        Some(&rest[..memchr(b'}', rest)?])
    });
    tag.filter(|tag| !tag.is_empty()).unwrap_or(key)
}

/// The cluster slot of `key`, below 16,384.
pub fn slot(key: &[u8]) -> u16 {
    static CRC: Crc<u16> = Crc::<u16>::new(&CRC_16_XMODEM);
    CRC.checksum(hash_tag(key)) % 16_384
}
