//! The gateway example while it runs.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::{fs, thread};

use wf::http::{Body, Client, Request, Server, Status};
use wf::tls::{ClientTls, Identity, Roots, ServerTls};
use wf::{ClientSettings, Task};
use wf_poller::raw::OnceSignal;
use wf_testkit::wait_until;

use crate::support::{Gateway, format_config, start_origin, write_certificate};

/// Sends `target` without normalization. Returns the body of a 200, or else the status.
fn get_raw_target(gateway: &Gateway, host: &str, target: &str) -> String {
    let (mut stream, mut response) = (TcpStream::connect(gateway.address).unwrap(), String::new());
    let head = format!("GET {target} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n");
    stream.write_all(head.as_bytes()).unwrap();
    stream.read_to_string(&mut response).unwrap();
    match &response[9..12] {
        "200" => response.split_once("\r\n\r\n").unwrap().1.into(),
        status => status.into(),
    }
}

#[test]
fn a_request_takes_the_longest_prefix_of_its_host_and_then_of_any() {
    let (a, b) = (start_origin("a"), start_origin("b"));
    let gateway = Gateway::start(&format!(
        "upstreams = {{ A.members = ['{}'], b.members = ['{}'] }}
        routes = [
            {{ path = '/api', upstream = 'a' }},
            {{ path = '/api/v2/', upstream = 'B', strip_prefix = true }},
            {{ host = 'Admin.Example', path = '/api/users', upstream = 'b' }},
        ]",
        a.address(),
        b.address()
    ));
    for (host, target, expected) in [
        ("x", "/api", "a /api"),
        ("x", "/api/users?q=1", "a /api/users?q=1"),
        ("x", "/apiary", "404"),
        ("x", "/api/v2", "b /"),
        ("x", "/api/v2?q=/1", "b /?q=/1"),
        ("x", "/api/v2/a%20b/?to=http://y", "b /a%20b/?to=http://y"),
        ("x", "//api/%762//c", "b /c"),
        ("x", "http://x/api/v2/c", "b /c"),
        ("x", "/./api/%2e/v2/./c//d", "b /c//d"),
        ("x", "/api/v2/a%2Fb;c", "b /a%2Fb;c"),
        ("x", "/api/v2%2Fc", "400"),
        ("x", "/api/v2;a/c", "400"),
        ("x", "/api/v2\\c", "400"),
        ("x", "/api/../secret", "400"),
        ("x", "/api/%2e%2e%2fsecret", "400"),
        ("x", "/api/..#", "400"),
        ("x", "http://x/api/..#", "400"),
        ("x", "/api/a..b", "a /api/a..b"),
        ("admin.example", "/api/users/7", "b /api/users/7"),
        ("ADMIN.example.:80", "/api/users", "b /api/users"),
        ("admin.example", "/api/other", "a /api/other"),
    ] {
        assert_eq!(
            get_raw_target(&gateway, host, target),
            expected,
            "{host} {target}"
        );
    }
}

#[test]
fn a_route_timeout_returns_504() {
    let stalled_origin = Server::new(async |request: Request| request.connection().closed().await);
    let stalled_origin = stalled_origin.start("127.0.0.1:0").unwrap();
    let file = format_config("a", &stalled_origin) + "timeout = '20ms'\n[client]\ntimeout = '1h'";
    assert_eq!(get_raw_target(&Gateway::start(&file), "x", "/"), "504");
}

#[test]
fn no_request_is_lost_while_reloads_swap_routes_and_upstreams() {
    let (a, b) = (start_origin("a"), start_origin("b"));
    let gateway = Gateway::start(&format_config("a", &a));
    let (reloading, response_count) = (Arc::new(()), AtomicUsize::new(0));
    let reloading_weak = Arc::downgrade(&reloading);
    thread::scope(|scope| {
        // The client threads stop when this is dropped, even by a panic.
        let _reloading = reloading;
        for _ in 0..3 {
            scope.spawn(|| {
                // A POST is never retried, so a lost request is detected.
                let (client, url) = (Client::new(), gateway.url("/"));
                while reloading_weak.strong_count() > 0 {
                    let body = client.post(&url).body("x").text().wait().unwrap();
                    assert!(body == "a /" || body == "b /", "{body}");
                    response_count.fetch_add(1, SeqCst);
                }
            });
        }
        for (name, origin) in [("b", &b), ("a", &a)].repeat(5) {
            let before = response_count.load(SeqCst);
            wait_until("another request completes", || {
                response_count.load(SeqCst) > before
            });
            gateway.reload(&format_config(name, origin));
            assert_eq!(gateway.get("/"), format!("{name} /"));
        }
    });
}

