//! One value as any serde type. A conversion either loses nothing or fails.

use alloc::borrow::Cow;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::any::type_name;

use castaway::cast;
use serde::de::value::{CowStrDeserializer, SeqDeserializer};
use serde::de::{Deserializer, Visitor};
use serde::forward_to_deserialize_any;

use super::encoding::from_big_endian;
use super::time::PACKED;
use super::{ColumnType, DateTime, Value};
use crate::ValueError;

type JsonDeserializer<'a> = serde_json::Deserializer<serde_json::de::StrRead<'a>>;

/// It borrows its value, since moving one that has just been written stalls the CPU's store
/// forwarding.
pub(super) struct Cell<'a, 'v> {
    pub(super) value: &'v Value<'a>,
    pub(super) kind: ColumnType,
}

impl<'a, 'v> Cell<'a, 'v> {
    #[inline]
    pub(super) fn new(value: &'v Value<'a>, kind: ColumnType) -> Self {
        Self { value, kind }
    }

    fn is_json(&self) -> bool {
        self.kind == ColumnType::JSON && matches!(self.value, Value::Text(_))
    }

    /// Runs `deserialize` on the cell's text as a JSON document.
    #[cold]
    fn parse_json<T>(
        &self,
        deserialize: impl FnOnce(&mut JsonDeserializer<'a>) -> serde_json::Result<T>,
    ) -> Result<T, ValueError> {
        let Value::Text(Cow::Borrowed(text)) = *self.value else {
            return Err(self.conversion_error("a JSON document"));
        };
        let mut parser = serde_json::Deserializer::from_str(text);
        deserialize(&mut parser)
            .and_then(|document| parser.end().map(|()| document))
            .map_err(|error| {
                ValueError::new(format_args!("cannot read the JSON document: {error}"))
            })
    }

    #[cold]
    fn conversion_error(&self, expected: &str) -> ValueError {
        match self.value {
            Value::Null => {
                ValueError::new(format_args!("NULL does not fit {expected}; use an Option"))
            }
            // Strings may be long or private, so the message omits them.
            Value::Text(_) => ValueError::new(format_args!("the text does not fit {expected}")),
            Value::Bytes(_) => ValueError::new(format_args!("the bytes do not fit {expected}")),
            value => ValueError::new(format_args!("{value} does not fit {expected} without loss")),
        }
    }

    #[inline]
    pub(super) fn to_integer<T: TryFrom<i64> + TryFrom<u64> + core::str::FromStr>(
        &self,
        name: &str,
    ) -> Result<T, ValueError> {
        match *self.value {
            Value::Int(number) => number.try_into().ok(),
            Value::UInt(number) => number.try_into().ok(),
            _ => self.non_integer_to_integer(),
        }
        .ok_or_else(|| self.conversion_error(name))
    }

    fn non_integer_to_integer<T: TryFrom<u64> + core::str::FromStr>(&self) -> Option<T> {
        let parse_integral = |number: f64| {
            (number % 1.0 == 0.0)
                .then(|| alloc::format!("{:.0}", number + 0.0))?
                .parse()
                .ok()
        };
        match self.value {
            Value::Bytes(bits) if self.kind == ColumnType::BIT => {
                from_big_endian(bits)?.try_into().ok()
            }
            Value::Decimal(text) | Value::Text(text) => trim_trailing_zeros(text).parse().ok(),
            Value::Float(number) => parse_integral((*number).into()),
            Value::Double(number) => parse_integral(*number),
            _ => None,
        }
    }

    /// Returns the float that equals an integer, or that prints as the same digits as a decimal.
    fn to_float<T: core::str::FromStr + core::fmt::Display>(&self) -> Option<T> {
        match self.value {
            Value::Decimal(text) | Value::Text(text) => {
                let digits = trim_trailing_zeros(text);
                digits
                    .parse()
                    .ok()
                    .filter(|number: &T| number.to_string() == digits)
            }
            Value::Int(_) | Value::UInt(_) => {
                let digits = self.value.to_string();
                // Without a precision, a large float prints its shortest round-trip digits, not its
                // exact value.
                digits
                    .parse()
                    .ok()
                    .filter(|number: &T| alloc::format!("{number:.0}") == digits)
            }
            _ => None,
        }
    }

    #[inline]
    fn into_text(self) -> Result<Cow<'a, str>, ValueError> {
        let not_utf8 = |_| ValueError::new("the bytes are not UTF-8; read them as Vec<u8>");
        match self.value {
            Value::Text(text) | Value::Decimal(text) => Ok(text.clone()),
            Value::Bytes(Cow::Borrowed(bytes)) => {
                str::from_utf8(bytes).map(Cow::Borrowed).map_err(not_utf8)
            }
            Value::Bytes(bytes) => {
                let text = str::from_utf8(bytes).map_err(not_utf8)?;
                Ok(String::from(text).into())
            }
            Value::Null => Err(self.conversion_error("a string")),
            value => Ok(value.to_string().into()),
        }
    }
}

