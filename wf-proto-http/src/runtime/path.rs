//! Request path normalization, shared by the router, static files, the reverse
//! proxy and the gateway.
//!
//! In a normalized path, no segment is empty or `.` except for a trailing slash.
//! The characters that RFC 3986 allows in a segment are literal, and every other
//! byte is an upper-case escape. Two paths are therefore equal exactly if their
//! decoded segments are, and a path is never decoded twice.

use std::borrow::Cow;

use wf_comm::{Error, Result};
use wf_uri::percent::{self, EncodeSet};

use super::Rejection;

/// The bytes that are literal in a normalized segment and have no special meaning to any origin.
static IS_PLAIN: [bool; 256] = crate::syntax::alphanumeric_and(b"-._~!$&'()*+,=:@");

/// A validated and normalized request path. See [`Request::checked_path`](super::Request::checked_path).
///
/// ```
/// use wf_proto_http::RequestPath;
///
/// assert_eq!(RequestPath::parse("//%61pi/./café?q")?.as_str(), "/api/caf%C3%A9");
/// assert_eq!(RequestPath::parse("/a%2fb")?.alternatives(), ["/a/b"]);
/// assert!(RequestPath::parse("/api/%2e%2e/admin").is_err());
/// # Ok::<(), wf_poller::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct RequestPath<'a> {
    normalized: Cow<'a, str>,
    alternatives: Vec<String>,
}

impl<'a> RequestPath<'a> {
    /// Parses the path of `target`, and ignores any query. A path that is
    /// already normalized costs one scan and no allocation.
    ///
    /// The error is a 400 [`Rejection`] if the path contains `#` or NUL, or if
    /// it or one of its [`alternatives`](Self::alternatives) has a `..` segment.
    #[inline]
    pub fn parse(target: &'a str) -> Result<Self> {
        match get_plain_path(target) {
            Some(path) => Ok(Self {
                normalized: path.into(),
                alternatives: Vec::new(),
            }),
            None => Self::parse_irregular(strip_query(target))
                .map_err(|reason| Rejection::bad_request("path", reason).into()),
        }
    }

    #[cold]
    fn parse_irregular(path: &str) -> Result<Self, &'static str> {
        if path.contains('#') {
            return Err("it contains a fragment");
        }
        let normalized = normalize(path);
        if normalized.contains("%00") {
            return Err("it contains a NUL byte");
        }
        let alternatives = list_alternatives(&normalized);
        let has_parent_segment = |path: &String| path.split('/').any(|segment| segment == "..");
        if has_parent_segment(&normalized) || alternatives.iter().any(has_parent_segment) {
            return Err("it contains a `..` segment");
        }
        Ok(Self {
            normalized: normalized.into(),
            alternatives,
        })
    }

    /// The normalized path, as [`Request::path`](super::Request::path) returns it.
    #[inline]
    pub fn as_str(&self) -> &str {
        &self.normalized
    }

    /// The other normalized paths that an origin may resolve this one to: nginx
    /// decodes `%2F`, IIS treats a backslash as a slash, and Tomcat removes
    /// `;parameters`. Code that chooses a route by path should
    /// [reject](Self::reject_alternative) a request if one of these has another route.
    #[inline]
    pub fn alternatives(&self) -> &[String] {
        &self.alternatives
    }

    /// Returns the 400 for a path whose `alternative` belongs to another route.
    #[cold]
    pub fn reject_alternative(&self, alternative: &str) -> Error {
        let reason = format_args!("{} is ambiguous with {alternative}", self.normalized);
        Rejection::bad_request("path", reason).into()
    }

    /// Whether it may differ from the text that was parsed.
    #[inline]
    pub(super) fn is_rewritten(&self) -> bool {
        matches!(self.normalized, Cow::Owned(_))
    }
}

/// Returns the path of `target` if it is normalized, valid and without alternatives.
#[inline]
pub(super) fn get_plain_path(target: &str) -> Option<&str> {
    let mut rest = target.as_bytes();
    loop {
        rest = match rest {
            [byte, rest @ ..] if IS_PLAIN[usize::from(*byte)] => rest,
            [] | [b'?', ..] => break,
            [b'/', b'/', ..]
            | [b'/', b'.']
            | [b'/', b'.', b'.']
            | [b'/', b'.', b'/' | b'?', ..]
            | [b'/', b'.', b'.', b'/' | b'?', ..] => return None,
            [b'/', rest @ ..] => rest,
            [b'%', high, low, rest @ ..] if is_plain_escape(*high, *low) => rest,
            _ => return None,
        };
    }
    let path = &target[..target.len() - rest.len()];
    Some(if path.is_empty() { "/" } else { path })
}

