//! Determines a message's framing and connection persistence from its fields (RFC 9112, 6 and 9.3).

use crate::headers::{HeadersView, Tag};
use crate::syntax::{self, eq_lowercase};
use crate::{HttpError, Method, Status, Version};

/// How a body is delimited.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    /// There is no body.
    Empty,
    /// The body has this length in bytes, which may be 0.
    Length(u64),
    /// The body is chunked, and may have trailers.
    Chunked,
    /// The body ends when the connection closes. It is valid only for responses.
    UntilClose,
}

impl Framing {
    /// Whether the message ends with its head.
    #[inline]
    pub const fn is_empty(self) -> bool {
        matches!(self, Self::Empty | Self::Length(0))
    }
}

/// The framing that the fields declare, else `undeclared`.
#[inline(always)]
pub(super) fn get_declared_framing(
    headers: &HeadersView<'_>,
    version: Version,
    undeclared: Framing,
) -> Result<Framing, HttpError> {
    if headers
        .tags
        .intersects(Tag::TRANSFER_ENCODING.and(Tag::CONTENT_LENGTH))
    {
        parse_framing_fields(headers, version)
    } else {
        Ok(undeclared)
    }
}

/// Not inlined, so that a request without a body does not copy the view.
#[inline(never)]
fn parse_framing_fields(headers: &HeadersView<'_>, version: Version) -> Result<Framing, HttpError> {
    if headers.tags.intersects(Tag::TRANSFER_ENCODING) {
        check_chunked(*headers, version).map(|()| Framing::Chunked)
    } else {
        parse_content_length(*headers).map(Framing::Length)
    }
}

/// Returns the framing of a response, and whether another parser could determine a different one.
#[inline(always)]
pub(super) fn determine_response_framing(
    headers: &HeadersView<'_>,
    version: Version,
    status: Status,
) -> Result<(Framing, bool), HttpError> {
    if !status.allows_body() {
        // A 304 may describe the body that a 200 would have. A 204 that does so may be sending one.
        let declares_body =
            || !get_declared_framing(headers, version, Framing::Empty).is_ok_and(Framing::is_empty);
        return Ok((
            Framing::Empty,
            status == Status::NO_CONTENT && declares_body(),
        ));
    }
    match get_declared_framing(headers, version, Framing::UntilClose) {
        Ok(framing) => Ok((framing, false)),
        Err(_) => Ok((determine_lenient_framing(*headers)?, true)),
    }
}

/// Ignores `identity`, empty items and a repeated `chunked`, which overrides Content-Length.
#[cold]
fn determine_lenient_framing(headers: HeadersView<'_>) -> Result<Framing, HttpError> {
    let mut is_chunked = false;
    for coding in headers.items(Tag::TRANSFER_ENCODING) {
        if eq_lowercase(coding, b"chunked") {
            is_chunked = true;
        } else if !coding.is_empty() && !eq_lowercase(coding, b"identity") {
            return Err(HttpError::UnsupportedTransferCoding);
        }
    }
    if is_chunked {
        Ok(Framing::Chunked)
    } else if headers.tags.intersects(Tag::CONTENT_LENGTH) {
        parse_content_length(headers).map(Framing::Length)
    } else {
        Ok(Framing::UntilClose)
    }
}

/// The value that all Content-Length fields agree on. Fails if there is none.
pub(super) fn parse_content_length(headers: HeadersView<'_>) -> Result<u64, HttpError> {
    let mut length = None;
    for field in headers.tagged(Tag::CONTENT_LENGTH) {
        for item in syntax::items(field.value(headers.bytes)) {
            let number = syntax::parse_decimal(item).ok_or(HttpError::InvalidContentLength)?;
            if *length.get_or_insert(number) != number {
                return Err(HttpError::ConflictingContentLength);
            }
        }
    }
    length.ok_or(HttpError::InvalidContentLength)
}

fn check_chunked(headers: HeadersView<'_>, version: Version) -> Result<(), HttpError> {
    if version == Version::Http10 {
        return Err(HttpError::TransferEncodingInHttp10);
    }
    if headers.tags.intersects(Tag::CONTENT_LENGTH) {
        return Err(HttpError::LengthWithTransferEncoding);
    }
    // Empty items count as codings: parsers disagree on what `chunked,` means.
    let mut codings = headers.items(Tag::TRANSFER_ENCODING);
    match codings.position(|coding| eq_lowercase(coding, b"chunked")) {
        Some(_) if codings.next().is_some() => Err(HttpError::InvalidTransferEncoding),
        Some(0) => Ok(()),
        Some(_) if !has_empty_coding(headers) => Err(HttpError::UnsupportedTransferCoding),
        _ => Err(HttpError::InvalidTransferEncoding),
    }
}

fn has_empty_coding(headers: HeadersView<'_>) -> bool {
    headers.items(Tag::TRANSFER_ENCODING).any(<[u8]>::is_empty)
}

/// The options in a Connection header that the codec acts on.
#[derive(Default)]
pub(super) struct ConnectionOptions {
    close: bool,
    keep_alive: bool,
    pub(super) upgrade: bool,
}

impl ConnectionOptions {
    #[inline(always)]
    pub(super) fn parse(headers: HeadersView<'_>) -> Self {
        let mut options = Self::default();
        for field in headers.tagged(Tag::CONNECTION) {
            match field.value(headers.bytes) {
                value if eq_lowercase(value, b"keep-alive") => options.keep_alive = true,
                value => options.add_list(value),
            }
        }
        options
    }

    fn add_list(&mut self, value: &[u8]) {
        for item in syntax::items(value) {
            self.close |= eq_lowercase(item, b"close");
            self.keep_alive |= eq_lowercase(item, b"keep-alive");
            self.upgrade |= eq_lowercase(item, b"upgrade");
        }
    }

    #[inline]
    pub(super) fn is_persistent(&self, version: Version) -> bool {
        !self.close && (self.keep_alive || version != Version::Http10)
    }
}

/// Whether there is a Host, which must then be single and valid. It may be empty.
#[inline(always)]
pub(super) fn has_host(headers: HeadersView<'_>) -> Result<bool, HttpError> {
    let mut hosts = headers.tagged(Tag::HOST);
    let Some(field) = hosts.next() else {
        return Ok(false);
    };
    if hosts.next().is_some() {
        return Err(HttpError::DuplicateHost);
    }
    let through_value = headers.bytes[..field.end as usize].trim_ascii_end();
    let length = through_value[field.colon as usize + 1..]
        .trim_ascii_start()
        .len();
    if length > 0 && !syntax::is_authority(through_value, through_value.len() - length) {
        return Err(HttpError::InvalidHost);
    }
    Ok(true)
}

/// Whether the connection stops carrying HTTP after this response's head.
#[inline]
pub(super) fn switches_protocol(method: &Method, status: Status) -> bool {
    status == Status::SWITCHING_PROTOCOLS
        || (matches!(*method, Method::CONNECT) && status.is_success())
}
