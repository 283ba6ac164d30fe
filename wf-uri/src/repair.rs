//! The lenient parser, which corrects a reference while it parses it.
//!
//! The output is always `out` followed by `text[copied..]`, so valid input is not copied here.

use alloc::borrow::Cow;
use alloc::string::String;

use crate::class::Class;
use crate::error::{Component, ErrorKind, UriError};
use crate::parse::{self, Layout, Policy};
use crate::percent::{push_encoded_prefix, push_escape};

/// Returns the repaired text and its layout. Letter case is left as it is.
#[inline]
pub(crate) fn repair(input: &str, needs_scheme: bool) -> Result<(Cow<'_, str>, Layout), UriError> {
    match repair_with_ascii_host(input, needs_scheme) {
        #[cfg(feature = "idna")]
        Err(error) if error.kind == ErrorKind::NonAsciiHost => {
            repair_with_unicode_host(input, needs_scheme, error.offset)
        }
        result => result,
    }
}

/// Converts the host that contains `offset` to Punycode (UTS 46), and repairs the result.
#[cfg(feature = "idna")]
#[cold]
fn repair_with_unicode_host(
    input: &str,
    needs_scheme: bool,
    offset: usize,
) -> Result<(Cow<'static, str>, Layout), UriError> {
    let start = input[..offset]
        .rfind(['/', '@'])
        .map_or(0, |index| index + 1);
    let rest = input[start..].trim_end();
    let host = &rest[..rest.find([':', '/', '?', '#']).unwrap_or(rest.len())];
    let invalid = UriError::new(ErrorKind::InvalidDomainName, Component::Host, start);
    let ascii = idna::domain_to_ascii_cow(host.as_bytes(), idna::AsciiDenyList::URL);
    let ascii = ascii
        .ok()
        .filter(|ascii| !ascii.is_empty())
        .ok_or(invalid)?;
    let converted = [&input[..start], &ascii, &rest[host.len()..]].concat();
    match repair_with_ascii_host(&converted, needs_scheme) {
        Ok((text, layout)) => Ok((Cow::Owned(text.into_owned()), layout)),
        Err(error) if error.offset < start + ascii.len() => Err(invalid),
        Err(error) => Err(UriError {
            offset: error.offset - ascii.len() + host.len(),
            ..error
        }),
    }
}

#[inline]
fn repair_with_ascii_host(
    input: &str,
    needs_scheme: bool,
) -> Result<(Cow<'_, str>, Layout), UriError> {
    let without_leading_space = input.trim_start();
    let text = without_leading_space.trim_end();
    let scheme_end = parse::scheme_end(text);
    if needs_scheme && scheme_end == 0 {
        return Err(UriError::MISSING_SCHEME);
    }
    let mut repair = Repair {
        text,
        copied: 0,
        out: String::new(),
    };
    let layout =
        parse::parse_after_scheme(text, scheme_end, &mut repair).map_err(|mut error| {
            // The authority ends at the first `/`, `?` or `#`, even one meant as part of a password.
            let at_port =
                error.component == Component::Port || error.kind == ErrorKind::MissingHost;
            if at_port && text[error.offset..].contains('@') && !text[..error.offset].contains('@')
            {
                error.kind = ErrorKind::UnescapedPassword;
            }
            error.offset += input.len() - without_leading_space.len();
            error
        })?;
    if repair.copied == 0 {
        return Ok((Cow::Borrowed(text), layout));
    }
    repair.out.push_str(&text[repair.copied..]);
    Ok((Cow::Owned(repair.out), layout))
}

struct Repair<'a> {
    text: &'a str,
    copied: usize,
    out: String,
}

impl Repair<'_> {
    /// Copies the input up to `offset`, and skips the `dropped` bytes that follow.
    #[inline]
    fn copy_and_skip(&mut self, offset: usize, dropped: usize) {
        if self.copied == 0 {
            self.out = String::with_capacity(self.text.len() + 32);
        }
        // Within a character that is being escaped, there is nothing to copy and no boundary.
        if self.copied < offset {
            self.out.push_str(&self.text[self.copied..offset]);
        }
        self.copied = offset + dropped;
    }
}

impl Policy for Repair<'_> {
    #[inline(never)]
    fn handle_invalid_byte(
        &mut self,
        error: UriError,
        bytes: &[u8],
        class: Class,
    ) -> Result<usize, UriError> {
        // Signed URLs depend on the exact bytes of the path and query.
        let in_target = matches!(error.component, Component::Path | Component::Query);
        let is_verbatim = |byte: u8| in_target && byte.is_ascii_graphic();
        if is_verbatim(bytes[error.offset]) {
            return Ok(error.offset + 1);
        }
        self.copy_and_skip(error.offset, 1);
        push_escape(&mut self.out, bytes[error.offset]);
        // More invalid bytes are likely to follow. Escapes and delimiters are left to the parser.
        let is_delimiter =
            |byte| matches!(byte, b'%' | b'?' | b'#') || is_verbatim(byte) && !class.contains(byte);
        self.copied +=
            push_encoded_prefix(&mut self.out, &bytes[self.copied..], class, is_delimiter);
        Ok(self.copied)
    }

    #[inline]
    fn handle_host_port(
        &mut self,
        start: usize,
        host_end: usize,
        end: usize,
    ) -> Result<usize, UriError> {
        let bytes = self.text.as_bytes();
        // Without its brackets, an IPvFuture literal would be read as a name.
        if matches!(bytes[start..host_end], [b'[', b'v' | b'V', ..]) {
            return Err(UriError::new(
                ErrorKind::InvalidIpLiteral,
                Component::Host,
                start,
            ));
        }
        if host_end < end {
            let digits = &self.text[host_end + 1..end];
            if start == host_end {
                return Err(UriError::new(
                    ErrorKind::MissingHost,
                    Component::Host,
                    start,
                ));
            } else if digits.is_empty() {
                self.copy_and_skip(host_end, 1);
            } else if digits.len() > 4 && digits.parse::<u16>().is_err() {
                return Err(UriError::new(
                    ErrorKind::PortOutOfRange,
                    Component::Port,
                    host_end + 1,
                ));
            }
        }
        let path_start = self.map_offset(end);
        if bytes.get(end) != Some(&b'/') {
            self.copy_and_skip(end, 0);
            self.out.push('/');
        }
        Ok(path_start)
    }

    #[inline]
    fn map_offset(&self, offset: usize) -> usize {
        self.out.len() + offset - self.copied
    }
}
