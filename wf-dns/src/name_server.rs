//! The address of a name server.

use alloc::string::{String, ToString};
use core::fmt;
use core::net::{IpAddr, SocketAddr};
use core::str::FromStr;

use crate::TextError;

/// The address and transport of a name server.
///
/// It parses from `192.0.2.1`, `192.0.2.1:5353`, `::1`, `[::1]:5353` or `fe80::1%eth0`, optionally
/// prefixed with `udp://`, `tcp://` or `tls://`. The TLS server name follows a `#`, as in
/// `tls://192.0.2.1#dns.example`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct NameServer {
    /// An IP address with an optional zone id.
    pub(crate) host: String,
    pub(crate) port: u16,
    pub(crate) transport: Transport,
    pub(crate) tls_name: Option<String>,
}

/// The transport protocol for queries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Transport {
    /// UDP, with a retry over TCP if the response is truncated.
    Udp,
    /// TCP.
    Tcp,
    /// TLS (RFC 7858).
    Tls,
}

impl NameServer {
    /// Returns the IP address, followed by `%` and the zone id if there is one.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// Returns the port.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Returns the transport protocol.
    pub fn transport(&self) -> Transport {
        self.transport
    }

    /// Replaces the UDP transport with TCP. Other transports are unchanged.
    pub fn without_udp(mut self) -> Self {
        if self.transport == Transport::Udp {
            self.transport = Transport::Tcp;
        }
        self
    }
}

/// Uses the UDP transport.
impl From<SocketAddr> for NameServer {
    fn from(address: SocketAddr) -> Self {
        Self {
            host: match address {
                SocketAddr::V6(v6) if v6.scope_id() != 0 => {
                    alloc::format!("{}%{}", v6.ip(), v6.scope_id())
                }
                _ => address.ip().to_string(),
            },
            port: address.port(),
            transport: Transport::Udp,
            tls_name: None,
        }
    }
}

impl FromStr for NameServer {
    type Err = TextError;

    fn from_str(text: &str) -> Result<Self, TextError> {
        parse_name_server(text.trim())
            .map_err(|reason| TextError::new(text, "a name server", reason))
    }
}

fn parse_name_server(text: &str) -> Result<NameServer, &'static str> {
    const INVALID_HOST: &str =
        "expected an IP address, such as 192.0.2.1, 192.0.2.1:53 or [::1]:53";
    let (scheme, remainder) = text.split_once("://").unwrap_or(("udp", text));
    let (transport, default_port) = match scheme.to_ascii_lowercase().as_str() {
        "udp" | "dns" => (Transport::Udp, "53"),
        "tcp" => (Transport::Tcp, "53"),
        "tls" | "dnss" => (Transport::Tls, "853"),
        _ => return Err("the scheme must be udp, tcp or tls"),
    };
    let (remainder, tls_name, default_port) = match remainder.split_once('#') {
        Some((remainder, name)) if transport == Transport::Tls => {
            (remainder, Some(name), default_port)
        }
        // dig, dnsmasq and BIND separate the port with `#`.
        Some((remainder, port)) => (remainder, None, port),
        None => (remainder, None, default_port),
    };
    let remainder = remainder.strip_suffix('/').unwrap_or(remainder);
    let (host, port) = match remainder
        .strip_prefix('[')
        .map(|remainder| remainder.split_once(']'))
    {
        Some(Some((host, ""))) => (host, default_port),
        Some(Some((host, port))) => (host, port.strip_prefix(':').ok_or(INVALID_HOST)?),
        Some(None) => return Err(INVALID_HOST),
        None => {
            let with_port = remainder
                .split_once(':')
                .filter(|(_, port)| !port.contains(':'));
            with_port.unwrap_or((remainder, default_port))
        }
    };
    if host.parse::<IpAddr>().is_err() && !has_zone_id(host) {
        return Err(INVALID_HOST);
    }
    let port = port.parse().ok().filter(|&port| port != 0);
    Ok(NameServer {
        host: host.into(),
        port: port.ok_or("the port must be from 1 to 65535")?,
        transport,
        tls_name: tls_name.filter(|name| !name.is_empty()).map(Into::into),
    })
}

/// Returns whether `host` is an IPv6 address with a zone id, such as `fe80::1%eth0`.
pub(crate) fn has_zone_id(host: &str) -> bool {
    let is_zone_char = |c: char| c.is_ascii_alphanumeric() || "-_.@".contains(c);
    host.split_once('%').is_some_and(|(ip, zone)| {
        matches!(ip.parse(), Ok(IpAddr::V6(_)))
            && !zone.is_empty()
            && zone.chars().all(is_zone_char)
    })
}

impl fmt::Display for NameServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.transport {
            Transport::Udp => "",
            Transport::Tcp => "tcp://",
            Transport::Tls => "tls://",
        })?;
        if self.host.contains(':') {
            write!(f, "[{}]:{}", self.host, self.port)?
        } else {
            write!(f, "{}:{}", self.host, self.port)?
        }
        self.tls_name
            .iter()
            .try_for_each(|name| write!(f, "#{name}"))
    }
}
