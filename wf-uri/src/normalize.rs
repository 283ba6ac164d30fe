//! Normalizes percent-escapes (RFC 3986, section 6.2.2).

use alloc::string::String;

use crate::class::Class;
use crate::percent::{decode_escape_at, push_escape};

/// Appends `text` with its escapes in normal form. With `lowercase`, the rest is in lower case.
pub(crate) fn push_normalized(out: &mut String, mut text: &str, lowercase: bool) {
    loop {
        let start = out.len();
        let plain_length = memchr::memchr(b'%', text.as_bytes()).unwrap_or(text.len());
        out.push_str(&text[..plain_length]);
        let escaped = decode_escape_at(text.as_bytes(), plain_length);
        let unreserved = escaped.filter(|&byte| Class::UNRESERVED.contains(byte));
        out.extend(unreserved.map(char::from));
        if lowercase {
            out[start..].make_ascii_lowercase();
        }
        let Some(byte) = escaped else {
            // The path or query of a `Url` may contain a lone `%`.
            let Some(rest) = text.get(plain_length + 1..) else {
                return;
            };
            push_escape(out, b'%');
            text = rest;
            continue;
        };
        if unreserved.is_none() {
            push_escape(out, byte);
        }
        text = &text[plain_length + 3..];
    }
}
