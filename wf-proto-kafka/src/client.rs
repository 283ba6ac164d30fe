//! The client: connections to a cluster's brokers, and metadata and offset requests.
//!
//! It caches no partition leaders. Each producer and consumer caches the leaders of its own
//! partitions and refreshes one after a failure, so other partitions are unaffected.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::list_offsets_response::ListOffsetsPartitionResponse;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::{FindCoordinatorRequest, MetadataRequest};
use kafka_protocol::messages::{ListOffsetsRequest, OffsetFetchRequest};
use wf_comm::{ClientSettings, Result};
use wf_poller::raw::sync::Mutex;
use wf_poller::{Handle, Instant, JoinHandle, deadline, sleep_until};

use crate::connection::{Api, Protocol, Request, Response, decode, to_protocol_string};
use crate::error::{check_code, check_code_with_message, is_transient, malformed};
use crate::metadata::BrokerAddress;
use crate::topics::{PartitionResponses, group_by_topic, validate_topic_name};
use crate::wait::Backoff;
use crate::{Broker, Cluster, Code, KafkaError, Metadata, PartitionInfo, TopicInfo};
use crate::{Partition, Position};

/// The timeout for one broker when the request can be sent to another.
const BROKER_TIMEOUT: Duration = Duration::from_secs(5);

/// Connections to one cluster, shared by its producers and consumers.
///
/// It belongs to the runtime that is current when it is created, and can be used from any thread or
/// executor. Clones share the connections.
#[derive(Clone)]
pub struct Client(Arc<Inner>);

struct Inner {
    comm: wf_comm::Client<Protocol>,
    runtime: Handle,
    bootstrap: Vec<BrokerAddress>,
    /// The brokers for cluster-wide requests, in order of preference: those in the last metadata
    /// response, and the bootstrap list.
    candidates: Mutex<Vec<BrokerAddress>>,
}

impl Client {
    /// Creates a client of `cluster`, such as `"a:9092,b:9092"`. It connects on first use.
    pub fn new(cluster: impl Into<Cluster>) -> Result<Self> {
        Self::with_settings(cluster, ClientSettings::default())
    }

    /// As [`new`](Self::new), with `settings` in place of the defaults.
    pub fn with_settings(
        cluster: impl Into<Cluster>,
        mut settings: ClientSettings,
    ) -> Result<Self> {
        let mut cluster = cluster.into();
        let bootstrap: Vec<BrokerAddress> = cluster.resolve()?.into_iter().map(Arc::new).collect();
        settings.names.get_or_insert_with(wf_upstream::names);
        Ok(Self(Arc::new(Inner {
            comm: wf_comm::Client::new(Protocol(Arc::new(cluster)), settings),
            runtime: Handle::current(),
            candidates: Mutex::new(bootstrap.clone()),
            bootstrap,
        })))
    }

    /// Returns the connection and waiter counts of its pools.
    #[doc(alias = "pool_stats")]
    pub fn load(&self) -> wf_comm::client::Load {
        self.0.comm.load()
    }

    /// Returns the brokers and the metadata of `topics`, or of every topic if `topics` is empty.
    pub async fn metadata(&self, topics: &[&str]) -> Result<Metadata> {
        topics
            .iter()
            .try_for_each(|topic| validate_topic_name(topic))?;
        self.fetch_metadata(topics, false).await
    }

    /// As [`metadata`](Self::metadata). The broker may create missing topics if `allow_creation`.
    pub(crate) async fn fetch_metadata(
        &self,
        topics: &[impl AsRef<str>],
        allow_creation: bool,
    ) -> Result<Metadata> {
        let create_topic_entry = |topic: &str| {
            MetadataRequestTopic::default().with_name(Some(to_protocol_string(topic)))
        };
        let topics: Vec<_> = topics
            .iter()
            .map(|topic| create_topic_entry(topic.as_ref()))
            .collect();
        let request = MetadataRequest::default()
            .with_topics(Some(topics).filter(|topics| !topics.is_empty()))
            .with_allow_auto_topic_creation(allow_creation);
        let response = self.send_to_any_broker(request).await?;

        let mut brokers = Vec::new();
        for broker in response.brokers {
            let (id, address) = (
                broker.node_id.0,
                self.create_address(&broker.host, broker.port)?,
            );
            brokers.push(Broker { id, address });
        }
        brokers.sort_by_key(|broker| broker.id);
        self.update_candidates(&brokers);
        let find_broker = |id| brokers.binary_search_by_key(&id, |broker| broker.id).ok();
        let mut topics = Vec::new();
        for mut topic in response.topics {
            let name = topic.name.map(|name| name.to_string()).unwrap_or_default();
            topic
                .partitions
                .sort_by_key(|partition| partition.partition_index);
            let partitions =
                check_code(topic.error_code, || format!("looking up the topic {name}"));
            let partitions = partitions.and_then(|()| {
                let indexed_partitions = topic.partitions.iter().zip(0..);
                let infos = indexed_partitions.map(|(partition, index)| {
                    if partition.partition_index == index {
                        Ok(PartitionInfo {
                            leader: find_broker(partition.leader_id.0)
                                .map(|index| brokers[index].clone()),
                            replicas: partition.replica_nodes.iter().map(|id| id.0).collect(),
                            in_sync: partition.isr_nodes.iter().map(|id| id.0).collect(),
                        })
                    } else {
                        Err(malformed(
                            "Metadata",
                            format!("partition {name}/{index} is missing"),
                        ))
                    }
                });
                infos.collect()
            });
            topics.push(TopicInfo { name, partitions });
        }
        topics.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(Metadata { brokers, topics })
    }

