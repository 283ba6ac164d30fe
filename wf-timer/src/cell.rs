//! The cell that resolves the race between firing and cancelling a timer.
//!
//! - At most one of `FIRED` and `CANCELLED` is ever set, and it is never cleared.
//! - `REGISTERING` can be set only before that, and grants exclusive access to the waker slot.
//! - The call that completes the cell gets permanent access to the slot, unless `REGISTERING` is
//!   set. In that case the registering thread keeps access, and observes the outcome when it clears
//!   the bit.

use crate::sync::{AtomicU8, UnsafeCell};
use core::fmt;
use core::sync::atomic::Ordering::{AcqRel, Acquire};
use core::task::{Poll, Waker};

const PENDING: u8 = 0;
const FIRED: u8 = 1;
const CANCELLED: u8 = 2;
const REGISTERING: u8 = 4;

/// Resolves the race between firing and cancelling a timer, and wakes the waiting task.
///
/// No method blocks. Writes made before the successful `fire` or `cancel` are visible to any thread
/// that observes the outcome.
#[derive(Default)]
pub struct TimerCell {
    state: AtomicU8,
    waker: UnsafeCell<Option<Waker>>,
}

/// How a [`TimerCell`] was completed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    /// [`TimerCell::fire`] was called first.
    Fired,
    /// [`TimerCell::cancel`] was called first.
    Cancelled,
}

// SAFETY: `state` grants one thread at a time access to the waker slot, and `Waker` is `Send`.
unsafe impl Sync for TimerCell {}

impl TimerCell {
    /// Creates a cell that is neither fired nor cancelled.
    pub fn new() -> Self {
        Self::default()
    }

    /// Fires the timer and wakes its waiter. Returns `false` if it was already fired or cancelled.
    pub fn fire(&self) -> bool {
        self.complete(FIRED)
    }

    /// Cancels the timer and wakes its waiter. Returns `false` if it was already fired or
    /// cancelled.
    pub fn cancel(&self) -> bool {
        self.complete(CANCELLED)
    }

    /// Returns the outcome, or `None` while the timer is pending.
    pub fn outcome(&self) -> Option<Outcome> {
        decode_outcome(self.state.load(Acquire))
    }

    /// Returns the outcome, or registers `waker` to be woken on completion.
    ///
    /// The cell stores one waker: only the most recent is woken.
    pub fn poll(&self, waker: &Waker) -> Poll<Outcome> {
        // Acquire pairs with the release of the slot by an earlier poll, or with `complete`.
        if let Err(state) = self
            .state
            .compare_exchange(PENDING, REGISTERING, Acquire, Acquire)
        {
            if let Some(outcome) = decode_outcome(state) {
                return Poll::Ready(outcome);
            }
            // A concurrent `poll` holds the slot. Reschedule this task instead of spinning.
            waker.wake_by_ref();
            return Poll::Pending;
        }
        // The old waker's destructor is user code, so it runs after the slot is released.
        let _replaced = self.waker.with_mut(|slot| {
            // SAFETY: this call holds `REGISTERING`.
            match unsafe { &mut *slot } {
                Some(current) if current.will_wake(waker) => None,
                slot => slot.replace(waker.clone()),
            }
        });
        // Release publishes the waker to `complete`; Acquire observes a concurrent `complete`.
        decode_outcome(self.state.fetch_and(!REGISTERING, AcqRel))
            .map_or(Poll::Pending, Poll::Ready)
    }

    fn complete(&self, bit: u8) -> bool {
        // Acquire observes the registered waker; Release publishes this thread's earlier writes.
        let previous_state = self.state.try_update(AcqRel, Acquire, |state| {
            decode_outcome(state).is_none().then_some(state | bit)
        });
        if previous_state == Ok(PENDING) {
            // SAFETY: `REGISTERING` was clear and can no longer be set, and only one call succeeds.
            if let Some(waker) = self.waker.with_mut(|slot| unsafe { (*slot).take() }) {
                waker.wake();
            }
        }
        previous_state.is_ok()
    }
}

fn decode_outcome(state: u8) -> Option<Outcome> {
    match state & !REGISTERING {
        FIRED => Some(Outcome::Fired),
        CANCELLED => Some(Outcome::Cancelled),
        _ => None,
    }
}

impl fmt::Debug for TimerCell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TimerCell").field(&self.outcome()).finish()
    }
}
