//! The result of one statement.
//!
//! Its rows are contiguous in one buffer, each after a 4-byte length, so collecting them needs no
//! allocation for each row.

use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;

use serde::Deserialize;

use super::{Columns, Params, Row, RowDecoder, cells};
use crate::ValueError;
use crate::wire::{Reader, status};

/// The OK packet that ends a statement.
#[derive(Clone, Debug, PartialEq, Eq)]
#[doc(alias = "OkPacket")]
pub struct Done {
    /// The number of rows that the statement inserted, changed or deleted.
    pub affected_rows: u64,
    /// The first `AUTO_INCREMENT` value that the statement generated, or zero.
    pub last_insert_id: u64,
    /// The number of warnings that the statement raised.
    pub warnings: u16,
    /// The flags of [`codec::status`](crate::codec::status).
    pub status: u16,
    /// A message such as `Rows matched: 1  Changed: 0  Warnings: 0`.
    pub info: String,
}

impl Default for Done {
    fn default() -> Self {
        Self {
            affected_rows: 0,
            last_insert_id: 0,
            warnings: 0,
            status: status::AUTOCOMMIT,
            info: String::new(),
        }
    }
}

/// The result of one statement, or in a stream the next rows of one. A statement
/// that returns no rows has no columns.
#[derive(Clone, PartialEq)]
pub struct ResultSet {
    columns: Columns,
    rows: Vec<u8>,
    row_count: usize,
    done: Option<Done>,
}

impl ResultSet {
    /// Creates a complete result, with no rows yet.
    pub fn new(columns: impl Into<Columns>) -> Self {
        Self {
            done: Some(Done::default()),
            ..Self::partial(columns)
        }
    }

    /// Creates a batch of a result, which the next batch of a stream continues.
    #[inline]
    pub fn partial(columns: impl Into<Columns>) -> Self {
        Self {
            columns: columns.into(),
            rows: Vec::new(),
            row_count: 0,
            done: None,
        }
    }

    /// Adds a row. Each value must fit its column without loss.
    pub fn push(&mut self, values: impl Params) -> Result<(), ValueError> {
        let start = self.rows.len();
        self.rows.extend([0; 4]);
        let length = cells::encode(
            &self.columns,
            &values,
            self.columns.is_binary(),
            &mut self.rows,
        )
        .and_then(|()| {
            u32::try_from(self.rows.len() - start - 4)
                .map_err(|_| ValueError::new("the row is over 4 GiB"))
        })
        .inspect_err(|_| self.rows.truncate(start))?;
        self.rows[start..start + 4].copy_from_slice(&length.to_le_bytes());
        self.row_count += 1;
        Ok(())
    }

    /// Adds the payload of an [`Event::Row`](crate::codec::Event::Row).
    #[inline]
    pub fn push_payload(&mut self, payload: &[u8]) {
        self.rows.reserve(4 + payload.len());
        self.rows
            .extend_from_slice(&(payload.len() as u32).to_le_bytes());
        self.rows.extend_from_slice(payload);
        self.row_count += 1;
    }

    /// Ends the result.
    #[inline]
    pub fn finish(&mut self, done: Done) {
        self.done = Some(done);
    }

    /// Returns the column definitions.
    #[inline]
    pub fn columns(&self) -> &Columns {
        &self.columns
    }

    /// Returns the statement's OK packet, or `None` if more of its rows follow.
    #[inline]
    pub fn done(&self) -> Option<&Done> {
        self.done.as_ref()
    }

    /// Returns the number of rows.
    #[inline]
    pub fn len(&self) -> usize {
        self.row_count
    }

    /// Whether it has no rows.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.row_count == 0
    }

    /// Returns its approximate size in memory, in bytes.
    #[inline]
    pub fn size(&self) -> usize {
        size_of::<Self>() + self.rows.len() + self.done.as_ref().map_or(0, |done| done.info.len())
    }

    /// Returns an iterator over the rows.
    #[inline]
    pub fn rows(&self) -> impl Iterator<Item = Row<'_>> + Clone {
        let mut offset = 0;
        core::iter::from_fn(move || self.row_at(&mut offset))
    }

    /// Decodes every row with [`Row::decode`].
    pub fn decode<'a, T: Deserialize<'a>>(&'a self) -> Result<Vec<T>, ValueError> {
        let mut decoded = Vec::with_capacity(self.row_count);
        let mut decoder = RowDecoder::default();
        for row in self.rows() {
            decoded.push(row.decode_with(&mut decoder)?);
        }
        Ok(decoded)
    }

    /// Removes its rows, and keeps the capacity.
    #[cfg(feature = "runtime")]
    pub(crate) fn clear(&mut self) {
        self.rows.clear();
        self.row_count = 0;
    }

    /// Returns the row at `offset`, and advances `offset` to the next.
    #[inline]
    pub(crate) fn row_at(&self, offset: &mut usize) -> Option<Row<'_>> {
        let mut rest = Reader(self.rows.get(*offset..)?);
        let payload = rest
            .read_u32()
            .and_then(|length| rest.take(length as usize))
            .ok()?;
        *offset += 4 + payload.len();
        Some(Row {
            columns: &self.columns,
            payload,
        })
    }
}

/// The result of a statement that returns no rows.
impl From<Done> for ResultSet {
    #[inline]
    fn from(done: Done) -> Self {
        Self {
            done: Some(done),
            ..Self::partial(Columns::default())
        }
    }
}

impl fmt::Debug for ResultSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list()
            .entries(self.rows())
            .entries(self.done())
            .finish()
    }
}
