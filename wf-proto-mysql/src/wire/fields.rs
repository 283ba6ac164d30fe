//! The integer and string encodings inside packets. Every length is bounds-checked.

use alloc::string::String;
use alloc::vec::Vec;

use crate::ProtocolError;

/// The unread part of a payload.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reader<'a>(pub(crate) &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub(crate) fn take(&mut self, count: usize) -> Result<&'a [u8], ProtocolError> {
        self.0.split_off(..count).ok_or(ProtocolError::Truncated)
    }

    #[inline]
    pub(crate) fn read_array<const N: usize>(&mut self) -> Result<[u8; N], ProtocolError> {
        let (head, rest) = self.0.split_first_chunk().ok_or(ProtocolError::Truncated)?;
        self.0 = rest;
        Ok(*head)
    }

    #[inline]
    pub(crate) fn read_u8(&mut self) -> Result<u8, ProtocolError> {
        self.read_array().map(u8::from_le_bytes)
    }

    #[inline]
    pub(crate) fn read_u16(&mut self) -> Result<u16, ProtocolError> {
        self.read_array().map(u16::from_le_bytes)
    }

    #[inline]
    pub(crate) fn read_u32(&mut self) -> Result<u32, ProtocolError> {
        self.read_array().map(u32::from_le_bytes)
    }

    /// Reads a length-encoded integer.
    #[inline]
    pub(crate) fn read_varint(&mut self) -> Result<u64, ProtocolError> {
        match self.read_u8()? {
            small @ ..=0xfa => Ok(small.into()),
            0xfc => self.read_u16().map(u64::from),
            0xfd => self
                .read_array()
                .map(|[a, b, c]| u32::from_le_bytes([a, b, c, 0]).into()),
            0xfe => self.read_array().map(u64::from_le_bytes),
            _ => Err(ProtocolError::Malformed(
                "length-encoded integer (its first byte is 0xfb or 0xff)",
            )),
        }
    }

    /// Reads a length-prefixed string.
    #[inline]
    pub(crate) fn read_length_prefixed(&mut self) -> Result<&'a [u8], ProtocolError> {
        let length = self.read_varint()?;
        self.take(length.try_into().unwrap_or(usize::MAX))
    }

    /// Reads a NUL-terminated string, or to the end of the payload, where some peers omit the NUL.
    pub(crate) fn read_nul_terminated(&mut self) -> &'a [u8] {
        let end = memchr::memchr(0, self.0).unwrap_or(self.0.len());
        let (text, rest) = self.0.split_at(end);
        self.0 = rest.get(1..).unwrap_or_default();
        text
    }
}

pub(crate) fn to_string_lossy(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// Appends what [`Reader`] reads.
pub(crate) trait WriteFields {
    fn write_varint(&mut self, value: u64);
    fn write_length_prefixed(&mut self, bytes: &[u8]);
    fn write_nul_terminated(&mut self, bytes: &[u8]);
}

impl WriteFields for Vec<u8> {
    #[inline]
    fn write_varint(&mut self, value: u64) {
        let (marker, width) = match value {
            ..=0xfa => return self.push(value as u8),
            0xfb..=0xffff => (0xfc, 2),
            0x1_0000..=0xff_ffff => (0xfd, 3),
            _ => (0xfe, 8),
        };
        self.push(marker);
        self.extend_from_slice(&value.to_le_bytes()[..width]);
    }

    #[inline]
    fn write_length_prefixed(&mut self, bytes: &[u8]) {
        self.write_varint(bytes.len() as u64);
        self.extend_from_slice(bytes);
    }

    fn write_nul_terminated(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
        self.push(0);
    }
}
