//! Discovery and active health checks.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use wf_comm::names::{Query, Routing, RoutingKey};
use wf_comm::{Error, Result};
use wf_testkit::{poll_once, wait, wait_until};
use wf_upstream::State::{Ejected, Healthy};
use wf_upstream::{Check, Discover, Member, Names, Policy};

use crate::fixture::*;

/// A discovery source that returns each response set by the test once.
#[derive(Clone, Default)]
struct MockSource(Arc<Mutex<Option<&'static str>>>);

impl MockSource {
    fn set_response(&self, response: &'static str) {
        *self.0.lock().unwrap() = Some(response);
    }
}

impl Discover for MockSource {
    async fn next(&mut self) -> Result<Vec<Member>> {
        loop {
            let response = self.0.lock().unwrap().take();
            match response {
                Some("fail") => return Err(Error::other("the registry is down")),
                Some("panic") => panic!("a bug in the source"),
                Some(list) => return Ok(list.split(' ').map(Member::new).collect()),
                None => wf_poller::sleep(Duration::from_millis(1)).await,
            }
        }
    }
}

#[test]
fn the_first_calls_wait_for_the_first_list() {
    let (_runtime, source) = (start_runtime(), MockSource::default());
    build_pool("").discover(source.clone()).register().unwrap();
    let routing = wf_upstream::names().route(&Query::new(POOL, RoutingKey::None, &[]));
    let Routing::Pending(route) = routing else {
        panic!("{routing:?}")
    };
    source.set_response("a");
    assert_eq!(get_host(&wait(route).unwrap()), "a");
}

#[test]
fn without_a_list_a_call_fails_with_the_discovery_error() {
    let (_runtime, source) = (start_runtime(), MockSource::default());
    source.set_response("fail");
    build_pool("").discover(source).register().unwrap();
    assert!(
        route_call()
            .unwrap_err()
            .to_string()
            .ends_with("discovery failed: the registry is down")
    );
}

#[test]
fn the_last_known_members_serve_until_the_first_list() {
    let (_runtime, source) = (start_runtime(), MockSource::default());
    let builder = build_pool("").last_known(["old"]).discover(source.clone());
    let upstream = builder.register().unwrap();
    assert_eq!(get_host(&route_call().unwrap()), "old");
    source.set_response("fail");
    wait_until("discovery fails", || upstream.discovery_error().is_some());
    assert_eq!(get_host(&route_call().unwrap()), "old");
    source.set_response("new");
    wait_until("the list is applied", || {
        get_addresses(&upstream) == ["new"]
    });
}

#[test]
fn a_discovery_error_retains_the_last_valid_list() {
    let (_runtime, source) = (start_runtime(), MockSource::default());
    let upstream = build_pool("z").discover(source.clone()).register().unwrap();
    source.set_response("a b");
    wait_until("the list is applied", || {
        get_addresses(&upstream) == ["a", "b", "z"]
    });
    for (response, cause) in [
        ("fail", "is down"),
        ("panic", "a bug"),
        ("c d:port", "not an address"),
    ] {
        source.set_response(response);
        wait_until(cause, || {
            upstream
                .discovery_error()
                .is_some_and(|error| error.to_string().contains(cause))
        });
        assert_eq!(get_addresses(&upstream), ["a", "b", "z"]);
    }
    source.set_response("c");
    wait_until("discovery recovers", || {
        upstream.discovery_error().is_none()
    });
    assert_eq!(get_addresses(&upstream), ["c", "z"]);
    Names::current().remove("pool");
    wait_until("the source is dropped", || {
        Arc::strong_count(&source.0) == 1
    });
}

#[test]
fn a_check_ejects_members_that_fail_hang_or_panic_until_they_pass() {
    let (_runtime, is_recovered) = (start_runtime(), Arc::new(AtomicBool::new(false)));
    let shared = is_recovered.clone();
    let check = Check::new(move |address: String| {
        let is_recovered = shared.load(Relaxed);
        async move {
            match &*address {
                "b" if !is_recovered => Err(Error::other("unhealthy")),
                "c" if !is_recovered => std::future::pending().await,
                "d" if !is_recovered => panic!("a bug in the check"),
                _ => Ok(()),
            }
        }
    });
    let short_duration = Duration::from_millis(5);
    let upstream = build_pool("abcd")
        .check(check.interval(short_duration).timeout(short_duration))
        .register()
        .unwrap();
    wait_until("three members are ejected", || {
        get_states(&upstream) == [Healthy, Ejected, Ejected, Ejected]
    });
    assert_eq!(route_hosts(4), "aaaa");
    is_recovered.store(true, Relaxed);
    wait_until("all members are restored", || {
        get_states(&upstream) == [Healthy; 4]
    });
    Names::current().remove("pool");
    wait_until("the check is dropped", || {
        Arc::strong_count(&is_recovered) == 1
    });
}

#[test]
fn a_shard_key_is_never_routed_with_an_incomplete_list() {
    let (_runtime, source) = (start_runtime(), MockSource::default());
    let shards = build_pool("z").policy(Policy::manual(|_| 0));
    let upstream = shards.discover(source.clone()).register().unwrap();
    let route_shard_key = || route_to(POOL, RoutingKey::Shard(b"key"), &[]);
    assert_eq!(route_hosts(1), "z");
    source.set_response("fail");
    assert!(
        route_shard_key()
            .unwrap_err()
            .to_string()
            .contains("is down")
    );
    source.set_response("a");
    wait_until("discovery recovers", || {
        upstream.discovery_error().is_none()
    });
    assert_eq!(get_host(&route_shard_key().unwrap()), "a");
}

#[test]
fn runtime_shutdown_wakes_waiting_calls_and_frees_the_runtime() {
    struct DropTracker(#[expect(dead_code, reason = "only its drop matters")] Arc<()>);
    impl wf_poller::raw::Extension for DropTracker {}

    let (source, reference) = (MockSource::default(), Arc::new(()));
    let runtime = wf_poller::Runtime::builder().pollers(1);
    let runtime = runtime
        .with(DropTracker(reference.clone()))
        .build()
        .unwrap();
    let entered = runtime.enter();
    // Retain a runtime handle, as a check that owns a client does.
    let handle = wf_poller::Handle::current();
    let check = Check::new(move |_| std::future::ready(Ok(handle.clone())));
    let upstream = build_pool("").discover(source.clone()).check(check);
    let _upstream = upstream.register().unwrap();
    let routing = wf_upstream::names().route(&Query::new(POOL, RoutingKey::None, &[]));
    let Routing::Pending(route) = routing else {
        panic!("{routing:?}")
    };
    drop(entered);
    drop(runtime);
    let mut route = poll_once(route);
    wait_until("the call completes", || route.is_finished());
    wait_until("the source and the runtime are freed", || {
        Arc::strong_count(&source.0) + Arc::strong_count(&reference) == 2
    });
}
