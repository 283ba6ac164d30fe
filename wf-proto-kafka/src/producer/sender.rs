//! The producer's background task, which sends due batches and handles their responses.

use std::mem;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use kafka_protocol::messages::InitProducerIdRequest;
use wf_comm::{CommError, Delivery, Error, Result};
use wf_poller::raw::sync::{set_waker, wake};
use wf_poller::{Instant, deadline};

use super::queue::{Batch, Queue};
use super::shared::Shared;
use super::state::State;
use crate::batch::SequenceId;
use crate::connection::Produce;
use crate::error::{check_code, check_code_with_message, is_transient};
use crate::metadata::BrokerAddress;
use crate::topics::PartitionResponses;
use crate::wait::{Backoff, run_timer_loop};
use crate::{Code, Compression, KafkaError, Partition};

/// The size at which a request accepts no more batches.
const MAX_REQUEST_BYTES: usize = 8 << 20;
/// The maximum input size that is compressed inline. More would block a poller for tens of
/// microseconds.
const MAX_INLINE_BYTES: usize = 1 << 10;
/// The time for which spare buffers are kept after the last batch.
const SPARE_BUFFER_TIMEOUT: Duration = Duration::from_secs(5);

/// A batch that is being sent.
struct InFlightBatch {
    partition: Partition,
    sequence_id: SequenceId,
    batch: Batch,
}

pub(super) async fn run(shared: Arc<Shared>) {
    // If the runtime stops, this guard fails all waiters.
    let _stop = scopeguard::guard((), |()| shared.state.lock().abort(&shared.settings));
    let mut sender = Sender {
        shared: &shared,
        last_busy_at: Instant::now(),
    };
    run_timer_loop(|waker| sender.start_due_requests(waker)).await;
}

struct Sender<'a> {
    shared: &'a Arc<Shared>,
    last_busy_at: Instant,
}

impl Sender<'_> {
    /// Starts all due requests. Returns the time of the next call, or `None` when the producer is
    /// done.
    fn start_due_requests(&mut self, waker: &Waker) -> Option<Instant> {
        let (shared, now, mut next) = (self.shared, Instant::now(), Instant::NEVER);
        let mut state = shared.state.lock();
        set_waker(&mut state.sender, waker);
        let mut topics = mem::take(&mut state.topics);
        topics.retain(|_, topic| {
            let is_retained = topic.is_used || now < topic.refresh_at;
            let is_retained = is_retained || !topic.queues.iter().all(Queue::is_idle);
            // Its sequence numbers are dropped with it, so it could not reuse this producer id.
            state.producer_id = state.producer_id.filter(|_| is_retained);
            is_retained
        });
        let (mut stale_topics, mut needs_producer_id) = (Vec::new(), false);
        // The queues that can send now, grouped by leader, with whether any of them is due.
        let mut ready: Vec<(BrokerAddress, bool, Vec<&mut Queue>)> = Vec::new();
        for (name, topic) in &mut topics {
            let mut needs_lookup = topic.refresh_at <= now;
            if !needs_lookup {
                next = next.min(topic.refresh_at);
            }
            for queue in topic
                .queues
                .iter_mut()
                .filter(|queue| queue.in_flight.is_none())
            {
                expire_batches(&mut state, queue, now, shared.settings.delivery_timeout);
                let Some(batch) = queue.batches.front() else {
                    continue;
                };
                next = next.min(batch.expires_at);
                let is_due = !batch.is_open || batch.linger_until <= now;
                if now < queue.not_before {
                    next = next.min(queue.not_before);
                    continue;
                } else if !is_due {
                    next = next.min(batch.linger_until);
                }
                let Some(leader) = queue.leader.clone() else {
                    needs_lookup = true;
                    continue;
                };
                if shared.settings.idempotent && queue.sequence_id.is_none() {
                    state
                        .producer_id
                        .take_if(|producer_id| queue.last_producer_id == Some(*producer_id));
                    queue.sequence_id = state.producer_id;
                    queue.last_producer_id = queue.sequence_id.or(queue.last_producer_id);
                    if queue.sequence_id.is_none() {
                        needs_producer_id = true;
                        continue;
                    }
                }
                match ready.iter_mut().find(|(peer, ..)| *peer == leader) {
                    Some((_, any_due, queues)) => {
                        *any_due |= is_due;
                        queues.push(queue);
                    }
                    None => ready.push((leader, is_due, vec![queue])),
                }
            }
            if needs_lookup {
                stale_topics.push(name.clone());
            }
        }
        let mut requests = Vec::new();
        for (leader, _, queues) in ready.into_iter().filter(|(_, any_due, _)| *any_due) {
            build_requests(&leader, queues, &mut requests);
        }
        state.topics = topics;
        if state.memory.is_unused() {
            if state.is_closed {
                return None;
            } else if state.shutdown_guard.take().is_some() {
                self.last_busy_at = now;
            }
            match self.last_busy_at + SPARE_BUFFER_TIMEOUT {
                expires_at if expires_at <= now => state.memory.drop_spares(),
                expires_at => next = next.min(expires_at),
            }
        }
        let starts_lookup =
            !stale_topics.is_empty() && state.metadata_request.try_start(now, &mut next);
        let starts_producer_id_request =
            needs_producer_id && state.producer_id_request.try_start(now, &mut next);
        drop(state);

        let client = &shared.client;
        for (leader, in_flight_batches) in requests {
            client
                .spawn(send_batches(shared.clone(), leader, in_flight_batches))
                .detach_daemon();
        }
        if starts_lookup {
            client
                .spawn(refresh_metadata(shared.clone(), stale_topics))
                .detach_daemon();
        }
        if starts_producer_id_request {
            client
                .spawn(request_producer_id(shared.clone()))
                .detach_daemon();
        }
        Some(next)
    }
}

