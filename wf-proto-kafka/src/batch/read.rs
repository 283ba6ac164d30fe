//! Decodes a batch without allocating.

use std::ops::Range;

use bytes::Buf;
use wf_comm::{Error, Result};

use super::compression::Compression;
use super::format::{HEADER_LEN, LENGTH_END, MAGIC, compute_crc};
use crate::error::malformed;

const LOG_APPEND_TIME: i16 = 1 << 3;
const TRANSACTIONAL: i16 = 1 << 4;
const CONTROL: i16 = 1 << 5;

/// The fixed-size header of a batch.
#[derive(Clone, Copy, Debug)]
pub(crate) struct BatchHeader {
    pub(crate) offset: i64,
    /// The first offset after the batch. Compaction may have removed the records just before it.
    pub(crate) end: i64,
    /// The size of the batch in bytes, including the header.
    pub(crate) size: usize,
    pub(crate) producer: i64,
    crc: u32,
    attributes: i16,
    first_timestamp: i64,
    max_timestamp: i64,
    count: u32,
}

impl BatchHeader {
    /// Decodes the header of the first batch in `log`. Returns `None` if that batch is truncated,
    /// as the last batch of a response may be.
    pub(crate) fn read(log: &[u8]) -> Result<Option<Self>> {
        let mut rest = log;
        let (Ok(offset), Ok(length)) = (rest.try_get_i64(), rest.try_get_u32()) else {
            return Ok(None);
        };
        let size = (length as usize).saturating_add(LENGTH_END);
        if log.len() < size {
            return Ok(None);
        } else if size > 16 && log[16] != MAGIC {
            return Err(malformed_batch(
                "its message format is not v2, which requires Kafka 0.11 or later",
            ));
        } else if size < HEADER_LEN {
            return Err(malformed_batch(
                "it is shorter than the 61-byte batch header",
            ));
        }
        rest.advance(5);
        let (crc, attributes, last_offset_delta) = (rest.get_u32(), rest.get_i16(), rest.get_i32());
        let (first_timestamp, max_timestamp, producer) =
            (rest.get_i64(), rest.get_i64(), rest.get_i64());
        rest.advance(6);
        let end = offset.checked_add(i64::from(last_offset_delta) + 1);
        let end = end.filter(|_| offset >= 0 && last_offset_delta >= 0);
        Ok(Some(Self {
            offset,
            end: end.ok_or_else(|| malformed_batch("its offsets are out of range"))?,
            size,
            producer,
            crc,
            attributes,
            first_timestamp,
            max_timestamp,
            count: rest.get_u32(),
        }))
    }

    /// Verifies the checksum of `batch`, which starts with this header.
    pub(crate) fn verify(&self, batch: &[u8]) -> Result<()> {
        if compute_crc(batch) == self.crc {
            Ok(())
        } else {
            Err(malformed_batch("its CRC does not match"))
        }
    }

    pub(crate) fn compression(&self) -> Result<Compression> {
        Compression::from_code(self.attributes & 7)
            .ok_or_else(|| malformed_batch("its compression is unknown"))
    }

    /// Returns whether the batch is a transaction marker, which has no records for a consumer.
    pub(crate) fn is_control(&self) -> bool {
        self.attributes & CONTROL != 0
    }

    pub(crate) fn is_transactional(&self) -> bool {
        self.attributes & TRANSACTIONAL != 0
    }
}

/// A record's offset and timestamp, and the byte ranges of its fields in the batch body.
#[derive(Clone, Debug)]
pub(crate) struct RecordFields {
    pub(crate) offset: i64,
    pub(crate) time: i64,
    pub(crate) key: Option<Range<u32>>,
    pub(crate) value: Option<Range<u32>>,
    pub(crate) headers: Range<u32>,
}

/// A cursor over the records of one batch, whose body is smaller than 4 GiB.
#[derive(Debug)]
pub(crate) struct RecordCursor {
    pub(crate) header: BatchHeader,
    position: usize,
    remaining_count: u32,
}

