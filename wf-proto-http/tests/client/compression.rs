//! Compressed responses.

use compression_codecs::core::util::{PartialBuffer, WriteBuffer};
use compression_codecs::{EncodeV2, GzipEncoder, core::Level};
use wf_comm::{ClientSettings, ErrorKind, Result};
use wf_proto_http::{Client, ClientOptions, Fetch, Response};

use crate::support::*;

const CODINGS: &[&str] = &[
    "gzip",
    #[cfg(feature = "brotli")]
    "br",
    #[cfg(feature = "zstd")]
    "zstd",
];

fn create_encoder(coding: &str) -> Box<dyn EncodeV2> {
    match coding {
        #[cfg(feature = "brotli")]
        "br" => {
            let params = compression_codecs::brotli::params::EncoderParams::default();
            Box::new(compression_codecs::BrotliEncoder::new(
                params.quality(Level::Precise(2)),
            ))
        }
        #[cfg(feature = "zstd")]
        "zstd" => Box::new(compression_codecs::ZstdEncoder::new(1)),
        "deflate" => Box::new(compression_codecs::ZlibEncoder::new(Level::Fastest.into())),
        _ => Box::new(GzipEncoder::new(Level::Fastest.into())),
    }
}

/// Encodes `plain`, and ends the stream or only flushes it.
fn encode(encoder: &mut dyn EncodeV2, plain: &[u8], is_last: bool) -> Vec<u8> {
    let mut bytes = vec![0; plain.len() + 1024];
    let mut output = WriteBuffer::new_initialized(&mut bytes);
    let mut input = PartialBuffer::new(plain);
    while !input.unwritten().is_empty() {
        encoder.encode(&mut input, &mut output).unwrap();
    }
    if is_last {
        while !encoder.finish(&mut output).unwrap() {}
    } else {
        while !encoder.flush(&mut output).unwrap() {}
    }
    output.written().to_vec()
}

pub(crate) fn compress(coding: &str, plain: &[u8]) -> Vec<u8> {
    encode(&mut *create_encoder(coding), plain, true)
}

/// Responds to `fetch` with `bytes`, in chunks of `size`.
fn fetch_encoded(
    fetch: impl FnOnce(String) -> Fetch,
    coding: &str,
    bytes: &[u8],
    size: usize,
) -> (String, Response) {
    let server = MockServer::bind();
    let response = spawn_task(fetch(server.url("/")));
    let head = CHUNKED.replace("OK", &format!("OK\r\nContent-Encoding: {coding}"));
    let mut raw_response = head.into_bytes();
    for chunk in bytes.chunks(size).chain([&[][..]]) {
        raw_response.extend([format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat());
    }
    let mut peer = server.accept();
    let request = peer.read_head();
    std::thread::spawn(move || std::io::Write::write_all(&mut peer, &raw_response));
    (request, response.wait().unwrap())
}

fn fetch_decoded(client: &Client, coding: &str, bytes: &[u8], size: usize) -> Result<Vec<u8>> {
    let (request, response) = fetch_encoded(|url| client.get(url), coding, bytes, size);
    assert_contains(
        request,
        &format!("Accept-Encoding: {}\r\n", CODINGS.join(", ")),
    );
    assert_eq!(response.header("content-encoding"), None);
    Ok(wait(response.bytes())?.into())
}

#[test]
fn any_size_and_any_split_decodes_the_same() {
    let (_runtime, client) = (TestRuntime::new(1), Client::new());
    for coding in CODINGS {
        for length in [0, 1, 32 * 1024, 32 * 1024 + 1, 512 * 1024] {
            let plain: Vec<u8> = (0..length).map(|index| (index / 700) as u8).collect();
            let bytes = compress(coding, &plain);
            for size in [1, 7, usize::MAX] {
                let result = fetch_decoded(&client, &coding.to_uppercase(), &bytes, size);
                assert!(result.unwrap() == plain, "{coding} {length} {size}");
            }
        }
    }
    let members = [compress("gzip", b"one "), compress("gzip", b"two")].concat();
    assert_eq!(
        fetch_decoded(&client, "x-gzip", &members, 99).unwrap(),
        b"one two"
    );
    assert_eq!(fetch_decoded(&client, "gzip", b"", 1).unwrap(), b"");
}

#[test]
fn a_truncated_or_corrupt_stream_is_an_error() {
    let (_runtime, client) = (TestRuntime::new(1), Client::new());
    for coding in CODINGS {
        let bytes = compress(coding, b"some text, some text");
        let prefixes = (1..bytes.len()).map(|length| &bytes[..length]);
        for bytes in prefixes.chain([&b"this was never compressed"[..]]) {
            let error = fetch_decoded(&client, coding, bytes, 5).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Protocol);
            assert_contains(error, coding);
        }
    }
}

