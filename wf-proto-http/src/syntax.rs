//! The small grammars of RFC 9110, shared by decoders, encoders and setters.

use alloc::string::String;
use core::fmt::Write;
use core::net::Ipv6Addr;

use crate::scan::Run;

pub(crate) const fn alphanumeric_and(extra: &[u8]) -> [bool; 256] {
    let mut table = [false; 256];
    let mut index = 0;
    while index < 256 {
        table[index] = (index as u8).is_ascii_alphanumeric();
        index += 1;
    }
    index = 0;
    while index < extra.len() {
        table[extra[index] as usize] = true;
        index += 1;
    }
    table
}

static TOKEN: [bool; 256] = alphanumeric_and(b"!#$%&'*+-.^_`|~");
static REG_NAME: [bool; 256] = alphanumeric_and(b"-._~!$&'()*+,;=");

#[inline]
pub(crate) fn is_token_byte(byte: u8) -> bool {
    TOKEN[usize::from(byte)]
}

/// The index of the first byte from `start` on that is not a token byte, else `input.len()`.
#[inline]
pub(crate) fn find_token_end(input: &[u8], start: usize) -> usize {
    start
        + input[start..]
            .iter()
            .take_while(|&&b| is_token_byte(b))
            .count()
}

pub(crate) fn is_token(bytes: &[u8]) -> bool {
    !bytes.is_empty() && find_token_end(bytes, 0) == bytes.len()
}

#[inline]
pub(crate) const fn is_value_byte(byte: u8) -> bool {
    !byte.is_ascii_control() || byte == b'\t'
}

pub(crate) fn is_value(bytes: &[u8]) -> bool {
    bytes[Run::Line.end(bytes, 0)..]
        .iter()
        .all(|&byte| is_value_byte(byte))
}

/// Converts bytes that were already validated to text.
#[inline]
pub(crate) fn to_str(checked: &[u8]) -> &str {
    str::from_utf8(checked).expect("tokens and targets are checked before they are stored")
}

/// Returns `bytes` as text, with every non-ASCII byte percent-encoded.
pub(crate) fn escape_non_ascii(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for &byte in bytes {
        if byte.is_ascii() {
            text.push(byte.into());
        } else {
            write!(text, "%{byte:02X}").expect("writing to a string cannot fail");
        }
    }
    text
}

/// The items of a comma-separated value, trimmed, empty ones included.
#[inline]
pub(crate) fn items(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    value.split(|&byte| byte == b',').map(<[u8]>::trim_ascii)
}

/// Compares a token or value with a word of lower-case letters and `-`.
///
/// Setting bit 5 folds case. It also turns CR into `-`, but neither can hold a CR.
#[inline(always)]
pub(crate) fn eq_lowercase<const N: usize>(bytes: &[u8], word: &[u8; N]) -> bool {
    fn eq_at<const W: usize>(a: &[u8], b: &[u8], offset: usize) -> bool {
        let load = |bytes: &[u8]| {
            let mut word = [0; 8];
            word[..W].copy_from_slice(&bytes[offset..offset + W]);
            u64::from_le_bytes(word)
        };
        load(a) | 0x2020_2020_2020_2020 >> (64 - 8 * W) == load(b)
    }
    bytes.len() == N
        && match N {
            8.. => (0..N.div_ceil(8)).all(|i| eq_at::<8>(bytes, word, (8 * i).min(N - 8))),
            4.. => eq_at::<4>(bytes, word, 0) && eq_at::<4>(bytes, word, N - 4),
            _ => bytes.eq_ignore_ascii_case(word),
        }
}

/// Decimal digits only: unlike `str::parse`, no sign.
#[inline]
pub(crate) fn parse_decimal(digits: &[u8]) -> Option<u64> {
    digits.first()?;
    digits.iter().try_fold(0u64, |number, &byte| {
        number
            .checked_mul(10)?
            .checked_add(char::from(byte).to_digit(10)?.into())
    })
}

/// Whether `input[start..]` is `host [":" port]`. The preceding bytes only allow vector loads.
#[inline]
pub(crate) fn is_authority(input: &[u8], start: usize) -> bool {
    let plain_end = Run::Name.end(input, start);
    (plain_end > start && is_port(&input[plain_end..])) || is_unusual_authority(&input[start..])
}

#[inline]
fn is_port(rest: &[u8]) -> bool {
    match rest {
        [] => true,
        [b':', digits @ ..] => digits.iter().all(u8::is_ascii_digit),
        _ => false,
    }
}

fn is_unusual_authority(authority: &[u8]) -> bool {
    if let [b'[', literal @ ..] = authority {
        return literal
            .iter()
            .position(|&byte| byte == b']')
            .is_some_and(|end| {
                let address = str::from_utf8(&literal[..end]);
                address.is_ok_and(|text| text.parse::<Ipv6Addr>().is_ok())
                    && is_port(&literal[end + 1..])
            });
    }
    let mut rest = authority;
    loop {
        rest = match rest {
            [b'%', a, b, rest @ ..] if a.is_ascii_hexdigit() && b.is_ascii_hexdigit() => rest,
            [byte, rest @ ..] if REG_NAME[usize::from(*byte)] => rest,
            _ => return rest.len() < authority.len() && is_port(rest),
        }
    }
}