impl RecordCursor {
    pub(crate) fn new(header: BatchHeader) -> Self {
        let (position, remaining_count) = (0, header.count);
        Self {
            header,
            position,
            remaining_count,
        }
    }

    #[inline]
    pub(crate) fn next(&mut self, body: &[u8]) -> Result<Option<RecordFields>> {
        if self.remaining_count == 0 {
            return if self.position == body.len() {
                Ok(None)
            } else {
                Err(malformed_batch(
                    "it has more records than its header declares",
                ))
            };
        }
        self.remaining_count -= 1;
        let fields = self
            .parse(body)
            .ok_or_else(|| malformed_batch("a record is malformed"));
        fields.map(Some)
    }

    #[inline]
    fn parse(&mut self, bytes: &[u8]) -> Option<RecordFields> {
        let position = self.position;
        let record = Reader { bytes, position }.read_field()??;
        self.position = record.end as usize;
        let mut reader = Reader {
            bytes: &bytes[..self.position],
            position: record.start as usize + 1,
        };
        let (timestamp_delta, offset_delta) = (reader.read_varint()?, reader.read_varint()?);
        let (key, value) = (reader.read_field()?, reader.read_field()?);
        let (count, start) = (
            u32::try_from(reader.read_varint()?).ok()?,
            reader.position as u32,
        );
        for _ in 0..count {
            reader.read_header()?;
        }
        let BatchHeader { offset, end, .. } = self.header;
        if reader.position != self.position || !(0..end - offset).contains(&offset_delta) {
            return None;
        }
        Some(RecordFields {
            offset: offset + offset_delta,
            time: match self.header.attributes & LOG_APPEND_TIME {
                0 => self.header.first_timestamp.wrapping_add(timestamp_delta),
                _ => self.header.max_timestamp,
            },
            key,
            value,
            headers: start..record.end,
        })
    }
}

/// An iterator over a record's headers, in order, as name and value. A name may repeat.
#[derive(Clone, Debug)]
pub struct Headers<'a>(Reader<'a>);

impl<'a> Headers<'a> {
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Self(Reader { bytes, position: 0 })
    }
}

impl<'a> Iterator for Headers<'a> {
    type Item = (&'a [u8], Option<&'a [u8]>);

    fn next(&mut self) -> Option<Self::Item> {
        let (name, value) = self.0.read_header()?;
        let get_slice = |range: Range<u32>| &self.0.bytes[range.start as usize..range.end as usize];
        Some((get_slice(name), value.map(get_slice)))
    }
}

/// A bounds-checked reader: each method returns `None` instead of reading past `bytes`.
#[derive(Clone, Debug)]
struct Reader<'a> {
    bytes: &'a [u8],
    position: usize,
}

impl Reader<'_> {
    #[inline]
    fn read_varint(&mut self) -> Option<i64> {
        let (mut value, mut shift) = (0u64, 0);
        while shift < 64 {
            let byte = *self.bytes.get(self.position)?;
            self.position += 1;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some((value >> 1) as i64 ^ -((value & 1) as i64));
            }
            shift += 7;
        }
        None
    }

    /// Reads length-prefixed bytes. A length of -1 is null.
    #[inline]
    fn read_field(&mut self) -> Option<Option<Range<u32>>> {
        let length = match self.read_varint()? {
            -1 => return Some(None),
            length => usize::try_from(length).ok()?,
        };
        let start = self.position;
        self.position += self.bytes[start..].get(..length)?.len();
        Some(Some(start as u32..self.position as u32))
    }

    fn read_header(&mut self) -> Option<(Range<u32>, Option<Range<u32>>)> {
        Some((self.read_field()??, self.read_field()?))
    }
}

#[cold]
fn malformed_batch(reason: &'static str) -> Error {
    malformed("record batch", reason)
}
