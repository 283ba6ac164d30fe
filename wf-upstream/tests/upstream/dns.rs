//! Discovery from a name server on loopback.

use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use wf_comm::Running;
use wf_dns::{
    Data, Message, Rcode, Record, Request, Resolver, ResolverSettings, Server, Srv, Type,
};
use wf_poller::Runtime;
use wf_testkit::{TestRuntime, wait, wait_until};
use wf_upstream::{Discover, Dns, Member};

use crate::fixture::*;

/// A name server that serves its records, or returns SERVFAIL while it has none.
struct MockZone {
    records: Arc<Mutex<Vec<Record>>>,
    server: Running,
}

impl MockZone {
    fn start(records: Vec<Record>) -> Self {
        let records = Arc::new(Mutex::new(records));
        let shared = records.clone();
        let server = Server::new(async move |request: Request| {
            let (records, question) = (shared.lock().unwrap(), request.question());
            let is_match =
                |record: &&Record| record.name == question.name && record.kind() == question.kind;
            let answers = records.iter().filter(is_match).cloned().collect();
            (!records.is_empty())
                .then(|| Message {
                    answers,
                    ..Message::default()
                })
                .ok_or(Rcode::SERVFAIL)
        });
        Self {
            records,
            server: server.start("127.0.0.1:0").unwrap(),
        }
    }

    fn create_resolver(&self) -> Resolver {
        Resolver::new(ResolverSettings::with_servers([self
            .server
            .address()
            .ip()
            .unwrap()
            .into()]))
    }
}

fn build_address_record(name: &str, ip: &str) -> Record {
    Record::new(name.parse().unwrap(), 0, ip.parse::<IpAddr>().unwrap())
}

fn build_srv_record(priority: u16, weight: u16, port: u16, target: &str) -> Record {
    let srv = Srv {
        priority,
        weight,
        port,
        target: target.parse().unwrap(),
    };
    Record::new("_web._tcp.test".parse().unwrap(), 0, Data::Srv(srv))
}

#[test]
fn the_list_tracks_address_records_and_is_retained_during_an_outage() {
    let runtime = start_runtime();
    let zone = MockZone::start(vec![
        build_address_record("web.test", "127.0.0.3"),
        build_address_record("web.test", "127.0.0.2"),
    ]);
    let upstream = build_pool("")
        .discover(Dns::addresses("web.test", 81).resolver(zone.create_resolver()))
        .register()
        .unwrap();
    route_call().unwrap();
    assert_eq!(get_addresses(&upstream), ["127.0.0.2:81", "127.0.0.3:81"]);
    let advance_clock = || runtime.advance(Duration::from_millis(20));

    zone.records.lock().unwrap().clear();
    wait_until("discovery fails", || {
        advance_clock();
        upstream.discovery_error().is_some()
    });
    assert_eq!(get_addresses(&upstream).len(), 2);

    zone.records
        .lock()
        .unwrap()
        .push(build_address_record("web.test", "::1"));
    wait_until("the list changes", || {
        advance_clock();
        get_addresses(&upstream) == ["[::1]:81"]
    });
}

#[test]
fn srv_records_determine_ports_weights_and_backups() {
    let _runtime = start_runtime();
    let zone = MockZone::start(vec![
        build_srv_record(1, 10, 80, "nonexistent.test"),
        build_srv_record(20, 10, 83, "b.test"),
        build_srv_record(10, 30, 81, "a.test"),
        build_srv_record(10, 10, 82, "b.test"),
        build_address_record("a.test", "127.0.0.2"),
        build_address_record("b.test", "127.0.0.3"),
    ]);
    let upstream = build_pool("")
        .discover(Dns::srv("_web._tcp.test").resolver(zone.create_resolver()))
        .register()
        .unwrap();
    route_call().unwrap();
    let members: Vec<_> = upstream
        .members()
        .into_iter()
        .map(|status| status.member)
        .collect();
    let [a, b, c] = ["127.0.0.2:81", "127.0.0.3:82", "127.0.0.3:83"].map(Member::new);
    assert_eq!(members, [a.weight(3), b, c.backup()]);
}

