//! Graceful shutdown, and restarts that lose no requests.

use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use wf_comm::framed::{self, Client, Framed, Request, Server};
use wf_comm::tls::ServerTls;
use wf_poller::JoinHandle;
use wf_testkit::tls::CertificateAuthority;

use crate::support::*;
use crate::tls::AuthorityExt;

#[test]
fn a_shutdown_finishes_requests_and_closes_new_and_idle_connections() {
    let runtime = TestRuntime::paused(2);
    let (server, echo) = start_echo_server(TestCodec::PLAIN, server_settings!());
    let [mut unresponsive, mut idle, mut busy] =
        [(); 3].map(|()| MockConnection::connect(server.address()));
    idle.round_trip("hello");
    busy.write_message(&create_message("hold"));
    echo.started.wait_for_count(2);
    run_until_idle(&runtime);
    runtime.advance(SECOND);
    let mut stop = poll_once(server.stop());
    unresponsive.expect_eof();
    idle.expect_eof();
    assert!(!stop.is_finished());
    echo.latch.open();
    assert_eq!(busy.read_message().value, "hold");
    drop(busy);
    assert!(stop.wait());
}

#[test]
fn a_shutdown_does_not_wait_for_a_stalled_tls_handshake() {
    let runtime = TestRuntime::paused(1);
    let tls = ServerTls::new(CertificateAuthority::root().issue_identity("a.test"));
    let server = EchoService::default()
        .create_server(TestCodec::PLAIN)
        .tls(tls)
        .start(ANY_PORT)
        .unwrap();
    let mut unresponsive = MockConnection::connect(server.address());
    run_until_idle(&runtime);
    let stop = poll_once(server.stop());
    run_until_idle(&runtime);
    runtime.advance(2 * SECOND);
    unresponsive.expect_eof();
    assert!(stop.wait());
}

#[test]
fn a_shutdown_aborts_unfinished_work_at_the_stop_timeout() {
    let runtime = TestRuntime::paused(1);
    let (server, echo) = start_echo_server(TestCodec::PLAIN, server_settings!());
    let [mut partial, mut busy] = [(); 2].map(|()| MockConnection::connect(server.address()));
    partial.send([0; 3]);
    busy.write_message(&create_message("hold"));
    echo.started.wait_for_count(1);
    let (control, stop) = (server.control(), poll_once(server.stop()));
    run_until_idle(&runtime);
    runtime.advance(24 * SECOND);
    run_until_idle(&runtime);
    assert!(!partial.is_readable() && !busy.is_readable());
    runtime.advance(SECOND);
    assert!(!stop.wait());
    partial.expect_eof();
    busy.expect_eof();
    assert_eq!((control.connections(), control.in_flight()), (0, 0));
}

#[test]
fn dropping_a_server_stops_it_immediately() {
    let _runtime = TestRuntime::paused(2);
    let (server, echo) = start_echo_server(TestCodec::PLAIN, server_settings!(stop_delay: SECOND));
    let mut busy = MockConnection::connect(server.address());
    busy.write_message(&create_message("hold"));
    echo.started.wait_for_count(1);
    let control = server.control();
    drop(server);
    busy.expect_eof();
    assert!(!wait(control.stopped()));
}

#[test]
fn a_handler_can_stop_the_server_which_waits_for_work_after_the_reply() {
    let (runtime, latch, completed_count) =
        (TestRuntime::paused(1), Latch::default(), Counter::default());
    let work = (latch.clone(), completed_count.clone());
    let server = start_server(
        TestCodec::PLAIN,
        async move |request: Request<TestCodec>| {
            let (latch, completed_count) = work.clone();
            request.peer.spawn(async move {
                latch.wait_until_open().await;
                completed_count.increment();
            });
            request.peer.server().begin_stop();
            Some(create_message("stopping"))
        },
    );
    assert_eq!(
        MockConnection::connect(server.address()).round_trip("stop"),
        "stopping"
    );
    wait_until("the connection has closed", || server.connections() == 0);
    run_until_idle(&runtime);
    let mut stopped = poll_once(server.stopped());
    assert!(!stopped.is_finished() && server.in_flight() == 1);
    latch.open();
    assert!(stopped.wait());
    assert_eq!(completed_count.get(), 1);
}

