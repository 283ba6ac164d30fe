//! The state that the clones of a client share, and the path of every call that needs routing or its own connection.

use std::sync::{Arc, Weak};

use wf_comm::{ClientSettings, Endpoint, Fault, Result};
use wf_poller::{Handle, Instant};

use super::backend::Backend;
use super::batch::{Batch, Shape};
use super::catalog::Catalog;
use super::discovery::Cluster;
use super::error::ClientError;
use super::fan_out;
use super::handshake::Login;
use super::protocol::{Pool, PrimaryCheck, Protocol};
use super::sentinel::Sentinels;
use super::servers::{Deployment, Servers};
use super::topology::{Source, Topology};
use super::url::ServerUrl;
use crate::{Command, Limits, Value};

pub(super) struct Router {
    pub(super) backend: Backend,
    pub(super) catalog: Catalog,
    pub(super) runtime: Handle,
}

impl Router {
    pub(super) fn new(
        servers: Servers,
        limits: Limits,
        mut settings: ClientSettings,
    ) -> Result<Self> {
        settings.names.get_or_insert_with(wf_upstream::names);
        let create_pool = |endpoint: Endpoint, login: Login, settings, primary_check| {
            Pool::new(
                Protocol {
                    endpoint,
                    login: Arc::new(login),
                    limits,
                    primary_check,
                },
                settings,
            )
        };
        let (
            ServerUrl {
                endpoint,
                login,
                settings,
                ..
            },
            deployment,
        ) = servers.parse(&settings)?;
        let timeout = settings.timeout;
        let (pool, topology) = match deployment {
            Deployment::Standalone => (create_pool(endpoint, login, settings, None), None),
            Deployment::Cluster { seeds } => {
                let pool = create_pool(endpoint, login, settings, None);
                let cluster = Cluster {
                    pool: pool.clone(),
                    seeds,
                };
                (pool, Some(Topology::new(Source::Cluster(cluster), timeout)))
            }
            Deployment::Sentinel {
                sentinels,
                primary_name,
            } => {
                let pools = sentinels
                    .into_iter()
                    .map(|url| create_pool(url.endpoint, url.login, url.settings, None));
                let sentinels = Sentinels::new(pools.collect(), primary_name, endpoint.clone());
                let topology = Topology::new(Source::Sentinel(Arc::new(sentinels)), timeout);
                let primary_check = create_primary_check(Arc::downgrade(&topology));
                (
                    create_pool(endpoint, login, settings, Some(primary_check)),
                    Some(topology),
                )
            }
        };
        Ok(Self {
            backend: Backend { pool, topology },
            catalog: Catalog::default(),
            runtime: Handle::current(),
        })
    }

    /// Sends `commands` on pooled connections.
    pub(super) async fn execute(&self, commands: Vec<Command>, shape: Shape) -> Result<Value> {
        if shape == Shape::Pipeline && commands.is_empty() {
            return Ok(Value::Array(Vec::new()));
        }
        let (backend, started) = (&self.backend, Instant::now_cached());
        let entries = self.catalog.classify(backend, commands, started).await?;
        let batch = Batch::new(&entries, shape)?;
        batch.check_self_contained()?;
        let send = std::pin::pin!(fan_out::send(backend, batch));
        batch.build_reply(
            backend
                .with_timeout(started, batch.block_timeout(), send)
                .await?,
        )
    }
}

/// A former primary that has restarted reports ROLE `master` until a sentinel reconfigures it, so
/// the Sentinel client specification requires a query for each new connection.
fn create_primary_check(topology: Weak<Topology>) -> PrimaryCheck {
    Box::new(move |endpoint| {
        let topology = topology.clone();
        Box::pin(async move {
            let map = topology
                .upgrade()
                .ok_or(Fault::ClosedLocally)?
                .fetch_map()
                .await?;
            map.find_member(&endpoint).ok_or(ClientError::NotPrimary)?;
            Ok(())
        })
    })
}
