//! One value on the wire, as text and in binary.

use alloc::borrow::Cow;
use alloc::format;
use alloc::string::ToString;
use alloc::vec::Vec;

use super::de::Cell;
use super::encoding::Encoding;
use super::{Column, Date, DateTime, Time, Value};
use crate::wire::{Reader, WriteFields};
use crate::{ProtocolError, ValueError};

const TEXT_NULL: u8 = 0xfb;

#[inline]
pub(crate) fn to_text_or_bytes(bytes: &[u8]) -> Value<'_> {
    str::from_utf8(bytes).map_or(Value::Bytes(Cow::Borrowed(bytes)), |text| {
        Value::Text(Cow::Borrowed(text))
    })
}

#[inline(always)]
pub(crate) fn read_binary<'a>(
    encoding: Encoding,
    rest: &mut Reader<'a>,
) -> Result<Value<'a>, ProtocolError> {
    Ok(match encoding {
        Encoding::Null => Value::Null,
        Encoding::Int(1) => Value::Int(i8::from_le_bytes(rest.read_array()?).into()),
        Encoding::Int(2) => Value::Int(i16::from_le_bytes(rest.read_array()?).into()),
        Encoding::Int(4) => Value::Int(i32::from_le_bytes(rest.read_array()?).into()),
        Encoding::Int(_) => Value::Int(i64::from_le_bytes(rest.read_array()?)),
        Encoding::UInt(1) => Value::UInt(rest.read_u8()?.into()),
        Encoding::UInt(2) => Value::UInt(rest.read_u16()?.into()),
        Encoding::UInt(4) => Value::UInt(rest.read_u32()?.into()),
        Encoding::UInt(_) => Value::UInt(u64::from_le_bytes(rest.read_array()?)),
        Encoding::Float => Value::Float(f32::from_le_bytes(rest.read_array()?)),
        Encoding::Double => Value::Double(f64::from_le_bytes(rest.read_array()?)),
        Encoding::Text => to_text_or_bytes(rest.read_length_prefixed()?),
        Encoding::Bytes | Encoding::ComputedBit => {
            Value::Bytes(Cow::Borrowed(rest.read_length_prefixed()?))
        }
        Encoding::Decimal => Value::Decimal(Cow::Borrowed(
            str::from_utf8(rest.read_length_prefixed()?)
                .map_err(|_| ProtocolError::Malformed("decimal"))?,
        )),
        Encoding::Date => Value::Date(DateTime::unpack(read_zero_padded(rest)?).date),
        Encoding::DateTime => Value::DateTime(DateTime::unpack(read_zero_padded(rest)?)),
        Encoding::Time => {
            let [negative, a, b, c, d, hour, minutes, seconds, fraction @ ..] =
                read_zero_padded::<12>(rest)?;
            let hours = u64::from(u32::from_le_bytes([a, b, c, d])) * 24 + u64::from(hour);
            let hours = hours.try_into().map_err(|_| {
                ProtocolError::Malformed("TIME value (its hour count overflows `Time::hours`)")
            })?;
            Value::Time(Time {
                negative: negative != 0,
                hours,
                minutes,
                seconds,
                microseconds: u32::from_le_bytes(fraction),
            })
        }
    })
}

/// Reads a date or time, whose trailing zero fields are omitted on the wire.
#[inline]
fn read_zero_padded<const N: usize>(rest: &mut Reader<'_>) -> Result<[u8; N], ProtocolError> {
    let (bytes, mut buffer) = (rest.read_length_prefixed()?, [0; N]);
    buffer
        .get_mut(..bytes.len())
        .ok_or(ProtocolError::Malformed("date or time"))?
        .copy_from_slice(bytes);
    Ok(buffer)
}

/// Reads the next cell of a text row. Returns `None` for `NULL`.
#[inline]
pub(super) fn read_text<'a>(rest: &mut Reader<'a>) -> Result<Option<&'a [u8]>, ProtocolError> {
    match rest.0 {
        [TEXT_NULL, ..] => rest.read_u8().map(|_| None),
        _ => rest.read_length_prefixed().map(Some),
    }
}

#[inline(always)]
pub(super) fn parse_text(encoding: Encoding, bytes: &[u8]) -> Result<Value<'_>, ProtocolError> {
    let text = || str::from_utf8(bytes).ok();
    let value = match encoding {
        Encoding::Text | Encoding::Null => Some(to_text_or_bytes(bytes)),
        Encoding::Bytes | Encoding::ComputedBit => Some(Value::Bytes(Cow::Borrowed(bytes))),
        Encoding::UInt(_) => parse_digits(bytes).map(Value::UInt),
        Encoding::Int(_) => match bytes {
            [b'-', magnitude @ ..] => {
                parse_digits(magnitude).and_then(|magnitude| 0i64.checked_sub_unsigned(magnitude))
            }
            // Servers label some unsigned expressions as signed.
            _ => {
                return parse_digits(bytes)
                    .map(|magnitude| {
                        magnitude
                            .try_into()
                            .map_or(Value::UInt(magnitude), Value::Int)
                    })
                    .ok_or_else(|| create_parse_error(encoding));
            }
        }
        .map(Value::Int),
        Encoding::Float => text().and_then(|text| text.parse().ok()).map(Value::Float),
        Encoding::Double => text().and_then(|text| text.parse().ok()).map(Value::Double),
        Encoding::Decimal => text().map(|text| Value::Decimal(Cow::Borrowed(text))),
        Encoding::Date => Date::parse(bytes).map(Value::Date),
        Encoding::DateTime => DateTime::parse(bytes).map(Value::DateTime),
        Encoding::Time => Time::parse(bytes).map(Value::Time),
    };
    value.ok_or_else(|| create_parse_error(encoding))
}

