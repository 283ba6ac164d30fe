//! Domain names.
//!
//! A name stores its uncompressed wire form: length-prefixed labels of 1 to 63 bytes and a
//! terminating zero, at most 255 bytes in total. No length byte is an ASCII letter, so case-folding
//! the wire form changes only the labels.

use alloc::boxed::Box;
use alloc::format;
use alloc::string::String;
use core::fmt::{self, Write};
use core::hash::{Hash, Hasher};
use core::net::IpAddr;
use core::str::FromStr;

use crate::TextError;

pub(crate) const MAX_NAME_BYTES: usize = 255;
const MAX_LABEL_BYTES: u8 = 63;
const INLINE_CAPACITY: usize = 46;

type Buffer = heapless::Vec<u8, MAX_NAME_BYTES>;

/// An absolute domain name. It preserves letter case and compares case-insensitively.
///
/// In text, the trailing dot is optional and the escapes `\.` and `\065` are accepted.
#[derive(Clone)]
pub struct Name(Repr);

#[derive(Clone)]
enum Repr {
    Inline(u8, [u8; INLINE_CAPACITY]),
    Heap(Box<[u8]>),
}

impl Name {
    /// The name with no labels, written `.`.
    pub const ROOT: Self = Self(Repr::Inline(1, [0; INLINE_CAPACITY]));

    /// Iterates over the labels from left to right.
    pub fn labels(&self) -> impl Iterator<Item = &[u8]> {
        length_prefixed_strings(self.wire()).take_while(|label| !label.is_empty())
    }

    /// Returns whether this name equals `zone` or is a subdomain of it.
    pub fn is_within(&self, zone: &Self) -> bool {
        let mut suffixes = self.suffixes().chain([&[0][..]]);
        suffixes.any(|suffix| suffix.eq_ignore_ascii_case(zone.wire()))
    }

    /// Appends the labels of `suffix`. Returns `None` if the result exceeds 255 bytes.
    pub fn join(&self, suffix: &Self) -> Option<Self> {
        let mut buffer = Buffer::from_slice(self.wire()).ok()?;
        buffer.pop();
        buffer.extend_from_slice(suffix.wire()).ok()?;
        Some(Self::from_wire(&buffer))
    }

    /// Returns the `in-addr.arpa` or `ip6.arpa` name for a reverse lookup of `ip`.
    pub fn reverse(ip: IpAddr) -> Self {
        let (labels, zone): (String, _) = match ip {
            IpAddr::V4(ip) => {
                let label = |byte| format!("{byte}.");
                (ip.octets().iter().rev().map(label).collect(), "in-addr")
            }
            IpAddr::V6(ip) => {
                let labels = |byte: &u8| format!("{:x}.{:x}.", byte & 15, byte >> 4);
                (ip.octets().iter().rev().map(labels).collect(), "ip6")
            }
        };
        let name = format!("{labels}{zone}.arpa").parse();
        name.expect("numeric labels form a valid name")
    }

    #[inline]
    pub(crate) fn wire(&self) -> &[u8] {
        match &self.0 {
            Repr::Inline(length, bytes) => &bytes[..usize::from(*length)],
            Repr::Heap(bytes) => bytes,
        }
    }

    /// Iterates over the wire forms of this name and its ancestors, excluding the root.
    #[inline]
    pub(crate) fn suffixes(&self) -> impl Iterator<Item = &[u8]> {
        let mut remainder = self.wire();
        core::iter::from_fn(move || {
            let (suffix, &length) = (remainder, remainder.first().filter(|&&length| length > 0)?);
            remainder = &remainder[1 + usize::from(length)..];
            Some(suffix)
        })
    }

    /// Copies the valid wire form in the first `length` bytes of `buffer`. A fixed-size copy is
    /// faster than a variable-size one.
    #[inline]
    pub(crate) fn from_buffer(buffer: &[u8; MAX_NAME_BYTES], length: usize) -> Self {
        match buffer.first_chunk() {
            Some(bytes) if length <= INLINE_CAPACITY => Self(Repr::Inline(length as u8, *bytes)),
            _ => Self(Repr::Heap(buffer[..length].into())),
        }
    }

