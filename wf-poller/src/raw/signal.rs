//! A one-time signal.

use crate::raw::Latch;
use crate::raw::sync::atomic::{AtomicBool, Ordering};

/// A signal that is set at most once, and that any number of tasks can await. Unlike a [`Latch`],
/// it can be tested without a lock.
#[derive(Debug, Default)]
pub struct OnceSignal {
    is_set: AtomicBool,
    waiters: Latch,
}

impl OnceSignal {
    /// Sets the signal and wakes all waiters.
    pub fn set(&self) {
        // Release pairs with the Acquire in `is_set`.
        if !self.is_set.swap(true, Ordering::Release) {
            self.waiters.set(());
        }
    }

    /// Returns whether the signal is set.
    #[inline]
    pub fn is_set(&self) -> bool {
        self.is_set.load(Ordering::Acquire)
    }

    /// Completes once the signal is set.
    pub async fn wait(&self) {
        self.waiters.wait().await;
    }
}
