//! The limits of a consumer.

use bytes::Buf;
use wf_poller::spawn;

use super::fixture::*;
use crate::*;

/// The maximum duration of a first join in milliseconds: the backoff after MEMBER_ID_REQUIRED.
const JOIN_MILLIS: u64 = 25;

fn subscribe(fixture: &Fixture) -> Consumer {
    Consumer::subscribe(&fixture.client, "g", &["t"], ConsumerSettings::default()).unwrap()
}

/// Returns a consumer that has just joined its group.
fn join_group() -> (Fixture, Consumer) {
    let fixture = Fixture::new();
    let consumer = subscribe(&fixture);
    fixture.advance_millis(JOIN_MILLIS);
    assert_eq!(consumer.assignment().len(), 1);
    (fixture, consumer)
}

#[test]
fn a_member_sends_heartbeats_commits_and_refreshes_partitions_on_time() {
    for (key, after) in [
        (HEARTBEAT, 3000),
        (COMMIT, 5000 - JOIN_MILLIS),
        (JOIN, 60_000),
    ] {
        let (fixture, _consumer) = join_group();
        fixture.lock_state().logs.push(Vec::new());
        fixture.expect_request_after(after, key);
    }
}

#[test]
fn requests_carry_the_limits_that_the_broker_enforces() {
    let (fixture, _consumer) = join_group();
    for (setting, key, offset, value) in [
        ("session_timeout", JOIN, 3, 45_000),
        ("processing_timeout", JOIN, 7, 300_000),
        ("fetch_wait", FETCH, 4, 500),
        ("fetch_bytes", FETCH, 12, 4 << 20),
        ("partition_bytes", FETCH, 60, 1 << 20),
    ] {
        let state = fixture.lock_state();
        let (_, request) = state
            .requests
            .iter()
            .find(|request| request.0 == key)
            .unwrap();
        assert_eq!((&request[offset..]).get_i32(), value, "{setting}");
    }
}

#[test]
fn a_member_rejoins_after_session_timeout_without_a_heartbeat_response() {
    for (milliseconds, joins) in [(44_999, 2), (45_000, 3)] {
        let (fixture, _consumer) = join_group();
        fixture.lock_state().ignored_key = Some(HEARTBEAT);
        // The timeout of a heartbeat is a third of `session_timeout`.
        fixture.advance_millis(milliseconds - 15_000);
        fixture.advance_millis(15_000);
        assert_eq!(fixture.count_requests(JOIN), joins);
    }
}

#[test]
fn a_member_leaves_at_the_first_heartbeat_from_its_processing_timeout_on() {
    for (milliseconds, leaves) in [(299_999, 0), (300_000, 1)] {
        let (fixture, _consumer) = join_group();
        fixture.advance_millis(milliseconds - JOIN_MILLIS);
        assert_eq!(
            (
                fixture.count_requests(HEARTBEAT),
                fixture.count_requests(LEAVE)
            ),
            (1, leaves)
        );
    }
}

#[test]
fn no_fetch_starts_with_buffer_bytes_unread() {
    for (excess, fetches) in [(1, 2), (0, 1)] {
        let fixture = Fixture::new();
        let _queued = enqueue(&fixture.create_producer(|_| {}), 0, 100);
        fixture.run_until_idle();
        let settings = ConsumerSettings {
            buffer_bytes: fixture.lock_state().logs[0][0].len() + excess,
            ..Default::default()
        };
        let _consumer = Consumer::assign(&fixture.client, None, [Partition::new("t", 0)], settings);
        assert_eq!(fixture.count_requests(FETCH), fetches);
    }
}

#[test]
fn backoff_doubles_from_25_ms_to_1_s_with_up_to_50_percent_jitter() {
    let fixture = Fixture::new();
    fixture.lock_state().join_error = Some(Code::RebalanceInProgress.code());
    let _consumer = subscribe(&fixture);
    for (joins, delay) in (1..).zip([25, 50, 100, 200, 400, 800, 1000, 1000]) {
        fixture.advance_millis(delay / 2 - 1);
        assert_eq!(fixture.count_requests(JOIN), joins);
        fixture.advance_millis(delay - (delay / 2 - 1));
        assert_eq!(fixture.count_requests(JOIN), joins + 1);
    }
}

#[test]
fn the_sixth_invalid_join_is_an_error_and_is_retried_after_1_second() {
    let fixture = Fixture::new();
    fixture.lock_state().join_error = Some(Code::InvalidRequest.code());
    let mut consumer = subscribe(&fixture);
    let mut read = spawn(async move { (consumer.next().await, consumer) });
    for joins in 1..=5 {
        assert_eq!(fixture.count_requests(JOIN), joins);
        assert!(fixture.try_get_output(&mut read).is_none());
        fixture.advance_millis(1000);
    }
    let (result, _consumer) = fixture.try_get_output(&mut read).unwrap();
    assert_fails(result, &["joining the group"]);
    fixture.expect_request_after(1000, JOIN);
}
