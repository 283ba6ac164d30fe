//! Connection reuse, idle timeouts and replacement in a client's pool.

use std::time::Duration;

use wf_comm::framed::{Client, Codec, Matching};
use wf_comm::tlv::{Message, Tlv};
use wf_comm::{Delivery, ErrorKind, Fault, Phase};
use wf_comm::{Input, Output, Result};
use wf_poller::deadline::with_deadline;

use crate::support::*;

/// Makes one call that `mock_server` echoes, and returns the server's end of the connection.
pub(crate) fn open_pooled_connection(
    client: &Client<TestCodec>,
    mock_server: &MockServer,
) -> MockConnection {
    let call = poll_once(client.call(create_message("first")));
    let mut connection = mock_server.accept();
    connection.echo_request();
    assert_eq!(unwrap_text(call.wait()), "first");
    connection
}

#[test]
fn sequential_calls_open_exactly_one_connection() {
    let _runtime = TestRuntime::new(2);
    let (server, echo) = start_echo_server(TestCodec::PLAIN, server_settings!());
    let client = create_client(TestCodec::PLAIN, server.address(), client_settings!());
    for _ in 0..20 {
        assert_eq!(call_with_text(&client, "hello"), "hello");
    }
    assert_eq!((client.load().connections, echo.opened.get()), (1, 1));
}

#[test]
fn max_connections_applies_across_all_pollers() {
    for codec in [
        TestCodec::PLAIN,
        TestCodec::PIPELINED,
        TestCodec::MULTIPLEXED,
    ] {
        let runtime = TestRuntime::new(8);
        let (server, echo) = start_echo_server(codec.clone(), server_settings!());
        let client = create_client(
            codec,
            server.address(),
            client_settings!(max_connections: 2),
        );
        let callers = (0..48).map(|caller| {
            let client = client.clone();
            runtime.pollers()[caller % 8].spawn(async move {
                for round in 0..25 {
                    let payload = format!("{caller} {round}");
                    assert_eq!(
                        unwrap_text(client.call(create_message(&payload)).await),
                        payload
                    );
                }
            })
        });
        for caller in callers.collect::<Vec<_>>() {
            wait(caller).unwrap();
        }
        assert!(echo.opened.get() <= 2);
        assert_eq!((echo.started.get(), client.load().waiting), (48 * 25, 0));
    }
}

#[test]
fn random_cancellations_never_mismatch_a_response_or_block_a_waiter() {
    for codec in [
        TestCodec::PLAIN,
        TestCodec::PIPELINED,
        TestCodec::MULTIPLEXED,
    ] {
        let runtime = TestRuntime::new(4);
        let (server, _) = start_echo_server(codec.clone(), server_settings!());
        let settings = client_settings!(max_connections: 2, max_age: Duration::from_millis(5));
        let client = create_client(codec, server.address(), settings);
        let callers = (0..16).map(|caller| {
            let client = client.clone();
            runtime.pollers()[caller % 4].spawn(async move {
                for round in 0..50 {
                    let dropped = poll_once(client.call(create_message("dropped")));
                    for _ in 0..fastrand::u8(..3) {
                        wf_poller::yield_now().await;
                    }
                    drop(dropped);
                    let payload = format!("{caller} {round}");
                    assert_eq!(
                        unwrap_text(client.call(create_message(&payload)).await),
                        payload
                    );
                }
            })
        });
        for caller in callers.collect::<Vec<_>>() {
            wait(caller).unwrap();
        }
    }
}

#[test]
fn a_call_dropped_on_a_foreign_executor_leaves_a_clean_connection() {
    let (_runtime, mock_server) = (TestRuntime::paused(2), MockServer::bind());
    let client = create_client(
        TestCodec::PLAIN,
        mock_server.address(),
        client_settings!(max_connections: 1),
    );
    let dropped = poll_once(client.call(create_message("dropped")));
    let mut connection = mock_server.accept();
    let request = connection.read_message();
    // This thread has entered no runtime.
    std::thread::scope(|scope| {
        let next = scope.spawn(|| {
            drop(dropped);
            call_with_text(&client, "next")
        });
        wait_until("the next call waits", || client.load().waiting == 1);
        connection.write_message(&request);
        connection.echo_request();
        assert_eq!(next.join().unwrap(), "next");
    });
}

#[test]
fn a_connect_continues_after_its_caller_times_out() {
    let runtime = TestRuntime::paused(1);
    let (server, echo) = start_echo_server(TestCodec::PLAIN, server_settings!());
    let names = MockNameService::blocked(&[server.address().ip().unwrap()]);
    let client = create_client(
        TestCodec::PLAIN,
        "slow.test:1",
        client_settings!(names: names.to_setting()),
    );
    let short_call = poll_once(with_deadline(
        Some(runtime.now() + SHORT_TIMEOUT),
        client.call(create_message("short")),
    ));
    names.lookups.wait_for_count(1);
    runtime.advance(SHORT_TIMEOUT);
    let error = short_call.wait().unwrap_err();
    assert_eq!(
        get_phase_and_delivery(&error),
        (Phase::Resolve, Delivery::NotSent)
    );
    assert_eq!(error.find(), Some(&Fault::Deadline));

    names.latch.open();
    echo.opened.wait_for_count(1);
    run_until_idle(&runtime);
    assert_eq!(call_with_text(&client, "next"), "next");
    assert_eq!((names.lookups.get(), echo.started.get()), (1, 1));
}

