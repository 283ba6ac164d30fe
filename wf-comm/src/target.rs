//! The destination of a call.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use wf_uri::Url;

use crate::{Error, Fault};

/// The socket type used to reach a server.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Transport {
    /// TCP.
    #[default]
    Tcp,
    /// UDP.
    Udp,
    /// A Unix stream socket, whose path is stored as the host.
    Unix,
}

/// A server address, borrowed from a request or a client. Two calls can share a connection if and
/// only if they use the same client and their targets are equal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Target<'a> {
    /// A host name, an IP address without brackets, or a Unix socket path.
    pub host: &'a str,
    /// The port, or 0 for a Unix socket or an upstream name without a port.
    pub port: u16,
    /// The socket type.
    pub transport: Transport,
    /// Whether the connection uses TLS.
    pub tls: bool,
    /// The name to verify the certificate against, if it differs from `host`.
    pub server_name: Option<&'a str>,
    /// The forward proxy to connect through.
    pub proxy: Option<&'a ProxyConfig>,
}

/// A forward proxy. The session reads it from its target, requests a connection to the server, and
/// then calls [`Wire::start_tls`](crate::Wire::start_tls) if the target uses TLS.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ProxyConfig {
    server: Endpoint,
    credentials: Option<String>,
    always_tunnel: bool,
}

impl ProxyConfig {
    /// Creates a proxy at `server`, with `credentials` in the protocol's format.
    pub fn new(server: Endpoint, credentials: Option<String>) -> Self {
        Self {
            server,
            credentials,
            always_tunnel: false,
        }
    }

    /// Returns a copy that tunnels even to a plaintext target, and therefore has separate
    /// connections. `credentials` are used if the proxy has none.
    #[must_use]
    pub fn to_tunnel(&self, credentials: Option<&str>) -> Self {
        Self {
            server: self.server.clone(),
            credentials: self.credentials().or(credentials).map(Into::into),
            always_tunnel: true,
        }
    }

    /// Returns the credentials to send to the proxy.
    pub fn credentials(&self) -> Option<&str> {
        self.credentials.as_deref()
    }
}

impl fmt::Debug for ProxyConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ProxyConfig({})", self.server)
    }
}

impl Target<'_> {
    /// Returns whether the connection is tunnelled through a proxy.
    pub fn is_tunnelled(self) -> bool {
        self.proxy
            .is_some_and(|proxy| self.tls || proxy.always_tunnel)
    }

    /// Returns the target to connect to: the proxy if there is one, otherwise the server.
    pub(crate) fn first_hop(self) -> Self {
        self.proxy.map_or(self, |proxy| proxy.server.target())
    }
}

/// An owned [`Target`].
///
/// It is parsed from `host:port`, optionally prefixed with `tcp://`, `tls://` or `udp://`, or from
/// `unix:/path`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Endpoint {
    host: Box<str>,
    server_name: Option<Box<str>>,
    proxy: Option<Box<ProxyConfig>>,
    /// The fields of the target that contain no references.
    scalar_fields: Target<'static>,
}

impl Endpoint {
    /// Parses an address, or an upstream name. The latter needs no port, and then has port 0.
    pub(crate) fn parse_address_or_upstream(text: &str) -> Result<Self, Error> {
        parse_endpoint(text.trim(), true).ok_or_else(|| create_parse_error(text))
    }

    /// Borrows this endpoint as a [`Target`].
    #[inline]
    pub fn target(&self) -> Target<'_> {
        Target {
            host: &self.host,
            server_name: self.server_name.as_deref(),
            proxy: self.proxy.as_deref(),
            ..self.scalar_fields
        }
    }
}

impl From<Target<'_>> for Endpoint {
    fn from(target: Target<'_>) -> Self {
        Self {
            host: target.host.into(),
            server_name: target.server_name.map(Into::into),
            proxy: target.proxy.cloned().map(Box::new),
            scalar_fields: Target {
                proxy: None,
                host: "",
                server_name: None,
                port: target.port,
                transport: target.transport,
                tls: target.tls,
            },
        }
    }
}

impl FromStr for Endpoint {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        parse_endpoint(text.trim(), false).ok_or_else(|| create_parse_error(text))
    }
}

fn create_parse_error(text: &str) -> Error {
    let text = text.rsplit('@').next().unwrap_or_default().to_owned();
    Fault::BadAddress { text }.into()
}

fn parse_endpoint(text: &str, allow_upstream: bool) -> Option<Endpoint> {
    let mut target = Target::default();
    if let Some((scheme, path)) = text.split_once(':')
        && scheme.eq_ignore_ascii_case("unix")
        && path.parse::<u16>().is_err()
    {
        target.host = path.strip_prefix("//").unwrap_or(path);
        target.transport = Transport::Unix;
        return (!target.host.is_empty()).then(|| target.into());
    }
    let prefix = if text.contains("://") { "" } else { "tcp://" };
    let url = Url::parse(&format!("{prefix}{text}")).ok()?;
    match url.scheme() {
        "tcp" => {}
        "tls" => target.tls = true,
        "udp" => target.transport = Transport::Udp,
        _ => return None,
    }
    target.host = url.host().filter(|host| !host.is_empty())?;
    let may_be_upstream = allow_upstream && target.host.parse::<IpAddr>().is_err();
    target.port = url.port().or(may_be_upstream.then_some(0))?;
    let is_authority_only = !text.contains(['@', '?', '#']) && matches!(url.path(), "" | "/");
    is_authority_only.then(|| target.into())
}

impl fmt::Display for Target<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port, .. } = self;
        match self.transport {
            Transport::Unix => write!(f, "unix:{host}"),
            _ if host.contains(':') => write!(f, "[{host}]:{port}"),
            _ => write!(f, "{host}:{port}"),
        }?;
        self.proxy
            .map_or(Ok(()), |proxy| write!(f, " via {}", proxy.server))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.target().fmt(f)
    }
}

impl From<Transport> for wf_sys::Transport {
    fn from(transport: Transport) -> Self {
        match transport {
            Transport::Tcp | Transport::Unix => Self::Stream,
            Transport::Udp => Self::Datagram,
        }
    }
}
