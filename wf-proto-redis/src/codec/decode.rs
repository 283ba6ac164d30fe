//! The incremental decoder.
//!
//! Each complete element is removed from the input immediately, and the search for a line ending
//! resumes where it stopped, so the work is linear however the bytes are split. Memory is allocated
//! for received bytes, never for a declared length.

use alloc::vec::Vec;

use super::inline;
use super::limits::Limits;
use super::source::Source;
use crate::{Blob, RespError, ServerError, Value};

type Result<T> = core::result::Result<T, RespError>;

/// A string of at least this length is split off its source. A shorter one is copied, so that it
/// does not retain the read buffer.
const MIN_SHARED_LENGTH: usize = 1024;

/// Decodes the values or commands of one connection. It is unusable after an error.
#[derive(Clone, Debug, Default)]
pub struct Decoder {
    limits: Limits,
    /// The incomplete aggregates, outermost first.
    open_aggregates: Vec<Aggregate>,
    /// How many bytes of the current line are known to contain no line feed.
    scanned_bytes: usize,
    /// The current message's totals, for `max_bytes` and `max_items`.
    bytes: usize,
    items: usize,
}

#[derive(Clone, Debug)]
struct Aggregate {
    kind: u8,
    length: usize,
    items: Vec<Value>,
}

enum Element {
    Value(Value),
    Opened,
    NeedMore,
}

