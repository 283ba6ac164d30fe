//! Parses the response heads and trailers that the strict parser has rejected.
//!
//! It accepts what browsers accept, and copies each field into the block in canonical form, so
//! that a proxy forwards only valid lines. Requests never use it. No byte is scanned twice.

use core::ops::Range;

use super::lines;
use crate::headers::{Block, Tag};
use crate::{HttpError, Version, syntax};

/// A parsed status line.
#[derive(Debug, Default)]
pub(super) struct StatusLine {
    pub(super) version: Version,
    pub(super) code: u16,
    /// The range of the reason phrase in the input.
    pub(super) reason: Range<usize>,
}

/// A resumable parser of lines that end in LF, with any number of CRs before it.
#[derive(Debug, Default)]
pub(super) struct LenientParser {
    /// The offset of the incomplete line.
    line_start: usize,
    /// `input[line_start..scanned_end]` contains no LF.
    scanned_end: usize,
    /// Whether the previous line was stored as a field, which a folded line may continue.
    follows_field: bool,
}

impl LenientParser {
    /// A parser at offset 0. Removes the fields that the strict parser put in `block`.
    pub(super) fn restart(block: &mut Block) -> Self {
        block.fields.clear();
        block.tags = Tag::NONE;
        Self::default()
    }

    /// Skips empty lines, and parses the status line once it is complete.
    pub(super) fn read_status_line(
        &mut self,
        input: &[u8],
    ) -> Result<Option<StatusLine>, HttpError> {
        while let Some(line) = self.next_line(input) {
            if !line.is_empty() {
                return parse_status_line(input, line).map(Some);
            }
        }
        // A peer that uses another protocol may never send an LF.
        let partial = &input[self.line_start..];
        if !partial.starts_with(b"\r") && !matches_http_prefix(partial) {
            return Err(HttpError::InvalidVersion);
        }
        Ok(None)
    }

    /// Copies complete field lines into `block`. Returns the offset after the empty line.
    ///
    /// A line without a valid name is skipped, and control bytes in a value become spaces.
    pub(super) fn read_fields(
        &mut self,
        input: &[u8],
        block: &mut Block,
        limit: u32,
    ) -> Result<Option<usize>, HttpError> {
        while let Some(line) = self.next_line(input) {
            let line = &input[line];
            match line {
                [] => return Ok(Some(self.line_start)),
                _ if line.contains(&0) => return Err(HttpError::InvalidHeaderValue),
                [b' ' | b'\t', ..] if self.follows_field => continue_field(block, line)?,
                _ => self.follows_field = add_field(block, line, limit)?,
            }
        }
        Ok(None)
    }

    /// The range of the next complete line, without its terminator.
    fn next_line(&mut self, input: &[u8]) -> Option<Range<usize>> {
        let unscanned = &input[self.scanned_end..];
        let Some(offset) = unscanned.iter().position(|&byte| byte == b'\n') else {
            self.scanned_end = input.len();
            return None;
        };
        let mut line = self.line_start..self.scanned_end + offset;
        self.line_start = line.end + 1;
        self.scanned_end = self.line_start;
        while input[line.clone()].ends_with(b"\r") {
            line.end -= 1;
        }
        Some(line)
    }
}

/// Whether `line` equals `HTTP/` in any letter case, over the length of the shorter one.
fn matches_http_prefix(line: &[u8]) -> bool {
    let mut pairs = line.iter().zip(b"HTTP/");
    pairs.all(|(byte, expected)| byte.eq_ignore_ascii_case(expected))
}

fn parse_status_line(input: &[u8], line: Range<usize>) -> Result<StatusLine, HttpError> {
    let (version, rest) = input[line.clone()]
        .split_first_chunk::<8>()
        .ok_or(HttpError::InvalidVersion)?;
    let version = lines::parse_version(&version.map(|byte| byte.to_ascii_uppercase()))?;
    let version = version.ok_or(HttpError::InvalidVersion)?;
    let status = rest.trim_ascii_start();
    let digit_count = status
        .iter()
        .take_while(|byte| byte.is_ascii_digit())
        .count();
    let (digits, reason) = status.split_at(digit_count);
    match syntax::parse_decimal(digits) {
        Some(code @ 100..=999)
            if digit_count == 3 && status.len() < rest.len() && !reason.contains(&0) =>
        {
            Ok(StatusLine {
                version,
                code: code as u16,
                reason: line.end - reason.trim_ascii_start().len()..line.end,
            })
        }
        _ => Err(HttpError::InvalidStatus),
    }
}

/// Returns whether `line` has a valid name, and so was added.
fn add_field(block: &mut Block, line: &[u8], limit: u32) -> Result<bool, HttpError> {
    let Some(colon) = line.iter().position(|&byte| byte == b':') else {
        return Ok(false);
    };
    let name = line[..colon].trim_ascii_end();
    if !syntax::is_token(name) {
        return Ok(false);
    }
    if block.fields.len() == limit as usize {
        return Err(HttpError::TooManyHeaders { limit });
    }
    let start = block.bytes.len();
    block.bytes.extend_from_slice(name);
    block.bytes.push(b':');
    let end = append_value(block, &line[colon + 1..])?;
    block.index(name, start, end as usize);
    Ok(true)
}

/// Appends a folded `line` to the last field (RFC 9112, section 5.2).
fn continue_field(block: &mut Block, line: &[u8]) -> Result<(), HttpError> {
    block.bytes.truncate(block.bytes.len() - b"\r\n".len());
    let end = append_value(block, line)?;
    if let Some(field) = block.fields.last_mut() {
        field.end = end;
    }
    Ok(())
}

/// Appends a space, `value` and CRLF. Returns the offset of the CRLF.
fn append_value(block: &mut Block, value: &[u8]) -> Result<u32, HttpError> {
    let sanitize = |&byte: &u8| {
        if syntax::is_value_byte(byte) {
            byte
        } else {
            b' '
        }
    };
    block.bytes.push(b' ');
    block.bytes.extend(value.trim_ascii().iter().map(sanitize));
    block.bytes.extend_from_slice(b"\r\n");
    let length = u32::try_from(block.bytes.len());
    Ok(length.or(Err(HttpError::HeadTooLarge { limit: u32::MAX }))? - 2)
}