    fn from_wire(wire: &[u8]) -> Self {
        let mut buffer = [0; MAX_NAME_BYTES];
        buffer[..wire.len()].copy_from_slice(wire);
        Self::from_buffer(&buffer, wire.len())
    }

    /// Returns the name and whether `text` has a trailing dot.
    pub(crate) fn parse(text: &str) -> Result<(Self, bool), TextError> {
        parse_name(text.as_bytes()).map_err(|reason| TextError::new(text, "a domain name", reason))
    }
}

fn parse_name(mut text: &[u8]) -> Result<(Name, bool), &'static str> {
    const TOO_LONG: &str = "it is over 253 characters";
    match text {
        b"" => return Err("it is empty"),
        b"." => return Ok((Name::ROOT, true)),
        _ => {}
    }
    let (mut wire, mut label) = (Buffer::from_array([0]), 0);
    while let Some(&first) = text.split_off_first() {
        let byte = match first {
            b'.' if wire[label] == 0 => return Err("it has an empty label"),
            b'.' => {
                label = wire.len();
                wire.push(0).map_err(|_| TOO_LONG)?;
                continue;
            }
            b'\\' => unescape(&mut text).ok_or("it has an invalid escape sequence")?,
            b'!'..=b'~' => first,
            128.. => return Err("an internationalized name must be in Punycode (xn--) form"),
            _ => return Err("it has a space or a control character"),
        };
        if wire[label] == MAX_LABEL_BYTES {
            return Err("a label is over 63 characters");
        }
        wire[label] += 1;
        wire.push(byte).map_err(|_| TOO_LONG)?;
    }
    let has_trailing_dot = wire[label] == 0;
    if !has_trailing_dot {
        wire.push(0).map_err(|_| TOO_LONG)?;
    }
    Ok((Name::from_wire(&wire), has_trailing_dot))
}

fn unescape(text: &mut &[u8]) -> Option<u8> {
    if !text.first()?.is_ascii_digit() {
        return text.split_off_first().copied();
    }
    str::from_utf8(text.split_off(..3)?).ok()?.parse().ok()
}

/// Iterates over the length-prefixed strings in `wire`.
pub(crate) fn length_prefixed_strings(mut wire: &[u8]) -> impl Iterator<Item = &[u8]> {
    core::iter::from_fn(move || {
        let length = *wire.split_off_first()?;
        wire.split_off(..usize::from(length))
    })
}

/// Writes `bytes` in zone-file syntax. Bytes from `min_printable` to `~` are literal, and those in
/// `special` are escaped with a backslash.
pub(crate) fn write_escaped(
    f: &mut fmt::Formatter<'_>,
    bytes: &[u8],
    min_printable: u8,
    special: &[u8],
) -> fmt::Result {
    bytes.iter().try_for_each(|&byte| match byte {
        _ if special.contains(&byte) => write!(f, "\\{}", char::from(byte)),
        _ if (min_printable..=b'~').contains(&byte) => f.write_char(byte.into()),
        _ => write!(f, "\\{byte:03}"),
    })
}

impl FromStr for Name {
    type Err = TextError;

    fn from_str(text: &str) -> Result<Self, TextError> {
        Self::parse(text).map(|(name, _)| name)
    }
}

/// Includes the trailing dot. The alternate form `{:#}` omits it.
impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, label) in self.labels().enumerate() {
            f.write_str(if index == 0 { "" } else { "." })?;
            write_escaped(f, label, b'!', b".\\\"();@$")?;
        }
        let omits_trailing_dot = f.alternate() && *self != Self::ROOT;
        f.write_str(if omits_trailing_dot { "" } else { "." })
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self}")
    }
}

impl PartialEq for Name {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.wire().eq_ignore_ascii_case(other.wire())
    }
}

impl Eq for Name {}

impl Ord for Name {
    /// An ordering for map keys, which differs from the canonical DNSSEC ordering.
    fn cmp(&self, other: &Self) -> core::cmp::Ordering {
        let lowercase = self.wire().iter().map(u8::to_ascii_lowercase);
        lowercase.cmp(other.wire().iter().map(u8::to_ascii_lowercase))
    }
}

impl PartialOrd for Name {
    fn partial_cmp(&self, other: &Self) -> Option<core::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for Name {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let folded: Buffer = self.wire().iter().map(u8::to_ascii_lowercase).collect();
        state.write(&folded);
    }
}
