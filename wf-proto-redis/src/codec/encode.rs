//! The encoder. The output is exactly one RESP value, whatever bytes the value contains.

use alloc::string::{String, ToString};
use alloc::vec::Vec;

use crate::{Blob, Value};

/// A version of the protocol.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Version {
    /// The initial version of every connection.
    #[default]
    Resp2,
    /// The version that `HELLO 3` selects.
    Resp3,
}

/// A destination for encoded bytes.
pub trait Sink {
    /// Appends `bytes`.
    fn write(&mut self, bytes: &[u8]);

    /// Appends a string, which may be shared instead of copied.
    #[inline]
    fn write_blob(&mut self, blob: &Blob) {
        self.write(blob);
    }
}

impl Sink for Vec<u8> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }
}

/// Writes `value`. In RESP2, each RESP3 type is converted as Redis converts it. A line break in a
/// status or an error becomes a space.
pub fn encode(value: &Value, version: Version, out: &mut impl Sink) {
    let is_resp3 = version == Version::Resp3;
    let (kind, items) = match value {
        Value::Nil if is_resp3 => return out.write(b"_\r\n"),
        Value::Nil => return out.write(b"$-1\r\n"),
        Value::Status(text) => return write_line(b'+', text, out),
        Value::Error(error) => return write_line(b'-', error.text(), out),
        Value::Int(number) => {
            return write_line(b':', itoa::Buffer::new().format(*number).as_bytes(), out);
        }
        Value::Bool(boolean) if is_resp3 => {
            return out.write(if *boolean { b"#t\r\n" } else { b"#f\r\n" });
        }
        Value::Bool(boolean) => return write_header(b':', (*boolean).into(), out),
        Value::Double(number) if is_resp3 => {
            return write_line(b',', format_double(*number).as_bytes(), out);
        }
        Value::Double(number) => {
            return write_string(b'$', b"", &format_double(*number).into(), out);
        }
        Value::BigNumber(digits) if is_resp3 => return write_line(b'(', digits, out),
        Value::Verbatim([a, b, c], text) if is_resp3 => {
            return write_string(b'=', &[*a, *b, *c, b':'], text, out);
        }
        Value::Bulk(text) | Value::BigNumber(text) | Value::Verbatim(_, text) => {
            return write_string(b'$', b"", text, out);
        }
        Value::Map(pairs) => {
            if is_resp3 {
                write_header(b'%', pairs.len(), out);
            } else {
                write_header(b'*', pairs.len() * 2, out);
            }
            let items = pairs.iter().flat_map(|(key, value)| [key, value]);
            return items.for_each(|item| encode(item, version, out));
        }
        Value::Set(items) if is_resp3 => (b'~', items),
        Value::Push(items) if is_resp3 => (b'>', items),
        Value::Array(items) | Value::Set(items) | Value::Push(items) => (b'*', items),
    };
    write_header(kind, items.len(), out);
    items.iter().for_each(|item| encode(item, version, out));
}

/// Writes the line with the type byte `kind` and `length`.
#[inline(always)]
pub(crate) fn write_header(kind: u8, length: usize, out: &mut impl Sink) {
    let digit = |number: usize| b'0' + number as u8;
    match length {
        0..10 => out.write(&[kind, digit(length), b'\r', b'\n']),
        10..100 => out.write(&[kind, digit(length / 10), digit(length % 10), b'\r', b'\n']),
        _ => write_line(kind, itoa::Buffer::new().format(length).as_bytes(), out),
    }
}

fn write_line(kind: u8, text: &[u8], out: &mut impl Sink) {
    let mut separator = kind;
    for segment in text.split(|byte| matches!(byte, b'\r' | b'\n')) {
        out.write(&[core::mem::replace(&mut separator, b' ')]);
        out.write(segment);
    }
    out.write(b"\r\n");
}

#[inline(always)]
fn write_string(kind: u8, prefix: &[u8], text: &Blob, out: &mut impl Sink) {
    write_header(kind, prefix.len() + text.len(), out);
    out.write(prefix);
    out.write_blob(text);
    out.write(b"\r\n");
}

/// Returns the shortest text that parses back to `number`.
pub(crate) fn format_double(number: f64) -> String {
    match number.abs() {
        magnitude if magnitude.is_nan() => "nan".into(),
        0.0 | 1e-5..1e17 => number.to_string(),
        _ => alloc::format!("{number:e}"),
    }
}
