//! Encodes heads and chunks.
//!
//! Content-Length, Transfer-Encoding and the `close` and `keep-alive` options come from the
//! arguments, never from the headers, so the two cannot disagree. Other Connection options,
//! such as `upgrade`, are kept.

use alloc::vec::Vec;

use super::framing::{self, Framing};
use crate::headers::{HeadersView, Tag};
use crate::syntax::{self, eq_lowercase};
use crate::{Headers, HttpError, Method, RequestHead, ResponseHead, Status, Version};

/// The Connection option that a head declares.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Connection {
    /// No option, which means reuse in HTTP/1.1 and close in HTTP/1.0.
    #[default]
    Unstated,
    /// `Connection: close`.
    Close,
    /// `Connection: keep-alive`.
    KeepAlive,
}

/// A header value that is checked once, and then written into many responses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DefaultValue<'a>(&'a [u8]);

impl<'a> DefaultValue<'a> {
    /// Fails if `value` has a control byte other than tab.
    pub const fn new(value: &'a [u8]) -> Result<Self, HttpError> {
        let mut index = 0;
        while index < value.len() {
            if !syntax::is_value_byte(value[index]) {
                return Err(HttpError::InvalidHeaderValue);
            }
            index += 1;
        }
        Ok(Self(value))
    }

    /// The value.
    pub const fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    /// As [`new`](Self::new), for use in constants.
    ///
    /// # Panics
    ///
    /// If `value` has a control byte other than tab. In a constant, that is a compile error.
    pub const fn from_static(value: &'static str) -> Self {
        match Self::new(value.as_bytes()) {
            Ok(value) => value,
            Err(_) => panic!("a header value has a control character"),
        }
    }
}

/// A Date value that is checked once, and owns its text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Date([u8; 29]);

impl Date {
    /// Fails unless `text` is as long as `Sun, 06 Nov 1994 08:49:37 GMT` and a valid header value.
    pub fn new(text: &[u8]) -> Result<Self, HttpError> {
        let text = DefaultValue::new(text)?.0.try_into();
        text.map(Self).map_err(|_| HttpError::InvalidHeaderValue)
    }

    /// The value for [`ResponseOptions::date`].
    #[inline]
    pub fn value(&self) -> DefaultValue<'_> {
        DefaultValue(&self.0)
    }
}

/// What a server adds to a response head.
#[derive(Clone, Copy, Debug)]
pub struct ResponseOptions<'a> {
    /// The method of the request.
    pub method: &'a Method,
    /// The framing of the body. For HEAD, that of the body which GET would have had.
    pub framing: Framing,
    /// The Connection option to write. With [`Framing::UntilClose`], `close` is always written.
    pub connection: Connection,
    /// The Date to write if the headers have none.
    pub date: Option<DefaultValue<'a>>,
    /// The Content-Type to write if the headers have none and the status allows a body.
    pub content_type: Option<DefaultValue<'a>>,
}

impl<'a> ResponseOptions<'a> {
    /// Options that add only the framing.
    #[inline]
    pub const fn new(method: &'a Method, framing: Framing) -> Self {
        Self {
            method,
            framing,
            connection: Connection::Unstated,
            date: None,
            content_type: None,
        }
    }
}

/// Appends a request head, with `host` as its Host if the headers have none.
///
/// Fails, appending nothing, if Host is invalid or repeated, or the request cannot have this
/// `framing`. POST, PUT and PATCH without a body get `Content-Length: 0`.
pub fn encode_request(
    out: &mut Vec<u8>,
    head: &RequestHead,
    framing: Framing,
    connection: Connection,
    host: &str,
) -> Result<(), HttpError> {
    let headers = head.headers().view();
    let framing = match (framing, head.method()) {
        (Framing::UntilClose, _) => return Err(HttpError::UnframedRequest),
        (Framing::Chunked, _) if head.version() == Version::Http10 => {
            return Err(HttpError::TransferEncodingInHttp10);
        }
        (Framing::Empty, &(Method::POST | Method::PUT | Method::PATCH)) => Framing::Length(0),
        _ => framing,
    };
    let has_host = framing::has_host(headers)?;
    if !has_host && !syntax::is_authority(host.as_bytes(), 0) {
        return Err(HttpError::InvalidHost);
    }
    out.extend_from_slice(head.method().as_str().as_bytes());
    out.push(b' ');
    out.extend_from_slice(head.target_bytes());
    out.push(b' ');
    write_line(out, head.version().as_str().as_bytes(), b"");
    if !has_host {
        write_line(out, b"Host: ", host.as_bytes());
    }
    finish_head(out, headers, framing, connection);
    Ok(())
}