/// Returns the error for a text cell that is invalid for `encoding`. It omits the cell's bytes,
/// which may be secret.
#[cold]
fn create_parse_error(encoding: Encoding) -> ProtocolError {
    ProtocolError::Malformed(match encoding {
        Encoding::UInt(_) => "unsigned integer cell (expected decimal digits that fit 64 bits)",
        Encoding::Int(_) => "signed integer cell (expected a decimal integer that fits 64 bits)",
        Encoding::Float => "FLOAT cell (expected a floating-point number)",
        Encoding::Double => "DOUBLE cell (expected a floating-point number)",
        Encoding::Date => "DATE cell (expected YYYY-MM-DD)",
        Encoding::DateTime => "DATETIME cell (expected YYYY-MM-DD hh:mm:ss[.ffffff])",
        Encoding::Time => "TIME cell (expected [-]hh:mm:ss[.ffffff])",
        Encoding::Decimal => "DECIMAL cell (expected UTF-8 text)",
        // `parse_text` accepts any bytes for these encodings.
        Encoding::Null | Encoding::Text | Encoding::Bytes | Encoding::ComputedBit => "string cell",
    })
}

#[inline]
pub(super) fn parse_digits(bytes: &[u8]) -> Option<u64> {
    bytes.first()?;
    bytes.iter().try_fold(0u64, |value, byte| {
        let digit = byte.is_ascii_digit().then(|| byte - b'0')?;
        value.checked_mul(10)?.checked_add(digit.into())
    })
}

/// Appends `value`, an integer in `width` bytes. `NULL` appends nothing.
#[inline]
pub(crate) fn write_binary(value: &Value<'_>, width: u8, out: &mut Vec<u8>) {
    match value {
        Value::Null => {}
        Value::Int(number) => out.extend_from_slice(&number.to_le_bytes()[..width.into()]),
        Value::UInt(number) => out.extend_from_slice(&number.to_le_bytes()[..width.into()]),
        Value::Float(number) => out.extend(number.to_le_bytes()),
        Value::Double(number) => out.extend(number.to_le_bytes()),
        Value::Decimal(text) | Value::Text(text) => out.write_length_prefixed(text.as_bytes()),
        Value::Bytes(bytes) => out.write_length_prefixed(bytes),
        Value::Date(date) => out.write_length_prefixed(&DateTime::from(*date).pack()[..4]),
        Value::DateTime(date_time) => out.write_length_prefixed(&date_time.pack()),
        Value::Time(time) => {
            out.extend([12, time.negative.into()]);
            out.extend((time.hours / 24).to_le_bytes());
            out.extend([(time.hours % 24) as u8, time.minutes, time.seconds]);
            out.extend(time.microseconds.to_le_bytes());
        }
    }
}

/// Appends `value` as a cell of `column`, converting it if that loses nothing.
pub(super) fn write_binary_as(
    value: Value<'_>,
    column: &Column,
    encoding: Encoding,
    out: &mut Vec<u8>,
) -> Result<(), ValueError> {
    fn convert_value<'a, T: serde::Deserialize<'a>>(value: Value<'a>) -> Result<T, ValueError> {
        let kind = value.column_type();
        T::deserialize(Cell::new(&value, kind))
    }

    let (value, width) = match encoding {
        Encoding::Int(width) | Encoding::UInt(width) => {
            let (number, span) = (convert_value::<i128>(value)?, 1i128 << (8 * width));
            let minimum = if encoding == Encoding::Int(width) {
                -span / 2
            } else {
                0
            };
            if !(minimum..minimum + span).contains(&number) {
                return Err(ValueError::new(format_args!(
                    "{number} is out of the column's range"
                )));
            }
            (Value::Int(number as i64), width)
        }
        Encoding::Float => (Value::Float(convert_value(value)?), 0),
        Encoding::Double => (Value::Double(convert_value(value)?), 0),
        Encoding::Date => (Value::Date(convert_value(value)?), 0),
        Encoding::DateTime => (Value::DateTime(convert_value(value)?), 0),
        Encoding::Time => (Value::Time(convert_value(value)?), 0),
        Encoding::Null => {
            return Err(ValueError::new(format_args!(
                "type {} holds only NULL",
                column.kind.0
            )));
        }
        _ if value.as_bytes().is_some() => (value, 0),
        _ => (Value::Text(value.to_string().into()), 0),
    };
    write_binary(&value, width, out);
    Ok(())
}

/// Appends `value` as a cell of a text row.
pub(super) fn write_text(value: &Value<'_>, column: &Column, out: &mut Vec<u8>) {
    match (value, value.as_bytes()) {
        (Value::Null, _) => out.push(TEXT_NULL),
        (_, Some(bytes)) => out.write_length_prefixed(bytes),
        _ => out.write_length_prefixed(format!("{value:.*}", column.decimals.into()).as_bytes()),
    }
}
