//! Boundary tests for each limit.

use std::net::Ipv4Addr;

use wf_dns::search::{Failover, Outcome};
use wf_dns::{Data, Hosts, Message, Name, ResolvConf, Type};

use crate::{build_answer, build_record, encode_message, parse_ip, parse_name};

#[test]
fn the_label_limit_is_63_bytes() {
    assert!("a".repeat(63).parse::<Name>().is_ok());
    assert!("a".repeat(64).parse::<Name>().is_err());
}

#[test]
fn the_cname_chain_limit_is_16() {
    for (count, is_found) in [(16, true), (17, false)] {
        let alias = |n: u32| {
            build_record(
                &format!("n{n}"),
                5,
                Data::Cname(parse_name(&format!("n{}", n + 1))),
            )
        };
        let end = build_record(&format!("n{count}"), 5, parse_ip("10.0.0.1"));
        let reply = build_answer((0..count).map(alias).chain([end]));
        let mut failover = Failover::new(parse_name("n0"), Type::A, vec![0], 1);
        let outcome: Outcome<()> = failover.handle(Ok(reply)).break_value().unwrap();
        assert_eq!(matches!(outcome, Outcome::Found(_)), is_found);
    }
}

#[test]
fn the_message_limit_is_65_535_bytes() {
    // The message has a header, 15 bytes per A record of the root and 27 bytes per AAAA record.
    let build_message = |short: usize, long: usize| {
        let addresses = [(short, "10.0.0.1"), (long, "::1")];
        build_answer(
            addresses
                .map(|(count, text)| vec![build_record(".", 5, parse_ip(text)); count])
                .concat(),
        )
    };
    let (at_limit, mut over_limit) = (build_message(4361, 4), build_message(4361, 4));
    assert_eq!(encode_message(&at_limit).len(), 65_535);
    assert_eq!(
        Message::decode(&encode_message(&at_limit)).unwrap(),
        at_limit
    );
    over_limit.answers[0].name = parse_name("a");
    assert!(over_limit.encode(&mut Vec::new()).is_err());
}

#[test]
fn resolv_conf_and_hosts_values_are_clamped_to_their_limits() {
    for excess in [-1, 0, 1] {
        let (input_count, expected_count) = (
            |limit: i32| limit + excess,
            |limit: i32| limit + excess.min(0),
        );
        let repeat_lines =
            |limit, line: fn(i32) -> String| (0..input_count(limit)).map(line).collect::<String>();
        let conf = ResolvConf::parse(&format!(
            "{}search {}\noptions ndots:{} timeout:{} attempts:{}",
            repeat_lines(3, |n| format!("nameserver 10.0.0.{n}\n")),
            repeat_lines(256, |n| format!("d{n} ")),
            input_count(15),
            input_count(30),
            input_count(5),
        ));
        let hosts = Hosts::parse(&repeat_lines(1024, |n| {
            format!("{} a\n", Ipv4Addr::from(n as u32))
        }));
        let actual = [
            conf.servers.len(),
            conf.search.len(),
            conf.ndots as usize,
            conf.timeout.as_secs() as usize,
            conf.attempts as usize,
            hosts.get(&parse_name("a")).len(),
        ];
        assert_eq!(
            actual,
            [3, 256, 15, 30, 5, 1024].map(|limit| expected_count(limit) as usize)
        );
    }
}

#[cfg(feature = "runtime")]
mod timing {
    use std::time::Duration;

    use wf_dns::{Answer, Resolver, ResolverSettings, Source, Type};
    use wf_poller::{JoinHandle, Result};
    use wf_testkit::{MockServer, TestRuntime, poll_once, run_until_idle, wait};

    use crate::fixture::{
        MockNameServer, MockUdpSocket, answer_with, build_settings, format_result, spawn_lookup,
    };

    /// Returns the result of `lookup`, and asserts that it is still pending 1 ms before
    /// `milliseconds`.
    #[track_caller]
    fn expect_completion_after(
        runtime: &TestRuntime,
        milliseconds: u64,
        lookup: JoinHandle<Result<Answer>>,
    ) -> String {
        let mut lookup = poll_once(lookup);
        runtime.advance_to_timeout(Duration::from_millis(milliseconds), || {
            assert!(!lookup.is_finished())
        });
        format_result(lookup.wait().unwrap())
    }

    #[test]
    fn a_lookup_ends_at_the_lookup_timeout_or_the_query_timeout() {
        for (options, seconds) in [("options attempts:1", 5), ("options timeout:30", 20)] {
            let (runtime, server) = (TestRuntime::paused(2), MockUdpSocket::new());
            let resolver = Resolver::new(ResolverSettings {
                timeout: Duration::from_secs(20),
                ..build_settings(&[server.address()], options)
            });
            let lookup = spawn_lookup(&resolver, "a", Some(Type::A));
            server.receive_message();
            let outcome = expect_completion_after(&runtime, seconds * 1000, lookup);
            assert!(outcome.contains(&format!("{seconds}s")), "{outcome}");
        }
    }

