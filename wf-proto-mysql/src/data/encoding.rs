//! Column types, and their wire encodings.

/// The type of a column or parameter, by its number in the protocol. Values of a
/// type that is not listed are read as text or bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ColumnType(pub u8);

macro_rules! types {
    ($($name:ident $number:literal $sql:literal),+) => {
        impl ColumnType {$(
            #[doc = concat!("`", $sql, "`.")]
            pub const $name: Self = Self($number);
        )+}
    };
}

types! {
    OLD_DECIMAL 0 "DECIMAL` before version `5.0", TINY 1 "TINYINT", SHORT 2 "SMALLINT", LONG 3 "INT",
    FLOAT 4 "FLOAT", DOUBLE 5 "DOUBLE", NULL 6 "NULL", TIMESTAMP 7 "TIMESTAMP", LONG_LONG 8 "BIGINT",
    INT24 9 "MEDIUMINT", DATE 10 "DATE", TIME 11 "TIME", DATETIME 12 "DATETIME", YEAR 13 "YEAR",
    BIT 16 "BIT", VECTOR 242 "VECTOR", JSON 245 "JSON", DECIMAL 246 "DECIMAL", TINY_BLOB 249 "TINYBLOB",
    BLOB 252 "BLOB` or `TEXT", VAR_STRING 253 "VARCHAR` or `VARBINARY",
    STRING 254 "CHAR`, `BINARY`, `ENUM` or `SET", GEOMETRY 255 "GEOMETRY"
}

/// How the values of a column are encoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Encoding {
    Null,
    /// With its width in bytes.
    Int(u8),
    UInt(u8),
    Float,
    Double,
    Decimal,
    Text,
    Bytes,
    /// A `BIT` expression, which a server may send as decimal digits.
    ComputedBit,
    Date,
    DateTime,
    Time,
}

impl Encoding {
    pub(crate) fn from_column_type(kind: ColumnType, unsigned: bool, bytes: bool) -> Self {
        let integer = if unsigned { Self::UInt } else { Self::Int };
        match kind {
            ColumnType::NULL => Self::Null,
            ColumnType::TINY => integer(1),
            ColumnType::SHORT => integer(2),
            ColumnType::YEAR => Self::UInt(2),
            ColumnType::LONG | ColumnType::INT24 => integer(4),
            ColumnType::LONG_LONG => integer(8),
            ColumnType::FLOAT => Self::Float,
            ColumnType::DOUBLE => Self::Double,
            ColumnType::DECIMAL | ColumnType::OLD_DECIMAL => Self::Decimal,
            ColumnType::DATE => Self::Date,
            ColumnType::DATETIME | ColumnType::TIMESTAMP => Self::DateTime,
            ColumnType::TIME => Self::Time,
            // MySQL labels it as bytes, though it is UTF-8.
            ColumnType::JSON => Self::Text,
            ColumnType::BIT | ColumnType::GEOMETRY | ColumnType::VECTOR => Self::Bytes,
            _ if bytes => Self::Bytes,
            _ => Self::Text,
        }
    }
}

/// Returns the integer value of a `BIT` column, or `None` for more than 8 `bytes`.
pub(super) fn from_big_endian(bytes: &[u8]) -> Option<u64> {
    (bytes.len() <= 8).then(|| {
        bytes
            .iter()
            .fold(0, |number, &byte| number << 8 | u64::from(byte))
    })
}
