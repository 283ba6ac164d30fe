//! `BIT` values that an expression computed.
//!
//! Depending on the function and the query plan, both servers send such a value either as
//! big-endian bytes or as decimal digits, with the same column metadata.

use alloc::borrow::Cow;

use super::cell::parse_digits;
use super::encoding::from_big_endian;
use super::{Column, Value};
use crate::ValueError;

/// MariaDB sets `BINARY_FLAG` on an expression, and then sends either digits or the column's full
/// width. MySQL may also send fewer bytes: those of a narrower operand of `IF` or `CASE`.
const BINARY_FLAG: u16 = 128;

/// Returns `value` as big-endian bytes, or an error if it is valid in both encodings.
pub(super) fn normalize<'a>(value: Value<'a>, column: &Column) -> Result<Value<'a>, ValueError> {
    let fits_column = |number: &u64| number.checked_shr(column.length).unwrap_or(0) == 0;
    let bytes = value.as_bytes().unwrap_or_default();
    let is_from_mariadb = column.flags & BINARY_FLAG != 0;
    // MySQL's `IF` and `CASE` transcode the bytes from Latin-1 to UTF-8, as if they were text.
    if !is_from_mariadb && !bytes.is_ascii() && str::from_utf8(bytes).is_ok() {
        return Err(ambiguity_error(
            column,
            "it may have been transcoded to UTF-8",
        ));
    }
    let has_leading_zero = matches!(bytes, [b'0', _, ..]);
    let Some(decimal) =
        parse_digits(bytes).filter(|number| fits_column(number) && !has_leading_zero)
    else {
        return Ok(value);
    };
    let width = column.length.div_ceil(8) as usize;
    let has_binary_length = bytes.len() == width || bytes.len() < width && !is_from_mariadb;
    if let Some(binary) =
        from_big_endian(bytes).filter(|number| has_binary_length && fits_column(number))
    {
        return Err(ambiguity_error(
            column,
            format_args!("it is {decimal} or {binary}"),
        ));
    }
    Ok(Value::Bytes(Cow::Owned(
        decimal.to_be_bytes()[8 - width..].into(),
    )))
}

fn ambiguity_error(column: &Column, reason: impl core::fmt::Display) -> ValueError {
    ValueError::new(format_args!(
        "the server's encoding of this computed BIT({}) value is ambiguous: {reason}; \
         select CAST(expression AS UNSIGNED)",
        column.length
    ))
}
