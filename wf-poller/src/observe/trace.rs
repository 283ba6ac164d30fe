//! Distributed trace ids, and their W3C Trace Context encoding.
//!
//! Ids are never zero and a state contains only well-formed members, so both are always valid
//! header values.

use std::cell::Cell;
use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

const SAMPLED: u8 = 1;
/// Bit 2 is the `generate_id-trace-id` flag.
const KNOWN_FLAGS: u8 = SAMPLED | 2;
const MAX_MEMBERS: usize = 32;
const MAX_STATE_BYTES: usize = 512;
/// Members longer than this are removed first when a state exceeds `MAX_STATE_BYTES`.
const LONG_MEMBER_BYTES: usize = 128;

/// Identifies a span in a distributed trace. It displays as a `traceparent` value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TraceContext {
    trace_id: TraceId,
    span_id: SpanId,
    flags: u8,
    state: Option<Arc<str>>,
}

/// Identifies a trace. It displays as 32 hexadecimal digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TraceId(pub u128);

/// Identifies one request, call or job. It displays as 16 hexadecimal digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SpanId(pub u64);

impl TraceContext {
    /// Creates a context without state. Returns `None` if either id is zero.
    pub fn new(trace_id: TraceId, span_id: SpanId, sampled: bool) -> Option<Self> {
        (trace_id.0 != 0 && span_id.0 != 0).then_some(Self {
            trace_id,
            span_id,
            flags: sampled.into(),
            state: None,
        })
    }

    /// Parses a `traceparent` value, or returns `None` if it is invalid. For a later version, only
    /// the fields of version 00 are parsed.
    pub fn parse(traceparent: impl AsRef<[u8]>) -> Option<Self> {
        let mut fields = traceparent.as_ref().trim_ascii().split(|&b| b == b'-');
        let mut next = |digits| parse_hex(fields.next().filter(|field| field.len() == digits)?);
        let (version, trace_id, span_id, flags) = (next(2)?, next(32)?, next(16)?, next(2)?);
        if version == 0xff || version == 0 && fields.next().is_some() {
            return None;
        }
        Some(Self {
            flags: flags as u8 & KNOWN_FLAGS,
            ..Self::new(TraceId(trace_id), SpanId(span_id as u64), false)?
        })
    }

    /// Sets the state from the `tracestate` values in `lines`. The state is cleared if a member is
    /// malformed or there are more than 32. For duplicate keys, the first member is kept. Complete
    /// members are removed to fit 512 bytes.
    #[must_use]
    pub fn with_state<'a>(self, lines: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let state = parse_state(lines.into_iter()).filter(|state| !state.is_empty());
        let state = state.map(Into::into);
        Self { state, ..self }
    }

    /// Returns the id shared by all spans of the trace.
    pub fn trace_id(&self) -> TraceId {
        self.trace_id
    }

    /// Returns the id of this span.
    pub fn span_id(&self) -> SpanId {
        self.span_id
    }

    /// Returns whether the `sampled` flag is set.
    pub fn is_sampled(&self) -> bool {
        self.flags & SAMPLED != 0
    }

    /// Returns the `tracestate` value, if any.
    pub fn state(&self) -> Option<&str> {
        self.state.as_deref()
    }

    pub(super) fn new_root() -> Self {
        Self {
            trace_id: TraceId(u128::from(generate_id()) << 64 | u128::from(generate_id())),
            span_id: SpanId(generate_id()),
            flags: 0,
            state: None,
        }
    }

    pub(super) fn new_child(&self) -> Self {
        let span_id = SpanId(generate_id());
        Self {
            span_id,
            ..self.clone()
        }
    }

    pub(super) fn set_sampled(&mut self) {
        self.flags |= SAMPLED;
    }
}

/// Parses hexadecimal digits. Only lowercase is valid.
fn parse_hex(digits: &[u8]) -> Option<u128> {
    digits.iter().try_fold(0, |value, &digit| {
        let digit = char::from(digit);
        let nibble = digit.to_digit(16).filter(|_| !digit.is_ascii_uppercase())?;
        Some(value << 4 | u128::from(nibble))
    })
}

fn parse_state<'a>(lines: impl Iterator<Item = &'a [u8]>) -> Option<String> {
    let candidates = lines.flat_map(|line| line.split(|&byte| byte == b','));
    let candidates = candidates
        .map(<[u8]>::trim_ascii)
        .filter(|member| !member.is_empty());
    let (mut keys, mut members) = (Vec::new(), Vec::new());
    for (index, member) in candidates.enumerate() {
        let member = str::from_utf8(member).ok()?;
        let (key, value) = member.split_once('=')?;
        if index == MAX_MEMBERS || !is_key(key) || !is_value(value) {
            return None;
        }
        if !keys.contains(&key) {
            keys.push(key);
            members.push(member);
        }
    }
    while members.iter().map(|member| member.len() + 1).sum::<usize>() > MAX_STATE_BYTES + 1 {
        let long_index = members
            .iter()
            .rposition(|member| member.len() > LONG_MEMBER_BYTES);
        members.remove(long_index.unwrap_or(members.len() - 1));
    }
    Some(members.join(","))
}

