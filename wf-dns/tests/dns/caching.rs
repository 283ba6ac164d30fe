//! The cache, and the coalescing of concurrent lookups.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use wf_dns::{Data, Rcode, Record, Resolver, ResolverSettings, Type};
use wf_poller::{ErrorKind, Instant, deadline};
use wf_testkit::{TestRuntime, poll_once, wait, wait_until};

use crate::fixture::{
    MockNameServer, MockUdpSocket, answer_with, build_settings, format_result, spawn_lookup,
};
use crate::{build_answer, build_negative_response, build_record, parse_ip, parse_name};

#[test]
fn an_answer_is_cached_for_its_minimum_ttl_which_decreases_with_age() {
    let runtime = TestRuntime::paused(2);
    let server = MockNameServer::new(|_| {
        build_answer([
            build_record("a", 100, Data::Cname(parse_name("b"))),
            build_record("b", 40, parse_ip("10.0.0.1")),
        ])
    });
    let resolver = server.create_resolver("");
    let lookup_ttls = |host| {
        let answer = wait(resolver.lookup(host, Type::A)).unwrap();
        let record_ttls: Vec<_> = answer.records().map(|record| record.ttl).collect();
        (
            answer.ttl().as_secs(),
            record_ttls,
            server.received_queries().len(),
        )
    };
    assert_eq!(lookup_ttls("a"), (40, vec![100, 40], 1));
    runtime.advance(Duration::from_secs(25));
    assert_eq!(lookup_ttls("A"), (15, vec![75, 15], 1));
    runtime.advance(Duration::from_secs(15));
    assert_eq!(lookup_ttls("a"), (40, vec![100, 40], 2));
    resolver.clear_cache();
    assert_eq!(lookup_ttls("a"), (40, vec![100, 40], 3));
    // Both families' responses contain the CNAME record, but the answer lists it once.
    assert_eq!(wait(resolver.lookup_ip("a")).unwrap().records().count(), 2);
}

#[test]
fn a_zero_ttl_is_not_cached_and_ttls_are_clamped() {
    let _runtime = TestRuntime::paused(2);
    let server = MockNameServer::new(|question| {
        let ttl = format!("{:#}", question.name).parse().unwrap();
        vec![Record::new(
            question.name.clone(),
            ttl,
            parse_ip("10.0.0.1"),
        )]
    });
    let ttl = |resolver: &Resolver, host| {
        wait(resolver.lookup(host, Type::A))
            .unwrap()
            .ttl()
            .as_secs()
    };
    let resolver = server.create_resolver("");
    assert_eq!(
        ["0", "0", "999999"].map(|host| ttl(&resolver, host)),
        [0, 0, 3600]
    );
    assert_eq!(server.received_queries().len(), 3);
    let min_ttl = Duration::from_secs(7);
    assert_eq!(
        ttl(
            &Resolver::new(ResolverSettings {
                min_ttl,
                ..build_settings(&[server.address], "")
            }),
            "0"
        ),
        7
    );
}

#[test]
fn negative_answers_are_cached_for_the_soa_ttl_and_failures_for_a_second() {
    let runtime = TestRuntime::paused(2);
    for (rcode, soa_ttl, cache_seconds) in [
        (Rcode::NXDOMAIN, 10, 10),
        (Rcode::NOERROR, 900, 30),
        (Rcode::SERVFAIL, 900, 1),
    ] {
        let server = MockNameServer::new(move |_| build_negative_response(rcode, soa_ttl));
        let resolver = server.create_resolver("options attempts:1");
        for (seconds, query_count) in [(0, 1), (cache_seconds - 1, 1), (1, 2)] {
            runtime.advance(Duration::from_secs(seconds));
            wait(resolver.lookup("a", Type::A)).unwrap_err();
            assert_eq!(server.received_queries().len(), query_count, "{rcode}");
        }
    }
}