#[test]
fn a_long_lived_stream_observes_the_drain() {
    let _runtime = TestRuntime::paused(1);
    let framed = Framed::new(TestCodec::PLAIN).on_open(|peer| {
        let stream = peer.clone();
        peer.spawn(async move {
            stream.push(create_message("first")).await?;
            stream.server().draining().await;
            stream.push(create_message("last")).await?;
            stream.close();
            Ok::<_, wf_comm::Error>(())
        });
    });
    let server = Server::with_protocol(framed, async |_| None)
        .start(ANY_PORT)
        .unwrap();
    let address = server.address().to_string();
    let (_sender, mut receiver) = wait(framed::connect(
        TestCodec::PLAIN,
        &address,
        client_settings!(),
    ))
    .unwrap();
    assert_eq!(
        wait(receiver.next()).unwrap(),
        Some(create_message("first"))
    );
    assert!(wait(server.stop()));
    assert_eq!(wait(receiver.next()).unwrap(), Some(create_message("last")));
    assert_eq!(wait(receiver.next()).unwrap(), None);
}

#[test]
fn a_connection_still_in_the_backlog_is_served_by_a_stopping_server() {
    let _runtime = TestRuntime::paused(1);
    let listener = TcpListener::bind(ANY_PORT).unwrap();
    let mut connections =
        [(); 100].map(|()| MockConnection::connect(listener.local_addr().unwrap()));
    let (server, _) = start_echo_server_at(listener, TestCodec::PLAIN, server_settings!());
    server.begin_stop();
    for connection in &mut connections {
        assert_eq!(connection.round_trip("late"), "late");
    }
}

#[test]
fn a_connection_waiting_at_max_connections_is_served_by_a_stopping_server() {
    let runtime = TestRuntime::paused(1);
    let (server, echo) = start_echo_server(TestCodec::PLAIN, server_settings!(max_connections: 1));
    let mut busy = MockConnection::connect(server.address());
    busy.write_message(&create_message("hold"));
    echo.started.wait_for_count(1);
    let mut new_connection = MockConnection::connect(server.address());
    run_until_idle(&runtime);
    server.begin_stop();
    assert_eq!(new_connection.round_trip("late"), "late");
}

#[test]
fn a_continuously_busy_peer_cannot_block_a_shutdown() {
    let runtime = TestRuntime::paused(1);
    let (server, _) = start_echo_server(TestCodec::PLAIN, server_settings!());
    let mut connection = MockConnection::connect(server.address());
    connection.round_trip("hello");
    let stop = poll_once(server.stop());
    run_until_idle(&runtime);
    for _ in 0..5 {
        assert_eq!(connection.round_trip("again"), "again");
        run_until_idle(&runtime);
        runtime.advance(SECOND * 2 / 5);
    }
    assert_eq!(connection.round_trip("last"), "last");
    connection.expect_eof();
    drop(connection);
    assert!(stop.wait());
}

/// Tasks that send non-idempotent calls through the client whose index is `selected_index`.
struct Traffic {
    selected_index: Arc<AtomicUsize>,
    response_count: Counter,
    stop_latch: Latch,
    callers: Vec<JoinHandle<wf_comm::Result<()>>>,
}

impl Traffic {
    fn start(runtime: &TestRuntime, clients: &[Client<TestCodec>]) -> Self {
        let (selected_index, response_count, stop_latch) = (
            Arc::<AtomicUsize>::default(),
            Counter::default(),
            Latch::default(),
        );
        let caller = |_| {
            let (clients, selected_index) = (clients.to_vec(), selected_index.clone());
            let (response_count, stop_latch) = (response_count.clone(), stop_latch.clone());
            runtime.spawn(async move {
                while !stop_latch.is_open() {
                    clients[selected_index.load(Ordering::SeqCst)]
                        .call(create_message("pay"))
                        .await?;
                    response_count.increment();
                }
                Ok(())
            })
        };
        let callers = (0..8).map(caller).collect();
        Self {
            selected_index,
            response_count,
            stop_latch,
            callers,
        }
    }

    fn wait_for_responses(&self) {
        self.response_count
            .wait_for_count(self.response_count.get() + 100);
    }

    /// Stops the tasks and returns the number of calls. Panics if any call failed.
    fn finish(self) -> usize {
        self.stop_latch.open();
        for caller in self.callers {
            wait(caller).unwrap().unwrap();
        }
        self.response_count.get()
    }
}

