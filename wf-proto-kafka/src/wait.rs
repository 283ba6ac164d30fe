//! Backoff and timer-driven loops, shared by the producer and the consumer.

use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use wf_poller::{Instant, sleep_until};

const RETRY_BACKOFF: wf_poller::raw::Backoff =
    wf_poller::raw::Backoff::new(Duration::from_millis(25), Duration::from_secs(1));

/// Exponential backoff with jitter between failed attempts.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Backoff(u32);

impl Backoff {
    /// Records a failure and returns the time of the next attempt.
    pub(crate) fn record_failure(&mut self) -> Instant {
        self.0 = self.0.saturating_add(1);
        Instant::now() + RETRY_BACKOFF.compute_jittered_delay(self.0)
    }
}

/// Calls `step` on every wake-up and at the time that it last returned, until it returns `None`.
pub(crate) async fn run_timer_loop(mut step: impl FnMut(&std::task::Waker) -> Option<Instant>) {
    let mut timer = None;
    poll_fn(|cx| {
        loop {
            let Some(due) = step(cx.waker()) else {
                return Poll::Ready(());
            };
            if due == Instant::NEVER {
                return Poll::Pending;
            }
            // An early wake-up costs only one step, so the timer is reset only to an earlier time.
            timer.take_if(|(expires_at, _)| *expires_at > due);
            let (_, sleep) = timer.get_or_insert_with(|| (due, Box::pin(sleep_until(due))));
            std::task::ready!(sleep.as_mut().poll(cx));
            timer = None;
        }
    })
    .await;
}
