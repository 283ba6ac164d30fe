//! Decodes bodies. Data is never copied or searched, and only trailers are buffered.

use alloc::{boxed::Box, vec::Vec};
use core::ops::Range;
use core::{fmt, mem};

use super::Framing;
use super::lenient::LenientParser;
use super::lines::Lines;
use crate::headers::Tag;
use crate::syntax::{is_token_byte, is_value_byte};
use crate::{Headers, HttpError, Limits};

/// The size-line bytes that any chunk may have, regardless of its data length.
const FREE_LINE_BYTES: u64 = 32;

/// Decodes one body.
pub struct BodyDecoder {
    limits: Limits,
    state: State,
    syntax: Syntax,
    /// The bytes left in the body or chunk, or the size read so far.
    remaining: u64,
    /// The size-line bytes that exceed the allowance of the chunks so far.
    line_bytes: u64,
    trailers: Option<Box<Trailers>>,
}

/// The result of one [`BodyDecoder::decode`] call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BodyStep {
    /// This range of the input is body data. It is never empty.
    Data(Range<usize>),
    /// All of the input was used. Call again with new bytes only.
    NeedMore,
    /// The body has ended, with these trailers. Any Content-Length, Transfer-Encoding,
    /// Connection and Host among them are left out.
    End(Headers),
}

/// Which chunk syntax a decoder accepts, and whether it has received a violation.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Syntax {
    Strict,
    Lenient,
    /// As `Lenient`, after a violation of RFC 9112.
    Violated,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Length,
    UntilClose,
    SizeLine(SizeLinePosition),
    Chunk,
    ChunkCr,
    ChunkLf,
    Trailers,
    Ended,
    Failed(HttpError),
}

/// A position in `size *( BWS ";" BWS name [ BWS "=" BWS ( token / quoted-string ) ] ) CRLF`.
#[derive(Clone, Copy, Debug, PartialEq)]
enum SizeLinePosition {
    Start,
    Size,
    BeforeSemicolon,
    BeforeName,
    Name,
    AfterName,
    BeforeValue,
    Token,
    Quoted,
    Escaped,
    AfterQuote,
    Lf,
    /// After a tolerated violation: the rest of the line is ignored.
    Ignored,
}

#[derive(Default)]
struct Trailers {
    bytes: Vec<u8>,
    lines: Lines,
    /// Replaces `lines` after a tolerated violation.
    lenient: Option<LenientParser>,
    headers: Headers,
}

impl Syntax {
    /// Records a violation, or returns it as `error` if the syntax is strict.
    #[cold]
    fn tolerate(&mut self, error: HttpError) -> Result<(), HttpError> {
        if *self == Self::Strict {
            return Err(error);
        }
        *self = Self::Violated;
        Ok(())
    }
}

impl BodyDecoder {
    /// A strict decoder for the body that follows a head with this `framing`.
    #[inline]
    pub fn new(framing: Framing, limits: Limits) -> Self {
        let (state, remaining) = match framing {
            Framing::Empty | Framing::Length(0) => (State::Ended, 0),
            Framing::Length(length) => (State::Length, length),
            Framing::Chunked => (State::SizeLine(SizeLinePosition::Start), 0),
            Framing::UntilClose => (State::UntilClose, 0),
        };
        Self {
            limits,
            state,
            syntax: Syntax::Strict,
            remaining,
            line_bytes: 0,
            trailers: None,
        }
    }

    /// A decoder for a response body. It also accepts lines that end in LF alone, padding and
    /// malformed extensions after a chunk size, and malformed trailers.
    #[inline]
    pub fn for_response(framing: Framing, limits: Limits) -> Self {
        Self {
            syntax: Syntax::Lenient,
            ..Self::new(framing, limits)
        }
    }

    /// Whether the input so far conforms to RFC 9112. If not, do not reuse the connection.
    #[inline]
    pub fn is_conforming(&self) -> bool {
        self.syntax != Syntax::Violated
    }

