//! Limits on the bytes that a decoder buffers or scans.

/// Size limits for decoding. A message exactly at a limit is accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Bytes in a head, with its line ends and any blank lines before it. Default 64 KiB.
    pub head_bytes: u32,
    /// Fields in a head, or in the trailers. Default 256.
    pub header_count: u32,
    /// Bytes in a chunk-size line, with its extensions and line end. Default 4 KiB.
    ///
    /// Where a line is longer than its chunk by more than 32 bytes, the rest counts towards
    /// the next line, so extensions cannot make a small body arbitrarily long.
    pub chunk_line_bytes: u32,
    /// Bytes in the trailers, with the blank line that ends them. Default 16 KiB.
    pub trailer_bytes: u32,
}

impl Default for Limits {
    #[inline]
    fn default() -> Self {
        Self {
            head_bytes: 64 * 1024,
            header_count: 256,
            chunk_line_bytes: 4 * 1024,
            trailer_bytes: 16 * 1024,
        }
    }
}
