//! Accepting connections, running handlers, and the limits on both.

use std::io::{BufRead, BufReader, Read};
use std::process::{Command, Stdio};
use std::sync::{Barrier, Mutex};

use tracing::span;
use wf_comm::framed::{Framed, Request, Server};
use wf_exec::HandlerPool;
use wf_poller::{Handle, Runtime};

use crate::support::*;

#[test]
fn connections_go_to_the_least_loaded_poller() {
    let _runtime = TestRuntime::paused(4);
    let server = start_server(TestCodec::PLAIN, async |_| {
        Some(create_message(
            Handle::current().local_poller_index().to_string(),
        ))
    });
    let open_connection = || {
        let mut connection = MockConnection::connect(server.address());
        (connection.round_trip("where"), connection)
    };
    let mut connections: Vec<_> = (0..8).map(|_| open_connection()).collect();
    for poller in ["0", "1", "2", "3"] {
        assert_eq!(
            connections
                .iter()
                .filter(|(poller_index, _)| poller_index == poller)
                .count(),
            2
        );
    }
    connections.retain(|(poller_index, _)| poller_index != "2");
    wait_until("the connections have closed", || server.connections() == 6);
    let new_connections = [open_connection(), open_connection()];
    assert_eq!(
        new_connections.map(|(poller_index, _)| poller_index),
        ["2", "2"]
    );
}

#[test]
fn the_longest_idle_connection_is_evicted_at_max_connections() {
    let runtime = TestRuntime::paused(1);
    let (server, echo) = start_echo_server(TestCodec::PLAIN, server_settings!(max_connections: 3));
    let [mut busy, mut recent, mut oldest] =
        [(); 3].map(|()| MockConnection::connect(server.address()));
    busy.write_message(&create_message("hold"));
    echo.started.wait_for_count(1);
    for connection in [&mut oldest, &mut recent] {
        connection.round_trip("hello");
        runtime.advance(SECOND);
    }
    assert_eq!(
        MockConnection::connect(server.address()).round_trip("new"),
        "new"
    );
    oldest.expect_eof();
    assert_eq!(recent.round_trip("still here"), "still here");
    echo.latch.open();
    assert_eq!(busy.read_message().value, "hold");
}

#[test]
fn a_new_connection_waits_at_max_connections_while_all_are_busy() {
    let runtime = TestRuntime::paused(2);
    let (server, echo) = start_echo_server(TestCodec::PLAIN, server_settings!(max_connections: 1));
    let mut busy = MockConnection::connect(server.address());
    busy.write_message(&create_message("hold"));
    echo.started.wait_for_count(1);
    let mut new_connection = MockConnection::connect(server.address());
    new_connection.write_message(&create_message("new"));
    runtime.advance(5 * SECOND);
    run_until_idle(&runtime);
    assert_eq!((server.connections(), echo.started.get()), (1, 1));
    echo.latch.open();
    assert_eq!(busy.read_message().value, "hold");
    runtime.advance_until(SHORT_TIMEOUT, || new_connection.is_readable());
    assert_eq!(new_connection.read_message().value, "new");
}

#[test]
fn requests_over_max_in_flight_are_shed() {
    let _runtime = TestRuntime::new(2);
    let codec = TestCodec::MULTIPLEXED.with_notifications();
    let (server, echo) = start_echo_server(codec.clone(), server_settings!(max_in_flight: 3));
    let client = create_client(codec, server.address(), client_settings!());
    let held = [(); 3].map(|()| poll_once(client.call(create_message("hold"))));
    echo.started.wait_for_count(3);
    assert_eq!(call_with_text(&client, "same connection"), "Overloaded");
    assert_eq!(
        MockConnection::connect(server.address()).round_trip("another"),
        "Overloaded"
    );
    echo.latch.open();
    assert_eq!(held.map(|call| unwrap_text(call.wait())), ["hold"; 3]);
    wait_until("the permits are released", || server.in_flight() == 0);
    assert_eq!(call_with_text(&client, "again"), "again");
}

