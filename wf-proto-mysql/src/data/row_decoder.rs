//! A complete row as a serde type.

use alloc::vec::Vec;
use core::any::type_name;

use serde::de::{Deserialize, Deserializer, Visitor};

use super::buffered::{BufferedCells, FieldType, Probe};
use super::cells::Cells;
use super::column::Columns;
use super::encoding::{ColumnType, Encoding};
use crate::ValueError;

/// Decodes rows into one type, and caches what probing finds about its [buffered](super::buffered)
/// fields. For a type without such fields it stays empty and allocates nothing.
#[derive(Debug, Default)]
pub(crate) struct RowDecoder {
    field_types: Vec<FieldType>,
}

impl RowDecoder {
    #[inline]
    pub(super) fn decode<'a, T: Deserialize<'a>>(
        &mut self,
        columns: &'a Columns,
        payload: &'a [u8],
    ) -> Result<T, ValueError> {
        let result = self.run_pass(columns, payload, Probe::None);
        if self.field_types.is_empty()
            || result.is_ok() && !self.field_types.contains(&FieldType::NeedsProbe)
        {
            return result;
        }
        drop(result);
        self.decode_with_probing(columns, payload)
    }

    #[inline]
    fn run_pass<'a, T: Deserialize<'a>>(
        &mut self,
        columns: &'a Columns,
        payload: &'a [u8],
        probe: Probe,
    ) -> Result<T, ValueError> {
        T::deserialize(RowDeserializer(BufferedCells {
            cells: Cells::new(columns, payload)?,
            field_types: &mut self.field_types,
            probe,
        }))
    }

    #[cold]
    fn decode_with_probing<'a, T: Deserialize<'a>>(
        &mut self,
        columns: &'a Columns,
        payload: &'a [u8],
    ) -> Result<T, ValueError> {
        // In a tagged enum the cached types may be those of another variant.
        self.field_types.clear();
        loop {
            let result = self.run_pass::<T>(columns, payload, Probe::None);
            let mut has_progress = false;
            for index in 0..self.field_types.len() {
                if !matches!(
                    self.field_types[index],
                    FieldType::Unknown | FieldType::NeedsProbe
                ) {
                    continue;
                }
                // Any other error means that decoding fails before this field, or at it with a
                // custom message.
                let field_type = match self.run_pass::<T>(columns, payload, Probe::Mark(index)) {
                    Ok(_) => Some(FieldType::Other),
                    Err(error) => FieldType::from_probe_error(&error)
                        .or(result.is_ok().then_some(FieldType::Other)),
                };
                if let Some(field_type) = field_type {
                    self.field_types[index] = field_type;
                    has_progress = true;
                }
            }
            if !has_progress {
                return result.map_err(|error| self.attribute_error::<T>(columns, payload, error));
            }
        }
    }

    /// Names the column in `error`, if omitting exactly one buffered column changes the outcome.
    fn attribute_error<'a, T: Deserialize<'a>>(
        &mut self,
        columns: &'a Columns,
        payload: &'a [u8],
        error: ValueError,
    ) -> ValueError {
        let mut causes = (0..self.field_types.len()).filter(|&index| {
            self.field_types[index] != FieldType::Direct
                && self
                    .run_pass::<T>(columns, payload, Probe::Omit(index))
                    .err()
                    .as_ref()
                    != Some(&error)
        });
        match (causes.next(), causes.next()) {
            (Some(index), None) if !error.message().starts_with("missing field") => {
                error.in_column(&columns[index].name)
            }
            _ => error,
        }
    }
}

struct RowDeserializer<'a, 't>(BufferedCells<'a, 't>);

/// Implements methods that read the only column of a row.
macro_rules! forward_to_only_column {
    ($($method:ident($($argument:ident: $type:ty),*))+) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(mut self, $($argument: $type,)* visitor: V) -> Result<V::Value, ValueError> {
            self.0.cells.expect_column_count(1)?;
            self.0.cells.convert(|cell| cell.$method($($argument,)* visitor))
        }
    )+};
}

impl<'de> Deserializer<'de> for RowDeserializer<'de, '_> {
    type Error = ValueError;

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ValueError> {
        visitor.visit_map(self.0)
    }

    /// A single JSON column that is not one of `fields` is the struct itself.
    #[inline]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, ValueError> {
        let mut cells = self.0.cells;
        match cells.columns {
            [column] if column.kind == ColumnType::JSON && !fields.contains(&&*column.name) => {
                cells.convert(|cell| cell.deserialize_struct(name, fields, visitor))
            }
            _ => visitor.visit_map(cells),
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ValueError> {
        let mut cells = self.0.cells;
        // Only the type distinguishes the bytes of one text column from the values of a row.
        let expects_bytes = type_name::<V::Value>() == type_name::<Vec<u8>>();
        if cells.is_one_binary_string() || expects_bytes && cells.encodings == [Encoding::Text] {
            cells.convert(|cell| cell.deserialize_seq(visitor))
        } else {
            visitor.visit_seq(cells)
        }
    }

    #[inline]
    fn deserialize_tuple<V: Visitor<'de>>(
        self,
        length: usize,
        visitor: V,
    ) -> Result<V::Value, ValueError> {
        // An array of bytes, such as a UUID.
        if length > 1 && self.0.cells.is_one_binary_string() && size_of::<V::Value>() == length {
            return self.deserialize_seq(visitor);
        }
        self.0.cells.expect_column_count(length)?;
        visitor.visit_seq(self.0.cells)
    }

    #[inline]
    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        length: usize,
        visitor: V,
    ) -> Result<V::Value, ValueError> {
        self.deserialize_tuple(length, visitor)
    }

    forward_to_only_column! {
        deserialize_bool() deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64()
        deserialize_i128() deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64()
        deserialize_u128() deserialize_f32() deserialize_f64() deserialize_char() deserialize_str()
        deserialize_string() deserialize_bytes() deserialize_byte_buf() deserialize_option()
        deserialize_unit() deserialize_newtype_struct(name: &'static str)
        deserialize_enum(name: &'static str, variants: &'static [&'static str])
    }

    serde::forward_to_deserialize_any!(unit_struct map identifier ignored_any);
}
