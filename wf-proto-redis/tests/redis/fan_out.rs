//! Cluster commands and subscriptions that involve several nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;

use wf_comm::names::{NameService, Pending};
use wf_comm::tls::{ClientTls, Roots};
use wf_comm::{ClientSettings, ErrorKind};
use wf_poller::spawn;
use wf_proto_redis::{Client, Command, ServerError, Servers, Value};
use wf_testkit::tls::Certificate;
use wf_testkit::{allocate_address, wait_until};

use super::support::*;

fn create_client(nodes: &[Redis]) -> Client {
    Client::new(Servers::cluster([nodes[0].url()])).unwrap()
}

#[test]
fn commands_follow_their_request_and_response_policies() {
    for program in PROGRAMS {
        let Some(nodes) = start_cluster(program, || "rename-command UNLINK DEL2".into()) else {
            continue;
        };
        let redis = create_client(&nodes);
        expect_ok(redis.pipeline::<()>((0..30).map(|key| Command::set(key, key))));
        assert_eq!(expect_ok(redis.call::<u32>(parse_command("DBSIZE"))), 30);
        assert!(
            expect_ok(redis.call::<BTreeSet<u32>>(parse_command("KEYS *")))
                .into_iter()
                .eq(0..30)
        );
        assert!(
            expect_ok(redis.mget::<u32>(0..31))
                .into_iter()
                .eq((0..30).map(Some).chain([None]))
        );
        assert_eq!(
            expect_ok(redis.call::<u32>(parse_command("EXISTS 1 2 3 1 none"))),
            4
        );
        assert_eq!(
            expect_ok(redis.call::<u32>(parse_command("DEL").args(0..10))),
            10
        );
        assert_eq!(
            expect_ok(redis.call::<u32>(parse_command("DEL2").args(5..15))),
            5
        );
        assert_eq!(
            expect_error_code(redis.call::<()>(parse_command("MSETNX a 1 b 2"))),
            "CROSSSLOT"
        );
        assert_eq!(
            expect_error_code(redis.call::<()>(parse_command("MSET a 1 b"))),
            "CROSSSLOT"
        );

        // Valkey 9.1 would accept this, and store `b` on a node that does not own it.
        expect_error(redis.call::<()>(parse_command("MSETEX 2 a 1 b 2 EX 60")));

        let command_lines = [
            "SET c 3",
            "FLUSHALL",
            "MSET a 1 b 2",
            "INCR b",
            "MGET c b a",
            "DBSIZE",
        ];
        let (_, _, _, _, values, size): ((), (), (), i64, Vec<Option<u32>>, u32) =
            expect_ok(redis.pipeline(command_lines.map(parse_command)));
        assert_eq!((values, size), (vec![None, Some(3), Some(1)], 2));
        expect_ok(redis.del("b"));
        assert_eq!(
            expect_ok(redis.call::<String>(parse_command("RANDOMKEY"))),
            "a"
        );

        let digest: String = expect_ok(redis.call(parse_command("SCRIPT LOAD").arg("return 1")));
        let exists = format!("SCRIPT EXISTS {digest}");
        assert!(nodes.iter().all(|node| node.query::<(bool,)>(&exists).0));
        nodes[2].query::<()>("SCRIPT FLUSH");
        assert_eq!(
            expect_ok(redis.call::<(bool,)>(parse_command(&exists))),
            (false,)
        );

        let reports: BTreeMap<String, String> = expect_ok(redis.call(parse_command("INFO server")));
        let primaries = nodes[..3].iter().map(|node| node.address.to_string());
        assert_eq!(
            BTreeSet::from_iter(reports.into_keys()),
            primaries.collect()
        );
        for call in [
            redis.transaction::<Value>([parse_command("FLUSHALL")]),
            redis.call(parse_command("SCAN 0")),
        ] {
            assert_eq!(expect_error(call).kind(), ErrorKind::InvalidInput);
        }
    }
}

#[test]
fn keyspace_events_come_from_every_primary_and_other_messages_come_once() {
    let Some(nodes) = start_cluster(PROGRAMS[0], || "notify-keyspace-events E$".into()) else {
        return;
    };
    let redis = create_client(&nodes);
    let by_channel = expect_ok(redis.subscribe(["__keyevent@0__:set", "news"]));
    let by_pattern = expect_ok(redis.subscribe(["other"]));
    expect_ok(by_pattern.topics().psubscribe(["*"]));
    expect_ok(redis.publish("news", "once"));
    expect_ok(redis.pipeline::<()>((0..30).map(|key| Command::set(key, key))));
    for (mut subscription, pattern) in [(by_channel, ""), (by_pattern, "*")] {
        let mut received = Vec::from_iter((0..31).map(|_| read_event(&mut subscription)));
        let events = (0..30).map(|key| format!("{pattern} __keyevent@0__:set {key}"));
        let mut expected = Vec::from_iter(events.chain([format!("{pattern} news once")]));
        received.sort();
        expected.sort();
        assert_eq!(received, expected);
    }

    let mut subscription = expect_ok(redis.subscribe(["__keyevent@0__:set"]));
    nodes[2].query::<()>("CLIENT KILL TYPE pubsub");
    assert_eq!(read_event(&mut subscription), "gap");
    expect_ok(redis.set("a", 1));
    assert_eq!(read_event(&mut subscription), " __keyevent@0__:set a");
}

