//! Header storage: wire bytes and an index into them, behind one reusable pointer.
//!
//! Each field is a complete valid line, `name:value` and CRLF, so it can be forwarded unchanged.
//! Fields are in the order of their offsets. Bytes between them are unused.

use alloc::{boxed::Box, string::String, vec::Vec};
use core::ops::Range;

use crate::syntax::{eq_lowercase, escape_non_ascii};

/// The names that the codec acts on. Each is one bit, so a value is also a set of them.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Tag(u16);

impl Tag {
    pub(crate) const NONE: Self = Self(0);
    pub(crate) const HOST: Self = Self(1);
    pub(crate) const CONTENT_LENGTH: Self = Self(1 << 1);
    pub(crate) const TRANSFER_ENCODING: Self = Self(1 << 2);
    pub(crate) const CONNECTION: Self = Self(1 << 3);
    pub(crate) const EXPECT: Self = Self(1 << 4);
    pub(crate) const UPGRADE: Self = Self(1 << 5);
    pub(crate) const DATE: Self = Self(1 << 6);
    pub(crate) const CONTENT_TYPE: Self = Self(1 << 7);
    const OTHER_HOP: Self = Self(1 << 8);
    /// Marks a line that this program added. It corresponds to no header name.
    pub(crate) const ADDED: Self = Self(1 << 9);

    /// The fields that encoders write themselves.
    pub(crate) const FRAMING: Self = Self::CONTENT_LENGTH
        .and(Self::TRANSFER_ENCODING)
        .and(Self::CONNECTION);
    /// The fields that would change a message's framing or route if trailers were merged in.
    pub(crate) const HEAD_ONLY: Self = Self::FRAMING.and(Self::HOST);
    pub(crate) const HOP_BY_HOP: Self = Self::CONNECTION
        .and(Self::TRANSFER_ENCODING)
        .and(Self::UPGRADE)
        .and(Self::OTHER_HOP);

    #[inline(always)]
    pub(crate) fn from_name(name: &[u8]) -> Self {
        match name.len() {
            2 if eq_lowercase(name, b"te") => Self::OTHER_HOP,
            4 if eq_lowercase(name, b"host") => Self::HOST,
            4 if eq_lowercase(name, b"date") => Self::DATE,
            6 if eq_lowercase(name, b"expect") => Self::EXPECT,
            7 if eq_lowercase(name, b"upgrade") => Self::UPGRADE,
            10 if eq_lowercase(name, b"connection") => Self::CONNECTION,
            10 if eq_lowercase(name, b"keep-alive") => Self::OTHER_HOP,
            12 if eq_lowercase(name, b"content-type") => Self::CONTENT_TYPE,
            14 if eq_lowercase(name, b"content-length") => Self::CONTENT_LENGTH,
            16 if eq_lowercase(name, b"proxy-connection") => Self::OTHER_HOP,
            17 if eq_lowercase(name, b"transfer-encoding") => Self::TRANSFER_ENCODING,
            18 if eq_lowercase(name, b"proxy-authenticate") => Self::OTHER_HOP,
            19 if eq_lowercase(name, b"proxy-authorization") => Self::OTHER_HOP,
            _ => Self::NONE,
        }
    }

