//! Tests against tansu, an independent broker, with in-memory storage.

use std::collections::BTreeSet;
use std::process::{Command, Stdio};

use wf_testkit::{Process, allocate_address, find_program};

use super::group::{ConsumedValues, Worker, create_member_settings, wait_until_async};
use super::*;

/// The environment is cleared, because tansu reads its settings and telemetry address from it.
fn create_command(arguments: &str) -> Command {
    let mut command = find_program("tansu").expect("tansu is on PATH");
    command.env_clear().current_dir("/");
    command.args(arguments.split(' ')).stdout(Stdio::null());
    command
}

/// Starts a broker with the topic `t`, and returns it with its address.
fn start_broker(partitions: i32) -> (Process, String) {
    let address = allocate_address();
    let urls = format!("--listener-url tcp://{address} --advertised-listener-url tcp://{address}");
    let serve = format!("broker {urls} --storage-engine memory://tansu/");
    let broker = Process::spawn_server(&mut create_command(&serve), address);
    let create = format!("topic create t --broker tcp://{address} --partitions {partitions}");
    assert!(create_command(&create).status().unwrap().success());
    (broker, address.to_string())
}

/// Writes one batch per number. Unlike Kafka, tansu skips a batch when a fetch starts inside it,
/// and reports the end of a log as the last batch's base offset plus one.
async fn write_one_per_batch(client: &Client, numbers: std::ops::Range<u32>) -> Result<()> {
    let producer = Producer::new(client);
    for text in numbers.map(|number| number.to_string()) {
        producer.send(Record::new("t", &text).key(&text)).await?;
    }
    Ok(())
}

#[test]
#[ignore = "tansu takes minutes to build"]
fn records_round_trip_in_order_under_every_compression() {
    let (_broker, address) = start_broker(1);
    run(async {
        let client = Client::new(address)?;
        let (mut consumer, mut offsets) = (create_consumer(&client, None, 1), 0..);
        for name in super::kcat::CODEC_NAMES {
            let settings = ProducerSettings {
                compression: name.parse()?,
                batch_bytes: 100_000,
                ..Default::default()
            };
            let (producer, mut sent) = (Producer::with_settings(&client, settings)?, Vec::new());
            for (key, value) in super::kcat::generate_records() {
                let record = Record::new("t", &value).key(&key).headers(&[("h", b"1")]);
                sent.push((producer.enqueue(record).await?, key, value));
            }
            for ((pending, key, value), offset) in sent.into_iter().zip(&mut offsets) {
                assert_eq!(pending.await?.offset, offset, "{name}");
                let message = consumer.next().await?;
                assert_eq!(message.offset(), offset, "{name}");
                assert_eq!(message.key(), Some(key.as_bytes()));
                assert_eq!(message.value(), Some(value.as_bytes()));
                assert!(message.headers().eq([(&b"h"[..], Some(&b"1"[..]))]));
            }
        }
        Ok(())
    });
}

#[test]
#[ignore = "tansu takes minutes to build"]
fn list_offset_and_seek_resolve_positions() {
    let (_broker, address) = start_broker(1);
    run(async {
        let (client, partition) = (Client::new(address)?, Partition::new("t", 0));
        assert_eq!(client.list_offset(&partition, Position::Latest).await?, 0);
        write_one_per_batch(&client, 0..5).await?;
        let positions = [
            (Position::Earliest, 0),
            (Position::Latest, 5),
            (Position::Time(1), 0),
        ];
        for (position, offset) in positions {
            let actual = client.list_offset(&partition, position).await?;
            assert_eq!(actual, offset, "{position:?}");
        }
        let mut consumer = create_consumer(&client, None, 1);
        consumer.seek(&partition, Position::Offset(3))?;
        assert_eq!(read_numbers(&mut consumer, 2).await?, [3, 4]);
        Ok(())
    });
}

#[test]
#[ignore = "tansu takes minutes to build"]
fn a_successor_resumes_from_the_committed_offset() {
    let (_broker, address) = start_broker(1);
    run(async {
        let client = Client::new(address)?;
        write_one_per_batch(&client, 0..6).await?;
        for (expected, next) in [([0, 1, 2], 3), ([3, 4, 5], 6)] {
            let mut consumer = Consumer::subscribe(&client, "g", &["t"], create_member_settings())?;
            assert_eq!(read_numbers(&mut consumer, 3).await?, expected);
            consumer.close().await?;
            let committed = client.committed("g", &[Partition::new("t", 0)]).await?;
            assert_eq!(committed, [Some(next)]);
        }
        Ok(())
    });
}

#[test]
#[ignore = "tansu takes minutes to build"]
fn no_record_is_skipped_as_members_join_and_leave() {
    let (_broker, address) = start_broker(4);
    run(async {
        let (client, consumed) = (Client::new(address)?, ConsumedValues::default());
        let has_consumed = |count| consumed.lock().unwrap().iter().copied().eq(0..count);
        write_one_per_batch(&client, 0..100).await?;
        let first = Worker::spawn(&client, create_member_settings(), &consumed);
        wait_until_async("one member reads all", || has_consumed(100)).await;
        let second = Worker::spawn(&client, create_member_settings(), &consumed);
        write_one_per_batch(&client, 100..200).await?;
        let assignments = || BTreeSet::from([first.assignment(), second.assignment()]);
        let expected_assignments = BTreeSet::from([vec![0, 1], vec![2, 3]]);
        wait_until_async("each member has a range", || {
            assignments() == expected_assignments
        })
        .await;
        first.close().await?;
        write_one_per_batch(&client, 200..300).await?;
        wait_until_async("the second member consumes the remaining records", || {
            has_consumed(300)
        })
        .await;
        second.close().await
    });
}