#[test]
fn unregistered_hosts_use_the_runtimes_resolver() {
    let _runtime = start_runtime();
    let zone = MockZone::start(vec![build_address_record("web.test", "127.0.0.2")]);
    let _resolver_runtime =
        TestRuntime::from_builder(Runtime::builder().pollers(1).with(zone.create_resolver()));
    let addresses = wait(wf_upstream::names().resolve("WEB.test", 80)).unwrap();
    assert_eq!(addresses, ["127.0.0.2:80".parse().unwrap()]);
}

#[test]
fn a_family_whose_query_fails_keeps_its_members() {
    let runtime = start_runtime();
    let host = Arc::new(Mutex::new("::1"));
    let v6 = host.clone();
    let server = Server::new(async move |request: Request| {
        match (request.question().kind, *v6.lock().unwrap()) {
            (Type::A, "::1") => Ok(vec![build_address_record("web.test", "127.0.0.2")]),
            (Type::A, "::2") => Err(Rcode::SERVFAIL),
            (Type::A, _) => Ok(Vec::new()),
            (_, ip) => Ok(vec![build_address_record("web.test", ip)]),
        }
    });
    let zone = MockZone {
        records: Arc::default(),
        server: server.start("127.0.0.1:0").unwrap(),
    };
    let source = Dns::addresses("web.test", 81).resolver(zone.create_resolver());
    let upstream = build_pool("").discover(source).register().unwrap();
    for (ip, expected) in [
        ("::1", "127.0.0.2:81 [::1]:81"),
        ("::2", "127.0.0.2:81 [::2]:81"),
        ("::3", "[::3]:81"),
    ] {
        *host.lock().unwrap() = ip;
        wait_until(expected, || {
            runtime.advance(Duration::from_millis(20));
            get_addresses(&upstream).join(" ") == expected
        });
    }
}

#[test]
fn a_list_is_refreshed_after_its_ttl_clamped_to_1_to_30_seconds() {
    for (ttl, milliseconds) in [(0, 1000), (2, 2000), (29, 29_000), (31, 30_000)] {
        let runtime = start_paused_runtime();
        let record = Record {
            ttl,
            ..build_address_record("web.test", "127.0.0.2")
        };
        let zone = MockZone::start(vec![record]);
        let mut dns = Dns::addresses("web.test", 81).resolver(zone.create_resolver());
        wait(dns.next()).unwrap();
        let next =
            wf_poller::spawn(async move { dns.next().await.map(|_| wf_poller::Instant::now()) });
        let expected_time = runtime.now() + Duration::from_millis(milliseconds);
        runtime.advance_and_run(Duration::from_millis(milliseconds - 1));
        runtime.advance_and_run(Duration::from_millis(1));
        assert_eq!(wait(next).unwrap().unwrap(), expected_time);
    }
}

#[test]
fn at_most_64_srv_targets_are_resolved_concurrently() {
    let (runtime, (sender, queried_hosts)) = (start_paused_runtime(), std::sync::mpsc::channel());
    let server = Server::new(async move |request: Request| {
        if request.question().kind != Type::SRV {
            sender.send(request.question().name.to_string()).unwrap();
            std::future::pending::<()>().await;
        }
        Vec::from_iter((0..65).map(|number| build_srv_record(0, 1, 1, &format!("h{number}.test"))))
    });
    let server = server.start("127.0.0.1:0").unwrap();
    // The A and AAAA queries of 64 hosts would reach the default `max_connections`.
    let resolver = Resolver::new(ResolverSettings {
        max_connections: 130,
        ..ResolverSettings::with_servers([server.address().ip().unwrap().into()])
    });
    let mut dns = Dns::srv("_web._tcp.test").resolver(resolver);
    let _discovery = wf_poller::spawn(async move { dns.next().await }).abort_on_drop();
    let mut hosts = std::collections::HashSet::new();
    wait_until("the first batch is queried", || {
        hosts.extend(queried_hosts.try_iter());
        hosts.len() >= 64
    });
    runtime.advance_and_run(Duration::from_millis(0));
    hosts.extend(queried_hosts.try_iter());
    assert_eq!(hosts.len(), 64);
}

