//! The limits of a producer.

use wf_poller::spawn;

use super::fixture::*;
use crate::*;

#[test]
fn a_batch_is_sent_after_linger() {
    let fixture = Fixture::new();
    let producer = Producer::new(&fixture.client);
    let _queued = enqueue(&producer, 0, 1);
    fixture.expect_request_after(5, PRODUCE);
}

#[test]
fn a_batch_may_fill_batch_bytes_less_the_slack_of_its_last_record() {
    // A 61-byte header and two 109-byte records, each of which reserves 125 bytes.
    for (batch_bytes, sizes) in [(295, &[279][..]), (294, &[170, 170])] {
        let fixture = Fixture::new();
        let producer = fixture.create_producer(|settings| {
            settings.batch_bytes = batch_bytes;
            settings.linger = ms(5);
        });
        let _queued = [(); 2].map(|()| enqueue(&producer, 0, 100));
        fixture.advance_millis(5);
        assert_eq!(
            Vec::from_iter(fixture.lock_state().logs[0].iter().map(Vec::len)),
            sizes
        );
    }
}

#[test]
fn batches_may_fill_buffer_bytes_and_the_next_caller_times_out() {
    for (buffer_bytes, batches) in [(2000, 2), (1999, 1)] {
        let fixture = Fixture::new();
        fixture.lock_state().ignored_key = Some(PRODUCE);
        let producer = fixture.create_producer(|settings| {
            settings.batch_bytes = 1000;
            settings.max_record_bytes = 1000;
            settings.buffer_bytes = buffer_bytes;
        });
        for _ in 0..batches {
            fixture
                .try_get_output(&mut enqueue(&producer, 0, 914))
                .unwrap()
                .unwrap();
        }
        let timed_out = fixture.expect_output_after(30_000, enqueue(&producer, 0, 914));
        assert_fails(timed_out, &["`buffer_bytes`"]);
    }
}

#[test]
fn a_batch_is_tried_until_its_delivery_timeout_whether_sent_or_not() {
    for ignored_key in [PRODUCE, PRODUCER_ID] {
        let fixture = Fixture::new();
        fixture.lock_state().ignored_key = Some(ignored_key);
        let producer = fixture.create_producer(|settings| settings.delivery_timeout = ms(9000));
        let pending = fixture
            .try_get_output(&mut enqueue(&producer, 0, 1))
            .unwrap()
            .unwrap();
        assert_fails(
            fixture.expect_output_after(9000, spawn(pending)),
            &["delivery_timeout"],
        );
    }
}

#[test]
fn a_new_partition_is_usable_after_topic_refresh() {
    let fixture = Fixture::new();
    let producer = fixture.create_producer(|_| {});
    let enqueue_to = |partition| {
        fixture
            .try_get_output(&mut enqueue(&producer, partition, 1))
            .unwrap()
    };
    enqueue_to(0).unwrap();
    fixture.lock_state().logs.push(Vec::new());
    fixture.advance_millis(59_999);
    assert_fails(enqueue_to(1), &["does not exist"]);
    fixture.advance_millis(1);
    enqueue_to(1).unwrap();
}

#[test]
fn an_unknown_topic_has_3_seconds_to_appear() {
    for (milliseconds, has_failed) in [(2999, None), (3000, Some(true))] {
        let fixture = Fixture::new();
        fixture.lock_state().topic_error = Code::UnknownTopicOrPartition.code();
        let mut queued = enqueue(&fixture.create_producer(|_| {}), 0, 1);
        fixture.advance_millis(milliseconds);
        assert_eq!(fixture.count_requests(METADATA), 2);
        assert_eq!(
            fixture
                .try_get_output(&mut queued)
                .map(|result| result.is_err()),
            has_failed
        );
    }
}
