//! The grammar of RFC 3986, shared by the strict and the lenient parser.
//!
//! The parser moves forward and records offsets. It rescans only an authority that has userinfo or
//! an error. A [`Policy`] handles invalid bytes.

use core::net::Ipv6Addr;

use crate::class::Class;
use crate::error::{Component, ErrorKind, UriError};
use crate::percent::decode_escape_at;

/// The offsets of a reference's components. They never decrease from field to field.
///
/// ```text
/// http: //user@ host :80 /path ?query #fragment
///      ^       ^    ^   ^     ^      ^
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Layout {
    /// The offset after the colon, or zero.
    pub(crate) scheme_end: usize,
    pub(crate) host_start: usize,
    pub(crate) host_end: usize,
    /// Equal to `scheme_end` when there is no authority.
    pub(crate) path_start: usize,
    pub(crate) path_end: usize,
    pub(crate) query_end: usize,
}

impl Layout {
    pub(crate) fn has_scheme(&self) -> bool {
        self.scheme_end > 0
    }

    pub(crate) fn has_authority(&self) -> bool {
        self.path_start > self.scheme_end
    }
}

/// The behavior that differs between the parsers. Offsets passed to a policy are input offsets, and
/// never decrease.
pub(crate) trait Policy {
    /// Handles a byte of `bytes` that `class` does not allow. Returns the offset at which to
    /// resume.
    fn handle_invalid_byte(
        &mut self,
        error: UriError,
        bytes: &[u8],
        class: Class,
    ) -> Result<usize, UriError>;

    /// Handles a well-formed host at `start..host_end` and port up to `end`. Returns the output
    /// offset of the path.
    fn handle_host_port(
        &mut self,
        start: usize,
        host_end: usize,
        end: usize,
    ) -> Result<usize, UriError>;

    /// Maps an input `offset` to the output.
    fn map_offset(&self, offset: usize) -> usize;
}

/// Accepts exactly what the RFC does.
pub(crate) struct Strict;

impl Policy for Strict {
    fn handle_invalid_byte(
        &mut self,
        error: UriError,
        _: &[u8],
        _: Class,
    ) -> Result<usize, UriError> {
        Err(error)
    }

    fn handle_host_port(&mut self, _: usize, _: usize, end: usize) -> Result<usize, UriError> {
        Ok(end)
    }

    fn map_offset(&self, offset: usize) -> usize {
        offset
    }
}

/// The offset past the scheme's colon, or zero if there is no scheme.
#[inline]
pub(crate) fn scheme_end(text: &str) -> usize {
    let bytes = text.as_bytes();
    match bytes.iter().position(|&byte| !Class::SCHEME.contains(byte)) {
        Some(colon) if bytes[colon] == b':' && bytes[0].is_ascii_alphabetic() => colon + 1,
        _ => 0,
    }
}

/// Parses all that follows the scheme.
#[inline]
pub(crate) fn parse_after_scheme(
    text: &str,
    scheme_end: usize,
    policy: &mut impl Policy,
) -> Result<Layout, UriError> {
    let bytes = text.as_bytes();
    let mut offset = scheme_end;
    let (mut host_start, mut host_end, mut path_start) = (offset, offset, offset);
    if bytes[offset..].starts_with(b"//") {
        let (start, port, end) = parse_authority(text, offset + 2, policy)?;
        (host_start, host_end) = (policy.map_offset(start), policy.map_offset(port));
        path_start = policy.handle_host_port(start, port, end)?;
        offset = end;
    }
    offset = parse_component(bytes, offset, Class::PATH, Component::Path, b"?#", policy)?;
    let path_end = policy.map_offset(offset);
    if bytes.get(offset) == Some(&b'?') {
        offset = parse_component(
            bytes,
            offset + 1,
            Class::QUERY,
            Component::Query,
            b"#",
            policy,
        )?;
    }
    let query_end = policy.map_offset(offset);
    if offset < bytes.len() {
        parse_component(
            bytes,
            offset + 1,
            Class::QUERY,
            Component::Fragment,
            b"",
            policy,
        )?;
    }
    Ok(Layout {
        scheme_end,
        host_start,
        host_end,
        path_start,
        path_end,
        query_end,
    })
}

