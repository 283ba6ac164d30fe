//! Decodes request heads. The request line is checked as it arrives, so that another
//! protocol's first bytes are rejected immediately.

use core::{fmt, mem};

use super::framing::{self, ConnectionOptions};
use super::lines::{self, Lines, ready};
use super::{Framing, Step};
use crate::headers::{HeadersView, Storage, Tag};
use crate::scan::Run;
use crate::target::is_target_form;
use crate::{Headers, HttpError, Limits, Method, RequestHead, Version, syntax};

/// Decodes one request head after another. Between them it holds no memory.
pub struct RequestDecoder {
    limits: Limits,
    progress: Progress,
    index: Storage,
}

#[derive(Clone, Copy, Debug, Default)]
struct Progress {
    state: ParseState,
    /// The offset of the next byte to parse in the request line.
    offset: usize,
    method_start: usize,
    target_start: usize,
    target_end: usize,
    has_non_ascii: bool,
    version: Version,
    lines: Lines,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum ParseState {
    #[default]
    Start,
    Method,
    Target,
    Version,
    Headers,
}

impl RequestDecoder {
    /// A decoder at the start of a request.
    #[inline]
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            progress: Progress::default(),
            index: Storage::EMPTY,
        }
    }

    /// Decodes the head that `input` starts with. After `Done` or an error it resets.
    ///
    /// # Panics
    ///
    /// After `NeedMore`, it may panic if `input` does not start with the same bytes.
    #[inline(always)]
    pub fn decode<'a>(&mut self, input: &'a [u8]) -> Result<Step<RequestView<'a>>, HttpError> {
        let limit = self.limits.head_bytes;
        let input = lines::truncate_to_limit(input, limit);
        let result = match self.advance(input) {
            Ok(None) if input.len() < limit as usize => return Ok(Step::NeedMore),
            Ok(None) if self.progress.state == ParseState::Target => {
                Err(HttpError::TargetTooLong { limit })
            }
            Ok(None) => Err(HttpError::HeadTooLarge { limit }),
            Ok(Some(used)) => Ok(used),
            Err(error) => Err(error),
        };
        let index = mem::take(&mut self.index);
        let view = result.and_then(
            #[inline(always)]
            |used| RequestView::new(&input[..used], &self.progress, index),
        );
        self.progress = Progress::default();
        let value = view?;
        let used = value.input.len();
        Ok(Step::Done { value, used })
    }

    #[inline(always)]
    fn advance(&mut self, input: &[u8]) -> Result<Option<usize>, HttpError> {
        ready!(self.progress.read_request_line(input));
        self.progress
            .lines
            .read(input, self.index.acquire(), self.limits.header_count, false)
    }
}

impl Progress {
    #[inline(always)]
    fn read_request_line(&mut self, input: &[u8]) -> Result<Option<()>, HttpError> {
        if self.state == ParseState::Start {
            if input.starts_with(b"GET ") {
                self.state = ParseState::Target;
                self.target_start = 4;
                self.offset = 4;
            } else {
                ready!(lines::skip_blank_lines(input, &mut self.offset));
                self.state = ParseState::Method;
                self.method_start = self.offset;
            }
        }
        if self.state == ParseState::Method {
            self.offset = syntax::find_token_end(input, self.offset);
            match input.get(self.offset) {
                None => return Ok(None),
                Some(b' ') if self.offset > self.method_start => self.offset += 1,
                Some(_) => return Err(HttpError::InvalidMethod),
            }
            self.state = ParseState::Target;
            self.target_start = self.offset;
        }
        while self.state == ParseState::Target {
            self.offset = Run::Target.end(input, self.offset);
            match input.get(self.offset) {
                None => return Ok(None),
                Some(b' ') if self.offset > self.target_start => {
                    self.state = ParseState::Version;
                    self.target_end = self.offset;
                }
                Some(128..) => self.has_non_ascii = true,
                Some(b'\r' | b'\n') => return Err(HttpError::InvalidVersion),
                Some(_) => return Err(HttpError::InvalidTarget),
            }
            self.offset += 1;
        }
        if self.state == ParseState::Version {
            self.version = ready!(lines::parse_version(&input[self.offset..]));
            ready!(lines::expect_line_end(
                input,
                self.offset + 8,
                HttpError::InvalidVersion
            ));
            self.state = ParseState::Headers;
            self.lines = Lines::starting_at(self.offset + 10);
        }
        Ok(Some(()))
    }
}

