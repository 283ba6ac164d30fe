//! The consumer's background task, which resolves leaders and offsets and prefetches records.
//!
//! Each leader has at most one request in flight, which covers all of its partitions.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;
use std::time::Duration;

use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use wf_comm::{Error, Result};
use wf_poller::raw::sync::{set_waker, wake};
use wf_poller::{AbortOnDrop, Instant, deadline, sleep_until};

use super::chunk::Chunk;
use super::cursor::Cursor;
use super::shared::Shared;
use super::state::{FailureState, Item, State};
use crate::connection::to_millis;
use crate::error::{check_code, malformed};
use crate::metadata::BrokerAddress;
use crate::topics::{PartitionResponses, group_by_topic};
use crate::wait::{Backoff, run_timer_loop};
use crate::{Code, KafkaError, Position};

/// The minimum interval between empty fetches, in case a broker ignores the fetch's wait time.
const MIN_EMPTY_FETCH_INTERVAL: Duration = Duration::from_millis(20);

/// The partitions of one request, each with its fetch position.
type FetchTargets = Vec<(Arc<Cursor>, Option<Position>)>;

/// Runs until it is dropped, which also cancels its requests.
pub(super) async fn run(shared: Arc<Shared>) {
    let mut requests = Vec::new();
    run_timer_loop(|waker| Some(start_due_requests(&shared, waker, &mut requests))).await;
}

fn start_due_requests(
    shared: &Arc<Shared>,
    waker: &Waker,
    requests: &mut Vec<(Option<BrokerAddress>, AbortOnDrop<()>)>,
) -> Instant {
    let (now, mut next) = (Instant::now(), Instant::NEVER);
    let mut guard = shared.state.lock();
    let state = &mut *guard;
    set_waker(&mut state.fetcher, waker);
    requests.retain(|(leader, _)| state.busy_leaders.contains(leader));
    if state.buffered_bytes >= shared.settings.buffer_bytes.max(1) {
        return next;
    }
    let mut due: Vec<(Option<BrokerAddress>, FetchTargets)> = Vec::new();
    for slot in state.slots.values_mut() {
        if state.busy_leaders.contains(&slot.leader) || !slot.cursor.is_valid() {
            continue;
        } else if now < slot.not_before {
            next = next.min(slot.not_before);
            continue;
        }
        slot.not_before = Instant::NEVER;
        let target = (slot.cursor.clone(), slot.position);
        match due.iter_mut().find(|(leader, _)| *leader == slot.leader) {
            Some((_, targets)) => targets.push(target),
            None => due.push((slot.leader.clone(), vec![target])),
        }
    }
    state
        .busy_leaders
        .extend(due.iter().map(|due| due.0.clone()));
    drop(guard);
    for (leader, targets) in due {
        let request = run_request(shared.clone(), leader.clone(), targets);
        requests.push((leader, shared.client.spawn(request).abort_on_drop()));
    }
    next
}

/// Sends the next request that `targets` need, and then releases their slots.
async fn run_request(shared: Arc<Shared>, leader: Option<BrokerAddress>, targets: FetchTargets) {
    let get_offset = |(cursor, position): &(Arc<Cursor>, _)| match position {
        Some(Position::Offset(offset)) => Some((cursor.clone(), *offset)),
        _ => None,
    };
    let result = match (&leader, targets.iter().map(get_offset).collect()) {
        (None, _) => find_leaders(&shared, &targets).await,
        (Some(leader), None) => find_offsets(&shared, leader, &targets).await,
        (Some(leader), Some(offsets)) => fetch(&shared, leader, offsets).await,
    };
    let mut state = shared.state.lock();
    if let Err(error) = result {
        for (cursor, _) in &targets {
            state.fail_slot(cursor, error.clone(), shared.client.timeout());
        }
    }
    state.busy_leaders.retain(|other| *other != leader);
    wake(state.fetcher.take());
}

async fn find_leaders(shared: &Shared, targets: &FetchTargets) -> Result<()> {
    let mut topics: Vec<_> = targets
        .iter()
        .map(|(cursor, _)| &*cursor.partition.topic)
        .collect();
    topics.dedup();
    let metadata = shared.client.fetch_metadata(&topics, false).await?;
    let (now, mut state) = (Instant::now(), shared.state.lock());
    for (cursor, _) in targets {
        match (
            metadata.get_leader(&cursor.partition),
            state.get_slot(cursor),
        ) {
            (Ok(leader), Some(slot)) => {
                slot.leader = Some(leader);
                slot.not_before = now;
            }
            (Err(error), _) => state.fail_slot(cursor, error, shared.client.timeout()),
            (Ok(_), None) => {}
        }
    }
    Ok(())
}

async fn find_offsets(
    shared: &Shared,
    leader: &BrokerAddress,
    targets: &FetchTargets,
) -> Result<()> {
    let Shared {
        client, settings, ..
    } = shared;
    let without_position = targets.iter().filter(|(_, position)| position.is_none());
    let without_position: Vec<_> = without_position
        .map(|(cursor, _)| cursor.partition.clone())
        .collect();
    let mut committed = match &shared.group {
        Some(group) if !without_position.is_empty() => {
            client.committed(group, &without_position).await?
        }
        _ => Vec::new(),
    }
    .into_iter();
    let mut positions = Vec::new();
    for (cursor, position) in targets {
        let position = position.or_else(|| {
            let offset = committed.next().flatten()?;
            cursor.committed.store(offset, Relaxed);
            Some(Position::Offset(offset))
        });
        positions.push((&cursor.partition, position.unwrap_or(settings.start)));
    }
    let resolved_offsets = client
        .resolve_offsets(leader, &positions, settings.read_committed)
        .await?;
    let (now, mut state) = (Instant::now(), shared.state.lock());
    for ((cursor, _), resolved) in targets.iter().zip(resolved_offsets) {
        match (resolved, state.get_slot(cursor)) {
            (Ok(offset), Some(slot)) => {
                slot.position = Some(Position::Offset(offset));
                slot.not_before = now;
                // The start offset is committed too. Otherwise the next owner would resolve a later
                // end offset and skip the records in between.
                let _ = cursor
                    .processed
                    .compare_exchange(-1, offset, Relaxed, Relaxed);
            }
            (Err(error), _) => state.fail_slot(cursor, error, client.timeout()),
            (Ok(_), None) => {}
        }
    }
    Ok(())
}