/// Parses one component from `offset`, up to a byte in `delimiters` or the end of `bytes`.
#[inline(always)]
fn parse_component(
    bytes: &[u8],
    mut offset: usize,
    class: Class,
    component: Component,
    delimiters: &[u8],
    policy: &mut impl Policy,
) -> Result<usize, UriError> {
    loop {
        offset = class.skip(bytes, offset);
        // Escapes and invalid bytes tend to be adjacent, so the block scan would be slower here.
        loop {
            let kind = match bytes.get(offset) {
                None => return Ok(offset),
                Some(b'%') if decode_escape_at(bytes, offset).is_some() => {
                    offset += 3;
                    continue;
                }
                Some(b'%') => ErrorKind::InvalidEscape,
                Some(byte) if delimiters.contains(byte) => return Ok(offset),
                Some(&byte) if class.contains(byte) => break,
                Some(_) => ErrorKind::InvalidCharacter,
            };
            offset =
                policy.handle_invalid_byte(UriError::new(kind, component, offset), bytes, class)?;
        }
    }
}

/// Returns the host's start and end, and the end of the authority.
#[inline]
fn parse_authority(
    text: &str,
    start: usize,
    policy: &mut impl Policy,
) -> Result<(usize, usize, usize), UriError> {
    let error = match parse_host_port(text, start) {
        Ok((host_end, end)) => return Ok((start, host_end, end)),
        Err(error) => error,
    };
    let bytes = text.as_bytes();
    let rest = &bytes[start..];
    let length = memchr::memchr3(b'/', b'?', b'#', rest).unwrap_or(rest.len());
    let at_sign = start + memchr::memrchr(b'@', &rest[..length]).ok_or(error)?;
    parse_component(
        &bytes[..at_sign],
        start,
        Class::USERINFO,
        Component::Userinfo,
        b"",
        policy,
    )?;
    let (host_end, end) = parse_host_port(text, at_sign + 1)?;
    Ok((at_sign + 1, host_end, end))
}

/// Reads a host and port that must end the authority, and returns the end of each.
#[inline(always)]
fn parse_host_port(text: &str, start: usize) -> Result<(usize, usize), UriError> {
    let bytes = text.as_bytes();
    let host_end = if bytes.get(start) == Some(&b'[') {
        parse_ip_literal(text, start).ok_or(UriError::new(
            ErrorKind::InvalidIpLiteral,
            Component::Host,
            start,
        ))?
    } else {
        let mut offset = Class::NAME.skip(bytes, start);
        while decode_escape_at(bytes, offset).is_some() {
            offset = Class::NAME.skip(bytes, offset + 3);
        }
        offset
    };
    let mut end = host_end;
    if bytes.get(end) == Some(&b':') {
        end += 1;
        while bytes.get(end).is_some_and(u8::is_ascii_digit) {
            end += 1;
        }
    }
    let (kind, component) = match bytes.get(end) {
        None | Some(b'/' | b'?' | b'#') => return Ok((host_end, end)),
        Some(_) if end > host_end => (ErrorKind::InvalidPort, Component::Port),
        Some(b'%') => (ErrorKind::InvalidEscape, Component::Host),
        Some(0x80..) => (ErrorKind::NonAsciiHost, Component::Host),
        Some(_) => (ErrorKind::InvalidCharacter, Component::Host),
    };
    Err(UriError::new(kind, component, end))
}

/// The offset past the `]` of a valid IPv6 or IPvFuture literal whose `[` is at `open`.
fn parse_ip_literal(text: &str, open: usize) -> Option<usize> {
    let close = Class::USERINFO.skip(text.as_bytes(), open + 1);
    let literal = &text[open + 1..close];
    let valid = match literal.strip_prefix(['v', 'V']) {
        Some(future) => future.split_once('.').is_some_and(|(version, address)| {
            !version.is_empty()
                && !address.is_empty()
                && version.bytes().all(|byte| byte.is_ascii_hexdigit())
        }),
        None => literal.parse::<Ipv6Addr>().is_ok(),
    };
    (valid && text[close..].starts_with(']')).then_some(close + 1)
}
