use std::io::Write;
use std::os::unix::net::UnixStream;
use std::pin::Pin;
use std::process::Stdio;
use std::task::{Context, Waker};
use std::time::Duration;

use wf::http::{Method, Request, Router, Server};
use wf::observe::{self, Settings};
use wf::upstream::Upstream;
use wf::{ServerSettings, Task, redis};
use wf_testkit::{Process, wait_until};

use crate::support::*;

const METRICS_ONLY: Settings = Settings {
    spans: false,
    in_flight: false,
    ..Settings::LOCAL
};

fn scrape_metrics() -> String {
    let page = async {
        let request = Request::new(Method::GET, "/metrics")?;
        observe::metrics_page()(request).await?.text().await
    };
    wf::block_on(page).unwrap().unwrap()
}

/// Waits for a metrics line that starts with `prefix`, in which `'` stands for `"`.
#[track_caller]
fn wait_for_metric(prefix: &str) {
    let prefix = prefix.replace('\'', "\"");
    wait_until(&format!("the metrics contain {prefix}"), || {
        scrape_metrics()
            .split_inclusive('\n')
            .any(|line| line.starts_with(&prefix))
    });
}

#[test]
fn a_server_and_a_client_are_counted_until_they_are_dropped() {
    let _guard = lock_and_apply(METRICS_ONLY);
    let runtime = wf::Runtime::builder().name("counted").pollers(2);
    let runtime = runtime.build().unwrap();
    let entered = runtime.enter();
    let router = Router::new().get("/users/{id}", async |_| wf::go("say \"hi\"", || "hi").await);
    let (server, client) = (router.server().start(ANY_PORT).unwrap(), create_client());
    for target in ["/users/1", "/users/2", "/users/3", "/elsewhere"] {
        client.get(format_url(&server, target)).wait().unwrap();
    }
    let unknown_method_request =
        client.request("UNKNOWN".parse().unwrap(), format_url(&server, "/users/4"));
    unknown_method_request.wait().unwrap();

    let address = server.address().to_string();
    let server_series =
        format!("wf_server_request_duration_seconds_count{{protocol='http',server='{address}'");
    wait_for_metric(&format!(
        "{server_series},operation='GET',route='/users/{{id}}',status='200'}} 3\n"
    ));
    wait_for_metric(&format!(
        "{server_series},operation='GET',route='',status='404'}} 1\n"
    ));
    wait_for_metric(&format!(
        "{server_series},operation='_OTHER',route='/users/{{id}}',status='405'}} 1\n"
    ));
    wait_for_metric(&format!(
        "wf_server_connections{{protocol='http',server='{address}'}} "
    ));
    let peer = format!("{{protocol='http',peer='{address}'");
    wait_for_metric(&format!(
        "wf_client_call_duration_seconds_count{peer},operation='GET',status='200'}} 3\n"
    ));
    wait_for_metric(&format!("wf_client_pool_wait_seconds_count{peer}}} "));
    wait_for_metric(&format!("wf_client_pool_waiting_calls{peer}}} 0\n"));
    wait_for_metric("wf_job_wait_seconds_count{pool='compute',queue='say \\'hi\\''} 3\n");
    wait_for_metric("wf_pool_threads{pool='compute'} ");
    wait_for_metric("wf_poller_turn_duration_seconds_count{runtime='counted',poller='0'} ");

    drop((client, server));
    wait_until("the client and server series are removed", || {
        !scrape_metrics().contains(&format!("\"{address}\""))
    });
    drop(entered);
    drop(runtime);
    wait_until("the poller series are removed", || {
        !scrape_metrics().contains("counted")
    });
}