// This method is here so that `value` does not import this module.
impl Value<'_> {
    /// Converts the value as [`Row::get`](crate::Row::get) would.
    pub fn get<'a, T: serde::Deserialize<'a>>(&'a self) -> Result<T, ValueError> {
        T::deserialize(Cell::new(&self.borrowed(), self.column_type()))
    }
}

fn trim_trailing_zeros(number: &str) -> &str {
    if number.contains('.') {
        number.trim_end_matches('0').trim_end_matches('.')
    } else {
        number
    }
}

/// Whether `V` is the visitor of `Vec<u8>`'s `Deserialize`. The type is private, so only its name
/// identifies it.
fn is_serde_byte_vec_visitor<V>() -> bool {
    let name = type_name::<V>();
    name.ends_with("::deserialize::VecVisitor<u8>") && name.starts_with("serde")
}

macro_rules! integers {
    ($($method:ident $visit:ident $type:ident),+) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ValueError> {
            visitor.$visit(self.to_integer::<$type>(stringify!($type))?)
        }
    )+};
}

impl<'de> Deserializer<'de> for Cell<'de, '_> {
    type Error = ValueError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ValueError> {
        match *self.value {
            Value::Null => visitor.visit_unit(),
            Value::Int(number) => visitor.visit_i64(number),
            Value::UInt(number) => visitor.visit_u64(number),
            Value::Float(number) => visitor.visit_f32(number),
            Value::Double(number) => visitor.visit_f64(number),
            Value::Bytes(_) => self.deserialize_bytes(visitor),
            _ if self.is_json() => self.parse_json(|parser| parser.deserialize_any(visitor)),
            _ => self.deserialize_str(visitor),
        }
    }

    integers! {
        deserialize_i8 visit_i8 i8, deserialize_i16 visit_i16 i16, deserialize_i32 visit_i32 i32,
        deserialize_i64 visit_i64 i64, deserialize_i128 visit_i128 i128, deserialize_u8 visit_u8 u8,
        deserialize_u16 visit_u16 u16, deserialize_u32 visit_u32 u32, deserialize_u64 visit_u64 u64,
        deserialize_u128 visit_u128 u128
    }

    #[inline]
    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ValueError> {
        if self.is_json() && matches!(self.value.as_bytes(), Some(b"true" | b"false")) {
            return self.deserialize_any(visitor);
        }
        match self.to_integer::<u8>("bool")? {
            bit @ ..=1 => visitor.visit_bool(bit == 1),
            _ => Err(self.conversion_error("bool")),
        }
    }

    #[inline]
    fn deserialize_f32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ValueError> {
        let number = match *self.value {
            Value::Float(number) => Some(number),
            Value::Double(wide) => Some(wide as f32).filter(|&narrow| f64::from(narrow) == wide),
            _ => self.to_float(),
        };
        visitor.visit_f32(number.ok_or_else(|| self.conversion_error("f32"))?)
    }

    #[inline]
    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ValueError> {
        let number = match *self.value {
            Value::Float(number) => Some(number.into()),
            Value::Double(number) => Some(number),
            _ => self.to_float(),
        };
        visitor.visit_f64(number.ok_or_else(|| self.conversion_error("f64"))?)
    }

    #[inline]
    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ValueError> {
        if let Value::Text(Cow::Borrowed(text)) = *self.value {
            return visitor.visit_borrowed_str(text);
        }
        match self.into_text()? {
            Cow::Borrowed(text) => visitor.visit_borrowed_str(text),
            Cow::Owned(text) => visitor.visit_string(text),
        }
    }

