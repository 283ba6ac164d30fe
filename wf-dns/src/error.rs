//! The error type of the message codec.

use crate::Type;

/// The reason that a message cannot be decoded or encoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DnsError {
    /// The message ends within a field.
    #[error("the DNS message is truncated")]
    Truncated,
    /// A label starts with a reserved bit pattern.
    #[error("a name in the DNS message has an unknown label type")]
    BadLabel,
    /// A compression pointer does not point to an earlier name.
    #[error("a compression pointer in the DNS message does not point to an earlier name")]
    BadPointer,
    /// A name has more compression pointers than the maximum label count.
    #[error("a name in the DNS message has over 128 compression pointers")]
    TooManyPointers,
    /// A name exceeds 255 bytes.
    #[error("a name in the DNS message is over 255 bytes")]
    NameTooLong,
    /// A record's data does not match its length field.
    #[error("the data of a {0} record does not match its length field")]
    BadData(Type),
    /// An OPT record is duplicated, outside the additional section, or not owned by the root.
    #[error(
        "invalid OPT record: expected at most one, owned by the root, in the additional section"
    )]
    BadOpt,
    /// The response code exceeds the bits available in the header and any OPT record.
    #[error("the response code exceeds 15 without EDNS, or 4095 with EDNS")]
    BadRcode,
    /// The encoded message exceeds the size limit.
    #[error("the DNS message is over {limit} bytes")]
    TooLarge {
        /// The maximum size in bytes.
        limit: usize,
    },
}
