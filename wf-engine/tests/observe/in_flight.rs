use std::io::Write;
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::sync::mpsc;

use wf::comm::Running;
use wf::http::{Body, Client, Request, Response, Server, Status};
use wf::observe::{self, InFlight, Role, Settings};
use wf::upstream::Upstream;
use wf::{ClientSettings, ComputePool};
use wf_testkit::wait_until;

use crate::support::*;

fn list_in_flight() -> Vec<InFlight> {
    wf::block_on(observe::in_flight()).unwrap()
}

/// Waits for an entry with `role` and `phase` whose name, detail or peer is `key`.
#[track_caller]
fn wait_for_entry(role: Role, key: &str, phase: &str) -> InFlight {
    let mut matching_entry = None;
    wait_until(&format!("{key} is listed in {phase}"), || {
        matching_entry = list_in_flight().into_iter().find(|entry| {
            let subject = &entry.subject;
            (subject.role, entry.phase) == (role, phase)
                && [&*subject.name, &subject.detail, &subject.peer].contains(&key)
        });
        matching_entry.is_some()
    });
    matching_entry.unwrap()
}

/// Connects to `server` and sends `text`. Returns the stream and its local address.
fn connect_and_send(server: &Running, text: &str) -> (TcpStream, String) {
    let mut stream = TcpStream::connect(server.address().ip().unwrap()).unwrap();
    stream.write_all(text.as_bytes()).unwrap();
    let address = stream.local_addr().unwrap().to_string();
    (stream, address)
}

#[test]
fn calls_and_requests_are_listed_with_their_phases_until_they_end() {
    let _guard = lock_and_apply(ALL_ENABLED);
    let server = start_hanging_server();
    let address = server.address().to_string();
    Upstream::builder("listed")
        .member(&*address)
        .register()
        .unwrap();
    let settings = ClientSettings {
        max_connections: 1,
        ..ClientSettings::default()
    };
    let client = Client::with_options(create_client_options(), settings);
    let start_request = |path| {
        wf::spawn(
            client
                .get(format!("http://listed{path}?SECRET"))
                .into_future(),
        )
        .abort_on_drop()
    };

    let first = start_request("/first");
    let server_entry = wait_for_entry(Role::Served, "/first", "handling");
    let client_entry = wait_for_entry(Role::Called, "/first", "response");
    assert_eq!(
        server_entry.parent,
        client_entry.trace.as_ref().map(|trace| trace.span_id())
    );
    let line = client_entry.to_string();
    let expected = format!("http GET /first to listed:80 at {address} trace=");
    assert!(line.contains(&expected), "{line}");

    let second = start_request("/second");
    wait_for_entry(Role::Called, "/second", "wait");
    let entries = list_in_flight();
    let find_index = |path| {
        entries
            .iter()
            .position(|entry| entry.subject.detail == path)
    };
    assert!(find_index("/first") < find_index("/second"));
    let same_connection = entries
        .iter()
        .filter(|entry| entry.subject.peer == server_entry.subject.peer);
    assert_eq!(same_connection.count(), 1);

    drop((second, first));
    wait_until("the list is empty", || list_in_flight().is_empty());
    // Remove the upstream: its series name a port that a later test may reuse.
    wf::upstream::Names::current().remove("listed");
}

#[test]
fn jobs_are_listed_as_queued_or_running() {
    let _guard = lock_and_apply(Settings::LOCAL);
    let (pool, (_unblock_sender, unblock_receiver)) = (ComputePool::new(1), mpsc::channel::<()>());
    let _first = wf::spawn(pool.go("first", move || unblock_receiver.recv())).abort_on_drop();
    wait_for_entry(Role::Job, "first", "running");
    let second = wf::spawn(pool.go("second", || ())).abort_on_drop();
    wait_for_entry(Role::Job, "second", "queued");
    drop(second);
    wait_for_span(&[("otel.name", "second"), ("error.type", "cancelled")]);
}

