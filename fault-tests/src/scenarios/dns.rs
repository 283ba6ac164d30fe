//! DNS scenarios, through the resolver.

use std::sync::Arc;

use wf::Result;
use wf::comm::client::Load;
use wf::dns::{Data, NameServer, Resolver, ResolverSettings, Type};

use crate::servers::derive_addresses;
use crate::{ClientConfig, Payload, ScenarioClient};

fn create_resolver(server: NameServer, config: &ClientConfig) -> Resolver {
    let mut settings = ResolverSettings::with_servers([server]);
    // A small cache fills early, so that the soak test does not report its growth as a leak.
    settings.cache_bytes = 64 * 1024;
    if config.settings.max_connections > 0 {
        settings.max_connections = config.settings.max_connections;
    }
    Resolver::new(settings)
}

/// Queries A and AAAA records concurrently.
pub(super) fn create_udp_client(config: ClientConfig) -> Result<ScenarioClient> {
    let call = async |resolver: Arc<Resolver>, payload: Payload| {
        let text = payload.concat();
        let answer = resolver.lookup_ip(&format!("{text}.test.")).await?;
        let (actual, expected) = (Vec::from_iter(answer.ips()), derive_addresses(&text));
        let is_partial_match =
            answer.is_partial() && expected.iter().any(|address| actual == [*address]);
        Ok(if actual == expected || is_partial_match {
            text
        } else {
            format!("{actual:?}")
        })
    };
    let resolver = create_resolver(config.address.into(), &config);
    Ok(ScenarioClient::new(resolver, |_| Load::default(), call))
}

pub(super) fn create_tcp_client(config: ClientConfig) -> Result<ScenarioClient> {
    let call = async |resolver: Arc<Resolver>, payload: Payload| {
        let name = format!("{}.test.", payload.concat());
        let answer = resolver.lookup(&name, Type::TXT).await?;
        let text = answer.records().map(|record| match record.data {
            Data::Txt(txt) => txt.strings().map(String::from_utf8_lossy).collect(),
            other => format!("{other:?}"),
        });
        Ok(text.collect())
    };
    let resolver = create_resolver(format!("tcp://{}", config.address).parse()?, &config);
    Ok(ScenarioClient::new(resolver, |_| Load::default(), call))
}
