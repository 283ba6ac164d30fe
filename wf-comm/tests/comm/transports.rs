//! UDP, Unix sockets, IPv6, and Happy Eyeballs.

use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::os::unix::net::UnixListener;
use std::time::Duration;

use wf_comm::framed::{self, Framed, Request, Server};
use wf_comm::names::Outcome;
use wf_comm::{Delivery, Endpoint, ErrorKind, Fault, Phase, Transport};

use crate::support::*;

const ANY_UDP_PORT: &str = "udp://127.0.0.1:0";

fn bind_udp_socket() -> UdpSocket {
    let socket = UdpSocket::bind(ANY_PORT).unwrap();
    socket.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
    socket
}

fn receive_datagram(socket: &UdpSocket) -> (Vec<u8>, SocketAddr) {
    let mut buffer = [0; 2000];
    let (count, peer) = socket.recv_from(&mut buffer).unwrap();
    (buffer[..count].to_vec(), peer)
}

#[test]
fn one_codec_serves_udp() {
    let _runtime = TestRuntime::new(2);
    let (server, echo) =
        start_echo_server_at(ANY_UDP_PORT, TestCodec::MULTIPLEXED, server_settings!());
    let client = create_client(
        TestCodec::MULTIPLEXED,
        format!("udp://{}", server.address()),
        client_settings!(),
    );
    let slow = poll_once(client.call(create_message("hold")));
    let calls: Vec<_> = (0..10)
        .map(|index| poll_once(client.call(create_message(index.to_string()))))
        .collect();
    for (index, call) in calls.into_iter().enumerate() {
        assert_eq!(unwrap_text(call.wait()), index.to_string());
    }
    assert_eq!(call_with_text(&client, &"x".repeat(60_000)).len(), 60_000);
    let mut stop = poll_once(server.stop());
    assert!(!stop.is_finished());
    echo.latch.open();
    assert_eq!(unwrap_text(slow.wait()), "hold");
    assert!(stop.wait());
}

#[test]
fn a_udp_server_survives_malformed_datagrams_and_overload() {
    let runtime = TestRuntime::new(1);
    let (server, echo) = start_echo_server_at(
        ANY_UDP_PORT,
        TestCodec::PLAIN,
        server_settings!(max_in_flight: 1),
    );
    let (socket, frame) = (bind_udp_socket(), |input| {
        encode_frame(&create_message(input))
    });
    socket.connect(server.address().to_string()).unwrap();
    let ignored = [
        vec![],
        vec![0; 3],
        vec![0xff; 8],
        frame("panic in the decoder"),
        frame("panic in the handler"),
    ];
    for datagram in ignored.iter().chain(&[frame("hold")]) {
        socket.send(datagram).unwrap();
    }
    echo.started.wait_for_count(2);
    socket.send(&frame("shed")).unwrap();
    run_until_idle(&runtime);
    echo.latch.open();
    assert_eq!(receive_datagram(&socket).0, frame("hold"));
    wait_until("the permit is released", || server.in_flight() == 0);
    // Only the first request of a datagram is decoded.
    socket.send(&[frame("one"), frame("two")].concat()).unwrap();
    socket.send(&frame("three")).unwrap();
    assert_eq!(
        [receive_datagram(&socket).0, receive_datagram(&socket).0],
        [frame("one"), frame("three")]
    );
}

#[test]
fn each_message_is_a_separate_datagram() {
    let _runtime = TestRuntime::new(1);
    let server = Server::with_protocol(
        Framed::new(TestCodec::PLAIN),
        async |request: Request<TestCodec>| {
            request.peer.push(create_message("push 1")).await?;
            request.peer.push(create_message("push 2")).await?;
            Ok(Some(request.message))
        },
    );
    let server = server.start(ANY_UDP_PORT).unwrap();
    let (socket, frame) = (bind_udp_socket(), |input| {
        encode_frame(&create_message(input))
    });
    socket
        .send_to(&frame("job"), server.address().to_string())
        .unwrap();
    for input in ["push 1", "push 2", "job"] {
        assert_eq!(receive_datagram(&socket).0, frame(input));
    }

    let address = format!("udp://{}", socket.local_addr().unwrap());
    let (sender, _receiver) = wait(framed::connect(
        TestCodec::PLAIN,
        &address,
        client_settings!(),
    ))
    .unwrap();
    sender.try_send(create_message("a")).unwrap();
    sender.try_send(create_message("b")).unwrap();
    assert_eq!(
        [receive_datagram(&socket).0, receive_datagram(&socket).0],
        [frame("a"), frame("b")]
    );
}

