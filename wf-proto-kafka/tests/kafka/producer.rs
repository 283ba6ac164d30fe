//! Producing to the mock cluster.

use std::collections::{BTreeMap, BTreeSet};

use super::mock::MockCluster;
use super::*;

#[test]
fn a_record_arrives_intact_at_the_offset_of_its_receipt() {
    let Some(mock) = MockCluster::start(1) else {
        return;
    };
    mock.run("topic t 1");
    run(async {
        let client = Client::new(&mock.brokers)?;
        let producer = Producer::new(&client);
        let headers: &[(&str, &[u8])] = &[("a", b"1"), ("a", b"")];
        let full = Record::new("t", "v").key("k").headers(headers).timestamp(7);
        for (record, offset) in [full, Record::tombstone("t", ""), Record::new("t", "")]
            .into_iter()
            .zip(0..)
        {
            assert_eq!(producer.send(record).await?.offset, offset);
        }
        let mut consumer = create_consumer(&client, None, 1);
        let first = consumer.next().await?;
        assert_eq!(
            (first.key(), first.value()),
            (Some(&b"k"[..]), Some(&b"v"[..]))
        );
        assert_eq!((first.offset(), first.timestamp()), (0, 7));
        let expected = headers
            .iter()
            .map(|(name, value)| (name.as_bytes(), Some(*value)));
        assert!(first.headers().eq(expected));
        let (second, third) = (consumer.next().await?, consumer.next().await?);
        assert_eq!((second.key(), second.value()), (Some(&b""[..]), None));
        assert_eq!((third.key(), third.value()), (None, Some(&b""[..])));
        Ok(())
    });
}

#[test]
fn no_record_is_lost_duplicated_or_reordered_while_leaders_move() {
    const ROUNDS: u32 = 12;
    let Some(mock) = MockCluster::start(3) else {
        return;
    };
    mock.run("topic t 3");
    run(async {
        let client = Client::new(&mock.brokers)?;
        let settings = ProducerSettings {
            batch_bytes: 1500,
            ..Default::default()
        };
        let producer = Producer::with_settings(&client, settings)?;
        let (mut consumer, mut pending, mut consumed) =
            (create_consumer(&client, None, 3), vec![], vec![]);
        for round in 0..ROUNDS {
            for value in round * 500..(round + 1) * 500 {
                let text = value.to_string();
                pending.push(producer.enqueue(Record::new("t", &text).key(&text)).await?);
            }
            // In some rounds, a partition has no leader until the next round.
            for index in 0..3 {
                let leader = (round + index) % 3 + 1;
                match (round % 4, index) {
                    (1, 0) => mock.run("leader t 0 -1"),
                    _ => mock.run(&format!("leader t {index} {leader}")),
                }
            }
            for _ in 0..250 {
                consumed.push(consumer.next().await?);
            }
        }
        let mut acknowledged = BTreeMap::new();
        for (value, pending) in (0..).zip(pending) {
            let receipt = pending.await?;
            acknowledged.insert((receipt.partition, receipt.offset), value);
        }
        assert_eq!(acknowledged.len(), 500 * ROUNDS as usize);
        while consumed.len() < acknowledged.len() {
            consumed.push(consumer.next().await?);
        }
        for index in 0..3 {
            let partition_messages = || {
                consumed
                    .iter()
                    .filter(|message| message.partition().index == index)
            };
            assert!(partition_messages().map(parse_number).is_sorted());
            for (message, offset) in partition_messages().zip(0..) {
                assert_eq!(
                    (message.offset(), parse_number(message)),
                    (offset, acknowledged[&(index, offset)])
                );
            }
        }
        Ok(())
    });
}