    #[inline]
    pub(crate) const fn and(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    #[inline]
    pub(crate) const fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

/// The offsets of one header line.
#[derive(Clone, Copy)]
pub(crate) struct Field {
    pub(crate) start: u32,
    pub(crate) colon: u32,
    /// The offset of the terminating CRLF.
    pub(crate) end: u32,
    pub(crate) tag: Tag,
}

impl Field {
    #[inline]
    pub(crate) fn name(self, bytes: &[u8]) -> &[u8] {
        &bytes[self.start as usize..self.colon as usize]
    }

    /// Trims here rather than when decoding, since most values are never read.
    #[inline]
    pub(crate) fn value(self, bytes: &[u8]) -> &[u8] {
        bytes[self.colon as usize + 1..self.end as usize].trim_ascii()
    }

    #[inline]
    pub(crate) fn line(self) -> Range<usize> {
        self.start as usize..self.end as usize + 2
    }
}

#[derive(Default)]
pub(crate) struct Block {
    /// Empty while the offsets still refer to a decoder's input.
    pub(crate) bytes: Vec<u8>,
    pub(crate) fields: Vec<Field>,
    /// The tags of all of `fields`.
    pub(crate) tags: Tag,
    /// Meaningful only to the request that this block was filled for.
    pub(crate) target: Range<usize>,
    /// The target as text. Meaningful only if its bytes are not UTF-8.
    escaped_target: String,
}

impl Block {
    /// Prepares [`target_text`](Self::target_text) for `target`, which has non-ASCII bytes.
    #[cold]
    pub(crate) fn escape_target(&mut self, target: &[u8]) {
        if str::from_utf8(target).is_err() {
            self.escaped_target = escape_non_ascii(target);
        }
    }

    /// The target in `bytes`, percent-encoded if it is not UTF-8.
    #[inline]
    pub(crate) fn target_text<'a>(&'a self, bytes: &'a [u8]) -> &'a str {
        str::from_utf8(&bytes[self.target.clone()]).unwrap_or(&self.escaped_target)
    }

    /// Indexes a checked line. `end` must fit 32 bits.
    #[inline(always)]
    pub(crate) fn index(&mut self, name: &[u8], start: usize, end: usize) {
        let tag = Tag::from_name(name);
        self.tags = self.tags.and(tag);
        self.fields.push(Field {
            start: start as u32,
            colon: (start + name.len()) as u32,
            end: end as u32,
            tag,
        });
    }

    /// Clears [`Tag::ADDED`] from every field.
    #[cfg(feature = "http")]
    pub(crate) fn mark_received(&mut self) {
        let tags = self.fields.iter_mut().map(|field| &mut field.tag);
        for tag in tags.chain([&mut self.tags]) {
            tag.0 &= !Tag::ADDED.0;
        }
    }

    /// Keeps the fields that `keep` accepts, given each with the block's bytes.
    pub(crate) fn retain(&mut self, mut keep: impl FnMut(Field, &[u8]) -> bool) {
        self.fields.retain(|&field| keep(field, &self.bytes));
        self.tags = self
            .fields
            .iter()
            .fold(Tag::NONE, |tags, field| tags.and(field.tag));
        let live_bytes: usize = self.fields.iter().map(|field| field.line().len()).sum();
        // Without compaction, repeatedly replacing one header would grow the block without bound.
        if self.bytes.len() > self.target.end + 2 * live_bytes + 1024 {
            self.compact();
        }
    }

    fn compact(&mut self) {
        // A received target comes before the fields, and stays where it is.
        let mut length = self.target.end;
        for field in &mut self.fields {
            self.bytes.copy_within(field.line(), length);
            let gap = field.start - length as u32;
            field.start -= gap;
            field.colon -= gap;
            field.end -= gap;
            length = field.line().end;
        }
        self.bytes.truncate(length);
    }
}

/// A block that is acquired on first use, and returned to the pool when dropped.
#[derive(Default)]
pub(crate) struct Storage(Option<Box<Block>>);

impl Storage {
    pub(crate) const EMPTY: Self = Self(None);

    pub(crate) fn of_target(target: &[u8]) -> Self {
        let mut block = pool::take();
        block.bytes.extend_from_slice(target);
        block.target = 0..target.len();
        if !target.is_ascii() {
            block.escape_target(target);
        }
        Self(Some(block))
    }

    #[inline]
    pub(crate) fn get(&self) -> Option<&Block> {
        self.0.as_deref()
    }

    #[inline]
    pub(crate) fn acquire(&mut self) -> &mut Block {
        self.0.get_or_insert_with(pool::take)
    }
}

impl Clone for Storage {
    fn clone(&self) -> Self {
        Self(self.get().map(|source| {
            let mut block = pool::take();
            block.bytes.extend_from_slice(&source.bytes);
            block.fields.extend_from_slice(&source.fields);
            block.tags = source.tags;
            block.target = source.target.clone();
            block.escaped_target.clone_from(&source.escaped_target);
            block
        }))
    }
}

impl Drop for Storage {
    #[inline]
    fn drop(&mut self) {
        if let Some(block) = self.0.take() {
            pool::release(block);
        }
    }
}

/// A thread-local pool of empty blocks, of at most about 5 MiB.
#[cfg(feature = "std")]
mod pool {
    use core::cell::RefCell;

    use super::{Block, Box, Tag, Vec};

    const MAX_BLOCKS: usize = 1024;
    const MAX_BYTES: usize = 4096;
    const MAX_FIELDS: usize = 64;

    std::thread_local! {
        #[allow(clippy::vec_box, reason = "the boxes are what is reused")]
        static POOL: RefCell<Vec<Box<Block>>> = const { RefCell::new(Vec::new()) };
    }

    #[inline]
    pub(super) fn take() -> Box<Block> {
        let reused = POOL.try_with(|pool| pool.borrow_mut().pop());
        reused.ok().flatten().unwrap_or_default()
    }

    pub(super) fn release(mut block: Box<Block>) {
        if block.bytes.capacity() > MAX_BYTES
            || block.fields.capacity() > MAX_FIELDS
            || !block.escaped_target.is_empty()
        {
            return;
        }
        block.bytes.clear();
        block.fields.clear();
        block.tags = Tag::NONE;
        block.target = 0..0;
        // Fails only while the thread exits, and then the block is simply freed.
        let _ = POOL.try_with(|pool| {
            let mut pool = pool.borrow_mut();
            if pool.len() < MAX_BLOCKS {
                pool.push(block);
            }
        });
    }

    #[test]
    fn the_pool_limits_the_count_and_size_of_blocks() {
        use super::Storage;

        let get_pool_size = || POOL.with_borrow(Vec::len);
        drop(Storage::of_target(&[b'/'; MAX_BYTES + 1]));
        assert_eq!(get_pool_size(), 0);
        drop(alloc::vec![Storage::of_target(b"/"); MAX_BLOCKS + 1]);
        assert_eq!(get_pool_size(), MAX_BLOCKS);
        let reused = take();
        assert!(reused.bytes.is_empty() && reused.bytes.capacity() > 0);
    }
}

#[cfg(not(feature = "std"))]
mod pool {
    pub(super) use core::mem::drop as release;

    pub(super) fn take() -> super::Box<super::Block> {
        super::Box::default()
    }
}

#[cfg(test)]
mod tests {
    use crate::Headers;

    #[test]
    fn repeatedly_replacing_a_header_uses_bounded_memory() {
        let mut headers = Headers::new();
        for iteration in 0..2000 {
            let value = std::format!("{iteration}");
            headers
                .insert(["a", "b", "c"][iteration % 3], &value)
                .unwrap();
            assert!(headers.0.get().unwrap().bytes.len() < 2048);
        }
        assert_eq!(
            std::format!("{headers:?}"),
            r#"{"c": "1997", "a": "1998", "b": "1999"}"#
        );
    }
}
