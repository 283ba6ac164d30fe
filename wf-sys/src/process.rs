//! The monotonic clock, process resource limits and thread scheduling hints.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::{Errno, Latency, Result, os};

/// `OPEN_MAX` on macOS, which `setrlimit(2)` there prescribes instead of `RLIM_INFINITY`.
const MACOS_OPEN_MAX: u64 = 10_240;

/// Returns the monotonic time in nanoseconds, on the clock that
/// [`Selector::set_timer`](crate::Selector::set_timer) uses.
///
/// [`clock_gettime(2)`](https://man7.org/linux/man-pages/man2/clock_gettime.2.html)
#[inline]
pub fn monotonic_nanos() -> u64 {
    os::queue::read_clock_nanos()
}

/// Raises the soft `RLIMIT_NOFILE`, often 1,024, to the hard limit.
///
/// On Linux it calls `prlimit64`, which is in systemd's `@default` set, so it is safe under a
/// seccomp filter that denies `@resources`.
///
/// [`setrlimit(2)`](https://man7.org/linux/man-pages/man2/setrlimit.2.html)
pub fn raise_descriptor_limit() -> Result<()> {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let set_soft_limit = |current| setrlimit(Resource::Nofile, Rlimit { current, maximum });
    match set_soft_limit(maximum) {
        Err(Errno::INVAL) if current.is_some_and(|limit| limit < MACOS_OPEN_MAX) => {
            set_soft_limit(Some(MACOS_OPEN_MAX))
        }
        result => result,
    }
}

/// Raises glibc's dynamic trim threshold to 16 MiB per arena, by freeing one 8 MiB block. At the
/// initial 128 KiB, each burst of large buffers is returned to the kernel and page-faulted in
/// again. It has no effect with another allocator, or with explicitly configured thresholds.
///
/// The dynamic threshold in [`mallopt(3)`](https://man7.org/linux/man-pages/man3/mallopt.3.html)
pub fn raise_malloc_trim_threshold() {
    if cfg!(target_env = "gnu") {
        // SAFETY: the call takes no pointer.
        let block = core::hint::black_box(unsafe { libc::malloc(8 << 20) });
        // SAFETY: `block` is null, or was returned by `malloc` and is not aliased.
        unsafe { libc::free(block) };
    }
}

/// Requests a time slice for the calling thread that matches `latency`.
///
/// It needs no privilege and does not change the thread's CPU share. Spawned threads inherit the
/// time slice only if the nice value is negative. It has no effect under a policy other than
/// `SCHED_OTHER`, under a seccomp filter, or before Linux 6.12.
pub fn set_thread_latency(latency: Latency) -> Result<()> {
    os::set_thread_latency(latency)
}
