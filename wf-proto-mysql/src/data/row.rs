//! A row, read in place from the bytes that the server sent.

use alloc::vec::Vec;
use core::fmt;

use serde::de::Deserialize;

use super::cells::{Cells, encode};
use super::{Column, Columns, RowDecoder, Value};
use crate::ValueError;

/// One row of a result. Values are decoded on access.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub(super) columns: &'a Columns,
    pub(super) payload: &'a [u8],
}

/// A column's zero-based index, or its name in any letter case.
pub trait ColumnIndex: fmt::Debug {
    /// Returns the index in `columns`, if there is such a column.
    fn find(&self, columns: &[Column]) -> Option<usize>;
}

impl ColumnIndex for usize {
    fn find(&self, columns: &[Column]) -> Option<usize> {
        (*self < columns.len()).then_some(*self)
    }
}

impl ColumnIndex for &str {
    fn find(&self, columns: &[Column]) -> Option<usize> {
        let exact = columns.iter().position(|column| column.name == *self);
        exact.or_else(|| {
            columns
                .iter()
                .position(|column| column.name.eq_ignore_ascii_case(self))
        })
    }
}

impl<'a> Row<'a> {
    /// Returns the column definitions.
    pub fn columns(&self) -> &'a Columns {
        self.columns
    }

    /// Returns the value of `column` as a `T`, which may borrow from the row, as `&str` does.
    pub fn get<T: Deserialize<'a>>(&self, column: impl ColumnIndex) -> Result<T, ValueError> {
        self.seek(column)?.convert(|cell| T::deserialize(cell))
    }

    /// Returns one value without conversion.
    pub fn value(&self, column: impl ColumnIndex) -> Result<Value<'a>, ValueError> {
        self.seek(column)?.read()
    }

    /// Returns all values, in column order.
    pub fn values(&self) -> Result<Vec<Value<'a>>, ValueError> {
        let mut cells = Cells::new(self.columns, self.payload)?;
        self.columns.iter().map(|_| cells.read()).collect()
    }

    /// Decodes the row: as a struct or map by column name, as a tuple by index, or as a plain value
    /// if it has one column.
    #[inline]
    pub fn decode<T: Deserialize<'a>>(&self) -> Result<T, ValueError> {
        self.decode_with(&mut RowDecoder::default())
    }

    /// As [`decode`](Self::decode), with a `decoder` that is reused for the rows of one result.
    #[inline]
    pub(crate) fn decode_with<T: Deserialize<'a>>(
        &self,
        decoder: &mut RowDecoder,
    ) -> Result<T, ValueError> {
        decoder.decode(self.columns, self.payload)
    }

    /// Returns its payload in the `binary` or text protocol, re-encoded into `converted` if
    /// necessary.
    pub(crate) fn payload<'b>(
        &self,
        binary: bool,
        converted: &'b mut Vec<u8>,
    ) -> Result<&'b [u8], ValueError>
    where
        'a: 'b,
    {
        if binary == self.columns.is_binary() {
            return Ok(self.payload);
        }
        converted.clear();
        encode(self.columns, &self.values()?, binary, converted)?;
        Ok(converted)
    }

    fn seek(&self, column: impl ColumnIndex) -> Result<Cells<'a>, ValueError> {
        let missing_column_error = || {
            ValueError::new(format_args!(
                "there is no column {column:?} among the row's {}",
                self.columns.len()
            ))
        };
        let (index, mut cells) = (
            column.find(self.columns).ok_or_else(missing_column_error)?,
            Cells::new(self.columns, self.payload)?,
        );
        while cells.next_index < index {
            cells.skip()?;
        }
        Ok(cells)
    }
}

impl fmt::Debug for Row<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.values() {
            Ok(values) => f
                .debug_map()
                .entries(self.columns.iter().map(|column| &column.name).zip(values))
                .finish(),
            Err(error) => write!(f, "<{error}>"),
        }
    }
}
