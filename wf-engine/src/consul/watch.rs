//! Watches a service with blocking queries.
//!
//! The index of a blocking query is never 0, and it is reset after an error or when it decreases,
//! so the watch neither busy-loops nor misses an agent restart.

use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use super::api::{AgentApi, format_duration, join_path, send_request};
use super::error::ConsulError;
use super::instance::{Health, Instance};
use crate::comm::Endpoint;
use crate::http::Method;
use crate::upstream::{Discover, Member};
use crate::{Error, ErrorKind, Instant, Result, Task, sleep_until};

/// The maximum `wait` parameter that Consul accepts.
const MAX_WAIT: Duration = Duration::from_secs(600);
/// The time that a query may take in addition to its `wait` and Consul's jitter.
const TIMEOUT_MARGIN: Duration = Duration::from_secs(10);
/// The minimum interval between queries, so that a flapping service causes no busy loop.
const MIN_QUERY_INTERVAL: Duration = Duration::from_millis(100);

/// A selection of service instances. Converts from a service name.
#[derive(Clone, Debug)]
#[must_use]
pub struct Query {
    service: String,
    passing_only: bool,
    parameters: Vec<(&'static str, String)>,
    wait: Duration,
}

impl Query {
    /// Selects the instances of `service` whose checks all pass.
    pub fn new(service: impl Into<String>) -> Self {
        Self {
            service: service.into(),
            passing_only: true,
            parameters: Vec::new(),
            wait: Duration::from_secs(300),
        }
    }

    /// Includes instances in any health state. An upstream uses each one's weight for that state.
    pub fn any_health(mut self) -> Self {
        self.passing_only = false;
        self
    }

    /// Selects only instances that have `tag`.
    pub fn tag(mut self, tag: impl Into<String>) -> Self {
        self.parameters.push(("tag", tag.into()));
        self
    }

    /// Selects only instances that match `expression`, such as `Service.Meta.zone == "a"`.
    pub fn filter(mut self, expression: impl Into<String>) -> Self {
        self.parameters.push(("filter", expression.into()));
        self
    }

    /// Sets the maximum duration of each blocking query, up to 10 min. It also bounds the time to
    /// detect an unresponsive agent. Default: 5 min.
    pub fn wait(mut self, wait: Duration) -> Self {
        self.wait = wait.clamp(MIN_QUERY_INTERVAL, MAX_WAIT);
        self
    }
}

impl<T: Into<String>> From<T> for Query {
    fn from(service: T) -> Self {
        Self::new(service)
    }
}

/// A watch on the instances of a service. Created by [`Client::watch`](super::Client::watch).
#[derive(Debug)]
#[must_use = "a watch sends no query until `changed` is called"]
pub struct Watch {
    api: AgentApi,
    query: Query,
    /// Whether the agent is asked to omit instances that are not passing.
    omits_unhealthy: bool,
    index: Option<u64>,
    last_instances: Option<Vec<Instance>>,
    /// The nodes in the latest result, which are retained after an error.
    last_nodes: Vec<String>,
    next_query_at: Instant,
}

impl Watch {
    pub(super) fn new(api: AgentApi, query: Query) -> Self {
        Self {
            api,
            omits_unhealthy: query.passing_only,
            query,
            index: None,
            last_instances: None,
            last_nodes: Vec::new(),
            next_query_at: Instant::ORIGIN,
        }
    }

    /// Returns the instances: immediately on the first call and after an error, and otherwise when
    /// they next change. It is cancel-safe: dropping the future loses no change.
    pub async fn changed(&mut self) -> Result<Vec<Instance>> {
        loop {
            sleep_until(self.next_query_at).await;
            self.next_query_at = Instant::now() + MIN_QUERY_INTERVAL;
            let result = self.fetch_instances().await;
            let (index, instances) = result.inspect_err(|_| self.reset_index())?;
            self.index = Some(index.max(1)).filter(|&new| Some(new) >= self.index);
            if self.last_instances.as_ref() != Some(&instances) {
                self.last_nodes = instances.iter().map(|entry| entry.node.clone()).collect();
                return Ok(self.last_instances.insert(instances).clone());
            }
        }
    }

