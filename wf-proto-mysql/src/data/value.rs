//! One value of any column type.

use alloc::borrow::Cow;
use core::fmt;

use super::{ColumnType, Date, DateTime, Time};

/// A cell of a row, or a parameter. It holds any column type without loss.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Value<'a> {
    /// `NULL`.
    #[default]
    Null,
    /// A signed integer.
    Int(i64),
    /// An unsigned integer, or a `YEAR`.
    UInt(u64),
    /// A `FLOAT`.
    Float(f32),
    /// A `DOUBLE`.
    Double(f64),
    /// A `DECIMAL`, as its digits.
    Decimal(Cow<'a, str>),
    /// Text, `ENUM`, `SET` or `JSON`.
    Text(Cow<'a, str>),
    /// A binary string, `BIT`, `GEOMETRY` or `VECTOR`, or text that is not UTF-8.
    Bytes(Cow<'a, [u8]>),
    /// A `DATE`.
    Date(Date),
    /// A `DATETIME` or `TIMESTAMP`.
    DateTime(DateTime),
    /// A `TIME`.
    Time(Time),
}

macro_rules! map_strings {
    ($value:expr, $text:ident => $new:expr) => {
        match $value {
            Value::Decimal($text) => Value::Decimal($new),
            Value::Text($text) => Value::Text($new),
            Value::Bytes($text) => Value::Bytes($new),
            Value::Null => Value::Null,
            Value::Int(scalar) => Value::Int(scalar.to_owned()),
            Value::UInt(scalar) => Value::UInt(scalar.to_owned()),
            Value::Float(scalar) => Value::Float(scalar.to_owned()),
            Value::Double(scalar) => Value::Double(scalar.to_owned()),
            Value::Date(scalar) => Value::Date(scalar.to_owned()),
            Value::DateTime(scalar) => Value::DateTime(scalar.to_owned()),
            Value::Time(scalar) => Value::Time(scalar.to_owned()),
        }
    };
}

impl Value<'_> {
    /// Returns the same value, with its data owned.
    pub fn into_owned(self) -> Value<'static> {
        use alloc::borrow::ToOwned;
        map_strings!(self, text => Cow::Owned(text.into_owned()))
    }

    pub(super) fn borrowed(&self) -> Value<'_> {
        use alloc::borrow::ToOwned;
        map_strings!(self, text => Cow::Borrowed(&**text))
    }

    /// Returns the widest column type for this variant.
    #[inline]
    pub fn column_type(&self) -> ColumnType {
        match self {
            Self::Null => ColumnType::NULL,
            Self::Int(_) | Self::UInt(_) => ColumnType::LONG_LONG,
            Self::Float(_) => ColumnType::FLOAT,
            Self::Double(_) => ColumnType::DOUBLE,
            Self::Decimal(_) => ColumnType::DECIMAL,
            Self::Text(_) => ColumnType::VAR_STRING,
            Self::Bytes(_) => ColumnType::BLOB,
            Self::Date(_) => ColumnType::DATE,
            Self::DateTime(_) => ColumnType::DATETIME,
            Self::Time(_) => ColumnType::TIME,
        }
    }

    /// Returns the bytes of a decimal, a text or a binary string.
    #[inline]
    pub fn as_bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Decimal(text) | Self::Text(text) => Some(text.as_bytes()),
            Self::Bytes(bytes) => Some(bytes),
            _ => None,
        }
    }
}

/// For display, not for SQL: nothing is quoted, and bytes that are not UTF-8 are replaced.
impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let needs_no_exponent =
            |number: f64| number == 0.0 || (1e-15..1e15).contains(&number.abs());
        match self {
            Self::Null => f.write_str("NULL"),
            Self::Int(number) => write!(f, "{number}"),
            Self::UInt(number) => write!(f, "{number}"),
            Self::Float(number) if needs_no_exponent((*number).into()) => write!(f, "{number}"),
            Self::Float(number) => write!(f, "{number:e}"),
            Self::Double(number) if needs_no_exponent(*number) => write!(f, "{number}"),
            Self::Double(number) => write!(f, "{number:e}"),
            Self::Decimal(text) | Self::Text(text) => f.write_str(text),
            Self::Bytes(bytes) => f.write_str(&alloc::string::String::from_utf8_lossy(bytes)),
            Self::Date(date) => date.fmt(f),
            Self::DateTime(date_time) => date_time.fmt(f),
            Self::Time(time) => time.fmt(f),
        }
    }
}