    /// Replaces the candidates with `brokers` and the bootstrap list, keeping the current order.
    fn update_candidates(&self, brokers: &[Broker]) {
        let live_addresses = brokers.iter().map(|broker| &broker.address);
        let current: Vec<_> = live_addresses.take(256).chain(&self.0.bootstrap).collect();
        let mut candidates = self.0.candidates.lock();
        candidates.retain(|broker_address| current.contains(&broker_address));
        for broker_address in current {
            if !candidates.contains(broker_address) {
                candidates.push(broker_address.clone());
            }
        }
    }

    pub(crate) async fn find_coordinator(&self, group: &str) -> Result<BrokerAddress> {
        let request = FindCoordinatorRequest::default().with_key(to_protocol_string(group));
        let response = self.send_to_any_broker(request).await?;
        let operation = || format!("finding the coordinator of the group {group}");
        check_code_with_message(
            response.error_code,
            response.error_message.as_deref(),
            operation,
        )?;
        self.create_address(&response.host, response.port)
    }

    fn create_address(&self, host: &str, port: i32) -> Result<BrokerAddress> {
        let port = u16::try_from(port).ok().filter(|_| !host.is_empty());
        let port = port.ok_or_else(|| malformed("address of a broker", format!("{host:?}")))?;
        Ok(Arc::new(self.0.comm.protocol().0.endpoint(host, port)))
    }

    /// Sends `request` to `broker`.
    pub(crate) async fn send_request<A: Api>(
        &self,
        broker: &BrokerAddress,
        request: A,
    ) -> Result<A::Response> {
        let (spec, body) = (request.spec(), Box::new(request));
        let request = Request {
            broker: broker.clone(),
            body,
        };
        let Response(bytes, version) = self.0.comm.call(request).await?;
        decode(spec.name, bytes.clone(), version).or_else(|error| {
            let code = spec.error_code(&bytes, version);
            check_code(code, || format!("{} at {broker}", spec.name)).and(Err(error))
        })
    }

    /// Sends `request` to each candidate in order until one responds. A candidate that fails moves
    /// to the end of the list.
    pub(crate) async fn send_to_any_broker<A: Api + Clone>(
        &self,
        request: A,
    ) -> Result<A::Response> {
        let (candidates, deadline_at) = (self.0.candidates.lock().clone(), self.get_deadline());
        let mut tried = 0;
        loop {
            let (broker_address, now) = (&candidates[tried], Instant::now());
            tried += 1;
            let attempt_deadline = if tried == candidates.len() {
                deadline_at
            } else {
                now + BROKER_TIMEOUT.min((deadline_at - now) / 2)
            };
            let last_error = match deadline::with_deadline(
                Some(attempt_deadline),
                self.send_request(broker_address, request.clone()),
            )
            .await
            {
                Ok(response) => return Ok(response),
                Err(error) => error,
            };
            self.0
                .candidates
                .lock()
                .sort_by_key(|other| other == broker_address);
            // Credentials that one broker rejects are not tried on the others.
            if KafkaError::code_of(&last_error).is_some() && !is_transient(&last_error) {
                return Err(last_error);
            } else if tried == candidates.len() || Instant::now() >= deadline_at {
                return Err(KafkaError::NoBroker {
                    tried,
                    last: last_error,
                }
                .into());
            }
        }
    }

