//! Prints the routing cost per call: name lookup, member selection and outcome reporting.

use std::hint::black_box;
use std::time::Duration;

use pingora_ketama::{Bucket, Continuum};
use wf_bench::workloads::upstream::{
    create_keys, create_members, list_policies, list_servers, route_call,
};
use wf_bench::{compare, measure_elapsed};
use wf_comm::names::Outcome;
use wf_poller::{Handle, Runtime, block_on};
use wf_upstream::policy::{Balancer, Call, Cursor};
use wf_upstream::{Names, Policy, Upstream};

const CALL_COUNT: usize = 1 << 17;

fn main() -> wf_poller::Result<()> {
    let runtime = Runtime::builder()
        .pollers(2)
        .stall_warning(Duration::MAX)
        .build_global()?;
    for count in [3, 1000] {
        for (name, policy) in list_policies() {
            let builder = Upstream::builder(name)
                .policy(policy)
                .members(create_members(count));
            let upstream = builder.max_fails(1).register()?;
            let case = format!("{name}, {count} members");
            measure_routing(runtime, &case, name, 1, true);
            if count == 1000 {
                measure_routing(runtime, &format!("{case}, 2 pollers"), name, 2, true);
                eject_members(&upstream, 100);
                measure_routing(runtime, &format!("{case}, 100 ejected"), name, 1, true);
            }
            Names::current().remove(name);
        }
        compare_rings(count);
    }
    let outage = Upstream::builder("outage")
        .members(create_members(1000))
        .max_fails(1)
        .register()?;
    eject_members(&outage, 1000);
    let names = wf_upstream::names();
    let mut measure_all_ejected = || {
        measure_elapsed(|| {
            (0..1000)
                .filter_map(|_| route_call(&*names, "outage", ""))
                .count()
        })
    };
    compare(
        "round-robin, 1000 members, all ejected",
        1000,
        &mut [("wf", &mut measure_all_ejected)],
    );
    Names::current().remove("outage");
    for index in 0..20 {
        Upstream::builder(format!("service-{index}")).register()?;
    }
    measure_routing(
        runtime,
        "plain host, 20 upstreams",
        "www.example.com",
        1,
        false,
    );
    Ok(())
}

fn measure_routing(
    runtime: &Handle,
    case: &str,
    host: &'static str,
    pollers: usize,
    is_upstream: bool,
) {
    let keys = std::sync::Arc::new(create_keys());
    let mut run = || {
        let tasks = runtime.pollers()[..pollers].iter().map(|poller| {
            let (names, keys) = (wf_upstream::names(), keys.clone());
            poller.spawn(async move {
                measure_elapsed(|| {
                    for key in keys.iter().cycle().take(CALL_COUNT) {
                        let route = route_call(&*names, black_box(host), key);
                        assert_eq!(
                            route.map(|route| route.finish(Outcome::Success)).is_some(),
                            is_upstream
                        );
                    }
                })
            })
        });
        let times = tasks
            .collect::<Vec<_>>()
            .into_iter()
            .map(|task| block_on(task).flatten());
        times
            .map(|time| time.expect("the task failed"))
            .max()
            .unwrap_or_default()
    };
    compare(case, CALL_COUNT, &mut [("wf", &mut run)]);
}

fn eject_members(upstream: &Upstream, count: usize) {
    let names = wf_upstream::names();
    for key in &create_keys()[..count] {
        route_call(&*names, upstream.name(), key)
            .expect("the name is not an upstream")
            .finish(Outcome::Failure);
    }
}

/// Compares the hash ring with pingora-ketama, which also uses nginx's key mapping.
fn compare_rings(count: u16) {
    let buckets: Vec<_> = list_servers(count)
        .map(|(address, weight)| Bucket::new(address, weight.into()))
        .collect();
    let build = || {
        Balancer::new(Policy::ConsistentHash, create_members(count))
            .expect("failed to build the ring")
    };
    let (wf_ring, peer_ring, keys) = (build(), Continuum::new(&buckets), create_keys());
    let mut cursor = Cursor::new(0);
    let mut pick = |key: &String| {
        let call = Call {
            key: Some(key.as_bytes()),
            ..Call::default()
        };
        wf_ring
            .pick(&mut cursor, call, |_| true, |_| 0)
            .expect("no member is available")
    };
    let mut is_mismatch = |key: &&String| {
        peer_ring
            .node(key.as_bytes())
            .map(|address| address.port() - 10_000)
            != Some(pick(key) as u16)
    };
    // The implementations may break ties between equal ring points differently.
    assert!(keys.iter().filter(&mut is_mismatch).count() <= keys.len() / 1000);
    compare(
        &format!("ring lookup, {count} members"),
        keys.len(),
        &mut [
            ("wf", &mut || {
                measure_elapsed(|| keys.iter().map(&mut pick).sum::<usize>())
            }),
            ("pingora-ketama", &mut || {
                measure_elapsed(|| {
                    keys.iter()
                        .filter_map(|key| black_box(peer_ring.node(key.as_bytes())))
                        .count()
                })
            }),
        ],
    );
    compare(
        &format!("ring build, {count} members"),
        1,
        &mut [
            ("wf", &mut || measure_elapsed(build)),
            ("pingora-ketama", &mut || {
                measure_elapsed(|| Continuum::new(&buckets))
            }),
        ],
    );
}
