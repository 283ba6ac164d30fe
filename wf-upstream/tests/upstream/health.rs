//! Circuit breakers, retries and the retry budget, on a paused clock.

use std::net::SocketAddr;
use std::time::Duration;

use wf_comm::ErrorKind;
use wf_comm::names::{Outcome, Route, RoutingKey};
use wf_testkit::wait;
use wf_upstream::State::{Disabled, Ejected, Healthy};
use wf_upstream::{Member, Policy, RetryBudget, UpstreamError};

use crate::fixture::*;

const RECOVERY: Duration = Duration::from_secs(30);

fn route_retry(failed: &Route) -> wf_comm::Result<Route> {
    route_to(POOL, RoutingKey::None, &[failed.member().clone()])
}

#[test]
fn only_consecutive_failures_eject() {
    let _runtime = start_paused_runtime();
    let upstream = build_pool("a")
        .member(Member::new("b").max_fails(1))
        .register()
        .unwrap();
    fail_calls("a", 4);
    route_to_host("a").finish(Outcome::Success);
    fail_calls("a", 4);
    (0..20).for_each(|_| route_to_host("a").finish(Outcome::Neutral));
    assert_eq!(get_states(&upstream), [Healthy, Healthy]);
    fail_calls("a", 1);
    assert_eq!(route_hosts(4), "bbbb");
    fail_calls("b", 1);
    assert_eq!(get_states(&upstream), [Ejected, Ejected]);
}

#[test]
fn after_the_recovery_time_one_probe_closes_or_reopens_the_breaker() {
    let runtime = start_paused_runtime();
    let upstream = build_pool("ab").register().unwrap();
    let stale_call = route_to_host("a");
    fail_calls("a", 5);
    stale_call.finish(Outcome::Success);
    for outcome in [Outcome::Failure, Outcome::Success] {
        runtime.advance(RECOVERY - Duration::from_millis(1));
        assert_eq!(route_hosts(4), "bbbb");
        runtime.advance(Duration::from_millis(1));
        let probe = route_to_host("a");
        assert_eq!(route_hosts(4), "bbbb");
        probe.finish(outcome);
    }
    assert_eq!(get_states(&upstream), [Healthy, Healthy]);
    assert_eq!(route_hosts(4).matches('a').count(), 2);
}

#[test]
fn the_probe_is_released_on_drop_and_on_timeout() {
    let runtime = start_paused_runtime();
    build_pool("ab").register().unwrap();
    fail_calls("a", 5);
    runtime.advance(RECOVERY);
    drop(route_to_host("a"));
    let hung_probe = route_to_host("a");
    assert_eq!(route_hosts(4), "bbbb");
    runtime.advance(RECOVERY);
    let _second = route_to_host("a");
    drop(hung_probe);
    assert_eq!(
        route_hosts(4),
        "bbbb",
        "dropping the expired probe must not release the current probe"
    );
}

#[test]
fn when_all_members_are_ejected_calls_are_still_routed_and_a_success_restores_one() {
    let _runtime = start_paused_runtime();
    let upstream = build_pool("ab").register().unwrap();
    fail_calls("a", 5);
    fail_calls("b", 5);
    assert_eq!(route_hosts(4).matches('a').count(), 2);
    route_to_host("b").finish(Outcome::Success);
    assert_eq!(get_states(&upstream), [Ejected, Healthy]);
}

#[test]
fn fail_fast_rejects_calls_until_a_probe_is_due() {
    let runtime = start_paused_runtime();
    build_pool("a").fail_fast(true).register().unwrap();
    fail_calls("a", 5);
    let error = route_call().unwrap_err();
    assert_eq!(
        (error.kind(), error.find()),
        (ErrorKind::Unavailable, Some(&UpstreamError::Ejected))
    );
    runtime.advance(RECOVERY);
    assert_eq!(route_hosts(1), "a");
}

#[test]
fn a_disabled_member_stays_disabled_over_time_and_across_updates() {
    let runtime = start_paused_runtime();
    let upstream = build_pool("ab").register().unwrap();
    fail_calls("b", 5);
    upstream.disable("A").unwrap();
    upstream.set_all(["c", "b", "a"]).unwrap();
    assert_eq!(get_states(&upstream), [Healthy, Ejected, Disabled]);
    upstream.set_all(["a"]).unwrap();
    runtime.advance(RECOVERY * 100);
    assert_eq!(
        route_call().unwrap_err().find(),
        Some(&UpstreamError::Drained)
    );
    upstream.enable("a").unwrap();
    assert_eq!(route_hosts(1), "a");
}

#[test]
fn a_retry_avoids_members_already_tried_even_across_an_update() {
    use Policy::*;
    for policy in [
        RoundRobin,
        WeightedRandom,
        SmoothWeighted,
        ConsistentHash,
        LeastLoaded,
        Policy::manual(|_| 0),
    ] {
        let _runtime = start_paused_runtime();
        let upstream = build_pool("ab")
            .member(Member::new("c").weight(50))
            .policy(policy)
            .register()
            .unwrap();
        let (mut tried, mut hosts) = (Vec::new(), Vec::new());
        for round in 0..4 {
            let route = route_to(POOL, RoutingKey::Affinity(b"/key"), &tried).unwrap();
            tried.push(route.member().clone());
            hosts.push(get_host(&route));
            upstream
                .add(Member::new("drained").weight(0).group(round))
                .unwrap();
        }
        hosts[..3].sort();
        assert_eq!(hosts[..3], ["a", "b", "c"]);
    }
}

