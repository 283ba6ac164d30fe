//! Detection of a seccomp filter.
//!
//! A filter may kill the process on a denied system call, and a process cannot query which calls
//! its filter allows. Under any filter, wf therefore skips these optional calls:
//!
//! - `cachestat`, which is not in systemd's `@system-service` set;
//! - `sched_setattr`, which is in the commonly denied `@resources` set;
//! - io_uring, which container runtimes and hardened units deny.
//!
//! Every other call that this crate makes is in `@system-service` and not in `@resources`.
//!
//! [`seccomp(2)`](https://man7.org/linux/man-pages/man2/seccomp.2.html)

use core::sync::atomic::{AtomicI32, Ordering::Relaxed};

use crate::{Errno, check_libc_result};

const UNKNOWN_MODE: i32 = -1;
/// The cached result of `PR_GET_SECCOMP`. A service manager installs its filter before `exec`.
static SECCOMP_MODE: AtomicI32 = AtomicI32::new(UNKNOWN_MODE);

pub(super) fn is_filter_active() -> bool {
    if SECCOMP_MODE.load(Relaxed) == UNKNOWN_MODE {
        // SAFETY: the call takes no pointer.
        let mode = match check_libc_result(unsafe { libc::prctl(libc::PR_GET_SECCOMP) } as isize) {
            Ok(mode) => mode as i32,
            // The kernel was built without seccomp.
            Err(Errno::INVAL) => libc::SECCOMP_MODE_DISABLED as i32,
            // A filter denied `prctl` itself.
            Err(_) => libc::SECCOMP_MODE_FILTER as i32,
        };
        SECCOMP_MODE.store(mode, Relaxed);
    }
    SECCOMP_MODE.load(Relaxed) != libc::SECCOMP_MODE_DISABLED as i32
}
