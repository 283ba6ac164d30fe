//! The wire format of RFC 9112, with no I/O.
//!
//! A head decoder is given the same bytes again, plus more, until it is done; it resumes where
//! it stopped. A [`BodyDecoder`] consumes its input incrementally. How the input is split never changes the
//! result. Encoders append to a buffer and write the framing headers themselves.
//!
//! Requests are parsed strictly. Responses are parsed as leniently as browsers parse them, and
//! one that needs this leniency makes its connection unusable for another request.

mod body;
mod encode;
mod framing;
mod lenient;
mod lines;
mod request;
mod response;

pub use body::{BodyDecoder, BodyStep};
pub use encode::{
    Connection, Date, DefaultValue, ResponseOptions, encode_chunk_end, encode_chunk_header,
    encode_last_chunk, encode_request, encode_response,
};
pub use framing::Framing;
pub use request::{RequestDecoder, RequestView};
pub use response::{ResponseDecoder, ResponseView};

pub use crate::headers::HeadersView;

/// The outcome of decoding input that is valid so far.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step<T> {
    /// Call again with the same bytes and more.
    NeedMore,
    /// The head is complete, and the decoder is ready for the next.
    Done {
        /// The decoded head.
        value: T,
        /// The number of input bytes consumed.
        used: usize,
    },
}
