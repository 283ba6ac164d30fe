//! Distributes a batch over the nodes of a cluster or the shards of an upstream.
//!
//! Commands with one hash tag keep their order. A command for every node is a barrier: it is sent
//! after the preceding commands have completed, and before the following ones.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use wf_comm::Result;

use super::backend::Backend;
use super::batch::{Batch, Entry, Shape, format_name};
use super::error::{ClientError, mark_partly_run};
use super::merge::merge_replies;
use super::node_call::NodeRef;
use super::topology::Topology;
use crate::spec::{Keys, Merge, Scope};
use crate::{Command, Value, hash_tag, slot};

/// Bounds the number of futures that one wakeup polls.
const MAX_CONCURRENT_SENDS: usize = 256;

/// Sends `batch` to every server that it concerns, and returns its replies.
pub(super) async fn send(backend: &Backend, batch: Batch<'_>) -> Result<Vec<Value>> {
    let cluster = backend.cluster();
    if cluster.is_none() && !backend.discover_sharding().await? {
        return backend.send(batch).await;
    }
    let is_indivisible = batch.is_indivisible();
    for entry in batch.entries {
        check_scope(entry, cluster.is_some() && !is_indivisible)?;
        backend.check_same_shard(entry.keys())?;
    }
    let is_one_node = |entry: &Entry| entry.spec.scope == Scope::OneNode;
    if is_indivisible || batch.shape == Shape::Single && batch.entries.iter().all(is_one_node) {
        return backend.send(batch).await;
    }
    Box::pin(send_segments(backend, batch)).await
}

/// Rejects a command whose result would be wrong on one server, unless it `can_broadcast`.
fn check_scope(entry: &Entry, can_broadcast: bool) -> Result<()> {
    let alternative = match entry.spec.scope {
        Scope::Cursor => "use `Client::scan`, or `Client::pin` for one server",
        Scope::Primaries(merge) | Scope::AllNodes(merge)
            if !can_broadcast && merge != Merge::ByAddress && !is_ping(entry) =>
        {
            "send it alone to a cluster, or to each shard with its own client"
        }
        _ => return Ok(()),
    };
    Err(ClientError::NeedsAllServers {
        command: format_name(&entry.command),
        alternative,
    }
    .into())
}

fn is_ping(entry: &Entry) -> bool {
    entry.command.name().eq_ignore_ascii_case(b"PING")
}

/// Sends the runs of commands between broadcasts, and the broadcasts, one after another.
async fn send_segments(backend: &Backend, batch: Batch<'_>) -> Result<Vec<Value>> {
    let cluster = backend.cluster();
    let is_broadcast = |entry: &Entry| {
        cluster.is_some() && matches!(entry.spec.scope, Scope::Primaries(_) | Scope::AllNodes(_))
    };
    let segments: Vec<_> = batch
        .entries
        .chunk_by(|left, right| !is_broadcast(left) && !is_broadcast(right))
        .collect();
    let mut replies = Vec::with_capacity(batch.entries.len());
    for entries in segments {
        let result = match (cluster, entries) {
            (Some(topology), [entry]) if is_broadcast(entry) => broadcast(backend, topology, entry)
                .await
                .map(|reply| vec![reply]),
            _ => scatter(backend, entries).await,
        };
        match result {
            Ok(segment_replies) => replies.extend(segment_replies),
            Err(error) if replies.is_empty() => return Err(error),
            Err(error) => return Err(mark_partly_run(error)),
        }
    }
    Ok(replies)
}

async fn broadcast(backend: &Backend, topology: &Arc<Topology>, entry: &Entry) -> Result<Value> {
    // A node that the cached map omits would send no redirect.
    let map = if is_ping(entry) {
        topology.get_map().await?
    } else {
        topology.fetch_map().await?
    };
    let (nodes, merge) = match entry.spec.scope {
        Scope::Primaries(merge) => (map.list_primaries(), merge),
        Scope::AllNodes(merge) => (map.members.clone(), merge),
        _ => unreachable!("the caller has checked the scope"),
    };
    let batch = Batch {
        entries: std::slice::from_ref(entry),
        shape: Shape::Single,
    };
    let send = |index: usize| {
        NodeRef {
            topology,
            node: &nodes[index],
        }
        .send(&backend.pool, batch.encode(false))
    };
    let replies = join_sends(nodes.len(), send)
        .await
        .inspect_err(|_| _ = topology.request_refresh())?;
    let addresses = nodes.iter().map(|node| node.endpoint.to_string());
    Ok(merge_replies(
        merge,
        addresses.zip(replies.into_iter().flatten()).collect(),
    )?)
}

/// The commands with one hash tag.
#[derive(Default)]
struct Group {
    entries: Vec<Entry>,
    /// For each entry: the index of the command that it is part of, and the indices of its keys
    /// among that command's. The latter is empty if the command was not split.
    origins: Vec<(usize, Vec<usize>)>,
}