#[test]
fn a_udp_client_ignores_duplicates_and_retries_idempotent_calls() {
    let (runtime, socket) = (TestRuntime::paused(1), bind_udp_socket());
    let address = format!("udp://{}", socket.local_addr().unwrap());
    let client = create_client(
        TestCodec::MULTIPLEXED,
        address,
        client_settings!(response_timeout: Some(SECOND)),
    );
    let call = runtime.spawn(client.call(create_message("get")));
    let (first_datagram, _) = receive_datagram(&socket);
    run_until_idle(&runtime);
    for _ in 0..2 {
        // The first second expires `response_timeout`, and the second one the retry backoff.
        runtime.advance(SECOND);
        run_until_idle(&runtime);
    }
    let (retried_datagram, peer) = receive_datagram(&socket);
    assert_eq!(retried_datagram[4..], first_datagram[4..]);
    for datagram in [&retried_datagram[..5], &retried_datagram, &retried_datagram] {
        socket.send_to(datagram, peer).unwrap();
    }
    assert_eq!(unwrap_text(wait(call).unwrap()), "get");
    run_until_idle(&runtime);
    assert_eq!(client.load().connections, 1);
}

#[test]
fn an_unreachable_udp_port_fails_the_call_immediately() {
    let (_runtime, socket) = (TestRuntime::paused(1), bind_udp_socket());
    // A socket that is connected to itself rejects datagrams from any other address.
    socket.connect(socket.local_addr().unwrap()).unwrap();
    let client = create_client(
        TestCodec::PLAIN,
        format!("udp://{}", socket.local_addr().unwrap()),
        client_settings!(),
    );
    assert_eq!(
        wait(client.call(create_message("pay"))).unwrap_err().kind(),
        ErrorKind::Io
    );
}

#[test]
fn a_unix_socket_replaces_a_stale_file_but_not_a_live_one() {
    let (_runtime, directory) = (TestRuntime::new(1), tempfile::tempdir().unwrap());
    let path = directory.path().join("test socket");
    let address = format!("unix:{}", path.display());
    drop(UnixListener::bind(&path).unwrap());
    // Another test's child process may hold the old listener between fork and exec.
    wait_until("the file is stale", || {
        std::os::unix::net::UnixStream::connect(&path).is_err()
    });
    let (server, echo) = start_echo_server_at(&address, TestCodec::PLAIN, server_settings!());
    let client = create_client(TestCodec::PLAIN, server.address(), client_settings!());
    assert_eq!(call_with_text(&client, &"x".repeat(1 << 20)).len(), 1 << 20);

    let error = echo
        .create_server(TestCodec::PLAIN)
        .start(&address)
        .unwrap_err();
    assert!(
        error
            .to_string()
            .starts_with(&format!("listening on {address}"))
    );
    assert!(wait(server.stop()) && !path.exists());
    let error = wait(client.call(create_message("get"))).unwrap_err();
    assert_eq!(get_phase_and_delivery(&error).0, Phase::Connect);
}

fn has_ipv6() -> bool {
    let is_available = TcpListener::bind("[::1]:0").is_ok();
    if !is_available {
        eprintln!("skipped: this machine has no IPv6 loopback");
    }
    is_available
}