    #[inline]
    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ValueError> {
        self.deserialize_str(visitor)
    }

    fn deserialize_char<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ValueError> {
        self.deserialize_str(visitor)
    }

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ValueError> {
        match *self.value {
            Value::Bytes(Cow::Borrowed(bytes)) => visitor.visit_borrowed_bytes(bytes),
            Value::Text(Cow::Borrowed(text)) => visitor.visit_borrowed_bytes(text.as_bytes()),
            _ => visitor.visit_bytes(
                self.value
                    .as_bytes()
                    .ok_or_else(|| self.conversion_error("bytes"))?,
            ),
        }
    }

    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ValueError> {
        self.deserialize_bytes(visitor)
    }

    /// `Vec<u8>` deserializes as a sequence.
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ValueError> {
        if self.is_json() && !is_serde_byte_vec_visitor::<V>() {
            return self.deserialize_any(visitor);
        }
        let bytes = self
            .value
            .as_bytes()
            .ok_or_else(|| self.conversion_error("bytes"))?;
        if !is_serde_byte_vec_visitor::<V>() {
            return SeqDeserializer::new(bytes.iter().copied()).deserialize_any(visitor);
        }
        // The visitor would push one byte at a time, so it only creates the empty vector.
        let empty = SeqDeserializer::<_, ValueError>::new(core::iter::empty::<u8>());
        let mut value = visitor.visit_seq(empty)?;
        let vector = cast!(&mut value, &mut Vec<u8>).map_err(|_| self.conversion_error("bytes"))?;
        vector.extend_from_slice(bytes);
        Ok(value)
    }

    /// `[u8; N]` deserializes as a tuple.
    fn deserialize_tuple<V: Visitor<'de>>(
        self,
        _: usize,
        visitor: V,
    ) -> Result<V::Value, ValueError> {
        self.deserialize_seq(visitor)
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ValueError> {
        match *self.value {
            Value::Null => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    #[inline]
    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, ValueError> {
        let date_time = match *self.value {
            Value::DateTime(date_time) if name == PACKED => date_time,
            Value::Date(date) if name == PACKED => DateTime::from(date),
            _ => return visitor.visit_newtype_struct(self),
        };
        let mut packed = [0; 16];
        packed[..11].copy_from_slice(&date_time.pack());
        visitor.visit_u128(u128::from_le_bytes(packed))
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, ValueError> {
        if self.is_json() {
            return self.parse_json(|parser| parser.deserialize_enum(name, variants, visitor));
        }
        visitor.visit_enum(CowStrDeserializer::new(self.into_text()?))
    }

    #[inline]
    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ValueError> {
        visitor.visit_unit()
    }

    /// Text that is read as a map can only be JSON, whatever the type of its column.
    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ValueError> {
        self.parse_json(|parser| parser.deserialize_map(visitor))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, ValueError> {
        self.parse_json(|parser| parser.deserialize_struct(name, fields, visitor))
    }

    forward_to_deserialize_any!(unit unit_struct tuple_struct identifier);
}

#[cfg(test)]
mod tests {
    use serde::de::{Deserialize, Error};

    use super::*;

    /// If a new serde or compiler renamed that visitor, blobs would silently become slow.
    #[test]
    fn only_serdes_byte_vec_visitor_is_recognized() {
        struct Probe(bool);
        impl<'de> Deserializer<'de> for Probe {
            type Error = ValueError;

            fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, ValueError> {
                assert_eq!(
                    is_serde_byte_vec_visitor::<V>(),
                    self.0,
                    "{}",
                    type_name::<V>()
                );
                Err(ValueError::custom("seen"))
            }

            forward_to_deserialize_any! {
                bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
                unit_struct newtype_struct seq tuple tuple_struct map struct enum identifier ignored_any
            }
        }
        Vec::<u8>::deserialize(Probe(true)).unwrap_err();
        Vec::<u16>::deserialize(Probe(false)).unwrap_err();
        alloc::collections::VecDeque::<u8>::deserialize(Probe(false)).unwrap_err();
    }
}