/// Appends a response head, and returns the framing in which the body must follow.
///
/// That is [`Framing::Empty`] for HEAD, 1xx, 204, 304 and a successful CONNECT, and
/// [`Framing::UntilClose`] for chunks in an HTTP/1.0 head. A 304, and a response to HEAD with no
/// body of its own, keep a valid Content-Length from the headers.
#[inline(always)]
pub fn encode_response(
    out: &mut Vec<u8>,
    head: &ResponseHead,
    options: &ResponseOptions<'_>,
) -> Framing {
    let (status, headers) = (head.status, head.headers.view());
    let get_length_or =
        |fallback| framing::parse_content_length(headers).map_or(fallback, Framing::Length);
    let has_content = status.allows_body() && !framing::switches_protocol(options.method, status);
    let is_head = matches!(*options.method, Method::HEAD);
    let declared = match options.framing {
        _ if status == Status::NOT_MODIFIED => get_length_or(Framing::Empty),
        _ if !has_content => Framing::Empty,
        framing if is_head && framing.is_empty() => get_length_or(framing),
        Framing::Empty => Framing::Length(0),
        Framing::Chunked if head.version == Version::Http10 => Framing::UntilClose,
        framing => framing,
    };
    let body = if has_content && !is_head {
        declared
    } else {
        Framing::Empty
    };
    let connection = if body == Framing::UntilClose {
        Connection::Close
    } else {
        options.connection
    };

    if (status, head.version) == (Status::OK, Version::Http11) {
        out.extend_from_slice(b"HTTP/1.1 200 OK\r\n");
    } else {
        write_status_line(out, head);
    }
    if let Some(date) = options.date
        && !headers.tags.intersects(Tag::DATE)
    {
        // A valid date has 29 bytes, and a copy of constant length needs no `memcpy` call.
        match <&[u8; 29]>::try_from(date.0) {
            Ok(date) => {
                let start = out.len() + "Date: ".len();
                out.extend_from_slice(b"Date: Sun, 06 Nov 1994 08:49:37 GMT\r\n");
                out[start..][..date.len()].copy_from_slice(date);
            }
            Err(_) => write_line(out, b"Date: ", date.0),
        }
    }
    if let Some(content_type) = options.content_type
        && has_content
        && !headers.tags.intersects(Tag::CONTENT_TYPE)
    {
        write_line(out, b"Content-Type: ", content_type.0);
    }
    finish_head(out, headers, declared, connection);
    body
}

/// Appends the size line of a chunk. Its data and [`encode_chunk_end`] must follow.
///
/// # Panics
///
/// If `length` is zero, which would end the body.
#[inline]
pub fn encode_chunk_header(out: &mut Vec<u8>, length: usize) {
    assert!(length > 0, "an empty chunk would end the body");
    let digits = (0..=length.ilog2() / 4).rev();
    out.extend(digits.map(|position| b"0123456789abcdef"[length >> (4 * position) & 15]));
    out.extend_from_slice(b"\r\n");
}

/// Appends what follows a chunk's data.
#[inline]
pub fn encode_chunk_end(out: &mut Vec<u8>) {
    out.extend_from_slice(b"\r\n");
}

/// Appends the end of a chunked body. Any Content-Length, Transfer-Encoding, Connection and
/// Host in `trailers` are omitted.
pub fn encode_last_chunk(out: &mut Vec<u8>, trailers: &Headers) {
    out.extend_from_slice(b"0\r\n");
    copy_lines(out, trailers.view(), Tag::HEAD_ONLY);
    out.extend_from_slice(b"\r\n");
}

