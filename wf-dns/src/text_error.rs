//! The error type of the text parsers.

use alloc::string::String;

/// An error in parsing a name, a code or a server address from text.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not {expected}: {reason}")]
pub struct TextError {
    text: String,
    expected: &'static str,
    reason: &'static str,
}

impl TextError {
    pub(crate) fn new(text: &str, expected: &'static str, reason: &'static str) -> Self {
        Self {
            text: text.chars().take(300).collect(),
            expected,
            reason,
        }
    }
}