impl Decoder {
    /// Creates a decoder for a new connection.
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            ..Self::default()
        }
    }

    /// Whether part of an incomplete message has been consumed from the input.
    #[inline]
    pub fn is_mid_message(&self) -> bool {
        self.items > 0
    }

    /// The number of string bytes that the incomplete message has consumed from the input.
    #[inline]
    pub fn consumed_bytes(&self) -> usize {
        self.bytes
    }

    /// Decodes the next value from `input`, or returns `None` if it is incomplete. RESP3 attributes
    /// are parsed and discarded.
    #[inline]
    pub fn decode(&mut self, input: &mut impl Source) -> Result<Option<Value>> {
        if self.items == 0
            && let Some(text) = decode_short_bulk(input, self.limits.max_bytes)
        {
            self.scanned_bytes = 0;
            return Ok(Some(Value::Bulk(text)));
        }
        self.decode_any(input)
    }

    fn decode_any(&mut self, input: &mut impl Source) -> Result<Option<Value>> {
        loop {
            if let Some(aggregate) = self.open_aggregates.last_mut() {
                // Fast path for a run of short strings. The last item is left to the general path,
                // which closes the aggregate.
                while aggregate.items.len() + 1 < aggregate.length
                    && let Some(text) = decode_short_bulk(input, self.limits.max_bytes - self.bytes)
                {
                    self.bytes += text.len();
                    self.scanned_bytes = 0;
                    aggregate.items.push(Value::Bulk(text));
                }
            }
            let mut value = match self.decode_element(input)? {
                Element::Value(value) => value,
                Element::Opened => continue,
                Element::NeedMore => return Ok(None),
            };
            loop {
                let Some(aggregate) = self.open_aggregates.last_mut() else {
                    self.bytes = 0;
                    self.items = 0;
                    return Ok(Some(value));
                };
                aggregate.items.push(value);
                let completed = self
                    .open_aggregates
                    .pop_if(|aggregate| aggregate.items.len() == aggregate.length);
                match completed
                    .and_then(|aggregate| finish_aggregate(aggregate.kind, aggregate.items))
                {
                    Some(aggregate) => value = aggregate,
                    None => break,
                }
            }
        }
    }

    /// Decodes the name and arguments of the next command: an array of strings, or an inline command with
    /// quoting. Empty commands are skipped, as in Redis.
    pub fn decode_command(&mut self, input: &mut impl Source) -> Result<Option<Vec<Blob>>> {
        if let Some(argv) = self.decode_short_command(input) {
            return Ok(Some(argv));
        }
        loop {
            let argv = if self.is_mid_message() || input.unread().starts_with(b"*") {
                let to_argument = |value| match value {
                    Value::Bulk(argument) => Ok(argument),
                    _ => Err(RespError::Invalid("argument: it must be a bulk string")),
                };
                match self.decode_any(input)? {
                    Some(Value::Array(items)) => {
                        items.into_iter().map(to_argument).collect::<Result<_>>()?
                    }
                    Some(_) => continue,
                    None => return Ok(None),
                }
            } else {
                let Some(end) = self.find_line_end(input.unread(), 0)? else {
                    return Ok(None);
                };
                let argv = inline::split(&input.unread()[..end])?;
                input.skip(end + 1);
                self.check_bytes(argv.iter().map(|argument| argument.len()).sum())?;
                if argv.len() > self.limits.max_items {
                    return Err(create_limit_error("max_items", self.limits.max_items));
                }
                argv
            };
            if !argv.is_empty() {
                return Ok(Some(argv));
            }
        }
    }

    /// Decodes a command of up to 9 strings under 100 bytes each, if `input` starts with a complete
    /// one.
    #[inline]
    fn decode_short_command(&self, input: &mut impl Source) -> Option<Vec<Blob>> {
        let bytes = input.unread();
        let [b'*', digit @ b'1'..=b'9', b'\r', b'\n', rest @ ..] = bytes else {
            return None;
        };
        let (count, mut rest, limits) = (usize::from(digit - b'0'), rest, self.limits);
        if self.is_mid_message() || count > limits.max_items || limits.max_depth == 0 {
            return None;
        }
        let (mut argv, mut max_length) = (Vec::with_capacity(count), limits.max_bytes);
        for _ in 0..count {
            let argument = decode_short_bulk(&mut rest, max_length)?;
            max_length -= argument.len();
            argv.push(argument);
        }
        input.skip(bytes.len() - rest.len());
        Some(argv)
    }

    /// Returns the index of the first line feed. Neither the `start` bytes of the type prefix nor
    /// the line ending count against `max_line`.
    #[inline]
    fn find_line_end(&mut self, bytes: &[u8], start: usize) -> Result<Option<usize>> {
        let max_window = self.limits.max_line.saturating_add(start + 2);
        let window = &bytes[..bytes.len().min(max_window)];
        let scan_start = self.scanned_bytes.min(window.len());
        let end = memchr::memchr(b'\n', &window[scan_start..]).map(|offset| scan_start + offset);
        self.scanned_bytes = if end.is_some() { 0 } else { window.len() };
        // The window includes one byte for a CR, which the text of a maximal line must not use.
        if self.scanned_bytes == max_window
            || end == Some(max_window - 1) && window[max_window - 2] != b'\r'
        {
            return Err(create_limit_error("max_line", self.limits.max_line));
        }
        Ok(end)
    }

    #[inline]
    fn decode_element(&mut self, input: &mut impl Source) -> Result<Element> {
        let bytes = input.unread();
        let Some(&kind) = bytes.first() else {
            return Ok(Element::NeedMore);
        };
        let (number, header_length) = match kind {
            b':' | b'$' | b'*' | b'%' | b'~' | b'>' | b'|' | b'!' | b'=' => {
                match parse_number_line(bytes)? {
                    Some(header) => header,
                    None => return Ok(Element::NeedMore),
                }
            }
            b'+' | b'-' | b'_' | b'#' | b',' | b'(' => return self.decode_line(kind, input),
            _ => return Err(RespError::UnknownType(kind)),
        };
        let value = match (kind, usize::try_from(number)) {
            (b':', _) => Value::Int(number),
            (b'$' | b'*', _) if number == -1 => Value::Nil,
            (_, Err(_)) => return Err(RespError::Invalid("length")),
            (b'$' | b'!' | b'=', Ok(length)) => {
                return self.decode_string(kind, header_length, length, input);
            }
            (_, Ok(count)) => {
                input.skip(header_length);
                return self.open_aggregate(kind, count, input.unread().len());
            }
        };
        input.skip(header_length);
        Ok(Element::Value(value))
    }

    #[inline]
    fn check_bytes(&self, additional_bytes: usize) -> Result<()> {
        if additional_bytes > self.limits.max_bytes - self.bytes {
            return Err(create_limit_error("max_bytes", self.limits.max_bytes));
        }
        Ok(())
    }

    #[inline]
    fn decode_line(&mut self, kind: u8, input: &mut impl Source) -> Result<Element> {
        let bytes = input.unread();
        let Some(end) = self.find_line_end(bytes, 1)? else {
            return Ok(Element::NeedMore);
        };
        let text = bytes[1..end].strip_suffix(b"\r");
        let text = text.ok_or(RespError::Invalid("line end"))?;
        self.check_bytes(text.len())?;
        self.bytes += text.len();
        let blob = || Blob::from_prefix(&bytes[1..], text.len());
        let value = match (kind, text) {
            (b'+', _) => Value::Status(blob()),
            (b'-', _) => Value::Error(ServerError(blob())),
            (b'_', b"") => Value::Nil,
            (b'_', _) => return Err(RespError::Invalid("null")),
            (b'#', b"t" | b"f") => Value::Bool(text == b"t"),
            (b'#', _) => return Err(RespError::Invalid("boolean")),
            (b',', _) => {
                let number = core::str::from_utf8(text).ok().and_then(|t| t.parse().ok());
                Value::Double(number.ok_or(RespError::Invalid(
                    "double: the text after `,` must be a floating-point number",
                ))?)
            }
            (_, [b'+' | b'-', digits @ ..] | digits) => {
                if digits.is_empty() || !digits.iter().all(u8::is_ascii_digit) {
                    return Err(RespError::Invalid("big number"));
                }
                Value::BigNumber(blob())
            }
        };
        input.skip(end + 1);
        Ok(Element::Value(value))
    }

    /// Decodes a string of `length` bytes that follows a header of `start` bytes.
    #[inline]
    fn decode_string(
        &mut self,
        kind: u8,
        mut start: usize,
        mut length: usize,
        input: &mut impl Source,
    ) -> Result<Element> {
        self.check_bytes(length)?;
        let bytes = input.unread();
        let Some((body, rest)) = bytes[start..].split_at_checked(length) else {
            return Ok(Element::NeedMore);
        };
        match rest.first_chunk() {
            Some(b"\r\n") => self.bytes += length,
            Some(_) => return Err(RespError::Invalid("end of a string")),
            None => return Ok(Element::NeedMore),
        }
        let mut format = [0; 3];
        if kind == b'=' {
            let [a, b, c, b':', ..] = *body else {
                return Err(RespError::Invalid("verbatim string"));
            };
            format = [a, b, c];
            start += 4;
            length -= 4;
        }
        let text = if length < MIN_SHARED_LENGTH {
            let text = Blob::from_prefix(&bytes[start..], length);
            input.skip(start + length);
            text
        } else {
            input.skip(start);
            input.split(length).into()
        };
        input.skip(2);
        Ok(Element::Value(match kind {
            b'$' => Value::Bulk(text),
            b'!' => Value::Error(ServerError(text)),
            _ => Value::Verbatim(format, text),
        }))
    }

    fn open_aggregate(&mut self, kind: u8, count: usize, buffered_bytes: usize) -> Result<Element> {
        let length = count.saturating_mul(if matches!(kind, b'%' | b'|') { 2 } else { 1 });
        // An attribute is not an item of its parent, but counts as one so that a sequence of them
        // is bounded.
        self.items = (self.items.saturating_add(length)).saturating_add((kind == b'|').into());
        if self.items > self.limits.max_items {
            return Err(create_limit_error("max_items", self.limits.max_items));
        } else if self.open_aggregates.len() >= self.limits.max_depth {
            return Err(create_limit_error("max_depth", self.limits.max_depth));
        } else if length == 0 {
            return Ok(finish_aggregate(kind, Vec::new()).map_or(Element::Opened, Element::Value));
        }
        // No encoded value is shorter than three bytes.
        let items = Vec::with_capacity(length.min(buffered_bytes / 3).min(4096));
        self.open_aggregates.push(Aggregate {
            kind,
            length,
            items,
        });
        Ok(Element::Opened)
    }
}

