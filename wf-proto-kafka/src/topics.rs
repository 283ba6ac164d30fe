//! Topic names, and the per-topic lists in which requests and responses hold partitions.

use std::sync::Arc;

use kafka_protocol::messages::TopicName;
use wf_comm::Result;

use crate::connection::to_protocol_string;
use crate::error::{invalid, malformed};
use crate::partition::Partition;

/// Rejects a topic name that no broker would accept.
pub(crate) fn validate_topic_name(name: &str) -> Result<()> {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if name.len() < 250 && name.bytes().all(is_legal) && !matches!(name, "" | "." | "..") {
        return Ok(());
    }
    let reason = "is not a topic name, which is 1 to 249 letters, digits, '.', '_' or '-'";
    let prefix: String = name.chars().take(60).collect();
    Err(invalid(format!("{prefix:?}"), reason))
}

/// Builds a request's topic list from `items`, in which items of the same topic are adjacent.
pub(crate) fn group_by_topic<'a, I, T>(
    items: impl IntoIterator<Item = (&'a Partition, I)>,
    topic: impl Fn(TopicName, Vec<I>) -> T,
) -> Vec<T> {
    let mut groups: Vec<(&str, Vec<I>)> = Vec::new();
    for (partition, item) in items {
        match groups.last_mut() {
            Some((name, items)) if **name == *partition.topic => items.push(item),
            _ => groups.push((&partition.topic, vec![item])),
        }
    }
    let build = |(name, items)| topic(to_protocol_string(name), items);
    groups.into_iter().map(build).collect()
}

/// The per-partition entries of a response, indexed by partition.
pub(crate) struct PartitionResponses<T>(&'static str, foldhash::HashMap<Partition, T>);

impl<T> PartitionResponses<T> {
    pub(crate) fn new(
        request: &'static str,
        topics: impl IntoIterator<Item = (TopicName, Vec<T>)>,
        index: impl Fn(&T) -> i32,
    ) -> Self {
        let mut by_partition = foldhash::HashMap::default();
        for (name, responses) in topics {
            let name: Arc<str> = name.as_str().into();
            let to_entry = |response| (Partition::new(name.clone(), index(&response)), response);
            by_partition.extend(responses.into_iter().map(to_entry));
        }
        Self(request, by_partition)
    }

    pub(crate) fn get(&self, partition: &Partition) -> Result<&T> {
        let create_error = || malformed(self.0, format!("the response omits {partition}"));
        self.1.get(partition).ok_or_else(create_error)
    }
}
