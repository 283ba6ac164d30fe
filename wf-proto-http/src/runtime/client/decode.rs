//! Decompresses response bodies as they are read.
//!
//! A chunk is decoded only when the reader polls for it, and its size is bounded, so a high
//! compression ratio neither exhausts memory nor blocks the poller.

use std::task::{Context, Poll, ready};
use std::{io, mem};

use compression_codecs::core::util::{PartialBuffer, WriteBuffer};
use compression_codecs::{DecodeV2, DeflateDecoder, GzipDecoder, ZlibDecoder};
use wf_comm::{Bytes, Fault, Result};

use super::error::ClientError;
use super::options::ClientOptions;
use crate::runtime::{Body, Response};
use crate::{Headers, syntax};

const CHUNK_BYTES: usize = 32 * 1024;
/// The number of decoding steps before the task yields.
const STEPS_PER_YIELD: u32 = 8;
/// The maximum number of codings on one body.
const MAX_CODINGS: usize = 5;
/// Values that servers put in Content-Encoding for an unencoded body, besides charset names.
/// S3 returns `aws-chunked` for an object that was uploaded with it.
const IDENTITY_ALIASES: [&[u8]; 7] = [
    b"",
    b"aws-chunked",
    b"identity",
    b"none",
    b"binary",
    b"7bit",
    b"8bit",
];

const ACCEPT_ENCODING: &str = match (cfg!(feature = "brotli"), cfg!(feature = "zstd")) {
    (false, false) => "gzip",
    (true, false) => "gzip, br",
    (false, true) => "gzip, zstd",
    (true, true) => "gzip, br, zstd",
};

#[derive(Clone, Copy)]
enum Coding {
    Gzip,
    Deflate,
    #[cfg(feature = "brotli")]
    Brotli,
    #[cfg(feature = "zstd")]
    Zstd,
}

impl Coding {
    fn parse(name: &[u8]) -> Result<Self, ClientError> {
        match &*name.to_ascii_lowercase() {
            b"gzip" | b"x-gzip" => Ok(Self::Gzip),
            b"deflate" => Ok(Self::Deflate),
            #[cfg(feature = "brotli")]
            b"br" => Ok(Self::Brotli),
            #[cfg(feature = "zstd")]
            b"zstd" => Ok(Self::Zstd),
            _ => Err(ClientError::UnsupportedCoding(
                String::from_utf8_lossy(name).into(),
            )),
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Deflate => "deflate",
            #[cfg(feature = "brotli")]
            Self::Brotli => "br",
            #[cfg(feature = "zstd")]
            Self::Zstd => "zstd",
        }
    }

    fn create_decoder(self, first_byte: u8) -> Box<dyn DecodeV2 + Send> {
        match self {
            Self::Gzip => Box::new(GzipDecoder::new()),
            // Some servers omit the zlib header, whose low four bits are 8 (RFC 1950). In a raw
            // stream those bits would be a stored block with non-zero padding.
            Self::Deflate if first_byte & 0x0f == 8 => Box::new(ZlibDecoder::new()),
            Self::Deflate => Box::new(DeflateDecoder::new()),
            #[cfg(feature = "brotli")]
            Self::Brotli => Box::new(compression_codecs::BrotliDecoder::new()),
            #[cfg(feature = "zstd")]
            Self::Zstd => {
                use compression_codecs::zstd::{ZstdDecoder, params::DParameter};
                // HTTP allows a window of 8 MiB (RFC 9659).
                Box::new(ZstdDecoder::new_with_params(&[DParameter::window_log_max(
                    23,
                )]))
            }
        }
    }

    /// Whether `next_byte`, which follows a complete stream, starts data that browsers ignore.
    fn is_trailing_data(self, next_byte: u8) -> bool {
        const GZIP_MAGIC: u8 = 0x1f;
        matches!(self, Self::Deflate) || matches!(self, Self::Gzip) && next_byte != GZIP_MAGIC
    }
}

/// Adds Accept-Encoding unless the caller controls the encoding. Returns whether it was added.
#[inline]
pub(super) fn add_accept_encoding(headers: &mut Headers) -> Result<bool> {
    // A range of a compressed body cannot be decoded.
    let is_automatic = !headers.contains("accept-encoding") && !headers.contains("range");
    if is_automatic {
        headers.append("Accept-Encoding", ACCEPT_ENCODING)?;
    }
    Ok(is_automatic)
}

/// The names in Content-Encoding that change the body, in the order that they were applied.
#[inline]
pub(super) fn list_codings(headers: &Headers) -> impl Iterator<Item = &[u8]> {
    let names = headers.get_all("content-encoding").flat_map(syntax::items);
    names.filter(|name| {
        !IDENTITY_ALIASES
            .iter()
            .any(|alias| name.eq_ignore_ascii_case(alias))
            && encoding_rs::Encoding::for_label(name).is_none()
    })
}

