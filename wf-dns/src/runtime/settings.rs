//! The settings of a resolver.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use wf_comm::tls::ClientTls;

use crate::{Hosts, NameServer, ResolvConf};
const SYSTEM_RESOLV_CONF: &str = "/etc/resolv.conf";

/// The settings of a [`Resolver`](crate::Resolver). The default uses the system's configuration.
#[derive(Clone, Debug)]
pub struct ResolverSettings {
    /// The name servers and search options. Default: `/etc/resolv.conf`. On macOS that file omits
    /// `/etc/resolver` and VPN servers, so with this default, address lookups use `getaddrinfo`.
    pub resolv_conf: Source<ResolvConf>,
    /// The static addresses, which take precedence over DNS. Default: `/etc/hosts`.
    pub hosts: Source<Hosts>,
    /// Whether `LOCALDOMAIN`, `RES_OPTIONS` and the host name's domain apply, as in glibc. Default:
    /// `true`.
    pub environment: bool,
    /// The server to use if `resolv_conf` lists none. Default: `127.0.0.1:53`, as in glibc.
    pub default_server: Option<NameServer>,
    /// The minimum interval between checks for changes to the files. Default: 2 s.
    pub reload_interval: Duration,
    /// The timeout of an entire lookup, independent of its callers' deadlines. Default: 30 s.
    pub timeout: Duration,
    /// The time that callers wait for the AAAA response after the A response. Default: 50 ms.
    pub ipv6_wait: Duration,
    /// The time that callers wait for the A response after IPv6 addresses arrive, which many hosts
    /// cannot reach. Default: 2 s.
    pub ipv4_wait: Duration,
    /// The lower bound on the TTL of cached records. Default: zero.
    pub min_ttl: Duration,
    /// The upper bound on the TTL of cached records. Default: 1 h.
    pub max_ttl: Duration,
    /// The upper bound on the TTL of cached NXDOMAIN and NODATA responses. Default: 30 s.
    pub max_negative_ttl: Duration,
    /// The time for which any other failure is cached, which limits the load on a failing server.
    /// Default: 1 s.
    pub failure_ttl: Duration,
    /// The approximate memory limit of the cache. Zero disables caching. Default: 8 MiB.
    pub cache_bytes: usize,
    /// The maximum number of distinct concurrent lookups. Further ones are rejected. Default:
    /// 16,384.
    pub max_lookups: usize,
    /// The maximum number of sockets per server. Further queries are queued. Default: 128.
    pub max_connections: usize,
    /// The TLS configuration for `tls://` servers. Default: the system's root certificates.
    pub tls: ClientTls,
}

/// The source of a [`ResolverSettings`] value.
#[derive(Clone, Debug)]
pub enum Source<T> {
    /// A file that is reloaded when it changes. A missing file is treated as empty.
    File(PathBuf),
    /// A constant value.
    Fixed(T),
}

impl Default for ResolverSettings {
    fn default() -> Self {
        Self {
            resolv_conf: Source::File(SYSTEM_RESOLV_CONF.into()),
            hosts: Source::File("/etc/hosts".into()),
            environment: true,
            default_server: Some(SocketAddr::from((Ipv4Addr::LOCALHOST, 53)).into()),
            reload_interval: Duration::from_secs(2),
            timeout: Duration::from_secs(30),
            ipv6_wait: Duration::from_millis(50),
            ipv4_wait: Duration::from_secs(2),
            min_ttl: Duration::ZERO,
            max_ttl: Duration::from_secs(3600),
            max_negative_ttl: Duration::from_secs(30),
            failure_ttl: Duration::from_secs(1),
            cache_bytes: 8 << 20,
            max_lookups: 16_384,
            max_connections: 128,
            tls: ClientTls::default(),
        }
    }
}

impl ResolverSettings {
    /// Returns whether `resolv_conf` is the system's file.
    pub(super) fn uses_system_resolv_conf(&self) -> bool {
        matches!(&self.resolv_conf, Source::File(path) if path == SYSTEM_RESOLV_CONF)
    }

    /// Uses `servers` and no system configuration: no search domains, hosts file or default server.
    pub fn with_servers(servers: impl IntoIterator<Item = NameServer>) -> Self {
        Self {
            resolv_conf: Source::Fixed(ResolvConf {
                servers: servers.into_iter().collect(),
                ..ResolvConf::default()
            }),
            hosts: Source::Fixed(Hosts::default()),
            environment: false,
            default_server: None,
            ..Self::default()
        }
    }

    /// Uses the files `resolv_conf` and `hosts`, and no system configuration.
    pub fn with_files(resolv_conf: impl Into<PathBuf>, hosts: impl Into<PathBuf>) -> Self {
        Self {
            resolv_conf: Source::File(resolv_conf.into()),
            hosts: Source::File(hosts.into()),
            ..Self::with_servers([])
        }
    }
}
