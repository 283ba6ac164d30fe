//! Decodes response heads. Each interim (1xx) response is a head of its own.

use alloc::boxed::Box;
use core::{fmt, mem};

use super::framing::{self, ConnectionOptions};
use super::lenient::{LenientParser, StatusLine};
use super::lines::{self, Lines, ready};
use super::{Framing, Step};
use crate::headers::{Block, HeadersView, Storage, Tag};
use crate::{Headers, HttpError, Limits, Method, ResponseHead, Status, Version};

/// Decodes one response head after another. Between them it holds no memory.
pub struct ResponseDecoder {
    limits: Limits,
    progress: Progress,
    index: Storage,
}

#[derive(Debug, Default)]
struct Progress {
    state: ParseState,
    /// In `ParseState::Start`, `reason.end` is the offset of the status line.
    status_line: StatusLine,
    lines: Lines,
}

#[derive(Debug, Default)]
enum ParseState {
    #[default]
    Start,
    Reason,
    Headers,
    /// The strict parser rejected the head, so it is parsed again from its first byte.
    LenientStatusLine(Box<LenientParser>),
    LenientHeaders(Box<LenientParser>),
}

impl ResponseDecoder {
    /// A decoder at the start of a response.
    #[inline]
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            progress: Progress::default(),
            index: Storage::EMPTY,
        }
    }

    /// Decodes the head that `input` starts with, which is the response to a `method` request.
    /// After `Done` or an error it is reset.
    ///
    /// # Panics
    ///
    /// After `NeedMore`, it may panic if `input` does not start with the same bytes.
    pub fn decode<'a>(
        &mut self,
        input: &'a [u8],
        method: &Method,
    ) -> Result<Step<ResponseView<'a>>, HttpError> {
        let limit = self.limits.head_bytes;
        let input = lines::truncate_to_limit(input, limit);
        let result = match self.advance(input).transpose() {
            None if input.len() < limit as usize => return Ok(Step::NeedMore),
            result => result.unwrap_or(Err(HttpError::HeadTooLarge { limit })),
        };
        let (progress, index) = (mem::take(&mut self.progress), mem::take(&mut self.index));
        let used = result?;
        let value = ResponseView::new(&input[..used], progress, index, method)?;
        Ok(Step::Done { value, used })
    }

    #[inline(always)]
    fn advance(&mut self, input: &[u8]) -> Result<Option<usize>, HttpError> {
        let (block, limit) = (self.index.acquire(), self.limits.header_count);
        if !self.progress.is_lenient() {
            match self.progress.read_strict(input, block, limit) {
                Err(_) => self.progress.restart_lenient(block),
                result => return result,
            }
        }
        self.progress.read_lenient(input, block, limit)
    }
}

impl Progress {
    #[inline(always)]
    fn is_lenient(&self) -> bool {
        matches!(
            self.state,
            ParseState::LenientStatusLine(_) | ParseState::LenientHeaders(_)
        )
    }

    #[cold]
    fn restart_lenient(&mut self, block: &mut Block) {
        *self = Self {
            state: ParseState::LenientStatusLine(Box::new(LenientParser::restart(block))),
            ..Self::default()
        };
    }

    #[cold]
    fn read_lenient(
        &mut self,
        input: &[u8],
        block: &mut Block,
        limit: u32,
    ) -> Result<Option<usize>, HttpError> {
        loop {
            match &mut self.state {
                ParseState::LenientStatusLine(parser) => {
                    self.status_line = ready!(parser.read_status_line(input));
                    self.state = ParseState::LenientHeaders(mem::take(parser));
                }
                ParseState::LenientHeaders(parser) => {
                    return parser.read_fields(input, block, limit);
                }
                _ => unreachable!("`restart_lenient` has set the state"),
            }
        }
    }

    #[inline(always)]
    fn read_strict(
        &mut self,
        input: &[u8],
        block: &mut Block,
        limit: u32,
    ) -> Result<Option<usize>, HttpError> {
        ready!(self.read_status_line(input));
        self.lines.read(input, block, limit, true)
    }

