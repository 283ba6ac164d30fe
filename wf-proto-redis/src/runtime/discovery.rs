//! Queries a cluster's nodes for the slot map.

use std::sync::Arc;
use std::time::Duration;

use wf_comm::{Delivery, Endpoint, Error, ErrorKind, Result, Transport};
use wf_poller::{Instant, deadline};

use super::error::{ClientError, replace_deadline_cause, set_delivery};
use super::protocol::{Pool, send_encoded};
use super::request::EncodedBatch;
use super::slot_map::{AddressContext, SlotMap, is_host_name};
use crate::{Command, Value};

/// How long a node or a sentinel has to respond before the next is queried.
const QUERY_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
#[error("timed out after {QUERY_TIMEOUT:?} querying the topology")]
struct QueryTimedOut;

/// Runs one topology query under `QUERY_TIMEOUT`.
pub(super) async fn run_query<T>(query: impl Future<Output = Result<T>>) -> Result<T> {
    let result = deadline::with_deadline(Some(Instant::now() + QUERY_TIMEOUT), query).await;
    // The callers that receive this error have sent nothing, and did not set this deadline.
    result.map_err(|error| {
        let cause = Error::new(ErrorKind::TimedOut, QueryTimedOut);
        set_delivery(Delivery::NotSent, replace_deadline_cause(cause, error))
    })
}

pub(super) struct Cluster {
    pub(super) pool: Pool,
    pub(super) seeds: Vec<Arc<Endpoint>>,
}

impl Cluster {
    /// Queries the members of `previous` in random order, then the seeds, until one responds.
    pub(super) async fn fetch_map(&self, previous: &SlotMap) -> Result<SlotMap> {
        let mut endpoints =
            Vec::from_iter(previous.members.iter().map(|node| node.endpoint.clone()));
        fastrand::shuffle(&mut endpoints);
        let mut result = Err(ClientError::DiscoveryTimedOut.into());
        for endpoint in endpoints.iter().chain(&self.seeds) {
            result = run_query(self.query_node(endpoint, previous)).await;
            if result.is_ok() {
                break;
            }
        }
        result
    }

    async fn query_node(&self, endpoint: &Arc<Endpoint>, previous: &SlotMap) -> Result<SlotMap> {
        let commands = ["SLOTS", "SHARDS"].map(|name| Command::new("CLUSTER").arg(name));
        let batch = EncodedBatch {
            endpoint: Some(endpoint.clone()),
            ..EncodedBatch::new(&commands)
        };
        let (slots, shards) = Value::Array(send_encoded(&self.pool, batch).await?).to()?;
        let mut seeds = self.seeds.iter().map(|seed| seed.target());
        let named_seed =
            seeds.find(|seed| seed.transport == Transport::Tcp && is_host_name(seed.host));
        let context = AddressContext {
            reporter: endpoint.target(),
            seed_name: named_seed.map(|seed| seed.host),
        };
        SlotMap::parse(&context, slots, shards, previous)
    }
}
