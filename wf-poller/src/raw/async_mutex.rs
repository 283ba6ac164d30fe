//! A FIFO mutex that can be held across an await.

use crate::raw::{WaitCondition, WaitList};

/// Serializes tasks in the order of their first poll of [`lock`](Self::lock). It protects no data.
#[derive(Debug, Default)]
pub struct AsyncMutex(WaitList<LockState>);

#[derive(Default)]
struct LockState {
    is_locked: bool,
}

impl WaitCondition for LockState {
    type Permit = ();

    fn try_acquire(&mut self) -> Option<()> {
        (!std::mem::replace(&mut self.is_locked, true)).then_some(())
    }

    fn reclaim(&mut self, (): ()) {
        self.is_locked = false;
    }
}

impl AsyncMutex {
    /// Waits for the lock. Dropping the future removes it from the queue.
    pub async fn lock(&self) -> AsyncMutexGuard<'_> {
        self.0.wait().await;
        AsyncMutexGuard(self)
    }
}

/// Unlocks an [`AsyncMutex`] when dropped.
#[derive(Debug)]
#[must_use = "dropping the guard unlocks the mutex"]
pub struct AsyncMutexGuard<'a>(&'a AsyncMutex);

impl Drop for AsyncMutexGuard<'_> {
    fn drop(&mut self) {
        self.0.0.update(|state, _| state.is_locked = false);
    }
}