    #[inline(always)]
    fn read_status_line(&mut self, input: &[u8]) -> Result<Option<()>, HttpError> {
        if matches!(self.state, ParseState::Start) {
            ready!(lines::skip_blank_lines(
                input,
                &mut self.status_line.reason.end
            ));
            let line = &input[self.status_line.reason.end..];
            self.status_line.version = ready!(lines::parse_version(line));
            let &[
                b' ',
                a @ b'1'..=b'9',
                b @ b'0'..=b'9',
                c @ b'0'..=b'9',
                separator @ (b' ' | b'\r' | b'\n'),
                ..,
            ] = &line[8..]
            else {
                let is_incomplete = line.len() < 13 && lines::matches_pattern(&line[8..], b" 000");
                return if is_incomplete {
                    Ok(None)
                } else {
                    Err(HttpError::InvalidStatus)
                };
            };
            self.status_line.code = [a, b, c]
                .iter()
                .fold(0, |code, digit| code * 10 + u16::from(digit - b'0'));
            let start = self.status_line.reason.end + 12 + usize::from(separator == b' ');
            self.state = ParseState::Reason;
            self.status_line.reason = start..start;
        }
        if matches!(self.state, ParseState::Reason) {
            ready!(lines::scan_to_line_end(
                input,
                &mut self.status_line.reason.end,
                HttpError::InvalidStatus
            ));
            self.state = ParseState::Headers;
            self.lines = Lines::starting_at(self.status_line.reason.end + 2);
        }
        Ok(Some(()))
    }
}

impl fmt::Debug for ResponseDecoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseDecoder")
            .field("progress", &self.progress)
            .finish_non_exhaustive()
    }
}

/// A response head whose bytes are still in the decoder's input.
pub struct ResponseView<'a> {
    /// How the body ends.
    pub framing: Framing,
    /// Whether the connection can carry another request once the body has ended. It is false
    /// if the head violates RFC 9112, or its framing is ambiguous.
    pub keep_alive: bool,
    /// Whether what follows is not HTTP: after 101, or a 2xx response to CONNECT.
    pub upgrade: bool,
    status: Status,
    version: Version,
    reason: &'a [u8],
    input: &'a [u8],
    index: Storage,
}

impl<'a> ResponseView<'a> {
    #[inline(always)]
    fn new(
        input: &'a [u8],
        progress: Progress,
        mut index: Storage,
        method: &Method,
    ) -> Result<Self, HttpError> {
        if progress.lines.has_folded_line {
            unfold(input, index.acquire());
        }
        let (is_lenient, line) = (progress.is_lenient(), progress.status_line);
        let (status, version) = (Status::new(line.code)?, line.version);
        let headers = HeadersView::new(index.get(), input);
        let upgrade = framing::switches_protocol(method, status);
        let (framing, is_ambiguous) = if upgrade || matches!(*method, Method::HEAD) {
            (Framing::Empty, false)
        } else {
            framing::determine_response_framing(&headers, version, status)?
        };
        let keep_alive = !(upgrade || is_lenient || is_ambiguous)
            && framing != Framing::UntilClose
            && ConnectionOptions::parse(headers).is_persistent(version);
        if is_ambiguous && !matches!(framing, Framing::Length(_)) {
            remove_content_length(input, index.acquire());
        }
        Ok(Self {
            framing,
            keep_alive,
            upgrade,
            status,
            version,
            reason: &input[line.reason],
            input,
            index,
        })
    }

    /// The status.
    #[inline]
    pub fn status(&self) -> Status {
        self.status
    }

    /// The reason phrase as it was sent, which may be empty.
    #[inline]
    pub fn reason(&self) -> &'a [u8] {
        self.reason
    }

    /// The version.
    #[inline]
    pub fn version(&self) -> Version {
        self.version
    }

    /// The headers.
    #[inline]
    pub fn headers(&self) -> HeadersView<'_> {
        HeadersView::new(self.index.get(), self.input)
    }

    /// Copies the head's bytes out of the input with one copy. The index is moved.
    #[inline]
    pub fn into_owned(mut self) -> ResponseHead {
        let block = self.index.acquire();
        if block.bytes.is_empty() {
            block.bytes.extend_from_slice(self.input);
        }
        ResponseHead {
            status: self.status,
            version: self.version,
            headers: Headers(self.index),
        }
    }
}

/// Removes a Content-Length that does not describe the body (RFC 9112, section 6.3).
#[cold]
fn remove_content_length(input: &[u8], block: &mut Block) {
    if block.bytes.is_empty() {
        block.bytes.extend_from_slice(input);
    }
    block.retain(|field, _| !field.tag.intersects(Tag::CONTENT_LENGTH));
}

/// Copies the head into `block` with each fold turned to spaces (RFC 9112, 5.2).
#[cold]
fn unfold(input: &[u8], block: &mut Block) {
    block.bytes.extend_from_slice(input);
    for field in &block.fields {
        let value = &mut block.bytes[field.colon as usize..field.end as usize];
        for whitespace in
            value.chunk_by_mut(|a, b| a.is_ascii_whitespace() == b.is_ascii_whitespace())
        {
            if whitespace.contains(&b'\n') {
                whitespace.fill(b' ');
            }
        }
    }
}

impl fmt::Debug for ResponseView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseView")
            .field("status", &self.status)
            .field("headers", &self.headers())
            .finish_non_exhaustive()
    }
}