async fn fetch(
    shared: &Shared,
    leader: &BrokerAddress,
    mut offsets: Vec<(Arc<Cursor>, i64)>,
) -> Result<()> {
    let Shared {
        client, settings, ..
    } = shared;
    // A broker fills its response in request order, so rotation prevents starvation.
    let start_index = fastrand::usize(..offsets.len());
    offsets.rotate_left(start_index);
    let entries = offsets.iter().map(|(cursor, offset)| {
        let entry = FetchPartition::default()
            .with_partition(cursor.partition.index)
            .with_fetch_offset(*offset)
            .with_partition_max_bytes(settings.partition_bytes as i32);
        (&cursor.partition, entry)
    });
    let topics = group_by_topic(entries, |name, entries| {
        FetchTopic::default()
            .with_topic(name)
            .with_partitions(entries)
    });
    let request = FetchRequest::default()
        .with_max_wait_ms(to_millis(settings.fetch_wait))
        .with_min_bytes(1)
        .with_max_bytes(settings.fetch_bytes as i32)
        .with_isolation_level(settings.read_committed.into())
        .with_topics(topics);
    let sent_at = Instant::now();
    let expires_at = sent_at + settings.fetch_wait + client.timeout();
    let response =
        deadline::with_deadline(Some(expires_at), client.send_request(leader, request)).await?;
    check_code(response.error_code, || format!("fetching from {leader}"))?;
    let topics = response.responses.into_iter();
    let topics = topics.map(|topic| (topic.topic, topic.partitions));
    let responses = PartitionResponses::new("Fetch", topics, |entry| entry.partition_index);
    if !apply_responses(shared, leader, &offsets, &responses) {
        sleep_until(sent_at + settings.fetch_wait.min(MIN_EMPTY_FETCH_INTERVAL)).await;
    }
    Ok(())
}

/// Applies the response for each partition. Returns whether any had records.
fn apply_responses(
    shared: &Shared,
    leader: &BrokerAddress,
    offsets: &[(Arc<Cursor>, i64)],
    responses: &PartitionResponses<PartitionData>,
) -> bool {
    let (mut state, mut made_progress, mut truncated) = (shared.state.lock(), false, None);
    for (cursor, offset) in offsets {
        let operation = || {
            format!(
                "fetching offset {offset} of {} from {leader}",
                cursor.partition
            )
        };
        // A throttled response omits partitions, which implies nothing about their offsets.
        let Ok(response) = responses.get(&cursor.partition) else {
            if let Some(slot) = state.get_slot(cursor) {
                slot.not_before = Instant::now_cached();
            }
            continue;
        };
        match check_code(response.error_code, operation).map(|()| response) {
            Ok(response) if queue_records(&mut state, cursor, *offset, response) => {
                made_progress = true
            }
            Ok(response) if response.records.as_ref().is_some_and(|log| !log.is_empty()) => {
                truncated.get_or_insert(cursor);
            }
            Ok(_) => {}
            Err(error) => handle_partition_error(shared, &mut state, cursor, error),
        }
    }
    // A broker always sends its first batch in full, so a retry would only busy-loop.
    if let Some(cursor) = truncated.filter(|_| !made_progress) {
        let reason = format!("it has no complete new batch for {}", cursor.partition);
        state.fail_slot(cursor, malformed("Fetch", reason), shared.client.timeout());
    }
    made_progress
}

/// Queues the records of `response` from `offset`. Returns whether there are any.
fn queue_records(
    state: &mut State,
    cursor: &Arc<Cursor>,
    offset: i64,
    response: &PartitionData,
) -> bool {
    let Some(slot) = state.get_slot(cursor) else {
        return true;
    };
    let aborted = response.aborted_transactions.iter().flatten();
    let aborted = aborted.map(|entry| (entry.first_offset, entry.producer_id.0));
    let log = response.records.clone().unwrap_or_default();
    let chunk = Chunk::new(cursor.clone(), offset, log, aborted.collect());
    let (end, is_malformed) = chunk.find_end_offset();
    slot.position = Some(Position::Offset(end));
    slot.is_explicit_offset = false;
    slot.failure_state = FailureState::default();
    // The reader restarts the partition when it reaches the malformed batch.
    if !is_malformed {
        slot.not_before = Instant::now_cached();
    }
    let has_records = end > offset || is_malformed;
    if has_records {
        state.push(Item::Chunk(chunk.into()));
    }
    has_records
}

fn handle_partition_error(shared: &Shared, state: &mut State, cursor: &Arc<Cursor>, error: Error) {
    let start = shared.settings.start;
    if KafkaError::code_of(&error) == Some(Code::OffsetOutOfRange)
        && let Some(slot) = state
            .get_slot(cursor)
            .filter(|slot| !slot.is_explicit_offset)
    {
        tracing::warn!(%error, "the offset is not in the log; resuming from {start:?}");
        slot.position = Some(start);
        slot.is_explicit_offset = matches!(start, Position::Offset(_));
        slot.not_before = Backoff::default().record_failure();
        cursor.processed.store(-1, Relaxed);
        return;
    }
    state.fail_slot(cursor, error, shared.client.timeout());
}
