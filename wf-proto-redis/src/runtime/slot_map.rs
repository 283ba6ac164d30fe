//! The primary of each slot, and the nodes that belong to the cluster.

use std::sync::Arc;
use std::time::Duration;

use wf_comm::{Endpoint, Result, Target};
use wf_poller::Instant;
use wf_poller::raw::OnceSignal;
use wf_poller::raw::sync::Mutex;

use super::error::ClientError;
use super::fields::{Fields, get_field};
use crate::Value;

/// How long writes wait for a promotion, which a sentinel normally confirms within about 1 s.
const MAX_FAILOVER_DELAY: Duration = Duration::from_secs(3);

/// A server. Successive maps share one `Node` for as long as they list it.
pub(super) struct Node {
    pub(super) endpoint: Arc<Endpoint>,
    /// Set when a newer map no longer lists it.
    pub(super) evicted: OnceSignal,
    /// During a sentinel's failover, writes wait until this time or until `evicted`.
    pub(super) writes_resume_at: Mutex<Option<Instant>>,
}

#[derive(Default)]
pub(super) struct SlotMap {
    /// The first and last slot of each range, and its primary, in slot order.
    ranges: Vec<(u16, u16, Arc<Node>)>,
    /// The only servers to which a redirect is followed.
    pub(super) members: Vec<Arc<Node>>,
}

/// How the addresses that one node reports become endpoints.
pub(super) struct AddressContext<'a> {
    /// The reporting node. Its host replaces an empty one.
    pub(super) reporter: Target<'a>,
    /// The host name of a seed, for a node that has only an IP address.
    pub(super) seed_name: Option<&'a str>,
}

pub(super) fn is_host_name(host: &str) -> bool {
    host.parse::<std::net::IpAddr>().is_err()
}

impl Node {
    /// Delays writes until this node is evicted, for at most `MAX_FAILOVER_DELAY`.
    pub(super) fn delay_writes(&self) {
        *self.writes_resume_at.lock() = Some(Instant::now() + MAX_FAILOVER_DELAY);
    }
}

impl AddressContext<'_> {
    /// With TLS, the certificate must match `host` if that is a name, else the node's
    /// `announced_name`, else the seed's name, else the IP address.
    pub(super) fn build_endpoint(
        &self,
        host: &str,
        port: u16,
        announced_name: Option<&str>,
    ) -> Endpoint {
        let host = if host.is_empty() {
            self.reporter.host
        } else {
            host.trim_matches(['[', ']'])
        };
        let mut target = Target {
            host,
            port,
            tls: self.reporter.tls,
            ..Target::default()
        };
        if target.tls && !is_host_name(target.host) {
            target.server_name = announced_name
                .filter(|name| !name.is_empty())
                .or(self.seed_name);
        }
        target.into()
    }
}

impl SlotMap {
    /// Returns the map in which `primary` has every slot.
    pub(super) fn with_primary(primary: Endpoint, previous: &Self) -> Self {
        let mut map = Self::default();
        let primary = map.insert(primary, previous);
        map.ranges.push((0, u16::MAX, primary));
        map
    }

    /// Parses the replies to CLUSTER SLOTS and CLUSTER SHARDS. Only the second lists a node that
    /// is importing its first slot, and it needs Redis 7.
    pub(super) fn parse(
        context: &AddressContext<'_>,
        slots: Value,
        shards: Value,
        previous: &Self,
    ) -> Result<Self> {
        let build_endpoint = |host: Value, port: u16, metadata: &Fields| -> Result<Endpoint> {
            let host = host.to::<Option<String>>()?.unwrap_or_default();
            let name = get_field(metadata, "hostname").to::<Option<String>>()?;
            Ok(context.build_endpoint(&host, port, name.as_deref()))
        };
        let mut map = Self::default();
        for range in slots.to::<Vec<Vec<Value>>>()? {
            let mut fields = range.into_iter();
            let [first, last] = std::array::from_fn(|_| fields.next().unwrap_or_default());
            let (first, last) = (first.to()?, last.to()?);
            for (index, address) in fields.enumerate() {
                let mut address = address.to::<Vec<Value>>()?.into_iter();
                let [host, port, _id, metadata] =
                    std::array::from_fn(|_| address.next().unwrap_or_default());
                let endpoint =
                    build_endpoint(host, port.to()?, &metadata.to().unwrap_or_default())?;
                let node = map.insert(endpoint, previous);
                if index == 0 {
                    map.ranges.push((first, last, node));
                }
            }
        }
        if map.ranges.is_empty() {
            return Err(ClientError::UnservedSlot(0).into());
        }
        map.ranges.sort_unstable_by_key(|(first, ..)| *first);

        let port_field = if context.reporter.tls {
            "tls-port"
        } else {
            "port"
        };
        for shard in shards.to::<Vec<Fields>>().unwrap_or_default() {
            for node in get_field(&shard, "nodes").to::<Vec<Fields>>()? {
                let health = get_field(&node, "health");
                let has_failed = health
                    .as_bytes()
                    .is_some_and(|health| health.starts_with(b"fail"));
                if !has_failed && let Ok(port) = get_field(&node, port_field).to() {
                    map.insert(
                        build_endpoint(get_field(&node, "endpoint"), port, &node)?,
                        previous,
                    );
                }
            }
        }
        Ok(map)
    }

    fn insert(&mut self, endpoint: Endpoint, previous: &Self) -> Arc<Node> {
        if let Some(node) = self.find_member(&endpoint) {
            return node;
        }
        let unchanged = previous
            .find_member(&endpoint)
            .filter(|node| *node.endpoint == endpoint);
        let node = unchanged.unwrap_or_else(|| {
            Arc::new(Node {
                endpoint: Arc::new(endpoint),
                evicted: OnceSignal::default(),
                writes_resume_at: Mutex::default(),
            })
        });
        self.members.push_mut(node).clone()
    }

    /// Returns the node with the host and port of `address`.
    pub(super) fn find_member(&self, address: &Endpoint) -> Option<Arc<Node>> {
        let address = address.target();
        let has_address = |node: &&Arc<Node>| {
            let target = node.endpoint.target();
            (target.host, target.port) == (address.host, address.port)
        };
        self.members.iter().find(has_address).cloned()
    }

    pub(super) fn find_owner(&self, slot: u16) -> Option<Arc<Node>> {
        let index = self.ranges.partition_point(|(_, last, _)| *last < slot);
        let (first, _, node) = self.ranges.get(index)?;
        (*first <= slot).then(|| node.clone())
    }

    pub(super) fn list_primaries(&self) -> Vec<Arc<Node>> {
        let has_slots = |node: &&Arc<Node>| self.ranges.iter().any(|(.., owner)| owner == *node);
        self.members.iter().filter(has_slots).cloned().collect()
    }
}

/// Identity: a server that was evicted and then listed again is another node.
impl PartialEq for Node {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}
