//! The bootstrap addresses, TLS mode and credentials of a cluster.

use std::fmt;

use wf_comm::{Endpoint, Result, Target, Transport};

use crate::error::invalid;

const DEFAULT_PORT: u16 = 9092;

/// The bootstrap brokers, and the connection options for all brokers of a cluster.
///
/// A string converts into one: `host:port` items, separated by commas or spaces. The port defaults
/// to 9092. A prefix of `kafkas://`, `tls://`, `SSL://` or `SASL_SSL://` on any item enables TLS
/// for all.
#[derive(Clone, Debug)]
pub struct Cluster {
    brokers: String,
    pub(crate) tls: bool,
    pub(crate) sasl: Option<Sasl>,
    pub(crate) client_id: String,
}

impl Cluster {
    /// Describes the cluster with the bootstrap list `brokers`.
    pub fn new(brokers: impl Into<String>) -> Self {
        Self {
            brokers: brokers.into(),
            tls: false,
            sasl: None,
            client_id: "wf".into(),
        }
    }

    /// Enables TLS, with the trusted roots of the client's settings.
    pub fn tls(mut self) -> Self {
        self.tls = true;
        self
    }

    /// Authenticates every connection with `sasl`.
    pub fn sasl(mut self, sasl: Sasl) -> Self {
        self.sasl = Some(sasl);
        self
    }

    /// Sets the client id, which brokers use for logs and quotas. Default: `wf`.
    pub fn client_id(mut self, id: impl Into<String>) -> Self {
        self.client_id = id.into();
        self
    }

    /// Validates the options, and returns the bootstrap endpoints.
    pub(crate) fn resolve(&mut self) -> Result<Vec<Endpoint>> {
        if self.brokers.contains('@') {
            let reason = "takes no user name or password; use `Cluster::sasl`";
            self.brokers.clear();
            return Err(invalid("the list of brokers", reason));
        }
        let mut endpoints = Vec::new();
        let items = self.brokers.split(|c: char| c == ',' || c.is_whitespace());
        for item in items.filter(|item| !item.is_empty()) {
            let (scheme, address) = item.split_once("://").unwrap_or(("tcp", item));
            match &*scheme.to_ascii_lowercase() {
                "tcp" | "kafka" | "plaintext" | "sasl_plaintext" => {}
                "tls" | "kafkas" | "ssl" | "sasl_ssl" => self.tls = true,
                _ => return Err(invalid(format!("{item:?}"), "has an unknown scheme")),
            }
            let address = address.trim_end_matches('/');
            let endpoint: Endpoint = if address.ends_with(']') || !address.contains(':') {
                format!("{address}:{DEFAULT_PORT}").parse()?
            } else {
                address.parse()?
            };
            if endpoint.target().transport != Transport::Tcp {
                return Err(invalid(format!("{item:?}"), "is not a TCP address"));
            }
            endpoints.push(endpoint);
        }
        if endpoints.is_empty() {
            return Err(invalid("the list of brokers", "is empty"));
        }
        if self.client_id.len() > i16::MAX as usize {
            return Err(invalid("the client id", "is over 32,767 bytes"));
        }
        if let Some(sasl) = &self.sasl {
            sasl.validate(self.tls)?;
        }
        let apply_tls = |plain: &Endpoint| self.endpoint(plain.target().host, plain.target().port);
        Ok(endpoints.iter().map(apply_tls).collect())
    }

    pub(crate) fn endpoint(&self, host: &str, port: u16) -> Endpoint {
        Endpoint::from(Target {
            host,
            port,
            tls: self.tls,
            ..Target::default()
        })
    }
}

impl<T: AsRef<str>> From<T> for Cluster {
    fn from(brokers: T) -> Self {
        Self::new(brokers.as_ref())
    }
}

/// A SASL mechanism, with a user name and a password.
#[derive(Clone)]
pub struct Sasl {
    pub(crate) mechanism: Mechanism,
    pub(crate) user: String,
    pub(crate) password: String,
    allows_cleartext: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mechanism {
    Plain,
    ScramSha256,
    ScramSha512,
}

impl Mechanism {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::ScramSha256 => "SCRAM-SHA-256",
            Self::ScramSha512 => "SCRAM-SHA-512",
        }
    }
}

impl Sasl {
    /// The PLAIN mechanism, which sends the password unhashed and therefore requires TLS.
    pub fn plain(user: impl Into<String>, password: impl Into<String>) -> Self {
        Self::new(Mechanism::Plain, user.into(), password.into())
    }

    /// SCRAM-SHA-256.
    pub fn scram_sha_256(user: impl Into<String>, password: impl Into<String>) -> Self {
        Self::new(Mechanism::ScramSha256, user.into(), password.into())
    }

    /// SCRAM-SHA-512.
    pub fn scram_sha_512(user: impl Into<String>, password: impl Into<String>) -> Self {
        Self::new(Mechanism::ScramSha512, user.into(), password.into())
    }

    /// Allows PLAIN without TLS, which exposes the password to the network.
    pub fn allow_cleartext(mut self) -> Self {
        self.allows_cleartext = true;
        self
    }

    fn new(mechanism: Mechanism, user: String, password: String) -> Self {
        Self {
            mechanism,
            user,
            password,
            allows_cleartext: false,
        }
    }

    fn validate(&self, tls: bool) -> Result<()> {
        if self.user.is_empty() || self.user.contains('\0') || self.password.contains('\0') {
            let reason = "needs a user name, and no NUL in that or in the password";
            return Err(invalid("SASL", reason));
        }
        if self.mechanism == Mechanism::Plain && !tls && !self.allows_cleartext {
            let reason = "would send the password in cleartext; use TLS, or `allow_cleartext`";
            return Err(invalid("SASL PLAIN", reason));
        }
        Ok(())
    }
}

impl fmt::Debug for Sasl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Sasl({} as {:?})", self.mechanism.name(), self.user)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_may_mix_separators_schemes_and_case() {
        let endpoints = Cluster::new(" a:1, SSL://B/\r\n[::1],").resolve().unwrap();
        let names: Vec<_> = endpoints.iter().map(Endpoint::to_string).collect();
        assert_eq!(names, ["a:1", "b:9092", "[::1]:9092"]);
        assert!(endpoints.iter().all(|endpoint| endpoint.target().tls));
    }

    #[test]
    fn an_invalid_list_is_rejected_without_revealing_a_password() {
        for (list, expected_text) in [
            (" , ", "is empty"),
            ("http://a", "unknown scheme"),
            ("a:port", "not an address"),
            ("unix:/socket", "not a TCP address"),
            ("kafka://me:secret@a", "Cluster::sasl"),
        ] {
            let error = Cluster::new(list).resolve().unwrap_err().to_string();
            assert!(
                error.contains(expected_text) && !error.contains("secret"),
                "{error}"
            );
        }
    }
}
