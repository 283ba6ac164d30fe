//! Low-level building blocks for the other wf crates. Applications do not need them, and they can
//! change in any release.

mod async_mutex;
pub mod oneshot;
pub mod queue_time;
mod race;
mod request_label;
mod signal;
pub mod sync;
mod wake_set;

pub use async_mutex::{AsyncMutex, AsyncMutexGuard};
pub use race::{Either, run_until_cancelled, run_until_deadline, select, timeout_at};
pub use request_label::{Labeled, RequestLabel};
pub use signal::OnceSignal;
pub use wake_set::WakeSet;

pub use crate::async_fd::AsyncFd;
pub use crate::backoff::Backoff;
pub use crate::blocking::{check_may_block, forbid_blocking};
pub use crate::error::{catch_and_log_panic, catch_panic};
pub use crate::extension::Extension;
pub use crate::latch::{Latch, LatchState};
pub use crate::shutdown_guard::ShutdownGuard;
pub use crate::sleep::DeadlineTimer;
pub use crate::spawn::{defer_current_task, spawn_local, wake_at_tick_end};
pub use crate::wait_list::{Wait, WaitCondition, WaitList};
pub use crate::waker::wake_all;
pub use wf_sys::{Latency, Ready};
