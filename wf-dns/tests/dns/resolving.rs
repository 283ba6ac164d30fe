//! The resolver: search domains, configuration files, address families and server failures.

use std::assert_matches;
use std::fs;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use wf_comm::names::NameService;
use wf_dns::{Data, Hosts, LookupError, Rcode, Record, Resolver, ResolverSettings, Source, Type};
use wf_poller::{ErrorKind, Runtime};
use wf_testkit::{TestRuntime, wait, wait_until};

use crate::fixture::{
    MockNameServer, MockUdpSocket, advance_until_complete, answer_with, build_settings,
    format_result, spawn_lookup,
};
use crate::{build_answer, build_negative_response, parse_ip, parse_name};

const CLUSTER: &str =
    "search shop.svc.cluster.local svc.cluster.local cluster.local\noptions ndots:5";

#[test]
fn kubernetes_short_names_resolve() {
    let _runtime = TestRuntime::paused(2);
    let server = MockNameServer::new(|question| match format!("{:#}", question.name).as_str() {
        "cart.shop.svc.cluster.local" => answer_with("10.0.0.1", question),
        "db.data.svc.cluster.local" => answer_with("fd00::2", question),
        "example.org" => answer_with("10.0.0.3", question),
        "example.org.svc.cluster.local" => build_negative_response(Rcode::SERVFAIL, 0),
        _ => build_negative_response(Rcode::NXDOMAIN, 30),
    });
    let resolver = server.create_resolver(CLUSTER);
    let cart = wait(resolver.lookup_ip("cart")).unwrap();
    assert_eq!(*cart.name(), parse_name("cart.shop.svc.cluster.local"));
    assert_eq!(
        format_result(wait(resolver.lookup_ip("db.data"))),
        "fd00::2"
    );
    assert_eq!(
        format_result(wait(resolver.lookup_ip("example.org"))),
        "10.0.0.3"
    );
    let error = wait(resolver.lookup_ip("cart.")).unwrap_err();
    assert_matches!(error.find(), Some(LookupError::NoName { name }) if name == "cart.");
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    let mx_error = format_result(wait(resolver.lookup("cart", Type::MX)));
    assert_eq!(mx_error, "the name cart has no MX record");
}

#[test]
fn hosts_entries_localhost_and_ip_literals_send_no_query() {
    let _runtime = TestRuntime::paused(2);
    let server = MockNameServer::new(|question| answer_with("10.9.9.9", question));
    let resolver = Resolver::new(ResolverSettings {
        hosts: Source::Fixed(Hosts::parse(
            "10.0.0.1 four\n::2 both\n10.0.0.2 both localhost",
        )),
        ..build_settings(&[server.address], CLUSTER)
    });
    for (host, expected) in [
        ("Four", "10.0.0.1"),
        ("both.", "10.0.0.2 ::2"),
        ("localhost", "127.0.0.1 ::1"),
        ("app.LOCALHOST.", "127.0.0.1 ::1"),
        ("10.1.2.3", "10.1.2.3"),
        ("::5", "::5"),
    ] {
        assert_eq!(format_result(wait(resolver.lookup_ip(host))), expected);
    }
    assert_eq!(
        format_result(wait(resolver.lookup("both", Type::AAAA))),
        "::2"
    );
    assert!(wait(resolver.lookup("localhost", Type::MX)).is_err());
    let error = wait(resolver.lookup_ip("a..b")).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    let addresses = wait(resolver.resolve("four", 80)).unwrap();
    assert_eq!(addresses, ["10.0.0.1:80".parse().unwrap()]);
    let zoned = wait(resolver.resolve("fe80::1%7", 80)).unwrap();
    assert_eq!(zoned, ["[fe80::1%7]:80".parse().unwrap()]);
    assert_eq!(server.received_queries(), [""; 0]);
}

#[test]
fn created_modified_and_deleted_files_are_reloaded() {
    let (runtime, directory) = (TestRuntime::paused(2), tempfile::tempdir().unwrap());
    let (conf, hosts) = (
        directory.path().join("resolv.conf"),
        directory.path().join("hosts"),
    );
    let resolver = Resolver::new(ResolverSettings::with_files(&conf, &hosts));
    // With no server configured, no query is sent: there is no public fallback server.
    let error = wait(resolver.lookup_ip("db")).unwrap_err();
    assert_matches!(error.find(), Some(LookupError::NoServer { .. }));

    let [first, second] = ["10.0.0.1", "10.0.0.2"]
        .map(|ip| MockNameServer::new(move |question| answer_with(ip, question)));
    fs::write(&conf, format!("nameserver {}", first.address)).unwrap();
    runtime.advance(Duration::from_secs(2));
    assert_eq!(format_result(wait(resolver.lookup_ip("db"))), "10.0.0.1");

    // A reload also evicts cached answers whose TTL has not expired.
    let expect_after_reload = |expected| {
        runtime.advance(Duration::from_secs(2));
        wait_until("the change takes effect", || {
            format_result(wait(resolver.lookup_ip("db"))) == expected
        });
    };
    fs::write(&conf, format!("# moved\nnameserver {}", second.address)).unwrap();
    expect_after_reload("10.0.0.2");
    fs::write(&hosts, b"# caf\xE9\n10.0.0.3 db").unwrap();
    expect_after_reload("10.0.0.3");
    fs::remove_file(&hosts).unwrap();
    expect_after_reload("10.0.0.2");
}

