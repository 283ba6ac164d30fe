//! Queries and form bodies, through serde.

use std::collections::HashSet;

use serde::de::DeserializeOwned;
use serde_html_form::Deserializer;
use wf_comm::Result;
use wf_uri::percent::{decode_bytes, decode_form};

use super::{Rejection, Request};

impl Request {
    /// Reads the query as a `T`; a repeated key fills a `Vec`. Returned from a
    /// handler, an error becomes a 400 that names the field.
    pub fn query_as<T: DeserializeOwned>(&self) -> Result<T> {
        parse_form("query", self.query().unwrap_or_default().as_bytes())
    }

    /// Takes an `application/x-www-form-urlencoded` body and reads it as a `T`, like
    /// [`query_as`](Self::query_as). A body with another Content-Type is rejected with 415.
    pub async fn form<T: DeserializeOwned>(&mut self) -> Result<T> {
        const FORM: &str = "application/x-www-form-urlencoded";
        if self.media_type().is_some_and(|declared| declared != FORM) {
            return Err(Rejection::unsupported_media_type(FORM).into());
        }
        parse_form("form", &self.bytes().await?)
    }
}

fn parse_form<T: DeserializeOwned>(source_name: &str, bytes: &[u8]) -> Result<T> {
    if !decodes_to_utf8(bytes)
        && let Some(field) = find_invalid_field::<T>(bytes)
    {
        return Err(
            Rejection::bad_request(source_name, format_args!("{field}: it is not UTF-8")).into(),
        );
    }
    let parsed = serde_path_to_error::deserialize(Deserializer::from_bytes(bytes));
    parsed.map_err(|error| Rejection::bad_request(source_name, error).into())
}

fn decodes_to_utf8(encoded: &[u8]) -> bool {
    str::from_utf8(encoded).is_ok_and(|text| str::from_utf8(&decode_bytes(text)).is_ok())
}

/// The name of a field that `T` reads, and whose decoded bytes are not UTF-8.
#[cold]
fn find_invalid_field<T: DeserializeOwned>(bytes: &[u8]) -> Option<String> {
    let mut ignored = HashSet::new();
    let record_ignored = |path: serde_ignored::Path<'_>| _ = ignored.insert(path.to_string());
    serde_ignored::deserialize::<_, _, T>(Deserializer::from_bytes(bytes), record_ignored).ok()?;
    let invalid = bytes
        .split(|&byte| byte == b'&')
        .filter(|field| !decodes_to_utf8(field));
    let names = invalid.filter_map(|field| field.split(|&byte| byte == b'=').next());
    names
        .map(|name| decode_form(&String::from_utf8_lossy(name)).into_owned())
        .find(|name| !ignored.contains(name))
}
