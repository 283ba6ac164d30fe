//! The locks and atomics of cross-thread code, which loom replaces under
//! `--cfg wf_loom`.

#[cfg(wf_loom)]
use loom::sync as imp;
#[cfg(not(wf_loom))]
use std::sync as imp;

#[cfg(wf_loom)]
pub(crate) use loom::thread;
#[cfg(not(wf_loom))]
pub(crate) use std::thread;

pub use imp::{MutexGuard, atomic};

/// A mutex without poisoning, so that a panic affects only the task that raised it.
#[derive(Debug, Default)]
pub struct Mutex<T>(imp::Mutex<T>);

impl<T> Mutex<T> {
    /// Creates an unlocked mutex.
    pub fn new(value: T) -> Self {
        Self(imp::Mutex::new(value))
    }

    /// Returns the value without locking, since the borrow is exclusive.
    #[inline]
    pub fn get_mut(&mut self) -> &mut T {
        let result = self.0.get_mut();
        result.unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    /// Blocks until the lock is acquired.
    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        let result = self.0.lock();
        result.unwrap_or_else(std::sync::PoisonError::into_inner)
    }
}

/// Stores `waker` in `slot`, cloning it only if the stored waker wakes a different task.
#[inline]
pub fn set_waker(slot: &mut Option<std::task::Waker>, waker: &std::task::Waker) {
    match slot {
        Some(old) => old.clone_from(waker),
        None => *slot = Some(waker.clone()),
    }
}

/// Wakes `waker`, if there is one. Call it after releasing any lock.
#[inline]
pub fn wake(waker: Option<std::task::Waker>) {
    if let Some(waker) = waker {
        waker.wake();
    }
}
