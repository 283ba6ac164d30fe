//! Validates a stream of responses: status 200, a `Date` header, the body length and every body
//! byte. The result is independent of how the stream is split into reads.

use std::io::BufRead;

use anyhow::{Context, Result, bail, ensure};

const MAX_HEAD_BYTES: usize = 8 * 1024;

/// The expected response, shared by all connections.
pub(crate) struct ExpectedResponse {
    /// The pattern that is repeated to form the expected body.
    pattern: Vec<u8>,
    length: usize,
    has_head: bool,
    /// The most recent valid head. Most heads are identical to it and are not parsed again.
    last_valid_head: Vec<u8>,
    /// Whether `last_valid_head` specifies chunked transfer coding.
    chunked: bool,
}

/// The response parsing state of one connection.
#[derive(Default)]
pub(crate) struct ResponseValidator {
    state: ParseState,
    /// The incomplete head or chunk framing line.
    partial_line: Vec<u8>,
    body_offset: usize,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum ParseState {
    #[default]
    Head,
    Body,
    ChunkSize,
    /// Inside a chunk, with this number of bytes remaining.
    Chunk(usize),
    ChunkEnd,
    LastLine,
}

impl ExpectedResponse {
    /// Expects an HTTP response whose body is `pattern` repeated `repeat_count` times.
    pub(crate) fn from_http_body(pattern: &str, repeat_count: usize) -> Self {
        Self {
            pattern: pattern.into(),
            length: pattern.len() * repeat_count,
            has_head: true,
            last_valid_head: Vec::new(),
            chunked: false,
        }
    }

    /// Expects exactly the bytes of `response`, with no HTTP head.
    pub(crate) fn from_bytes(response: &str) -> Self {
        Self {
            has_head: false,
            ..Self::from_http_body(response, 1)
        }
    }

    fn check_head(&mut self, head: &[u8]) -> Result<()> {
        let text = String::from_utf8_lossy(head);
        let get_header = |header_name: &str| {
            let mut fields = text.lines().filter_map(|line| line.split_once(':'));
            let found = fields.find(|(name, _)| name.eq_ignore_ascii_case(header_name));
            found
                .map(|(_, value)| value.trim())
                .with_context(|| format!("the response has no {header_name} header: {text:?}"))
        };
        ensure!(
            text.starts_with("HTTP/1.1 200 "),
            "the response status is not 200: {text:?}"
        );
        get_header("Date")?;
        let length = self.length;
        self.chunked = get_header("Transfer-Encoding").is_ok_and(|coding| coding == "chunked");
        ensure!(
            self.chunked || get_header("Content-Length")?.parse() == Ok(length),
            "the response length is not {length}: {text:?}"
        );
        head.clone_into(&mut self.last_valid_head);
        Ok(())
    }
}

impl ResponseValidator {
    /// Validates `input`, and returns the number of responses that it completes.
    pub(crate) fn feed(
        &mut self,
        mut input: &[u8],
        expected: &mut ExpectedResponse,
    ) -> Result<usize> {
        let mut response_count = 0;
        while !input.is_empty() {
            match self.state {
                ParseState::Head if !expected.has_head => self.state = ParseState::Body,
                ParseState::Head => {
                    let Some(rest) = self.consume_head(input, expected)? else {
                        break;
                    };
                    input = rest;
                    self.state = if expected.chunked {
                        ParseState::ChunkSize
                    } else {
                        ParseState::Body
                    };
                }
                ParseState::Body => {
                    self.consume_body(&mut input, expected.length - self.body_offset, expected)?;
                    if self.body_offset == expected.length {
                        response_count += self.finish_response(expected)?;
                    }
                }
                ParseState::Chunk(remaining) => {
                    self.state =
                        match remaining - self.consume_body(&mut input, remaining, expected)? {
                            0 => ParseState::ChunkEnd,
                            remaining => ParseState::Chunk(remaining),
                        };
                }
                _ => response_count += self.consume_line(&mut input, expected)?,
            }
        }
        Ok(response_count)
    }

    /// Returns whether the input so far ends at a response boundary.
    pub(crate) fn is_at_response_boundary(&self) -> bool {
        self.partial_line.is_empty() && self.state == ParseState::Head
    }

    fn finish_response(&mut self, expected: &ExpectedResponse) -> Result<usize> {
        let length = expected.length;
        ensure!(
            self.body_offset == length,
            "the response length is not {length}"
        );
        self.state = ParseState::Head;
        self.body_offset = 0;
        Ok(1)
    }

    /// Validates up to `max_bytes` body bytes, and returns the number of bytes consumed.
    fn consume_body(
        &mut self,
        input: &mut &[u8],
        max_bytes: usize,
        expected: &ExpectedResponse,
    ) -> Result<usize> {
        let offset = self.body_offset;
        let expected_bytes = &expected.pattern[offset % expected.pattern.len()..];
        let (part, rest) = input.split_at(expected_bytes.len().min(max_bytes).min(input.len()));
        ensure!(
            expected_bytes.starts_with(part),
            "the response body differs at or after byte {offset}"
        );
        self.body_offset = offset + part.len();
        *input = rest;
        Ok(part.len())
    }

