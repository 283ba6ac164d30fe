//! Upstream members and routing keys for the benchmarks. No connection is opened.

use std::net::SocketAddr;

use wf_comm::Target;
use wf_comm::names::{NameService, Query, Route, Routing, RoutingKey};
use wf_upstream::{Member, Policy};

/// Returns every policy with the name of its upstream.
pub fn list_policies() -> [(&'static str, Policy); 6] {
    let get_suffix_index = |key: &[u8]| {
        key.last_chunk()
            .map_or(0, |&bytes| usize::from_le_bytes(bytes))
    };
    [
        ("round-robin", Policy::RoundRobin),
        ("weighted-random", Policy::WeightedRandom),
        ("smooth-weighted", Policy::SmoothWeighted),
        ("consistent-hash", Policy::ConsistentHash),
        ("least-loaded", Policy::LeastLoaded),
        ("manual", Policy::manual(get_suffix_index)),
    ]
}

/// Returns the address and the weight (1 to 3) of each of `count` members.
pub fn list_servers(count: u16) -> impl Iterator<Item = (SocketAddr, u16)> {
    (0..count).map(|index| (([127, 0, 0, 1], 10_000 + index).into(), 1 + index % 3))
}

/// Returns the entries of [`list_servers`] as `Member` values.
pub fn create_members(count: u16) -> Vec<Member> {
    list_servers(count)
        .map(|(address, weight)| Member::new(address).weight(weight))
        .collect()
}

/// Returns 65,536 distinct paths, enough to cover the entire hash ring.
pub fn create_keys() -> Vec<String> {
    (0..1u32 << 16)
        .map(|n| format!("/catalog/items/{:010}", n.wrapping_mul(0x9e37_79b1)))
        .collect()
}

/// Selects a member, as a client does before each attempt.
#[inline]
pub fn route_call(names: &dyn NameService, host: &str, key: &str) -> Option<Route> {
    let target = Target {
        host,
        port: 80,
        ..Target::default()
    };
    match names.route(&Query::new(
        target,
        RoutingKey::Affinity(key.as_bytes()),
        &[],
    )) {
        Routing::Direct => None,
        Routing::Ready(route) => Some(route.expect("no member is available")),
        Routing::Pending(_) => panic!("routing is pending, but no upstream uses service discovery"),
    }
}
