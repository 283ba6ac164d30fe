//! Cluster metadata, as one broker reported it.

use std::sync::Arc;

use wf_comm::{Endpoint, Error, Result};

use crate::error::malformed;
use crate::{Code, KafkaError, Partition};

/// The address of a broker.
pub(crate) type BrokerAddress = Arc<Endpoint>;

/// A cluster's brokers, and some or all of its topics.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Metadata {
    /// The live brokers, sorted by id.
    pub brokers: Vec<Broker>,
    /// The topics, sorted by name.
    pub topics: Vec<TopicInfo>,
}

/// A broker.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Broker {
    /// The broker's node id.
    pub id: i32,
    /// The broker's advertised address.
    pub address: Arc<Endpoint>,
}

/// A topic.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TopicInfo {
    /// The topic's name.
    pub name: String,
    /// The partitions by index, or the error that the broker returned for the topic.
    pub partitions: Result<Vec<PartitionInfo>>,
}

/// The leader and replicas of a partition.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartitionInfo {
    /// The broker that serves reads and writes, or `None` during an election.
    pub leader: Option<Broker>,
    /// The ids of all replicas.
    pub replicas: Vec<i32>,
    /// The ids of the in-sync replicas.
    pub in_sync: Vec<i32>,
}

impl Metadata {
    pub(crate) fn get_partitions(&self, topic: &str) -> Result<&[PartitionInfo]> {
        let search_result = self
            .topics
            .binary_search_by(|info| info.name[..].cmp(topic));
        let index = search_result
            .map_err(|_| malformed("Metadata", format!("the topic {topic} is missing")))?;
        self.topics[index]
            .partitions
            .as_deref()
            .map_err(Error::clone)
    }

    pub(crate) fn get_leader(&self, partition: &Partition) -> Result<BrokerAddress> {
        let partitions = self.get_partitions(&partition.topic)?;
        let code = match partitions
            .get(partition.index as usize)
            .map(|info| &info.leader)
        {
            Some(Some(leader)) => return Ok(leader.address.clone()),
            Some(None) => Code::LeaderNotAvailable,
            None => Code::UnknownTopicOrPartition,
        };
        let (operation, message) = (format!("finding the leader of {partition}"), None);
        Err(KafkaError::ErrorResponse {
            operation,
            code,
            message,
        }
        .into())
    }
}
