//! Scheduler hints through `sched_setattr`, which rustix does not wrap.

use crate::{Latency, Result, check_libc_result};

/// `struct sched_attr` at `SCHED_ATTR_SIZE_VER0`.
#[repr(C)]
#[derive(Default)]
struct SchedAttr {
    size: u32,
    policy: u32,
    flags: u64,
    nice: i32,
    priority: u32,
    runtime: u64,
    deadline: u64,
    period: u64,
}

const SIZE: u32 = size_of::<SchedAttr>() as u32;
const RESET_ON_FORK: u64 = 1;

/// [`sched_setattr(2)`](https://man7.org/linux/man-pages/man2/sched_setattr.2.html)
pub(crate) fn set_thread_latency(latency: Latency) -> Result<()> {
    if super::seccomp::is_filter_active() {
        return Ok(());
    }
    let mut attributes = SchedAttr::default();
    // SAFETY: the kernel writes at most `SIZE` bytes, the size of `attributes`.
    let result = unsafe { libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, SIZE, 0) };
    check_libc_result(result as isize)?;
    if attributes.policy != libc::SCHED_OTHER as u32 {
        return Ok(());
    }
    attributes.size = SIZE;
    // `RESET_ON_FORK` keeps spawned threads from inheriting the time slice, but it would also reset
    // their negative nice value to 0.
    if attributes.nice >= 0 {
        attributes.flags |= RESET_ON_FORK;
    }
    attributes.runtime = match latency {
        // The kernel's minimum time slice, in nanoseconds.
        Latency::Sensitive => 100_000,
        Latency::Tolerant => 5_000_000,
    };
    // SAFETY: the kernel reads `attributes.size` bytes, the size of `attributes`.
    let result = unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) };
    check_libc_result(result as isize)?;
    Ok(())
}
