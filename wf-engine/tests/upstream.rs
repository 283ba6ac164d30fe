//! Upstreams with HTTP: backend processes that are killed or suspended, and Consul.
#![cfg(feature = "http")]

#[cfg(feature = "consul")]
#[path = "upstream/consul.rs"]
mod consul;
#[cfg(feature = "consul")]
#[path = "upstream/consul_discovery.rs"]
mod consul_discovery;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use wf::comm::framed::{self, Framed};
use wf::comm::names::{DefaultNameService, NameService};
use wf::comm::tlv::{Message, Tlv};
use wf::http::{Client, ClientOptions, Request, Response, Server, Status};
use wf::upstream::State::{self, Ejected, Healthy};
use wf::upstream::{Check, Member, Upstream};
use wf::{ErrorKind, Task};
use wf_testkit::{Process, allocate_address, find_example, wait_until};

fn get_states(upstream: &Upstream) -> Vec<State> {
    upstream
        .members()
        .iter()
        .map(|status| status.state)
        .collect()
}

/// Starts a backend process whose response bodies are `length` bytes long.
fn start_backend(address: SocketAddr, length: usize) -> Process {
    let arguments = format!("--listen {address} --pollers 1 --body-bytes {length}");
    Process::spawn_server(
        find_example("http_hello").args(arguments.split(' ')),
        address,
    )
}

#[derive(Default)]
struct Traffic {
    /// Response counts, indexed by body length.
    response_counts: [AtomicUsize; 4],
    failures: AtomicUsize,
    /// Whether calls use a timeout that expires on a suspended backend.
    has_short_timeout: AtomicBool,
}

impl Traffic {
    async fn send_requests(self: Arc<Self>, client: Client) {
        loop {
            let has_short_timeout = self.has_short_timeout.load(Relaxed);
            let timeout = Duration::from_millis(if has_short_timeout { 100 } else { 20_000 });
            match client.get("http://Fleet/").bytes().timeout(timeout).await {
                Ok(body) => self.response_counts[body.len()].fetch_add(1, Relaxed),
                Err(error) if has_short_timeout && error.kind() == ErrorKind::TimedOut => 0,
                Err(error) => {
                    eprintln!("{error}");
                    self.failures.fetch_add(1, Relaxed)
                }
            };
        }
    }

    fn wait_for_responses(&self, length: usize) {
        let before = self.response_counts[length].load(Relaxed);
        wait_until("the backend responds", || {
            self.response_counts[length].load(Relaxed) > before + 20
        });
    }
}

#[test]
fn under_load_a_killed_member_fails_no_call_a_suspended_one_is_ejected_and_both_recover() {
    let addresses = [(); 3].map(|()| allocate_address());
    let [first, second, _third] = [0, 1, 2].map(|index| start_backend(addresses[index], index + 1));
    let upstream = Upstream::builder("fleet")
        .members(addresses)
        .recovery(Duration::from_millis(200));
    let upstream = upstream.register().unwrap();
    let (traffic, client) = (Arc::new(Traffic::default()), Client::new());
    let _callers: Vec<_> = (0..32)
        .map(|_| wf::spawn(traffic.clone().send_requests(client.clone())).abort_on_drop())
        .collect();
    (1..=3).for_each(|length| traffic.wait_for_responses(length));

    drop(first);
    wait_until("the killed member is ejected", || {
        get_states(&upstream)[0] == Ejected
    });
    traffic.wait_for_responses(2);
    let _first = start_backend(addresses[0], 1);
    traffic.wait_for_responses(1);
    assert_eq!(traffic.failures.load(Relaxed), 0);

    traffic.has_short_timeout.store(true, Relaxed);
    traffic.wait_for_responses(2);
    second.send_signal("STOP");
    wait_until("the suspended member is ejected", || {
        get_states(&upstream)[1] == Ejected
    });
    traffic.wait_for_responses(3);
    traffic.has_short_timeout.store(false, Relaxed);
    second.send_signal("CONT");
    traffic.wait_for_responses(2);
    wait_until("all members are healthy", || {
        get_states(&upstream) == [Healthy; 3]
    });
}

/// Starts a server that responds with `status` and echoes the Host header.
fn start_status_server(status: Status) -> wf::comm::Running {
    let reply = async move |request: Request| {
        Response::new(status, request.header("host").unwrap().to_owned())
    };
    Server::new(reply).start("127.0.0.1:0").unwrap()
}

#[test]
fn statuses_can_count_as_failures_and_host_keeps_the_upstreams_name() {
    let servers = [Status::SERVICE_UNAVAILABLE, Status::OK].map(start_status_server);
    let members = servers.iter().map(|server| Member::new(server.address()));
    let upstream = Upstream::builder("busy")
        .members(members)
        .register()
        .unwrap();
    let count_failures = |client: Client| {
        let texts = (0..20).map(|_| client.get("http://busy/").text().wait());
        texts
            .filter(|text| !text.as_ref().is_ok_and(|host| host == "busy"))
            .count()
    };
    assert_eq!(count_failures(Client::new()), 10);
    let options = ClientOptions {
        failures: vec![Status::SERVICE_UNAVAILABLE],
        ..ClientOptions::default()
    };
    assert_eq!(
        count_failures(Client::with_options(options, wf::ClientSettings::default())),
        0
    );
    assert_eq!(get_states(&upstream), [Ejected, Healthy]);
}

#[test]
fn an_http_request_serves_as_a_check() {
    let (servers, client) = (
        [Status::SERVICE_UNAVAILABLE, Status::OK].map(start_status_server),
        Client::new(),
    );
    let check = Check::new(move |address| client.get(format!("http://{address}/health")).bytes());
    let members = servers.iter().map(|server| Member::new(server.address()));
    let upstream = Upstream::builder("checked")
        .members(members)
        .check(check.max_fails(1));
    let upstream = upstream.register().unwrap();
    wait_until("the failing member is ejected", || {
        get_states(&upstream) == [Ejected, Healthy]
    });
}

#[test]
fn a_custom_protocol_uses_upstreams_by_default() {
    let echo = async |request: framed::Request<Tlv>| Some(request.message);
    let server = framed::Server::with_protocol(Framed::new(Tlv::default()), echo);
    let server = server.start("127.0.0.1:0").unwrap();
    let client = framed::Client::new(Tlv::default(), "echoes:1").unwrap();
    Upstream::builder("echoes")
        .member(Member::new(server.address()))
        .register()
        .unwrap();
    let default = DefaultNameService::get(&wf::Handle::current()).clone();
    assert!(default.is_upstream("echoes"));
    assert_eq!(
        client.call(Message::new(7, "hi")).wait().unwrap().value,
        "hi"
    );
}

#[test]
fn the_example_fails_over_under_every_policy() {
    for policy in [
        "round-robin",
        "weighted-random",
        "smooth-weighted",
        "consistent-hash",
        "least-loaded",
    ] {
        let output = find_example("upstream")
            .args(["--policy", policy])
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        let text = String::from_utf8(output.stdout).unwrap();
        let expected_line = |event, name: &str| format!("{event}: {}", [name; 12].join(" "));
        let expected = [
            expected_line("b disabled", "c"),
            expected_line("c stopped", "spare"),
            expected_line("b enabled", "b"),
        ];
        assert_eq!(text.lines().skip(2).collect::<Vec<_>>(), expected);
    }
}
