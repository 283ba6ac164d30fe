//! Packets: a 3-byte length, a sequence number and a payload.
//!
//! A payload of 16,777,215 bytes or more is sent as full fragments and then one shorter fragment,
//! which may be empty. Both directions share the sequence numbers.

use alloc::vec::Vec;

use crate::ProtocolError;

/// The largest payload that any server accepts or sends.
pub const MAX_PACKET: usize = 1 << 30;

const MAX_FRAGMENT: usize = 0xff_ffff;
const HEADER_SIZE: usize = 4;

/// Fragments, reassembles and numbers the packets of one connection.
#[derive(Debug)]
pub struct Framer {
    sequence: u8,
    limit: usize,
    reassembled: Vec<u8>,
    is_reassembling: bool,
}

impl Framer {
    /// Creates a framer that rejects a payload of more than `limit` bytes.
    pub fn new(limit: usize) -> Self {
        Self {
            sequence: 0,
            limit,
            reassembled: Vec::new(),
            is_reassembling: false,
        }
    }

    /// Changes the limit.
    pub fn set_limit(&mut self, limit: usize) {
        self.limit = limit;
    }

    /// Restarts the sequence numbers, as each command does.
    #[inline]
    pub fn restart(&mut self) {
        self.sequence = 0;
    }

    /// Returns whether it has buffered the first fragments of a payload.
    pub fn is_reassembling(&self) -> bool {
        self.is_reassembling
    }

    /// Returns the size of the buffered fragments.
    #[inline]
    pub fn buffered_len(&self) -> usize {
        if self.is_reassembling {
            self.reassembled.len()
        } else {
            0
        }
    }

    /// Reads from the start of `input`. Returns the number of bytes consumed, which must not be
    /// passed again, and the next payload if that is complete.
    #[inline]
    pub fn read<'a>(
        &'a mut self,
        input: &'a [u8],
    ) -> Result<(usize, Option<&'a [u8]>), ProtocolError> {
        if let Some((&[a, b, c, sequence], rest)) = input.split_first_chunk()
            && let length = u32::from_le_bytes([a, b, c, 0]) as usize
            && let Some(payload) = rest.get(..length)
            && sequence == self.sequence
            && length < MAX_FRAGMENT
            && length <= self.limit
            && self.reassembled.is_empty()
        {
            self.sequence = sequence.wrapping_add(1);
            return Ok((HEADER_SIZE + length, Some(payload)));
        }
        self.read_fragments(input)
    }

    fn read_fragments<'a>(
        &'a mut self,
        input: &'a [u8],
    ) -> Result<(usize, Option<&'a [u8]>), ProtocolError> {
        if !self.is_reassembling {
            self.reassembled = Vec::new();
        }
        let mut consumed = 0;
        while let Some((&[a, b, c, got], rest)) = input[consumed..].split_first_chunk() {
            let (length, expected) = (u32::from_le_bytes([a, b, c, 0]) as usize, self.sequence);
            // A server that closes a connection may give its error packet any sequence number.
            if got != expected
                && (self.is_reassembling
                    || rest.first().is_some_and(|&first| first != 0xff)
                    || length == 0)
            {
                return Err(ProtocolError::Sequence { expected, got });
            }
            if self.reassembled.len() + length > self.limit && (got == expected || !rest.is_empty())
            {
                self.sequence = got.wrapping_add(1);
                return Err(ProtocolError::TooLarge { limit: self.limit });
            }
            let Some(fragment) = rest.get(..length) else {
                break;
            };
            self.sequence = got.wrapping_add(1);
            consumed += HEADER_SIZE + length;
            if length < MAX_FRAGMENT && !self.is_reassembling {
                return Ok((consumed, Some(fragment)));
            }
            self.reassembled.extend_from_slice(fragment);
            self.is_reassembling = length == MAX_FRAGMENT;
            if !self.is_reassembling {
                return Ok((consumed, Some(&self.reassembled)));
            }
        }
        Ok((consumed, None))
    }

    /// Appends a packet to `out`, whose payload is what `write_payload` appends.
    #[inline]
    pub fn write(&mut self, out: &mut Vec<u8>, write_payload: impl FnOnce(&mut Vec<u8>)) {
        let start = out.len();
        out.extend_from_slice(&[0; HEADER_SIZE]);
        write_payload(out);
        match out.len() - start - HEADER_SIZE {
            length @ ..MAX_FRAGMENT => self.write_header(&mut out[start..], length),
            length => self.split_payload(out, start, length),
        }
    }

    #[inline]
    fn write_header(&mut self, packet: &mut [u8], length: usize) {
        let header = length as u32 | u32::from(self.sequence) << 24;
        packet[..HEADER_SIZE].copy_from_slice(&header.to_le_bytes());
        self.sequence = self.sequence.wrapping_add(1);
    }

    /// Shifts the later fragments, last first, to insert their headers.
    #[cold]
    fn split_payload(&mut self, out: &mut Vec<u8>, start: usize, length: usize) {
        let extra_count = length / MAX_FRAGMENT;
        let fragment_size = |fragment: usize| MAX_FRAGMENT.min(length - fragment * MAX_FRAGMENT);
        out.resize(out.len() + extra_count * HEADER_SIZE, 0);
        for fragment in (1..=extra_count).rev() {
            let source_offset = start + HEADER_SIZE + fragment * MAX_FRAGMENT;
            out.copy_within(
                source_offset..source_offset + fragment_size(fragment),
                source_offset + fragment * HEADER_SIZE,
            );
        }
        for fragment in 0..=extra_count {
            self.write_header(
                &mut out[start + fragment * (HEADER_SIZE + MAX_FRAGMENT)..],
                fragment_size(fragment),
            );
        }
    }
}
