//! A separate runtime for each test, and helpers that route calls without a client.

use std::net::SocketAddr;
use std::sync::Arc;

use wf_comm::names::{Member, NameService, Outcome, Pending, Query, Route, Routing, RoutingKey};
use wf_comm::{Result, Target};
use wf_poller::Runtime;
use wf_testkit::{TestRuntime, wait};
use wf_upstream::{Builder, Names, State, Upstream};

/// Resolves every host to these addresses, so that no test uses the system resolver.
#[derive(Debug, Default)]
pub(crate) struct StaticResolver(pub(crate) Vec<SocketAddr>);

impl NameService for StaticResolver {
    fn resolve(&self, _: &str, _: u16) -> Pending<Vec<SocketAddr>> {
        Box::pin(std::future::ready(Ok(self.0.clone())))
    }
}

pub(crate) fn start_runtime() -> TestRuntime {
    start_runtime_with_resolver(StaticResolver::default())
}

pub(crate) fn start_runtime_with_resolver(resolver: impl NameService) -> TestRuntime {
    TestRuntime::from_builder(Runtime::builder().pollers(2).with(Names::new(resolver)))
}

pub(crate) fn start_paused_runtime() -> TestRuntime {
    let runtime = start_runtime();
    runtime.pause();
    runtime
}

pub(crate) const POOL: Target<'static> = Target {
    host: "pool",
    port: 80,
    transport: wf_comm::Transport::Tcp,
    tls: false,
    server_name: None,
    proxy: None,
};

/// Returns a builder for the upstream `pool`, with one member per character of `letters`.
pub(crate) fn build_pool(letters: &str) -> Builder {
    Upstream::builder("pool").members(letters.chars().map(String::from))
}

pub(crate) fn route_to(
    target: Target<'_>,
    key: RoutingKey<'_>,
    tried: &[Arc<dyn Member>],
) -> Result<Route> {
    match wf_upstream::names().route(&Query::new(target, key, tried)) {
        Routing::Ready(route) => route,
        Routing::Pending(route) => wait(route),
        Routing::Direct => panic!("{target} is not an upstream"),
    }
}

pub(crate) fn route_call() -> Result<Route> {
    route_to(POOL, RoutingKey::None, &[])
}

pub(crate) fn get_host(route: &Route) -> String {
    route.member().resolve_target(POOL).host.to_owned()
}

/// Routes `count` calls with a neutral outcome, and returns their concatenated hosts.
pub(crate) fn route_hosts(count: usize) -> String {
    (0..count)
        .map(|_| get_host(&route_call().unwrap()))
        .collect()
}

/// Routes calls until one selects `expected_host`, and returns that route.
pub(crate) fn route_to_host(expected_host: &str) -> Route {
    let mut routes = (0..1000).map(|_| route_call().unwrap());
    routes
        .find(|route| get_host(route) == expected_host)
        .expect("the host is selected within 1,000 calls")
}

pub(crate) fn fail_calls(expected_host: &str, count: usize) {
    (0..count).for_each(|_| route_to_host(expected_host).finish(Outcome::Failure));
}

pub(crate) fn get_states(upstream: &Upstream) -> Vec<State> {
    upstream
        .members()
        .iter()
        .map(|status| status.state)
        .collect()
}

pub(crate) fn get_addresses(upstream: &Upstream) -> Vec<String> {
    upstream
        .members()
        .into_iter()
        .map(|status| status.member.address)
        .collect()
}
