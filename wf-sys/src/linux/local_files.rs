//! Opening a file by path without blocking on device or network I/O.
//!
//! `fstatfs` can block, so file system types are recorded by threads that may block. An `O_PATH`
//! probe precedes each open, because opening a FIFO or a device has side effects.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags, StatxFlags};

use super::beneath::is_local;
use crate::open_flags::READ_FLAGS;

/// A prime, so that the partitions of several disks hash to different slots.
const SLOT_COUNT: usize = 31;

/// A cache of the file systems that can open a file without blocking.
#[derive(Debug, Default)]
pub struct LocalFiles {
    /// Each slot is `device << 1 | is_local`. Zero is an empty slot, because no device has that
    /// number.
    devices: [AtomicU64; SLOT_COUNT],
}

impl LocalFiles {
    /// Records the file system type of `file`. The first call for a device may block.
    ///
    /// [`fstatfs(2)`](https://man7.org/linux/man-pages/man2/statfs.2.html)
    pub fn record_file_system(&self, file: &File, metadata: &Metadata) {
        let (device, slot) = (metadata.dev(), self.get_slot(metadata.dev()));
        // Major number 0 denotes an anonymous device, whose number a later mount may reuse.
        if metadata.is_file() && fs::major(device) != 0 && slot.load(Relaxed) >> 1 != device {
            slot.store(device << 1 | u64::from(is_local(file) == Ok(true)), Relaxed);
        }
    }

    /// Opens `path` for reading and returns the file and its size. Returns `None` unless it is a
    /// regular file of at most `max_size` bytes on a local file system, with every path component
    /// in the dentry cache.
    ///
    /// `RESOLVE_CACHED` in [`openat2(2)`](https://man7.org/linux/man-pages/man2/openat2.2.html),
    /// `AT_STATX_DONT_SYNC` in [`statx(2)`](https://man7.org/linux/man-pages/man2/statx.2.html)
    pub fn open_cached(&self, path: &Path, max_size: u64) -> Option<(File, u64)> {
        let open = |flags| fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::CACHED).ok();
        let probe = open(OFlags::PATH | OFlags::CLOEXEC)?;
        let statx_flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
        let stat = fs::statx(probe, c"", statx_flags, StatxFlags::TYPE | StatxFlags::SIZE).ok()?;
        let device = fs::makedev(stat.stx_dev_major, stat.stx_dev_minor);
        let is_eligible = FileType::from_raw_mode(stat.stx_mode.into()).is_file()
            && stat.stx_size <= max_size
            && self.get_slot(device).load(Relaxed) == device << 1 | 1;
        Some((
            is_eligible.then(|| open(READ_FLAGS))??.into(),
            stat.stx_size,
        ))
    }

    fn get_slot(&self, device: u64) -> &AtomicU64 {
        &self.devices[device as usize % SLOT_COUNT]
    }
}