#[test]
fn calls_and_subscriptions_switch_from_a_hung_primary_after_its_failover() {
    let Some(nodes) = start_cluster(PROGRAMS[0], || "cluster-node-timeout 3000".into()) else {
        return;
    };
    let primary_id: String = nodes[0].query("CLUSTER MYID");
    nodes[3].query::<()>(&format!("CLUSTER REPLICATE {primary_id}"));
    let redis = create_client(&nodes);
    expect_ok(redis.set("b", 1));
    wait_until("the replica has the key", || {
        nodes[3].query::<u32>("DBSIZE") == 1
    });
    let mut subscription = expect_ok(redis.subscribe(["news"]));
    nodes[0].signal("STOP");
    let read = spawn(redis.get::<u32>("b"));
    nodes[3].query::<()>("CLUSTER FAILOVER TAKEOVER");
    assert_eq!(expect_ok(read).unwrap(), Some(1));
    assert_eq!(read_event(&mut subscription), "gap");
}

#[test]
fn an_error_from_one_node_reports_that_the_other_parts_ran() {
    let Some(nodes) = start_cluster(PROGRAMS[0], String::new) else {
        return;
    };
    let redis = create_client(&nodes);
    // The key `a` belongs to this node, and `b` to the first.
    nodes[2].query::<()>("ACL SETUSER default -@write");
    for (command_line, expected_suffix) in [
        ("MSET a 1 b 2", "1 of its 2 parts ran)"),
        ("DEL a b", "1 of its 2 parts ran)"),
        ("FLUSHALL", "2 of its 3 parts ran)"),
    ] {
        let error = expect_error(redis.call::<()>(parse_command(command_line)));
        assert_eq!(error.find().map(ServerError::code), Some("NOPERM"));
        assert!(error.to_string().ends_with(expected_suffix), "{error}");
    }
    let error = expect_error(redis.mset([("a", 1), ("{a}2", 2)]));
    assert!(!error.to_string().contains("parts ran"), "{error}");
}

/// Resolves every name to the loopback address.
#[derive(Debug)]
struct LoopbackResolver;

impl NameService for LoopbackResolver {
    fn resolve(&self, _: &str, port: u16) -> Pending<Vec<SocketAddr>> {
        Box::pin(async move { Ok(vec![([127, 0, 0, 1], port).into()]) })
    }
}

#[test]
fn tls_nodes_are_verified_by_their_announced_host_name_or_by_the_seed_name() {
    let directory = tempfile::tempdir().unwrap();
    let (mut roots, mut tls_ports) = (String::new(), Vec::new());
    let create_config = || {
        let has_host_name = tls_ports.len() == 1;
        let name = if has_host_name {
            "node.test"
        } else {
            "seed.test"
        };
        let file = directory.path().join(name);
        if !file.exists() {
            let certificate = Certificate::self_signed(&[name]);
            roots += &certificate.chain_pem;
            std::fs::write(&file, certificate.chain_pem + &certificate.key_pem).unwrap();
        }
        let (port, file) = (
            *tls_ports.push_mut(allocate_address().port()),
            file.display(),
        );
        let host_name = if has_host_name { name } else { "\"\"" };
        format!(
            "tls-port {port}\ntls-cert-file {file}\ntls-key-file {file}\ntls-auth-clients no\n\
             cluster-announce-hostname {host_name}"
        )
    };
    let Some(_nodes) = start_cluster(PROGRAMS[0], create_config) else {
        return;
    };
    let settings = ClientSettings {
        tls: ClientTls::default().roots(Roots::from_pem(roots.as_bytes()).unwrap()),
        names: Some(Arc::new(LoopbackResolver)),
        ..Default::default()
    };
    let seed = format!("rediss://seed.test:{}", tls_ports[0]);
    let redis = Client::with_settings(Servers::cluster([seed]), settings).unwrap();
    expect_ok(redis.pipeline::<()>((0..30).map(|key| Command::set(key, key))));
    assert_eq!(expect_ok(redis.call::<u32>(parse_command("DBSIZE"))), 30);
}
