//! Codec errors. They contain no bytes of the message, which may be secret.

/// Why a message cannot be decoded, built or encoded.
///
/// After a decoding error the next message cannot be found, so the connection must close.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum HttpError {
    /// The method is empty or not a token.
    #[error("the method is not a valid token")]
    InvalidMethod,
    /// The target has a forbidden byte, or a form that its method does not allow.
    #[error("the request target is malformed")]
    InvalidTarget,
    /// The start line has no `HTTP/x.y` at the expected position.
    #[error("the start line has no valid HTTP version")]
    InvalidVersion,
    /// The major version is not 1.
    #[error("HTTP/{major}.{minor} is not supported")]
    UnsupportedVersion {
        /// The digit before the dot.
        major: u8,
        /// The digit after the dot.
        minor: u8,
    },
    /// The code is not from 100 to 999, or the reason phrase has a control byte.
    #[error("the status is malformed")]
    InvalidStatus,
    /// A CR or LF is not part of a CRLF.
    #[error("a line does not end in CRLF")]
    InvalidLineEnd,
    /// A name is empty, is not a token, or has no colon immediately after it.
    #[error("a header name is not a valid token")]
    InvalidHeaderName,
    /// A value has a control byte other than tab.
    #[error("a header has a control character")]
    InvalidHeaderValue,
    /// A header line starts with white space.
    #[error("a header line starts with white space")]
    FoldedHeader,
    /// An HTTP/1.1 request has no Host.
    #[error("the Host header is missing")]
    MissingHost,
    /// A request has several Host lines.
    #[error("there is more than one Host header")]
    DuplicateHost,
    /// Host is not a host with an optional port.
    #[error("the Host header is not a host and optional port")]
    InvalidHost,
    /// Content-Length is not decimal digits that fit 64 bits.
    #[error("Content-Length is not a valid number")]
    InvalidContentLength,
    /// Content-Length is repeated with different numbers.
    #[error("Content-Length has conflicting values")]
    ConflictingContentLength,
    /// A message has both Content-Length and Transfer-Encoding.
    #[error("Content-Length and Transfer-Encoding are both present")]
    LengthWithTransferEncoding,
    /// `chunked` is missing, repeated or not last.
    #[error("Transfer-Encoding does not end in a single `chunked`")]
    InvalidTransferEncoding,
    /// Another coding comes before `chunked`.
    #[error("Transfer-Encoding has a coding other than `chunked`")]
    UnsupportedTransferCoding,
    /// HTTP/1.0 has no transfer codings.
    #[error("Transfer-Encoding is not allowed in HTTP/1.0")]
    TransferEncodingInHttp10,
    /// A request was to be encoded with a body that ends when the connection closes.
    #[error("a request body needs Content-Length or chunked encoding")]
    UnframedRequest,
    /// A chunk size is not hexadecimal digits that fit 64 bits.
    #[error("a chunk size is not a valid hexadecimal number")]
    InvalidChunkSize,
    /// A chunk extension is not `;name` or `;name=value`.
    #[error("a chunk extension is malformed")]
    InvalidChunkExtension,
    /// CRLF does not follow a chunk's data.
    #[error("a chunk's data is not followed by CRLF at its declared size")]
    InvalidChunkEnd,
    /// The input ended inside a body.
    #[error("unexpected EOF: the body is truncated")]
    TruncatedBody,
    /// A streamed body is longer or shorter than the length given for it.
    #[error("the body's stream does not have its declared length")]
    WrongBodyLength,
    /// The head reached its limit inside the target.
    #[error("the request target is longer than `head_bytes` ({limit}) allows")]
    TargetTooLong {
        /// The value of [`Limits::head_bytes`](crate::Limits::head_bytes).
        limit: u32,
    },
    /// The head is too long.
    #[error("the head is longer than `head_bytes` ({limit})")]
    HeadTooLarge {
        /// The value of [`Limits::head_bytes`](crate::Limits::head_bytes).
        limit: u32,
    },
    /// The head or the trailers have too many fields.
    #[error("there are more headers than `header_count` ({limit})")]
    TooManyHeaders {
        /// The value of [`Limits::header_count`](crate::Limits::header_count).
        limit: u32,
    },
    /// A chunk-size line is too long.
    #[error("chunk sizes and extensions are longer than `chunk_line_bytes` ({limit})")]
    ChunkLineTooLong {
        /// The value of [`Limits::chunk_line_bytes`](crate::Limits::chunk_line_bytes).
        limit: u32,
    },
    /// The trailers are too long.
    #[error("the trailers are longer than `trailer_bytes` ({limit})")]
    TrailersTooLarge {
        /// The value of [`Limits::trailer_bytes`](crate::Limits::trailer_bytes).
        limit: u32,
    },
    /// A body is too long to collect. Decoders stream, so they never report this themselves.
    #[error("the body is longer than `max_body_bytes` ({limit})")]
    BodyTooLarge {
        /// The value of `max_body_bytes`.
        limit: u64,
    },
}
