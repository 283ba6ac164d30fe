//! The client of one Consul agent.

use std::collections::BTreeMap;
use std::fmt;

use super::api::{AgentApi, join_path, send_request};
use super::instance::Instance;
use super::service::Service;
use super::watch::{Query, Watch};
use crate::http::Method;
use crate::{ClientSettings, Error, Result};

/// A client of one Consul agent. Clones share a connection pool.
#[derive(Clone)]
#[must_use]
pub struct Client(AgentApi);

impl Client {
    /// Creates a client for `agent`, which is `host:port` or an `http` or `https` URL.
    pub fn new(agent: impl AsRef<str>) -> Result<Self> {
        Self::with_settings(agent, ClientSettings::default())
    }

    /// Creates a client with the limits and TLS configuration in `settings`.
    pub fn with_settings(agent: impl AsRef<str>, settings: ClientSettings) -> Result<Self> {
        AgentApi::new(agent.as_ref(), settings).map(Self)
    }

    /// Sets the ACL token.
    pub fn token(mut self, token: &str) -> Self {
        self.0.token = Some(token.trim().into());
        self
    }

    /// Sets the datacenter to query. Default: the agent's.
    pub fn datacenter(mut self, name: impl Into<String>) -> Self {
        self.0.datacenter = Some(name.into());
        self
    }

    /// Sets the Consul Enterprise namespace.
    pub fn namespace(mut self, name: impl Into<String>) -> Self {
        self.0.namespace = Some(name.into());
        self
    }

    /// Registers `service` with the agent. An existing registration with the same id is replaced,
    /// including its checks.
    pub async fn register(&self, service: &Service) -> Result<()> {
        let body = serde_json::to_vec(service).map_err(Error::other)?;
        let (path, parameters) = (
            "agent/service/register",
            [("replace-existing-checks", "true")],
        );
        let request = self.0.build_request(Method::PUT, path, parameters.into());
        let request = request.header("Content-Type", "application/json");
        send_request(request.body(body)).await.map(drop)
    }

    /// Removes the service with this [`id`](Service::id) from the agent.
    pub async fn deregister(&self, id: &str) -> Result<()> {
        let path = join_path("agent/service/deregister", id)?;
        let request = self.0.build_request(Method::PUT, &path, Vec::new());
        send_request(request).await.map(drop)
    }

    /// Returns the name and tags of every service.
    #[doc(alias = "list_services")]
    pub async fn services(&self) -> Result<BTreeMap<String, Vec<String>>> {
        let request = self
            .0
            .build_request(Method::GET, "catalog/services", Vec::new());
        let services: BTreeMap<_, Option<_>> = send_request(request).await?.json().await?;
        Ok(services
            .into_iter()
            .map(|(name, tags)| (name, tags.unwrap_or_default()))
            .collect())
    }

    /// Returns the instances that match `query`, which is a service name or a [`Query`].
    #[doc(alias = "list_instances")]
    pub async fn instances(&self, query: impl Into<Query>) -> Result<Vec<Instance>> {
        self.watch(query).changed().await
    }

    /// Watches the instances that match `query`. The result is also a source for
    /// [`Builder::discover`](crate::upstream::Builder::discover).
    pub fn watch(&self, query: impl Into<Query>) -> Watch {
        Watch::new(self.0.clone(), query.into())
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
