//! Consuming explicitly assigned partitions from the mock cluster.

use std::future::poll_fn;
use std::pin::Pin;

use futures_core::Stream;

use super::mock::MockCluster;
use super::*;

#[test]
fn metadata_lists_brokers_leaders_and_topic_errors() {
    let Some(mock) = MockCluster::start(2) else {
        return;
    };
    mock.run("topic t 2; leader t 0 2; leader t 1 -1; topic u 1; refuse u 29");
    let metadata = run(async { Client::new(&mock.brokers)?.metadata(&["u", "t"]).await });
    let addresses: Vec<_> = metadata
        .brokers
        .iter()
        .map(|broker| broker.address.to_string())
        .collect();
    assert_eq!(addresses.join(","), mock.brokers);
    let partitions = metadata.topics[0].partitions.as_ref().unwrap();
    let leaders = partitions
        .iter()
        .map(|partition_info| partition_info.leader.as_ref().map(|broker| broker.id));
    assert!(leaders.eq([Some(2), None]));
    assert_fails(
        metadata.topics[1].partitions.clone(),
        &["topic u", "Authorization"],
    );
}

#[test]
fn a_seek_discards_prefetched_records() {
    let Some(mock) = MockCluster::start(1) else {
        return;
    };
    mock.run("topic t 1");
    run(async {
        let (client, partition) = (Client::new(&mock.brokers)?, Partition::new("t", 0));
        write_numbers(&client, 0..10).await?;
        let mut consumer = create_consumer(&client, None, 1);
        assert_eq!(read_numbers(&mut consumer, 2).await?, [0, 1]);
        consumer.seek(&partition, Position::Offset(7))?;
        assert_eq!(read_numbers(&mut consumer, 3).await?, [7, 8, 9]);
        consumer.seek(&partition, Position::Earliest)?;
        assert_eq!(read_numbers(&mut consumer, 1).await?, [0]);
        consumer.seek(&partition, Position::Offset(99))?;
        assert_fails(
            consumer.next().await,
            &["offset 99 of t/0", "OffsetOutOfRange"],
        );
        consumer.seek(&partition, Position::Latest)?;
        assert_fails(with_timeout(ms(100), consumer.next()).await, &["timed out"]);
        assert_fails(
            consumer.seek(&Partition::new("t", 1), Position::Latest),
            &["not assigned"],
        );
        assert_fails(consumer.commit().await, &["without a group"]);
        assert_eq!(client.list_offset(&partition, Position::Earliest).await?, 0);
        assert_eq!(
            client
                .list_offset(&partition, Position::Time(i64::MAX))
                .await?,
            10
        );
        Ok(())
    });
}

/// Waits until the group `g` has committed `offset` for the first partition.
async fn wait_for_commit(client: &Client, offset: i64) -> Result<()> {
    loop {
        match client.committed("g", &[Partition::new("t", 0)]).await?[0] {
            Some(actual) if actual == offset => return Ok(()),
            actual => assert!(actual < Some(offset), "{actual:?} is past {offset}"),
        }
        wf_poller::sleep(ms(5)).await;
    }
}

#[test]
fn the_current_record_is_not_committed_until_it_is_processed() {
    let Some(mock) = MockCluster::start(1) else {
        return;
    };
    mock.run("topic t 1");
    run(async {
        let client = Client::new(&mock.brokers)?;
        write_numbers(&client, 0..10).await?;
        let settings = ConsumerSettings {
            auto_commit: Some(ms(5)),
            ..create_short_fetch_settings()
        };
        let mut consumer =
            Consumer::assign(&client, Some("g"), [Partition::new("t", 0)], settings)?;
        assert_eq!(read_numbers(&mut consumer, 3).await?, [0, 1, 2]);
        wait_for_commit(&client, 2).await?;
        assert_eq!(read_numbers(&mut consumer, 2).await?, [3, 4]);
        drop(consumer);
        wait_for_commit(&client, 4).await?;

        let mut consumer = create_consumer(&client, Some("g"), 1);
        assert_eq!(read_numbers(&mut consumer, 2).await?, [4, 5]);
        consumer.close().await?;
        assert_eq!(
            read_numbers(&mut create_consumer(&client, Some("g"), 1), 1).await?,
            [6]
        );
        Ok(())
    });
}

