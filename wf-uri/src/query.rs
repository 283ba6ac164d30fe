//! Queries and form bodies of the shape `key=value&key=value`, where `+` is a space.
//!
//! Text is split before it is decoded, so an escaped `&` or `=` is data.

use alloc::borrow::Cow;
use alloc::string::String;

use crate::percent::{self, EncodeSet};

/// The decoded pairs of `query`, in order, repeated keys included.
///
/// A bare key has an empty value, a value may contain `=`, and empty pairs are skipped.
pub fn pairs(query: &str) -> impl Iterator<Item = (Cow<'_, str>, Cow<'_, str>)> + Clone {
    split(query).map(|(key, value)| (percent::decode_form(key), percent::decode_form(value)))
}

/// The decoded value of the first pair whose decoded key is `key`.
pub fn get<'a>(query: &'a str, key: &str) -> Option<Cow<'a, str>> {
    let (_, value) = split(query).find(|(name, _)| percent::decode_form(name) == key)?;
    Some(percent::decode_form(value))
}

/// Builds a query, without the `?`, that [`pairs`] reads back.
///
/// ```
/// assert_eq!(wf_uri::query::encode([("q", "a & b"), ("page", "2")]), "q=a+%26+b&page=2");
/// ```
pub fn encode<K: AsRef<[u8]>, V: AsRef<[u8]>>(pairs: impl IntoIterator<Item = (K, V)>) -> String {
    let mut out = String::new();
    for (key, value) in pairs {
        if !out.is_empty() {
            out.push('&');
        }
        percent::encode_into(&mut out, key, EncodeSet::Form);
        out.push('=');
        percent::encode_into(&mut out, value, EncodeSet::Form);
    }
    out
}

fn split(query: &str) -> impl Iterator<Item = (&str, &str)> + Clone {
    let pairs = query.split('&').filter(|pair| !pair.is_empty());
    pairs.map(|pair| pair.split_once('=').unwrap_or((pair, "")))
}
