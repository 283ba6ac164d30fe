//! Cells that serde buffers, as it does for `#[serde(flatten)]` and internally tagged enums.
//!
//! Serde reads such a cell with `deserialize_any`, and later converts the buffered value by its own
//! rules, so the field's type is not visible here. It is found by probing: the row is decoded with a
//! marker in place of the cell, and the resulting error names the type that was expected.

use alloc::vec::Vec;
use core::any::type_name;

use serde::de::{DeserializeSeed, Deserializer, MapAccess, Visitor};

use super::cells::Cells;
use super::de::Cell;
use super::{ColumnType, Value};
use crate::ValueError;

/// A noncharacter. Only `char` and self-describing types accept a buffered `char`.
const MARKER: char = '\u{10FFFF}';

/// What is known about the field that a column is decoded into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FieldType {
    /// The cell has not been buffered.
    Direct,
    /// Not probed. If serde's conversion succeeds, it is exact.
    Unknown,
    /// Not probed, and serde would round the value silently if the field is a float.
    NeedsProbe,
    /// It accepts the marker, or it has no conversion of its own here.
    Other,
    Bool,
    Integer,
    F32,
    F64,
    Text,
    Sequence,
    Enum,
}

impl FieldType {
    /// Returns the type that `error` names, if it is serde's rejection of the marker.
    pub(super) fn from_probe_error(error: &ValueError) -> Option<Self> {
        let (_, expected) = error
            .message()
            .split_once(MARKER)?
            .1
            .split_once(", expected ")?;
        Some(match expected.trim_start_matches("a nonzero ") {
            "a boolean" => Self::Bool,
            "i8" | "i16" | "i32" | "i64" | "isize" | "u8" | "u16" | "u32" | "u64" | "usize" => {
                Self::Integer
            }
            "f32" => Self::F32,
            "f64" => Self::F64,
            "a string" | "a borrowed string" => Self::Text,
            "string or map" => Self::Enum,
            "a sequence" => Self::Sequence,
            other if other.starts_with("an array of") => Self::Sequence,
            _ => Self::Other,
        })
    }
}

/// How one decoding pass deviates from the row.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Probe {
    None,
    /// The marker replaces the cell at this index.
    Mark(usize),
    /// The column at this index is left out.
    Omit(usize),
}

/// A row as a map whose buffered cells are converted by `field_types`.
pub(super) struct BufferedCells<'a, 't> {
    pub(super) cells: Cells<'a>,
    /// By column index. It stays empty until a cell is buffered.
    pub(super) field_types: &'t mut Vec<FieldType>,
    pub(super) probe: Probe,
}

impl<'de> MapAccess<'de> for BufferedCells<'de, '_> {
    type Error = ValueError;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, ValueError> {
        if self.probe == Probe::Omit(self.cells.next_index) {
            self.cells.skip()?;
        }
        self.cells.next_key_seed(seed)
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<S::Value, ValueError> {
        let index = self.cells.next_index;
        if !is_serde_buffer::<S::Value>() || index >= self.cells.columns.len() {
            return self.cells.next_value_seed(seed);
        }
        self.field_types
            .resize(self.cells.columns.len(), FieldType::Direct);
        let field_type = &mut self.field_types[index];
        let is_marked = self.probe == Probe::Mark(index);
        self.cells.convert(|cell| {
            seed.deserialize(BufferedCell {
                cell,
                field_type,
                is_marked,
            })
        })
    }
}

/// Whether `T` is serde's buffer. That type is private, so only its name identifies it.
#[inline]
fn is_serde_buffer<T>() -> bool {
    let name = type_name::<T>();
    name.starts_with("serde") && name.contains("::Content")
}

struct BufferedCell<'a, 'v> {
    cell: Cell<'a, 'v>,
    field_type: &'v mut FieldType,
    is_marked: bool,
}

impl<'de> Deserializer<'de> for BufferedCell<'de, '_> {
    type Error = ValueError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ValueError> {
        let Self {
            cell,
            field_type,
            is_marked,
        } = self;
        if is_marked {
            return visitor.visit_char(MARKER);
        }
        let is_json = cell.kind == ColumnType::JSON;
        match (*field_type, cell.value) {
            (FieldType::Direct | FieldType::Unknown, value) => {
                *field_type = if is_exact_as_f32(value) {
                    FieldType::Unknown
                } else {
                    FieldType::NeedsProbe
                };
                cell.deserialize_any(visitor)
            }
            (_, Value::Null) => visitor.visit_unit(),
            (FieldType::Bool, _) => cell.deserialize_bool(visitor),
            (FieldType::Integer, _) => match cell.to_integer::<u64>("u64") {
                Ok(number) => visitor.visit_u64(number),
                Err(_) => cell.deserialize_i64(visitor),
            },
            (FieldType::F32, _) => cell.deserialize_f32(visitor),
            (FieldType::F64, _) => cell.deserialize_f64(visitor),
            (FieldType::Text, _) => cell.deserialize_str(visitor),
            (FieldType::Enum, _) if !is_json => cell.deserialize_str(visitor),
            (FieldType::Sequence, _) => cell.deserialize_seq(visitor),
            _ => cell.deserialize_any(visitor),
        }
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

/// Whether `value` is no number, or a number that every float type holds exactly.
fn is_exact_as_f32(value: &Value<'_>) -> bool {
    const LIMIT: u64 = 1 << f32::MANTISSA_DIGITS;
    match *value {
        Value::Int(number) => number.unsigned_abs() <= LIMIT,
        Value::UInt(number) => number <= LIMIT,
        Value::Double(number) => f64::from(number as f32) == number,
        _ => true,
    }
}
