//! Lua scripts, whose source is sent only to a server that has not cached it.

use sha1::{Digest, Sha1};
use std::sync::Arc;

/// A Lua script and its digest, for [`Client::eval`](super::Client::eval). Clones are cheap.
#[derive(Clone, Debug)]
pub struct Script {
    pub(super) source: Arc<str>,
    digest: Arc<str>,
}

impl Script {
    /// Creates a script and computes the digest of `source`.
    pub fn new(source: impl Into<String>) -> Self {
        let source = source.into();
        let digest = String::from_iter(
            Sha1::digest(&source)
                .iter()
                .map(|byte| format!("{byte:02x}")),
        );
        Self {
            source: source.into(),
            digest: digest.into(),
        }
    }

    /// The hexadecimal SHA-1 digest that identifies the script in EVALSHA.
    pub fn digest(&self) -> &str {
        &self.digest
    }
}
