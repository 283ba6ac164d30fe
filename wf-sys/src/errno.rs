//! Conversion of libc return values to `Result`.

#[cfg(target_os = "linux")]
use libc::__errno_location as errno_location;
#[cfg(not(target_os = "linux"))]
use libc::__error as errno_location;
use rustix::io::{Errno, Result};

/// Converts the return value of a libc call that returns -1 and sets `errno` on failure.
pub(crate) fn check_libc_result(result: isize) -> Result<usize> {
    usize::try_from(result).map_err(|_| {
        // SAFETY: the call only returns the address of this thread's `errno`.
        let errno = unsafe { errno_location() };
        // SAFETY: `errno` is valid for the lifetime of the thread.
        Errno::from_raw_os_error(unsafe { *errno })
    })
}
