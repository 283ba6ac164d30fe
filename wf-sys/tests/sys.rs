//! Tests of the kernel behaviour that the higher layers depend on.

use std::os::unix::fs::FileExt;

use rustix::net::sockopt::tcp_nodelay;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketType};
use wf_sys::{
    Address, Errno, Events, IoSlice, Ready, Selector, Socket, Transport, monotonic_nanos,
};

fn bind_loopback(transport: Transport) -> (Socket, Address) {
    let ephemeral_address = Address::Ip("127.0.0.1:0".parse().unwrap());
    let socket = Socket::listen(&ephemeral_address, transport).unwrap();
    let address = socket.local_address().unwrap();
    (socket, address)
}

fn wait_for_readiness(socket: &Socket, expected: Ready) -> Ready {
    let selector = Selector::new().unwrap();
    selector.add(socket, 1).unwrap();
    selector.add_write_interest(socket, 1).unwrap();
    let mut events = Events::with_capacity(4);
    let mut ready = Ready::empty();
    while !ready.intersects(expected) {
        selector.wait(&mut events, true).unwrap();
        ready = events.iter().fold(ready, |all, event| all | event.ready);
    }
    ready
}

fn connect_pair() -> (Socket, Socket) {
    let (listener, address) = bind_loopback(Transport::Stream);
    let client = Socket::connect(&address, Transport::Stream).unwrap();
    wait_for_readiness(&listener, Ready::READ);
    let (server, peer) = listener.accept().unwrap();
    assert_eq!(peer, client.local_address().unwrap());
    (client, server)
}

#[test]
fn connected_and_accepted_sockets_have_tcp_nodelay() {
    let (client, server) = connect_pair();
    assert!(tcp_nodelay(&client).unwrap());
    assert!(tcp_nodelay(&server).unwrap());
}

#[test]
fn sockets_accepted_from_an_adopted_listener_have_tcp_nodelay() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let _client = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let listener = Socket::adopt(listener.into()).unwrap();
    wait_for_readiness(&listener, Ready::READ);
    assert!(listener.has_pending_connection());
    listener.accept().unwrap();
    assert!(!listener.has_pending_connection());
    assert_eq!(listener.accept().unwrap_err(), Errno::AGAIN);

    let _later = Socket::connect(&listener.local_address().unwrap(), Transport::Stream).unwrap();
    wait_for_readiness(&listener, Ready::READ);
    assert!(tcp_nodelay(listener.accept().unwrap().0).unwrap());
}

#[test]
fn a_vectored_send_is_received_in_order_before_eof() {
    let (client, server) = connect_pair();
    let mut buffer = Vec::with_capacity(64);
    assert_eq!(server.receive(&mut buffer), Err(Errno::AGAIN));
    let slices = [IoSlice::new(b"ab"), IoSlice::new(b"cd")];
    assert_eq!(client.send(&slices), Ok(4));
    client.shutdown_write().unwrap();
    wait_for_readiness(&server, Ready::READ_CLOSED);
    assert_eq!(server.receive(&mut buffer), Ok(4));
    assert_eq!(server.receive(&mut buffer), Ok(0));
    assert_eq!(buffer, b"abcd");
}

#[test]
fn a_reset_is_an_error_and_not_eof() {
    let (client, server) = connect_pair();
    server.reset_on_close().unwrap();
    drop(server);
    wait_for_readiness(&client, Ready::ERROR);
    assert_eq!(client.receive(&mut Vec::new()), Err(Errno::CONNRESET));
    assert_eq!(client.send(&[IoSlice::new(b"x")]), Err(Errno::PIPE));
}

#[test]
fn a_datagram_reply_is_sent_from_the_request_destination() {
    // Only a wildcard socket has several local addresses. The traffic stays on loopback.
    for wildcard in ["0.0.0.0:0", "[::]:0"] {
        let wildcard = Address::Ip(wildcard.parse().unwrap());
        let server = match Socket::listen(&wildcard, Transport::Datagram) {
            Err(Errno::AFNOSUPPORT) => continue,
            server => server.unwrap(),
        };
        let port = server.local_address().unwrap().ip().unwrap().port();
        // Only Linux routes 127.0.0.2 by default.
        let host = if cfg!(target_os = "linux") { 2 } else { 1 };
        let destination = Address::Ip(([127, 0, 0, host], port).into());
        let client = Socket::connect(&destination, Transport::Datagram).unwrap();
        client.send(&[IoSlice::new(b"ping")]).unwrap();
        wait_for_readiness(&server, Ready::READ);
        let mut buffer = Vec::with_capacity(64);
        let origin = server.receive_from(&mut buffer).unwrap();
        server
            .send_reply(&[IoSlice::new(b"pong")], &origin)
            .unwrap();
        // A connected socket would drop a reply from any other source address.
        wait_for_readiness(&client, Ready::READ);
        client.receive(&mut buffer).unwrap();
        assert_eq!(buffer, b"pingpong");
    }
}

#[test]
fn every_notification_and_timer_expiry_unblocks_wait() {
    let selector = Selector::new().unwrap();
    let mut events = Events::with_capacity(4);
    for _ in 0..3 {
        selector.notify().unwrap();
        selector.wait(&mut events, true).unwrap();
        let deadline = monotonic_nanos() + 200_000;
        selector.set_timer(deadline).unwrap();
        selector.wait(&mut events, true).unwrap();
        assert!(monotonic_nanos() >= deadline);
        assert_eq!(events.iter().count(), 0);
    }
}

