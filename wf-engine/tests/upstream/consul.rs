//! The Consul client, against a real agent and a mock agent.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use wf::consul::{Check, Client, ConsulError, Health, Query, Service};
use wf::dns::{Resolver, ResolverSettings};
use wf::http::{Method, Request, Response, Server, Status};
use wf::upstream::{Dns, Upstream};
use wf::{ErrorKind, Task};
use wf_testkit::{
    Process, RefusingAddress, TEST_TIMEOUT, TestRuntime, allocate_address, find_example,
    find_program, wait_until,
};

use super::start_status_server;

pub(super) struct Agent {
    process: Process,
    pub(super) http: SocketAddr,
    dns: SocketAddr,
}

impl Agent {
    /// Starts an agent in dev mode on loopback, with the extra HCL in `config` and no update check.
    pub(super) fn start_with_config(config: &str) -> Option<Self> {
        let [http, dns, server, serf] = [(); 4].map(|()| allocate_address());
        let [http_port, dns_port, server, serf] =
            [http, dns, server, serf].map(|address| address.port());
        let settings = format!(
            "disable_update_check = true\nports {{ http = {http_port} dns = {dns_port} \
             server = {server} serf_lan = {serf} serf_wan = -1 grpc = -1 }}\n{config}"
        );
        let mut command = find_program("consul")?;
        command.args("agent -dev -node test -bind 127.0.0.1 -client 127.0.0.1 -hcl".split(' '));
        let process = Process::spawn_server(command.arg(settings), http);
        Some(Self { process, http, dns })
    }

    fn run_example(&self, arguments: &str) -> String {
        let mut command = find_example("consul");
        let output = command
            .args(["--agent", &self.http.to_string()])
            .args(arguments.split(' '));
        let output = output.env_remove("CONSUL_HTTP_TOKEN").output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap().trim().into()
    }
}

pub(super) fn get_members(upstream: &Upstream) -> Vec<(String, u16)> {
    let statuses = upstream.members().into_iter();
    statuses
        .map(|status| status.member)
        .map(|member| (member.address, member.weight))
        .collect()
}

#[test]
fn a_real_agent_updates_an_upstream_and_the_list_is_retained_after_it_exits() {
    let Some(agent) = Agent::start_with_config("") else {
        return;
    };
    let consul = Client::new(agent.http.to_string()).unwrap();
    wait_until("a leader is elected", || {
        consul
            .services()
            .wait()
            .is_ok_and(|services| services.contains_key("consul"))
    });
    let upstream = Upstream::builder("web")
        .discover(consul.watch("web"))
        .register()
        .unwrap();

    let server = start_status_server(Status::OK);
    let refusing = RefusingAddress::bind();
    let (address, closed_address) = (server.address().ip().unwrap(), refusing.address());
    let check = Check::http(format!("http://{address}/"))
        .method(Method::HEAD)
        .header("X-Why", "check");
    let healthy = Service::new("web", address.ip(), address.port())
        .with_id("web 1?#%")
        .tag("blue")
        .meta("zone", "a & b")
        .tagged_address("wan", "127.0.0.2", 1)
        .weight(3)
        .check(
            check
                .interval(Duration::from_secs(1))
                .initially(Health::Passing),
        );
    let unhealthy = Service::new("web", closed_address.ip(), closed_address.port())
        .check(Check::tcp(closed_address));
    wf::parallel((consul.register(&healthy), consul.register(&unhealthy)))
        .wait()
        .unwrap();
    let expected = [(address.to_string(), 3)];
    wait_until("the healthy instance is a member", || {
        get_members(&upstream) == expected
    });
    assert_eq!(
        wf::http::Client::new()
            .get("http://web/")
            .text()
            .wait()
            .unwrap(),
        "web"
    );

    let find_instances = |query: Query| consul.instances(query.any_health()).wait().unwrap();
    wait_until("both instances are listed", || {
        find_instances("web".into()).len() == 2
    });
    let instances = find_instances(
        Query::new("web")
            .tag("blue")
            .filter("Service.Meta.zone == \"a & b\""),
    );
    assert_eq!(
        (instances.len(), &*instances[0].id, instances[0].health),
        (1, healthy.id(), Health::Passing)
    );
    assert_eq!(consul.services().wait().unwrap()["web"], ["blue"]);
    let error = consul
        .instances(Query::new("web").filter("(("))
        .wait()
        .unwrap_err();
    assert!(
        matches!(error.find(), Some(ConsulError::Refused { .. })),
        "{error}"
    );

    let resolver = Resolver::new(ResolverSettings::with_servers([agent.dns.into()]));
    let by_dns =
        Upstream::builder("web-by-dns").discover(Dns::srv("web.service.consul").resolver(resolver));
    let by_dns = by_dns.register().unwrap();
    wait_until("the SRV record is applied", || {
        get_members(&by_dns) == [(address.to_string(), 1)]
    });

    consul.deregister(healthy.id()).wait().unwrap();
    wait_until("the instance is removed", || {
        get_members(&upstream).is_empty()
    });
    let id = agent.run_example(&format!("register web 127.0.0.1 {}", address.port()));
    wait_until("the instance is added again", || {
        get_members(&upstream).len() == 1
    });
    assert_eq!(id, format!("web-127.0.0.1-{}", address.port()));
    assert_eq!(agent.run_example("discover web"), address.to_string());
    assert_eq!(agent.run_example("get web"), "web");

    drop(agent.process);
    wait_until("discovery fails", || upstream.discovery_error().is_some());
    assert_eq!(get_members(&upstream), [(address.to_string(), 1)]);
}

