//! The limits that are not configurable.

use std::sync::mpsc;
use std::time::Duration;

use rustix::net::sockopt;
use wf_comm::framed::{self, Framed, Request, Server};
use wf_comm::tls::ServerTls;
use wf_comm::{Address, Output, Transport};
use wf_testkit::tls::CertificateAuthority;

use super::ErrorRecorder;
use crate::support::*;
use crate::tls::AuthorityExt;

const MS: Duration = Duration::from_millis(1);

#[test]
fn output_is_full_at_256_kib() {
    let mut output = Output::default();
    for (size, is_full) in [((256 << 10) - 1, false), (1, true)] {
        output.buffer().extend_from_slice(&vec![0; size]);
        assert_eq!(output.is_full(), is_full);
    }
}

#[test]
fn a_partial_message_of_16_kib_uses_the_stream_timeout() {
    let (runtime, request) = (
        TestRuntime::paused(1),
        encode_frame(&create_message("x".repeat(20_000))),
    );
    for (sent, failed_setting) in [
        ((16 << 10) - 1, "receive_timeout"),
        (16 << 10, "stream_timeout"),
    ] {
        let (server, recorder) = ErrorRecorder::start_server(None);
        let mut connection = MockConnection::connect(server.address());
        connection.send(&request[..sent]);
        runtime.advance_to_timeout(30 * SECOND, || {
            assert_eq!(recorder.get_failed_setting(), None)
        });
        assert_eq!(recorder.get_failed_setting(), Some(failed_setting));
    }
}

#[test]
fn a_new_or_unfinished_connection_is_not_evicted_for_a_second() {
    for (milliseconds, is_kept) in [(999, true), (1000, false)] {
        for partial_request in [&[][..], &[0]] {
            let runtime = TestRuntime::paused(1);
            let (server, _) =
                start_echo_server(TestCodec::PLAIN, server_settings!(max_connections: 1));
            let mut first = MockConnection::connect(server.address());
            first.send(partial_request);
            wait_until("the connection is accepted", || server.connections() == 1);
            run_until_idle(&runtime);
            runtime.advance(milliseconds * MS);
            let _second = MockConnection::connect(server.address());
            run_until_idle(&runtime);
            if is_kept {
                assert!(!first.is_readable());
            } else {
                first.expect_eof();
            }
        }
    }
}

#[test]
fn input_after_the_final_response_is_discarded_for_2_seconds() {
    let runtime = TestRuntime::paused(1);
    let server = start_server(TestCodec::PLAIN, async |request: Request<TestCodec>| {
        request.peer.close();
        Some(request.message)
    });
    let mut connection = MockConnection::connect(server.address());
    connection.round_trip("last");
    connection.send(b"extra input");
    runtime.advance_to_timeout(2 * SECOND, || assert_eq!(server.connections(), 1));
    wait_until("the connection is dropped", || server.connections() == 0);
}

#[test]
fn a_shutdown_closes_each_kind_of_connection_at_its_timeout() {
    for (kind, timeout_ms) in [
        ("idle", 500),
        ("pushed to", 25_000),
        ("in its handshake", 2000),
    ] {
        let (runtime, (peer_sender, _peers)) = (TestRuntime::paused(1), mpsc::channel());
        let framed = Framed::new(TestCodec::PLAIN).on_open(move |peer| {
            if kind == "pushed to" {
                peer_sender.send(peer.clone()).unwrap();
            }
        });
        let mut server = Server::with_protocol(framed, async |_| Some(create_message("hi")));
        if kind == "in its handshake" {
            server = server.tls(ServerTls::new(
                CertificateAuthority::root().issue_identity("a.test"),
            ));
        }
        let server = server.start(ANY_PORT).unwrap();
        let mut connection = MockConnection::connect(server.address());
        wait_until("the connection is accepted", || server.connections() == 1);
        run_until_idle(&runtime);
        let _stop = poll_once(server.stop());
        runtime.advance_to_timeout(timeout_ms * MS, || {
            assert!(!connection.is_readable(), "{kind}")
        });
        connection.expect_eof();
    }
}

#[test]
fn a_busy_connection_closes_2_to_2_5_seconds_into_a_shutdown() {
    let runtime = TestRuntime::paused(1);
    let (server, _) = start_echo_server(TestCodec::PLAIN, server_settings!());
    let [mut active, mut inactive] = [(); 2].map(|()| MockConnection::connect(server.address()));
    let _responses = [active.round_trip("hello"), inactive.round_trip("hello")];
    let _stop = poll_once(server.stop());
    for delay in [400, 400, 400, 400, 399] {
        run_until_idle(&runtime);
        runtime.advance(delay * MS);
        assert_eq!(
            [active.round_trip("more"), inactive.round_trip("more")],
            ["more"; 2]
        );
    }
    runtime.advance_to_timeout(MS, || assert!(!active.is_readable()));
    active.round_trip("last");
    active.expect_eof();
    runtime.advance_to_timeout(499 * MS, || assert!(!inactive.is_readable()));
    inactive.expect_eof();
}

