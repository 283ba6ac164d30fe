//! The wire format: the methods that decode and encode a [`Message`](crate::Message).

mod compress;
mod decode;
mod encode;

const HEADER_BYTES: usize = 12;
/// The high bits that mark a compression pointer.
const POINTER_TAG: u16 = 0xC000;
const DNSSEC_OK: u32 = 0x8000;
