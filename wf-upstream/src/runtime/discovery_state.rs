//! The results of an upstream's discovery so far.

use std::sync::atomic::{AtomicBool, Ordering};

use wf_comm::{Error, Result};
use wf_poller::raw::OnceSignal;
use wf_poller::raw::sync::Mutex;

#[derive(Debug, Default)]
pub(super) struct DiscoveryState {
    /// Set after the source's first result, whether a list or an error.
    pub(super) first_result: OnceSignal,
    /// The error of the latest result, if it failed.
    pub(super) last_error: Mutex<Option<Error>>,
    awaits_first_list: AtomicBool,
}

impl DiscoveryState {
    pub(super) fn new(awaits_first_list: bool) -> Self {
        let state = Self {
            awaits_first_list: awaits_first_list.into(),
            ..Self::default()
        };
        if !awaits_first_list {
            state.first_result.set();
        }
        state
    }

    /// Returns whether the member list still lacks the discovered members.
    #[inline]
    pub(super) fn awaits_first_list(&self) -> bool {
        // Pairs with the store in `record_result`, so that the new list version is visible too.
        self.awaits_first_list.load(Ordering::Acquire)
    }

    /// Records the `result` of an update. On success, the list must already be published.
    pub(super) fn record_result(&self, result: Result<()>) {
        if result.is_ok() {
            self.awaits_first_list.store(false, Ordering::Release);
        }
        *self.last_error.lock() = result.err();
        self.first_result.set();
    }
}