#[test]
fn connections_report_their_phases_with_observability_disabled() {
    let _guard = lock_and_apply(Settings::default());
    let streaming = Server::new(async |request: Request| {
        let (sender, body) = Body::channel();
        let connection = request.connection().clone();
        request.connection().spawn(async move {
            connection.closed().await;
            drop(sender);
        });
        Response::new(Status::OK, body)
    });
    let (hanging, streaming) = (start_hanging_server(), streaming.start(ANY_PORT).unwrap());
    let complete_request = "GET / HTTP/1.1\r\nHost: a\r\n\r\n";
    let (_idle, idle) = connect_and_send(&hanging, "");
    for (server, text, phase) in [
        (&hanging, "GET / HT", "receive"),
        (&hanging, complete_request, "handling"),
        (&streaming, complete_request, "send"),
    ] {
        let (_stream, peer) = connect_and_send(server, text);
        assert_eq!(
            wait_for_entry(Role::Served, &peer, phase).subject.system,
            "http"
        );
    }
    assert!(
        list_in_flight()
            .iter()
            .all(|entry| entry.subject.peer != idle)
    );
}

#[test]
fn a_handler_that_waits_for_its_body_is_receiving() {
    let _guard = lock_and_apply(Settings::LOCAL);
    let server = Server::new(async |mut request: Request| request.text().await);
    let server = server.start(ANY_PORT).unwrap();
    let _stream = connect_and_send(
        &server,
        "PUT /slow HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\nabc",
    );
    wait_for_entry(Role::Served, "/slow", "receive");
}

#[test]
fn unnamed_unix_peers_have_separate_entries() {
    let _guard = lock_and_apply(Settings::LOCAL);
    let (directory, address) = create_unused_address();
    let server = Server::new(async |request: Request| request.connection().closed().await);
    let _server = server.start(address).unwrap();
    let send = |text: &str| {
        let mut stream = UnixStream::connect(directory.path().join("socket")).unwrap();
        stream.write_all(text.as_bytes()).unwrap();
        stream
    };
    let _complete = send("GET /complete HTTP/1.1\r\nHost: a\r\n\r\n");
    wait_for_entry(Role::Served, "/complete", "handling");
    let _partial = send("GET /pa");
    assert_eq!(
        wait_for_entry(Role::Served, "unix:", "receive")
            .subject
            .detail,
        ""
    );
    wait_for_entry(Role::Served, "/complete", "handling");
}

#[test]
fn request_that_blocks_its_poller_is_listed() {
    let _guard = lock_and_apply(Settings::LOCAL);
    let runtime = wf::Runtime::builder().pollers(1).build().unwrap();
    let (unblock_sender, unblock_receiver) = mpsc::channel::<()>();
    let unblock_receiver = std::sync::Mutex::new(unblock_receiver);
    let server = Server::new(async move |_: Request| _ = unblock_receiver.lock().unwrap().recv());
    let server = runtime.block_on(async { server.start(ANY_PORT) });
    let server = server.unwrap().unwrap();
    let _stream = connect_and_send(&server, "GET /blocking HTTP/1.1\r\nHost: a\r\n\r\n");
    wait_for_entry(Role::Served, "/blocking", "handling");
    drop(unblock_sender);
}

#[test]
fn path_is_truncated_to_256_bytes() {
    let (_guard, server) = (lock_and_apply(Settings::LOCAL), start_hanging_server());
    for (letter, size) in [("a", 256), ("b", 257)] {
        let path = format!("/{}", letter.repeat(size - 1));
        let _stream = connect_and_send(&server, &format!("GET {path} HTTP/1.1\r\nHost: a\r\n\r\n"));
        wait_for_entry(Role::Served, &path[..256], "handling");
    }
}

#[test]
fn in_flight_page_lists_at_most_1000_entries() {
    let _guard = lock_and_apply(Settings::LOCAL);
    wait_until("the operations of other tests have completed", || {
        list_in_flight().is_empty()
    });
    let cx = &mut std::task::Context::from_waker(std::task::Waker::noop());
    let mut operations = Vec::new();
    for (added_count, overflow_line) in [(1000, None), (1, Some("and 1 more"))] {
        for _ in 0..added_count {
            let mut operation = Box::pin(observe::work("idle", None, std::future::pending::<()>()));
            assert!(operation.as_mut().poll(cx).is_pending());
            operations.push(operation);
        }
        let request = Request::new(wf::http::Method::GET, "/").unwrap();
        let page = wf::block_on(observe::in_flight_page()(request)).unwrap();
        assert_eq!(page.matches("idle").count(), 1000);
        assert_eq!(page.lines().nth(1000), overflow_line);
    }
}