#[test]
fn the_ipv6_wildcard_serves_both_families() {
    let _runtime = TestRuntime::new(1);
    for scheme in ["tcp", "udp"].into_iter().filter(|_| has_ipv6()) {
        let server = Server::with_protocol(
            Framed::new(TestCodec::PLAIN),
            async |request: Request<TestCodec>| {
                Some(create_message(request.peer.peer().ip()?.ip().to_string()))
            },
        );
        let server = server.start(format!("{scheme}://[::]:0")).unwrap();
        let port = server.address().ip().unwrap().port();
        for (host, expected_peer) in [("[::1]", "::1"), ("127.0.0.1", "127.0.0.1")] {
            let client = create_client(
                TestCodec::PLAIN,
                format!("{scheme}://{host}:{port}"),
                client_settings!(),
            );
            assert_eq!(call_with_text(&client, "who"), expected_peer);
        }
    }
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs Linux's TCP")]
fn the_next_address_is_tried_after_250_ms_or_a_refused_connect() {
    let (runtime, unresponsive, closed) = (
        TestRuntime::paused(1),
        UnresponsiveAddress::bind(),
        RefusingAddress::bind(),
    );
    let (server, _) = start_echo_server(TestCodec::PLAIN, server_settings!());
    let live_address = server.address().ip().unwrap();
    let names =
        MockNameService::resolving_to(&[unresponsive.address(), closed.address(), live_address]);
    let client = create_client(
        TestCodec::PLAIN,
        "host.test:1",
        client_settings!(names: names.to_setting()),
    );
    let call = poll_once(client.call(create_message("pay")));
    run_until_idle(&runtime);
    runtime.advance(Duration::from_millis(249));
    run_until_idle(&runtime);
    assert_eq!(server.connections(), 0);
    runtime.advance(Duration::from_millis(1));
    assert_eq!(unwrap_text(call.wait()), "pay");
    assert_eq!(
        *names.outcomes.lock().unwrap(),
        [
            (closed.address(), Outcome::Failure),
            (live_address, Outcome::Success),
            (unresponsive.address(), Outcome::Failure)
        ]
    );
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs Linux's TCP")]
fn happy_eyeballs_alternates_address_families() {
    if !has_ipv6() {
        return;
    }
    let (runtime, first, second) = (
        TestRuntime::paused(1),
        UnresponsiveAddress::bind(),
        UnresponsiveAddress::bind(),
    );
    let (server, _) = start_echo_server_at("[::1]:0", TestCodec::PLAIN, server_settings!());
    let names = MockNameService::resolving_to(&[
        first.address(),
        second.address(),
        server.address().ip().unwrap(),
    ]);
    let call = poll_once(
        create_client(
            TestCodec::PLAIN,
            "host.test:1",
            client_settings!(names: names.to_setting()),
        )
        .call(create_message("pay")),
    );
    run_until_idle(&runtime);
    runtime.advance(Duration::from_millis(250));
    assert_eq!(unwrap_text(call.wait()), "pay");
}

#[test]
fn a_name_without_an_address_is_unavailable() {
    let _runtime = TestRuntime::new(1);
    let client = create_client(
        TestCodec::PLAIN,
        "nowhere.test:1",
        client_settings!(names: MockNameService::resolving_to(&[]).to_setting()),
    );
    let error = wait(client.call(create_message("get"))).unwrap_err();
    assert_eq!(
        (error.find(), get_phase_and_delivery(&error)),
        (Some(&Fault::NoAddress), (Phase::Resolve, Delivery::NotSent))
    );
}

#[test]
fn endpoints_parse_in_all_supported_forms() {
    for (input, host, port, transport, tls) in [
        (
            " Example.COM:80\n",
            "example.com",
            80,
            Transport::Tcp,
            false,
        ),
        ("TLS://[::1]:443/", "::1", 443, Transport::Tcp, true),
        ("udp://127.0.0.1:53", "127.0.0.1", 53, Transport::Udp, false),
        (
            "unix:///run/a b.sock",
            "/run/a b.sock",
            0,
            Transport::Unix,
            false,
        ),
        ("unix:80", "unix", 80, Transport::Tcp, false),
    ] {
        let endpoint: Endpoint = input.parse().unwrap();
        let target = endpoint.target();
        assert_eq!(
            (target.host, target.port, target.transport, target.tls),
            (host, port, transport, tls)
        );
    }
    for input in [
        "",
        "host",
        "host:99999",
        "::1:80",
        "http://host:80",
        "me:secret@host:80",
        "unix:",
    ] {
        let error = input.parse::<Endpoint>().unwrap_err().to_string();
        assert!(
            error.contains("is not an address") && !error.contains("secret"),
            "{error}"
        );
    }
}
