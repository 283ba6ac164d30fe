//! The four compression codecs. The output buffer grows only as data is produced, up to a limit.

use std::io::{self, Read, Write};

use bytes::Buf;
use lz4_flex::frame::{BlockSize, FrameDecoder, FrameEncoder, FrameInfo};
use wf_comm::{Error, Fault, Result};

use super::format::HEADER_LEN;
use crate::error::malformed;

/// The magic bytes of the Java client's Snappy stream. Two version numbers follow.
const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
/// Snappy's maximum compression ratio: 64 bytes from 3.
const SNAPPY_MAX_RATIO: usize = 22;

/// The compression codec of a producer's batches. A consumer supports all of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Compression {
    /// No compression.
    #[default]
    None = 0,
    /// gzip, at level 6.
    Gzip = 1,
    /// Snappy.
    Snappy = 2,
    /// LZ4.
    Lz4 = 3,
    /// Zstandard, at level 3. It needs Kafka 2.1.
    Zstd = 4,
}

impl Compression {
    const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    pub(super) fn from_code(code: i16) -> Option<Self> {
        Self::ALL.get(code as usize).copied()
    }

    /// Returns space for a batch header followed by the compressed `records`.
    pub(super) fn compress(self, records: &[u8]) -> Option<Vec<u8>> {
        let create_header = || vec![0; HEADER_LEN];
        match self {
            Self::None => None,
            Self::Gzip => {
                let mut encoder =
                    flate2::write::GzEncoder::new(create_header(), Default::default());
                encoder.write_all(records).ok()?;
                encoder.finish().ok()
            }
            Self::Snappy => {
                let compressed = snap::raw::Encoder::new().compress_vec(records).ok()?;
                Some([create_header(), compressed].concat())
            }
            Self::Lz4 => {
                // The Java client reads only independent blocks, which is the default.
                let info = FrameInfo::new().block_size(BlockSize::Max64KB);
                let mut encoder = FrameEncoder::with_frame_info(info, create_header());
                encoder.write_all(records).ok()?;
                encoder.finish().ok()
            }
            Self::Zstd => Some([create_header(), zstd::bulk::compress(records, 3).ok()?].concat()),
        }
    }

    /// Decompresses `compressed` into at most `limit` bytes.
    pub(crate) fn decompress(self, compressed: &[u8], limit: usize) -> Result<Vec<u8>> {
        let mut output = Vec::new();
        let mut read_limited =
            |reader: &mut dyn Read| reader.take(limit as u64 + 1).read_to_end(&mut output);
        let size = match self {
            Self::None => read_limited(&mut &*compressed),
            Self::Gzip => read_limited(&mut flate2::bufread::MultiGzDecoder::new(compressed)),
            Self::Snappy => decompress_snappy(compressed, limit, &mut output),
            Self::Lz4 => read_limited(&mut FrameDecoder::new(compressed)),
            Self::Zstd => zstd::Decoder::with_buffer(compressed).and_then(|mut decoder| {
                // The window size in a frame is untrusted. 8 MiB is enough for levels up to 19.
                decoder.window_log_max(limit.max(1).ilog2().clamp(23, 27))?;
                read_limited(&mut decoder)
            }),
        };
        match size {
            Ok(size) if size <= limit => Ok(output),
            Ok(_) => {
                let setting = "max_batch_bytes";
                Err(Fault::TooLarge { setting, limit }.into())
            }
            Err(error) => Err(malformed("record batch", format!("{self:?}: {error}"))),
        }
    }
}

impl std::str::FromStr for Compression {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let has_name = |codec: &Self| format!("{codec:?}").eq_ignore_ascii_case(name.trim());
        let reason = "is not none, gzip, snappy, lz4 or zstd";
        let create_error = || crate::error::invalid(format!("the compression {name:?}"), reason);
        Self::ALL
            .into_iter()
            .find(has_name)
            .ok_or_else(create_error)
    }
}

/// Decompresses one raw block, or the Java client's stream of blocks. Returns the output size, and
/// stops as soon as that is known to exceed `limit`.
fn decompress_snappy(compressed: &[u8], limit: usize, output: &mut Vec<u8>) -> io::Result<usize> {
    let create_eof_error = || io::Error::from(io::ErrorKind::UnexpectedEof);
    let is_framed = compressed.starts_with(XERIAL_MAGIC);
    let mut rest = compressed
        .get(if is_framed { 16.. } else { 0.. })
        .ok_or_else(create_eof_error)?;
    while !rest.is_empty() {
        let length = if is_framed {
            rest.try_get_u32()? as usize
        } else {
            rest.len()
        };
        let block = rest.split_off(..length).ok_or_else(create_eof_error)?;
        let (start, declared_len) = (output.len(), snap::raw::decompress_len(block)?);
        if declared_len / SNAPPY_MAX_RATIO > block.len() {
            return Err(create_eof_error());
        } else if declared_len > limit - start {
            return Ok(usize::MAX);
        }
        output.resize(start + declared_len, 0);
        snap::raw::Decoder::new().decompress(block, &mut output[start..])?;
    }
    Ok(output.len())
}
