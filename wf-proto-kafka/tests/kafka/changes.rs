//! Changes to topics, logs and groups while the client runs, at its newest request versions.

use super::group::{create_member_settings, wait_until_async};
use super::latest_broker::LatestBroker;
use super::*;

/// Starts a broker with one partition, whose records 0, 1 and 2 have the timestamps 0, 10 and 20.
async fn start_broker_with_timestamps() -> Result<(LatestBroker, Client)> {
    let broker = LatestBroker::start(1);
    let client = Client::new(&broker.address)?;
    let producer = Producer::new(&client);
    for index in 0..3 {
        let value = index.to_string();
        let record = Record::new("t", &value).timestamp(index * 10);
        assert_eq!(producer.send(record).await?.offset, index);
    }
    Ok((broker, client))
}

#[test]
fn a_member_joins_with_its_assigned_id_and_requests_another_when_unknown() {
    run(async {
        let (broker, client) = start_broker_with_timestamps().await?;
        let metadata = client.metadata(&["t"]).await?;
        let info = &metadata.topics[0].partitions.clone()?[0];
        assert_eq!((&*info.replicas, &*info.in_sync), (&[1, 2][..], &[1][..]));

        let mut consumer = Consumer::subscribe(&client, "g", &["t"], create_member_settings())?;
        assert_eq!(read_numbers(&mut consumer, 3).await?, [0, 1, 2]);
        consumer.commit().await?;
        broker.lock_state().member = None;
        wait_until_async("the member rejoins", || {
            broker.lock_state().joins.len() == 5
        })
        .await;
        write_numbers(&client, 3..4).await?;
        assert_eq!(read_numbers(&mut consumer, 1).await?, [3]);
        consumer.close().await?;
        let state = broker.lock_state();
        assert_eq!(state.joins, ["", "m1", "m1", "", "m4"]);
        assert_eq!((state.committed[&0], &state.member), (4, &None));
        Ok(())
    });
}

#[test]
fn a_group_assigns_new_partitions() {
    run(async {
        let (broker, client) = start_broker_with_timestamps().await?;
        let settings = ConsumerSettings {
            topic_refresh: ms(20),
            ..create_member_settings()
        };
        let mut consumer = Consumer::subscribe(&client, "g", &["t"], settings)?;
        assert_eq!(read_numbers(&mut consumer, 3).await?, [0, 1, 2]);
        consumer.commit().await?;
        broker.lock_state().logs.push(Vec::new());
        let record = Record::new("t", "3").partition(1);
        Producer::new(&client).send(record).await?;
        assert_eq!(read_numbers(&mut consumer, 1).await?, [3]);
        assert_eq!(consumer.assignment().len(), 2);
        Ok(())
    });
}

#[test]
fn keys_follow_a_topic_that_grows_or_is_recreated_smaller() {
    let broker = LatestBroker::start(1);
    let mut keys = (0..).map(|number: u32| number.to_string());
    let key = keys.find(|key| partition_for(key.as_bytes(), 2) == 1);
    run(async {
        let settings = ProducerSettings {
            topic_refresh: ms(500),
            delivery_timeout: ms(450),
            ..Default::default()
        };
        let producer = Producer::with_settings(&Client::new(&broker.address)?, settings)?;
        let record = Record::new("t", "").key(key.as_ref().unwrap());
        for count in [1, 2, 1] {
            broker.lock_state().logs.resize(count, Vec::new());
            let last = count as i32 - 1;
            while !(producer.send(record).await).is_ok_and(|receipt| receipt.partition == last) {
                assert!(Some(Instant::now()) < deadline::current(), "{count}");
            }
        }
        Ok(())
    });
}

#[test]
fn a_seek_to_a_timestamp_finds_the_first_record_at_or_after_it() {
    run(async {
        let (_broker, client) = start_broker_with_timestamps().await?;
        let (mut consumer, partition) = (create_consumer(&client, None, 1), Partition::new("t", 0));
        for (time, first) in [(11, 2), (10, 1), (0, 0)] {
            consumer.seek(&partition, Position::Time(time))?;
            assert_eq!(read_numbers(&mut consumer, 1).await?, [first]);
        }
        assert_eq!(client.list_offset(&partition, Position::Time(21)).await?, 3);
        Ok(())
    });
}

#[test]
fn a_record_written_during_a_timestamp_lookup_is_not_skipped() {
    run(async {
        let (broker, client) = start_broker_with_timestamps().await?;
        let last = broker.lock_state().logs[0].pop();
        broker.lock_state().late_batch = last;
        let partition = Partition::new("t", 0);
        assert_eq!(client.list_offset(&partition, Position::Time(15)).await?, 2);
        Ok(())
    });
}

#[test]
fn a_seek_past_the_end_is_an_error_even_after_a_throttled_fetch() {
    run(async {
        let (broker, client) = start_broker_with_timestamps().await?;
        broker.lock_state().throttled_fetch_count = 3;
        let mut consumer = create_consumer(&client, None, 1);
        consumer.seek(&Partition::new("t", 0), Position::Offset(9))?;
        assert_fails(consumer.next().await, &["offset 9", "OffsetOutOfRange"]);
        Ok(())
    });
}

#[test]
fn rejected_commits_of_a_consumer_outside_a_live_group_are_reported() {
    run(async {
        let (broker, client) = start_broker_with_timestamps().await?;
        broker.lock_state().member = Some("another".into());
        let settings = ConsumerSettings {
            start: Position::Latest,
            ..create_member_settings()
        };
        let mut consumer =
            Consumer::assign(&client, Some("g"), [Partition::new("t", 0)], settings)?;
        assert_fails(consumer.next().await, &["committing", "UnknownMemberId"]);
        Ok(())
    });
}

#[test]
fn heartbeats_do_not_wait_behind_a_slow_write() {
    run(async {
        let (broker, client) = start_broker_with_timestamps().await?;
        // `Duration::MAX` also checks that these timeouts accept "never".
        let settings = ConsumerSettings {
            session_timeout: Duration::MAX,
            processing_timeout: Duration::MAX,
            ..create_member_settings()
        };
        let mut consumer = Consumer::subscribe(&client, "g", &["t"], settings)?;
        assert_eq!(read_numbers(&mut consumer, 1).await?, [0]);
        broker.lock_state().is_slow = true;
        // Without idempotence, the write is not retried on another connection.
        let settings = ProducerSettings {
            idempotent: false,
            ..Default::default()
        };
        let producer = Producer::with_settings(&client, settings)?;
        let pending = producer.enqueue(Record::new("t", "3")).await?;
        wait_until_async("the broker delays the write", || {
            broker.lock_state().produce_count == 4
        })
        .await;
        let before = broker.lock_state().heartbeat_count;
        wait_until_async("heartbeats arrive", || {
            broker.lock_state().heartbeat_count > before + 2
        })
        .await;
        broker.lock_state().is_slow = false;
        assert_eq!(pending.await?.offset, 3);
        Ok(())
    });
}
