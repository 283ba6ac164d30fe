//! Stub: macOS and FreeBSD have no `RWF_NOWAIT`, so every read runs on a file thread.

use crate::{AsFd, FileOp};

/// Returns whether [`read_cached`] applies to `file`. It is always false on this system.
pub fn uses_page_cache(_file: impl AsFd) -> bool {
    false
}

/// Returns whether a byte range of `file` is known to be in the page cache. It is always false on
/// this system.
pub fn is_cached(_file: impl AsFd, _offset: u64, _len: usize) -> bool {
    false
}

/// Reads without blocking. On this system it reads nothing and returns false.
pub fn read_cached(_op: &mut FileOp) -> bool {
    false
}
