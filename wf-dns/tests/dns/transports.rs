//! UDP, TCP and TLS between the client and a server.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, TcpListener};

use wf_comm::tls::{ClientTls, Identity, Roots, ServerTls};
use wf_dns::{
    Client, Message, NameServer, Rcode, Record, Request, Resolver, ResolverSettings, Server, Type,
};
use wf_poller::ErrorKind;
use wf_testkit::tls::Certificate;
use wf_testkit::{MockConnection, MockServer, TestRuntime, wait};

use crate::fixture::{
    DnsConnection, MockNameServer, MockUdpSocket, answer_with, build_reply, build_settings,
    encode_frame, format_result, spawn_lookup,
};
use crate::{encode_message, parse_name};

#[test]
fn unmatched_datagrams_are_ignored_and_the_matching_response_is_accepted() {
    let (_runtime, server) = (TestRuntime::paused(2), MockUdpSocket::new());
    let resolver = Resolver::new(build_settings(&[server.address()], "options attempts:1"));
    let lookup = spawn_lookup(&resolver, "db.test", Some(Type::A));
    let (query, peer) = server.receive_message();
    let changes: [fn(&mut Message); 6] = [
        |reply| reply.id ^= 1,
        |reply| reply.flags.response = false,
        |reply| reply.opcode.0 = 2,
        |reply| reply.questions[0].name = parse_name("other.test"),
        |reply| reply.questions[0].kind = Type::AAAA,
        |reply| reply.questions.clear(),
    ];
    for change in changes {
        let mut mismatched = build_reply(&query, "10.6.6.6");
        change(&mut mismatched);
        server.send_message(&mismatched, peer);
    }
    for invalid_bytes in [&b""[..], b"\0", b"not a message at all"] {
        server.0.send_to(invalid_bytes, peer).unwrap();
    }
    MockUdpSocket::new().send_message(&build_reply(&query, "10.6.6.6"), peer);
    let mut matching = build_reply(&query, "10.0.0.1");
    matching.questions[0].name = parse_name("DB.Test");
    server.send_message(&matching, peer);
    assert_eq!(format_result(wait(lookup).unwrap()), "10.0.0.1");
}

#[test]
fn query_ids_and_source_ports_are_random() {
    let (_runtime, server) = (TestRuntime::paused(2), MockUdpSocket::new());
    let resolver = Resolver::new(build_settings(&[server.address()], ""));
    let ids_and_ports = Vec::from_iter((0..64).map(|index| {
        let lookup = spawn_lookup(&resolver, &format!("host-{index}"), Some(Type::A));
        let query = server.receive_message();
        server.send_answer(&query, "10.0.0.1");
        wait(lookup).unwrap().unwrap();
        [query.0.id, query.1.port()]
    }));
    for field in 0..2 {
        let differences = ids_and_ports
            .windows(2)
            .map(|pair| pair[1][field].wrapping_sub(pair[0][field]));
        assert!(
            BTreeSet::from_iter(differences).len() > 55,
            "{ids_and_ports:?}"
        );
    }
}

#[test]
fn a_truncated_response_is_retried_over_tcp() {
    let _runtime = TestRuntime::paused(2);
    let server = MockNameServer::new(|question| {
        Vec::from_iter((0..4000).map(|n| Record::new(question.name.clone(), 60, Ipv4Addr::from(n))))
    });
    let answer = wait(
        server
            .create_resolver("options attempts:1")
            .lookup("a", Type::A),
    )
    .unwrap();
    assert_eq!(answer.ips().count(), 4000);
    assert_eq!(server.received_queries(), ["a A", "a A tcp"]);
}

#[test]
fn a_malformed_response_is_an_error_unless_the_tc_flag_is_set() {
    let _runtime = TestRuntime::paused(2);
    let bind_pair = || {
        let udp = MockUdpSocket::new();
        TcpListener::bind(udp.address()).ok().map(|tcp| (udp, tcp))
    };
    let (server, listener) = (0..32).find_map(|_| bind_pair()).unwrap();
    let resolver = Resolver::new(build_settings(&[server.address()], "options attempts:1"));
    let send_truncated = |host, truncated| {
        let lookup = spawn_lookup(&resolver, host, Some(Type::A));
        let (query, peer) = server.receive_message();
        let mut message = build_reply(&query, "10.0.0.1");
        message.flags.truncated = truncated;
        server
            .0
            .send_to(encode_message(&message).split_last().unwrap().1, peer)
            .unwrap();
        lookup
    };
    assert_eq!(
        wait(send_truncated("a", false))
            .unwrap()
            .unwrap_err()
            .kind(),
        ErrorKind::Protocol
    );
    let lookup = send_truncated("b", true);
    let mut stream = MockConnection::from(listener.accept().unwrap().0);
    let query = stream.receive_message();
    stream.send_message(&build_reply(&query, "10.0.0.2"));
    assert_eq!(format_result(wait(lookup).unwrap()), "10.0.0.2");
}

