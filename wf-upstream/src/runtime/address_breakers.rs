//! A circuit breaker for each resolved address.
//!
//! One failure moves an address to the end of its host's list, but never removes it. After the
//! recovery time, one connect attempt probes it in its original position. Only connect attempts and
//! failures access the table, so one lock is sufficient.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::Duration;

use wf_comm::names::Outcome;
use wf_poller::Instant;
use wf_poller::raw::sync::Mutex;

pub(super) const DEFAULT_RECOVERY_TIME: Duration = Duration::from_secs(30);
const MAX_ADDRESSES: usize = 4096;

/// Maps each failed address to the time at which it may be probed.
#[derive(Default)]
pub(super) struct AddressBreakers(Mutex<HashMap<SocketAddr, Instant>>);

impl AddressBreakers {
    pub(super) fn record_outcome(&self, address: SocketAddr, outcome: Outcome) {
        let mut failed = self.0.lock();
        match outcome {
            Outcome::Success => drop(failed.remove(&address)),
            Outcome::Neutral => {}
            Outcome::Failure => {
                if failed.len() >= MAX_ADDRESSES {
                    let mut failure_times: Vec<_> = failed.values().copied().collect();
                    let median = *failure_times.select_nth_unstable(MAX_ADDRESSES / 2).1;
                    failed.retain(|_, probe_at| *probe_at > median);
                }
                failed.insert(address, Instant::now() + DEFAULT_RECOVERY_TIME);
            }
        }
    }

    /// Moves the failed addresses to the end of `addresses`, the most recent failure last.
    pub(super) fn sort_failed_last(&self, addresses: &mut [SocketAddr]) {
        let (mut failed, now) = (self.0.lock(), Instant::now());
        addresses.sort_by_key(|address| {
            failed
                .get(address)
                .copied()
                .filter(|&probe_at| probe_at > now)
        });
        let first = addresses.first().and_then(|first| failed.get_mut(first));
        if let Some(probe_at) = first.filter(|probe_at| **probe_at <= now) {
            *probe_at = now + DEFAULT_RECOVERY_TIME;
        }
    }
}

#[cfg(all(test, not(wf_loom)))]
mod tests {
    use super::*;

    #[test]
    fn up_to_4096_failed_addresses_are_sorted_last_for_30_seconds() {
        let runtime = wf_poller::Runtime::builder().pollers(1).build().unwrap();
        let _entered = runtime.enter();
        runtime.pause();
        let (failed, address_of) = (AddressBreakers::default(), |port| {
            SocketAddr::from(([127, 0, 0, 1], port))
        });
        let is_sorted_last = |port| {
            let mut list = [address_of(port), address_of(0)];
            failed.sort_failed_last(&mut list);
            list[1] == address_of(port)
        };
        for port in 1..=4096 {
            runtime.advance(Duration::from_micros(1));
            failed.record_outcome(address_of(port), Outcome::Failure);
        }
        assert!(is_sorted_last(1));
        failed.record_outcome(address_of(4097), Outcome::Failure);
        assert_eq!([1, 2048, 2050].map(is_sorted_last), [false, false, true]);
        runtime.advance(Duration::from_millis(29_999));
        assert!(is_sorted_last(4097));
        runtime.advance(Duration::from_millis(1));
        // Only one connect attempt probes the address.
        assert_eq!([4097, 4097].map(is_sorted_last), [false, true]);
    }
}
