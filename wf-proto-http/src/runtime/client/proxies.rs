//! Selects the forward proxy for a URL.

use std::net::IpAddr;
use std::sync::{Arc, OnceLock};

use ipnet::IpNet;
use wf_comm::{ProxyConfig, Result, Target};
use wf_uri::Url;

use super::auth::encode_url_credentials;
use super::error::ClientError;

/// The port of a proxy whose URL has none, as in curl.
const DEFAULT_PORT: u16 = 1080;

/// The forward proxies of a client. The default has none.
///
/// An http URL is sent to its proxy in absolute form, and an https URL or an
/// upgrade through a CONNECT tunnel. The name of an upstream never goes to a proxy.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Proxies {
    /// A parse error is stored until a request needs the proxy.
    http: Option<Result<Arc<ProxyConfig>>>,
    https: Option<Result<Arc<ProxyConfig>>>,
    exceptions: Vec<Exception>,
    bypasses_loopback: bool,
}

#[derive(Clone, Debug)]
enum Exception {
    AllHosts,
    /// In lower case, with no dot at either end.
    Domain(String),
    Network(IpNet),
}

impl Proxies {
    /// One proxy for http and https, as `[http://][user:password@]host[:port]`.
    pub fn all(proxy: &str) -> Result<Self> {
        Self::default().http(proxy)?.https(proxy)
    }

    /// Sets the proxy for http URLs.
    pub fn http(mut self, proxy: &str) -> Result<Self> {
        self.http = Some(Ok(parse(proxy)?));
        Ok(self)
    }

    /// Sets the proxy for https URLs.
    pub fn https(mut self, proxy: &str) -> Result<Self> {
        self.https = Some(Ok(parse(proxy)?));
        Ok(self)
    }

    /// Adds hosts that are reached directly, written as in `no_proxy`: domains
    /// (with their subdomains), addresses and CIDR networks, or `*`.
    pub fn except(mut self, hosts: &str) -> Self {
        let entries = hosts.split(|c: char| c == ',' || c.is_whitespace());
        let entries = entries.filter(|entry| !entry.is_empty());
        self.exceptions.extend(entries.map(Exception::parse));
        self
    }

    /// The proxies of this process's environment; see [`from_vars`](Self::from_vars).
    pub fn from_env() -> Self {
        Self::from_vars(|name| Some(std::env::var_os(name)?.to_string_lossy().into()))
    }

    /// Reads `http_proxy`, `https_proxy`, `all_proxy` and `no_proxy` through `var`,
    /// as curl does: in lower case or else in upper, but never `HTTP_PROXY`, which
    /// a CGI request can set. Unlike curl, it reaches loopback hosts directly.
    pub fn from_vars(var: impl Fn(&str) -> Option<String>) -> Self {
        let find_first_set = |names: &[&'static str]| {
            let mut variables = names.iter().filter_map(|&name| Some((name, var(name)?)));
            variables.find(|(_, value)| !value.trim().is_empty())
        };
        let proxy = |names| {
            let (variable, value) =
                find_first_set(names).or_else(|| find_first_set(&["all_proxy", "ALL_PROXY"]))?;
            let to_variable_error = |cause| ClientError::ProxyVariable { variable, cause }.into();
            Some(parse(&value).map_err(to_variable_error))
        };
        let proxies = Self {
            http: proxy(&["http_proxy"]),
            https: proxy(&["https_proxy", "HTTPS_PROXY"]),
            exceptions: Vec::new(),
            bypasses_loopback: true,
        };
        proxies.except(
            &find_first_set(&["no_proxy", "NO_PROXY"])
                .unwrap_or_default()
                .1,
        )
    }

    fn is_bypassed(&self, host: &str) -> bool {
        let (name, address) = (host.trim_end_matches('.'), host.parse::<IpAddr>().ok());
        let matches_host = |exception: &Exception| match (exception, address) {
            (Exception::AllHosts, _) => true,
            (Exception::Domain(domain), None) => is_in_domain(name, domain),
            (Exception::Network(network), Some(address)) => network.contains(&address),
            _ => false,
        };
        self.bypasses_loopback && is_loopback(host) || self.exceptions.iter().any(matches_host)
    }
}

/// The proxy for `url`, from `configured` or else from the environment.
#[inline]
pub(super) fn select_proxy(
    configured: Option<&Proxies>,
    url: &Url,
    is_upstream: impl Fn(&str) -> bool,
) -> Result<Option<Arc<ProxyConfig>>> {
    static ENVIRONMENT: OnceLock<Proxies> = OnceLock::new();
    let host = url.host().unwrap_or_default();
    let proxies = match configured.or(ENVIRONMENT.get()) {
        Some(proxies) => proxies,
        // The environment is not read for a host that is never proxied.
        None if is_loopback(host) || is_upstream(host) => return Ok(None),
        None => ENVIRONMENT.get_or_init(Proxies::from_env),
    };
    let proxy = match url.scheme() {
        "https" => &proxies.https,
        _ => &proxies.http,
    };
    let is_applicable = |_: &_| !proxies.is_bypassed(host) && !is_upstream(host);
    proxy.as_ref().filter(is_applicable).cloned().transpose()
}

fn parse(proxy: &str) -> Result<Arc<ProxyConfig>> {
    let prefix = if proxy.contains("://") { "" } else { "http://" };
    let url = Url::parse(&format!("{prefix}{}", proxy.trim())).map_err(ClientError::Url)?;
    if url.scheme() != "http" {
        return Err(ClientError::ProxyScheme(url.scheme().into()).into());
    }
    let server = Target {
        host: url.host().ok_or(ClientError::NoHost)?,
        port: url.port().unwrap_or(DEFAULT_PORT),
        ..Target::default()
    };
    Ok(Arc::new(ProxyConfig::new(
        server.into(),
        encode_url_credentials(&url),
    )))
}

impl Exception {
    fn parse(entry: &str) -> Self {
        let unbracketed = entry.replace(['[', ']'], "");
        let address = unbracketed.parse::<IpAddr>().map(IpNet::from);
        match address.or_else(|_| unbracketed.parse()) {
            _ if entry == "*" => Self::AllHosts,
            Ok(network) => Self::Network(network),
            Err(_) => {
                let domain = entry.strip_prefix("*.").unwrap_or(entry);
                Self::Domain(domain.trim_matches('.').to_ascii_lowercase())
            }
        }
    }
}

fn is_in_domain(name: &str, domain: &str) -> bool {
    let rest = name.strip_suffix(domain);
    rest.is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

fn is_loopback(host: &str) -> bool {
    match host.parse::<IpAddr>() {
        Ok(address) => address.to_canonical().is_loopback() || address.is_unspecified(),
        Err(_) => is_in_domain(host.trim_end_matches('.'), "localhost"),
    }
}
