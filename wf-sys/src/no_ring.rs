//! Stub for targets without io_uring, or without bindings for it.
//!
//! `Ring::new` always fails, so callers use the same fallback as when the kernel rejects a ring.

use core::convert::Infallible;

use crate::{AsFd, BorrowedFd, Errno, FileOp, Result};

/// Whether this target supports [`Ring`].
pub const HAS_RING: bool = false;

/// Runs [`FileOp`]s on io_uring, which is not available on this target.
#[derive(Debug)]
pub struct Ring<T>(Infallible, T);

#[expect(
    missing_docs,
    reason = "the type is uninhabited, so the methods cannot be called"
)]
impl<T> Ring<T> {
    /// Fails with `NOSYS`.
    pub fn new(_capacity: u32) -> Result<Self> {
        Err(Errno::NOSYS)
    }

    pub fn is_empty(&self) -> bool {
        match self.0 {}
    }

    pub fn push(&mut self, _op: FileOp, _tag: T) -> core::result::Result<(), (T, Errno)> {
        match self.0 {}
    }

    pub fn has_unsubmitted(&mut self) -> bool {
        match self.0 {}
    }

    pub fn submit(&mut self) -> Result<()> {
        match self.0 {}
    }

    pub fn pop(&mut self) -> Option<(T, Result<FileOp>)> {
        match self.0 {}
    }
}

impl<T> AsFd for Ring<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self.0 {}
    }
}