#[inline(always)]
fn write_line(out: &mut Vec<u8>, start: &[u8], rest: &[u8]) {
    // One check of the capacity lets the compiler drop the other three.
    out.reserve(start.len() + rest.len() + 2);
    out.extend_from_slice(start);
    out.extend_from_slice(rest);
    out.extend_from_slice(b"\r\n");
}

fn write_status_line(out: &mut Vec<u8>, head: &ResponseHead) {
    let digit = |divisor: u16| b'0' + (head.status.as_u16() / divisor % 10) as u8;
    out.extend_from_slice(head.version.as_str().as_bytes());
    write_line(
        out,
        &[b' ', digit(100), digit(10), digit(1), b' '],
        head.status.reason().as_bytes(),
    );
}

#[inline(always)]
fn finish_head(
    out: &mut Vec<u8>,
    headers: HeadersView<'_>,
    framing: Framing,
    connection: Connection,
) {
    if !headers.fields.is_empty() {
        copy_lines(out, headers, Tag::FRAMING);
    }
    if connection != Connection::Unstated || headers.tags.intersects(Tag::CONNECTION) {
        write_connection(out, headers, connection);
    }
    match framing {
        Framing::Length(length) => {
            write_content_length(out, length);
        }
        Framing::Chunked => out.extend_from_slice(b"Transfer-Encoding: chunked\r\n\r\n"),
        Framing::Empty | Framing::UntilClose => out.extend_from_slice(b"\r\n"),
    }
}

/// Appends Content-Length and the end of the head.
#[inline(always)]
fn write_content_length(out: &mut Vec<u8>, length: u64) {
    // The digits overwrite a template of constant length, which needs no `memcpy` call.
    const NAME_LENGTH: usize = "Content-Length: ".len();
    let (start, digits) = (out.len(), length.checked_ilog10().unwrap_or(0) as usize + 1);
    out.extend_from_slice(b"Content-Length: 00000000000000000000\r\n\r\n");
    let (number, end) = out[start + NAME_LENGTH..][..digits + 4].split_at_mut(digits);
    let mut rest = length;
    for digit in number.iter_mut().rev() {
        *digit = b'0' + (rest % 10) as u8;
        rest /= 10;
    }
    end.copy_from_slice(b"\r\n\r\n");
    out.truncate(start + NAME_LENGTH + digits + 4);
}

/// Copies the lines without a tag in `excluded_tags`. Adjacent lines are copied together.
fn copy_lines(out: &mut Vec<u8>, headers: HeadersView<'_>, excluded_tags: Tag) {
    let mut pending_range = 0..0;
    for field in headers
        .fields
        .iter()
        .filter(|field| !field.tag.intersects(excluded_tags))
    {
        let line = field.line();
        if line.start != pending_range.end {
            out.extend_from_slice(&headers.bytes[pending_range.clone()]);
            pending_range.start = line.start;
        }
        pending_range.end = line.end;
    }
    out.extend_from_slice(&headers.bytes[pending_range]);
}

fn write_connection(out: &mut Vec<u8>, headers: HeadersView<'_>, connection: Connection) {
    let declared_option: Option<&[u8]> = match connection {
        Connection::Unstated => None,
        Connection::Close => Some(b"close"),
        Connection::KeepAlive => Some(b"keep-alive"),
    };
    // Naming a framing header would ask the next proxy to strip it.
    let kept = headers.items(Tag::CONNECTION).filter(|option| {
        syntax::is_token(option)
            && !eq_lowercase(option, b"close")
            && !eq_lowercase(option, b"keep-alive")
            && !Tag::from_name(option).intersects(Tag::HEAD_ONLY)
    });
    let mut options = declared_option.into_iter().chain(kept);
    if let Some(first) = options.next() {
        out.extend_from_slice(b"Connection: ");
        out.extend_from_slice(first);
        for option in options {
            out.extend_from_slice(b", ");
            out.extend_from_slice(option);
        }
        out.extend_from_slice(b"\r\n");
    }
}