impl fmt::Debug for RequestDecoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RequestDecoder")
            .field("progress", &self.progress)
            .finish_non_exhaustive()
    }
}

/// A request head whose bytes are still in the decoder's input.
pub struct RequestView<'a> {
    /// How the body ends. Never [`Framing::UntilClose`].
    pub framing: Framing,
    /// Whether the client allows another request on this connection.
    pub keep_alive: bool,
    /// Whether the client waits for `100 Continue` before it sends a body.
    pub expects_continue: bool,
    /// Whether the client offers to switch to the protocol in its Upgrade header.
    pub upgrade: bool,
    method: Method,
    version: Version,
    input: &'a [u8],
    index: Storage,
}

impl<'a> RequestView<'a> {
    #[inline(always)]
    fn new(input: &'a [u8], line: &Progress, mut index: Storage) -> Result<Self, HttpError> {
        let method = Method::from_token(&input[line.method_start..line.target_start - 1]);
        let target = &input[line.target_start..line.target_end];
        if !is_target_form(&method, target) {
            return Err(HttpError::InvalidTarget);
        }
        let block = index.acquire();
        block.target = line.target_start..line.target_end;
        if line.has_non_ascii {
            block.escape_target(target);
        }
        let headers = HeadersView {
            bytes: input,
            fields: &block.fields,
            tags: block.tags,
        };
        let version = line.version;
        let is_http11 = version != Version::Http10;
        let framing = framing::get_declared_framing(&headers, version, Framing::Empty)?;
        if !framing::has_host(headers)? && is_http11 {
            return Err(HttpError::MissingHost);
        }
        let connection = ConnectionOptions::parse(headers);
        Ok(Self {
            framing,
            keep_alive: connection.is_persistent(version),
            expects_continue: headers.tags.intersects(Tag::EXPECT)
                && is_http11
                && !framing.is_empty()
                && headers.has_token("expect", "100-continue"),
            upgrade: connection.upgrade && is_http11 && headers.tags.intersects(Tag::UPGRADE),
            method,
            version,
            input,
            index,
        })
    }

    /// The method.
    #[inline]
    pub fn method(&self) -> &Method {
        &self.method
    }

    /// The target as it was sent. If it is not UTF-8, its non-ASCII bytes are percent-encoded.
    #[inline]
    pub fn target(&self) -> &str {
        let block = self.index.get();
        block.map_or("", |block| block.target_text(self.input))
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

    /// Copies the head's bytes out of the input, in one copy. The index is moved, not copied.
    #[inline]
    pub fn into_owned(mut self) -> RequestHead {
        let mut head = RequestHead::received(Method::GET, self.version, Headers::new());
        self.move_to(&mut head);
        head
    }

    /// `into_owned` with no move of either value. It leaves the view without headers.
    #[inline(always)]
    pub(crate) fn move_to(&mut self, head: &mut RequestHead) {
        let mut index = mem::take(&mut self.index);
        index.acquire().bytes.extend_from_slice(self.input);
        head.replace(
            mem::replace(&mut self.method, Method::GET),
            self.version,
            Headers(index),
        );
    }
}

impl fmt::Debug for RequestView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RequestView")
            .field("method", &self.method)
            .field("target", &self.target())
            .field("headers", &self.headers())
            .finish_non_exhaustive()
    }
}
