//! Typed replies. A type converts identically from the RESP2 and RESP3 forms of a reply.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::string::String;
use alloc::vec::Vec;

use bytes::Bytes;

use crate::value::convert_each;
use crate::{Blob, ConvertError, FromValue, ServerError, Value};

fn into_items(value: Value) -> Result<Vec<Value>, ConvertError> {
    match value {
        Value::Array(items) | Value::Set(items) | Value::Push(items) => Ok(items),
        Value::Map(pairs) => Ok(pairs.into_iter().flat_map(<[_; 2]>::from).collect()),
        Value::Nil => Ok(Vec::new()),
        other => Err(other.mismatch("an array")),
    }
}

impl FromValue for Value {
    #[inline]
    fn from_value(value: Value) -> Result<Self, ConvertError> {
        Ok(value)
    }
}

impl FromValue for () {
    #[inline]
    fn from_value(value: Value) -> Result<Self, ConvertError> {
        match value {
            Value::Error(error) => Err(error.into()),
            Value::Array(items) => check_no_errors(items),
            _ => Ok(()),
        }
    }
}

/// Ignoring the replies of a pipeline must not hide that a command failed.
#[inline(never)]
fn check_no_errors(items: Vec<Value>) -> Result<(), ConvertError> {
    items.into_iter().try_for_each(Value::to)
}

impl FromValue for Blob {
    #[inline]
    fn from_value(value: Value) -> Result<Self, ConvertError> {
        match value {
            Value::Bulk(text) | Value::Status(text) => Ok(text),
            Value::BigNumber(text) | Value::Verbatim(_, text) => Ok(text),
            Value::Int(number) => Ok(itoa::Buffer::new().format(number).into()),
            Value::Double(number) => Ok(crate::codec::format_double(number).into()),
            other => Err(other.mismatch("a string")),
        }
    }
}

macro_rules! impl_for_bytes {
    ($($kind:ty),+) => {$(
        impl FromValue for $kind {
            #[inline]
            fn from_value(value: Value) -> Result<Self, ConvertError> {
                Blob::from_value(value).map(Self::from)
            }
        }
    )+};
}
impl_for_bytes!(Bytes, Vec<u8>);

impl FromValue for String {
    #[inline]
    fn from_value(value: Value) -> Result<Self, ConvertError> {
        Self::from_utf8(value.to()?).map_err(|_| ConvertError::Mismatch {
            expected: "UTF-8 text",
            found: "invalid UTF-8",
        })
    }
}

fn parse_number<T: core::str::FromStr>(value: &Value) -> Option<T> {
    match value {
        Value::Double(number) => crate::codec::format_double(*number).parse().ok(),
        _ => core::str::from_utf8(value.as_bytes()?).ok()?.parse().ok(),
    }
}

macro_rules! impl_for_integers {
    ($($kind:ty),+) => {$(
        impl FromValue for $kind {
            #[inline]
            fn from_value(value: Value) -> Result<Self, ConvertError> {
                let number = match value {
                    Value::Int(number) => number.try_into().ok(),
                    Value::Bool(boolean) => Some(boolean.into()),
                    _ => parse_number(&value),
                };
                number.ok_or_else(|| value.mismatch(concat!("a number that fits ", stringify!($kind))))
            }
        }
    )+};
}
// Without `u8`, so that `Vec<u8>` can only mean a string.
impl_for_integers!(i16, u16, i32, u32, i64, u64, i128, u128, isize, usize);

impl FromValue for f64 {
    fn from_value(value: Value) -> Result<Self, ConvertError> {
        match value {
            Value::Double(number) => Ok(number),
            Value::Int(number) => Ok(number as f64),
            _ => parse_number(&value).ok_or_else(|| value.mismatch("a number")),
        }
    }
}

/// True for 1 and for a status; false for 0 and for nil, as from `SET NX`.
impl FromValue for bool {
    fn from_value(value: Value) -> Result<Self, ConvertError> {
        match value {
            Value::Bool(boolean) => Ok(boolean),
            Value::Int(1) | Value::Status(_) => Ok(true),
            Value::Int(0) | Value::Nil => Ok(false),
            Value::Bulk(text) if text == "0" || text == "1" => Ok(text == "1"),
            other => Err(other.mismatch("a boolean")),
        }
    }
}

impl<T: FromValue> FromValue for Option<T> {
    #[inline]
    fn from_value(value: Value) -> Result<Self, ConvertError> {
        match value {
            Value::Nil => Ok(None),
            value => value.to().map(Some),
        }
    }
}

impl<T: FromValue> FromValue for Result<T, ServerError> {
    fn from_value(value: Value) -> Result<Self, ConvertError> {
        match value {
            Value::Error(error) => Ok(Err(error)),
            value => value.to().map(Ok),
        }
    }
}

impl<T: FromValue> FromValue for Vec<T> {
    fn from_value(value: Value) -> Result<Self, ConvertError> {
        T::from_items(into_items(value)?)
    }
}

macro_rules! impl_for_collection {
    ($kind:ty, $item:ty, $($bounds:tt)+) => {
        impl<$($bounds)+> FromValue for $kind {
            fn from_value(value: Value) -> Result<Self, ConvertError> {
                value.to::<Vec<$item>>().map(Self::from_iter)
            }
        }
    };
}
impl_for_collection!(BTreeSet<T>, T, T: FromValue + Ord);
impl_for_collection!(BTreeMap<K, V>, (K, V), K: FromValue + Ord, V: FromValue);

#[cfg(feature = "runtime")]
mod hashed {
    use std::collections::{HashMap, HashSet};
    use std::hash::{BuildHasher, Hash};

    use super::*;

    impl_for_collection!(HashSet<T, S>, T, T: FromValue + Eq + Hash, S: BuildHasher + Default);
    impl_for_collection!(HashMap<K, V, S>, (K, V), K: FromValue + Eq + Hash, V: FromValue, S: BuildHasher + Default);
}

fn create_tuple_length_error() -> ConvertError {
    ConvertError::Mismatch {
        expected: "an array with the length of the tuple",
        found: "an array of another length",
    }
}

macro_rules! impl_for_tuples {
    () => {};
    ($head:ident $($tail:ident)*) => {
        impl_for_tuples!(@single $head $($tail)*);
        impl_for_tuples!($($tail)*);
    };
    (@single $($name:ident)+) => {
        #[allow(non_snake_case)]
        impl<$($name: FromValue),+> FromValue for ($($name,)+) {
            fn from_value(value: Value) -> Result<Self, ConvertError> {
                if value == Value::Nil {
                    return Err(value.mismatch("an array"));
                }
                let [$($name),+] = into_items(value)?.try_into().map_err(|_| create_tuple_length_error())?;
                Ok(($($name.to()?,)+))
            }

            fn from_items(items: Vec<Value>) -> Result<Vec<Self>, ConvertError> {
                if items.iter().all(|item| matches!(item, Value::Array(_) | Value::Set(_) | Value::Map(_))) {
                    return convert_each(items);
                }
                let (mut items, mut tuples) = (items.into_iter(), Vec::new());
                while items.len() > 0 {
                    tuples.push(($(items.next().ok_or_else(create_tuple_length_error)?.to::<$name>()?,)+));
                }
                Ok(tuples)
            }
        }
    };
}
impl_for_tuples!(A B C D E F G H I J K L);
