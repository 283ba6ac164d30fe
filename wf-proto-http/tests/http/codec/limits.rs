use wf_proto_http::HttpError::{self, *};
use wf_proto_http::codec::Framing;
use wf_proto_http::{Limits, Method};

use super::feed::{self, Outcome};

/// Asserts that `minimum_limit` is the smallest limit that passes, and the error for one less.
#[track_caller]
fn assert_boundary<T>(
    minimum_limit: usize,
    error: fn(u32) -> HttpError,
    status: u16,
    decode: impl Fn(u32) -> Outcome<T>,
) {
    let limit = minimum_limit as u32 - 1;
    assert!(matches!(decode(limit + 1), Ok(Some(_))));
    assert_eq!(decode(limit).err(), Some(error(limit)));
    assert_eq!(error(limit).status(), status);
    assert!(error(limit).to_string().contains(&format!("` ({limit})")));
}

#[test]
fn head_bytes_counts_leading_blank_lines() {
    let limits = |head_bytes| Limits {
        head_bytes,
        ..Limits::default()
    };
    let wire = b"\r\n\r\nGET /long HTTP/1.1\r\nHost: a\r\n\r\n";
    assert_boundary(
        wire.len(),
        |limit| HeadTooLarge { limit },
        431,
        |n| feed::decode_request(wire, limits(n)),
    );
    assert_eq!(
        feed::decode_request(wire, limits(11)).unwrap_err().status(),
        414
    );
    assert_eq!(
        feed::decode_request(&b"\r\n".repeat(9), limits(16)),
        Err(HeadTooLarge { limit: 16 })
    );
    let wire = b"\r\nHTTP/1.1 200 OK\r\n\r\n";
    assert_boundary(
        wire.len(),
        |limit| HeadTooLarge { limit },
        431,
        |n| feed::decode_response(wire, &Method::GET, limits(n)),
    );
}

#[test]
fn the_default_head_limit_is_64_kib() {
    let start = "GET / HTTP/1.0\r\nCookie: ";
    let head = |size: usize| format!("{start}{}\r\n\r\n", "c".repeat(size - start.len() - 4));
    let decode = |size| feed::decode_request(head(size).as_bytes(), Limits::default());
    assert_eq!(decode(65536).unwrap().unwrap().used, 65536);
    assert_eq!(decode(65537), Err(HeadTooLarge { limit: 65536 }));
}

#[test]
fn header_count_bounds_heads_and_trailers() {
    let limits = |header_count| Limits {
        header_count,
        ..Limits::default()
    };
    let error = |limit| TooManyHeaders { limit };
    assert_boundary(2, error, 431, |n| {
        feed::decode_request(b"GET / HTTP/1.0\r\nA:\r\nB:\r\n\r\n", limits(n))
    });
    assert_boundary(2, error, 431, |n| {
        feed::decode_body(b"0\r\nA:\r\nB:\r\n\r\n", Framing::Chunked, limits(n))
    });
}

#[test]
fn chunk_lines_and_trailers_are_bounded() {
    let wire = b"1;abc\r\nx\r\n0\r\nA: b\r\n\r\nnext";
    assert_boundary(
        7,
        |limit| ChunkLineTooLong { limit },
        413,
        |chunk_line_bytes| {
            feed::decode_body(
                wire,
                Framing::Chunked,
                Limits {
                    chunk_line_bytes,
                    ..Limits::default()
                },
            )
        },
    );
    assert_boundary(
        8,
        |limit| TrailersTooLarge { limit },
        431,
        |trailer_bytes| {
            feed::decode_body(
                wire,
                Framing::Chunked,
                Limits {
                    trailer_bytes,
                    ..Limits::default()
                },
            )
        },
    );
}

#[test]
fn chunk_extensions_are_bounded_relative_to_the_data() {
    let chunks = |size: usize| {
        let chunk = format!("{size:x};{}\r\n{}\r\n", "e".repeat(100), "d".repeat(size));
        let wire = chunk.repeat(100) + "0\r\n\r\n";
        feed::decode_body(wire.as_bytes(), Framing::Chunked, Limits::default())
    };
    assert_eq!(chunks(100).unwrap().unwrap().data.len(), 10_000);
    assert_eq!(chunks(1), Err(ChunkLineTooLong { limit: 4096 }));
}