#[test]
fn an_answer_in_use_is_refreshed_in_the_background() {
    let (runtime, server) = (TestRuntime::paused(2), MockUdpSocket::new());
    let resolver = Resolver::new(build_settings(&[server.address()], "options attempts:1"));
    let lookup_now = || format_result(wait(resolver.lookup("a", Type::A)));
    let lookup = spawn_lookup(&resolver, "a", Some(Type::A));
    server.send_answer(&server.receive_message(), "10.0.0.1");
    wait(lookup).unwrap().unwrap();

    runtime.advance(Duration::from_secs(45));
    assert_eq!(lookup_now(), "10.0.0.1");
    let refresh = server.receive_message();
    assert_eq!(lookup_now(), "10.0.0.1");
    server.send_answer(&refresh, "10.0.0.2");
    wait_until("the new answer is cached", || lookup_now() == "10.0.0.2");
}

#[test]
fn a_failed_refresh_retains_the_answer_until_it_expires() {
    let (runtime, queries) = (TestRuntime::paused(2), Arc::new(AtomicUsize::new(0)));
    let count = queries.clone();
    let server = MockNameServer::new(
        move |question| match count.fetch_add(1, Ordering::Relaxed) {
            0 => Ok(build_answer([Record::new(
                question.name.clone(),
                3600,
                parse_ip("10.0.0.1"),
            )])),
            _ => Err(Rcode::SERVFAIL),
        },
    );
    let resolver = server.create_resolver("options attempts:1");
    let lookup_now = || format_result(wait(resolver.lookup("a", Type::A)));
    assert_eq!(lookup_now(), "10.0.0.1");
    runtime.advance(Duration::from_secs(2700));
    // The start of the second refresh proves that the first has finished.
    wait_until("two refreshes have failed", || {
        runtime.advance(Duration::from_millis(50));
        assert_eq!(lookup_now(), "10.0.0.1");
        queries.load(Ordering::Relaxed) > 2
    });
    runtime.advance(Duration::from_secs(900));
    assert!(wait(resolver.lookup("a", Type::A)).is_err());
}

#[test]
fn callers_share_one_query_that_outlives_cancelled_callers() {
    let (runtime, server) = (TestRuntime::paused(2), MockUdpSocket::new());
    let resolver = Resolver::new(build_settings(&[server.address()], ""));
    let expiry = Some(Instant::now() + Duration::from_secs(1));
    let short_deadline_lookup =
        deadline::scope(expiry, || spawn_lookup(&resolver, "a", Some(Type::A)));
    let query = server.receive_message();
    runtime.advance(Duration::from_secs(1));
    let error = wait(short_deadline_lookup).unwrap().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TimedOut);

    let mut waiters = ["a", "A", "a"].map(|host| poll_once(resolver.lookup(host, Type::A)));
    assert!(waiters.iter_mut().all(|waiter| !waiter.is_finished()));
    let [dropped, second, third] = waiters;
    drop(dropped);
    // The server answers only the first query.
    server.send_answer(&query, "10.0.0.1");
    assert_eq!(
        [format_result(second.wait()), format_result(third.wait())],
        ["10.0.0.1"; 2]
    );
}

#[test]
fn lookups_are_limited_by_timeout_and_max_lookups() {
    let (runtime, server) = (TestRuntime::paused(2), MockUdpSocket::new());
    let resolver = Resolver::new(ResolverSettings {
        timeout: Duration::from_secs(1),
        max_lookups: 1,
        ..build_settings(&[server.address()], "")
    });
    let first = spawn_lookup(&resolver, "a", Some(Type::A));
    server.receive_message();
    let error = wait(resolver.lookup("b", Type::A)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Overloaded);
    runtime.advance(Duration::from_secs(1));
    assert!(format_result(wait(first).unwrap()).contains("timed out after 1s (`timeout`)"));
    wait_until("another lookup is admitted", || {
        wait(resolver.lookup_ip("localhost")).is_ok()
    });
}

