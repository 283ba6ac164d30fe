//! A discovered service instance, and its deserialization from the health endpoint's JSON.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::comm::Target;

/// One instance of a service.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(from = "Entry")]
#[non_exhaustive]
pub struct Instance {
    /// The instance id, which is unique within its node.
    pub id: String,
    /// The node name.
    pub node: String,
    /// The node's datacenter.
    pub datacenter: String,
    /// The service address, or the node address if that is empty.
    pub host: String,
    /// The port, or 0 if none is registered.
    pub port: u16,
    /// The service tags.
    pub tags: Vec<String>,
    /// The service metadata.
    pub meta: BTreeMap<String, String>,
    /// The worst status among `checks`.
    pub health: Health,
    /// The weight for the current `health`, which is 0 if that is critical.
    pub weight: u16,
    /// The service's checks and its node's checks.
    pub checks: Vec<CheckReport>,
    /// The weight while all checks pass.
    pub(super) passing_weight: u16,
}

/// The latest result of one check.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "PascalCase")]
#[non_exhaustive]
pub struct CheckReport {
    /// The check's name.
    pub name: String,
    /// The check's status.
    pub status: Health,
    /// The check's latest output.
    #[serde(default)]
    pub output: String,
}

/// The status of a check, ordered from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    /// The check passes.
    Passing,
    /// The service is operational but degraded.
    Warning,
    /// The check fails, or the service is in maintenance mode.
    #[serde(other)]
    Critical,
}

impl Instance {
    /// Returns the address as `host:port`.
    pub fn address(&self) -> String {
        let (host, port) = (&*self.host, self.port);
        Target {
            host,
            port,
            ..Target::default()
        }
        .to_string()
    }
}

/// Consul serializes an empty list or map as `null`, so those fields are `Option`s.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Entry {
    node: Node,
    service: Service,
    checks: Option<Vec<CheckReport>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Node {
    node: String,
    address: String,
    datacenter: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Service {
    #[serde(rename = "ID")]
    id: String,
    address: Option<String>,
    port: Option<u16>,
    tags: Option<Vec<String>>,
    meta: Option<BTreeMap<String, String>>,
    weights: Option<Weights>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Weights {
    passing: u16,
    warning: u16,
}

impl From<Entry> for Instance {
    fn from(
        Entry {
            node,
            service,
            checks,
        }: Entry,
    ) -> Self {
        let checks = checks.unwrap_or_default();
        let health = checks
            .iter()
            .map(|check| check.status)
            .max()
            .unwrap_or(Health::Passing);
        Self {
            id: service.id,
            node: node.node,
            datacenter: node.datacenter.unwrap_or_default(),
            host: service
                .address
                .filter(|address| !address.is_empty())
                .unwrap_or(node.address),
            port: service.port.unwrap_or(0),
            tags: service.tags.unwrap_or_default(),
            meta: service.meta.unwrap_or_default(),
            health,
            passing_weight: service
                .weights
                .as_ref()
                .map_or(1, |weights| weights.passing),
            weight: match (health, service.weights) {
                (Health::Critical, _) => 0,
                (_, None) => 1,
                (Health::Passing, Some(weights)) => weights.passing,
                (Health::Warning, Some(weights)) => weights.warning,
            },
            checks,
        }
    }
}
