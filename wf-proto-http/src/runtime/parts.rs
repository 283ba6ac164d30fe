//! The storage of a request, which a session reuses for successive requests.
//!
//! A request is boxed, because it is moved many times before it reaches a handler. If the handler
//! drops it immediately, the session reclaims the box, so the next request of the same read needs
//! no allocation and no atomic reference count update.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::sync::OnceLock;

use wf_comm::Connection;

use super::Body;
use super::body::Storage;
use super::extensions::Extensions;
use crate::codec::RequestView;
use crate::{Headers, Method, RequestHead, Version};

#[derive(Debug)]
pub(super) struct Parts {
    pub(super) head: RequestHead,
    pub(super) body: Body,
    pub(super) connection: Connection,
    pub(super) extensions: Option<Box<Extensions>>,
    /// Set on demand if the path of `head` is not already normalized.
    pub(super) normalized_path: OnceLock<String>,
}

impl Parts {
    fn empty(connection: &Connection) -> Box<Self> {
        Box::new(Self {
            head: RequestHead::received(Method::GET, Version::Http11, Headers::new()),
            body: Body::empty(),
            connection: connection.clone(),
            extensions: None,
            normalized_path: OnceLock::new(),
        })
    }
}

thread_local! {
    /// Whether a session has just created a request, and will call `reclaim` next.
    static IS_RECLAIM_PENDING: Cell<bool> = const { Cell::new(false) };
    static RECYCLED: Cell<Option<Box<Parts>>> = const { Cell::new(None) };
}

/// A box of [`Parts`] that its session can reclaim after it is dropped.
#[derive(Debug)]
pub(super) struct PooledParts(Option<Box<Parts>>);

impl PooledParts {
    /// Stores `head` with an empty body, reusing `spare` if that belongs to `connection`.
    #[inline(always)]
    pub(super) fn new(
        spare: Option<Box<Parts>>,
        head: &mut RequestView<'_>,
        connection: &Connection,
    ) -> Self {
        let spare = spare.filter(|parts| parts.connection == *connection);
        let mut parts = spare.unwrap_or_else(|| Parts::empty(connection));
        head.move_to(&mut parts.head);
        IS_RECLAIM_PENDING.set(true);
        Self(Some(parts))
    }

    /// Parts that belong to no session.
    pub(super) fn detached(head: RequestHead) -> Self {
        let mut parts = Parts::empty(&Connection::detached());
        parts.head = head;
        Self(Some(parts))
    }

    /// Returns the parts that were dropped since the last call of `new`, if any.
    #[inline(always)]
    pub(super) fn reclaim() -> Option<Box<Parts>> {
        IS_RECLAIM_PENDING.replace(false).then(|| RECYCLED.take())?
    }

    pub(super) fn into_parts(mut self) -> Parts {
        *self
            .0
            .take()
            .expect("the box is taken only by `into_parts` and `drop`")
    }
}

impl Drop for PooledParts {
    #[inline(always)]
    fn drop(&mut self) {
        if IS_RECLAIM_PENDING.get()
            && let Some(mut parts) = self.0.take()
        {
            if !matches!(parts.body.0, Storage::Static([])) {
                parts.body = Body::empty();
            }
            if let Some(extensions) = parts.extensions.take() {
                extensions.recycle();
            }
            parts.normalized_path.take();
            RECYCLED.set(Some(parts));
        }
    }
}

impl Deref for PooledParts {
    type Target = Parts;

    #[inline]
    fn deref(&self) -> &Parts {
        self.0
            .as_deref()
            .expect("the box is taken only by `into_parts` and `drop`")
    }
}

impl DerefMut for PooledParts {
    #[inline]
    fn deref_mut(&mut self) -> &mut Parts {
        self.0
            .as_deref_mut()
            .expect("the box is taken only by `into_parts` and `drop`")
    }
}