/// Sends one pipeline per hash tag, concurrently. Those for one server still share a write.
async fn scatter(backend: &Backend, entries: &[Entry]) -> Result<Vec<Value>> {
    let mut groups = BTreeMap::<_, Group>::new();
    for (index, entry) in entries.iter().enumerate() {
        let parts = split_by_tag(entry).unwrap_or_else(|| {
            vec![(
                hash_tag(entry.keys().next().unwrap_or_default()),
                entry.clone(),
                Vec::new(),
            )]
        });
        for (tag, part, key_indices) in parts {
            let group = groups.entry(tag).or_default();
            group.entries.push(part);
            group.origins.push((index, key_indices));
        }
    }
    let groups: Vec<_> = groups.into_values().collect();
    let send = |index: usize| {
        backend.send(Batch {
            entries: &groups[index].entries,
            shape: Shape::Pipeline,
        })
    };
    let group_replies = join_sends(groups.len(), send).await?;

    let mut replies = vec![Value::Nil; entries.len()];
    let mut split_replies = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
    let origins = groups.into_iter().flat_map(|group| group.origins);
    for ((index, key_indices), reply) in origins.zip(group_replies.into_iter().flatten()) {
        if key_indices.is_empty() {
            replies[index] = reply;
        } else {
            let (all_key_indices, parts) = split_replies.entry(index).or_default();
            all_key_indices.extend(key_indices);
            parts.push((String::new(), reply));
        }
    }
    for (index, (key_indices, parts)) in split_replies {
        let Scope::KeyOwners(merge) = entries[index].spec.scope else {
            unreachable!("only a command with this scope is split");
        };
        replies[index] = match merge_replies(merge, parts)? {
            Value::Array(values) if merge == Merge::Concatenate => {
                let by_key_index = BTreeMap::from_iter(key_indices.into_iter().zip(values));
                Value::Array(by_key_index.into_values().collect())
            }
            reply => reply,
        };
    }
    Ok(replies)
}

/// One part of a split command: its hash tag, its command, and the indices of its keys.
type Part<'a> = (&'a [u8], Entry, Vec<usize>);

/// Splits a command such as MGET, or returns `None` if it need not or cannot be split.
fn split_by_tag(entry: &Entry) -> Option<Vec<Part<'_>>> {
    let (Scope::KeyOwners(_), Keys::From { first, step }) = (entry.spec.scope, entry.spec.keys)
    else {
        return None;
    };
    let mut slots = entry.keys().map(slot);
    let first_slot = slots.next()?;
    if slots.all(|slot| slot == first_slot) {
        return None;
    }
    let argv: Vec<_> = entry.command.argv().collect();
    let (prefix, arguments) = argv.split_at(first.into());
    if !arguments.len().is_multiple_of(step.into()) {
        return None;
    }
    let mut empty_part = Command::new(prefix[0]).args(&prefix[1..]);
    empty_part.idempotent = entry.command.idempotent;
    let mut parts = BTreeMap::new();
    for (key_index, key_and_values) in arguments.chunks(step.into()).enumerate() {
        let part = parts.entry(hash_tag(key_and_values[0]));
        let (command, key_indices) = part.or_insert_with(|| (empty_part.clone(), Vec::new()));
        key_and_values
            .iter()
            .for_each(|argument| command.push(argument));
        key_indices.push(key_index);
    }
    let to_part =
        |(tag, (command, key_indices))| (tag, Entry::new(command, entry.spec), key_indices);
    Some(parts.into_iter().map(to_part).collect())
}

/// Runs `start_send(index)` to completion for each index below `send_count`. Returns the replies
/// in index order, or the first error.
async fn join_sends<F: Future<Output = Result<Vec<Value>>>>(
    send_count: usize,
    start_send: impl Fn(usize) -> F,
) -> Result<Vec<Vec<Value>>> {
    let mut waiting = (0..send_count).map(|index| (index, Box::pin(start_send(index))));
    let (mut running, mut first_error) = (Vec::new(), None);
    let mut replies = vec![Vec::new(); send_count];
    poll_fn(|cx| {
        loop {
            running.extend(waiting.by_ref().take(MAX_CONCURRENT_SENDS - running.len()));
            let polled_count = running.len();
            running.retain_mut(|(index, send)| {
                match send.as_mut().poll(cx) {
                    Poll::Pending => return true,
                    Poll::Ready(Ok(values)) => replies[*index] = values,
                    Poll::Ready(Err(error)) => _ = first_error.get_or_insert(error),
                }
                false
            });
            if running.is_empty() && waiting.len() == 0 {
                return Poll::Ready(());
            } else if running.len() == polled_count || waiting.len() == 0 {
                return Poll::Pending;
            }
        }
    })
    .await;
    match first_error {
        Some(error) if send_count > 1 => Err(mark_partly_run(error)),
        Some(error) => Err(error),
        None => Ok(replies),
    }
}