    /// Retries `attempt` on transient errors, such as a leader election, until the deadline.
    pub(crate) async fn retry_transient<T, F: Future<Output = Result<T>>>(
        &self,
        mut attempt: impl FnMut() -> F,
    ) -> Result<T> {
        let (deadline_at, mut backoff) = (self.get_deadline(), Backoff::default());
        loop {
            let error = match deadline::with_deadline(Some(deadline_at), attempt()).await {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            let is_permanent = matches!(error.find(), Some(KafkaError::NoBroker { .. }))
                || KafkaError::code_of(&error) == Some(Code::UnknownTopicOrPartition);
            let retry_at = backoff.record_failure();
            if is_permanent || !is_transient(&error) || retry_at >= deadline_at {
                return Err(error);
            }
            sleep_until(retry_at).await;
        }
    }

    /// Returns the inherited deadline, or else the one from the client's `timeout`.
    pub(crate) fn get_deadline(&self) -> Instant {
        deadline::current().unwrap_or_else(|| Instant::now() + self.timeout())
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.0.comm.settings().timeout
    }

    pub(crate) fn runtime(&self) -> &Handle {
        &self.0.runtime
    }

    /// Spawns shared work that inherits no caller's deadline.
    pub(crate) fn spawn<T: Send + 'static>(
        &self,
        future: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<T> {
        wf_poller::observe::apart(|| self.0.runtime.spawn(future))
    }

    /// Returns the offset of `position` in `partition`. [`Position::Latest`] is the last stable
    /// offset, which precedes any open transaction.
    pub async fn list_offset(&self, partition: &Partition, position: Position) -> Result<i64> {
        validate_topic_name(&partition.topic)?;
        position.validate()?;
        self.retry_transient(|| async {
            let metadata = self.fetch_metadata(&[&*partition.topic], false).await?;
            let (leader, positions) = (metadata.get_leader(partition)?, [(partition, position)]);
            self.resolve_offsets(&leader, &positions, true)
                .await?
                .remove(0)
        })
        .await
    }

    /// Returns the committed offset of `group` for each of `partitions`, if it has one.
    pub async fn committed(
        &self,
        group: &str,
        partitions: &[Partition],
    ) -> Result<Vec<Option<i64>>> {
        let indices = partitions.iter().map(|entry| (entry, entry.index));
        let topics = group_by_topic(indices, |name, indices| {
            OffsetFetchRequestTopic::default()
                .with_name(name)
                .with_partition_indexes(indices)
        });
        let request = OffsetFetchRequest::default()
            .with_group_id(to_protocol_string(group))
            .with_topics(Some(topics));
        self.retry_transient(|| async {
            let coordinator = self.find_coordinator(group).await?;
            let response = self.send_request(&coordinator, request.clone()).await?;
            let operation =
                || format!("fetching the offsets of the group {group} from {coordinator}");
            check_code(response.error_code, operation)?;
            let topics = response
                .topics
                .into_iter()
                .map(|topic| (topic.name, topic.partitions));
            let responses =
                PartitionResponses::new("OffsetFetch", topics, |entry| entry.partition_index);
            let get_offset = |partition| {
                let partition_response = responses.get(partition)?;
                check_code(partition_response.error_code, operation)?;
                Ok(Some(partition_response.committed_offset).filter(|&offset| offset >= 0))
            };
            partitions.iter().map(get_offset).collect()
        })
        .await
    }

    /// Resolves each of `positions` to an offset. `leader` must lead all their partitions.
    pub(crate) async fn resolve_offsets(
        &self,
        leader: &BrokerAddress,
        positions: &[(&Partition, Position)],
        read_committed: bool,
    ) -> Result<Vec<Result<i64>>> {
        // A time after the last record resolves to the end of the log. The end is requested first;
        // otherwise a record written between the two requests would be skipped.
        let get_end_marker = |position| match position {
            Position::Earliest => Some(-2),
            Position::Latest | Position::Time(_) => Some(-1),
            Position::Offset(_) => None,
        };
        let get_time = |position| match position {
            Position::Time(time) => Some(time),
            _ => None,
        };
        let get_explicit_offset = |(_, position): &(_, Position)| match *position {
            Position::Offset(offset) => Ok(offset),
            _ => Err(malformed("ListOffsets", "the response has no end offset")),
        };
        let mut offsets: Vec<_> = positions.iter().map(get_explicit_offset).collect();
        for timestamp in [get_end_marker, get_time] {
            let entries = positions.iter().filter_map(|(partition, position)| {
                let entry = ListOffsetsPartition::default()
                    .with_partition_index(partition.index)
                    .with_timestamp(timestamp(*position)?);
                Some((*partition, entry))
            });
            let topics = group_by_topic(entries, |name, entries| {
                ListOffsetsTopic::default()
                    .with_name(name)
                    .with_partitions(entries)
            });
            if topics.is_empty() {
                break;
            }
            let request = ListOffsetsRequest::default()
                .with_replica_id((-1).into())
                .with_isolation_level(read_committed.into())
                .with_topics(topics);
            let topics = self.send_request(leader, request).await?.topics.into_iter();
            let topics = topics.map(|topic| (topic.name, topic.partitions));
            let responses =
                PartitionResponses::new("ListOffsets", topics, |entry| entry.partition_index);
            for ((partition, position), offset) in positions.iter().zip(&mut offsets) {
                let operation = || format!("listing the offsets of {partition} at {leader}");
                let get_offset = |partition_response: &ListOffsetsPartitionResponse| {
                    check_code(partition_response.error_code, operation)
                        .map(|()| partition_response.offset)
                };
                match timestamp(*position).map(|_| responses.get(partition).and_then(get_offset)) {
                    None | Some(Ok(..0)) => {}
                    Some(partition_response) => *offset = partition_response,
                }
            }
        }
        Ok(offsets)
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Client")
            .field(&self.0.comm.protocol().0)
            .finish()
    }
}