#[test]
fn requests_in_flight_outlive_their_upstream_whose_connections_then_close() {
    let ((arrival_sender, arrival_receiver), resume) =
        (mpsc::channel(), Arc::new(OnceSignal::default()));
    let handler_resume = resume.clone();
    let old = Server::new(async move |request: Request| {
        let (sender, body) = Body::channel();
        let resume = handler_resume.clone();
        if request.path() == "/head" {
            arrival_sender.send(()).unwrap();
            resume.wait().await;
        }
        let stream = async move {
            sender.send("first ").await.unwrap();
            resume.wait().await;
            sender.send("last").await.unwrap();
            sender.finish();
        };
        wf::spawn(stream).detach();
        body
    });
    let (old, new) = (old.start("127.0.0.1:0").unwrap(), start_origin("new"));
    let gateway = Gateway::start(&(format_config("old", &old) + "[client]\nkeep_alive = '1h'"));
    let client = Client::new();
    let awaiting_head = wf::spawn(client.get(gateway.url("/head")).text());
    let streaming = client.get(gateway.url("/body")).wait().unwrap();
    arrival_receiver.recv().unwrap();

    gateway.reload(&format_config("new", &new));
    assert_eq!(gateway.get("/"), "new /");
    resume.set();
    assert_eq!(awaiting_head.wait().unwrap().unwrap(), "first last");
    assert_eq!(streaming.text().wait().unwrap(), "first last");
    wait_until("the old connections close", || old.connections() == 0);
}

#[test]
fn an_unchanged_upstream_keeps_its_connections() {
    let peer = async |request: Request| request.connection().peer().to_string();
    let origin = Server::new(peer).start("127.0.0.1:0").unwrap();
    let file =
        format_config("a", &origin) + "[runtime]\npollers = 1\n[client]\nkeep_alive = '1h'\n";
    let gateway = Gateway::start(&file);
    let first = gateway.get("/");
    gateway.reload(&format!("{file}[[routes]]\npath = '/new'\nupstream = 'a'"));
    assert_eq!(gateway.get("/new"), first);
    gateway.reload(&format!("{file}retries = 1"));
    assert_ne!(gateway.get("/"), first);
}

#[test]
fn an_invalid_reload_names_its_key_and_line_and_keeps_the_old_settings() {
    let (a, b) = (start_origin("a"), start_origin("b"));
    let (gateway, valid_config) = (
        Gateway::start(&format_config("a", &a)),
        format_config("b", &b),
    );
    for (extra_lines, expected) in [
        ("timeout = 5s", "line 5: `timeout`"),
        ("timeout = 5", "line 5: `routes[0].timeout`"),
        ("[[routes]]\nupstream = 'c'", "line 6: `routes[1].upstream`"),
        ("[[routes]]\nupstream = 'b'", "line 5: `routes[1].path`"),
        (
            "[upstreams.c]\nmembers = ['c:http']",
            "line 6: `upstreams.c.members[0]`",
        ),
    ] {
        let log = gateway.reload(&format!("{valid_config}{extra_lines}"));
        assert!(
            log.contains(&format!("old settings stay: g.toml, {expected}")),
            "{log}"
        );
        assert_eq!(gateway.get("/"), "a /");
    }
    assert!(
        gateway
            .reload("")
            .contains("`routes`: there must be at least one")
    );
    assert_eq!(gateway.get("/"), "a /");
    gateway.reload(&valid_config);
    assert_eq!(gateway.get("/"), "b /");
}

#[test]
fn a_change_that_needs_a_restart_is_reported_until_it_is_undone() {
    let (a, b) = (start_origin("a"), start_origin("b"));
    let mut gateway = Gateway::start(&format_config("a", &a));
    let startup_settings = "listen = '127.0.0.1:1'\nruntime.pollers = 999\ncompute.queue_limit = 9\nserver.keep_alive = '9s'\n";
    for _ in 0..2 {
        let log = gateway.reload(&format!("{startup_settings}{}", format_config("b", &b)));
        for expected in [
            "line 1: `listen`: the command line or the environment overrides this",
            "line 2: `runtime.pollers`: this change takes effect only after a restart",
            "line 3: `compute.queue_limit`: this change",
            "line 4: `server.keep_alive`: this change",
            "awaiting_restart=3",
        ] {
            assert!(log.contains(expected), "no {expected} in {log}");
        }
        assert_eq!(gateway.get("/"), "b /");
    }
    assert!(
        gateway
            .reload(&format_config("b", &b))
            .contains("awaiting_restart=0")
    );
    gateway.process.send_signal("TERM");
    assert!(gateway.process.0.wait().unwrap().success());
}