fn is_plain_escape(high: u8, low: u8) -> bool {
    let parse_hex_digit = |digit| match digit {
        b'0'..=b'9' => Some(digit - b'0'),
        b'A'..=b'F' => Some(digit - b'A' + 10),
        _ => None,
    };
    let byte = parse_hex_digit(high)
        .zip(parse_hex_digit(low))
        .map(|(high, low)| high << 4 | low);
    byte.is_some_and(|byte| !IS_PLAIN[usize::from(byte)] && !b"\0/\\;".contains(&byte))
}

/// Returns `path` without its first `prefix_length` bytes, or `/` if none remain.
#[inline]
pub(super) fn get_subpath(path: &str, prefix_length: usize) -> &str {
    let rest = path.get(prefix_length..);
    rest.filter(|rest| !rest.is_empty()).unwrap_or("/")
}

pub(super) fn strip_query(target: &str) -> &str {
    target.split_once('?').map_or(target, |(path, _)| path)
}

/// Normalizes `path`. `..` segments remain, for the caller to reject.
#[cold]
pub(super) fn normalize(path: &str) -> String {
    let mut escaped = String::with_capacity(path.len());
    push_normalized_escapes(&mut escaped, path);
    remove_redundant_segments(&escaped)
}

/// Appends `text` with each byte literal or escaped as in a normalized path.
pub(super) fn push_normalized_escapes(output: &mut String, text: &str) {
    for (index, segment) in text.split('/').enumerate() {
        if index > 0 {
            output.push('/');
        }
        percent::encode_into(output, percent::decode_bytes(segment), EncodeSet::Segment);
    }
}

/// Removes empty and `.` segments. A final one leaves a trailing slash.
pub(super) fn remove_redundant_segments(path: &str) -> String {
    let mut output = String::with_capacity(path.len());
    for segment in path.split('/') {
        if !output.ends_with('/') {
            output.push('/');
        }
        if segment != "." {
            output.push_str(segment);
        }
    }
    output
}

/// Returns what follows the first `count` segments of `target`, an unnormalized
/// path and query, without leading slashes. Empty and `.` segments do not count.
pub(super) fn skip_segments(mut target: &[u8], mut count: usize) -> &[u8] {
    loop {
        let length = target.iter().take_while(|b| !b"/?".contains(b)).count();
        let (segment, rest) = target.split_at(length);
        if !matches!(segment, b"" | b"." | b"%2e" | b"%2E") {
            if count == 0 {
                return target;
            }
            count -= 1;
        }
        match rest {
            [b'/', rest @ ..] => target = rest,
            _ => return rest,
        }
    }
}

/// Applies every combination of the origins' conventions to `normalized`, which
/// yields at most 15 results.
fn list_alternatives(normalized: &str) -> Vec<String> {
    // Origins remove parameters either before or after they decode separators.
    const CONVENTIONS: [fn(&str) -> String; 4] = [
        remove_parameters,
        |path| path.replace("%2F", "/"),
        |path| path.replace("%5C", "/"),
        remove_parameters,
    ];
    let mut paths = vec![normalized.to_owned()];
    for apply in CONVENTIONS {
        for index in 0..paths.len() {
            let alternative = remove_redundant_segments(&apply(&paths[index]));
            if !paths.contains(&alternative) {
                paths.push(alternative);
            }
        }
    }
    paths.split_off(1)
}

fn remove_parameters(path: &str) -> String {
    let names = path
        .split('/')
        .filter_map(|segment| segment.split(';').next());
    names.collect::<Vec<_>>().join("/")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const PATH: &str = r"/(/|\.|%2[eEfF5]|%5[cC]|%3[bB]|%00|%41|%[cC]3|[%;\\a2e@é ]){0,9}";

    fn decode_segments(path: &str) -> Vec<Vec<u8>> {
        let segments = path.split('/').map(percent::decode_bytes).map(Vec::from);
        segments.filter(|s| !matches!(&s[..], b"" | b".")).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(2000))]

        #[test]
        fn normalization_is_idempotent_and_preserves_decoded_segments(path in PATH) {
            let normalized = normalize(&path);
            prop_assert_eq!(&normalize(&normalized), &normalized);
            prop_assert_eq!(decode_segments(&normalized), decode_segments(&path));
        }

        #[test]
        fn the_fast_scan_accepts_exactly_the_paths_that_need_no_work(path in PATH) {
            let is_plain = RequestPath::parse_irregular(&path)
                .is_ok_and(|parsed| parsed.as_str() == path && parsed.alternatives.is_empty());
            let target = format!("{path}?/..");
            prop_assert_eq!(get_plain_path(&path), is_plain.then_some(&*path));
            prop_assert_eq!(get_plain_path(&target), is_plain.then_some(&*path));
        }

        #[test]
        fn skipping_segments_agrees_with_normalization(path in PATH, count in 0..3_usize) {
            let rest = str::from_utf8(skip_segments(path.as_bytes(), count)).unwrap();
            let expected: Vec<_> = decode_segments(&path).into_iter().skip(count).collect();
            prop_assert_eq!(decode_segments(rest), expected);
        }
    }
}
