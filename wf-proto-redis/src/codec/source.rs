//! The decoder's input.

use bytes::{Buf, Bytes, BytesMut};

/// Bytes to decode. From `Bytes` and `BytesMut`, long strings are not copied.
pub trait Source {
    /// The unread bytes.
    fn unread(&self) -> &[u8];

    /// Discards the first `count` bytes.
    fn skip(&mut self, count: usize);

    /// Removes the first `count` bytes and returns them.
    fn split(&mut self, count: usize) -> Bytes;
}

macro_rules! impl_source {
    ($($kind:ty),+) => {$(
        impl Source for $kind {
            #[inline]
            fn unread(&self) -> &[u8] {
                self
            }

            #[inline]
            fn skip(&mut self, count: usize) {
                self.advance(count);
            }

            #[inline]
            fn split(&mut self, count: usize) -> Bytes {
                self.copy_to_bytes(count)
            }
        }
    )+};
}
impl_source!(&[u8], Bytes, BytesMut);
