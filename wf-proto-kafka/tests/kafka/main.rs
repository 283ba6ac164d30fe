//! The client against librdkafka's mock cluster, kcat, tansu and two mock brokers.

mod changes;
mod consumer;
mod faults;
mod group;
mod kcat;
mod latest_broker;
mod limits;
mod login;
mod mock;
mod producer;
mod tansu;

use std::time::Duration;

use wf_poller::{Instant, Result, deadline};
use wf_proto_kafka::*;

/// Runs a test's body under a deadline of one minute.
fn run<T>(body: impl Future<Output = Result<T>>) -> T {
    let body = with_timeout(Duration::from_secs(60), body);
    wf_poller::block_on(body).unwrap().unwrap()
}

fn with_timeout<F: Future>(timeout: Duration, future: F) -> impl Future<Output = F::Output> {
    deadline::with_deadline(Some(Instant::now() + timeout), future)
}

const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// The mock cluster delays an empty fetch for all of `fetch_wait`, even if records arrive.
fn create_short_fetch_settings() -> ConsumerSettings {
    ConsumerSettings {
        fetch_wait: ms(20),
        ..ConsumerSettings::default()
    }
}

/// Creates a consumer of the first `count` partitions of the topic `t`.
fn create_consumer(client: &Client, group: Option<&str>, count: i32) -> Consumer {
    let partitions = (0..count).map(|index| Partition::new("t", index));
    Consumer::assign(client, group, partitions, create_short_fetch_settings()).unwrap()
}

/// Writes `numbers` to the topic `t`, each as its own key and value.
async fn write_numbers(client: &Client, numbers: std::ops::Range<u32>) -> Result<()> {
    let producer = Producer::new(client);
    for text in numbers.map(|number| number.to_string()) {
        producer.enqueue(Record::new("t", &text).key(&text)).await?;
    }
    producer.close().await
}

fn parse_number(message: &Message) -> u32 {
    let text = str::from_utf8(message.value().unwrap()).unwrap();
    text.parse().unwrap()
}

async fn read_numbers(consumer: &mut Consumer, count: usize) -> Result<Vec<u32>> {
    let mut numbers = Vec::new();
    for _ in 0..count {
        numbers.push(parse_number(&consumer.next().await?));
    }
    Ok(numbers)
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: Result<T>, expected_parts: &[&str]) {
    let error = result.unwrap_err().to_string();
    assert!(
        expected_parts
            .iter()
            .all(|expected_part| error.contains(expected_part)),
        "{error}"
    );
}