#[test]
fn the_client_survives_the_loss_of_a_bootstrap_broker_and_of_the_leader() {
    let Some(mock) = MockCluster::start(3) else {
        return;
    };
    mock.run("topic t 1; leader t 0 2; down 1");
    run(async {
        let client = Client::new(&mock.brokers)?;
        let (producer, mut consumer) = (Producer::new(&client), create_consumer(&client, None, 1));
        producer.send(Record::new("t", "0")).await?;
        assert_eq!(read_numbers(&mut consumer, 1).await?, [0]);
        mock.run("down 2");
        let pending = producer.enqueue(Record::new("t", "1")).await?;
        wf_poller::sleep(ms(100)).await;
        mock.run("leader t 0 3");
        assert_eq!(pending.await?.offset, 1);
        assert_eq!(read_numbers(&mut consumer, 1).await?, [1]);
        Ok(())
    });
}

#[test]
fn a_transient_error_is_retried_and_a_permanent_one_is_reported() {
    let Some(mock) = MockCluster::start(1) else {
        return;
    };
    // InitProducerId: COORDINATOR_LOAD_IN_PROGRESS. Produce: NOT_ENOUGH_REPLICAS, twice.
    mock.run("topic t 1; topic secret 1; refuse secret 29; fail 22 14; fail 0 19; fail 0 19");
    run(async {
        let producer = Producer::new(&Client::new(&mock.brokers)?);
        assert_eq!(producer.send(Record::new("t", "a")).await?.offset, 0);
        mock.run("fail 0 10");
        let error = producer.send(Record::new("t", "b")).await.unwrap_err();
        assert_eq!(KafkaError::code_of(&error), Some(Code::MessageTooLarge));
        assert_fails::<()>(Err(error), &["t/0", &mock.brokers, "not written"]);
        assert_eq!(producer.send(Record::new("t", "c")).await?.offset, 1);
        assert_fails(producer.flush().await, &["MessageTooLarge"]);

        let send = |record| producer.send(record);
        assert_fails(
            send(Record::new("secret", "")).await,
            &["TopicAuthorizationFailed"],
        );
        assert_fails(send(Record::new("a b", "")).await, &["not a topic name"]);
        assert_fails(
            send(Record::new("t", "").partition(-1)).await,
            &["partition -1 of t"],
        );
        let large = vec![0; 1_000_000];
        assert_fails(send(Record::new("t", &large)).await, &["max_record_bytes"]);
        producer.close().await
    });
}

#[test]
fn close_flushes_lingering_batches_and_rejects_new_records() {
    let Some(mock) = MockCluster::start(1) else {
        return;
    };
    mock.run("topic t 1");
    run(async {
        let client = Client::new(&mock.brokers)?;
        let long_linger = ProducerSettings {
            linger: Duration::from_secs(100),
            ..Default::default()
        };
        let producer = Producer::with_settings(&client, long_linger.clone())?;
        producer.enqueue(Record::new("t", "0")).await?;
        producer.clone().close().await?;
        assert_eq!(
            client
                .list_offset(&Partition::new("t", 0), Position::Latest)
                .await?,
            1
        );
        assert_fails(producer.send(Record::new("t", "")).await, &["closed"]);

        let dropped = Producer::with_settings(&client, long_linger)?;
        let pending = dropped.enqueue(Record::new("t", "1")).await?;
        drop(dropped);
        assert_eq!(pending.await?.offset, 1);
        Ok(())
    });
}

#[test]
fn a_full_buffer_makes_senders_wait() {
    let Some(mock) = MockCluster::start(1) else {
        return;
    };
    mock.run("topic t 1; leader t 0 -1");
    run(async {
        let settings = ProducerSettings {
            buffer_bytes: 10_000,
            max_record_bytes: 5_000,
            ..Default::default()
        };
        let producer = Producer::with_settings(&Client::new(&mock.brokers)?, settings)?;
        let record = Record::new("t", &[0; 4_000]);
        producer.enqueue(record).await?;
        producer.enqueue(record).await?;
        assert_fails(
            with_timeout(ms(50), producer.enqueue(record)).await,
            &["buffer_bytes", "not sent"],
        );
        mock.run("leader t 0 1");
        for _ in 0..20 {
            producer.enqueue(record).await?;
        }
        assert_eq!(producer.send(record).await?.offset, 22);
        Ok(())
    });
}