fn expire_batches(state: &mut State, queue: &mut Queue, now: Instant, limit: Duration) {
    while let Some(batch) = queue.batches.pop_front_if(|batch| batch.expires_at <= now) {
        let last = queue.last_error.clone();
        let error = KafkaError::Expired { limit, last };
        state.finish(queue, batch, Err(error.into()));
    }
}

/// Takes the oldest batch of each of `queues`, and packs them into as few requests as possible.
fn build_requests(
    leader: &BrokerAddress,
    queues: Vec<&mut Queue>,
    requests: &mut Vec<(BrokerAddress, Vec<InFlightBatch>)>,
) {
    let (mut in_flight_batches, mut bytes) = (Vec::new(), 0);
    for queue in queues {
        let mut batch = queue.batches.pop_front().expect("the queue is ready");
        if bytes > 0 && bytes + batch.reserved_bytes > MAX_REQUEST_BYTES {
            requests.push((leader.clone(), mem::take(&mut in_flight_batches)));
            bytes = 0;
        }
        bytes += batch.reserved_bytes;
        batch.is_open = false;
        queue.in_flight = Some(batch.result_latch.clone());
        in_flight_batches.push(InFlightBatch {
            partition: queue.partition.clone(),
            sequence_id: queue.sequence_id.unwrap_or(SequenceId::NONE),
            batch,
        });
    }
    requests.push((leader.clone(), in_flight_batches));
}

async fn refresh_metadata(shared: Arc<Shared>, topics: Vec<Arc<str>>) {
    let allow_creation = shared.settings.create_topics;
    let metadata = shared.client.fetch_metadata(&topics, allow_creation).await;
    let mut state = shared.state.lock();
    let unresolved = topics
        .iter()
        .filter(|name| !state.apply_metadata(name, &metadata));
    let succeeded = unresolved.count() == 0;
    state.metadata_request.finish(succeeded);
    wake(state.sender.take());
}

async fn request_producer_id(shared: Arc<Shared>) {
    let request = InitProducerIdRequest::default()
        .with_transactional_id(None)
        .with_transaction_timeout_ms(i32::MAX);
    let producer_id = shared
        .client
        .send_to_any_broker(request)
        .await
        .and_then(|response| {
            check_code(response.error_code, || "requesting a producer id".into())?;
            Ok(SequenceId {
                producer: response.producer_id.0,
                epoch: response.producer_epoch,
                sequence: 0,
            })
        });
    let mut state = shared.state.lock();
    state.producer_id_request.finish(producer_id.is_ok());
    state.producer_id = producer_id.as_ref().ok().copied();
    if let Err(error) = producer_id {
        let mut topics = mem::take(&mut state.topics);
        let queues = topics.values_mut().flat_map(|topic| &mut topic.queues);
        for queue in queues.filter(|queue| queue.sequence_id.is_none()) {
            if is_transient(&error) {
                queue.last_error = Some(error.clone());
            } else {
                state.fail_queue(queue, &error)
            }
        }
        state.topics = topics;
    }
    wake(state.sender.take());
}

