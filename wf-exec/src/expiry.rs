//! Deadline checks for jobs and file operations.

use std::pin::Pin;
use std::task::Context;

use wf_poller::{Instant, Sleep, deadline, sleep_until};

/// The earliest deadline under which a future has been polled, and its timer.
#[derive(Default)]
pub(crate) struct Expiry(Option<(Instant, Sleep)>);

impl Expiry {
    /// Returns whether the deadline has expired. If not, the task is woken when it does.
    #[inline]
    pub(crate) fn poll_expired(&mut self, cx: &mut Context<'_>) -> bool {
        if let Some(current) = deadline::current()
            && self
                .0
                .as_ref()
                .is_none_or(|(expires_at, _)| current < *expires_at)
        {
            self.0 = Some((current, sleep_until(current)));
        }
        // Check the clock first: an enclosing timeout may fire before this timer, and then polls
        // once more to obtain the more specific error.
        self.0.as_mut().is_some_and(|(expires_at, timer)| {
            *expires_at <= Instant::now() || Pin::new(timer).poll(cx).is_ready()
        })
    }
}

/// Returns whether the current deadline has expired. Operations that run inline check this instead
/// of using a timer.
pub(crate) fn is_deadline_expired() -> bool {
    deadline::current().is_some_and(|expires_at| expires_at <= Instant::now())
}
