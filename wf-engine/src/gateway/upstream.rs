//! Validates `[upstreams.NAME]`, and builds the client settings that resolve it.

use std::fmt::Display;

use crate::comm::{Endpoint, Transport};
use crate::dns::Resolver;
use crate::settings::{Document, SettingsError};
use crate::upstream::policy::Balancer;
use crate::upstream::{Builder, Member, Names, Policy, Upstream, UpstreamSettings};
use crate::{ClientSettings, Result};

/// Returns the URL, without a path, through which the upstream `name` is called.
pub(super) fn format_origin(name: &str, upstream: &UpstreamSettings) -> String {
    let scheme = if upstream.tls { "https" } else { "http" };
    format!("{scheme}://{name}")
}

/// Whether any member of `upstream` is reached over TLS.
pub(super) fn uses_tls(upstream: &UpstreamSettings) -> bool {
    let has_tls_scheme =
        |member| parse_endpoint(member).is_some_and(|endpoint| endpoint.target().tls);
    upstream.tls || upstream.members.iter().any(has_tls_scheme)
}

/// Registers `upstream` in a registry of its own, and returns it with a copy of
/// `client` that resolves names there.
pub(super) fn register_isolated(
    upstream: Builder,
    client: &ClientSettings,
) -> Result<(ClientSettings, Upstream)> {
    let names = Names::new(Resolver::current());
    let upstream = upstream.register_in(&names)?;
    let client = ClientSettings {
        names: Some(names.into()),
        ..client.clone()
    };
    Ok((client, upstream))
}

/// Checks that the upstream `name` can serve HTTP as configured.
pub(super) fn validate_upstream(
    name: &str,
    upstream: &UpstreamSettings,
    document: &Document,
) -> Result<(), SettingsError> {
    let is_name_char = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    if !name.starts_with(|c: char| c.is_ascii_alphabetic()) || !name.chars().all(is_name_char) {
        let message = "a name starts with a letter, and has only letters, digits, '-', '_' and '.'";
        return Err(document.mistake(&[&"upstreams", &name], message));
    }
    let members_key: [&dyn Display; 3] = [&"upstreams", &name, &"members"];
    if upstream.members.is_empty() && upstream.discover.is_none() {
        return Err(document.mistake(&members_key, "list at least one, or set `discover`"));
    }
    Balancer::new(upstream.policy.clone(), upstream.members.clone())
        .map_err(|error| document.mistake(&members_key, error))?;
    for (index, member) in upstream.members.iter().enumerate() {
        let message = match parse_endpoint(member).map(|endpoint| endpoint.target().transport) {
            Some(Transport::Udp) => "HTTP does not run on UDP",
            // It would default to port 80.
            None if member.address.contains("://") => "an address with a scheme needs a port",
            _ if member.weight > 1 && matches!(upstream.policy, Policy::RoundRobin) => {
                "round_robin ignores weights; set `policy` to smooth_weighted"
            }
            _ => continue,
        };
        return Err(document.mistake(&[&"upstreams", &name, &"members", &index], message));
    }
    Ok(())
}

/// Rejects a member that would be called in plain text although the file
/// configures TLS for it.
pub(super) fn validate_tls(
    name: &str,
    upstream: &UpstreamSettings,
    has_client_tls: bool,
    document: &Document,
) -> Result<(), SettingsError> {
    if upstream.tls {
        return Ok(());
    }
    let reject = |key: &[&dyn Display], setting: &str| {
        let message = format!(
            "`{setting}` is set, but requests would be sent here without TLS; set `tls = true` in this upstream"
        );
        Err(document.mistake(key, message))
    };
    let shared_setting = if upstream.server_name.is_some() {
        Some("server_name")
    } else {
        (has_client_tls && uses_tls(upstream)).then_some("client.tls")
    };
    for (index, member) in upstream.members.iter().enumerate() {
        let endpoint = parse_endpoint(member);
        let target = endpoint.as_ref().map(Endpoint::target).unwrap_or_default();
        if target.tls {
            continue;
        }
        let key: [&dyn Display; 5] = [&"upstreams", &name, &"members", &index, &"server_name"];
        if document.line(&key).is_some() {
            return reject(&key[..4], "server_name");
        }
        // A Unix socket beside TLS members never leaves the host.
        let is_exempt = target.transport == Transport::Unix && uses_tls(upstream);
        if let Some(setting) = shared_setting.filter(|_| !is_exempt) {
            return reject(&key[..4], setting);
        }
    }
    match shared_setting.filter(|_| upstream.discover.is_some()) {
        Some(setting) => reject(&[&"upstreams", &name, &"discover"], setting),
        None => Ok(()),
    }
}

/// Returns `None` for an address without a port.
fn parse_endpoint(member: &Member) -> Option<Endpoint> {
    member.address.parse().ok()
}
