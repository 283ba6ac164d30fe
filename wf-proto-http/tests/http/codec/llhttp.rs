//! llhttp's request cases: both parsers accept the same inputs, and decode the same messages.

use std::fs;

use wf_proto_http::HttpError::{self, *};
use wf_proto_http::Limits;

use super::feed;

/// The cases where this codec differs intentionally, with its error, if any.
const DIFFERENCES: &[(&str, Option<HttpError>)] = &[
    // Only HTTP/1.x is supported.
    ("ANNOUNCE request with RTSP", Some(InvalidVersion)),
    ("OPTIONS request with RTSP", Some(InvalidVersion)),
    ("SOURCE request with ICE", Some(InvalidVersion)),
    ("No HTTP version", Some(InvalidVersion)),
    // Any token is a method.
    ("HTTP protocol and ANNOUNCE method", None),
    ("Invalid method", None),
    // `*` is for OPTIONS alone, and a target has no user information.
    ("M-SEARCH request", Some(InvalidTarget)),
    ("PRI request HTTP2", Some(InvalidTarget)),
    ("`host:port` and basic auth", Some(InvalidTarget)),
    // Clients do send raw UTF-8.
    ("Disallow UTF-8 in URI path in strict mode", None),
    // An unsupported transfer coding returns status 501.
    (
        "POST with `chunked` as last transfer-encoding",
        Some(UnsupportedTransferCoding),
    ),
    (
        "POST with `chunked` as last transfer-encoding (multiple headers)",
        Some(UnsupportedTransferCoding),
    ),
    // Content-Length frames a body whatever the method, and nothing tells the codec to skip it.
    ("CONNECT with body", None),
    ("Content-Length reset when no body is received", None),
];

/// The complete messages, or the error.
type DecodeResult<E> = Result<Vec<Vec<u8>>, E>;

fn unescape(block: &str) -> Vec<u8> {
    let text = block
        .strip_suffix('\n')
        .unwrap_or(block)
        .replace("\\\n", "")
        .replace('\n', "\r\n");
    let mut segments = text.split('\\');
    let mut wire = segments.next().unwrap().as_bytes().to_vec();
    for segment in segments {
        let parse_number = |start: usize, radix, max_digits| {
            let digits = segment[start..]
                .chars()
                .take(max_digits)
                .take_while(|c| c.is_digit(radix))
                .count();
            (
                u8::from_str_radix(&segment[start..start + digits], radix).unwrap(),
                start + digits,
            )
        };
        let (byte, length) = match segment.bytes().next() {
            Some(b'r') => (b'\r', 1),
            Some(b'n') => (b'\n', 1),
            Some(b't') => (b'\t', 1),
            Some(b'f') => (0x0c, 1),
            Some(b'x') => parse_number(1, 16, 2),
            Some(b'0'..=b'7') => parse_number(0, 8, 3),
            _ => (b'\\', 0),
        };
        wire.push(byte);
        wire.extend_from_slice(&segment.as_bytes()[length..]);
    }
    wire
}

/// Parses llhttp's `log`. Each message is its method, target, names, values and body, concatenated.
fn parse_llhttp_log(wire: &[u8], log: &str) -> DecodeResult<()> {
    let (mut messages, mut message) = (Vec::new(), Vec::new());
    for line in log.lines() {
        let parse_number = |key| {
            let value = line.split(' ').find_map(|field| field.strip_prefix(key));
            value.unwrap().parse::<usize>().unwrap()
        };
        let has_span = |kind| line.contains(&format!(" span[{kind}]="));
        if ["method", "url", "header_field", "header_value"]
            .into_iter()
            .any(has_span)
        {
            message.extend_from_slice(
                wire[parse_number("off=")..][..parse_number("len=")].trim_ascii(),
            );
        } else if has_span("body") {
            message.extend_from_slice(&wire[parse_number("off=")..][..parse_number("len=")]);
        } else if line.ends_with(" message complete") {
            messages.push(std::mem::take(&mut message));
        } else if line.contains(" error code=") && !(21..=23).contains(&parse_number("code=")) {
            return Err(());
        }
    }
    Ok(messages)
}

/// Decodes `wire` as `parse_llhttp_log` reports it. `Err(None)` means that a request follows one
/// that closes the connection.
fn decode_messages(mut wire: Vec<u8>) -> DecodeResult<Option<HttpError>> {
    let mut messages = Vec::new();
    loop {
        // Few cases have the Host that RFC 9112 requires, so one is inserted.
        let mut decoded = feed::decode_request(&wire, Limits::default());
        let is_host_inserted = decoded == Err(MissingHost);
        if is_host_inserted {
            let offset = wire
                .windows(10)
                .position(|bytes| bytes == b"HTTP/1.1\r\n")
                .unwrap()
                + 10;
            wire.splice(offset..offset, *b"Host: a\r\n");
            decoded = feed::decode_request(&wire, Limits::default());
        }
        let Some(request) = decoded? else { break };
        let Some(body) =
            feed::decode_body(&wire[request.used..], request.framing, Limits::default())?
        else {
            break;
        };
        let head = &request.head;
        let mut parts = vec![head.method().as_str().as_bytes(), head.target().as_bytes()];
        parts.extend(
            head.headers()
                .iter()
                .skip(is_host_inserted.into())
                .flat_map(|(name, value)| [name.as_bytes(), value]),
        );
        parts.push(&body.data);
        parts.extend(
            body.trailers
                .iter()
                .flat_map(|(name, value)| [name.as_bytes(), value]),
        );
        messages.push(parts.concat());
        if request.upgrade || head.method().as_str() == "CONNECT" {
            break;
        }
        wire.drain(..request.used + body.used);
        if !request.keep_alive && !wire.trim_ascii().is_empty() {
            return Err(None);
        }
    }
    Ok(messages)
}

#[test]
fn requests_agree_with_llhttp_except_where_listed() {
    let Some(corpus) = wf_testkit::find_corpus("llhttp") else {
        return;
    };
    let (mut case_count, mut differences) = (0, Vec::new());
    for file in fs::read_dir(corpus.join("request")).unwrap() {
        let text = fs::read_to_string(file.unwrap().path()).unwrap();
        for (offset, _) in text.match_indices("<!-- meta=") {
            let title = text[..offset]
                .lines()
                .rfind(|line| line.starts_with('#'))
                .unwrap();
            let block = |open| {
                text[offset..]
                    .split_once(open)
                    .unwrap()
                    .1
                    .split_once("```")
                    .unwrap()
                    .0
            };
            if text[offset..].lines().next().unwrap().contains("lenient") {
                continue;
            }
            case_count += 1;
            let mut wire = unescape(block("```http\n"));
            let expected = parse_llhttp_log(&wire, block("```log\n"));
            if expected.is_err() {
                // Some cases end at the invalid byte, which this codec detects at the end of the
                // line or head.
                wire.extend_from_slice(b"\r\n\r\n");
            }
            let actual = decode_messages(wire);
            if actual.as_ref().ok() != expected.as_ref().ok() {
                differences.push((
                    title.trim_start_matches(['#', ' ']).to_owned(),
                    actual.err().flatten(),
                ));
            }
        }
    }
    assert!(case_count > 100, "only {case_count} cases were read");
    let mut listed: Vec<_> = DIFFERENCES
        .iter()
        .map(|&(title, error)| (title.to_owned(), error))
        .collect();
    listed.sort_by(|a, b| a.0.cmp(&b.0));
    differences.sort_by(|a, b| a.0.cmp(&b.0));
    assert_eq!(differences, listed);
}