#[test]
fn shed_requests_are_counted() {
    let _guard = lock_and_apply(METRICS_ONLY);
    let server = Server::new(async |request: Request| request.connection().closed().await);
    let server = server.settings(ServerSettings {
        max_in_flight: 1,
        ..ServerSettings::default()
    });
    let server = server.start(ANY_PORT).unwrap();
    let labels = format!("{{protocol='http',server='{}'}}", server.address());
    let _pending_call =
        wf::spawn(create_client().get(format_url(&server, "/")).into_future()).abort_on_drop();
    wait_for_metric(&format!("wf_server_requests_in_flight{labels} 1\n"));
    assert_eq!(get_status(&server, "/"), 503);
    wait_for_metric(&format!("wf_server_shed_requests_total{labels} 1\n"));
}

#[test]
fn failures_are_counted_after_the_label_limit_is_reached() {
    let _guard = lock_and_apply(METRICS_ONLY);
    let runtime = wf::Runtime::builder().pollers(1).build().unwrap();
    let _entered = runtime.enter();
    let handler = async |request: redis::Request| match request.name() {
        "GET" => redis::Value::error("BUSY"),
        _ => redis::Value::ok(),
    };
    let server = redis::Server::new(handler).start(ANY_PORT).unwrap();
    let client = redis::Client::new(format!("redis://{}", server.address())).unwrap();
    let names = (1..=16).flat_map(|x| (1..=17).map(move |y| "X".repeat(x) + &"Y".repeat(y)));
    let replies = client.pipeline::<Vec<String>>(names.map(|name| redis::Command::new(&name)));
    replies.wait().unwrap();
    assert!(client.get::<String>("key").wait().is_err());
    wait_for_metric(&format!(
        "wf_server_request_duration_seconds_count{{protocol='redis',server='{}',\
        operation='_OTHER',route='_OTHER',status='BUSY'}} 1\n",
        server.address()
    ));
}

#[test]
fn peer_label_limit_applies_per_client() {
    let _guard = lock_and_apply(METRICS_ONLY);
    let crawler = create_client();
    let servers =
        Vec::from_iter((0..65).map(|_| Server::new(async |_| "hi").start(ANY_PORT).unwrap()));
    for server in &servers {
        crawler.get(format_url(server, "/")).wait().unwrap();
    }
    let expect_one_call = |peer: &dyn std::fmt::Display| {
        let series = "wf_client_call_duration_seconds_count";
        wait_for_metric(&format!(
            "{series}{{protocol='http',peer='{peer}',operation='GET',status='200'}} 1\n"
        ));
    };
    expect_one_call(servers[63].address());
    expect_one_call(&"_OTHER");
    let second_client = create_client();
    second_client
        .get(format_url(&servers[64], "/"))
        .wait()
        .unwrap();
    expect_one_call(servers[64].address());
}

#[test]
fn job_that_times_out_in_its_queue_records_its_status_and_wait_time() {
    let _guard = lock_and_apply(METRICS_ONLY);
    let (pool, (unblock_sender, unblock_receiver)) =
        (wf::ComputePool::new(1), std::sync::mpsc::channel::<()>());
    let (started_sender, started_receiver) = std::sync::mpsc::channel();
    let blocker = wf::spawn(pool.go("blocker", move || {
        (started_sender.send(()), unblock_receiver.recv())
    }))
    .abort_on_drop();
    started_receiver.recv().unwrap();
    let mut starved = pool.go("starved", || ());
    let cx = &mut Context::from_waker(Waker::noop());
    assert!(Pin::new(&mut starved).poll(cx).is_pending());
    let result = starved.timeout(Duration::ZERO).wait();
    assert_eq!(result.unwrap_err().kind(), wf::ErrorKind::TimedOut);
    drop((unblock_sender, blocker));
    let labels = "{pool='compute',queue='starved'";
    wait_for_metric(&format!(
        "wf_job_duration_seconds_count{labels},status='timed_out'}} 1\n"
    ));
    wait_for_metric(&format!("wf_job_wait_seconds_count{labels}}} 1\n"));
}

