//! The values of RESP2 and RESP3.

use alloc::string::String;
use alloc::vec::Vec;

use bytes::Bytes;

use crate::{Blob, ConvertError, ServerError};

/// A reply. Errors are values too, also inside arrays.
#[derive(Clone, Debug, Default, PartialEq)]
// With a one-byte tag, every move would copy from unaligned offsets and stall.
#[repr(u64)]
pub enum Value {
    /// No value: RESP3's null, or RESP2's null string or array.
    #[default]
    Nil,
    /// A short status, such as `OK`.
    Status(Blob),
    /// An error.
    Error(ServerError),
    /// An integer.
    Int(i64),
    /// A string of any bytes.
    Bulk(Blob),
    /// A list.
    Array(Vec<Value>),
    /// A boolean. RESP2 has 1 or 0 instead.
    Bool(bool),
    /// A floating-point number. RESP2 has a string instead.
    Double(f64),
    /// The digits of an integer of any size. RESP2 has a string instead.
    BigNumber(Blob),
    /// The three letters of a format, such as `txt`, and a text. RESP2 has a string instead.
    Verbatim([u8; 3], Blob),
    /// Keys and their values. RESP2 has an array in which they alternate.
    Map(Vec<(Value, Value)>),
    /// A set. RESP2 has an array instead.
    Set(Vec<Value>),
    /// An out-of-band message. RESP2 has an array instead.
    Push(Vec<Value>),
}

impl Value {
    /// The status `OK`.
    pub fn ok() -> Self {
        Self::Status("OK".into())
    }

    /// An error, whose first word should be a code such as `ERR`.
    pub fn error(text: impl Into<Blob>) -> Self {
        Self::Error(ServerError::new(text))
    }

    /// Converts this value to `T`.
    #[inline]
    pub fn to<T: FromValue>(self) -> Result<T, ConvertError> {
        T::from_value(self)
    }

    /// The bytes of any kind of string.
    #[inline]
    pub fn as_bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Bulk(text) | Self::Status(text) => Some(text),
            Self::BigNumber(text) | Self::Verbatim(_, text) => Some(text),
            _ => None,
        }
    }

    /// The error, if this is one.
    #[inline]
    pub fn as_error(&self) -> Option<&ServerError> {
        match self {
            Self::Error(error) => Some(error),
            _ => None,
        }
    }

    /// Returns the error for a failed conversion of this value to the `expected` type.
    #[cold]
    pub fn mismatch(&self, expected: &'static str) -> ConvertError {
        let found = match self {
            Self::Error(error) => return error.clone().into(),
            Self::Nil => "nil",
            Self::Status(_) => "a status",
            Self::Int(_) | Self::BigNumber(_) => "an integer",
            Self::Bulk(_) | Self::Verbatim(..) => "a string",
            Self::Array(_) | Self::Push(_) => "an array",
            Self::Bool(_) => "a boolean",
            Self::Double(_) => "a double",
            Self::Map(_) => "a map",
            Self::Set(_) => "a set",
        };
        ConvertError::Mismatch { expected, found }
    }
}

/// A type that a reply can be read as.
///
/// Strings are [`Blob`], `Bytes`, `Vec<u8>` or `String`, and numbers are parsed
/// from them. `Option` takes nil, `Result<_, ServerError>` an error, and `()`
/// anything that neither is nor holds an error. Arrays become tuples and collections.
pub trait FromValue: Sized {
    /// Converts `value`. Use [`Value::mismatch`] to create the error.
    fn from_value(value: Value) -> Result<Self, ConvertError>;

    /// Converts the items of an array. Tuples override this to group the items of a flat array.
    #[doc(hidden)]
    fn from_items(items: Vec<Value>) -> Result<Vec<Self>, ConvertError> {
        convert_each(items)
    }
}

pub(crate) fn convert_each<T: FromValue>(items: Vec<Value>) -> Result<Vec<T>, ConvertError> {
    items.into_iter().map(T::from_value).collect()
}

macro_rules! impl_from {
    ($($($kind:ty),+ => |$name:pat_param| $value:expr;)+) => {$($(
        impl From<$kind> for Value {
            #[inline]
            fn from($name: $kind) -> Self {
                $value
            }
        }
    )+)+};
}

impl_from! {
    () => |()| Self::ok();
    bool => |boolean| Self::Bool(boolean);
    f64 => |number| Self::Double(number);
    i64 => |number| Self::Int(number);
    i32, u32 => |number| Self::Int(number.into());
    u64, usize => |number| match number.try_into() {
        Ok(number) => Self::Int(number),
        Err(_) => Self::BigNumber(itoa::Buffer::new().format(number).into()),
    };
    Blob => |bytes| Self::Bulk(bytes);
    Bytes, String, Vec<u8>, &str, &[u8] => |bytes| Self::Bulk(bytes.into());
    ServerError => |error| Self::Error(error);
}

impl<T> From<Option<T>> for Value
where
    Self: From<T>,
{
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Nil, Self::from)
    }
}

impl<T> From<Vec<T>> for Value
where
    Self: From<T>,
{
    fn from(items: Vec<T>) -> Self {
        Self::Array(items.into_iter().map(Self::from).collect())
    }
}

impl<T, E> From<Result<T, E>> for Value
where
    Self: From<T> + From<E>,
{
    fn from(result: Result<T, E>) -> Self {
        result.map_or_else(Self::from, Self::from)
    }
}
