//! The parameters of Content-Type and Content-Disposition: RFC 2183, with the
//! extended values of RFC 8187 and the continuations of RFC 2231.

use std::collections::HashMap;

use wf_uri::percent::decode_bytes;

/// Unquoted values by lower-case name. The first of two with the same name is kept.
pub(super) struct Parameters(HashMap<String, String>);

impl Parameters {
    /// Parses what follows the first `;` of a header value. Invalid UTF-8 becomes U+FFFD.
    pub(super) fn parse(header: &[u8]) -> Self {
        let header = String::from_utf8_lossy(header);
        let (mut values, mut rest) = (HashMap::new(), &*header);
        while let Some((_, parameter)) = rest.split_once(';') {
            let name;
            (name, rest) = parameter.split_at(parameter.find(['=', ';']).unwrap_or(0));
            let Some(text) = rest.strip_prefix('=').map(str::trim_start) else {
                continue;
            };
            let value;
            (value, rest) = match text.strip_prefix('"') {
                Some(quoted) => unquote(quoted),
                None => {
                    let (token, rest) = text.split_at(text.find(';').unwrap_or(text.len()));
                    (token.trim_end().into(), rest)
                }
            };
            let name = name.trim().to_ascii_lowercase();
            values.entry(name).or_insert(value);
        }
        Self(values)
    }

    /// Returns the value of `name`. An extended value takes precedence, unless
    /// its charset is neither UTF-8 nor ISO-8859-1.
    pub(super) fn get(&self, name: &str) -> Option<String> {
        let plain = self.0.get(name).cloned();
        let Some((charset, bytes)) = self.join_sections(name) else {
            return plain;
        };
        let as_utf8 = || String::from_utf8_lossy(&bytes).into_owned();
        Some(match charset.to_ascii_lowercase().as_str() {
            "utf-8" => as_utf8(),
            "iso-8859-1" => bytes.iter().copied().map(char::from).collect(),
            _ => plain.unwrap_or_else(as_utf8),
        })
    }

    /// Returns the charset and bytes of `name*`, or else of `name*0`, `name*1` and so on.
    fn join_sections(&self, name: &str) -> Option<(&str, Vec<u8>)> {
        if let Some(value) = self.0.get(&format!("{name}*")) {
            let (charset, encoded) = split_charset(value);
            return Some((charset, decode_bytes(encoded).into()));
        }
        let (mut charset, mut bytes) = ("utf-8", Vec::new());
        for index in 0.. {
            if let Some(value) = self.0.get(&format!("{name}*{index}*")) {
                let mut encoded = value.as_str();
                if index == 0 {
                    (charset, encoded) = split_charset(value);
                }
                bytes.extend_from_slice(&decode_bytes(encoded));
            } else if let Some(value) = self.0.get(&format!("{name}*{index}")) {
                bytes.extend_from_slice(value.as_bytes());
            } else {
                break;
            }
        }
        (!bytes.is_empty()).then_some((charset, bytes))
    }
}

/// Splits `charset'language'value` into its charset and value.
fn split_charset(text: &str) -> (&str, &str) {
    let parts = text.split_once('\'').and_then(|(charset, rest)| {
        let (_language, value) = rest.split_once('\'')?;
        Some((charset, value))
    });
    parts.unwrap_or(("", text))
}

/// Returns the content of a quoted string, given without its opening quote, and
/// the text after it.
///
/// Browsers do not escape backslashes, so one is an escape only before another
/// backslash, or before a quote that is not the last.
fn unquote(text: &str) -> (String, &str) {
    let (mut value, mut characters) = (String::new(), text.chars());
    while let Some(character) = characters.next() {
        match (character, characters.as_str().as_bytes()) {
            ('"', _) => break,
            ('\\', [b'\\', ..]) => value.extend(characters.next()),
            ('\\', [b'"', rest @ ..]) if rest.contains(&b'"') => value.extend(characters.next()),
            _ => value.push(character),
        }
    }
    (value, characters.as_str())
}
