//! The character table of RFC 3986, and the scan that parsing and encoding use.
//!
//! Every class contains only visible ASCII, and none contains `%`. So a run of one class is valid
//! UTF-8, and a scan stops at every escape.

/// A set of bytes: one bit of the table.
#[derive(Clone, Copy)]
pub(crate) struct Class(u8);

impl Class {
    pub(crate) const SCHEME: Self = Self(1);
    pub(crate) const UNRESERVED: Self = Self(1 << 1);
    /// The characters of a registered name, and of a user name.
    pub(crate) const NAME: Self = Self(1 << 2);
    pub(crate) const USERINFO: Self = Self(1 << 3);
    pub(crate) const SEGMENT: Self = Self(1 << 4);
    pub(crate) const PATH: Self = Self(1 << 5);
    /// A query or a fragment.
    pub(crate) const QUERY: Self = Self(1 << 6);

    #[inline]
    pub(crate) fn contains(self, byte: u8) -> bool {
        TABLE[usize::from(byte)] & self.0 != 0
    }

    /// The offset of the first byte at or after `from` that is outside this class, or the length.
    #[inline]
    pub(crate) fn skip(self, bytes: &[u8], from: usize) -> usize {
        let mut offset = from;
        // Eight table lookups share one branch.
        for block in bytes[from..].as_chunks::<8>().0 {
            let common = block
                .iter()
                .fold(self.0, |bits, &byte| bits & TABLE[usize::from(byte)]);
            if common == 0 {
                break;
            }
            offset += 8;
        }
        while bytes.get(offset).is_some_and(|&byte| self.contains(byte)) {
            offset += 1;
        }
        offset
    }
}

static TABLE: [u8; 256] = {
    let mut table = [0; 256];
    let mut byte = 0u8;
    while byte < 128 {
        // From `UNRESERVED` to `QUERY`, each class is a superset of the previous one.
        let narrowest = match byte {
            b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'-' | b'.' | b'_' | b'~' => {
                Class::UNRESERVED
            }
            b'!' | b'$' | b'&'..=b',' | b';' | b'=' => Class::NAME,
            b':' => Class::USERINFO,
            b'@' => Class::SEGMENT,
            b'/' => Class::PATH,
            b'?' => Class::QUERY,
            _ => Class(0),
        };
        let mut bits = !narrowest.0.wrapping_sub(1);
        if byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'-' | b'.') {
            bits |= Class::SCHEME.0;
        }
        table[byte as usize] = bits;
        byte += 1;
    }
    table
};