#[test]
fn without_auto_commit_only_a_call_commits_and_it_follows_the_coordinator() {
    let Some(mock) = MockCluster::start(2) else {
        return;
    };
    mock.run("topic t 1; coordinator g 1");
    run(async {
        let (client, partitions) = (Client::new(&mock.brokers)?, [Partition::new("t", 0)]);
        write_numbers(&client, 0..10).await?;
        let settings = ConsumerSettings {
            auto_commit: None,
            ..create_short_fetch_settings()
        };
        let mut consumer = Consumer::assign(&client, Some("g"), partitions.clone(), settings)?;
        read_numbers(&mut consumer, 5).await?;
        consumer.commit().await?;
        assert_eq!(client.committed("g", &partitions).await?, [Some(5)]);
        mock.run("coordinator g 2");
        consumer
            .commit_offsets(&[(partitions[0].clone(), 3)])
            .await?;
        mock.run("fail 8 30");
        assert_fails(
            consumer.commit().await,
            &["t/0", "GroupAuthorizationFailed"],
        );
        consumer.close().await?;
        assert_eq!(client.committed("g", &partitions).await?, [Some(3)]);
        Ok(())
    });
}

#[test]
fn a_start_at_the_end_is_committed_so_that_a_successor_skips_nothing() {
    let Some(mock) = MockCluster::start(1) else {
        return;
    };
    mock.run("topic t 1");
    run(async {
        let client = Client::new(&mock.brokers)?;
        write_numbers(&client, 0..3).await?;
        let settings = ConsumerSettings {
            start: Position::Latest,
            auto_commit: Some(ms(5)),
            ..create_short_fetch_settings()
        };
        let start = || {
            Consumer::assign(
                &client,
                Some("g"),
                [Partition::new("t", 0)],
                settings.clone(),
            )
        };
        let first = start()?;
        wait_for_commit(&client, 3).await?;
        first.close().await?;
        write_numbers(&client, 3..5).await?;
        assert_eq!(read_numbers(&mut start()?, 2).await?, [3, 4]);
        Ok(())
    });
}

#[test]
fn an_out_of_range_committed_offset_resets_to_the_start_position() {
    let Some(mock) = MockCluster::start(1) else {
        return;
    };
    mock.run("topic t 1");
    run(async {
        let (client, partition) = (Client::new(&mock.brokers)?, Partition::new("t", 0));
        write_numbers(&client, 0..2).await?;
        let mut consumer = create_consumer(&client, Some("g"), 1);
        consumer.seek(&partition, Position::Offset(50))?;
        consumer.close().await?;
        assert_eq!(
            read_numbers(&mut create_consumer(&client, Some("g"), 1), 2).await?,
            [0, 1]
        );
        Ok(())
    });
}

#[test]
fn a_permanent_error_is_reported_and_no_record_is_skipped() {
    let Some(mock) = MockCluster::start(1) else {
        return;
    };
    mock.run("topic t 1");
    run(async {
        let client = Client::new(&mock.brokers)?;
        write_numbers(&client, 0..2).await?;
        // A dropped connection and a wrong leader are transient; an authorization failure is not.
        mock.run("fail 1 -195; fail 1 6; fail 1 29");
        let mut consumer = create_consumer(&client, None, 1);
        assert_fails(consumer.next().await, &["TopicAuthorizationFailed"]);
        assert_eq!(read_numbers(&mut consumer, 2).await?, [0, 1]);
        Ok(())
    });
}

#[test]
fn a_stream_with_a_small_buffer_yields_every_record_in_order() {
    let Some(mock) = MockCluster::start(1) else {
        return;
    };
    mock.run("topic t 1");
    run(async {
        let client = Client::new(&mock.brokers)?;
        for batch in 0..5 {
            write_numbers(&client, batch * 300..(batch + 1) * 300).await?;
        }
        let settings = ConsumerSettings {
            buffer_bytes: 1,
            partition_bytes: 1,
            ..create_short_fetch_settings()
        };
        let mut stream = Consumer::assign(&client, None, [Partition::new("t", 0)], settings)?;
        for expected in 0..1500 {
            let next = poll_fn(|cx| Pin::new(&mut stream).poll_next(cx)).await;
            assert_eq!(parse_number(&next.unwrap()?), expected);
        }
        Ok(())
    });
}