#[test]
fn the_default_server_is_used_if_none_is_configured() {
    let _runtime = TestRuntime::paused(2);
    let server = MockNameServer::new(|question| answer_with("10.0.0.1", question));
    let default_server = Some(server.address.into());
    let resolver = Resolver::new(ResolverSettings {
        default_server,
        ..build_settings(&[], "options no-aaaa")
    });
    assert_eq!(format_result(wait(resolver.lookup_ip("db"))), "10.0.0.1");
    assert_eq!(server.received_queries(), ["db A"]);
    assert_eq!(
        ResolverSettings::default()
            .default_server
            .unwrap()
            .to_string(),
        "127.0.0.1:53"
    );
}

#[test]
fn a_late_second_family_does_not_block_callers_and_is_cached() {
    let (runtime, server) = (TestRuntime::paused(2), MockUdpSocket::new());
    let resolver = Resolver::new(ResolverSettings {
        timeout: Duration::MAX,
        ipv4_wait: Duration::from_millis(50),
        ..without_query_timeout(build_settings(&[server.address()], ""))
    });
    for (host, first_index, first) in [("a", 0, "10.0.0.1"), ("b", 1, "::1")] {
        let lookup = spawn_lookup(&resolver, host, None);
        let mut queries = [server.receive_message(), server.receive_message()];
        queries.sort_by_key(|(query, _)| query.questions[0].kind);
        let addresses = ["10.0.0.1", "::1"];
        server.send_answer(&queries[first_index], addresses[first_index]);
        assert_eq!(
            format_result(advance_until_complete(
                &runtime,
                Duration::from_millis(1),
                lookup
            )),
            first
        );
        server.send_answer(&queries[1 - first_index], addresses[1 - first_index]);
        wait_until("both are cached", || {
            format_result(wait(resolver.lookup_ip(host))) == "10.0.0.1 ::1"
        });
    }
}

#[test]
fn a_partial_answer_expires_while_the_other_family_is_pending() {
    let (runtime, address) = (TestRuntime::paused(2), Arc::new(Mutex::new("10.0.0.1")));
    let current = address.clone();
    let server = MockNameServer::new(move |question| {
        (question.kind == Type::A).then(|| answer_with(&current.lock().unwrap(), question))
    });
    let resolver = Resolver::new(ResolverSettings {
        timeout: Duration::MAX,
        ..without_query_timeout(build_settings(&[server.address], ""))
    });
    let lookup = || {
        format_result(advance_until_complete(
            &runtime,
            Duration::from_millis(10),
            spawn_lookup(&resolver, "a", None),
        ))
    };
    assert_eq!(lookup(), "10.0.0.1");
    *address.lock().unwrap() = "10.0.0.2";
    runtime.advance(Duration::from_secs(60));
    assert_eq!(lookup(), "10.0.0.2");
}

/// Sets a query timeout that no test reaches.
fn without_query_timeout(mut settings: ResolverSettings) -> ResolverSettings {
    if let Source::Fixed(conf) = &mut settings.resolv_conf {
        conf.timeout = Duration::from_secs(1 << 20);
    }
    settings
}

#[test]
fn a_server_that_ignores_aaaa_queries_does_not_end_the_search() {
    let runtime = TestRuntime::paused(2);
    let server = MockNameServer::new(|question| {
        (question.kind == Type::A).then(|| {
            if question.name == parse_name("db.y") {
                answer_with("10.0.0.1", question)
            } else {
                build_negative_response(Rcode::NXDOMAIN, 30)
            }
        })
    });
    let settings = without_query_timeout(build_settings(&[server.address], "search x y"));
    let resolver = Resolver::new(ResolverSettings {
        timeout: Duration::MAX,
        ..settings
    });
    let answer = advance_until_complete(
        &runtime,
        Duration::from_millis(50),
        spawn_lookup(&resolver, "db", None),
    )
    .unwrap();
    // A partial answer has a short TTL.
    assert_eq!(answer.ttl(), Duration::from_secs(5));
    assert_eq!(format_result(Ok(answer)), "10.0.0.1");
}

