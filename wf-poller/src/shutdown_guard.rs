//! Guards that delay a graceful shutdown.

use std::sync::Arc;

use crate::raw::{WaitCondition, WaitList};

/// Delays a runtime's graceful shutdown, up to its timeout, until it is dropped.
#[derive(Debug)]
#[must_use = "dropping the guard lets the shutdown proceed"]
pub struct ShutdownGuard(Arc<ShutdownGuards>);

pub(crate) type ShutdownGuards = WaitList<GuardCount>;

#[derive(Default)]
pub(crate) struct GuardCount(usize);

impl WaitCondition for GuardCount {
    type Permit = ();

    fn try_acquire(&mut self) -> Option<()> {
        (self.0 == 0).then_some(())
    }
}

impl ShutdownGuard {
    pub(crate) fn new(shutdown_guards: &Arc<ShutdownGuards>) -> Self {
        shutdown_guards.update(|count, _| count.0 += 1);
        Self(shutdown_guards.clone())
    }
}

impl Drop for ShutdownGuard {
    fn drop(&mut self) {
        self.0.update(|count, _| count.0 -= 1);
    }
}
