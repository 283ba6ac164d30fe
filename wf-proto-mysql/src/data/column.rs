//! The description of a result's columns.

use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Deref;

use super::encoding::{ColumnType, Encoding};
use crate::ProtocolError;
use crate::wire::{Reader, UTF8MB4, WriteFields};

const BINARY_COLLATION: u16 = 63;
/// The key of the format name in MariaDB's extended metadata.
const FORMAT_ATTRIBUTE: u8 = 1;
/// The `decimals` of a floating-point column.
const FLOATING_POINT_DECIMALS: u8 = 31;

/// One column of a result.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Column {
    /// The column's name or alias.
    pub name: String,
    /// The column's name in its table, without an alias.
    pub original_name: String,
    /// The name or alias of its table.
    pub table: String,
    /// The name of its table.
    pub original_table: String,
    /// The database of its table.
    pub database: String,
    /// The column type.
    pub kind: ColumnType,
    /// The collation id; 63 means binary.
    pub collation: u16,
    /// Its maximum display width.
    pub length: u32,
    /// Flags such as [`UNSIGNED`](Self::UNSIGNED).
    pub flags: u16,
    /// Its number of fractional digits.
    pub decimals: u8,
}

impl Column {
    /// The flag of an unsigned number.
    pub const UNSIGNED: u16 = 32;

    /// Creates a column for a server's result. `BLOB` is binary, and the other string types are
    /// text.
    pub fn new(name: impl Into<String>, kind: ColumnType) -> Self {
        let is_text = matches!(
            kind,
            ColumnType::VAR_STRING | ColumnType::STRING | ColumnType::JSON
        );
        Self {
            name: name.into(),
            original_name: String::new(),
            table: String::new(),
            original_table: String::new(),
            database: String::new(),
            kind,
            collation: if is_text {
                UTF8MB4.into()
            } else {
                BINARY_COLLATION
            },
            length: 255,
            flags: 0,
            decimals: match Encoding::from_column_type(kind, false, false) {
                Encoding::Float | Encoding::Double => FLOATING_POINT_DECIMALS,
                Encoding::DateTime | Encoding::Time => 6,
                _ => 0,
            },
        }
    }

    /// Marks the column as unsigned.
    #[must_use]
    pub fn unsigned(mut self) -> Self {
        self.flags |= Self::UNSIGNED;
        self
    }

    fn select_encoding(&self) -> Encoding {
        // A table's column has a database, and an internal temporary table's has only a name.
        let is_stored =
            !self.database.is_empty() || self.table.is_empty() && !self.original_name.is_empty();
        if self.kind == ColumnType::BIT && !is_stored && (1..=64).contains(&self.length) {
            return Encoding::ComputedBit;
        }
        Encoding::from_column_type(
            self.kind,
            self.flags & Self::UNSIGNED != 0,
            self.collation == BINARY_COLLATION,
        )
    }

    pub(crate) fn decode(
        mut rest: Reader<'_>,
        has_extended_metadata: bool,
    ) -> Result<Self, ProtocolError> {
        let mut read_text = || {
            rest.read_length_prefixed()
                .map(|bytes| String::from_utf8_lossy(bytes).into_owned())
        };
        let [
            _catalog,
            database,
            table,
            original_table,
            name,
            original_name,
        ] = [
            read_text()?,
            read_text()?,
            read_text()?,
            read_text()?,
            read_text()?,
            read_text()?,
        ];
        let mut is_json = false;
        if has_extended_metadata {
            let mut attributes = Reader(rest.read_length_prefixed()?);
            while let Ok(key) = attributes.read_u8() {
                is_json |= (key, attributes.read_length_prefixed()?) == (FORMAT_ATTRIBUTE, b"json");
            }
        }
        rest.read_varint()?;
        let (collation, length, kind) = (
            rest.read_u16()?,
            rest.read_u32()?,
            ColumnType(rest.read_u8()?),
        );
        let (flags, decimals) = (rest.read_u16()?, rest.read_u8()?);
        Ok(Self {
            name,
            original_name,
            table,
            original_table,
            database,
            // MariaDB's JSON is a text type with a format attribute.
            kind: if is_json { ColumnType::JSON } else { kind },
            collation,
            length,
            flags,
            decimals,
        })
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        for text in [
            "def",
            &self.database,
            &self.table,
            &self.original_table,
            &self.name,
            &self.original_name,
        ] {
            out.write_length_prefixed(text.as_bytes());
        }
        out.push(12);
        out.extend(self.collation.to_le_bytes());
        out.extend(self.length.to_le_bytes());
        out.push(self.kind.0);
        out.extend(self.flags.to_le_bytes());
        out.extend([self.decimals, 0, 0]);
    }
}

/// The columns of a result. It dereferences to a slice, and clones share it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Columns(Option<Arc<Layout>>);

#[derive(Debug, PartialEq)]
struct Layout {
    columns: Vec<Column>,
    encodings: Vec<Encoding>,
    binary: bool,
}

impl Columns {
    pub(crate) fn new(columns: Vec<Column>, binary: bool) -> Self {
        let encodings = columns.iter().map(Column::select_encoding).collect();
        Self(Some(Arc::new(Layout {
            columns,
            encodings,
            binary,
        })))
    }

    /// Whether rows with these columns are kept in the binary protocol's form.
    #[inline]
    pub fn is_binary(&self) -> bool {
        self.0.as_ref().is_some_and(|layout| layout.binary)
    }

    #[inline]
    pub(super) fn encodings(&self) -> &[Encoding] {
        self.0.as_ref().map_or(&[], |layout| &layout.encodings)
    }
}

impl Deref for Columns {
    type Target = [Column];

    #[inline]
    fn deref(&self) -> &[Column] {
        self.0.as_ref().map_or(&[], |layout| &layout.columns)
    }
}

impl<const N: usize> From<[Column; N]> for Columns {
    fn from(columns: [Column; N]) -> Self {
        Vec::from(columns).into()
    }
}

impl From<Vec<Column>> for Columns {
    fn from(columns: Vec<Column>) -> Self {
        Self::new(columns, true)
    }
}
