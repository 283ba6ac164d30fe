//! Non-blocking reads from the page cache.

use std::sync::LazyLock;

use rustix::fd::AsRawFd;
use rustix::fs::{OFlags, fcntl_getfl};

use crate::file::{get_raw_fd, to_file_offset};
use crate::{AsFd, FileOp, check_libc_result};

/// On Linux 5.9 and 5.10, a read with `RWF_NOWAIT` can return a spurious EOF.
static HAS_SPURIOUS_EOF: LazyLock<bool> = LazyLock::new(|| {
    let system = rustix::system::uname();
    let release = system.release().to_bytes();
    release.starts_with(b"5.9.") || release.starts_with(b"5.10.")
});

/// Returns whether [`read_cached`] applies to `file`. With `O_DIRECT`, a read would block
/// on the device.
pub fn uses_page_cache(file: impl AsFd) -> bool {
    fcntl_getfl(file).is_ok_and(|flags| !flags.contains(OFlags::DIRECT))
}

/// Returns whether `len` bytes of `file` from `offset` are all in the page cache. Returns false if
/// `cachestat` is unavailable: before Linux 6.5, under a seccomp filter, or for a file that the
/// process neither owns nor may write.
///
/// [`cachestat(2)`](https://man7.org/linux/man-pages/man2/cachestat.2.html)
pub fn is_cached(file: impl AsFd, offset: u64, len: usize) -> bool {
    /// The system call number on every architecture except MIPS and Alpha. libc defines it only for
    /// some.
    const SYS_CACHESTAT: libc::c_long = 451;
    if super::seccomp::is_filter_active() {
        return false;
    }
    // SAFETY: the call takes no pointer.
    let page_size = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64;
    let (range, mut counts) = ([offset, len as u64], [0_u64; 5]);
    let file = file.as_fd().as_raw_fd();
    // SAFETY: the arrays have the layouts of `cachestat_range` and `cachestat`.
    let result =
        unsafe { libc::syscall(SYS_CACHESTAT, file, range.as_ptr(), counts.as_mut_ptr(), 0) };
    result == 0
        && counts[0] >= offset.saturating_add(len as u64).div_ceil(page_size) - offset / page_size
}

/// Reads as much as the page cache holds, and returns whether the read is complete. On an error
/// it returns false, and the blocking read reports the error.
///
/// [`preadv2(2)`](https://man7.org/linux/man-pages/man2/readv.2.html), `RWF_NOWAIT`
pub fn read_cached(op: &mut FileOp) -> bool {
    loop {
        let vectors = op.build_iovecs();
        let FileOp::Read { file, offset, .. } = op else {
            return false;
        };
        let Ok(offset) = to_file_offset(*offset) else {
            return false;
        };
        let (start, count) = (vectors.as_ptr(), vectors.len() as libc::c_int);
        // SAFETY: `vectors` covers spare capacity of buffers that `op` owns.
        let byte_count =
            unsafe { libc::preadv2(get_raw_fd(file), start, count, offset, libc::RWF_NOWAIT) };
        let Ok(byte_count) = check_libc_result(byte_count) else {
            return false;
        };
        // SAFETY: the kernel has just filled `byte_count` bytes of `vectors`.
        if unsafe { op.advance(byte_count) } == Ok(true) {
            return byte_count > 0 || !*HAS_SPURIOUS_EOF;
        }
    }
}