#[test]
fn flushed_data_is_decoded_immediately() {
    let (_runtime, server, client) = (TestRuntime::new(1), MockServer::bind(), Client::new());
    for coding in CODINGS {
        let response = spawn_task(client.get(server.url("/")));
        let mut peer = server.respond(format!(
            "HTTP/1.1 200\r\nContent-Encoding: {coding}\r\n\r\n"
        ));
        let (mut body, mut encoder) = (response.wait().unwrap().body, create_encoder(coding));
        for length in [3, 100_000] {
            peer.send(encode(&mut *encoder, &vec![7; length], false));
            let mut remaining = length;
            while remaining > 0 {
                remaining -= wait(body.next()).unwrap().unwrap().len();
            }
        }
    }
}

#[test]
fn the_decoded_size_has_a_limit_both_collected_and_streamed() {
    let (_runtime, mut options) = (TestRuntime::new(1), ClientOptions::default());
    options.http.max_body_bytes = 100_000;
    options.max_decoded_bytes = 500_000;
    let client = Client::with_options(options, ClientSettings::default());
    let bytes = compress("gzip", &[0; 1_000_000]);
    let error = fetch_decoded(&client, "gzip", &bytes, usize::MAX).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TooLarge);
    assert_contains(error, "100000");

    let (_, response) = fetch_encoded(|url| client.get(url), "gzip", &bytes, usize::MAX);
    let error = wait(response.body.bytes_up_to(u64::MAX)).unwrap_err();
    assert_contains(error, "500000 bytes (`max_decoded_bytes`)");
    for (size, fits) in [(500_000, true), (500_001, false)] {
        let bytes = compress("gzip", &vec![0; size]);
        let (_, response) = fetch_encoded(|url| client.get(url), "gzip", &bytes, usize::MAX);
        assert_eq!(wait(response.body.bytes_up_to(u64::MAX)).is_ok(), fits);
    }
}

#[test]
fn a_coding_that_the_client_did_not_request_is_not_decoded() {
    let (_runtime, client) = (TestRuntime::new(1), Client::new());
    let options = ClientOptions {
        decompress: false,
        ..ClientOptions::default()
    };
    let plain = Client::with_options(options, ClientSettings::default());
    for (client, header, coding) in [
        (&client, "Accept-Encoding", "gzip"),
        (&client, "Range", "gzip"),
        (&plain, "Other", "gzip"),
    ] {
        let fetch = |url| client.get(url).header(header, "x");
        let (_, response) = fetch_encoded(fetch, coding, b"raw", 9);
        assert_eq!(response.header("content-encoding"), Some(coding));
        assert_eq!(wait(response.bytes()).unwrap(), "raw");
    }
}

#[test]
fn stacked_codings_are_decoded_and_an_unsupported_one_is_named() {
    let (_runtime, client) = (TestRuntime::new(1), Client::new());
    let plain: Vec<u8> = (0..200_000).map(|index| (index / 700) as u8).collect();
    let zlib = compress("deflate", &plain);
    for (coding, bytes) in [
        ("deflate", zlib.clone()),
        ("deflate", zlib[2..zlib.len() - 4].to_vec()),
        ("deflate, gzip", compress("gzip", &zlib)),
    ] {
        for size in [1, usize::MAX] {
            assert!(fetch_decoded(&client, coding, &bytes, size).unwrap() == plain);
        }
    }
    for (coding, expected) in [
        ("gzip, compress", "\"compress\""),
        (&"gzip,".repeat(6), "5"),
    ] {
        let (_, response) = fetch_encoded(|url| client.get(url), coding, b"raw", 9);
        assert_contains(wait(response.bytes()).unwrap_err(), expected);
    }
    let fetch = |url| client.get(url).header("Accept-Encoding", "gzip");
    let (_, response) = fetch_encoded(fetch, "gzip", b"raw", 9);
    assert_contains(wait(response.text()).unwrap_err(), "gzip");
}