#[test]
fn a_stream_pipelines_queries_and_accepts_responses_in_any_order() {
    let (_runtime, listener) = (TestRuntime::paused(2), MockServer::bind());
    let resolver = Resolver::new(ResolverSettings {
        max_connections: 1,
        ..build_settings(&[listener.address()], "options use-vc attempts:1")
    });
    let lookups = ["1", "2", "3"].map(|host| spawn_lookup(&resolver, host, Some(Type::A)));
    let mut stream = listener.accept();
    let queries = [(); 3].map(|()| stream.receive_message());
    for query in queries.iter().rev() {
        let address = format!("10.0.0.{:#}", query.questions[0].name);
        for byte in encode_frame(&build_reply(query, &address)) {
            stream.send([byte]);
        }
    }
    let addresses = lookups.map(|lookup| format_result(wait(lookup).unwrap()));
    assert_eq!(addresses, ["10.0.0.1", "10.0.0.2", "10.0.0.3"]);

    // A server may close a reused connection just as a query arrives.
    let lookup = spawn_lookup(&resolver, "4", Some(Type::A));
    stream.receive_message();
    drop(stream);
    let mut stream = listener.accept();
    let mut mismatched = build_reply(&stream.receive_message(), "10.6.6.6");
    mismatched.id ^= 1;
    stream.send_message(&mismatched);
    assert_eq!(
        wait(lookup).unwrap().unwrap_err().kind(),
        ErrorKind::Protocol
    );
}

#[test]
fn a_burst_of_lookups_completes_with_few_sockets() {
    let _runtime = TestRuntime::paused(2);
    let server =
        MockNameServer::new(|question| answer_with(&format!("10.0.{:#}", question.name), question));
    for options in ["", "options use-vc"] {
        let resolver = Resolver::new(ResolverSettings {
            max_connections: 8,
            ..build_settings(&[server.address], options)
        });
        let host = |index: u32| format!("{}.{}", index / 256, index % 256);
        let lookups =
            Vec::from_iter((0..500).map(|index| spawn_lookup(&resolver, &host(index), None)));
        for (index, lookup) in (0..).zip(lookups) {
            assert_eq!(
                format_result(wait(lookup).unwrap()),
                format!("10.0.{}", host(index))
            );
        }
    }
    assert_eq!(server.received_queries().len(), 2000);
}

#[test]
fn tls_verifies_the_server_name() {
    let _runtime = TestRuntime::paused(2);
    let Certificate {
        chain_pem: cert,
        key_pem: key,
    } = Certificate::self_signed(&["dns.test"]);
    let server = Server::new(async |request: Request| answer_with("10.0.0.1", request.question()))
        .tls(ServerTls::new(
            Identity::from_pem(cert.as_bytes(), key.as_bytes()).unwrap(),
        ))
        .start("127.0.0.1:0")
        .unwrap();
    let lookup_with_name = |name| {
        let address = format!("tls://{}#{name}", server.address());
        let mut config = ResolverSettings::with_servers([address.parse().unwrap()]);
        config.tls = ClientTls::default().roots(Roots::from_pem(cert.as_bytes()).unwrap());
        if let wf_dns::Source::Fixed(conf) = &mut config.resolv_conf {
            conf.attempts = 1;
        }
        wait(Resolver::new(config).lookup("db", Type::A))
    };
    assert_eq!(format_result(lookup_with_name("dns.test")), "10.0.0.1");
    assert_eq!(
        lookup_with_name("other.test").unwrap_err().kind(),
        ErrorKind::Tls
    );
}

#[test]
fn the_client_returns_error_responses_and_supports_zone_ids() {
    let _runtime = TestRuntime::paused(2);
    let server = Server::new(async |_| Rcode::REFUSED);
    let Ok(server) = server.start("[::1]:0") else {
        return eprintln!("skipped: this machine has no IPv6 loopback");
    };
    let address = format!("[::1%1]:{}", server.address().ip().unwrap().port());
    let (address, query): (NameServer, _) = (
        address.parse().unwrap(),
        Message::query(parse_name("a"), Type::A),
    );
    assert_eq!(
        wait(Client::new().call(&address, query)).unwrap().rcode,
        Rcode::REFUSED
    );
}
