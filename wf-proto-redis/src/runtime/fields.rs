//! Access to the named fields of a map reply.

use std::collections::HashMap;

use crate::{Blob, Value};

/// A RESP3 map, or the flat RESP2 array that represents one.
pub(super) type Fields = HashMap<Blob, Value>;

pub(super) fn get_field(fields: &Fields, name: &str) -> Value {
    fields.get(name.as_bytes()).cloned().unwrap_or_default()
}