/// Decodes a bulk string of under 100 bytes and at most `max_length`, if `input` starts with a
/// complete one.
#[inline(always)]
fn decode_short_bulk(input: &mut impl Source, max_length: usize) -> Option<Blob> {
    let bytes = input.unread();
    let (length, start) = match *bytes {
        [b'$', ones @ b'0'..=b'9', b'\r', b'\n', ..] => (ones - b'0', 4),
        [
            b'$',
            tens @ b'0'..=b'9',
            ones @ b'0'..=b'9',
            b'\r',
            b'\n',
            ..,
        ] => ((tens - b'0') * 10 + (ones - b'0'), 5),
        _ => return None,
    };
    let (length, rest) = (usize::from(length), &bytes[start..]);
    if length > max_length || rest.get(length..length + 2)? != b"\r\n" {
        return None;
    }
    let text = Blob::from_prefix(rest, length);
    input.skip(start + length + 2);
    Some(text)
}

/// Returns the number on the first line of `bytes`, and the length of that line.
#[inline]
fn parse_number_line(bytes: &[u8]) -> Result<Option<(i64, usize)>> {
    let invalid = RespError::Invalid(if bytes[0] == b':' {
        "integer"
    } else {
        "length"
    });
    let negative = bytes.get(1) == Some(&b'-');
    let start = 1 + usize::from(negative || bytes.get(1) == Some(&b'+'));
    let (mut end, mut magnitude) = (start, 0u64);
    // Nineteen digits cannot overflow.
    while let Some(digit @ b'0'..=b'9') = bytes.get(end)
        && end - start < 19
    {
        magnitude = magnitude * 10 + u64::from(digit - b'0');
        end += 1;
    }
    let number = match bytes[end..] {
        [] | [b'\r'] => return Ok(None),
        [b'\r', b'\n', ..] if end > start && negative => 0i64.checked_sub_unsigned(magnitude),
        [b'\r', b'\n', ..] if end > start => i64::try_from(magnitude).ok(),
        _ => None,
    };
    Ok(Some((number.ok_or(invalid)?, end + 2)))
}

/// Returns the value of a complete aggregate, or `None` for an attribute.
fn finish_aggregate(kind: u8, items: Vec<Value>) -> Option<Value> {
    Some(match kind {
        b'*' => Value::Array(items),
        b'~' => Value::Set(items),
        b'>' => Value::Push(items),
        b'%' => {
            let (mut pairs, mut items) = (Vec::with_capacity(items.len() / 2), items.into_iter());
            pairs.extend(core::iter::from_fn(|| items.next().zip(items.next())));
            Value::Map(pairs)
        }
        _ => return None,
    })
}

#[cold]
fn create_limit_error(setting: &'static str, limit: usize) -> RespError {
    RespError::TooLarge { setting, limit }
}
