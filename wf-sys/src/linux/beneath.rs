//! Path resolution that the kernel confines to a root directory.
//!
//! `RESOLVE_BENEATH` in [`openat2(2)`](https://man7.org/linux/man-pages/man2/openat2.2.html)

use core::sync::atomic::{AtomicBool, Ordering};

use rustix::fs::{self, Mode, ResolveFlags};

use crate::open_flags::{DIRECTORY_FLAGS, READ_FLAGS};
use crate::{AsFd, Errno, OwnedFd, Result};

const BENEATH: ResolveFlags = ResolveFlags::BENEATH.union(ResolveFlags::NO_MAGICLINKS);
/// The magic numbers of ext4, XFS, Btrfs, F2FS and tmpfs, from `linux/magic.h`. On these, `open`
/// and `stat` of a cached directory entry perform no device or network I/O.
const LOCAL_FILE_SYSTEMS: [u32; 5] = [0xef53, 0x5846_5342, 0x9123_683e, 0xf2f5_2010, 0x0102_1994];

pub(super) fn is_local(file: impl AsFd) -> Result<bool> {
    Ok(LOCAL_FILE_SYSTEMS.contains(&(fs::fstatfs(file)?.f_type as u32)))
}

/// The `openat2` features available under one root. A method returns `None` if the caller must
/// resolve the path itself.
#[derive(Debug)]
pub(crate) struct Resolver {
    has_openat2: bool,
    has_cached_lookup: AtomicBool,
}

impl Resolver {
    pub(crate) fn new(root: &OwnedFd) -> Result<Self> {
        // Old kernels return `ENOSYS`, and old seccomp profiles `EPERM`.
        let has_openat2 = fs::openat2(root, ".", DIRECTORY_FLAGS, Mode::empty(), BENEATH).is_ok();
        let local = is_local(root)?;
        Ok(Self {
            has_openat2,
            has_cached_lookup: AtomicBool::new(has_openat2 && local),
        })
    }

    pub(crate) fn open(&self, root: &OwnedFd, path: &str) -> Option<Result<OwnedFd>> {
        let open = || fs::openat2(root, path, READ_FLAGS, Mode::empty(), BENEATH);
        // `openat2` returns `EAGAIN` if a `..` component races with a rename.
        let opened = self.has_openat2.then(open);
        opened.filter(|opened| !matches!(opened, Err(Errno::AGAIN)))
    }

    pub(crate) fn open_cached(&self, root: &OwnedFd, path: &str) -> Option<Result<OwnedFd>> {
        if !self.has_cached_lookup.load(Ordering::Relaxed) {
            return None;
        }
        let resolve_flags = BENEATH | ResolveFlags::CACHED | ResolveFlags::NO_XDEV;
        match fs::openat2(root, path, READ_FLAGS, Mode::empty(), resolve_flags) {
            result @ (Ok(_) | Err(Errno::NOENT | Errno::NOTDIR)) => Some(result),
            Err(errno) => {
                // `RESOLVE_CACHED` requires Linux 5.12; older kernels return `EINVAL`.
                self.has_cached_lookup
                    .fetch_and(errno != Errno::INVAL, Ordering::Relaxed);
                None
            }
        }
    }
}