#[test]
fn member_series_record_latency_and_ejections_until_removal() {
    let _guard = lock_and_apply(METRICS_ONLY);
    let server = Server::new(async |_: Request| "up")
        .start(ANY_PORT)
        .unwrap();
    let (reachable, (_directory, unreachable)) =
        (server.address().to_string(), create_unused_address());
    let upstream = Upstream::builder("timed").members([&*unreachable, &*reachable]);
    let upstream = upstream.max_fails(1).recovery(Duration::from_secs(3600));
    let (upstream, client) = (upstream.register().unwrap(), create_client());
    let call = || assert_eq!(client.get("http://timed/").text().wait().unwrap(), "up");
    wait_until("the unreachable member is tried", || {
        call();
        scrape_metrics().contains(&format!("member=\"{unreachable}\",status=\"io\""))
    });
    let format_labels = |member| format!("{{upstream='timed',member='{member}'");
    wait_for_metric(&format!(
        "wf_upstream_attempt_duration_seconds_count{},status='200'}} ",
        format_labels(&reachable)
    ));
    wait_for_metric(&format!(
        "wf_upstream_member_up{}}} 1\n",
        format_labels(&reachable)
    ));
    wait_for_metric(&format!(
        "wf_upstream_member_up{}}} 0\n",
        format_labels(&unreachable)
    ));
    wait_for_metric(&format!(
        "wf_upstream_member_ejections_total{}}} 1\n",
        format_labels(&unreachable)
    ));

    upstream.remove(&unreachable).unwrap();
    assert!(!scrape_metrics().contains(&format!("member=\"{unreachable}\"")));
    // Remove the upstream: its series name a port that a later test may reuse.
    wf::upstream::Names::current().remove("timed");
}

/// Prints the number of metric families that Prometheus's parser finds, or nothing if the parser is
/// not installed.
const PARSER_SCRIPT: &str = "
import importlib, sys
text = sys.stdin.read()
try: parser = importlib.import_module(sys.argv[1])
except ImportError: sys.exit()
print(sum(f.type != 'unknown' for f in parser.text_string_to_metric_families(text)))";

#[test]
fn the_example_serves_both_pages_and_prometheus_can_parse_them() {
    let _guard = lock_and_apply(Settings::default());
    let (directory, address) = create_unused_address();
    let mut example = wf_testkit::find_example("observed");
    example.args(["--listen", &address]);
    let _example = Process(example.stderr(Stdio::null()).spawn().unwrap());
    let socket = directory.path().join("socket");
    wait_until("the example listens", || {
        UnixStream::connect(&socket).is_ok()
    });
    let upstream = Upstream::builder("example").member(&*address);
    upstream.register().unwrap();
    let get = |target: &str| create_client().get(format!("http://example{target}"));
    assert!(
        get("/quote/0")
            .text()
            .wait()
            .unwrap()
            .starts_with("100.00 in trace ")
    );
    let _slow_call = wf::spawn(get("/quote/60000").into_future()).abort_on_drop();
    wait_until("the slow call is listed", || {
        let page = get("/in-flight").text().wait().unwrap();
        page.contains("called response  http GET /price/60000 to prices:80")
    });

    for (accept, parser) in [
        ("text/plain", "prometheus_client.parser"),
        (
            "application/openmetrics-text",
            "prometheus_client.openmetrics.parser",
        ),
    ] {
        let response = get("/metrics").header("Accept", accept).wait().unwrap();
        assert!(response.header("content-type").unwrap().starts_with(accept));
        let text = response.text().wait().unwrap();
        let Some(mut python) = wf_testkit::find_program("python3") else {
            continue;
        };
        python
            .args(["-c", PARSER_SCRIPT, parser])
            .stdin(Stdio::piped());
        let mut python = python.stdout(Stdio::piped()).spawn().unwrap();
        python
            .stdin
            .take()
            .unwrap()
            .write_all(text.as_bytes())
            .unwrap();
        let output = python.wait_with_output().unwrap();
        assert!(output.status.success(), "{text}");
        match str::from_utf8(&output.stdout).unwrap().trim() {
            "" => wf_testkit::report_missing("Python's prometheus_client"),
            families => assert_eq!(families, text.matches("# TYPE ").count().to_string()),
        }
    }
}
