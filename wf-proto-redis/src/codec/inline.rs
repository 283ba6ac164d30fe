//! Inline commands, as typed into a terminal.

use alloc::vec::Vec;

use crate::{Blob, RespError};

const UNBALANCED: RespError = RespError::Invalid("inline command: unbalanced quotes");

/// Splits `line` at whitespace outside quotes. Double quotes allow escapes such as `\x41`, and
/// single quotes only `\'`.
pub(super) fn split(mut line: &[u8]) -> Result<Vec<Blob>, RespError> {
    let mut argv = Vec::new();
    loop {
        line = line.trim_ascii_start();
        if line.is_empty() {
            return Ok(argv);
        }
        let is_delimiter = |byte: &u8| byte.is_ascii_whitespace() || b"\"'".contains(byte);
        let (unquoted, rest) =
            line.split_at(line.iter().position(is_delimiter).unwrap_or(line.len()));
        line = rest;
        if let [quote @ (b'"' | b'\''), rest @ ..] = line {
            let mut argument = unquoted.to_vec();
            line = unquote(*quote, rest, &mut argument)?;
            argv.push(argument.into());
        } else {
            argv.push(unquoted.into());
        }
    }
}

/// Appends `text` to `argument` up to the closing `quote`, and returns the remainder.
fn unquote<'a>(
    quote: u8,
    mut text: &'a [u8],
    argument: &mut Vec<u8>,
) -> Result<&'a [u8], RespError> {
    let parse_hex_digit = |digit: u8| char::from(digit).to_digit(16).map(|value| value as u8);
    loop {
        let (byte, consumed) = match (quote, text) {
            (b'"', &[b'\\', b'x', high, low, ..])
                if let Some((high, low)) = parse_hex_digit(high).zip(parse_hex_digit(low)) =>
            {
                (high << 4 | low, 4)
            }
            (b'"', [b'\\', b'n', ..]) => (b'\n', 2),
            (b'"', [b'\\', b'r', ..]) => (b'\r', 2),
            (b'"', [b'\\', b't', ..]) => (b'\t', 2),
            (b'"', [b'\\', b'b', ..]) => (8, 2),
            (b'"', [b'\\', b'a', ..]) => (7, 2),
            (b'"', &[b'\\', byte, ..]) | (_, &[b'\\', byte @ b'\'', ..]) => (byte, 2),
            (_, [byte, rest @ ..]) if *byte == quote => {
                let is_separated = rest.first().is_none_or(u8::is_ascii_whitespace);
                return is_separated.then_some(rest).ok_or(UNBALANCED);
            }
            (_, &[byte, ..]) => (byte, 1),
            (_, []) => return Err(UNBALANCED),
        };
        argument.push(byte);
        text = &text[consumed..];
    }
}
