//! The limits of connections and of topology queries, on a paused clock.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use wf_comm::{ClientSettings, Running, ServerSettings};
use wf_poller::spawn;
use wf_proto_redis::{Client, Request, Server, Servers, Value};
use wf_testkit::{MockConnection, MockServer, TestRuntime, wait};

/// A node with every slot. It replies to `GET n` with MOVED until it has received `n` GETs.
struct MockNode {
    server: Running,
    map_query_count: Arc<AtomicU32>,
    runtime: TestRuntime,
}

impl MockNode {
    fn start() -> Self {
        let runtime = TestRuntime::paused(1);
        let map_query_count = Arc::new(AtomicU32::new(0));
        let (query_count, get_count) = (map_query_count.clone(), AtomicU32::new(0));
        let server = Server::new(async move |request: Request| {
            let port = request.connection().server().address().ip().unwrap().port();
            match (request.name(), request.arg::<u32>(0)) {
                ("CLUSTER", _) if request.args()[0] == "SLOTS" => {
                    query_count.fetch_add(1, SeqCst);
                    let own_address = Value::Array(vec!["".into(), u32::from(port).into()]);
                    vec![vec![0.into(), 16383.into(), own_address]].into()
                }
                ("GET", Ok(redirect_count)) if get_count.fetch_add(1, SeqCst) >= redirect_count => {
                    "value".into()
                }
                ("GET", _) => Value::error(format!("MOVED 1 :{port}")),
                _ => Value::error("ERR unknown"),
            }
        });
        let server = server.start("127.0.0.1:0").unwrap();
        Self {
            server,
            map_query_count,
            runtime,
        }
    }

    fn create_client(&self, first_seed: Option<String>) -> Client {
        let seeds = first_seed
            .into_iter()
            .chain([self.server.address().to_string()]);
        Client::new(Servers::cluster(
            seeds.map(|seed| format!("redis://{seed}")),
        ))
        .unwrap()
    }

    /// Advances the clock by `milliseconds`, and returns the number of CLUSTER SLOTS queries.
    fn count_map_queries_after(&self, milliseconds: u64) -> u32 {
        self.runtime
            .advance_and_run(Duration::from_millis(milliseconds));
        self.map_query_count.load(SeqCst)
    }
}

fn does_get_succeed(redis: &Client, redirect_count: &str) -> bool {
    wait(redis.get::<String>(redirect_count)).is_ok()
}

#[test]
fn eight_redirects_are_followed_and_refreshes_are_50_ms_apart() {
    for (redirect_count, expected) in [("8", true), ("9", false)] {
        let node = MockNode::start();
        assert_eq!(
            does_get_succeed(&node.create_client(None), redirect_count),
            expected
        );
        assert_eq!(
            [49, 1].map(|step| node.count_map_queries_after(step)),
            [1, 2]
        );
    }
}

#[test]
fn a_map_in_use_is_refreshed_at_5_seconds() {
    let node = MockNode::start();
    let redis = node.create_client(None);
    for (milliseconds, map_query_count) in [(0, 1), (4999, 1), (1, 2)] {
        node.count_map_queries_after(milliseconds);
        assert!(does_get_succeed(&redis, "0"));
        assert_eq!(node.count_map_queries_after(0), map_query_count);
    }
}

#[test]
fn a_topology_query_times_out_after_2_seconds() {
    let (node, unresponsive) = (MockNode::start(), MockServer::bind());
    let redis = node.create_client(Some(unresponsive.address().to_string()));
    let _call = spawn(redis.get::<String>("0"));
    assert_eq!(
        [1999, 1].map(|step| node.count_map_queries_after(step)),
        [0, 1]
    );
}

#[test]
fn a_connection_is_shared_by_16_384_calls() {
    let (node, unresponsive) = (MockNode::start(), MockServer::bind());
    let redis = Client::new(format!("redis://{}", unresponsive.address())).unwrap();
    for (call_count, connections) in [(16_384, 1), (1, 2)] {
        (0..call_count).for_each(|_| spawn(redis.get::<String>("a")).detach());
        node.count_map_queries_after(0);
        assert_eq!(redis.load().connections, connections);
    }
}

#[test]
fn an_incomplete_command_has_the_stream_timeout_from_64_kib() {
    let node = MockNode::start();
    let settings = ServerSettings {
        stream_timeout: Duration::MAX,
        ..Default::default()
    };
    let server = Server::new(async |_: Request| Value::ok()).settings(settings);
    let server = server.start("127.0.0.1:0").unwrap();
    for (size, is_large) in [((64 << 10) - 1, false), (64 << 10, true)] {
        let mut connection = MockConnection::connect(server.address());
        // The header of an unfinished string counts.
        let partial_command = format!("*1\r\n$99999\r\n{}", "x".repeat(size - 8));
        connection.send(partial_command);
        node.count_map_queries_after(30_000);
        assert_eq!(connection.is_readable(), !is_large);
    }
}

#[test]
fn a_subscription_reconnects_with_jittered_backoff_from_20_ms_to_1_s() {
    let (node, server) = (MockNode::start(), MockServer::bind());
    let settings = ClientSettings {
        retries: 0,
        ..Default::default()
    };
    let url = format!("redis://{}", server.address());
    let redis = Client::with_settings(url, settings).unwrap();
    let subscribing = spawn(async move { redis.subscribe(["a"]).await });
    let mut connection = server.accept();
    connection.receive(26);
    connection.send("*3\r\n$9\r\nsubscribe\r\n$1\r\na\r\n:1\r\n");
    let _subscription = wait(subscribing).unwrap().unwrap();
    connection.close();
    for backoff in [20, 40, 80, 160, 320, 640, 1000, 1000] {
        for (step, has_connected) in [(backoff / 2 - 1, false), (backoff / 2 + 1, true)] {
            node.count_map_queries_after(step);
            let accepted = server.try_accept().map(MockConnection::close);
            assert_eq!(accepted.is_some(), has_connected, "within {backoff} ms");
        }
    }
}
