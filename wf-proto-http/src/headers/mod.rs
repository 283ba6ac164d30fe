//! Owned headers. Names are tokens and values hold no line break, whatever a caller passes.

mod block;
mod view;

use alloc::vec::Vec;
use core::fmt;

pub(crate) use block::{Block, Field, Storage, Tag};
pub use view::HeadersView;

use crate::{HttpError, syntax};

/// Headers in order, duplicates kept. Names match in any letter case, and values are trimmed.
///
/// This is one pointer wide and allocates nothing while empty. `Debug` hides the values of
/// Authorization, Proxy-Authorization, Cookie and Set-Cookie.
#[derive(Clone, Default)]
pub struct Headers(pub(crate) Storage);

impl Headers {
    /// No headers.
    #[inline]
    pub const fn new() -> Self {
        Self(Storage::EMPTY)
    }

    #[inline]
    pub(crate) fn view(&self) -> HeadersView<'_> {
        HeadersView::new(self.0.get(), &[])
    }

    /// The first value of `name`, if there is one and it is UTF-8.
    #[inline]
    pub fn get(&self, name: &str) -> Option<&str> {
        self.view().get(name)
    }

    /// The first value of `name`.
    #[inline]
    pub fn get_bytes(&self, name: &str) -> Option<&[u8]> {
        self.view().get_bytes(name)
    }

    /// Every value of `name`, one for each line.
    #[inline]
    pub fn get_all(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        self.view().get_all(name)
    }

    /// Whether there is a `name` line.
    #[inline]
    pub fn contains(&self, name: &str) -> bool {
        self.get_bytes(name).is_some()
    }

    /// Whether any comma-separated item of any `name` line is `token`, in any letter case.
    #[inline]
    pub fn has_token(&self, name: &str, token: &str) -> bool {
        !self.is_empty() && self.view().has_token(name, token)
    }

    /// Every name, in its original letter case, with its value.
    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &[u8])> {
        self.view().iter()
    }

    /// The number of lines.
    #[inline]
    pub fn len(&self) -> usize {
        self.view().fields.len()
    }

    /// Whether there are no lines.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Adds a line at the end.
    ///
    /// Fails, changing nothing, if `name` is not a token or `value` has a control byte other
    /// than tab.
    pub fn append(&mut self, name: &str, value: impl AsRef<[u8]>) -> Result<(), HttpError> {
        self.validate_field(name, value.as_ref())?;
        self.push(name, value.as_ref());
        Ok(())
    }

    /// Removes every `name` line and adds one at the end. Fails as [`append`](Self::append) does.
    pub fn insert(&mut self, name: &str, value: impl AsRef<[u8]>) -> Result<(), HttpError> {
        self.validate_field(name, value.as_ref())?;
        self.remove(name);
        self.push(name, value.as_ref());
        Ok(())
    }

    /// Removes every `name` line, and returns whether there was one.
    pub fn remove(&mut self, name: &str) -> bool {
        let was_present = self.contains(name);
        if was_present {
            self.0
                .acquire()
                .retain(|field, bytes| !field.name(bytes).eq_ignore_ascii_case(name.as_bytes()));
        }
        was_present
    }

    /// Removes what a proxy must not forward: Connection and the headers it names, Keep-Alive,
    /// Proxy-Authenticate, Proxy-Authorization, Proxy-Connection, TE, Transfer-Encoding and
    /// Upgrade.
    ///
    /// A peer's Connection header cannot remove Host, or a line added after the head was received.
    pub fn remove_hop_by_hop(&mut self) {
        let view = self.view();
        if !view.tags.intersects(Tag::HOP_BY_HOP) {
            return;
        }
        // `keep-alive` is removed by its tag, so it is not listed. The list is sorted so that the
        // cost is not quadratic in the numbers of names and lines.
        let untagged_names = view
            .items(Tag::CONNECTION)
            .filter(|name| !Tag::from_name(name).intersects(Tag::HOP_BY_HOP));
        let mut listed_names: Vec<Vec<u8>> =
            untagged_names.map(<[u8]>::to_ascii_lowercase).collect();
        listed_names.sort_unstable();
        let mut connection_fields = view.tagged(Tag::CONNECTION);
        let protected_tags = if connection_fields.all(|field| field.tag.intersects(Tag::ADDED)) {
            Tag::HOST
        } else {
            Tag::HOST.and(Tag::ADDED)
        };
        drop(connection_fields);
        self.0.acquire().retain(|field, bytes| {
            let name = || field.name(bytes).iter().map(u8::to_ascii_lowercase);
            let search_result =
                listed_names.binary_search_by(|other| other.iter().copied().cmp(name()));
            !field.tag.intersects(Tag::HOP_BY_HOP)
                && (search_result.is_err() || field.tag.intersects(protected_tags))
        });
    }

    fn validate_field(&self, name: &str, value: &[u8]) -> Result<(), HttpError> {
        let length = self.view().bytes.len() + name.len() + value.len() + 4;
        if !syntax::is_token(name.as_bytes()) {
            Err(HttpError::InvalidHeaderName)
        } else if !syntax::is_value(value) {
            Err(HttpError::InvalidHeaderValue)
        } else if u32::try_from(length).is_err() {
            Err(HttpError::HeadTooLarge { limit: u32::MAX })
        } else {
            Ok(())
        }
    }

    fn push(&mut self, name: &str, value: &[u8]) {
        let block = self.0.acquire();
        let start = block.bytes.len();
        block.bytes.reserve(name.len() + value.len() + 4);
        for part in [name.as_bytes(), b": ", value, b"\r\n"] {
            block.bytes.extend_from_slice(part);
        }
        block.index(name.as_bytes(), start, block.bytes.len() - 2);
        if let Some(field) = block.fields.last_mut() {
            field.tag = field.tag.and(Tag::ADDED);
        }
    }
}

/// Equal headers have the same lines in the same order, whatever the case of their names.
impl PartialEq for Headers {
    fn eq(&self, other: &Self) -> bool {
        let mut pairs = self.iter().zip(other.iter());
        self.len() == other.len() && pairs.all(|(a, b)| a.0.eq_ignore_ascii_case(b.0) && a.1 == b.1)
    }
}

impl Eq for Headers {}

impl fmt::Debug for Headers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view().fmt(f)
    }
}