#[test]
fn restarts_on_a_shared_socket_lose_and_repeat_nothing() {
    for codec in [
        TestCodec::PLAIN,
        TestCodec::PIPELINED,
        TestCodec::MULTIPLEXED,
    ] {
        let (callers, codec) = (TestRuntime::new(2), codec.with_notifications());
        let listener = TcpListener::bind(ANY_PORT).unwrap();
        let client = create_client(
            codec.clone(),
            listener.local_addr().unwrap(),
            client_settings!(),
        );
        // The clock is paused, so no shutdown can end by a timeout.
        let (_servers, echo) = (TestRuntime::paused(2), EchoService::default());
        let start = || {
            echo.create_server(codec.clone())
                .start(listener.try_clone().unwrap())
                .unwrap()
        };
        let (mut server, traffic) = (start(), Traffic::start(&callers, &[client]));
        for _ in 0..5 {
            traffic.wait_for_responses();
            assert!(wait(std::mem::replace(&mut server, start()).stop()));
        }
        traffic.wait_for_responses();
        assert_eq!(traffic.finish(), echo.finished.get());
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_restart_loses_no_request_even_without_a_shutdown_message() {
    let callers = TestRuntime::new(2);
    let listener = TcpListener::bind(ANY_PORT).unwrap();
    let address = listener.local_addr().unwrap();
    let client = create_client(
        TestCodec::PLAIN,
        address,
        client_settings!(max_connections: 1),
    );
    let (servers, echo) = (TestRuntime::paused(1), EchoService::default());
    let start = || {
        let server = echo.create_server(TestCodec::PLAIN);
        server.start(listener.try_clone().unwrap()).unwrap()
    };
    let (mut server, traffic) = (start(), Traffic::start(&callers, &[client]));
    for _ in 0..4 {
        traffic.wait_for_responses();
        let stop = poll_once(std::mem::replace(&mut server, start()).stop());
        run_until_idle(&servers);
        // The connection is never inactive for long enough to count as idle.
        for _ in 0..5 {
            traffic.wait_for_responses();
            servers.advance(SECOND * 2 / 5);
        }
        assert!(stop.wait());
    }
    traffic.wait_for_responses();
    assert_eq!(traffic.finish(), echo.finished.get());
}

#[test]
fn a_server_accepts_connections_during_the_stop_delay() {
    let callers = TestRuntime::new(2);
    let servers = TestRuntime::paused(1);
    let [(old, first), (new, second)] = [(); 2]
        .map(|()| start_echo_server(TestCodec::PLAIN, server_settings!(stop_delay: 5 * SECOND)));
    let clients = [&old, &new].map(|server| {
        let _entered = callers.enter();
        // Every call needs a new connection, and is not retried.
        create_client(
            TestCodec::PLAIN,
            server.address(),
            client_settings!(retries: 0, max_age: std::time::Duration::from_millis(2)),
        )
    });
    let traffic = Traffic::start(&callers, &clients);
    traffic.wait_for_responses();
    assert!(old.is_ready());
    old.begin_stop();
    assert!(!old.is_ready());
    run_until_idle(&servers);
    servers.advance(4 * SECOND);
    first.opened.wait_for_count(first.opened.get() + 20);
    traffic.selected_index.store(1, Ordering::SeqCst);
    traffic.wait_for_responses();
    let response_count = traffic.finish();
    assert_eq!(response_count, first.finished.get() + second.finished.get());
    assert!(!poll_once(old.draining()).is_finished());
    servers.advance(SECOND);
    assert!(wait(old.stopped()));
}

#[test]
fn a_push_stream_gets_the_stop_timeout_and_fails_if_it_is_aborted() {
    for (message_count, is_complete) in [(10, true), (100, false)] {
        let runtime = TestRuntime::paused(1);
        let server = start_server(
            TestCodec::PLAIN,
            async move |request: Request<TestCodec>| {
                let peer = request.peer.clone();
                request.peer.spawn(async move {
                    for index in 0..message_count {
                        peer.push(create_message(index.to_string())).await?;
                        wf_poller::sleep(2 * SECOND).await;
                    }
                    Ok::<_, wf_comm::Error>(())
                });
                None
            },
        );
        let address = server.address().to_string();
        let (sender, mut receiver) = wait(framed::connect(
            TestCodec::PLAIN,
            &address,
            client_settings!(),
        ))
        .unwrap();
        wait(sender.send(create_message("subscribe"))).unwrap();
        assert_eq!(wait(receiver.next()).unwrap(), Some(create_message("0")));
        let stop = poll_once(server.stop());
        // The 13th message is sent 24 s into the `stop_timeout` of 25 s.
        for index in 1..message_count.min(13) {
            runtime.advance_to_timeout(2 * SECOND, || {});
            assert_eq!(
                wait(receiver.next()).unwrap(),
                Some(create_message(index.to_string()))
            );
        }
        runtime.advance_to_timeout(SECOND, || {});
        runtime.advance_to_timeout(SECOND, || {});
        match wait(receiver.next()) {
            Ok(item) => assert!(item.is_none() && is_complete),
            Err(error) => assert!(!is_complete, "{error}"),
        }
        assert_eq!(stop.wait(), is_complete);
    }
}
