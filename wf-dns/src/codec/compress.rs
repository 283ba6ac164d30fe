//! The name compression table: the offset at which each name suffix was first written.
//!
//! Suffixes match case-sensitively, so every name keeps its letter case. The table is at most half
//! full. Suffixes beyond its capacity are written uncompressed.

use super::POINTER_TAG;

const SLOT_COUNT: usize = 256;

pub(super) struct CompressionTable<'a> {
    /// An open-addressing table of 1-based indexes into `entries`. Zero marks an empty slot.
    slots: [u8; SLOT_COUNT],
    entries: heapless::Vec<(&'a [u8], u16), { SLOT_COUNT / 2 }>,
}

impl<'a> CompressionTable<'a> {
    #[inline]
    pub(super) fn new() -> Self {
        Self {
            slots: [0; SLOT_COUNT],
            entries: heapless::Vec::new(),
        }
    }

    /// Returns the compression pointer to `suffix`, or records it at `offset` and returns `None`.
    #[inline]
    pub(super) fn find_or_add(&mut self, suffix: &'a [u8], offset: usize) -> Option<u16> {
        let mut slot = hash_suffix(suffix);
        while let Some(index) = self.slots[usize::from(slot)].checked_sub(1) {
            let (existing, pointer) = self.entries[usize::from(index)];
            if existing == suffix {
                return Some(pointer);
            }
            slot = slot.wrapping_add(1);
        }
        if offset <= usize::from(!POINTER_TAG)
            && self
                .entries
                .push((suffix, POINTER_TAG | offset as u16))
                .is_ok()
        {
            self.slots[usize::from(slot)] = self.entries.len() as u8;
        }
        None
    }
}

/// Hashes the leading bytes of `suffix`, because names in one message usually share their trailing
/// labels.
#[inline]
fn hash_suffix(suffix: &[u8]) -> u8 {
    let start = match (suffix.first_chunk(), suffix.first_chunk()) {
        (Some(bytes), _) => u128::from_le_bytes(*bytes),
        (_, Some(bytes)) => u64::from_le_bytes(*bytes).into(),
        _ => suffix.get(1).copied().unwrap_or(0).into(),
    };
    let folded = start as u64 ^ ((start >> 64) as u64).rotate_left(29) ^ suffix.len() as u64;
    (folded.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 56) as u8
}
