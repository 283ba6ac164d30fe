//! Reading headers, whether their bytes are owned or still in a read buffer.

use core::fmt;

use super::{Block, Field, Tag};
use crate::syntax;

const SECRET_HEADERS: [&str; 4] = [
    "authorization",
    "proxy-authorization",
    "cookie",
    "set-cookie",
];

/// Borrowed headers, in order. Names match in any letter case, and values are trimmed.
#[derive(Clone, Copy, Default)]
pub struct HeadersView<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) fields: &'a [Field],
    pub(crate) tags: Tag,
}

impl<'a> HeadersView<'a> {
    /// The fields of `block`, over its own bytes or else the `input` it was decoded from.
    #[inline]
    pub(crate) fn new(block: Option<&'a Block>, input: &'a [u8]) -> Self {
        block.map_or_else(Self::default, |block| Self {
            bytes: if block.bytes.is_empty() {
                input
            } else {
                &block.bytes
            },
            fields: &block.fields,
            tags: block.tags,
        })
    }

    /// The first value of `name`, if there is one and it is UTF-8.
    #[inline]
    pub fn get(self, name: &str) -> Option<&'a str> {
        str::from_utf8(self.get_bytes(name)?).ok()
    }

    /// The first value of `name`.
    #[inline]
    pub fn get_bytes(self, name: &str) -> Option<&'a [u8]> {
        self.get_all(name).next()
    }

    /// Every value of `name`, one for each line.
    #[inline]
    pub fn get_all(self, name: &str) -> impl Iterator<Item = &'a [u8]> {
        let has_name =
            move |field: &&Field| field.name(self.bytes).eq_ignore_ascii_case(name.as_bytes());
        self.fields
            .iter()
            .filter(has_name)
            .map(move |field| field.value(self.bytes))
    }

    /// Whether any comma-separated item of any `name` line is `token`, in any letter case.
    #[inline]
    pub fn has_token(self, name: &str, token: &str) -> bool {
        self.get_all(name)
            .flat_map(syntax::items)
            .any(|item| item.eq_ignore_ascii_case(token.as_bytes()))
    }

    /// Every name, in its original letter case, with its value.
    #[inline]
    pub fn iter(self) -> impl ExactSizeIterator<Item = (&'a str, &'a [u8])> {
        self.fields.iter().map(move |field| {
            (
                syntax::to_str(field.name(self.bytes)),
                field.value(self.bytes),
            )
        })
    }

    #[inline]
    pub(crate) fn tagged(self, tag: Tag) -> impl Iterator<Item = &'a Field> {
        let fields = if self.tags.intersects(tag) {
            self.fields
        } else {
            &[]
        };
        fields.iter().filter(move |field| field.tag.intersects(tag))
    }

    /// The comma-separated items of every line with `tag`, empty ones included.
    #[inline]
    pub(crate) fn items(self, tag: Tag) -> impl Iterator<Item = &'a [u8]> {
        self.tagged(tag)
            .flat_map(move |field| syntax::items(field.value(self.bytes)))
    }
}

impl fmt::Debug for HeadersView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut map = f.debug_map();
        for (name, value) in self.iter() {
            if SECRET_HEADERS
                .iter()
                .any(|secret| name.eq_ignore_ascii_case(secret))
            {
                map.entry(&name, &format_args!("<hidden>"));
            } else {
                map.entry(&name, &format_args!("\"{}\"", value.escape_ascii()));
            }
        }
        map.finish()
    }
}