#[test]
fn waiters_are_served_in_order_and_cancelled_ones_are_skipped() {
    let (_runtime, mock_server) = (TestRuntime::paused(2), MockServer::bind());
    let client = create_client(
        TestCodec::PLAIN,
        mock_server.address(),
        client_settings!(max_connections: 1),
    );
    let first = poll_once(client.call(create_message("first")));
    let mut connection = mock_server.accept();
    let request = connection.read_message();
    let mut waiters =
        Vec::from(["a", "b", "c", "d"].map(|name| poll_once(client.call(create_message(name)))));
    assert_eq!(client.load().waiting, 4);
    drop(waiters.remove(2));
    drop(waiters.remove(0));
    assert_eq!(client.load().waiting, 2);
    connection.write_message(&request);
    assert_eq!(unwrap_text(first.wait()), "first");
    for (waiter, name) in waiters.into_iter().zip(["b", "d"]) {
        assert_eq!(connection.read_message().value, name);
        connection.write_message(&create_message(name));
        assert_eq!(unwrap_text(waiter.wait()), name);
    }
}

#[test]
fn an_idle_connection_is_removed_on_eof_or_unsolicited_bytes() {
    let (_runtime, mock_server) = (TestRuntime::paused(1), MockServer::bind());
    let client = create_client(TestCodec::PLAIN, mock_server.address(), client_settings!());
    drop(open_pooled_connection(&client, &mock_server));
    wait_until("the pool removes the connection", || {
        client.load().connections == 0
    });
    let mut connection = open_pooled_connection(&client, &mock_server);
    connection.write_message(&create_message("unsolicited"));
    connection.expect_eof();
    assert_eq!(client.load().connections, 0);
}

#[test]
fn an_idle_connection_closes_at_its_keep_alive() {
    let (runtime, mock_server) = (TestRuntime::paused(1), MockServer::bind());
    let client = create_client(TestCodec::PLAIN, mock_server.address(), client_settings!());
    let mut connection = open_pooled_connection(&client, &mock_server);
    runtime.advance(29 * SECOND);
    run_until_idle(&runtime);
    assert!(!connection.is_readable());
    runtime.advance(SECOND);
    connection.expect_eof();
}

#[test]
fn a_connection_past_max_age_finishes_its_call_and_is_replaced() {
    let (runtime, mock_server) = (TestRuntime::paused(1), MockServer::bind());
    let client = create_client(
        TestCodec::PLAIN,
        mock_server.address(),
        client_settings!(max_age: 10 * SECOND),
    );
    let mut connection = open_pooled_connection(&client, &mock_server);
    // The jitter subtracts at most 20% of `max_age`.
    runtime.advance(7 * SECOND);
    let call = poll_once(client.call(create_message("slow")));
    let request = connection.read_message();
    runtime.advance(3 * SECOND);
    run_until_idle(&runtime);
    connection.write_message(&request);
    assert_eq!(unwrap_text(call.wait()), "slow");
    connection.expect_eof();
    open_pooled_connection(&client, &mock_server);
}

#[test]
fn min_connections_are_opened_retained_and_replaced() {
    let (runtime, mock_server) = (TestRuntime::paused(1), MockServer::bind());
    let client = create_client(
        TestCodec::PLAIN,
        mock_server.address(),
        client_settings!(min_connections: 3),
    );
    drop(poll_once(client.call(create_message("dropped"))));
    let mut connections = vec![
        mock_server.accept(),
        mock_server.accept(),
        mock_server.accept(),
    ];
    run_until_idle(&runtime);
    // The call may have been sent before it was dropped.
    connections
        .iter_mut()
        .filter(|connection| connection.is_readable())
        .for_each(MockConnection::echo_request);
    run_until_idle(&runtime);
    runtime.advance(100 * SECOND);
    run_until_idle(&runtime);
    assert!(
        connections
            .iter()
            .all(|connection| !connection.is_readable())
    );
    connections.pop();
    connections.push(mock_server.accept());
    assert_eq!(client.load().connections, 3);

    drop(client);
    connections.iter_mut().for_each(MockConnection::expect_eof);
    run_until_idle(&runtime);
    assert!(mock_server.try_accept().is_none());
}