    /// Consumes a chunk framing line, and returns the number of responses that it completes.
    fn consume_line(&mut self, input: &mut &[u8], expected: &ExpectedResponse) -> Result<usize> {
        input.read_until(b'\n', &mut self.partial_line)?;
        let Some(line) = self.partial_line.strip_suffix(b"\r\n") else {
            ensure!(
                self.partial_line.len() < MAX_HEAD_BYTES,
                "a chunk framing line exceeds {MAX_HEAD_BYTES} bytes"
            );
            return Ok(0);
        };
        let mut response_count = 0;
        match (self.state, usize::from_str_radix(str::from_utf8(line)?, 16)) {
            (ParseState::ChunkSize, Ok(0)) => self.state = ParseState::LastLine,
            (ParseState::ChunkSize, Ok(size)) => self.state = ParseState::Chunk(size),
            (ParseState::ChunkEnd, _) if line.is_empty() => self.state = ParseState::ChunkSize,
            (ParseState::LastLine, _) if line.is_empty() => {
                response_count = self.finish_response(expected)?
            }
            _ => bail!("the chunked encoding is malformed"),
        }
        self.partial_line.clear();
        Ok(response_count)
    }

    /// Returns the input that follows the head, or `None` if the head is incomplete.
    fn consume_head<'a>(
        &mut self,
        input: &'a [u8],
        expected: &mut ExpectedResponse,
    ) -> Result<Option<&'a [u8]>> {
        let buffered_len = self.partial_line.len();
        if buffered_len == 0
            && !expected.last_valid_head.is_empty()
            && let Some(rest) = input.strip_prefix(&expected.last_valid_head[..])
        {
            return Ok(Some(rest));
        }
        self.partial_line
            .extend(&input[..input.len().min(MAX_HEAD_BYTES - buffered_len)]);
        let Some(end) =
            memchr::memmem::find(&self.partial_line, b"\r\n\r\n").map(|index| index + 4)
        else {
            ensure!(
                self.partial_line.len() < MAX_HEAD_BYTES,
                "the response head exceeds {MAX_HEAD_BYTES} bytes"
            );
            return Ok(None);
        };
        expected.check_head(&std::mem::take(&mut self.partial_line)[..end])?;
        Ok(Some(&input[end - buffered_len..]))
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub(crate) const VALID_RESPONSE: &str =
        "HTTP/1.1 200 OK\r\ndate: now\r\nContent-Length: 4\r\n\r\nabcd";

    fn count_responses(wire: &str, read_size: usize) -> Result<usize> {
        let (mut validator, mut expected) = (
            ResponseValidator::default(),
            ExpectedResponse::from_http_body("abcd", 1),
        );
        let reads = wire.as_bytes().chunks(read_size);
        reads
            .map(|bytes| validator.feed(bytes, &mut expected))
            .sum()
    }

    #[test]
    fn valid_responses_are_counted_at_any_read_size() {
        let wire = [
            VALID_RESPONSE,
            VALID_RESPONSE,
            &VALID_RESPONSE.replace("now", "later"),
            VALID_RESPONSE,
        ]
        .concat();
        for read_size in 1..=wire.len() {
            assert_eq!(count_responses(&wire, read_size).unwrap(), 4);
        }
    }

    #[test]
    fn chunks_are_validated_at_any_read_size() {
        let chunked_response = "HTTP/1.1 200 OK\r\nDate: now\r\nTransfer-Encoding: chunked\r\n\r\n\
            3\r\nabc\r\n1\r\nd\r\n0\r\n\r\n";
        for read_size in 1..=chunked_response.len() {
            assert_eq!(
                count_responses(
                    &[chunked_response, VALID_RESPONSE, chunked_response].concat(),
                    read_size
                )
                .unwrap(),
                3
            );
            for (original, replacement) in [("abc", "abd"), ("1\r\nd\r\n", ""), ("3\r", "2\r")] {
                assert!(
                    count_responses(&chunked_response.replace(original, replacement), read_size)
                        .is_err()
                );
            }
        }
    }

    #[test]
    fn invalid_response_after_valid_one_reports_its_cause_at_any_read_size() {
        for (original, replacement, cause) in [
            ("200", "502", "status"),
            ("abcd", "abce", "body"),
            (": 4", ": 5", "length"),
            ("date", "gate", "no Date"),
            ("Content-Length", "Other", "no Content-Length"),
            ("now", &"n".repeat(MAX_HEAD_BYTES), "head exceeds"),
        ] {
            let wire = [
                VALID_RESPONSE,
                &VALID_RESPONSE.replace(original, replacement),
            ]
            .concat();
            for read_size in (1..2 * VALID_RESPONSE.len()).chain([wire.len()]) {
                let error = count_responses(&wire, read_size).unwrap_err().to_string();
                assert!(error.contains(cause), "{error}");
            }
        }
    }
}