    fn reset_index(&mut self) {
        self.index = None;
        self.last_instances = None;
    }

    async fn fetch_instances(&self) -> Result<(u64, Vec<Instance>)> {
        let Query { service, wait, .. } = &self.query;
        let blocking_parameters = self.index.map(|index| {
            [
                ("index", index.to_string()),
                ("wait", format_duration(*wait)),
            ]
        });
        let parameters = (self.query.parameters.iter())
            .chain(blocking_parameters.iter().flatten())
            .map(|(key, value)| (*key, &**value))
            .chain(self.omits_unhealthy.then_some(("passing", "true")));
        let path = join_path("health/service", service)?;
        let request = self
            .api
            .build_request(Method::GET, &path, parameters.collect());
        let fetch = async {
            let response = send_request(request).await?;
            let index = response.header("X-Consul-Index");
            let index = index.and_then(|text| text.parse().ok());
            let index = index.ok_or(ConsulError::NoIndex)?;
            let is_filtered = response.header("X-Consul-Results-Filtered-By-ACLs") == Some("true");
            let entries: Vec<Value> = response.json().await?;
            // Consul omits unreadable instances without an error. It sets the header only since
            // version 1.11 and never for the anonymous token, so the permissions are checked too.
            if entries.is_empty()
                && (is_filtered || self.api.is_read_denied(service, &self.last_nodes).await?)
            {
                return Err(ConsulError::HiddenByAcl(service.clone()).into());
            }
            let parse_entry = |entry: &Value| {
                Instance::deserialize(entry).map_err(|error| {
                    let context = format!("invalid Consul instance {}", entry["Service"]["ID"]);
                    Error::new(ErrorKind::Protocol, error).context(context)
                })
            };
            Ok((
                index,
                skip_invalid(service, entries.iter().map(parse_entry))?,
            ))
        };
        // Consul adds up to `wait / 16` of jitter.
        let max_wait = self.index.map_or(Duration::ZERO, |_| *wait + *wait / 16);
        fetch.timeout(max_wait + TIMEOUT_MARGIN).await
    }

    fn build_member(&self, instance: &Instance) -> Result<Member> {
        let address = instance.address();
        address.parse::<Endpoint>()?;
        let member = Member::new(address).weight(instance.passing_weight);
        if instance.health == Health::Passing {
            return Ok(member);
        }
        let weight = if self.query.passing_only {
            0
        } else {
            instance.weight
        };
        Ok(member.weight(weight).ring_weight(instance.passing_weight))
    }
}

impl Discover for Watch {
    async fn next(&mut self) -> Result<Vec<Member>> {
        // An unhealthy shard still owns its keys, so the upstream needs every instance.
        if std::mem::take(&mut self.omits_unhealthy) {
            self.reset_index();
        }
        let instances = self.changed().await?;
        let members = instances.iter().map(|instance| self.build_member(instance));
        let mut members =
            skip_invalid(&self.query.service, members).inspect_err(|_| self.reset_index())?;
        members.sort_by_cached_key(|member| (member.address.clone(), member.weight));
        Ok(members)
    }
}

/// Collects the valid `results` and logs the others, so that one invalid registration does not
/// fail the list. Returns an error if all are invalid, so that the previous list remains in use.
fn skip_invalid<T>(service: &str, results: impl Iterator<Item = Result<T>>) -> Result<Vec<T>> {
    let (mut valid, mut last_error) = (Vec::new(), None);
    for result in results {
        match result {
            Ok(value) => valid.push(value),
            Err(error) => {
                tracing::warn!(service, %error, "skipped an invalid Consul instance");
                last_error = Some(error);
            }
        }
    }
    match last_error {
        Some(error) if valid.is_empty() => Err(error),
        _ => Ok(valid),
    }
}
