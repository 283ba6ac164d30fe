//! Name registration, address parsing and member list updates.

use std::sync::atomic::{AtomicBool, Ordering};

use wf_comm::names::{Query, Routing, RoutingKey};
use wf_comm::{ErrorKind, Target};
use wf_upstream::{Member, Names, Policy, Upstream, UpstreamError, names};

use crate::fixture::*;

#[test]
fn a_name_is_case_insensitive_per_runtime_and_removable() {
    let _runtime = start_runtime();
    let is_direct = |host| {
        let query = Query::new(Target { host, ..POOL }, RoutingKey::None, &[]);
        matches!(names().route(&query), Routing::Direct)
    };
    Upstream::builder("Pool").member("a").register().unwrap();
    Upstream::builder("retained")
        .member("a")
        .register()
        .unwrap();
    assert!(!is_direct("POOL") && names().is_upstream("pOOl"));
    assert!(is_direct("pxol") && is_direct("") && !names().is_upstream("pxol"));
    assert_eq!(Names::current().upstream("POOL").unwrap().name(), "pool");
    let error = build_pool("b").register().unwrap_err();
    assert_eq!(
        error.to_string(),
        "an upstream named \"pool\" already exists"
    );
    {
        let _other = start_runtime();
        assert!(is_direct("pool"));
    }
    let in_flight = route_call().unwrap();
    assert!(Names::current().remove("POOL") && !Names::current().remove("pool"));
    assert!(is_direct("pool") && !is_direct("retained"));
    build_pool("b").register().unwrap();
    assert_eq!([get_host(&in_flight), route_hosts(1)], ["a", "b"]);
}

#[test]
fn invalid_names_and_addresses_are_rejected_without_side_effects() {
    let _runtime = start_runtime();
    for name in [
        "",
        "http://ads",
        "ads:80",
        "ads/top",
        "two words",
        "/tmp/socket",
    ] {
        let error = Upstream::builder(name).register().unwrap_err();
        assert!(
            matches!(error.find(), Some(UpstreamError::BadName(_))),
            "{name}: {error}"
        );
    }
    let upstream = build_pool("a").register().unwrap();
    for address in [
        "",
        "b:99999",
        "http://b:80",
        "b:80/path",
        "user:secret@b:80",
    ] {
        let error = upstream.set_all(["c", address]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput, "{address}");
        assert!(!error.to_string().contains("secret"));
    }
    assert_eq!(
        upstream.remove("z").unwrap_err().to_string(),
        "the upstream has no member \"z\""
    );
    assert_eq!(get_addresses(&upstream), ["a"]);
}

#[test]
fn a_members_port_overrides_the_calls_port() {
    let _runtime = start_runtime();
    let upstream = build_pool("").register().unwrap();
    for (address, expected) in [
        (" Host.Example:81\r\n", "host.example:81"),
        ("host", "host:80"),
        ("::1", "[::1]:80"),
        ("[::1]", "[::1]:80"),
        ("[::1]:81", "[::1]:81"),
        ("/run/app.sock", "unix:/run/app.sock"),
        ("unix:/run/app.sock", "unix:/run/app.sock"),
    ] {
        upstream.set_all([address]).unwrap();
        assert_eq!(
            route_call()
                .unwrap()
                .member()
                .resolve_target(POOL)
                .to_string(),
            expected
        );
    }
}

#[test]
fn the_tls_server_name_comes_from_the_settings_or_the_call() {
    let _runtime = start_runtime();
    let upstream = build_pool("").register().unwrap();
    let get_server_name = |member: Member, tls| {
        upstream.set_all([member]).unwrap();
        let route = route_call().unwrap();
        route
            .member()
            .resolve_target(Target { tls, ..POOL })
            .server_name
            .map(str::to_owned)
    };
    assert_eq!(get_server_name("a".into(), false), None);
    assert_eq!(get_server_name("a".into(), true).unwrap(), "pool");
    assert_eq!(get_server_name("tls://a:1".into(), false).unwrap(), "pool");
    assert_eq!(
        get_server_name(Member::new("a").server_name("own"), true).unwrap(),
        "own"
    );
}

#[test]
fn updates_preserve_the_round_robin_position() {
    let _runtime = start_runtime();
    let upstream = build_pool("abcd").register().unwrap();
    route_to_host("b");
    upstream.remove("a").unwrap();
    assert_eq!(route_hosts(1), "c");
    upstream.set_all(["x", "b", "c", "d", "e"]).unwrap();
    assert_eq!(route_hosts(2), "de");
    upstream.replace("c", "y").unwrap();
    assert_eq!(route_hosts(3), "xby");
    upstream.add(Member::new("d").weight(0)).unwrap();
    assert_eq!(route_hosts(2), "ex");
    assert_eq!(get_addresses(&upstream), ["x", "b", "y", "d", "e"]);
}

#[test]
fn an_empty_or_fully_drained_list_returns_an_error() {
    let _runtime = start_runtime();
    let upstream = build_pool("")
        .policy(Policy::SmoothWeighted)
        .register()
        .unwrap();
    assert_eq!(
        route_call().unwrap_err().find(),
        Some(&UpstreamError::Empty)
    );
    upstream.add(Member::new("a").weight(0)).unwrap();
    assert_eq!(
        route_call().unwrap_err().find(),
        Some(&UpstreamError::Drained)
    );
    upstream.add(Member::new("b").backup()).unwrap();
    assert_eq!(route_hosts(2), "bb");
}

#[test]
fn only_the_extracted_part_of_a_key_is_hashed() {
    let _runtime = start_runtime();
    let ring = build_pool("abcdefgh").policy(Policy::ConsistentHash);
    ring.key(|key| key.split(|&byte| byte == b'?').next().unwrap())
        .register()
        .unwrap();
    let route_key =
        |key: String| get_host(&route_to(POOL, RoutingKey::Affinity(key.as_bytes()), &[]).unwrap());
    assert!((0..20).all(|n| route_key(format!("/page?{n}")) == route_key("/page".into())));
    assert!((0..20).any(|n| route_key(format!("/page{n}")) != route_key("/page".into())));
}

#[test]
fn routing_succeeds_during_concurrent_list_updates() {
    let runtime = start_runtime();
    let upstream = build_pool("ab").register().unwrap();
    let is_done = AtomicBool::new(false);
    let handle = &*runtime;
    std::thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                let _entered = handle.enter();
                while !is_done.load(Ordering::Acquire) {
                    route_call().unwrap();
                }
                assert_eq!(route_hosts(2), "zz");
            });
        }
        for count in 0..300 {
            upstream
                .set_all((0..=count % 7).map(|index| format!("host-{index}")))
                .unwrap();
        }
        upstream.set_all(["z"]).unwrap();
        is_done.store(true, Ordering::Release);
    });
}

#[test]
fn the_tls_setting_applies_to_members_that_are_added_later() {
    let _runtime = start_runtime();
    let upstream = build_pool("").tls(true).register().unwrap();
    upstream.add("a:443").unwrap();
    let route = route_call().unwrap();
    let target = route.member().resolve_target(POOL);
    assert_eq!((target.tls, target.server_name), (true, Some("pool")));
}
