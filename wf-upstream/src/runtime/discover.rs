//! The task that updates an upstream's member list from a discovery source.
//!
//! After a source error or a rejected list, the last valid list remains in use and the source is
//! queried again with exponential backoff.

use std::fmt;
use std::future::poll_fn;
use std::pin::{Pin, pin};

use std::task::Poll;
use std::time::Duration;

use wf_comm::Result;
use wf_poller::raw::{Backoff, catch_panic};
use wf_poller::sleep;

use super::upstream::WeakUpstream;
use crate::Member;

/// Its initial delay is also the minimum interval between lists, which prevents a busy loop.
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(10));

/// A source of members, for [`Builder::discover`](super::Builder::discover).
pub trait Discover: Send + 'static {
    /// Returns the complete member list: immediately on the first call and after an error, and
    /// otherwise when the list may have changed. The implementation must apply its own timeouts to
    /// network requests.
    fn next(&mut self) -> impl Future<Output = Result<Vec<Member>>> + Send;
}

type DiscoveryTask = Pin<Box<dyn Future<Output = ()> + Send>>;

/// A type-erased [`Discover`].
pub(super) struct BoxedSource(Box<dyn FnOnce(WeakUpstream, Vec<Member>) -> DiscoveryTask + Send>);

impl BoxedSource {
    pub(super) fn new(source: impl Discover) -> Self {
        Self(Box::new(|upstream, static_members| {
            Box::pin(run_discovery(source, upstream, static_members))
        }))
    }

    /// Returns the task that sets the members of `upstream` to the discovered ones plus
    /// `static_members`.
    pub(super) fn into_task(
        self,
        upstream: WeakUpstream,
        static_members: Vec<Member>,
    ) -> DiscoveryTask {
        self.0(upstream, static_members)
    }
}

impl fmt::Debug for BoxedSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Source")
    }
}

async fn run_discovery(
    mut source: impl Discover,
    upstream: WeakUpstream,
    static_members: Vec<Member>,
) {
    let mut attempt = 1u32;
    loop {
        let discovered = {
            let mut next = pin!(async { source.next().await });
            let on_panic = |error| Poll::Ready(Err(error));
            poll_fn(|cx| catch_panic(|| next.as_mut().poll(cx)).unwrap_or_else(on_panic)).await
        };
        let Some(upstream) = upstream.upgrade() else {
            return;
        };
        let result = match discovered {
            Ok(discovered) => {
                let (upstream, members) = (
                    upstream.clone(),
                    [discovered, static_members.clone()].concat(),
                );
                // Building a large hash ring takes milliseconds, so it runs off the poller.
                wf_exec::blocking(move || upstream.set_all(members))
                    .await
                    .flatten()
            }
            Err(error) => Err(error),
        };
        attempt = match &result {
            Ok(()) => 1,
            Err(error) => {
                tracing::warn!(upstream = upstream.name(), %error, "discovery failed; keeping the previous member list");
                attempt.saturating_add(1)
            }
        };
        upstream.discovery().record_result(result);
        drop(upstream);
        // Jitter only lengthens the delay, which is also the minimum interval between lists.
        sleep(
            BACKOFF
                .compute_delay(attempt)
                .mul_f32(1.0 + fastrand::f32() / 4.0),
        )
        .await;
    }
}