/// Starts an agent that returns each index and port of `responses` in order, and then redirects.
/// Also returns the log of request targets.
fn start_mock_agent(
    responses: &'static [(u64, u16)],
) -> (wf::comm::Running, Arc<Mutex<Vec<String>>>) {
    let targets = Arc::new(Mutex::new(Vec::new()));
    let request_log = targets.clone();
    let server = Server::new(async move |request: Request| {
        assert_eq!(request.header("x-consul-token"), Some("secret"));
        let mut request_log = request_log.lock().unwrap();
        request_log.push(request.target().to_owned());
        let Some((index, port)) = responses.get(request_log.len() - 1) else {
            return Response::new(Status::FOUND, "moved\naway").with_header("Location", "/other");
        };
        let node = r#""Node": {"Node": "n", "Address": "::1"}, "Checks": null"#;
        let body = format!(
            r#"[{{{node}, "Service": {{"ID": "i", "Address": "", "Port": {port}, "Tags": null}}}}]"#
        );
        Response::new(Status::OK, body).with_header("X-Consul-Index", index.to_string())
    });
    (server.start("127.0.0.1:0").unwrap(), targets)
}

#[test]
fn a_watch_blocks_on_its_index_and_resets_it_when_it_decreases() {
    let (agent, targets) = start_mock_agent(&[(7, 1), (9, 1), (3, 2), (0, 2), (4, 3)]);
    let consul = Client::new(format!("HTTP://{}/", agent.address()))
        .unwrap()
        .token("secret\n")
        .datacenter("a&b");
    let mut watch = consul.watch("x/y");
    for expected in ["[::1]:1", "[::1]:2", "[::1]:3"] {
        assert_eq!(watch.changed().wait().unwrap()[0].address(), expected);
    }
    let error = watch.changed().wait().unwrap_err().to_string();
    assert_eq!(error, "Consul returned status 302 Found: moved");
    let target = |index: &str| {
        let blocking = if index.is_empty() {
            String::new()
        } else {
            format!("index={index}&wait=300000ms&")
        };
        format!("/v1/health/service/x%2Fy?{blocking}passing=true&dc=a%26b")
    };
    assert_eq!(
        *targets.lock().unwrap(),
        ["", "7", "9", "", "1", "4"].map(target)
    );
    assert!(!format!("{watch:?}").contains("secret"));
}