#[test]
fn a_shard_key_stays_in_its_group_when_all_its_members_are_tried_and_ejected() {
    let _runtime = start_paused_runtime();
    let members = [
        Member::new("a").group(1),
        Member::new("b").group(1).backup(),
        Member::new("c"),
        Member::new("d").backup(),
    ];
    let upstream = build_pool("")
        .members(members)
        .policy(Policy::manual(|_| 0))
        .max_fails(1)
        .register()
        .unwrap();
    let (mut tried, mut hosts) = (Vec::new(), String::new());
    for _ in 0..4 {
        let route = route_to(POOL, RoutingKey::Shard(b"key"), &tried).unwrap();
        tried.push(route.member().clone());
        hosts += &get_host(&route);
        route.finish(Outcome::Failure);
    }
    assert_eq!(hosts, "abaa");
    upstream.disable("a").and(upstream.disable("b")).unwrap();
    assert!(route_to(POOL, RoutingKey::Shard(b"key"), &[]).is_err());
    assert_eq!(
        get_host(&route_to(POOL, RoutingKey::Affinity(b"key"), &[]).unwrap()),
        "c"
    );
}

#[test]
fn retries_consume_a_budget_that_time_and_successes_refill() {
    let runtime = start_paused_runtime();
    let budget = RetryBudget {
        burst: 3,
        per_second: 1,
        per_success: 0.5,
    };
    build_pool("ab").retry_budget(budget).register().unwrap();
    let failed = route_to_host("a");
    let count_allowed_retries = || {
        (0..100)
            .take_while(|_| route_retry(&failed).is_ok())
            .count()
    };
    assert_eq!(count_allowed_retries(), 3);
    assert_eq!(
        route_retry(&failed).unwrap_err().find(),
        Some(&UpstreamError::RetryBudgetExhausted)
    );
    (0..4).for_each(|_| route_call().unwrap().finish(Outcome::Success));
    assert_eq!(count_allowed_retries(), 2);
    runtime.advance(Duration::from_secs(1));
    assert_eq!(count_allowed_retries(), 1);
    fail_calls("a", 5);
    assert_eq!(
        count_allowed_retries(),
        100,
        "a retry from an ejected member is exempt from the budget"
    );
    fail_calls("b", 5);
    assert_eq!(
        count_allowed_retries(),
        0,
        "a retry to an ejected member is not exempt"
    );
}

#[test]
fn least_loaded_counts_a_call_until_it_ends() {
    let _runtime = start_paused_runtime();
    build_pool("ab")
        .policy(Policy::LeastLoaded)
        .register()
        .unwrap();
    let in_flight = route_to_host("a");
    assert_eq!(route_hosts(20), "b".repeat(20));
    drop(in_flight);
    assert!(route_hosts(100).contains('a'));
}

#[test]
fn a_failed_address_is_sorted_last_until_one_connect_attempt_probes_it() {
    let [a, b, c] = [1, 2, 3].map(|port| SocketAddr::from(([127, 0, 0, 1], port)));
    let runtime = start_runtime_with_resolver(StaticResolver(vec![a, b, c]));
    runtime.pause();
    let names = wf_upstream::names();
    let resolve_addresses = || wait(names.resolve("host", 0)).unwrap();
    names.report_outcome(a, Outcome::Failure);
    assert_eq!(resolve_addresses(), [b, c, a]);
    runtime.advance(RECOVERY);
    assert_eq!(
        [resolve_addresses(), resolve_addresses()],
        [[a, b, c], [b, c, a]]
    );
    names.report_outcome(a, Outcome::Success);
    assert_eq!(resolve_addresses(), [a, b, c]);

    names.report_outcome(a, Outcome::Failure);
    runtime.advance(Duration::from_secs(1));
    (10..5000)
        .for_each(|port| names.report_outcome(([127, 0, 0, 1], port).into(), Outcome::Failure));
    assert_eq!(
        resolve_addresses(),
        [a, b, c],
        "a full table evicts its oldest entries"
    );
}

#[test]
fn the_end_of_a_total_outage_probes_all_ejected_members() {
    let _runtime = start_paused_runtime();
    let upstream = build_pool("abc").max_fails(1).register().unwrap();
    ["a", "b", "c"]
        .into_iter()
        .for_each(|host| fail_calls(host, 1));
    route_to_host("a").finish(Outcome::Success);
    route_to_host("b").finish(Outcome::Success);
    fail_calls("c", 1);
    assert_eq!(get_states(&upstream), [Healthy, Healthy, Ejected]);
    assert!(!route_hosts(6).contains('c'));
}

#[test]
fn a_retry_becomes_a_probe_only_if_no_untried_healthy_member_remains() {
    let runtime = start_paused_runtime();
    let upstream = build_pool("abcd").max_fails(1).register().unwrap();
    ["a", "b", "c"]
        .into_iter()
        .for_each(|host| fail_calls(host, 1));
    runtime.advance(RECOVERY);
    let failed = route_to_host("a");
    assert!((0..8).all(|_| get_host(&route_retry(&failed).unwrap()) == "d"));
    upstream.set_all(["a", "b"]).unwrap();
    assert_eq!(get_host(&route_retry(&failed).unwrap()), "b");
}
