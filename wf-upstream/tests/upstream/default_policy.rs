//! Routing when no policy is configured.

use wf_comm::names::RoutingKey;
use wf_upstream::{Member, Policy, UpstreamError, names};

use crate::fixture::*;

/// Returns the hosts that the shard keys 0 to 99 are routed to.
fn route_shard_keys() -> String {
    let route_key = |key: u8| get_host(&route_to(POOL, RoutingKey::Shard(&[key]), &[]).unwrap());
    (0..100).map(route_key).collect()
}

#[test]
fn the_default_policy_distributes_calls_by_weight_and_round_robin_does_not() {
    let _runtime = start_runtime();
    let builder = || build_pool("b").member(Member::new("a").weight(3));
    builder().register().unwrap();
    assert_eq!(route_hosts(100).matches('a').count(), 75);

    let _runtime = start_runtime();
    builder().policy(Policy::RoundRobin).register().unwrap();
    assert_eq!(route_hosts(100).matches('a').count(), 50);
}

#[test]
fn the_default_policy_routes_shard_keys_like_consistent_hash() {
    let _runtime = start_runtime();
    let builder = build_pool("abc").policy(Policy::ConsistentHash);
    builder.register().unwrap();
    let expected = route_shard_keys();

    let _runtime = start_runtime();
    let upstream = build_pool("abc").register().unwrap();
    assert_eq!(route_shard_keys(), expected);
    assert!(names().is_sharded("pool"));
    upstream.disable(&expected[..1]).unwrap();
    assert!(route_to(POOL, RoutingKey::Shard(&[0]), &[]).is_err());
}

#[test]
fn affinity_keys_and_explicit_round_robin_are_not_hashed() {
    for (policy, key) in [
        (Policy::default(), RoutingKey::Affinity(b"/")),
        (Policy::RoundRobin, RoutingKey::Shard(b"key")),
    ] {
        let _runtime = start_runtime();
        build_pool("ab").policy(policy).register().unwrap();
        let next_host = || get_host(&route_to(POOL, key, &[]).unwrap());
        assert_ne!(next_host(), next_host());
    }
}

#[test]
fn a_single_primary_is_not_sharded_and_fails_over_to_its_backup() {
    let _runtime = start_runtime();
    let builder = build_pool("a").member(Member::new("b").backup());
    let upstream = builder.register().unwrap();
    assert!(!names().is_sharded("pool"));
    assert_eq!(route_shard_keys(), "a".repeat(100));
    upstream.disable("a").unwrap();
    assert_eq!(route_shard_keys(), "b".repeat(100));
}

#[test]
fn weights_over_the_ring_limit_fail_only_calls_with_a_shard_key() {
    let _runtime = start_runtime();
    let members = ["a", "b"].map(|host| Member::new(host).weight(u16::MAX));
    build_pool("").members(members).register().unwrap();
    assert_eq!(route_hosts(2).matches('a').count(), 1);
    let error = route_to(POOL, RoutingKey::Shard(b"key"), &[]).unwrap_err();
    std::assert_matches!(error.find(), Some(UpstreamError::RingWeightExceeded { .. }));
}
