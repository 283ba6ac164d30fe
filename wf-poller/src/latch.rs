//! A write-once value that any number of tasks can await.

use crate::raw::{WaitCondition, WaitList};

/// Returns to every waiter a clone of the first value passed to [`set`](Self::set).
pub type Latch<T = ()> = WaitList<LatchState<T>>;

/// The wait condition of a [`Latch`].
#[derive(Debug)]
pub struct LatchState<T = ()>(Option<T>);

impl<T> Default for LatchState<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T: Clone> WaitCondition for LatchState<T> {
    type Permit = T;

    fn try_acquire(&mut self) -> Option<T> {
        self.0.clone()
    }
}

impl<T: Clone> Latch<T> {
    /// Sets the value and wakes all waiters. Does nothing if the value is already set.
    pub fn set(&self, value: T) {
        self.update(|once, _| _ = once.0.get_or_insert(value));
    }

    /// Returns whether the value is set.
    pub fn is_set(&self) -> bool {
        self.update(|once, _| once.0.is_some())
    }
}
