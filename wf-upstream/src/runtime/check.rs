//! Active health checks.
//!
//! A passing check restores only a member that the check ejected. A member that failed calls
//! ejected is left to its circuit breaker, because a server can pass a check and still fail
//! requests.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use wf_comm::names::Pending;
use wf_comm::{Fault, Result};
use wf_poller::raw::timeout_at;
use wf_poller::{Instant, sleep_until, spawn};

use super::member_state::MemberState;
use super::upstream::WeakUpstream;

const MIN_INTERVAL: Duration = Duration::from_millis(1);
const MAX_CONCURRENT_PROBES: usize = 256;

/// An active health check, for [`Builder::check`](super::Builder::check).
#[derive(Clone)]
#[must_use]
pub struct Check {
    probe: Arc<dyn Fn(String) -> Pending<()> + Send + Sync>,
    interval: Duration,
    timeout: Duration,
    max_fails: u32,
}

impl Check {
    /// Creates a check that periodically calls `probe` with each member's address. An `Err` counts
    /// as a failure.
    pub fn new<F, T>(probe: impl Fn(String) -> F + Send + Sync + 'static) -> Self
    where
        F: IntoFuture<Output = Result<T>, IntoFuture: Send + 'static>,
    {
        let probe = move |address| -> Pending<()> {
            let future = probe(address).into_future();
            Box::pin(async move { future.await.map(drop) })
        };
        Self {
            probe: Arc::new(probe),
            interval: Duration::from_secs(5),
            timeout: Duration::from_secs(2),
            max_fails: 2,
        }
    }

    /// Sets the interval between check rounds. Default: 5 s.
    pub fn interval(self, interval: Duration) -> Self {
        Self { interval, ..self }
    }

    /// Sets the timeout of each probe. Default: 2 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Sets the number of consecutive failures that ejects a member. One success restores it.
    /// Default: 2.
    pub fn max_fails(self, max_fails: u32) -> Self {
        Self { max_fails, ..self }
    }

    pub(super) async fn run_periodically(self, upstream: WeakUpstream) {
        while let Some(list) = upstream.upgrade().map(|upstream| upstream.member_list()) {
            let next_round = Instant::now() + self.interval.max(MIN_INTERVAL);
            let members: Vec<_> = list
                .iter()
                .filter(|(member, _)| !member.is_placeholder())
                .collect();
            for batch in members.chunks(MAX_CONCURRENT_PROBES) {
                let probes = batch.iter().map(|(member, state)| {
                    spawn(
                        self.clone()
                            .probe_member(member.address.clone(), (*state).clone()),
                    )
                    .abort_on_drop()
                });
                for (probe, (_, state)) in probes.collect::<Vec<_>>().into_iter().zip(batch) {
                    if let Err(panic) = probe.await {
                        self.record_result(state, Err(panic));
                    }
                }
            }
            sleep_until(next_round).await;
        }
    }

    async fn probe_member(self, address: String, state: MemberState) {
        let result = timeout_at(Instant::now() + self.timeout, async {
            (self.probe)(address).await
        })
        .await;
        let (setting, limit) = ("Check::timeout", self.timeout);
        self.record_result(
            &state,
            result.unwrap_or_else(|| Err(Fault::TimedOut { setting, limit }.into())),
        );
    }

    fn record_result(&self, state: &MemberState, result: Result<()>) {
        let (upstream, member, health) = (&state.config.name, &state.endpoint, &state.health);
        match result {
            Ok(()) => {
                health.failed_checks.store(0, Relaxed);
                if health.ejected_by_check.load(Relaxed) {
                    health.breaker.close();
                    health.ejected_by_check.store(false, Relaxed);
                    tracing::info!(upstream, %member, "restored a member: its health check passed");
                }
            }
            Err(_) if health.ejected_by_check.load(Relaxed) => {}
            Err(error) => {
                if health.failed_checks.fetch_add(1, Relaxed) + 1 >= self.max_fails {
                    health.ejected_by_check.store(true, Relaxed);
                    tracing::warn!(upstream, %member, %error, "ejected a member: its health check failed");
                }
            }
        }
    }
}

impl fmt::Debug for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Check(every {:?})", self.interval)
    }
}