fn is_key(key: &str) -> bool {
    let is_alphanumeric = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_allowed = |c: char| is_alphanumeric(c) || "_-*/@".contains(c);
    key.len() <= 256 && key.starts_with(is_alphanumeric) && key.chars().all(is_allowed)
}

fn is_value(value: &str) -> bool {
    let is_allowed = |byte| matches!(byte, b' '..=b'~') && byte != b'=';
    (1..=256).contains(&value.len()) && value.bytes().all(is_allowed)
}

/// Returns a keyed hash of a counter. The OS supplies the key, so ids from different hosts do not
/// collide.
fn generate_id() -> u64 {
    thread_local! {
        static SOURCE: (RandomState, Cell<u64>) = Default::default();
    }
    SOURCE.with(|(key, count)| key.hash_one(count.replace(count.get() + 1)).max(1))
}

impl fmt::Display for TraceContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (trace, span, flags) = (self.trace_id, self.span_id, self.flags);
        write!(f, "00-{trace}-{span}-{flags:02x}")
    }
}

impl fmt::Display for TraceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

impl fmt::Display for SpanId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

#[cfg(all(test, not(wf_loom)))]
mod tests {
    use super::*;

    const ID_PROVIDER: &str = "0123456789abcdef0123456789abcdef-00000000000000a1";

    fn normalize_state(lines: &[&str]) -> Option<String> {
        let lines = lines.iter().map(|line| line.as_bytes());
        let trace = TraceContext::new_root().with_state(lines);
        trace.state().map(Into::into)
    }

    #[test]
    fn a_traceparent_is_propagated_as_version_zero_without_unknown_flags() {
        for (input, flags) in [
            (format!("00-{ID_PROVIDER}-01"), "01"),
            (format!("\t00-{ID_PROVIDER}-00 "), "00"),
            (format!("00-{ID_PROVIDER}-ff"), "03"),
            (format!("cc-{ID_PROVIDER}-09"), "01"),
            (format!("cc-{ID_PROVIDER}-01-more-to-come"), "01"),
        ] {
            let parsed = TraceContext::parse(&input).expect(&input);
            assert_eq!(parsed.to_string(), format!("00-{ID_PROVIDER}-{flags}"));
        }
    }

    #[test]
    fn a_malformed_traceparent_is_ignored() {
        for input in [
            String::new(),
            format!("ff-{ID_PROVIDER}-01"),
            format!("0-{ID_PROVIDER}-01"),
            format!("00-{ID_PROVIDER}"),
            format!("00-{ID_PROVIDER}-+1"),
            format!("00-{ID_PROVIDER}-01-"),
            format!("cc-{ID_PROVIDER}-01.more"),
            format!("00-0{ID_PROVIDER}-01"),
            format!("00-{}-01", ID_PROVIDER.to_uppercase()),
            format!("00-{:032}-{:016}-01", 0, 1),
            format!("00-{:032}-{:016}-01", 1, 0),
        ] {
            assert_eq!(TraceContext::parse(&input), None, "{input}");
        }
    }

    #[test]
    fn state_lines_are_joined_in_order_and_malformed_ones_are_dropped() {
        let joined = normalize_state(&["a=1 ,\t, t@v= x", "", "a=2,9=3"]);
        assert_eq!(joined.as_deref(), Some("a=1,t@v= x,9=3"));
        for malformed in ["", "A=1", "a", "a=", "a=b=c", "_a=1", "a=1\r\nb", "a=é"] {
            assert_eq!(normalize_state(&[malformed]), None, "{malformed}");
        }
        let members: Vec<_> = (0..33).map(|n| format!("k{n}=v")).collect();
        assert!(normalize_state(&[&members[..32].join(",")]).is_some());
        assert_eq!(normalize_state(&[&members.join(",")]), None);
    }

    #[test]
    fn an_oversized_state_drops_long_members_first_and_then_trailing_ones() {
        let member = |key: char, length: usize| format!("{key}={}", "v".repeat(length - 2));
        let max_state = [('b', 128), ('c', 127), ('d', 127), ('e', 127)];
        let max_state = max_state.map(|(key, length)| member(key, length)).join(",");
        assert_eq!(max_state.len(), 512);
        assert_eq!(normalize_state(&[&max_state]).as_ref(), Some(&max_state));
        assert_eq!(
            normalize_state(&[&format!("{max_state}v")]).unwrap(),
            max_state[..384]
        );
        assert_eq!(
            normalize_state(&[&member('a', 129), &max_state, "f=1"]),
            Some(max_state)
        );
    }
}