#[test]
fn min_connections_is_suspended_after_repeated_failures_until_a_call_connects() {
    let (runtime, mock_server) = (TestRuntime::paused(1), MockServer::bind());
    let settings = client_settings!(min_connections: 2, retries: 0);
    let client = create_client(
        TestCodec::PLAIN.with_password("secret"),
        mock_server.address(),
        settings,
    );
    drop(poll_once(client.call(create_message("dropped"))));
    runtime.advance_until(SECOND, || {
        mock_server.try_accept();
        client.load().connections == 0
    });
    while mock_server.try_accept().is_some() {}
    runtime.advance(SECOND);

    let _call = poll_once(client.call(create_message("hello")));
    let mut connection = mock_server.accept();
    connection.read_message();
    connection.write_message(&create_message("welcome"));
    assert_eq!(mock_server.accept().read_message().value, "login secret");
}

#[test]
fn min_connections_stops_applying_to_an_unused_server() {
    let (runtime, mock_server) = (TestRuntime::paused(1), MockServer::bind());
    let settings = client_settings!(min_connections: 2, max_age: 10 * SECOND);
    let client = create_client(TestCodec::PLAIN, mock_server.address(), settings);
    drop(poll_once(client.call(create_message("dropped"))));
    let mut connections = vec![mock_server.accept(), mock_server.accept()];
    runtime.advance_until(SECOND, || {
        connections.extend(mock_server.try_accept());
        client.load().connections == 0
    });
    assert!(
        connections.len() > 2,
        "old connections are replaced at first"
    );
}

#[test]
fn a_zero_keep_alive_closes_after_use_and_causes_no_busy_loop_with_min_connections() {
    /// Counts the calls to `matching`, which the connection's task makes on every poll.
    #[derive(Clone, Default)]
    struct CountingCodec(Counter);

    impl Codec for CountingCodec {
        type Incoming = Message;
        type Outgoing = Message;

        fn decode(&mut self, input: &mut Input) -> Result<Option<Message>> {
            Tlv::default().decode(input)
        }

        fn encode(&mut self, message: &Message, output: &mut Output) -> Result<()> {
            Tlv::default().encode(message, output)
        }

        fn matching(&self) -> Matching {
            self.0.increment();
            Matching::InOrder(1)
        }
    }

    let runtime = TestRuntime::paused(1);
    let (server, _) = start_echo_server(TestCodec::PLAIN, server_settings!());
    for min_connections in [0, 1] {
        let (codec, address) = (CountingCodec::default(), server.address().to_string());
        let settings =
            client_settings!(keep_alive: Duration::ZERO, min_connections: min_connections);
        let client = Client::with_settings(codec.clone(), &address, settings).unwrap();
        wait(client.call(create_message("hello"))).unwrap();
        run_until_idle(&runtime);
        let count_before = codec.0.get();
        run_until_idle(&runtime);
        assert_eq!(
            (codec.0.get(), client.load().connections),
            (count_before, min_connections)
        );
    }
}

#[test]
fn a_connection_with_a_cancelled_call_is_replaced_after_drain_timeout() {
    let (runtime, mock_server) = (TestRuntime::paused(1), MockServer::bind());
    let client = create_client(
        TestCodec::PLAIN,
        mock_server.address(),
        client_settings!(max_connections: 1),
    );
    let mut connection = open_pooled_connection(&client, &mock_server);
    let dropped = poll_once(client.call(create_message("never answered")));
    connection.read_message();
    drop(dropped);
    let next = poll_once(client.call(create_message("next")));
    runtime.advance_to_timeout(2 * SECOND, || assert!(!connection.is_readable()));
    connection.expect_eof();
    mock_server.accept().echo_request();
    assert_eq!(unwrap_text(next.wait()), "next");
}

#[test]
fn a_cancelled_request_is_never_truncated() {
    let (_runtime, mock_server) = (TestRuntime::paused(1), MockServer::bind());
    let client = create_client(
        TestCodec::PIPELINED,
        mock_server.address(),
        client_settings!(),
    );
    let mut connection = open_pooled_connection(&client, &mock_server);
    let large_request = create_message("x".repeat(12 << 20));
    let dropped = poll_once(client.call(large_request.clone()));
    wait_until("the request is being sent", || connection.is_readable());
    drop(dropped);
    let next = poll_once(client.call(create_message("next")));
    assert!(connection.read_message() == large_request);
    connection.write_message(&create_message("cancelled"));
    connection.echo_request();
    assert_eq!(unwrap_text(next.wait()), "next");
}

#[test]
fn calls_fail_when_their_runtime_is_dropped() {
    let (runtime, mock_server) = (TestRuntime::new(2), MockServer::bind());
    let client = create_client(
        TestCodec::PLAIN,
        mock_server.address(),
        client_settings!(max_connections: 1),
    );
    let sent = poll_once(client.call(create_message("sent")));
    let mut connection = mock_server.accept();
    connection.read_message();
    let waiting = poll_once(client.call(create_message("waiting")));
    drop(runtime);
    let late = poll_once(client.call(create_message("late")));
    let errors = [sent, waiting, late].map(|call| call.wait().unwrap_err());
    assert!(
        errors
            .iter()
            .all(|error| error.kind() == ErrorKind::Cancelled)
    );
    assert_eq!(
        errors.map(|error| get_phase_and_delivery(&error).1),
        [Delivery::MayHaveRun, Delivery::NotSent, Delivery::NotSent]
    );
}
