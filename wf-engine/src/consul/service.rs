//! A service registration, which serializes to the agent's JSON.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::Serialize;

use super::api::format_duration;
use super::instance::Health;

/// One instance of a service, for [`Client::register`](super::Client::register).
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "PascalCase")]
#[must_use]
pub struct Service {
    #[serde(rename = "ID")]
    id: String,
    name: String,
    #[serde(flatten)]
    address: ServiceAddress,
    tags: Vec<String>,
    meta: BTreeMap<String, String>,
    tagged_addresses: BTreeMap<String, ServiceAddress>,
    weights: Weights,
    checks: Vec<Check>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "PascalCase")]
struct ServiceAddress {
    address: String,
    port: u16,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "PascalCase")]
struct Weights {
    passing: u16,
    warning: u16,
}

impl Service {
    /// Creates an instance of the service `name`. Its id is `name-host-port`, so that several
    /// instances can register with one agent.
    pub fn new(name: impl Into<String>, host: impl fmt::Display, port: u16) -> Self {
        let (name, address) = (name.into(), host.to_string());
        Self {
            id: format!("{name}-{address}-{port}"),
            name,
            address: ServiceAddress { address, port },
            tags: Vec::new(),
            meta: BTreeMap::new(),
            tagged_addresses: BTreeMap::new(),
            weights: Weights {
                passing: 1,
                warning: 1,
            },
            checks: Vec::new(),
        }
    }

    /// Returns the id, for [`Client::deregister`](super::Client::deregister).
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Replaces the default id.
    pub fn with_id(mut self, id: impl Into<String>) -> Self {
        self.id = id.into();
        self
    }

    /// Adds a tag.
    pub fn tag(mut self, tag: impl Into<String>) -> Self {
        self.tags.push(tag.into());
        self
    }

    /// Adds a metadata entry.
    pub fn meta(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.meta.insert(key.into(), value.into());
        self
    }

    /// Adds an address for another network, such as `wan`.
    pub fn tagged_address(
        mut self,
        tag: impl Into<String>,
        host: impl fmt::Display,
        port: u16,
    ) -> Self {
        let address = host.to_string();
        self.tagged_addresses
            .insert(tag.into(), ServiceAddress { address, port });
        self
    }

    /// Sets the weight that applies while all checks pass. The minimum and default is 1.
    pub fn weight(mut self, weight: u16) -> Self {
        self.weights.passing = weight;
        self
    }

    /// Adds a check for the agent to run.
    pub fn check(mut self, check: Check) -> Self {
        self.checks.push(check);
        self
    }
}

/// A health check that the agent runs.
#[derive(Clone, Serialize)]
#[serde(rename_all = "PascalCase")]
#[must_use]
pub struct Check {
    #[serde(flatten)]
    probe: Probe,
    #[serde(skip_serializing_if = "Option::is_none")]
    method: Option<String>,
    header: BTreeMap<String, Vec<String>>,
    interval: String,
    timeout: String,
    status: Health,
    #[serde(skip_serializing_if = "Option::is_none")]
    deregister_critical_service_after: Option<String>,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "UPPERCASE")]
enum Probe {
    Http(String),
    Tcp(String),
}

impl Check {
    /// Creates a check that passes if a request for `url` returns a 2xx status.
    pub fn http(url: impl Into<String>) -> Self {
        Self::new(Probe::Http(url.into()))
    }

    /// Creates a check that passes if `address` (`host:port`) accepts a TCP connection.
    pub fn tcp(address: impl fmt::Display) -> Self {
        Self::new(Probe::Tcp(address.to_string()))
    }

    fn new(probe: Probe) -> Self {
        Self {
            probe,
            method: None,
            header: BTreeMap::new(),
            interval: "5s".into(),
            timeout: "10s".into(),
            status: Health::Critical,
            deregister_critical_service_after: None,
        }
    }

    /// Sets the method of an HTTP check. Default: GET.
    pub fn method(mut self, method: crate::http::Method) -> Self {
        self.method = Some(method.to_string());
        self
    }

    /// Adds a header to an HTTP check.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.header
            .entry(name.into())
            .or_default()
            .push(value.into());
        self
    }

    /// Sets the interval between runs. Default: 5 s.
    pub fn interval(mut self, interval: Duration) -> Self {
        self.interval = format_duration(interval);
        self
    }

    /// Sets the timeout of each run. Default: 10 s.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = format_duration(timeout);
        self
    }

    /// Sets the status before the first run. Default: critical.
    #[doc(alias = "initial_status")]
    pub fn initially(mut self, health: Health) -> Self {
        self.status = health;
        self
    }

    /// Makes the agent permanently deregister the service after the check has been critical for
    /// `duration`. By default the service stays registered.
    pub fn deregister_after(mut self, duration: Duration) -> Self {
        self.deregister_critical_service_after = Some(format_duration(duration));
        self
    }
}

/// Omits the URL and headers, which may contain secrets.
impl fmt::Debug for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Check(every {})", self.interval)
    }
}