/// Replaces the body with its decoded form. An unsupported coding fails when the body is read.
#[inline]
pub(super) fn decompress_body(response: &mut Response, options: &ClientOptions) {
    if response.headers.contains("content-encoding") && response.body.length() != Some(0) {
        add_decoders(response, options);
    }
}

fn add_decoders(response: &mut Response, options: &ClientOptions) {
    let names = list_codings(&response.headers).take(MAX_CODINGS + 1);
    let codings = names.map(Coding::parse).collect::<Result<Vec<_>, _>>();
    let codings = codings.and_then(|codings| match codings.len() {
        ..=MAX_CODINGS => Ok(codings),
        _ => Err(ClientError::TooManyCodings { limit: MAX_CODINGS }),
    });
    let add_context = response.create_error_mapper();
    let mut body = mem::take(&mut response.body);
    match codings {
        Err(error) => {
            body = body.filter(None, move |_, _| {
                Poll::Ready(Err(add_context(error.clone().into())))
            })
        }
        Ok(codings) => {
            for coding in codings.into_iter().rev() {
                response.headers.remove("content-encoding");
                response.headers.remove("content-length");
                let mut decompressor = Decompressor::new(coding, options.max_decoded_bytes);
                let add_context = add_context.clone();
                body = body.filter(None, move |body, cx| {
                    decompressor.poll_chunk(body, cx).map_err(&add_context)
                });
            }
        }
    }
    response.body = body.with_limit(options.http.max_body_bytes);
}

enum State {
    /// No byte has been decoded.
    Initial,
    Decoding(Box<dyn DecodeV2 + Send>),
    /// A gzip member or zstd frame has ended, and another may follow.
    MemberEnded(Box<dyn DecodeV2 + Send>),
    /// The remaining input is ignored.
    TrailingData,
}

struct Decompressor {
    coding: Coding,
    state: State,
    input: Bytes,
    output: Box<[u8]>,
    /// Whether the decoder may produce more output without more input.
    has_buffered_output: bool,
    /// The bytes decoded or ignored so far.
    total_bytes: u64,
    max_bytes: u64,
    step_count: u32,
}

impl Decompressor {
    fn new(coding: Coding, max_bytes: u64) -> Self {
        Self {
            coding,
            state: State::Initial,
            input: Bytes::new(),
            output: vec![0; CHUNK_BYTES].into(),
            has_buffered_output: false,
            total_bytes: 0,
            max_bytes,
            step_count: 0,
        }
    }

    fn poll_chunk(&mut self, body: &mut Body, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>>> {
        loop {
            self.step_count += 1;
            if self.step_count > STEPS_PER_YIELD {
                self.step_count = 0;
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            let mut is_eof = false;
            if self.input.is_empty() && !self.has_buffered_output {
                match ready!(body.poll_chunk(cx))? {
                    Some(chunk) => self.input = chunk,
                    None if matches!(self.state, State::Decoding(_)) => is_eof = true,
                    None => return Poll::Ready(Ok(None)),
                }
            }
            let length = self
                .decode_step(is_eof)
                .map_err(|cause| ClientError::Decoding {
                    coding: self.coding.name(),
                    cause: cause.into(),
                })?;
            self.total_bytes += length as u64;
            if self.total_bytes > self.max_bytes {
                let (setting, limit) = ("max_decoded_bytes", self.max_bytes as usize);
                return Poll::Ready(Err(Fault::TooLarge { setting, limit }.into()));
            }
            if length > 0 {
                return Poll::Ready(Ok(Some(Bytes::copy_from_slice(&self.output[..length]))));
            }
        }
    }

    /// Decodes into `self.output`, and returns the number of bytes written. `self.input` is
    /// empty only in `State::Decoding`.
    fn decode_step(&mut self, is_eof: bool) -> io::Result<usize> {
        let mut decoder = match mem::replace(&mut self.state, State::Initial) {
            State::Decoding(decoder) => decoder,
            State::Initial => self.coding.create_decoder(self.input[0]),
            State::MemberEnded(mut decoder) if !self.coding.is_trailing_data(self.input[0]) => {
                decoder.reinit()?;
                decoder
            }
            State::MemberEnded(_) | State::TrailingData => {
                self.state = State::TrailingData;
                self.total_bytes += mem::take(&mut self.input).len() as u64;
                return Ok(0);
            }
        };
        let mut input = PartialBuffer::new(&self.input[..]);
        let mut output = WriteBuffer::new_initialized(&mut self.output);
        let result = if is_eof {
            decoder.finish(&mut output)
        } else if self.input.is_empty() {
            decoder.flush(&mut output).map(|_| false)
        } else {
            decoder.decode(&mut input, &mut output)
        };
        let is_done = matches!(result, Ok(true));
        self.state = if is_done {
            State::MemberEnded(decoder)
        } else {
            State::Decoding(decoder)
        };
        result?;
        let (consumed, length) = (input.written_len(), output.written_len());
        if is_eof && !is_done && length == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        self.input = self.input.slice(consumed..);
        self.has_buffered_output = !is_done && length == CHUNK_BYTES;
        Ok(length)
    }
}
