//! Record batches in message format v2, encoded incrementally and decoded without copying.
//!
//! `kafka-protocol` builds a batch from a list of owned records, which copies each value twice. It
//! also drops repeated header names, and decompresses without a limit.

mod compression;
mod format;
mod read;
#[cfg(test)]
mod tests;
mod write;

pub use compression::Compression;
pub(crate) use format::HEADER_LEN;
pub use read::Headers;
pub(crate) use read::{BatchHeader, RecordCursor, RecordFields};
pub(crate) use write::{BatchBuilder, SequenceId, seal};
