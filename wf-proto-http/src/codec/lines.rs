//! The lines that requests, responses and trailers share.
//!
//! Functions here return `Ok(None)` for "valid so far". Inputs are at most `u32::MAX` bytes.

use crate::headers::Block;
use crate::scan::Run;
use crate::{HttpError, Version, syntax};

/// Unwraps `Ok(Some(value))`. Returns early on `Err`, and on `Ok(None)` (incomplete input).
macro_rules! ready {
    ($step:expr) => {
        match $step? {
            Some(value) => value,
            None => return Ok(None),
        }
    };
}
pub(super) use ready;

/// The prefix of `input` that is within the head's `limit`.
#[inline]
pub(super) fn truncate_to_limit(input: &[u8], limit: u32) -> &[u8] {
    &input[..input.len().min(limit as usize)]
}

/// Expects CRLF at `offset`. Any byte but CR or LF returns `error`.
#[inline(always)]
pub(super) fn expect_line_end(
    input: &[u8],
    offset: usize,
    error: HttpError,
) -> Result<Option<()>, HttpError> {
    let rest = &input[offset..];
    if rest.first_chunk() == Some(b"\r\n") {
        return Ok(Some(()));
    }
    core::hint::cold_path();
    match rest {
        [] | [b'\r'] => Ok(None),
        [b'\r' | b'\n', ..] => Err(HttpError::InvalidLineEnd),
        _ => Err(error),
    }
}

/// Advances `offset` to the line's CRLF. Any other control byte but tab returns `error`.
#[inline(always)]
pub(super) fn scan_to_line_end(
    input: &[u8],
    offset: &mut usize,
    error: HttpError,
) -> Result<Option<()>, HttpError> {
    loop {
        *offset = Run::Line.end(input, *offset);
        match expect_line_end(input, *offset, error) {
            Err(_) if input[*offset] == b'\t' => *offset += 1,
            result => return result,
        }
    }
}

/// Moves `offset` to the first byte of the start line.
#[inline]
pub(super) fn skip_blank_lines(input: &[u8], offset: &mut usize) -> Result<Option<()>, HttpError> {
    while let None | Some(b'\r' | b'\n') = input.get(*offset) {
        ready!(expect_line_end(input, *offset, HttpError::InvalidLineEnd));
        *offset += 2;
    }
    Ok(Some(()))
}

/// Reads the eight bytes of a version.
#[inline]
pub(super) fn parse_version(input: &[u8]) -> Result<Option<Version>, HttpError> {
    if input.first_chunk() == Some(b"HTTP/1.1") {
        return Ok(Some(Version::Http11));
    }
    parse_other_version(input)
}

fn parse_other_version(input: &[u8]) -> Result<Option<Version>, HttpError> {
    if !matches_pattern(input, b"HTTP/0.0") {
        return Err(HttpError::InvalidVersion);
    }
    match input.first_chunk::<8>() {
        None => Ok(None),
        Some([.., b'1', _, b'0']) => Ok(Some(Version::Http10)),
        Some([.., b'1', _, _]) => Ok(Some(Version::Http11)),
        Some([.., major, _, minor]) => Err(HttpError::UnsupportedVersion {
            major: major - b'0',
            minor: minor - b'0',
        }),
    }
}

/// Whether `input` matches `pattern` over the length of the shorter one. A `0` matches any digit.
#[inline]
pub(super) fn matches_pattern(input: &[u8], pattern: &[u8]) -> bool {
    input
        .iter()
        .zip(pattern)
        .all(|(byte, expected)| byte == expected || (*expected == b'0' && byte.is_ascii_digit()))
}

/// The parser's position in a section of header lines.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Lines {
    /// The offset of the incomplete line.
    line: usize,
    /// The incomplete line has no control byte before this offset.
    scanned_end: usize,
    /// Whether some field spans several lines.
    pub(super) has_folded_line: bool,
}

impl Lines {
    #[inline]
    pub(super) fn starting_at(line: usize) -> Self {
        Self {
            line,
            scanned_end: line,
            has_folded_line: false,
        }
    }

    /// Indexes complete lines into `block`, and returns the offset after the empty line.
    #[inline(always)]
    pub(super) fn read(
        &mut self,
        input: &[u8],
        block: &mut Block,
        limit: u32,
        may_fold: bool,
    ) -> Result<Option<usize>, HttpError> {
        let (mut line, mut end) = (self.line, self.scanned_end);
        while input[line..].first_chunk() != Some(b"\r\n") {
            if scan_to_line_end(input, &mut end, HttpError::InvalidHeaderValue)?.is_none() {
                self.line = line;
                self.scanned_end = end;
                return Ok(None);
            }
            // The CR at `end` stops both scans of the name.
            let mut colon = Run::Name.end(input, line);
            if input[colon] != b':' || colon == line {
                core::hint::cold_path();
                if let b' ' | b'\t' = input[line] {
                    let last = block.fields.last_mut().filter(|_| may_fold);
                    last.ok_or(HttpError::FoldedHeader)?.end = end as u32;
                    self.has_folded_line = true;
                    (line, end) = (end + 2, end + 2);
                    continue;
                }
                colon = syntax::find_token_end(input, colon);
                if input[colon] != b':' || colon == line {
                    return Err(HttpError::InvalidHeaderName);
                }
            }
            if block.fields.len() == limit as usize {
                return Err(HttpError::TooManyHeaders { limit });
            }
            block.index(&input[line..colon], line, end);
            (line, end) = (end + 2, end + 2);
        }
        Ok(Some(line + 2))
    }
}