#[test]
fn an_unresponsive_server_is_skipped_and_then_queried_last() {
    let (runtime, unresponsive) = (TestRuntime::paused(2), MockUdpSocket::new());
    let failing = MockNameServer::new(|_| Rcode::SERVFAIL);
    let healthy = MockNameServer::new(|question| answer_with("10.0.0.1", question));
    let servers = [unresponsive.address(), failing.address, healthy.address];
    let resolver = Resolver::new(build_settings(&servers, "options timeout:3"));
    let lookup = spawn_lookup(&resolver, "a", Some(Type::A));
    unresponsive.receive_message();
    runtime.advance(Duration::from_secs(3));
    assert_eq!(format_result(wait(lookup).unwrap()), "10.0.0.1");
    // The clock is paused, so this lookup would hang if it started at the unresponsive server.
    assert_eq!(
        format_result(wait(resolver.lookup("b", Type::A))),
        "10.0.0.1"
    );
    assert_eq!(failing.received_queries(), ["a A", "b A"]);

    runtime.advance(Duration::from_secs(30));
    let lookup = spawn_lookup(&resolver, "c", Some(Type::A));
    unresponsive.send_answer(&unresponsive.receive_message(), "10.0.0.2");
    assert_eq!(format_result(wait(lookup).unwrap()), "10.0.0.2");
}

#[test]
fn a_closed_port_fails_over_immediately() {
    let (_runtime, closed) = (TestRuntime::paused(2), MockUdpSocket::new());
    // A socket that is connected to itself keeps its port, but rejects datagrams from other
    // addresses.
    closed.0.connect(closed.address()).unwrap();
    let healthy = MockNameServer::new(|question| answer_with("10.0.0.1", question));
    let resolver = Resolver::new(build_settings(&[closed.address(), healthy.address], ""));
    assert_eq!(format_result(wait(resolver.lookup_ip("a"))), "10.0.0.1");
    let single_server = Resolver::new(build_settings(&[closed.address()], ""));
    let error = format_result(wait(single_server.lookup_ip("a")));
    assert!(
        error.contains(&closed.address().to_string()) && error.contains("refused"),
        "{error}"
    );
}

#[test]
fn a_lookup_times_out_after_all_attempts_with_an_error_that_names_the_server() {
    let (runtime, unresponsive) = (TestRuntime::paused(2), MockUdpSocket::new());
    let resolver = Resolver::new(build_settings(
        &[unresponsive.address()],
        "search x y\noptions attempts:3 timeout:2",
    ));
    let lookup = spawn_lookup(&resolver, "a", Some(Type::A));
    for _ in 0..3 {
        assert_eq!(
            unresponsive.receive_message().0.questions[0].name,
            parse_name("a.x")
        );
        runtime.advance(Duration::from_secs(2));
    }
    let error = wait(lookup).unwrap().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TimedOut);
    let expected = format!("{}: timed out after 2s (`timeout`)", unresponsive.address());
    assert!(error.to_string().contains(&expected), "{error}");
}

#[test]
fn rotate_distributes_lookups_over_the_servers() {
    let _runtime = TestRuntime::paused(2);
    let servers =
        [(); 2].map(|()| MockNameServer::new(|question| answer_with("10.0.0.1", question)));
    let resolver = Resolver::new(build_settings(
        &[servers[0].address, servers[1].address],
        "options rotate",
    ));
    for host in ["a", "b", "c", "d"] {
        wait(resolver.lookup_ip(host)).unwrap();
    }
    assert_eq!(
        servers.map(|server| server.received_queries().len()),
        [4, 4]
    );
}

#[test]
fn a_runtime_uses_a_custom_resolver_and_is_freed_on_drop() {
    struct DropTracker(#[expect(dead_code, reason = "only its drop matters")] Arc<()>);
    impl wf_poller::raw::Extension for DropTracker {}

    let _runtime = TestRuntime::paused(2);
    let server = MockNameServer::new(|question| answer_with("10.0.0.1", question));
    let reference = Arc::new(());
    let builder = Runtime::builder()
        .pollers(1)
        .with(server.create_resolver(""));
    let runtime = builder
        .with(DropTracker(reference.clone()))
        .build()
        .unwrap();
    runtime.pause();
    let lookup = runtime.spawn(async { Resolver::current().lookup_ip("db").await });
    assert_eq!(format_result(wait(lookup).unwrap()), "10.0.0.1");
    drop(runtime);
    wait_until("the runtime is freed", || {
        Arc::strong_count(&reference) == 1
    });
}

#[test]
fn names_resolve_in_any_case_with_underscores_and_through_long_chains() {
    let _runtime = TestRuntime::paused(2);
    let server = MockNameServer::new(|question| {
        let build_chain_name = |index: usize| match index {
            0 => question.name.clone(),
            _ => parse_name(&format!("Hop.{0}.{0}.{index}.test", "x".repeat(60))),
        };
        let build_alias = |index| {
            Record::new(
                build_chain_name(index),
                60,
                Data::Cname(build_chain_name(index + 1)),
            )
        };
        let last = Record::new(build_chain_name(16), 60, parse_ip("10.0.0.1"));
        build_answer((0..16).map(build_alias).chain([last]))
    });
    let resolver = server.create_resolver("");
    for host in ["my_app_1", "DB.Test", "db.test.", "-a-.1", "_x._y.test"] {
        assert_eq!(
            format_result(wait(resolver.lookup_ip(host))),
            "10.0.0.1",
            "{host}"
        );
    }
    assert!(server.received_queries().contains(&"my_app_1 A tcp".into()));
}
