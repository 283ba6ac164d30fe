//! A row's cells in the text and binary protocols, and serde's access to them.

use alloc::vec::Vec;

use serde::de::value::BorrowedStrDeserializer;
use serde::de::{DeserializeSeed, MapAccess, SeqAccess};

use super::de::Cell;
use super::encoding::Encoding;
use super::{Column, Columns, Value, bit, cell};
use crate::wire::Reader;
use crate::{ProtocolError, ValueError};

/// A binary row starts with a zero byte and a NULL bitmap, whose first two bits are unused.
const FIRST_NULL_BIT: usize = 10;

#[inline]
fn binary_header_size(columns: usize) -> usize {
    (FIRST_NULL_BIT + columns).div_ceil(8)
}

pub(super) fn encode(
    columns: &Columns,
    values: &impl super::Params,
    binary: bool,
    out: &mut Vec<u8>,
) -> Result<(), ValueError> {
    if values.count() != columns.len() || columns.is_empty() {
        return Err(ValueError::new(format_args!(
            "a row has {} values for {} columns",
            values.count(),
            columns.len()
        )));
    }
    let start = out.len();
    if binary {
        out.resize(start + binary_header_size(columns.len()), 0);
    }
    for (index, (column, &encoding)) in columns.iter().zip(columns.encodings()).enumerate() {
        let bit = FIRST_NULL_BIT + index;
        match values.value(index) {
            value if !binary => cell::write_text(&value, column, out),
            Value::Null => out[start + bit / 8] |= 1 << (bit % 8),
            value => cell::write_binary_as(value, column, encoding, out)
                .map_err(|error| error.in_column(&column.name))?,
        }
    }
    Ok(())
}

/// The cells of a row that are not read yet.
pub(super) struct Cells<'a> {
    pub(super) columns: &'a [Column],
    pub(super) encodings: &'a [Encoding],
    /// The NULL bitmap of a binary row, with its leading zero byte.
    null_bitmap: Option<&'a [u8]>,
    rest: Reader<'a>,
    pub(super) next_index: usize,
}

impl<'a> Cells<'a> {
    #[inline]
    pub(super) fn new(columns: &'a Columns, payload: &'a [u8]) -> Result<Self, ProtocolError> {
        let (mut rest, encodings) = (Reader(payload), columns.encodings());
        let null_bitmap = if columns.is_binary() {
            Some(rest.take(binary_header_size(encodings.len()))?)
        } else {
            None
        };
        Ok(Self {
            columns,
            encodings,
            null_bitmap,
            rest,
            next_index: 0,
        })
    }

    #[inline(always)]
    fn read_as(&mut self, encoding: Encoding) -> Result<Value<'a>, ProtocolError> {
        let bit = FIRST_NULL_BIT + self.next_index;
        self.next_index += 1;
        match self.null_bitmap {
            Some(null_bitmap) if null_bitmap[bit / 8] >> (bit % 8) & 1 != 0 => Ok(Value::Null),
            Some(_) => cell::read_binary(encoding, &mut self.rest),
            None => cell::read_text(&mut self.rest)?
                .map_or(Ok(Value::Null), |text| cell::parse_text(encoding, text)),
        }
    }

    #[inline(always)]
    pub(super) fn read(&mut self) -> Result<Value<'a>, ValueError> {
        let index = self.next_index;
        let Some(&encoding) = self.encodings.get(index) else {
            return Err(self.column_count_error(index + 1));
        };
        if encoding == Encoding::ComputedBit {
            return self.read_computed_bit();
        }
        self.read_as(encoding)
            .map_err(|error| ValueError::from(error).in_column(&self.columns[index].name))
    }

    #[cold]
    fn read_computed_bit(&mut self) -> Result<Value<'a>, ValueError> {
        let column = &self.columns[self.next_index];
        let value = self.read_as(Encoding::Bytes).map_err(ValueError::from);
        value
            .and_then(|value| bit::normalize(value, column))
            .map_err(|error| error.in_column(&column.name))
    }

    pub(super) fn skip(&mut self) -> Result<(), ProtocolError> {
        let encoding = self.encodings[self.next_index];
        let is_length_prefixed = self.null_bitmap.is_none() || encoding == Encoding::Text;
        self.read_as(if is_length_prefixed {
            Encoding::Bytes
        } else {
            encoding
        })
        .map(drop)
    }

    #[inline(always)]
    pub(super) fn convert<T>(
        &mut self,
        convert: impl FnOnce(Cell<'a, '_>) -> Result<T, ValueError>,
    ) -> Result<T, ValueError> {
        let Some(&encoding) = self.encodings.get(self.next_index) else {
            return Err(self.column_count_error(self.next_index + 1));
        };
        let column = &self.columns[self.next_index];
        let (computed, stored);
        let value = if encoding == Encoding::ComputedBit {
            computed = self.read_computed_bit()?;
            Ok(&computed)
        } else {
            stored = self.read_as(encoding);
            stored.as_ref()
        };
        match value {
            Ok(value) => convert(Cell::new(value, column.kind)),
            Err(error) => Err(error.clone().into()),
        }
        .map_err(|error| error.in_column(&column.name))
    }

    #[inline]
    pub(super) fn expect_column_count(&self, expected_count: usize) -> Result<(), ValueError> {
        if self.columns.len() == expected_count {
            Ok(())
        } else {
            Err(self.column_count_error(expected_count))
        }
    }

    #[cold]
    fn column_count_error(&self, expected_count: usize) -> ValueError {
        ValueError::new(format_args!(
            "the row has {} columns, and the type takes {expected_count}",
            self.columns.len()
        ))
    }

    pub(super) fn is_one_binary_string(&self) -> bool {
        matches!(self.encodings, [Encoding::Bytes | Encoding::ComputedBit])
    }
}

impl<'de> SeqAccess<'de> for Cells<'de> {
    type Error = ValueError;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, ValueError> {
        if self.next_index == self.columns.len() {
            return Ok(None);
        }
        self.next_value_seed(seed).map(Some)
    }

    #[inline]
    fn size_hint(&self) -> Option<usize> {
        Some(self.columns.len() - self.next_index)
    }
}

impl<'de> MapAccess<'de> for Cells<'de> {
    type Error = ValueError;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, ValueError> {
        let column = self.columns.get(self.next_index);
        column
            .map(|column| seed.deserialize(BorrowedStrDeserializer::new(&column.name)))
            .transpose()
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<S::Value, ValueError> {
        self.convert(|cell| seed.deserialize(cell))
    }
}
