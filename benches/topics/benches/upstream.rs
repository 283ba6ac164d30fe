//! Criterion benchmarks of routing one call among 1,000 members with each policy.

use criterion::Criterion;
use wf_bench::workloads::upstream::{create_keys, create_members, list_policies, route_call};
use wf_comm::names::Outcome;
use wf_upstream::Upstream;

fn main() -> wf_poller::Result<()> {
    let mut criterion = Criterion::default().configure_from_args();
    let (names, keys) = (wf_upstream::names(), create_keys());
    let mut keys = keys.iter().cycle();
    for (name, policy) in list_policies() {
        Upstream::builder(name)
            .policy(policy)
            .members(create_members(1000))
            .register()?;
        criterion.bench_function(name, |bencher| {
            bencher.iter(|| {
                route_call(&*names, name, keys.next()?).map(|route| route.finish(Outcome::Success))
            });
        });
    }
    criterion.final_summary();
    Ok(())
}
