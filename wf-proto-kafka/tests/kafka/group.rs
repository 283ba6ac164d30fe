//! Consumer groups on the mock cluster, where each rebalance takes seconds.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use wf_poller::{AbortOnDrop, ErrorKind, sleep};

use super::mock::MockCluster;
use super::*;

pub(super) fn create_member_settings() -> ConsumerSettings {
    ConsumerSettings {
        heartbeat: ms(100),
        // The mock's first rebalance takes 3 s, which counts against the session timeout.
        session_timeout: ms(4000),
        auto_commit: Some(ms(50)),
        ..create_short_fetch_settings()
    }
}

/// A group member that consumes in a background task.
pub(super) struct Worker {
    assignment: Arc<Mutex<Vec<i32>>>,
    should_stop: Arc<AtomicBool>,
    task: AbortOnDrop<Result<()>>,
}

pub(super) type ConsumedValues = Arc<Mutex<BTreeSet<u32>>>;

impl Worker {
    pub(super) fn spawn(
        client: &Client,
        settings: ConsumerSettings,
        consumed: &ConsumedValues,
    ) -> Self {
        let mut consumer = Consumer::subscribe(client, "g", &["t"], settings).unwrap();
        let (assignment, should_stop) = (
            Arc::new(Mutex::new(vec![])),
            Arc::new(AtomicBool::new(false)),
        );
        let (consumed, task_assignment, task_should_stop) =
            (consumed.clone(), assignment.clone(), should_stop.clone());
        let task = wf_poller::spawn(async move {
            while !task_should_stop.load(Relaxed) {
                match with_timeout(ms(20), consumer.next()).await {
                    Ok(message) => _ = consumed.lock().unwrap().insert(parse_number(&message)),
                    Err(error) => assert_eq!(error.kind(), ErrorKind::TimedOut, "{error}"),
                }
                *task_assignment.lock().unwrap() = consumer
                    .assignment()
                    .iter()
                    .map(|partition| partition.index)
                    .collect();
            }
            consumer.close().await
        })
        .abort_on_drop();
        Self {
            assignment,
            should_stop,
            task,
        }
    }

    pub(super) fn assignment(&self) -> Vec<i32> {
        self.assignment.lock().unwrap().clone()
    }

    pub(super) async fn close(self) -> Result<()> {
        self.should_stop.store(true, Relaxed);
        self.task.await?
    }
}

pub(super) async fn wait_until_async(description: &str, mut condition: impl FnMut() -> bool) {
    while !condition() {
        assert!(
            Some(Instant::now()) < deadline::current(),
            "timed out waiting until {description}"
        );
        sleep(ms(5)).await;
    }
}

#[test]
fn no_record_is_skipped_as_members_join_and_leave_and_leaders_change() {
    let Some(mock) = MockCluster::start(3) else {
        return;
    };
    mock.run("topic t 4");
    run(async {
        let (client, consumed) = (Client::new(&mock.brokers)?, ConsumedValues::default());
        let should_stop = Arc::new(AtomicBool::new(false));
        let (producer, task_should_stop) = (Producer::new(&client), should_stop.clone());
        let writer = wf_poller::spawn(async move {
            let mut count = 0u32;
            while !task_should_stop.load(Relaxed) {
                producer.send(Record::new("t", &count.to_string())).await?;
                count += 1;
            }
            Result::<u32>::Ok(count)
        });

        let first = Worker::spawn(&client, create_member_settings(), &consumed);
        wait_until_async("one member reads", || consumed.lock().unwrap().len() > 50).await;
        let second = Worker::spawn(&client, create_member_settings(), &consumed);
        mock.run("leader t 0 3; leader t 1 1; leader t 2 2");
        let assignments = || BTreeSet::from([first.assignment(), second.assignment()]);
        wait_until_async("each member has a range", || {
            assignments() == BTreeSet::from([vec![0, 1], vec![2, 3]])
        })
        .await;
        first.close().await?;
        mock.run("leader t 0 1; leader t 3 2");
        wait_until_async("the second member has all partitions", || {
            second.assignment().len() == 4
        })
        .await;

        should_stop.store(true, Relaxed);
        let count = writer.await??;
        wait_until_async("every record is consumed", || {
            consumed.lock().unwrap().iter().copied().eq(0..count)
        })
        .await;
        second.close().await?;
        let partitions: Vec<_> = (0..4).map(|index| Partition::new("t", index)).collect();
        let committed = client.committed("g", &partitions).await?;
        assert_eq!(committed.iter().flatten().sum::<i64>(), i64::from(count));
        Ok(())
    });
}

#[test]
fn a_member_unknown_to_the_coordinator_rejoins_and_continues() {
    let Some(mock) = MockCluster::start(1) else {
        return;
    };
    // JoinGroup: not the coordinator, and then not authorized.
    mock.run("topic t 1; fail 11 16; fail 11 30");
    run(async {
        let client = Client::new(&mock.brokers)?;
        write_numbers(&client, 0..2).await?;
        let mut consumer = Consumer::subscribe(&client, "g", &["t"], create_member_settings())?;
        assert_fails(
            consumer.next().await,
            &["JoinGroup", "GroupAuthorizationFailed"],
        );
        assert_eq!(read_numbers(&mut consumer, 2).await?, [0, 1]);
        mock.run("fail 12 25");
        wait_until_async("the member revokes its partitions", || {
            consumer.assignment().is_empty()
        })
        .await;
        // The second record was not processed yet, so it was not committed.
        assert_fails(consumer.commit().await, &["t/0 is not assigned"]);
        assert_eq!(read_numbers(&mut consumer, 1).await?, [1]);
        Ok(())
    });
}

#[test]
fn a_member_whose_application_stalls_revokes_its_partitions() {
    let Some(mock) = MockCluster::start(1) else {
        return;
    };
    mock.run("topic t 1");
    run(async {
        let client = Client::new(&mock.brokers)?;
        write_numbers(&client, 0..2).await?;
        let settings = ConsumerSettings {
            processing_timeout: ms(500),
            ..create_member_settings()
        };
        let mut consumer = Consumer::subscribe(&client, "g", &["t"], settings)?;
        assert_eq!(read_numbers(&mut consumer, 1).await?, [0]);
        wait_until_async("the member leaves its group", || {
            consumer.assignment().is_empty()
        })
        .await;
        assert_eq!(read_numbers(&mut consumer, 1).await?, [0]);
        Ok(())
    });
}

#[test]
fn a_member_whose_sync_is_rejected_once_rejoins_automatically() {
    let Some(mock) = MockCluster::start(1) else {
        return;
    };
    // SyncGroup: INVALID_REQUEST, which the mock returns to a late follower.
    mock.run("topic t 1; fail 14 42");
    run(async {
        let client = Client::new(&mock.brokers)?;
        write_numbers(&client, 0..2).await?;
        let mut consumer = Consumer::subscribe(&client, "g", &["t"], create_member_settings())?;
        assert_eq!(read_numbers(&mut consumer, 2).await?, [0, 1]);
        Ok(())
    });
}