#[test]
fn setting_the_timer_replaces_a_later_deadline() {
    let selector = Selector::new().unwrap();
    for deadline in [0, monotonic_nanos() + 200_000] {
        selector.set_timer(u64::MAX).unwrap();
        selector.set_timer(deadline).unwrap();
        selector.wait(&mut Events::with_capacity(4), true).unwrap();
        assert!(monotonic_nanos() >= deadline);
    }
}

#[test]
fn an_edge_is_reported_once_with_its_64_bit_token_until_deregistration() {
    const TOKEN: u64 = u64::MAX - 1;
    let (client, server) = connect_pair();
    let selector = Selector::new().unwrap();
    let mut events = Events::with_capacity(4);
    let mut poll_tokens = |block| {
        selector.wait(&mut events, block).unwrap();
        events.iter().map(|event| event.token).collect::<Vec<_>>()
    };
    selector.add(&server, TOKEN).unwrap();
    client.send(&[IoSlice::new(b"unread")]).unwrap();
    assert_eq!(poll_tokens(true), [TOKEN]);
    assert_eq!(poll_tokens(false), []);

    selector.add_write_interest(&server, TOKEN).unwrap();
    selector.remove(&server).unwrap();
    client.shutdown_write().unwrap();
    wait_for_readiness(&server, Ready::READ_CLOSED);
    assert_eq!(poll_tokens(false), []);
}

#[test]
fn shutdown_write_reports_no_error_or_eof_locally() {
    let (client, _server) = connect_pair();
    client.shutdown_write().unwrap();
    client.shutdown_write().unwrap();
    let ready = wait_for_readiness(&client, Ready::WRITE);
    assert!(!ready.intersects(Ready::ERROR | Ready::READ_CLOSED));
}

#[test]
fn send_file_sends_the_range_and_nothing_for_zero_length() {
    let (client, server) = connect_pair();
    let path = std::env::current_exe().unwrap();
    let file = std::fs::File::open(path).unwrap();
    let mut expected = [0; 8];
    file.read_exact_at(&mut expected, 1).unwrap();
    assert_eq!(client.send_file(&file, 0, 0), Ok(0));
    assert_eq!(client.send_file(&file, 1, 8), Ok(8));
    let end = file.metadata().unwrap().len();
    assert_eq!(client.send_file(&file, end, 8), Ok(0));
    client.shutdown_write().unwrap();
    wait_for_readiness(&server, Ready::READ_CLOSED);
    let mut buffer = Vec::with_capacity(64);
    server.receive(&mut buffer).unwrap();
    assert_eq!(buffer, expected);
}

#[test]
#[cfg(target_os = "linux")]
fn a_spawned_thread_does_not_inherit_the_time_slice() {
    fn read_scheduler_settings() -> Vec<String> {
        let text = std::fs::read_to_string("/proc/thread-self/sched").unwrap_or_default();
        let is_relevant = |line: &&str| line.starts_with("se.slice") || line.starts_with("prio");
        text.lines().filter(is_relevant).map(String::from).collect()
    }
    let default_settings = read_scheduler_settings();
    for latency in [wf_sys::Latency::Sensitive, wf_sys::Latency::Tolerant] {
        let child = std::thread::spawn(move || {
            // A sandbox may reject the hint.
            let _ = wf_sys::set_thread_latency(latency);
            std::thread::spawn(read_scheduler_settings).join().unwrap()
        });
        assert_eq!(child.join().unwrap(), default_settings);
    }
}

#[test]
fn a_socket_file_is_stale_only_when_no_socket_is_bound_to_it() {
    let path = std::env::temp_dir().join(format!("wf-sys-stale-{}", std::process::id()));
    let address = Address::Unix(path.to_str().unwrap().into());
    assert!(!Socket::is_stale_file(&address));

    // A bound socket that is not listening fails a connect with `ECONNREFUSED`, exactly as a
    // listener with a full backlog does on macOS.
    let server = net::socket(AddressFamily::UNIX, SocketType::STREAM, None).unwrap();
    net::bind(&server, &SocketAddrUnix::new(&path).unwrap()).unwrap();
    let error = std::os::unix::net::UnixStream::connect(&path).unwrap_err();
    assert_eq!(error.kind(), std::io::ErrorKind::ConnectionRefused);
    assert!(!Socket::is_stale_file(&address));

    net::listen(&server, 0).unwrap();
    let server = Socket::adopt(server).unwrap();
    assert!(!Socket::is_stale_file(&address));
    assert_eq!(server.accept().unwrap_err(), Errno::AGAIN);

    let connect = || Socket::connect(&address, Transport::Stream);
    let error = (0..1000).find_map(|_| connect().err());
    assert_eq!(error, Some(Errno::AGAIN));
    assert!(!Socket::is_stale_file(&address));

    drop(server);
    assert!(Socket::is_stale_file(&address));
    assert_eq!(connect().unwrap_err(), Errno::CONNREFUSED);
    std::fs::remove_file(path).unwrap();
}