#[test]
fn pipelined_responses_are_sent_in_one_write() {
    static BARRIER: Barrier = Barrier::new(2);
    let _runtime = TestRuntime::new(1);
    let server = start_server(TestCodec::PLAIN, async |request: Request<TestCodec>| {
        if request.sequence == 49 {
            BARRIER.wait();
            BARRIER.wait();
        }
        Some(request.message)
    });
    let batch: Vec<_> = (0..50)
        .flat_map(|n| encode_frame(&create_message(n.to_string())))
        .collect();
    let mut connection = MockConnection::connect(server.address());
    connection.send(&batch);
    BARRIER.wait();
    let was_batched = !connection.is_readable();
    BARRIER.wait();
    assert!(
        was_batched,
        "a response was sent before the last handler had run"
    );
    let mut replies = [0; 4096];
    let count = connection.read(&mut replies).unwrap();
    assert_eq!(replies[..count], batch);
}

#[test]
fn a_peer_that_closes_its_side_still_gets_every_reply() {
    let runtime = TestRuntime::new(1);
    let (server, echo) = start_echo_server(TestCodec::PLAIN, server_settings!());
    let mut connection = MockConnection::connect(server.address());
    connection.write_message(&create_message("hold"));
    connection.write_message(&create_message("second"));
    connection.shutdown_write();
    echo.started.wait_for_count(1);
    run_until_idle(&runtime);
    echo.latch.open();
    assert_eq!(
        [
            connection.read_message().value,
            connection.read_message().value
        ],
        ["hold", "second"]
    );
    connection.expect_eof();
}

#[test]
fn handlers_on_a_pool_may_block() {
    static BARRIER: Barrier = Barrier::new(3);
    let _runtime = TestRuntime::new(1);
    let server = Server::with_protocol(
        Framed::new(TestCodec::PLAIN.with_notifications()),
        async |request: Request<TestCodec>| {
            assert!(wf_poller::Poller::current().is_none() && request.message.value == "meet");
            BARRIER.wait();
            Some(request.message)
        },
    );
    let server = server
        .handler_pool(HandlerPool::new(3))
        .start(ANY_PORT)
        .unwrap();
    let client = create_client(TestCodec::PLAIN, server.address(), client_settings!());
    let calls = [(); 3].map(|()| poll_once(client.call(create_message("meet"))));
    assert_eq!(calls.map(|call| unwrap_text(call.wait())), ["meet"; 3]);
    assert_eq!(call_with_text(&client, "anything else"), "Panicked");
}

/// Starts one inline and one spawned handler, and then resets the connection.
fn start_handlers_and_reset(server: &wf_comm::Running, echo: &EchoService) {
    let mut connection = MockConnection::connect(server.address());
    connection.write_message(&create_message("hold"));
    connection.write_message(&create_message("hold"));
    echo.started.wait_for_count(2);
    connection.reset();
    wait_until("the connection has closed", || server.connections() == 0);
}

#[test]
fn a_handler_runs_to_completion_when_its_peer_disconnects() {
    let _runtime = TestRuntime::new(1);
    let (server, echo) = start_echo_server(TestCodec::MULTIPLEXED, server_settings!());
    start_handlers_and_reset(&server, &echo);
    assert_eq!(server.in_flight(), 2);
    echo.latch.open();
    echo.finished.wait_for_count(2);
    wait_until("the permits are released", || server.in_flight() == 0);
}

#[test]
fn a_handler_is_cancelled_if_the_server_opts_in() {
    let _runtime = TestRuntime::new(1);
    let (server, echo) = start_echo_server(
        TestCodec::MULTIPLEXED,
        server_settings!(cancel_on_close: true),
    );
    start_handlers_and_reset(&server, &echo);
    wait_until("the handlers are dropped", || server.in_flight() == 0);
    assert_eq!(echo.finished.get(), 0);
}

#[test]
fn a_handler_can_await_a_disconnect() {
    let (_runtime, disconnect_count) = (TestRuntime::new(1), Counter::default());
    let count = disconnect_count.clone();
    let server = start_server(
        TestCodec::PLAIN,
        async move |request: Request<TestCodec>| {
            request.peer.closed().await;
            count.increment();
            None
        },
    );
    MockConnection::connect(server.address()).write_message(&create_message("watch"));
    disconnect_count.wait_for_count(1);
}