#[test]
fn a_health_check_ejects_an_unhealthy_member() {
    let unhealthy = Server::new(async |request: Request| match request.path() {
        "/health" => (Status::SERVICE_UNAVAILABLE, "no"),
        _ => (Status::OK, "unhealthy"),
    });
    let (unhealthy, healthy) = (
        unhealthy.start("127.0.0.1:0").unwrap(),
        start_origin("healthy"),
    );
    let gateway = Gateway::start(&format!(
        "upstreams.a.members = ['{}', '{}']
        checks.a = {{ path = '/health', interval = '20ms', timeout = '1m' }}
        routes = [{{ upstream = 'a' }}]",
        unhealthy.address(),
        healthy.address()
    ));
    wait_until("the member is ejected", || {
        gateway.read_log().contains("its health check failed")
    });
    assert!((0..4).all(|_| gateway.get("/") == "healthy /"));
    assert_eq!(gateway.read_log().matches("Auto").count(), 1);
}

#[test]
fn certificates_are_reloaded_on_both_sides_and_no_key_is_logged() {
    let directory = tempfile::tempdir().unwrap();
    let (gateway_cert, origin_cert) = (
        write_certificate(&directory, "front"),
        write_certificate(&directory, "back"),
    );
    let tls = ServerTls::new(
        Identity::from_files(&origin_cert, origin_cert.with_extension("key")).unwrap(),
    );
    let origin = Server::new(async |_: Request| "secure").tls(tls.clone());
    let origin = origin.start("127.0.0.1:0").unwrap();
    let file = format!(
        "client.tls = {{ roots = 'back.pem', cert = 'front.pem', key = 'front.key' }}
        upstreams.a = {{ members = ['tls://{}'], server_name = 'localhost' }}
        routes = [{{ upstream = 'a' }}]
        [tls]\ncert = 'front.pem'\nkey = 'front.key'\n",
        origin.address()
    );
    let gateway = Gateway::start_in(directory, &file, &[]);
    let get = || {
        let settings = ClientSettings {
            tls: ClientTls::default().roots(Roots::from_file(&gateway_cert).unwrap()),
            ..ClientSettings::default()
        };
        let url = format!("https://localhost:{}", gateway.address.port());
        let names = wf::dns::Resolver::new(wf::dns::ResolverSettings::with_servers([]));
        let names = Some(Arc::new(names) as _);
        Client::with_settings(ClientSettings { names, ..settings })
            .get(url)
            .text()
            .wait()
    };
    assert_eq!(get().unwrap(), "secure");

    write_certificate(&gateway.directory, "front");
    write_certificate(&gateway.directory, "back");
    tls.reload().unwrap();
    assert_eq!(get().unwrap_err().kind(), wf::ErrorKind::Tls);
    assert!(gateway.reload(&file).contains("awaiting_restart=0"));
    assert_eq!(get().unwrap(), "secure");

    let log = gateway.reload(file.split_once("[tls]").unwrap().0);
    assert!(
        log.contains("`tls`: this change takes effect only"),
        "{log}"
    );
    assert!(
        log.contains(r#"Identity { files: Some(("front.pem", "front.key")), .. }"#),
        "{log}"
    );
    let key = fs::read_to_string(gateway_cert.with_extension("key")).unwrap();
    assert!(!gateway.read_log().contains(key.lines().nth(1).unwrap()));
}

#[test]
fn the_settings_in_effect_are_logged() {
    let a = start_origin("a");
    let file = format_config("a", &a) + "[runtime]\npollers = 1\n[server]\nkeep_alive = '9s'";
    let variables = [("WF_POLLERS", "3"), ("WF_COMPUTE_THREADS", "5")];
    let gateway = Gateway::start_in(tempfile::tempdir().unwrap(), &file, &variables);
    assert_eq!(gateway.get("/"), "a /");
    let log = gateway.read_log();
    for expected in [
        "pollers: 3",
        "compute_threads: 5",
        "keep_alive: 9s",
        "retries: 2",
        "Auto",
    ] {
        assert!(log.contains(expected), "no {expected} in {log}");
    }
}
