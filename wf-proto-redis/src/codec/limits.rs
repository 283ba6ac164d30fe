//! The size limits that the decoder enforces.

/// The limits on one message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The maximum total size of its strings. Default: 512 MiB, Redis's limit on one string.
    pub max_bytes: usize,
    /// The maximum total number of values in its aggregates. Default: 4,194,304.
    pub max_items: usize,
    /// The maximum nesting depth of aggregates. Default: 64.
    pub max_depth: usize,
    /// The maximum length of a status, an error, a number or an inline command. Default: 64 KiB.
    pub max_line: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_bytes: 512 << 20,
            max_items: 4 << 20,
            max_depth: 64,
            max_line: 64 << 10,
        }
    }
}
