//! The server, tested through raw sockets.

use std::net::{Ipv4Addr, UdpSocket};
use std::time::Duration;

use wf_dns::{Edns, Message, Opcode, Rcode, Record, Request, Server, Type};
use wf_poller::{Error, sleep_until};
use wf_testkit::{MockConnection, TestRuntime, wait, wait_until};

use crate::fixture::{DnsConnection, MockNameServer, MockUdpSocket, answer_with, encode_frame};
use crate::{encode_message, parse_name};

fn build_query(id: u16, host: &str) -> Message {
    Message {
        id,
        ..Message::query(parse_name(host), Type::A)
    }
}

/// Starts a server that returns N addresses for the name `N`.
fn start_counting_server() -> MockNameServer {
    MockNameServer::new(|question| {
        let count: u32 = format!("{:#}", question.name).parse().unwrap();
        Vec::from_iter(
            (0..count).map(|n| Record::new(question.name.clone(), 60, Ipv4Addr::from(n))),
        )
    })
}

#[test]
fn a_datagram_is_truncated_to_the_clients_size_and_the_servers() {
    let _runtime = TestRuntime::paused(2);
    let (server, client) = (start_counting_server(), MockUdpSocket::new());
    for (size, count, truncated) in [
        (None, 30, false),
        (None, 31, true),
        (Some(0), 30, false),
        (Some(700), 41, false),
        (Some(700), 42, true),
        (Some(4096), 75, false),
        (Some(4096), 76, true),
    ] {
        let edns = size.map(|udp_size| Edns {
            udp_size,
            ..Edns::default()
        });
        let query = Message {
            edns,
            ..build_query(7, &count.to_string())
        };
        client.send_message(&query, server.address);
        let reply = client.receive_message().0;
        assert!(
            reply.is_reply_to(&query) && reply.flags.recursion_desired && reply.flags.authoritative
        );
        assert_eq!(reply.edns.map(|edns| edns.udp_size), size.map(|_| 1232));
        let expected = (truncated, if truncated { 0 } else { count });
        assert_eq!(
            (reply.flags.truncated, reply.answers.len()),
            expected,
            "{size:?}"
        );
    }
}

#[test]
fn a_response_is_never_answered() {
    let _runtime = TestRuntime::paused(2);
    let (server, client) = (start_counting_server(), MockUdpSocket::new());
    let response = encode_message(&build_query(1, "1").reply());
    for bytes in [&response[..], &response[..14], &[0; 11], &[]] {
        client.0.send_to(bytes, server.address).unwrap();
    }
    client.send_message(&build_query(2, "1"), server.address);
    assert_eq!(client.receive_message().0.id, 2);

    let mut stream = MockConnection::connect(server.address);
    let bytes = [
        encode_frame(&build_query(1, "1").reply()),
        vec![0, 0],
        encode_frame(&build_query(2, "1")),
    ];
    stream.send(bytes.concat());
    assert_eq!(stream.receive_message().id, 2);
    assert_eq!(server.received_queries().len(), 2);
}

#[test]
fn an_invalid_query_is_rejected_without_amplification_or_a_handler_call() {
    let _runtime = TestRuntime::paused(2);
    let (server, client) = (start_counting_server(), MockUdpSocket::new());
    let valid = build_query(9, "1");
    let encode_modified = |modify: fn(&mut Message)| {
        let mut query = valid.clone();
        modify(&mut query);
        encode_message(&query)
    };
    for (bytes, rcode) in [
        (encode_message(&valid)[..14].to_vec(), Rcode::FORMERR),
        (
            encode_modified(|query| query.questions.clear()),
            Rcode::FORMERR,
        ),
        (
            encode_modified(|query| query.questions.extend_from_within(..)),
            Rcode::FORMERR,
        ),
        (
            encode_modified(|query| query.opcode = Opcode::UPDATE),
            Rcode::NOTIMP,
        ),
        (
            encode_modified(|query| query.edns.as_mut().unwrap().version = 1),
            Rcode::BADVERS,
        ),
    ] {
        client.0.send_to(&bytes, server.address).unwrap();
        let reply = client.receive_message().0;
        assert_eq!((reply.id, reply.rcode), (9, rcode));
        assert!(encode_message(&reply).len() <= bytes.len());
    }
    assert_eq!(server.received_queries(), [""; 0]);
}