    #[test]
    fn the_second_family_is_awaited_for_ipv6_wait_or_ipv4_wait() {
        for (kind, address, milliseconds) in [(Type::A, "10.0.0.1", 50), (Type::AAAA, "::1", 2000)]
        {
            let (runtime, server) = (TestRuntime::paused(2), MockUdpSocket::new());
            let resolver = Resolver::new(build_settings(&[server.address()], ""));
            let lookup = spawn_lookup(&resolver, "a", None);
            let queries = [server.receive_message(), server.receive_message()];
            let first = queries
                .iter()
                .find(|(query, _)| query.questions[0].kind == kind);
            server.send_answer(first.unwrap(), address);
            assert_eq!(
                expect_completion_after(&runtime, milliseconds, lookup),
                address
            );
        }
    }

    #[test]
    fn one_query_more_than_max_connections_waits_for_a_socket() {
        let (runtime, server) = (TestRuntime::paused(2), MockUdpSocket::new());
        let resolver = Resolver::new(ResolverSettings {
            max_connections: 2,
            ..build_settings(&[server.address()], "")
        });
        let _lookups = ["a", "b", "c"].map(|host| spawn_lookup(&resolver, host, Some(Type::A)));
        let queries = [server.receive_message(), server.receive_message()];
        run_until_idle(&runtime);
        server.0.set_nonblocking(true).unwrap();
        assert!(server.0.peek_from(&mut [0]).is_err());
        server.0.set_nonblocking(false).unwrap();
        server.send_answer(&queries[0], "10.0.0.1");
        server.receive_message();
    }

    #[test]
    fn the_files_are_rechecked_after_reload_interval() {
        let (runtime, hosts) = (
            TestRuntime::paused(2),
            tempfile::NamedTempFile::new().unwrap(),
        );
        let server = MockNameServer::new(|question| answer_with("10.0.0.1", question));
        let resolver = Resolver::new(ResolverSettings {
            hosts: Source::File(hosts.path().into()),
            ..build_settings(&[server.address], "")
        });
        for (milliseconds, host, address) in [
            (0, "a", "10.0.0.1"),
            (1999, "b", "10.0.0.1"),
            (1, "c", "10.0.0.2"),
        ] {
            runtime.advance_and_run(Duration::from_millis(milliseconds));
            assert_eq!(format_result(wait(resolver.lookup(host, Type::A))), address);
            std::fs::write(&hosts, "10.0.0.2 b c").unwrap();
        }
    }

    #[test]
    fn an_unresponsive_server_is_queried_last_for_30_seconds() {
        let (runtime, servers) = (
            TestRuntime::paused(2),
            [MockUdpSocket::new(), MockUdpSocket::new()],
        );
        let resolver = Resolver::new(build_settings(
            &servers.each_ref().map(MockUdpSocket::address),
            "",
        ));
        let _unanswered = spawn_lookup(&resolver, "a", Some(Type::A));
        servers[0].receive_message();
        runtime.advance_and_run(Duration::from_millis(5000));
        servers[1].send_answer(&servers[1].receive_message(), "10.0.0.1");
        for (milliseconds, host, server) in [(29_999, "b", &servers[1]), (1, "c", &servers[0])] {
            runtime.advance_and_run(Duration::from_millis(milliseconds));
            let lookup = spawn_lookup(&resolver, host, Some(Type::A));
            server.send_answer(&server.receive_message(), "10.0.0.1");
            assert_eq!(format_result(wait(lookup).unwrap()), "10.0.0.1");
        }
    }

    #[test]
    fn a_static_answer_is_cached_for_5_seconds() {
        for (milliseconds, remaining_ttl) in [(4999, 1), (5000, 5000)] {
            let (runtime, resolver) = (
                TestRuntime::paused(2),
                Resolver::new(build_settings(&[], "")),
            );
            let ttl = || wait(resolver.lookup_ip("localhost")).unwrap().ttl();
            ttl();
            runtime.advance_and_run(Duration::from_millis(milliseconds));
            assert_eq!(ttl(), Duration::from_millis(remaining_ttl));
        }
    }

    #[test]
    fn sixty_four_queries_share_a_stream() {
        let (runtime, client) = (TestRuntime::paused(2), wf_dns::Client::new());
        let unresponsive = MockServer::bind();
        let server = wf_dns::NameServer::from(unresponsive.address()).without_udp();
        let mut streams = Vec::new();
        for (excess, count) in [(64, 1), (1, 2)] {
            for (client, server) in vec![(client.clone(), server.clone()); excess] {
                let query = wf_dns::Message::query(crate::parse_name("a"), Type::A);
                let call = async move { client.call(&server, query).await };
                runtime.pollers()[0].spawn(call).detach_daemon();
            }
            run_until_idle(&runtime);
            streams.extend(std::iter::from_fn(|| unresponsive.try_accept()));
            assert_eq!(streams.len(), count);
        }
    }
}
