//! The servers of a client.

use std::fmt;
use std::sync::Arc;

use wf_comm::{ClientSettings, Endpoint, Result};

use super::error::create_url_error;
use super::url::{DEFAULT_PORT, ServerUrl};

const DEFAULT_SENTINEL_PORT: u16 = 26379;

/// The servers of a [`Client`](super::Client): one URL, a cluster, or a primary that sentinels
/// monitor.
///
/// A URL is `redis://[[user:]password@]host[:port][/db]`, the same with `rediss` for TLS,
/// `unix:///path`, or `redis-sentinel://[[user:]password@]host[:port],...[/db]#name`. The host may
/// name an upstream. The manual lists the other schemes and the query options.
#[derive(Clone)]
pub struct Servers(Urls);

#[derive(Clone)]
enum Urls {
    Single(String),
    Cluster(Vec<String>),
    Sentinel {
        sentinels: Vec<String>,
        primary: String,
    },
}

/// How a client finds its servers.
pub(super) enum Deployment {
    Standalone,
    Cluster {
        seeds: Vec<Arc<Endpoint>>,
    },
    Sentinel {
        sentinels: Vec<ServerUrl>,
        primary_name: String,
    },
}

impl Servers {
    /// A Redis Cluster, discovered through any of `seeds`. The credentials and options of the first
    /// apply to every node. All nodes use TLS if any seed does.
    pub fn cluster(seeds: impl IntoIterator<Item: Into<String>>) -> Self {
        Self(Urls::Cluster(seeds.into_iter().map(Into::into).collect()))
    }

    /// The primary that `sentinels` monitor. The host of the URL `primary` is its name, as in
    /// `redis://:password@mymaster/0`. Each URL has its own credentials.
    pub fn sentinel(
        sentinels: impl IntoIterator<Item: Into<String>>,
        primary: impl Into<String>,
    ) -> Self {
        Self(Urls::Sentinel {
            sentinels: sentinels.into_iter().map(Into::into).collect(),
            primary: primary.into(),
        })
    }

    /// Returns the URL that configures the data connections, and how their servers are found.
    pub(super) fn parse(self, settings: &ClientSettings) -> Result<(ServerUrl, Deployment)> {
        let parse_list = |urls: &[String], default_port| {
            if urls.is_empty() {
                return Err(create_url_error("the list of URLs is empty"));
            }
            urls.iter()
                .map(|url| ServerUrl::parse(url, default_port, settings))
                .collect::<Result<Vec<_>>>()
        };
        match self.0 {
            Urls::Single(url) => match split_sentinel_url(url.trim())? {
                Some(urls) => Self(urls).parse(settings),
                None => Ok((
                    ServerUrl::parse(&url, DEFAULT_PORT, settings)?,
                    Deployment::Standalone,
                )),
            },
            Urls::Cluster(urls) => {
                let mut urls = parse_list(&urls, DEFAULT_PORT)?;
                // Otherwise one seed could receive another's credentials in clear text.
                let uses_tls = urls.iter().any(|url| url.endpoint.target().tls);
                let to_seed = |url: &ServerUrl| {
                    let mut target = url.endpoint.target();
                    target.tls = uses_tls;
                    Arc::new(target.into())
                };
                let seeds = urls.iter().map(to_seed).collect();
                Ok((urls.swap_remove(0), Deployment::Cluster { seeds }))
            }
            Urls::Sentinel { sentinels, primary } => {
                let sentinels = parse_list(&sentinels, DEFAULT_SENTINEL_PORT)?;
                let url = ServerUrl::parse(&primary, DEFAULT_PORT, settings)?;
                let primary_name = url
                    .primary_name
                    .clone()
                    .unwrap_or_else(|| restore_case(&primary, url.endpoint.target().host));
                Ok((
                    url,
                    Deployment::Sentinel {
                        sentinels,
                        primary_name,
                    },
                ))
            }
        }
    }
}

impl<T: AsRef<str>> From<T> for Servers {
    fn from(url: T) -> Self {
        Self(Urls::Single(url.as_ref().into()))
    }
}

/// Omits the URLs, which may contain passwords.
impl fmt::Debug for Servers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Servers").finish_non_exhaustive()
    }
}

/// Splits a `redis-sentinel://` URL, whose credentials are the primary's. Returns `None` for
/// another scheme.
fn split_sentinel_url(url: &str) -> Result<Option<Urls>> {
    let (scheme, rest) = url.split_once("://").unwrap_or_default();
    let scheme = scheme.to_ascii_lowercase();
    let Some(scheme) = scheme.strip_suffix("-sentinel") else {
        return Ok(None);
    };
    let (authority, rest) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    if rest.contains('@') {
        return Err(create_url_error(
            "in a password, write / ? # @ as %2F %3F %23 %40",
        ));
    }
    let (credentials, hosts) =
        authority.split_at(authority.rfind('@').map_or(0, |index| index + 1));
    let path_and_query = match rest.split_once('#') {
        Some((rest, name)) if !name.is_empty() => {
            let separator = if rest.contains('?') { '&' } else { '?' };
            format!(
                "{rest}{separator}sentinelMasterId={}",
                name.replace('+', "%2B")
            )
        }
        None if rest.to_ascii_lowercase().contains("sentinelmasterid=") => rest.to_owned(),
        _ => {
            return Err(create_url_error(
                "the primary's name is missing; add #name or ?sentinelMasterId=name",
            ));
        }
    };
    Ok(Some(Urls::Sentinel {
        sentinels: hosts
            .split(',')
            .map(|host| format!("{scheme}://{host}"))
            .collect(),
        primary: format!("{scheme}://{credentials}primary{path_and_query}"),
    }))
}

/// Returns `host` in the letter case that it has in `url`. A primary's name is case-sensitive.
fn restore_case(url: &str, host: &str) -> String {
    let tail = &url[url.rfind('@').or(url.find("//")).unwrap_or(0)..];
    let start = tail.to_ascii_lowercase().find(host);
    start
        .map_or(host, |start| &tail[start..start + host.len()])
        .to_owned()
}
