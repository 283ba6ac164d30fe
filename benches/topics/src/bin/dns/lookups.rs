//! Measures A and AAAA lookups against a server process on another core. The uncached cases use
//! names with a TTL of zero.

use std::net::{IpAddr, SocketAddr};

use hickory_resolver::TokioResolver;
use hickory_resolver::config::{
    ConnectionConfig, LookupIpStrategy, NameServerConfig, ResolveHosts, ResolverConfig,
};
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use wf_bench::calls::{Caller, TOKIO, compare_interfaces, compare_user_cpu, leak_value};
use wf_dns::{Resolver, ResolverSettings};

use crate::servers::{V4, V6};

const NAME_COUNT: usize = 1000;

pub(crate) fn run(server: SocketAddr) {
    let wf = leak_value(Resolver::new(ResolverSettings::with_servers([
        server.into()
    ])));
    let peer = leak_value(TOKIO.block_on(async { create_hickory_resolver(server) }));
    for mode in ["cached", "uncached"] {
        let format_name = |index| format!("{mode}.service-{index}.wf-bench.net");
        let names: &[String] = Vec::from_iter((0..NAME_COUNT).map(format_name)).leak();
        let wf_call = move |call_index: usize| async move {
            check_addresses(
                wf.lookup_ip(&names[call_index % NAME_COUNT])
                    .await
                    .unwrap()
                    .ips(),
            );
        };
        let peer_call = move |call_index: usize| async move {
            let addresses = peer
                .lookup_ip(names[call_index % NAME_COUNT].as_str())
                .await;
            check_addresses(addresses.unwrap().iter());
        };
        let (case, async_peer) = (
            format!("{mode} lookup"),
            Caller::on_tokio("hickory", peer_call),
        );
        if mode == "cached" {
            for call_index in 0..NAME_COUNT {
                TOKIO.block_on(wf_call(call_index));
                TOKIO.block_on(peer_call(call_index));
            }
            let callers = [&Caller::on_wf("wf", wf_call), &async_peer];
            compare_user_cpu(&format!("T11 {case}"), &callers);
        }
        // hickory has no blocking client.
        let blocking_call = move |call_index| TOKIO.block_on(peer_call(call_index));
        compare_interfaces(&case, wf_call, &async_peer, ("hickory", blocking_call));
    }
}

fn check_addresses(addresses: impl Iterator<Item = IpAddr>) {
    assert_eq!(addresses.filter(|ip| *ip == V4 || *ip == V6).count(), 2);
}

fn create_hickory_resolver(address: SocketAddr) -> TokioResolver {
    let mut udp = ConnectionConfig::udp();
    udp.port = address.port();
    let server = NameServerConfig::new(address.ip(), true, vec![udp]);
    let config = ResolverConfig::from_parts(None, Vec::new(), vec![server]);
    let mut builder = TokioResolver::builder_with_config(config, TokioRuntimeProvider::default());
    let options = builder.options_mut();
    options.ip_strategy = LookupIpStrategy::Ipv4AndIpv6;
    options.use_hosts_file = ResolveHosts::Never;
    options.cache_size = 4096;
    builder.build().unwrap()
}
