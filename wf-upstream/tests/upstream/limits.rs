//! Boundary tests for each limit.

use std::assert_matches;

use wf_upstream::policy::Balancer;
use wf_upstream::{Member, Policy, UpstreamError};

#[test]
fn the_member_count_limit_is_65_536() {
    let build_error =
        |count| Balancer::new(Policy::RoundRobin, vec![Member::new("a:1"); count]).err();
    assert!(build_error(65_536).is_none());
    assert_matches!(
        build_error(65_537),
        Some(UpstreamError::TooManyMembers { .. })
    );
}

#[test]
fn a_total_ring_weight_over_65_536_is_rejected() {
    let members = vec![
        Member::new("a:1").weight(65_535),
        Member::new("b:1").weight(2),
    ];
    assert_matches!(
        Balancer::new(Policy::ConsistentHash, members),
        Err(UpstreamError::RingWeightExceeded {
            total: 65_537,
            limit: 65_536
        })
    );
}

#[cfg(feature = "runtime")]
mod timing {
    use std::future::pending;
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
    use std::time::Duration;

    use wf_comm::{Error, Result};
    use wf_upstream::State::{Ejected, Healthy};
    use wf_upstream::{Check, Discover, Member};

    use crate::fixture::*;

    /// Returns a check whose probes never complete, and the counter of started probes.
    fn create_hanging_check() -> (Check, Arc<AtomicUsize>) {
        let probe_count = Arc::new(AtomicUsize::new(0));
        let count = probe_count.clone();
        let check = Check::new(move |_| {
            count.fetch_add(1, SeqCst);
            pending::<Result<()>>()
        });
        (check, probe_count)
    }

    #[test]
    fn a_check_applies_its_interval_timeout_and_max_fails() {
        let (runtime, (check, probe_count)) = (start_paused_runtime(), create_hanging_check());
        let upstream = build_pool("a").check(check).register().unwrap();
        for (milliseconds, count, state) in [
            (4999, 1, Healthy),
            (1, 2, Healthy),
            (1999, 2, Healthy),
            (1, 2, Ejected),
        ] {
            runtime.advance_and_run(Duration::from_millis(milliseconds));
            assert_eq!(
                (probe_count.load(SeqCst), get_states(&upstream)),
                (count, vec![state])
            );
        }
    }

    #[test]
    fn at_most_256_members_are_checked_concurrently() {
        let (runtime, (check, probe_count)) = (start_paused_runtime(), create_hanging_check());
        let members = (0..257).map(|number| format!("m{number}"));
        let _upstream = build_pool("")
            .members(members)
            .check(check)
            .register()
            .unwrap();
        for (milliseconds, count) in [(1999, 256), (1, 257)] {
            runtime.advance_and_run(Duration::from_millis(milliseconds));
            assert_eq!(probe_count.load(SeqCst), count);
        }
    }

    /// A source that returns one list and then only errors, and counts its calls.
    struct FailingSource(Arc<AtomicUsize>);

    impl Discover for FailingSource {
        async fn next(&mut self) -> Result<Vec<Member>> {
            match self.0.fetch_add(1, SeqCst) {
                0 => Ok(vec![Member::new("a")]),
                _ => Err(Error::other("the source is unavailable")),
            }
        }
    }

    #[test]
    fn discovery_backs_off_from_100_ms_to_10_seconds_with_up_to_25_percent_jitter() {
        let (runtime, call_count) = (start_paused_runtime(), Arc::new(AtomicUsize::new(0)));
        let _upstream = build_pool("")
            .discover(FailingSource(call_count.clone()))
            .register()
            .unwrap();
        route_call().unwrap();
        for (count, delay) in (1..).zip([100, 200, 400, 800, 1600, 3200, 6400, 10_000, 10_000]) {
            runtime.advance_and_run(Duration::from_millis(delay - 1));
            assert_eq!(call_count.load(SeqCst), count);
            // Add 1 ms for the rounding of the jitter.
            runtime.advance_and_run(Duration::from_millis(delay / 4 + 2));
            assert_eq!(call_count.load(SeqCst), count + 1);
        }
    }
}
