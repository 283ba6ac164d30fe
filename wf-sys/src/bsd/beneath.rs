//! These systems have no `openat2`, so the caller resolves each path component by component.
//! FreeBSD's `O_RESOLVE_BENEATH` is not used, because older kernels ignore unknown `open` flags.

use crate::{OwnedFd, Result};

#[derive(Debug)]
pub(crate) struct Resolver;

impl Resolver {
    pub(crate) fn new(_root: &OwnedFd) -> Result<Self> {
        Ok(Self)
    }

    pub(crate) fn open(&self, _root: &OwnedFd, _path: &str) -> Option<Result<OwnedFd>> {
        None
    }

    pub(crate) fn open_cached(&self, _root: &OwnedFd, _path: &str) -> Option<Result<OwnedFd>> {
        None
    }
}