    /// Returns the number of bytes of `input` that were consumed, and their content.
    ///
    /// Drop the consumed bytes and call again, even with empty input, until `NeedMore` or `End`.
    /// After `End` it consumes nothing, and after an error it repeats the error.
    #[inline]
    pub fn decode(&mut self, input: &[u8]) -> Result<(usize, BodyStep), HttpError> {
        match self.state {
            State::Ended => Ok((0, BodyStep::End(Headers::new()))),
            State::Failed(error) => Err(error),
            _ if input.is_empty() => Ok((0, BodyStep::NeedMore)),
            State::Length => Ok(self.take_data(0..input.len(), State::Ended)),
            State::UntilClose => Ok((input.len(), BodyStep::Data(0..input.len()))),
            _ => self
                .decode_chunked(input)
                .inspect_err(|&error| self.state = State::Failed(error)),
        }
    }

    /// Whether the body is completely decoded. With a length, this is true after its last byte.
    #[inline]
    pub fn is_done(&self) -> bool {
        matches!(self.state, State::Ended)
    }

    /// Whether only the end of the input delimits the body.
    pub fn ends_at_eof(&self) -> bool {
        self.state == State::UntilClose
    }

    /// The minimum number of data bytes that remain.
    #[inline]
    pub fn remaining(&self) -> u64 {
        match self.state {
            State::Length | State::Chunk => self.remaining,
            _ => 0,
        }
    }

    /// Signals a clean EOF. Fails if the body is truncated.
    ///
    /// A connection reset is not a clean EOF.
    pub fn finish(&mut self) -> Result<(), HttpError> {
        let result = match self.state {
            State::Ended | State::UntilClose => Ok(()),
            State::Failed(error) => Err(error),
            _ => Err(HttpError::TruncatedBody),
        };
        self.state = result.map_or_else(State::Failed, |()| State::Ended);
        result
    }

    #[inline]
    fn take_data(&mut self, available: Range<usize>, next_state: State) -> (usize, BodyStep) {
        let length = self.remaining.min(available.len() as u64);
        self.remaining -= length;
        if self.remaining == 0 {
            self.state = next_state;
        }
        let end = available.start + length as usize;
        (end, BodyStep::Data(available.start..end))
    }

    fn decode_chunked(&mut self, input: &[u8]) -> Result<(usize, BodyStep), HttpError> {
        for (offset, &byte) in input.iter().enumerate() {
            self.state = match (self.state, byte) {
                (State::SizeLine(position), _) => self.parse_size_line_byte(position, byte)?,
                (State::Chunk, _) => return Ok(self.take_data(offset..input.len(), State::ChunkCr)),
                (State::ChunkCr, b'\r') => State::ChunkLf,
                (State::ChunkLf, b'\n') => State::SizeLine(SizeLinePosition::Start),
                (State::ChunkCr, b'\n') => {
                    self.syntax.tolerate(HttpError::InvalidChunkEnd)?;
                    State::SizeLine(SizeLinePosition::Start)
                }
                (State::Trailers, _) => {
                    let (used, step) = self.read_trailers(&input[offset..])?;
                    return Ok((offset + used, step));
                }
                _ => return Err(HttpError::InvalidChunkEnd),
            };
        }
        Ok((input.len(), BodyStep::NeedMore))
    }