#[test]
fn connect_backoff_grows_from_10_to_250_ms_and_ends_after_40_failures() {
    let (runtime, mock_server) = (TestRuntime::paused(1), MockServer::bind());
    let settings = client_settings!(min_connections: 1, retries: 0);
    let client = create_client(
        TestCodec::PLAIN.with_password("secret"),
        mock_server.address(),
        settings,
    );
    let call = poll_once(client.call(create_message("hello")));
    read_and_close(mock_server.accept());
    call.wait().unwrap_err();
    for delay in [10, 20, 40, 80, 160].into_iter().chain([250; 34]) {
        runtime.advance_to_timeout(delay * MS, || assert!(mock_server.try_accept().is_none()));
        read_and_close(mock_server.accept());
    }
    wait_until("the pool stops connecting", || {
        client.load().connections == 0
    });
    runtime.advance_to_timeout(SECOND, || {});
    assert!(mock_server.try_accept().is_none());
}

#[test]
fn retry_backoff_grows_from_20_ms_to_1_s_with_jitter() {
    let (runtime, mock_server) = (TestRuntime::paused(1), MockServer::bind());
    let client = create_client(
        TestCodec::PLAIN,
        mock_server.address(),
        client_settings!(retries: 8),
    );
    let _call = runtime.spawn(client.call(create_message("get")));
    read_and_close(mock_server.accept());
    for delay in [20, 40, 80, 160, 320, 640, 1000, 1000] {
        runtime.advance_to_timeout(delay / 2 * MS, || {
            assert!(mock_server.try_accept().is_none())
        });
        runtime.advance(delay / 2 * MS);
        read_and_close(mock_server.accept());
    }
}

#[test]
fn the_push_queue_holds_64_messages() {
    let (_runtime, (count_sender, count_receiver)) = (TestRuntime::paused(1), mpsc::channel());
    let framed = Framed::new(TestCodec::PLAIN).on_open(move |peer| {
        let pushes = (0..65).filter(|_| peer.try_push(create_message("push")).is_ok());
        count_sender.send(pushes.count()).unwrap();
    });
    let server = Server::with_protocol(framed, async |_| None)
        .start(ANY_PORT)
        .unwrap();
    let _connection = MockConnection::connect(server.address());
    assert_eq!(count_receiver.recv_timeout(TEST_TIMEOUT), Ok(64));
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "other kernels take less")]
fn a_maximum_size_ipv4_datagram_round_trips() {
    let _runtime = TestRuntime::paused(1);
    let (server, _) =
        start_echo_server_at("udp://127.0.0.1:0", TestCodec::PLAIN, server_settings!());
    let client = create_client(
        TestCodec::PLAIN,
        format!("udp://{}", server.address().ip().unwrap()),
        client_settings!(retries: 0),
    );
    let largest = "x".repeat(65_507 - 8);
    assert_eq!(call_with_text(&client, &largest), largest);
    assert!(wait(client.call(create_message(largest + "x"))).is_err());
}

#[test]
fn tcp_keepalive_starts_after_60_seconds_with_a_10_second_interval() {
    let mock_server = MockServer::bind();
    let socket =
        wf_sys::Socket::connect(&Address::Ip(mock_server.address()), Transport::Tcp.into())
            .unwrap();
    socket.enable_tcp_keepalive().unwrap();
    assert_eq!(sockopt::socket_keepalive(&socket), Ok(true));
    assert_eq!(sockopt::tcp_keepidle(&socket), Ok(60 * SECOND));
    assert_eq!(sockopt::tcp_keepintvl(&socket), Ok(10 * SECOND));
}

#[test]
fn a_duplex_connection_is_not_read_with_64_messages_waiting() {
    for (waiting, is_read) in [(63, true), (64, false)] {
        let (runtime, mock_server) = (TestRuntime::paused(1), MockServer::bind());
        let address = mock_server.address().to_string();
        let _channels = wait(framed::connect(
            TestCodec::PLAIN,
            &address,
            client_settings!(),
        ))
        .unwrap();
        let mut connection = mock_server.accept();
        // Decoding the final, invalid message closes the connection.
        connection.send(
            [
                encode_frame(&create_message("a")).repeat(waiting),
                vec![0xff; 8],
            ]
            .concat(),
        );
        run_until_idle(&runtime);
        if is_read {
            connection.expect_eof();
        } else {
            assert!(!connection.is_readable());
        }
    }
}

#[test]
fn a_client_opens_1024_connections_to_a_server() {
    // The lookups never complete, so no file descriptor is used.
    let (_runtime, names) = (TestRuntime::paused(1), MockNameService::blocked(&[]));
    let client = create_client(
        TestCodec::PLAIN,
        "host.test:1",
        client_settings!(names: names.to_setting()),
    );
    let mut calls = Vec::new();
    for count in [1024, 1025] {
        calls.resize_with(count, || poll_once(client.call(create_message("hello"))));
        wait_until("all calls are queued", || client.load().waiting == count);
        assert_eq!(client.load().connections, 1024);
    }
}
