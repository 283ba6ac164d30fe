//! The id of a poller thread, and the process-wide table of poller inboxes.
//!
//! An id is a slot index in that table plus a generation. A slot is reused after its poller exits;
//! the generation prevents jobs for the old poller from reaching the new one.

use std::pin::Pin;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use wf_sys::Selector;

use crate::inbox::{Inbox, Job};
use crate::join::JoinableTask;
use crate::raw::ShutdownGuard;
use crate::raw::sync::Mutex;
use crate::shutdown_guard::ShutdownGuards;
use crate::{JoinHandle, Result, RuntimeError, local, observe, spawn};

pub(crate) const SLOT_BITS: u32 = 12;
pub(crate) const SLOTS: usize = 1 << SLOT_BITS;

/// Aligned so that two pollers' inboxes never share a cache line.
#[repr(align(128))]
struct Slot {
    inbox: Inbox<Arc<Selector>>,
    /// The shutdown guards of the runtime that owns this slot.
    shutdown_guards: Mutex<Weak<ShutdownGuards>>,
}

static SLOT_TABLE: [OnceLock<Box<Slot>>; SLOTS] = [const { OnceLock::new() }; SLOTS];

/// Identifies a poller thread. Any thread can use it to submit tasks and jobs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Poller(u32);

impl Poller {
    /// A placeholder for loom models, which run no poller thread.
    #[cfg(all(test, wf_loom))]
    pub(crate) const UNREGISTERED: Self = Self(0);

    /// Returns the calling thread's poller, or `None` on other threads.
    #[inline]
    pub fn current() -> Option<Self> {
        local::with(|local| local.poller)
    }

    /// Spawns `future` on this poller, with the caller's deadline.
    pub fn spawn<F>(self, future: F) -> JoinHandle<F::Output>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let (task, handle) = JoinableTask::new(future, self);
        if observe::is_enabled() {
            self.start_instrumented_task(Box::pin(task));
        } else {
            self.start_task(task);
        }
        handle
    }

    #[inline]
    fn start_task(self, task: impl Future<Output = ()> + Send + 'static) {
        if Self::current() == Some(self) {
            spawn::spawn_local(task);
        } else {
            self.post(|| spawn::spawn_local(task));
        }
    }

    #[cold]
    fn start_instrumented_task(self, task: Pin<Box<dyn Future<Output = ()> + Send>>) {
        self.start_task(observe::propagate_context(task));
    }

    /// Runs `job` on this poller in its next tick, in FIFO order. The job can call
    /// [`spawn_local`](crate::raw::spawn_local). If the poller has shut down, the job is dropped.
    pub fn post(self, job: impl FnOnce() + Send + 'static) {
        self.send_job(Box::new(job), true);
    }

    /// Like `post`, but does not wake the poller. For cleanup that can be deferred.
    pub(crate) fn post_without_wakeup(self, job: impl FnOnce() + Send + 'static) {
        self.send_job(Box::new(job), false);
    }

    fn send_job(self, job: Job, urgent: bool) {
        if let Ok(notifier) = self.inbox().post(self.0, job, urgent) {
            notify_poller(notifier);
        }
    }

    pub(crate) fn register(
        notifier: &Arc<Selector>,
        shutdown_guards: &Arc<ShutdownGuards>,
    ) -> Result<Self> {
        static GENERATION: AtomicU32 = AtomicU32::new(0);
        let generation = GENERATION.fetch_add(1, Ordering::Relaxed) << SLOT_BITS;
        (0..SLOTS as u32)
            .map(|slot| Self(generation | slot))
            .find(|poller| poller.inbox().claim(poller.0, notifier))
            .inspect(|poller| {
                *get_slot(poller.slot()).shutdown_guards.lock() = Arc::downgrade(shutdown_guards)
            })
            .ok_or_else(|| RuntimeError::TooManyPollers { limit: SLOTS }.into())
    }

    /// Returns a guard that delays the shutdown of this poller's runtime, if that still exists.
    pub(crate) fn acquire_shutdown_guard(self) -> Option<ShutdownGuard> {
        let shutdown_guards = get_slot(self.slot()).shutdown_guards.lock().upgrade()?;
        Some(ShutdownGuard::new(&shutdown_guards))
    }

    #[inline]
    pub(crate) fn slot(self) -> usize {
        self.0 as usize % SLOTS
    }

    pub(crate) fn inbox(self) -> &'static Inbox<Arc<Selector>> {
        &get_slot(self.slot()).inbox
    }
}

fn get_slot(index: usize) -> &'static Slot {
    SLOT_TABLE[index].get_or_init(|| {
        Box::new(Slot {
            inbox: Inbox::new(),
            shutdown_guards: Mutex::default(),
        })
    })
}

/// Wakes `tasks` on the poller in `slot`, from another thread.
pub(crate) fn wake_remote(slot: usize, tasks: impl IntoIterator<Item = u32>) {
    notify_poller(get_slot(slot).inbox.wake(tasks));
}

fn notify_poller(notifier: Option<Arc<Selector>>) {
    if let Some(Err(errno)) = notifier.map(|notifier| notifier.notify()) {
        tracing::error!(%errno, "could not wake a poller");
    }
}