    #[inline]
    fn parse_size_line_byte(
        &mut self,
        position: SizeLinePosition,
        byte: u8,
    ) -> Result<State, HttpError> {
        use SizeLinePosition::*;

        let limit = self.limits.chunk_line_bytes;
        self.line_bytes += 1;
        if self.line_bytes > limit.into() {
            return Err(HttpError::ChunkLineTooLong { limit });
        }
        if let (Start | Size, Some(digit)) = (position, char::from(byte).to_digit(16)) {
            let shifted = self
                .remaining
                .checked_mul(16)
                .ok_or(HttpError::InvalidChunkSize)?;
            self.remaining = shifted + u64::from(digit);
            return Ok(State::SizeLine(Size));
        }
        Ok(State::SizeLine(match (position, byte) {
            (Lf | Ignored, b'\n') => return Ok(self.end_size_line()),
            (Ignored, _) => Ignored,
            (Size | Name | Token | AfterQuote, b'\r') => Lf,
            (Lf, _) | (Start, b'\n') => return Err(HttpError::InvalidLineEnd),
            (_, b'\n') => {
                self.syntax.tolerate(HttpError::InvalidLineEnd)?;
                return Ok(self.end_size_line());
            }
            (Size | BeforeSemicolon | Name | AfterName | Token | AfterQuote, b';') => BeforeName,
            (Size | BeforeSemicolon | Token | AfterQuote, b' ' | b'\t') => BeforeSemicolon,
            (Start | Size, _) => return Err(HttpError::InvalidChunkSize),
            (BeforeName | BeforeValue, b' ' | b'\t') => position,
            (Name | AfterName, b' ' | b'\t') => AfterName,
            (Name | AfterName, b'=') => BeforeValue,
            (BeforeName | Name, _) if is_token_byte(byte) => Name,
            (BeforeValue | Token, _) if is_token_byte(byte) => Token,
            (BeforeValue, b'"') => Quoted,
            (Quoted, b'"') => AfterQuote,
            (Quoted, b'\\') => Escaped,
            (Quoted | Escaped, _) if is_value_byte(byte) => Quoted,
            _ => {
                self.syntax.tolerate(HttpError::InvalidChunkExtension)?;
                Ignored
            }
        }))
    }

    #[inline]
    fn end_size_line(&mut self) -> State {
        let allowance = self.remaining.saturating_add(FREE_LINE_BYTES);
        self.line_bytes = self.line_bytes.saturating_sub(allowance);
        if self.remaining == 0 {
            State::Trailers
        } else {
            State::Chunk
        }
    }

    fn read_trailers(&mut self, input: &[u8]) -> Result<(usize, BodyStep), HttpError> {
        let limit = self.limits.trailer_bytes;
        if self.trailers.is_none() && input.starts_with(b"\r\n") {
            self.state = State::Ended;
            return Ok((2, BodyStep::End(Headers::new())));
        }
        let Trailers {
            bytes,
            lines,
            lenient,
            headers,
        } = &mut **self.trailers.get_or_insert_default();
        // The closing blank line is always allowed, as it is above.
        let capacity = limit.max(2) as usize;
        let previous_length = bytes.len();
        // Copies one line at a time, so that the next message is not copied.
        for line in input.split_inclusive(|&byte| byte == b'\n') {
            bytes.extend_from_slice(&line[..line.len().min(capacity - bytes.len())]);
            let block = headers.0.acquire();
            let count_limit = self.limits.header_count;
            let end = match lenient {
                Some(parser) => parser.read_fields(bytes, block, count_limit)?,
                None => lines
                    .read(bytes, block, count_limit, false)
                    .or_else(|error| {
                        self.syntax.tolerate(error)?;
                        let parser = lenient.insert(LenientParser::restart(block));
                        parser.read_fields(bytes, block, count_limit)
                    })?,
            };
            if let Some(end) = end {
                if lenient.is_none() {
                    mem::swap(&mut block.bytes, bytes);
                }
                block.retain(|field, _| !field.tag.intersects(Tag::HEAD_ONLY));
                self.state = State::Ended;
                return Ok((end - previous_length, BodyStep::End(mem::take(headers))));
            }
            if bytes.len() == capacity {
                return Err(HttpError::TrailersTooLarge { limit });
            }
        }
        Ok((input.len(), BodyStep::NeedMore))
    }
}

impl fmt::Debug for BodyDecoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BodyDecoder")
            .field("state", &self.state)
            .field("remaining", &self.remaining)
            .finish_non_exhaustive()
    }
}