/// Starts a server for `records` that returns SERVFAIL for the names in the returned list.
fn start_failing_zone(records: Vec<Record>) -> (MockZone, Arc<Mutex<Vec<&'static str>>>) {
    let failing_names = Arc::new(Mutex::new(vec!["failing.test."]));
    let shared = failing_names.clone();
    let server = Server::new(async move |request: Request| {
        let question = request.question();
        if shared
            .lock()
            .unwrap()
            .contains(&&*question.name.to_string())
        {
            return Err(Rcode::SERVFAIL);
        }
        let is_match = |record: &&Record| record.name == question.name;
        Ok(Vec::from_iter(records.iter().filter(is_match).cloned()))
    });
    let zone = MockZone {
        records: Arc::default(),
        server: server.start("127.0.0.1:0").unwrap(),
    };
    (zone, failing_names)
}

fn register_srv_upstream(zone: &MockZone) -> wf_upstream::Upstream {
    let source = Dns::srv("_web._tcp.test").resolver(zone.create_resolver());
    build_pool("").discover(source).register().unwrap()
}

#[test]
fn an_unresolvable_srv_target_is_skipped_and_fails_shard_keys_only_if_it_is_a_primary() {
    for (priority, routes_shard_keys) in [(20, true), (10, false)] {
        let _runtime = start_runtime();
        let (zone, _) = start_failing_zone(vec![
            build_srv_record(10, 1, 80, "a.test"),
            build_srv_record(priority, 1, 80, "failing.test"),
            build_address_record("a.test", "127.0.0.2"),
        ]);
        let upstream = register_srv_upstream(&zone);
        assert_eq!(route_hosts(3), "127.0.0.2".repeat(3));
        assert_eq!(get_addresses(&upstream), ["127.0.0.2:80"]);
        let route = route_to(POOL, wf_comm::names::RoutingKey::Shard(b"key"), &[]);
        assert_eq!(route.is_ok(), routes_shard_keys);
    }
}

#[test]
fn an_srv_target_keeps_its_addresses_while_its_lookup_fails() {
    let runtime = start_runtime();
    let (zone, failing_names) = start_failing_zone(vec![
        build_srv_record(10, 1, 80, "a.test"),
        build_srv_record(10, 1, 80, "b.test"),
        build_address_record("a.test", "127.0.0.2"),
        build_address_record("b.test", "127.0.0.3"),
    ]);
    let mut source = Dns::srv("_web._tcp.test").resolver(zone.create_resolver());
    let expected = wait(source.next()).unwrap();
    failing_names.lock().unwrap().push("b.test.");
    for _ in 0..2 {
        runtime.advance(Duration::from_secs(2));
        assert_eq!(wait(source.next()).unwrap(), expected);
    }
}

#[test]
fn srv_weights_apply_per_target_regardless_of_its_address_count() {
    let _runtime = start_runtime();
    let zone = MockZone::start(vec![
        build_srv_record(10, 95, 80, "a.test"),
        build_srv_record(10, 5, 80, "b.test"),
        build_address_record("a.test", "127.0.0.2"),
        build_address_record("b.test", "127.0.0.3"),
        build_address_record("b.test", "::1"),
    ]);
    register_srv_upstream(&zone);
    route_call().unwrap();
    assert_eq!(route_hosts(200).matches("127.0.0.2").count(), 190);
}

#[test]
fn only_the_lowest_available_srv_priority_receives_calls() {
    let _runtime = start_runtime();
    let zone = MockZone::start(vec![
        build_srv_record(30, 1, 80, "a.test"),
        build_srv_record(20, 1, 80, "b.test"),
        build_srv_record(10, 1, 80, "c.test"),
        build_address_record("a.test", "127.0.0.2"),
        build_address_record("b.test", "127.0.0.3"),
        build_address_record("c.test", "127.0.0.4"),
    ]);
    register_srv_upstream(&zone);
    for expected in ["127.0.0.4", "127.0.0.3", "127.0.0.2"] {
        assert_eq!(route_hosts(40), expected.repeat(40));
        fail_calls(expected, 5);
    }
}