async fn send_batches(
    shared: Arc<Shared>,
    leader: BrokerAddress,
    in_flight_batches: Vec<InFlightBatch>,
) {
    let (client, settings) = (&shared.client, &shared.settings);
    let compression = settings.compression;
    let bytes: usize = in_flight_batches
        .iter()
        .map(|in_flight| in_flight.batch.builder.bytes.len())
        .sum();
    let seal = move |mut in_flight_batches: Vec<InFlightBatch>| {
        let seal_batch = |in_flight: &mut InFlightBatch| {
            (
                in_flight.partition.clone(),
                in_flight.batch.seal(in_flight.sequence_id, compression),
            )
        };
        let batches: Vec<_> = in_flight_batches.iter_mut().map(seal_batch).collect();
        (in_flight_batches, batches)
    };
    let (in_flight_batches, batches) =
        if compression == Compression::None || bytes <= MAX_INLINE_BYTES {
            seal(in_flight_batches)
        } else {
            match wf_exec::go("kafka-compress", move || seal(in_flight_batches)).await {
                Ok(sealed) => sealed,
                // The batches were dropped with the job, so their queues cannot continue.
                Err(_) => return shared.state.lock().abort(settings),
            }
        };

    let now = Instant::now();
    let expiries = in_flight_batches
        .iter()
        .map(|in_flight| in_flight.batch.expires_at);
    let expires_at = expiries.fold(now + client.timeout(), Instant::min);
    let request = Produce {
        acks: settings.acks as i16,
        // The broker's timeout expires first, because its error identifies a slow replica.
        timeout: (expires_at - now).mul_f32(0.9),
        batches,
    };
    let response =
        deadline::with_deadline(Some(expires_at), client.send_request(&leader, request)).await;
    let responses = response.map(|response| {
        let topics = response.responses.into_iter();
        let topics = topics.map(|topic| (topic.name, topic.partition_responses));
        PartitionResponses::new("Produce", topics, |partition_response| {
            partition_response.index
        })
    });

    let mut state = shared.state.lock();
    let mut topics = mem::take(&mut state.topics);
    for InFlightBatch {
        partition, batch, ..
    } in in_flight_batches
    {
        let Some(topic) = topics.get_mut(&partition.topic) else {
            continue;
        };
        let result = responses
            .as_ref()
            .map_err(Error::clone)
            .and_then(|responses| {
                let partition_response = responses.get(&partition)?;
                if partition_response.error_code != Code::DuplicateSequenceNumber.code() {
                    let operation = || format!("producing to {leader}");
                    check_code_with_message(
                        partition_response.error_code,
                        partition_response.error_message.as_deref(),
                        operation,
                    )?;
                }
                Ok(partition_response.base_offset.max(-1))
            });
        let queue = &mut topic.queues[partition.index as usize];
        queue.in_flight = None;
        handle_batch_result(&mut state, queue, batch, result);
    }
    state.topics = topics;
    wake(state.sender.take());
}

/// Completes `batch`, or requeues it for a retry.
fn handle_batch_result(
    state: &mut State,
    queue: &mut Queue,
    mut batch: Batch,
    result: Result<i64>,
) {
    let Err(error) = result else {
        queue.backoff = Backoff::default();
        queue.last_error = None;
        return state.finish(queue, batch, result);
    };
    let code = KafkaError::code_of(&error);
    let may_have_run = match (error.find::<CommError>(), code) {
        (Some(failure), _) => failure.delivery == Delivery::MayHaveRun,
        (None, None) => !matches!(error.find(), Some(KafkaError::Unsupported { .. })),
        (None, Some(code)) => matches!(
            code,
            Code::RequestTimedOut
                | Code::NotEnoughReplicasAfterAppend
                | Code::NetworkException
                | Code::UnknownServerError
        ),
    };
    // A leader may also write a batch and lose leadership before replication.
    let lost_leadership = matches!(
        code,
        Some(Code::NotLeaderOrFollower | Code::KafkaStorageError)
    );
    batch.may_be_written |= may_have_run || lost_leadership;
    let is_sequence_rejected = matches!(
        code,
        Some(Code::UnknownProducerId | Code::OutOfOrderSequenceNumber | Code::InvalidProducerEpoch)
    );
    if is_sequence_rejected && !batch.may_be_written {
        // A new producer id disables duplicate detection, which is safe because this batch was
        // never written.
        queue.sequence_id = None;
    } else if is_transient(&error) && (queue.sequence_id.is_some() || !may_have_run) {
        queue.leader = None;
    } else {
        queue.leader.take_if(|_| may_have_run);
        return state.finish(queue, batch, Err(error));
    }
    tracing::debug!(partition = %queue.partition, %error, "retrying a batch");
    queue.not_before = queue.backoff.record_failure();
    queue.last_error = Some(error);
    queue.batches.push_front(batch);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_batches_of_one_request_may_take_8_mib() {
        let leader = Arc::new("127.0.0.1:1".parse().unwrap());
        for (second, count) in [(4 << 20, 1), ((4 << 20) + 1, 2)] {
            let mut queues = [4 << 20, second].map(|reserved_bytes| {
                let mut queue = Queue::new(Partition::new("t", 0));
                queue.batches.push_back(Batch::new(&Default::default()));
                queue.batches[0].reserved_bytes = reserved_bytes;
                queue
            });
            let mut requests = Vec::new();
            build_requests(&leader, queues.iter_mut().collect(), &mut requests);
            assert_eq!(requests.len(), count);
        }
    }
}