#[test]
fn invalid_agent_addresses_and_names_are_rejected_before_any_request() {
    for agent in [
        "",
        "http://",
        "ftp://127.0.0.1",
        "127.0.0.1:port",
        "127.0.0.1:1/?token=secret",
    ] {
        assert_eq!(
            Client::new(agent).unwrap_err().find(),
            Some(&ConsulError::BadAgent),
            "{agent}"
        );
    }
    let (agent, targets) = start_mock_agent(&[]);
    let consul = Client::new(agent.address().to_string()).unwrap();
    assert_eq!(
        consul.deregister("..").wait().unwrap_err().kind(),
        ErrorKind::InvalidInput
    );
    assert!(consul.token("a\r\nX-Other: b").services().wait().is_err());
    assert!(targets.lock().unwrap().is_empty());
}

#[test]
fn an_instance_with_an_invalid_address_is_skipped() {
    let entry = |host| {
        let node = r#""Node": {"Node": "n", "Address": "::1"}"#;
        format!(r#"{{{node}, "Service": {{"ID": "i", "Address": "{host}", "Port": 1}}}}"#)
    };
    let body = format!("[{}, {}]", entry("http://oops"), entry("127.0.0.1"));
    let agent = Server::new(async move |_: Request| {
        Response::new(Status::OK, body.clone()).with_header("X-Consul-Index", "1")
    });
    let agent = agent.start("127.0.0.1:0").unwrap();
    let consul = Client::new(agent.address().to_string()).unwrap();
    let upstream = Upstream::builder("mixed").discover(consul.watch("mixed"));
    let upstream = upstream.register().unwrap();
    wait_until("the valid instance is a member", || {
        get_members(&upstream) == [("127.0.0.1:1".into(), 1)]
    });
    wf::upstream::Names::current().remove("mixed");
}

#[test]
fn a_query_waits_100_ms_to_10_minutes_and_times_out_10_seconds_after_the_jitter() {
    for (requested, wait) in [
        (99, 100),
        (100, 100),
        (600_000, 600_000),
        (600_001, 600_000),
    ] {
        let runtime = TestRuntime::paused(1);
        let (sender, receiver) = std::sync::mpsc::channel();
        let agent = Server::new(async move |request: Request| {
            if request.target().contains("index=") {
                sender.send(request.target().to_owned()).unwrap();
                std::future::pending::<()>().await;
            }
            Response::new(Status::OK, "[]").with_header("X-Consul-Index", "1")
        });
        let agent = agent.start("127.0.0.1:0").unwrap();
        let consul = Client::new(agent.address().to_string()).unwrap();
        let mut watch = consul.watch(Query::new("web").wait(Duration::from_millis(requested)));
        watch.changed().wait().unwrap();
        runtime.advance(Duration::from_millis(100));
        let failure = wf::spawn(async move { (watch.changed().await, wf::Instant::now()) });
        let target = receiver.recv_timeout(TEST_TIMEOUT).unwrap();
        assert!(target.contains(&format!("wait={wait}ms")), "{target}");

        let timeout = Duration::from_millis(wait) * 17 / 16 + Duration::from_secs(10);
        let expected_time = runtime.now() + timeout;
        runtime.advance_to_timeout(timeout, || ());
        let (result, failed_at) = failure.wait().unwrap();
        assert_eq!(
            (result.unwrap_err().kind(), failed_at),
            (ErrorKind::TimedOut, expected_time)
        );
    }
}

#[test]
fn a_check_serializes_its_durations() {
    let (check, ms) = (Check::tcp("a:1"), Duration::from_millis);
    let customized = check.clone().interval(ms(1001)).timeout(ms(999));
    for (check, expected) in [
        (check, [Some("5s"), Some("10s"), None]),
        (
            customized.deregister_after(ms(60_001)),
            ["1001ms", "999ms", "60001ms"].map(Some),
        ),
    ] {
        let json = serde_json::to_value(check).unwrap();
        let fields = ["Interval", "Timeout", "DeregisterCriticalServiceAfter"];
        assert_eq!(fields.map(|field| json[field].as_str()), expected);
    }
}