#[test]
fn a_record_for_a_leaderless_partition_expires() {
    let Some(mock) = MockCluster::start(1) else {
        return;
    };
    mock.run("topic t 1; leader t 0 -1");
    run(async {
        let settings = ProducerSettings {
            delivery_timeout: ms(200),
            ..Default::default()
        };
        let producer = Producer::with_settings(&Client::new(&mock.brokers)?, settings)?;
        let expected_parts = ["delivery_timeout", "LeaderNotAvailable", "not written"];
        assert_fails(producer.send(Record::new("t", "")).await, &expected_parts);
        Ok(())
    });
}

#[test]
fn concurrent_tasks_share_a_producer_and_keyless_records_use_all_partitions() {
    let Some(mock) = MockCluster::start(2) else {
        return;
    };
    mock.run("topic t 4");
    run(async {
        let settings = ProducerSettings {
            batch_bytes: 2_000,
            max_record_bytes: 2_000,
            buffer_bytes: 6_000,
            ..Default::default()
        };
        let producer = Producer::with_settings(&Client::new(&mock.brokers)?, settings)?;
        let send = |_| {
            let producer = producer.clone();
            wf_poller::spawn(async move { producer.send(Record::new("t", &[0; 100])).await })
        };
        let mut positions = BTreeSet::new();
        for task in (0..500).map(send).collect::<Vec<_>>() {
            let receipt = task.await??;
            assert!(positions.insert((receipt.partition, receipt.offset)));
        }
        assert!((0..4).all(|index| positions.contains(&(index, 0))));
        Ok(())
    });
}

#[test]
fn the_oldest_supported_versions_work_and_an_older_one_is_an_error() {
    let Some(mock) = MockCluster::start(1) else {
        return;
    };
    mock.run("topic t 1; versions 0 0 3; versions 1 0 4; versions 2 0 2; versions 3 0 1");
    mock.run("versions 8 0 2; versions 9 0 2; versions 10 0 0; versions 22 0 0");
    run(async {
        let client = Client::new(&mock.brokers)?;
        write_numbers(&client, 0..2).await?;
        let mut consumer = create_consumer(&client, Some("g"), 1);
        assert_eq!(read_numbers(&mut consumer, 2).await?, [0, 1]);
        consumer.close().await?;
        mock.run("versions 0 0 2");
        assert_fails(
            write_numbers(&Client::new(&mock.brokers)?, 0..1).await,
            &["3 to 8 of Produce"],
        );
        Ok(())
    });
}

#[test]
fn runtime_shutdown_fails_pending_operations() {
    let Some(mock) = MockCluster::start(1) else {
        return;
    };
    mock.run("topic t 1; leader t 0 -1");
    let runtime = wf_poller::Runtime::builder().pollers(1).build().unwrap();
    let (pending, mut consumer) = {
        let _entered = runtime.handle().enter();
        run(async {
            let client = Client::new(&mock.brokers)?;
            let pending = Producer::new(&client).enqueue(Record::new("t", "")).await?;
            Ok((pending, create_consumer(&client, None, 1)))
        })
    };
    assert!(!runtime.shut_down(ms(10)).unwrap());
    run(async {
        assert_fails(pending.await, &["dropped"]);
        assert_fails(consumer.next().await, &["dropped"]);
        Ok(())
    });
}

#[test]
fn a_topic_that_does_not_appear_is_an_error_and_can_be_used_once_it_has() {
    let Some(mock) = MockCluster::start(1) else {
        return;
    };
    mock.run("topic t 1; refuse t 3");
    run(async {
        let client = Client::new(&mock.brokers)?;
        let producer = Producer::new(&client);
        let mut consumer =
            Consumer::subscribe(&client, "g", &["t"], group::create_member_settings())?;
        let expected_parts = ["the topic t", "UnknownTopicOrPartition"];
        assert_fails(producer.send(Record::new("t", "0")).await, &expected_parts);
        mock.run("refuse t 0");
        assert_eq!(producer.send(Record::new("t", "1")).await?.offset, 0);
        assert_eq!(read_numbers(&mut consumer, 1).await?, [1]);
        Ok(())
    });
}