#[test]
fn an_error_a_panic_or_an_unencodable_response_returns_servfail() {
    let _runtime = TestRuntime::paused(2);
    let server = MockNameServer::new(|question| match format!("{:#}", question.name).as_str() {
        "error" => Err(Error::other("no database")),
        "panic" => panic!("intentional panic"),
        "oversized" => Ok(crate::build_answer(vec![
            answer_with("10.0.0.1", question)
                .answers
                .remove(0);
            5000
        ])),
        _ => Ok(answer_with("10.0.0.1", question)),
    });
    let (client, mut stream) = (
        MockUdpSocket::new(),
        MockConnection::connect(server.address),
    );
    for (host, over_udp, over_tcp) in [
        ("error", 2, 2),
        ("panic", 2, 2),
        ("oversized", 0, 2),
        ("valid", 0, 0),
    ] {
        client.send_message(&build_query(1, host), server.address);
        stream.send_message(&build_query(1, host));
        let codes = (
            client.receive_message().0.rcode,
            stream.receive_message().rcode,
        );
        assert_eq!(codes, (Rcode(over_udp), Rcode(over_tcp)), "{host}");
    }
}

#[test]
fn a_slow_handler_blocks_no_other_and_shutdown_waits_for_it() {
    let runtime = TestRuntime::paused(2);
    let wake_at = runtime.now() + Duration::from_secs(1);
    let server = Server::new(async move |request: Request| {
        if request.question().name == parse_name("slow") {
            sleep_until(wake_at).await;
        }
        answer_with("10.0.0.1", request.question())
    });
    let server = server.start("127.0.0.1:0").unwrap();
    let (address, client) = (server.address().ip().unwrap(), MockUdpSocket::new());
    let mut stream = MockConnection::connect(address);
    for query in [build_query(1, "slow"), build_query(2, "fast")] {
        client.send_message(&query, address);
        stream.send_message(&query);
    }
    stream.shutdown_write();
    assert_eq!(
        (client.receive_message().0.id, stream.receive_message().id),
        (2, 2)
    );
    server.begin_stop();
    wait(server.draining());
    runtime.advance(Duration::from_secs(1));
    assert_eq!(
        (client.receive_message().0.id, stream.receive_message().id),
        (1, 1)
    );
    assert!(wait(server.stop()));
    wait_until("the UDP port is free", || UdpSocket::bind(address).is_ok());
}

#[test]
fn a_long_pipeline_is_answered_in_full() {
    let _runtime = TestRuntime::paused(2);
    let server = start_counting_server();
    let mut stream = MockConnection::connect(server.address);
    let queries = Vec::from_iter((0..300).flat_map(|id| encode_frame(&build_query(id, "100"))));
    stream.send(queries);
    for id in 0..300 {
        let reply = stream.receive_message();
        assert_eq!((reply.id, reply.answers.len()), (id, 100));
    }
}

#[test]
fn a_udp_port_in_use_is_an_error_unless_only_tcp_is_requested() {
    let _runtime = TestRuntime::paused(2);
    let start = |listen: String| Server::new(async |_| Rcode::REFUSED).start(listen);
    // Retry, because another test may have bound the same port number for TCP.
    let bind_error = (0..32).find_map(|_| {
        let bound_socket = MockUdpSocket::new();
        let error = start(bound_socket.address().to_string()).unwrap_err();
        start(format!("tcp://{}", bound_socket.address()))
            .ok()
            .map(|_| error)
    });
    assert!(bind_error.unwrap().to_string().contains("in use"));
}
