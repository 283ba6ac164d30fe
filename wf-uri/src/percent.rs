//! Percent coding.
//!
//! Encoding treats its input as data, so `%` is always escaped and decoding restores the input.
//! Decoding leaves a `%` that starts no escape as it is. Both borrow when nothing changes.

use alloc::borrow::Cow;
use alloc::string::String;
use alloc::vec::Vec;

use crate::class::Class;

/// The component that text is encoded for, which determines the bytes that are not escaped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum EncodeSet {
    /// Anywhere, a query's keys and values included: keeps only letters, digits and `-._~`.
    Component,
    /// A user name or a password: also keeps `!$&'()*+,;=`.
    Userinfo,
    /// One path segment: also keeps `:` and `@`. The segments `.` and `..` keep their meaning.
    Segment,
    /// A complete path: also keeps `/`.
    Path,
    /// A complete query: also keeps `?`.
    Query,
    /// A fragment, which allows what a query does.
    Fragment,
    /// A key or value of a form: as [`Component`](Self::Component), but a space becomes `+`.
    Form,
}

impl EncodeSet {
    fn allowed_class(self) -> Class {
        match self {
            Self::Component | Self::Form => Class::UNRESERVED,
            Self::Userinfo => Class::NAME,
            Self::Segment => Class::SEGMENT,
            Self::Path => Class::PATH,
            Self::Query | Self::Fragment => Class::QUERY,
        }
    }
}

/// Escapes every byte of `text` that `set` does not keep.
pub fn encode(text: &str, set: EncodeSet) -> Cow<'_, str> {
    if set.allowed_class().skip(text.as_bytes(), 0) == text.len() {
        return Cow::Borrowed(text);
    }
    let mut out = String::new();
    encode_into(&mut out, text, set);
    Cow::Owned(out)
}

/// Appends `data`, which need not be UTF-8, to `out` as [`encode`] would write it.
pub fn encode_into(out: &mut String, data: impl AsRef<[u8]>, set: EncodeSet) {
    let (data, allowed_class) = (data.as_ref(), set.allowed_class());
    out.reserve(data.len() + data.len() / 2);
    let is_plus = |byte| byte == b' ' && set == EncodeSet::Form;
    let mut offset = 0;
    while let Some(&byte) = data.get(offset) {
        if is_plus(byte) {
            out.push('+');
            offset += 1;
        } else {
            offset += push_encoded_prefix(out, &data[offset..], allowed_class, is_plus);
        }
    }
}

/// Appends a bounded prefix of `data` with the bytes outside `allowed_class` escaped, and returns the
/// prefix's length. It ends before the first byte for which `is_delimiter` is true.
#[inline(always)]
pub(crate) fn push_encoded_prefix(
    out: &mut String,
    data: &[u8],
    allowed_class: Class,
    is_delimiter: impl Fn(u8) -> bool,
) -> usize {
    const BLOCK_BYTES: usize = 64;
    let mut block = [0; 3 * BLOCK_BYTES];
    let (mut consumed, mut written) = (0, 0);
    // Mixed text defeats branch prediction, so three bytes are written for every input byte.
    for &byte in data
        .iter()
        .take(BLOCK_BYTES)
        .take_while(|&&byte| !is_delimiter(byte))
    {
        let (plain, [high, low]) = (allowed_class.contains(byte), DIGITS[usize::from(byte)]);
        let first = if plain { byte } else { b'%' };
        block[written..written + 3].copy_from_slice(&[first, high, low]);
        written += if plain { 1 } else { 3 };
        consumed += 1;
    }
    out.push_str(str::from_utf8(&block[..written]).expect("encoded text is ASCII"));
    consumed
}

/// Decodes escapes, but not `+`. Invalid UTF-8 becomes U+FFFD.
pub fn decode(text: &str) -> Cow<'_, str> {
    to_lossy_text(text, decode_bytes(text))
}

/// Decodes escapes into the exact bytes. `+` is unchanged.
pub fn decode_bytes(text: &str) -> Cow<'_, [u8]> {
    unescape(text.as_bytes(), b'+')
}

/// Decodes a key or value of a form or query, where `+` is a space. Invalid UTF-8 becomes U+FFFD.
pub fn decode_form(text: &str) -> Cow<'_, str> {
    to_lossy_text(text, unescape(text.as_bytes(), b' '))
}

/// Decodes escapes, and writes `plus` for each `+`.
#[inline]
fn unescape(bytes: &[u8], plus: u8) -> Cow<'_, [u8]> {
    let first = match plus {
        b'+' => memchr::memchr(b'%', bytes),
        _ => memchr::memchr2(b'%', b'+', bytes),
    };
    let Some(mut read) = first else {
        return Cow::Borrowed(bytes);
    };
    let mut out = Vec::from(bytes);
    let mut written = read;
    while let Some(&byte) = bytes.get(read) {
        let (byte, used) = match byte {
            b'%' => decode_escape_at(bytes, read).map_or((byte, 1), |decoded| (decoded, 3)),
            b'+' => (plus, 1),
            _ => (byte, 1),
        };
        out[written] = byte;
        written += 1;
        read += used;
    }
    out.truncate(written);
    Cow::Owned(out)
}

fn to_lossy_text<'a>(text: &'a str, decoded: Cow<'_, [u8]>) -> Cow<'a, str> {
    match decoded {
        Cow::Borrowed(_) => Cow::Borrowed(text),
        Cow::Owned(bytes) => Cow::Owned(
            String::from_utf8(bytes)
                .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()),
        ),
    }
}

/// The decoded value of the escape at `offset`, if there is a complete one.
#[inline]
pub(crate) fn decode_escape_at(bytes: &[u8], offset: usize) -> Option<u8> {
    let &[b'%', high, low] = bytes.get(offset..offset + 3)? else {
        return None;
    };
    let (high, low) = (VALUES[usize::from(high)], VALUES[usize::from(low)]);
    ((high | low) < 16).then_some(high << 4 | low)
}

#[inline]
pub(crate) fn push_escape(out: &mut String, byte: u8) {
    out.push('%');
    for digit in DIGITS[usize::from(byte)] {
        // The mask lets the compiler drop the path for longer characters.
        out.push(char::from(digit & 0x7f));
    }
}

/// The two hexadecimal digits of each byte.
static DIGITS: [[u8; 2]; 256] = {
    let (mut table, mut byte, digits) = ([[0; 2]; 256], 0, b"0123456789ABCDEF");
    while byte < 256 {
        table[byte] = [digits[byte >> 4], digits[byte & 15]];
        byte += 1;
    }
    table
};

/// The value of each hexadecimal digit, and 255 for any other byte.
static VALUES: [u8; 256] = {
    let (mut table, mut byte) = ([u8::MAX; 256], 0);
    while byte < 128 {
        if let Some(value) = (byte as u8 as char).to_digit(16) {
            table[byte] = value as u8;
        }
        byte += 1;
    }
    table
};
