//! The running upstreams of the gateway, each with the proxy that calls it.
//!
//! Each has its own name registry, so an old and a new upstream of the same name
//! can coexist, and the old one's health checks end with its last request. An
//! upstream that a reload leaves unchanged keeps its connections and health state.

use std::collections::HashMap;

use super::config::Config;
use super::upstream::{format_origin, register_isolated, uses_tls};
use crate::http::ReverseProxy;
use crate::settings::Document;
use crate::upstream::{Member, Upstream, UpstreamSettings};
use crate::{Error, Result};

/// Keyed by lower-case upstream name.
#[derive(Default)]
pub(super) struct Backends(HashMap<String, Backend>);

#[derive(Clone)]
struct Backend {
    proxy: ReverseProxy,
    upstream: Upstream,
    settings: UpstreamSettings,
    /// The serialized settings that it was built from.
    fingerprint: toml::Value,
}

impl Backends {
    /// Builds the backends of `config`, and reuses those of `self` that are unchanged.
    pub(super) fn rebuild(&self, config: &Config, document: &Document) -> Result<Self> {
        let has_client_tls = config.has_client_tls()?;
        let mut backends = HashMap::new();
        for (name, upstream) in &config.upstreams {
            let check = config.checks.get(name);
            let inputs = (upstream, check.as_slice(), &config.client);
            let fingerprint = toml::Value::try_from(inputs).map_err(Error::other)?;
            // The contents of TLS files may change while their names do not.
            let reads_files = has_client_tls && uses_tls(upstream);
            let mut backend = match self.0.get(name) {
                Some(old) if old.fingerprint == fingerprint && !reads_files => old.clone(),
                old => Backend::start(name, config, old, fingerprint)
                    .map_err(|error| document.mistake(&[&"upstreams", name], error))?,
            };
            backend.proxy = backend.proxy.trusted_proxies(&config.trusted_proxies)?;
            backends.insert(name.clone(), backend);
        }
        Ok(Self(backends))
    }

    /// Returns the proxy for `name`, which must be an upstream of the configuration.
    pub(super) fn get_proxy(&self, name: &str) -> &ReverseProxy {
        &self.0[name].proxy
    }
}

impl Backend {
    fn start(
        name: &str,
        config: &Config,
        previous: Option<&Self>,
        fingerprint: toml::Value,
    ) -> Result<Self> {
        let settings = config.upstreams[name].clone();
        let discovered = previous.map_or(Vec::new(), |old| old.list_discovered(&settings));
        let builder = Upstream::builder(name).last_known(discovered);
        let mut builder = builder.settings(settings.clone());
        if let Some(check) = config.checks.get(name) {
            builder = builder.check(check.build_check(name, &settings, &config.client));
        }
        let (client, upstream) = register_isolated(builder, &config.client)?;
        Ok(Self {
            proxy: ReverseProxy::with_settings(format_origin(name, &settings), client)?,
            upstream,
            settings,
            fingerprint,
        })
    }

    /// Returns its discovered members, if `next` discovers from the same records.
    fn list_discovered(&self, next: &UpstreamSettings) -> Vec<Member> {
        if next.discover.is_none() || next.discover != self.settings.discover {
            return Vec::new();
        }
        let is_discovered = |member: &Member| {
            let mut listed = self.settings.members.iter();
            listed.all(|listed| listed.address != member.address)
        };
        let members = self.upstream.members().into_iter();
        members
            .map(|status| status.member)
            .filter(is_discovered)
            .collect()
    }
}