#[test]
fn a_full_cache_evicts_the_least_recently_used_entry() {
    let runtime = TestRuntime::paused(2);
    let server = MockNameServer::new(|question| answer_with("10.0.0.1", question));
    let resolver = Resolver::new(ResolverSettings {
        cache_bytes: 32 << 10,
        ..build_settings(&[server.address], "")
    });
    let lookup = |host: &str| wait(resolver.lookup(host, Type::A)).unwrap();
    lookup("cold");
    for index in 0..600 {
        lookup("hot");
        runtime.advance(Duration::from_millis(1));
        lookup(&format!("host-{index}"));
    }
    lookup("cold");
    let count_queries = |expected_query| {
        server
            .received_queries()
            .iter()
            .filter(|query| *query == expected_query)
            .count()
    };
    assert_eq!((count_queries("hot A"), count_queries("cold A")), (1, 2));
}

#[test]
fn waiters_get_an_error_at_runtime_shutdown() {
    let (runtime, server) = (TestRuntime::paused(2), MockUdpSocket::new());
    let resolver = Resolver::new(build_settings(&[server.address()], ""));
    let first = spawn_lookup(&resolver, "a", Some(Type::A));
    server.receive_message();
    let mut waiter = poll_once(resolver.lookup("a", Type::A));
    assert!(!waiter.is_finished());
    drop((first, runtime));
    assert!(waiter.wait().is_err());
}

/// Fills the cache, and then fails the queries that match `should_fail`. Returns the answers for
/// `db` during the refreshes, and the answer after the cache is cleared.
fn run_failing_refreshes(should_fail: fn(&wf_dns::Question) -> bool) -> (String, wf_dns::Answer) {
    let (runtime, failures) = (TestRuntime::paused(2), Arc::new(AtomicUsize::new(0)));
    let count = failures.clone();
    let server = MockNameServer::new(move |question| {
        if should_fail(question) && count.load(Ordering::Relaxed) > 0 {
            count.fetch_add(1, Ordering::Relaxed);
            return Err(Rcode::SERVFAIL);
        }
        let host = if question.name == parse_name("db.x") {
            1
        } else {
            2
        };
        let address = match question.kind {
            Type::A => format!("10.0.0.{host}"),
            _ => format!("::{host}"),
        };
        let record = Record::new(question.name.clone(), 3600, parse_ip(&address));
        Ok(build_answer([record]))
    });
    let resolver = server.create_resolver("search x y\noptions attempts:1 timeout:30");
    let lookup = || wait(resolver.lookup_ip("db"));
    assert!(!lookup().unwrap().is_partial());
    failures.store(1, Ordering::Relaxed);
    runtime.advance(Duration::from_secs(2700));
    let mut observed_answers = std::collections::BTreeSet::new();
    wait_until("several refreshes have finished", || {
        runtime.advance(Duration::from_millis(50));
        observed_answers.insert(format_result(lookup()));
        failures.load(Ordering::Relaxed) > 7
    });
    resolver.clear_cache();
    (
        Vec::from_iter(observed_answers).join(", "),
        lookup().unwrap(),
    )
}

#[test]
fn a_partial_refresh_does_not_replace_a_complete_answer() {
    let (during_refresh, after_clear) = run_failing_refreshes(|question| question.kind == Type::A);
    assert_eq!(during_refresh, "10.0.0.1 ::1");
    assert!(after_clear.is_partial());
    assert_eq!(format_result(Ok(after_clear)), "::1");
}

#[test]
fn an_answer_after_servfail_for_an_earlier_domain_has_a_5_second_ttl() {
    let should_fail = |question: &wf_dns::Question| question.name == parse_name("db.x");
    let (during_refresh, after_clear) = run_failing_refreshes(should_fail);
    assert_eq!(during_refresh, "10.0.0.1 ::1");
    assert_eq!(after_clear.ttl(), Duration::from_secs(5));
    assert_eq!(format_result(Ok(after_clear)), "10.0.0.2 ::2");
}
