//! Paths. A path is split before it is decoded, so `%2F` never separates segments.

use alloc::borrow::Cow;
use alloc::string::String;

use crate::error::{Component, ErrorKind, UriError};
use crate::percent;

/// The decoded segments of `path`, without the empty ones.
///
/// A segment may be `..` or contain a `/`. To name a file, use [`confine`].
pub fn segments(path: &str) -> impl DoubleEndedIterator<Item = Cow<'_, str>> + Clone {
    path.split('/')
        .filter(|segment| !segment.is_empty())
        .map(percent::decode)
}

/// Decodes `path` into a relative Unix file path that cannot escape the directory it is joined to.
///
/// Empty and `.` segments are dropped. A segment is rejected if, once decoded, it is `..`, is not
/// UTF-8, or contains a slash, a backslash or a control character. The caller must handle symbolic
/// links.
///
/// ```
/// # use wf_uri::path::confine;
/// assert_eq!(confine("//docs/./a%20b.txt").unwrap(), "docs/a b.txt");
/// assert!(confine("/docs/%2e%2e/secret").is_err());
/// ```
pub fn confine(path: &str) -> Result<String, UriError> {
    let mut out = String::with_capacity(path.len());
    let mut offset = 0;
    for segment in path.split('/') {
        match str::from_utf8(&percent::decode_bytes(segment)) {
            Ok("" | ".") => {}
            Ok(name)
                if name != ".."
                    && !name.contains(|c: char| c == '/' || c == '\\' || c.is_control()) =>
            {
                out.extend([name, "/"]);
            }
            _ => {
                return Err(UriError::new(
                    ErrorKind::UnsafeSegment,
                    Component::Path,
                    offset,
                ));
            }
        }
        offset += segment.len() + 1;
    }
    out.pop();
    Ok(out)
}

/// Applies `.` and `..` segments as RFC 3986, section 5.2.4 does. Escaped dots are not decoded.
pub fn remove_dot_segments(path: &str) -> Cow<'_, str> {
    let Some(first) = find_dot_segment(path.as_bytes()) else {
        return Cow::Borrowed(path);
    };
    Cow::Owned(remove_dots_in_place(path.into(), 0, first))
}

/// Removes dot segments from the path at `uri[start..]`.
#[inline]
pub(crate) fn normalize_in_place(uri: &mut String, start: usize, has_authority: bool) {
    if let Some(first) = find_dot_segment(&uri.as_bytes()[start..]) {
        *uri = remove_dots_in_place(core::mem::take(uri), start, start + first);
    }
    // Otherwise the path's first segment would be read back as a host.
    if !has_authority && uri[start..].starts_with("//") {
        uri.insert_str(start, "/.");
    }
}

/// The offset of the first `.` or `..` segment, or of the slash before it.
#[inline]
fn find_dot_segment(path: &[u8]) -> Option<usize> {
    let is_dot_segment = |rest: &[u8]| {
        matches!(
            rest,
            [b'.'] | b".." | [b'.', b'/', ..] | [b'.', b'.', b'/', ..]
        )
    };
    if is_dot_segment(path) {
        return Some(0);
    }
    // Paths are short, so a plain loop is faster than a vector search.
    (1..path.len())
        .position(|offset| path[offset - 1..=offset] == *b"/." && is_dot_segment(&path[offset..]))
}

/// Works in place on the path at `start`, whose first dot segment is at `first`.
fn remove_dots_in_place(text: String, start: usize, first: usize) -> String {
    let mut bytes = text.into_bytes();
    let (mut read, mut written) = (first, first);
    loop {
        let (dots, is_parent) = match bytes[read..] {
            [] => break,
            // Only the start of a relative path has no slash before it.
            [b'.'] | [b'.', b'/', ..] | [b'.', b'.'] | [b'.', b'.', b'/', ..] => {
                read = bytes
                    .len()
                    .min(read + 2 + usize::from(bytes.get(read + 1) == Some(&b'.')));
                continue;
            }
            [b'/', b'.'] | [b'/', b'.', b'/', ..] => (2, false),
            [b'/', b'.', b'.'] | [b'/', b'.', b'.', b'/', ..] => (3, true),
            [_, ref rest @ ..] => {
                let length = 1 + rest.iter().take_while(|&&byte| byte != b'/').count();
                bytes.copy_within(read..read + length, written);
                read += length;
                written += length;
                continue;
            }
        };
        if is_parent {
            let slash = bytes[start..written].iter().rposition(|&byte| byte == b'/');
            written = start + slash.unwrap_or(0);
        }
        read += dots;
        if read == bytes.len() {
            bytes[written] = b'/';
            written += 1;
        }
    }
    bytes.truncate(written);
    String::from_utf8(bytes).expect("only complete segments were removed")
}
