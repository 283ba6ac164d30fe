//! Byte strings that need no allocation when short.

use alloc::string::String;
use alloc::vec::Vec;
use core::borrow::Borrow;
use core::fmt;
use core::hash::{Hash, Hasher};
use core::ops::Deref;

use bytes::Bytes;

/// The inline capacity: the size of `Bytes`, less the pointer that holds the discriminant and one
/// length byte.
const INLINE_CAPACITY: usize = 23;

/// An immutable Redis string, which dereferences to its bytes. A short string is stored inline and
/// a long one is reference-counted, so cloning is cheap.
#[derive(Clone)]
pub struct Blob(Repr);

#[derive(Clone)]
enum Repr {
    Inline(InlineBytes),
    Shared(Bytes),
}

/// The bytes, with their length in the last byte. Aligned so that a move copies machine words.
#[derive(Clone, Copy, Default)]
#[repr(align(8))]
struct InlineBytes([u8; INLINE_CAPACITY + 1]);

impl Blob {
    /// Returns the text, if it is valid UTF-8.
    pub fn as_str(&self) -> Option<&str> {
        core::str::from_utf8(self).ok()
    }

    /// Returns the buffer of a string that is not inline.
    #[cfg(feature = "runtime")]
    pub(crate) fn as_shared(&self) -> Option<&Bytes> {
        match &self.0 {
            Repr::Inline(..) => None,
            Repr::Shared(bytes) => Some(bytes),
        }
    }
}

impl Default for Blob {
    fn default() -> Self {
        Self(Repr::Inline(InlineBytes::default()))
    }
}

impl Deref for Blob {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.0 {
            Repr::Inline(InlineBytes(bytes)) => &bytes[..usize::from(bytes[INLINE_CAPACITY])],
            Repr::Shared(bytes) => bytes,
        }
    }
}

impl Blob {
    /// Copies the first `length` of `bytes`. If `bytes` has at least 24, a fixed-size copy is used,
    /// which is several times faster than a variable-size one.
    #[inline]
    pub(crate) fn from_prefix(bytes: &[u8], length: usize) -> Self {
        match bytes.as_chunks().0 {
            &[first, second, last, ..] if length <= INLINE_CAPACITY => {
                let last = u64::from_le_bytes(last) << 8 >> 8 | (length as u64) << 56;
                let mut inline = InlineBytes::default();
                let chunks = [first, second, last.to_le_bytes()];
                inline.0.copy_from_slice(chunks.as_flattened());
                Self(Repr::Inline(inline))
            }
            _ => bytes[..length].into(),
        }
    }
}

impl From<&[u8]> for Blob {
    #[inline]
    fn from(bytes: &[u8]) -> Self {
        let mut inline = InlineBytes::default();
        let Some(destination) = inline.0[..INLINE_CAPACITY].get_mut(..bytes.len()) else {
            return Bytes::copy_from_slice(bytes).into();
        };
        destination.copy_from_slice(bytes);
        inline.0[INLINE_CAPACITY] = bytes.len() as u8;
        Self(Repr::Inline(inline))
    }
}

impl From<&str> for Blob {
    #[inline]
    fn from(text: &str) -> Self {
        text.as_bytes().into()
    }
}

macro_rules! impl_from_owned {
    ($($kind:ty),+) => {$(
        impl From<$kind> for Blob {
            #[inline]
            fn from(bytes: $kind) -> Self {
                Self(Repr::Shared(bytes.into()))
            }
        }
    )+};
}
impl_from_owned!(Bytes, Vec<u8>, String);

impl From<Blob> for Bytes {
    #[inline]
    fn from(blob: Blob) -> Self {
        match blob.0 {
            Repr::Inline(..) => Self::copy_from_slice(&blob),
            Repr::Shared(bytes) => bytes,
        }
    }
}

impl From<Blob> for Vec<u8> {
    #[inline]
    fn from(blob: Blob) -> Self {
        match blob.0 {
            Repr::Inline(..) => blob.to_vec(),
            Repr::Shared(bytes) => bytes.into(),
        }
    }
}

impl AsRef<[u8]> for Blob {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Borrow<[u8]> for Blob {
    #[inline]
    fn borrow(&self) -> &[u8] {
        self
    }
}

impl<T: AsRef<[u8]> + ?Sized> PartialEq<T> for Blob {
    #[inline]
    fn eq(&self, other: &T) -> bool {
        **self == *other.as_ref()
    }
}

impl Eq for Blob {}

impl PartialOrd for Blob {
    fn partial_cmp(&self, other: &Self) -> Option<core::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Blob {
    fn cmp(&self, other: &Self) -> core::cmp::Ordering {
        (**self).cmp(other)
    }
}

impl Hash for Blob {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (**self).hash(state);
    }
}

impl fmt::Debug for Blob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", self.escape_ascii())
    }
}

/// Writes the text, with U+FFFD for invalid UTF-8.
impl fmt::Display for Blob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        String::from_utf8_lossy(self).fmt(f)
    }
}