#[test]
fn a_handler_is_not_blocked_by_its_failed_connection() {
    let _runtime = TestRuntime::paused(1);
    let (server, echo) = start_echo_server(TestCodec::MULTIPLEXED, server_settings!());
    let mut connection = MockConnection::connect(server.address());
    connection.write_message(&create_message("hold"));
    echo.started.wait_for_count(1);
    connection.send([0xff; 8]);
    connection.expect_eof();
    echo.latch.open();
    echo.finished.wait_for_count(1);
}

#[test]
fn a_panic_in_a_handler_or_a_codec_stays_local() {
    let _runtime = TestRuntime::new(1);
    let (server, _) = start_echo_server(TestCodec::PLAIN.with_notifications(), server_settings!());
    let mut other_connection = MockConnection::connect(server.address());
    assert_eq!(
        other_connection.round_trip("panic in the handler"),
        "Panicked"
    );
    for payload in [
        "panic in the decoder",
        "panic in the encoder",
        "unencodable",
    ] {
        let mut connection = MockConnection::connect(server.address());
        connection.write_message(&create_message(payload));
        connection.expect_eof();
    }
    assert_eq!(other_connection.round_trip("hello"), "hello");
    wait_until("the failed connections and handlers are released", || {
        (server.connections(), server.in_flight()) == (1, 0)
    });
}

/// Records the warnings of threads whose name starts with `stalled`.
struct WarningRecorder;

static WARNINGS: Mutex<String> = Mutex::new(String::new());

impl tracing::Subscriber for WarningRecorder {
    fn enabled(&self, metadata: &tracing::Metadata<'_>) -> bool {
        *metadata.level() == tracing::Level::WARN
    }

    fn event(&self, event: &tracing::Event<'_>) {
        if std::thread::current()
            .name()
            .is_some_and(|name| name.starts_with("stalled"))
        {
            *WARNINGS.lock().unwrap() += &format!("{event:?}");
        }
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

#[test]
fn a_handler_that_stalls_its_poller_is_reported() {
    tracing::subscriber::set_global_default(WarningRecorder).unwrap();
    let runtime = Runtime::builder()
        .name("stalled")
        .pollers(1)
        .build()
        .unwrap();
    let _entered = runtime.enter();
    runtime.pause();
    let server = start_server(TestCodec::PLAIN, async |request: Request<TestCodec>| {
        let milliseconds: u32 = unwrap_text(Ok(request.message.clone())).parse().unwrap();
        Handle::current().advance(SECOND * milliseconds / 1000);
        Some(request.message)
    });
    let mut connection = MockConnection::connect(server.address());
    connection.round_trip("99");
    // A poller checks for a stall at the end of an event-loop iteration.
    wait(runtime.spawn(wf_poller::yield_now())).unwrap();
    assert_eq!(*WARNINGS.lock().unwrap(), "");
    connection.round_trip("100");
    wait_until("the stall is reported", || {
        WARNINGS.lock().unwrap().contains("kept a poller busy")
    });
}

#[test]
fn a_server_out_of_descriptors_evicts_and_keeps_accepting() {
    const CHILD: &str = "WF_TEST_CHILD";
    if std::env::var_os(CHILD).is_some() {
        let _runtime = TestRuntime::new(2);
        let (server, _) = start_echo_server(TestCodec::PLAIN, server_settings!());
        eprintln!("{}", server.address());
        std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
        return;
    }
    let test = "server::a_server_out_of_descriptors_evicts_and_keeps_accepting";
    let child = Command::new("sh")
        .args([
            "-c",
            r#"ulimit -n 32 && exec "$0" --nocapture --exact "$1""#,
        ])
        .arg(std::env::current_exe().unwrap())
        .arg(test)
        .env(CHILD, "1")
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn();
    let mut child = wf_testkit::Process(child.unwrap());
    let mut address = String::new();
    BufReader::new(child.0.stderr.as_mut().unwrap())
        .read_line(&mut address)
        .unwrap();
    let open_connection = |_| {
        let mut connection = MockConnection::connect(address.trim());
        assert_eq!(connection.round_trip("hello"), "hello");
        connection
    };
    let connections: Vec<_> = (0..100).map(open_connection).collect();
    wait_until("the older ones have closed", || {
        connections
            .iter()
            .filter(|connection| !connection.is_readable())
            .count()
            < 32
    });
}
