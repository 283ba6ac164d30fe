//! The wf client with default settings. Each run is a separate process, as for the peer.

use std::collections::VecDeque;

use rustix::time::{ClockId, clock_gettime};
use wf_poller::Result;
use wf_proto_kafka::{Client, Consumer, ConsumerSettings, Partition, Producer, Record};

/// The maximum number of pending acknowledgements, equal to the peer's default queue length.
const MAX_PENDING: usize = 100_000;

fn get_cpu_nanos() -> i64 {
    let now = clock_gettime(ClockId::ProcessCPUTime);
    now.tv_sec * 1_000_000_000 + now.tv_nsec
}

/// Parses `produce|consume BROKERS TOPIC PARTITIONS COUNT SIZE`, and returns the CPU nanoseconds
/// for the records with keys 0 to `COUNT`.
pub(crate) async fn run(arguments: Vec<String>) -> Result<i64> {
    let parse_argument = |index: usize| {
        arguments[index]
            .parse::<usize>()
            .expect("the argument is not an integer")
    };
    let (client, topic) = (Client::new(&arguments[1])?, &*arguments[2]);
    match &*arguments[0] {
        "produce" => produce(&client, topic, parse_argument(4), parse_argument(5)).await,
        _ => {
            consume(
                &client,
                topic,
                parse_argument(3),
                parse_argument(4),
                parse_argument(5),
            )
            .await
        }
    }
}

async fn produce(client: &Client, topic: &str, count: usize, size: usize) -> Result<i64> {
    let (producer, value) = (Producer::new(client), vec![b'v'; size]);
    let record = Record::new(topic, &value);
    producer.send(record.key(&[0; 8])).await?;
    let (start, mut pending) = (get_cpu_nanos(), VecDeque::new());
    for key in (1..=count).map(usize::to_le_bytes) {
        pending.push_back(producer.enqueue(record.key(&key)).await?);
        if pending.len() == MAX_PENDING {
            assert!(
                pending
                    .pop_front()
                    .expect("the pending queue is empty")
                    .await?
                    .offset
                    >= 0
            );
        }
    }
    producer.flush().await?;
    for delivery in pending {
        assert!(delivery.await?.offset >= 0);
    }
    Ok(get_cpu_nanos() - start)
}

async fn consume(
    client: &Client,
    topic: &str,
    partitions: usize,
    count: usize,
    size: usize,
) -> Result<i64> {
    let (start, mut key_sum) = (get_cpu_nanos(), 0);
    let assignment = (0..partitions).map(|index| Partition::new(topic, index as i32));
    // Use a unique group: the committed offsets of a previous run would skip all records.
    let group = format!("wf-{}", std::process::id());
    let mut consumer = Consumer::assign(
        client,
        Some(&group),
        assignment,
        ConsumerSettings::default(),
    )?;
    for _ in 0..=count {
        let message = consumer.next().await?;
        assert_eq!(message.value().map(<[u8]>::len), Some(size));
        let key = message.key().and_then(|key| key.try_into().ok());
        key_sum += usize::from_le_bytes(key.expect("the key length is not 8 bytes"));
    }
    assert_eq!(key_sum, count * (count + 1) / 2);
    Ok(get_cpu_nanos() - start)
}
