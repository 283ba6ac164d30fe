//! Several servers: a cluster, a primary behind a sentinel, and shards.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use wf_poller::spawn;
use wf_proto_redis::{Client, ClientError, Command, Request, Script, Server, Servers, Value, slot};
use wf_testkit::{MockServer, allocate_address, wait, wait_until};
use wf_upstream::{Policy, Upstream};

use super::support::*;

fn move_slot(slot: u16, from: &Redis, to: &Redis, nodes: &[Redis]) {
    let (old, new): (String, String) = (from.query("CLUSTER MYID"), to.query("CLUSTER MYID"));
    to.query::<()>(&format!("CLUSTER SETSLOT {slot} IMPORTING {old}"));
    from.query::<()>(&format!("CLUSTER SETSLOT {slot} MIGRATING {new}"));
    while let [key] = &from.query::<Vec<String>>(&format!("CLUSTER GETKEYSINSLOT {slot} 1"))[..] {
        from.query::<()>(&format!(
            "MIGRATE 127.0.0.1 {} {key} 0 20000",
            to.address.port()
        ));
    }
    // The load must reach the slot during its migration, however the threads are scheduled.
    wait_until("a command is redirected", || {
        to.get_info_field("cmdstat_asking:calls=") > 0
    });
    for node in [to, from].into_iter().chain(nodes) {
        node.query::<()>(&format!("CLUSTER SETSLOT {slot} NODE {new}"));
    }
}

#[test]
fn each_key_reaches_its_node_and_a_slot_migration_loses_no_write() {
    let Some(nodes) = start_cluster(PROGRAMS[0], || "".into()) else {
        return;
    };
    let dead_seed = format!("redis://{}", allocate_address());
    let redis = Client::new(Servers::cluster([dead_seed, nodes[0].url()])).unwrap();
    expect_ok(redis.pipeline::<Vec<()>>((0..600).map(|n| Command::set(n, n))));
    let values: Vec<u32> = expect_ok(redis.pipeline((0..600).map(Command::get)));
    assert!(values.into_iter().eq(0..600));
    assert_eq!(
        BTreeSet::from_iter(expect_ok(redis.scan::<u32>("*").collect())).len(),
        600
    );
    assert!(
        nodes
            .iter()
            .all(|node| node.get_info_field("errorstat_MOVED:count=") == 0)
    );
    assert_eq!(
        expect_error_code(redis.call::<()>(parse_command("SUNION a b"))),
        "CROSSSLOT"
    );
    expect_ok(redis.pipeline::<()>([Command::set("a", 1), parse_command("WAIT 0 1")]));
    assert_eq!(nodes[2].get_info_field("cmdstat_wait:calls="), 1);
    let script = "redis.call('INCR', KEYS[1]) return redis.error_reply('TRYAGAIN later')";
    let script_call = redis.eval::<()>(&Script::new(script), ["a"], [0]);
    assert_eq!(
        (&*expect_error_code(script_call), expect_ok(redis.get("a"))),
        ("TRYAGAIN", Some(2))
    );
    let mut subscription = expect_ok(redis.subscribe(["news"]));
    nodes[2].query::<()>("PUBLISH news 1");
    expect_ok(subscription.next());

    let stop = Arc::new(AtomicBool::new(false));
    let spawn_counter = |task: u32| {
        let (redis, stop, key) = (redis.clone(), stop.clone(), format!("{{b}}{task}"));
        spawn(async move {
            let mut expected = 0;
            while !stop.load(Relaxed) {
                let increments = [Command::incr(&key), Command::incr(&key)];
                let sums = match task % 3 {
                    0 => (redis.incr(&key).await?, redis.incr(&key).await?),
                    1 => redis.pipeline(increments).await?,
                    _ => redis.transaction(increments).await?,
                };
                assert_eq!(sums, (expected + 1, expected + 2));
                expected += 2;
            }
            Ok::<_, wf_comm::Error>(expected)
        })
    };
    let tasks: Vec<_> = (0..9).map(spawn_counter).collect();
    wait_until("the load runs", || {
        (0..9).all(|task| expect_ok(redis.exists(format!("{{b}}{task}"))))
    });
    let stale_client = Client::new(Servers::cluster([nodes[0].url()])).unwrap();
    expect_ok(stale_client.ping());
    move_slot(slot(b"b"), &nodes[0], &nodes[1], &nodes);
    move_slot(slot(b"b"), &nodes[1], &nodes[3], &nodes);
    stop.store(true, Relaxed);
    for (task, count) in tasks.into_iter().enumerate() {
        let count = expect_ok(count).unwrap();
        assert_eq!(nodes[3].query::<i64>(&format!("GET {{b}}{task}")), count);
    }
    let mut watch = expect_ok(stale_client.watch(["{b}w"]));
    assert_eq!(
        expect_ok(watch.transaction([Command::incr("{b}w")])),
        Some((1,))
    );
}

#[test]
fn the_slot_map_follows_a_failover() {
    let Some(mut nodes) = start_cluster(PROGRAMS[0], || "".into()) else {
        return;
    };
    let primary: String = nodes[0].query("CLUSTER MYID");
    nodes[3].query::<()>(&format!("CLUSTER REPLICATE {primary}"));
    let redis = Client::new(Servers::cluster([nodes[0].url()])).unwrap();
    expect_ok(redis.set("b", 1));
    wait_until("the replica has the key", || {
        wait(nodes[3].client().call::<u32>(parse_command("DBSIZE"))).ok() == Some(1)
    });
    nodes[0].kill();
    nodes[3].query::<()>("CLUSTER FAILOVER TAKEOVER");
    wait_until("the new primary is found", || {
        wait(redis.get("b")).ok() == Some(Some(1))
    });
    assert_eq!(expect_ok(redis.incr("b")), 2);
}

#[test]
fn a_redirect_to_an_unlisted_address_is_not_followed() {
    let unlisted_server = MockServer::bind();
    let unlisted_address = unlisted_server.address();
    let node = Server::new(async move |request: Request| {
        let port = request.connection().server().address().ip().unwrap().port();
        let own_address = Value::Array(vec!["".into(), u32::from(port).into()]);
        match request.name() {
            "AUTH" => Value::ok(),
            "CLUSTER" if request.args()[0] == "SLOTS" => {
                vec![vec![0.into(), 16383.into(), own_address]].into()
            }
            "GET" if request.args()[0] == "loop" => Value::error(format!("MOVED 1 :{port}")),
            "GET" => Value::error(format!("{} 1 {unlisted_address}", request.args()[0])),
            _ => Value::error("ERR unknown"),
        }
    });
    let node = node.start("127.0.0.1:0").unwrap();
    let redis = Client::new(Servers::cluster([format!(
        "redis://:pw@{}",
        node.address()
    )]))
    .unwrap();
    for kind in ["MOVED", "ASK"] {
        let error = expect_error(redis.get::<u32>(kind));
        assert_eq!(
            error.find(),
            Some(&ClientError::UnlistedNode(unlisted_address.to_string()))
        );
    }
    assert_eq!(expect_error_code(redis.get::<u32>("loop")), "MOVED");
    assert!(unlisted_server.try_accept().is_none());
}

#[test]
fn the_primary_is_found_through_a_sentinel_and_followed() {
    let (mut old, new) = (redis!(), redis!());
    let monitor = |server: &Redis| {
        format!(
            "sentinel monitor Main 127.0.0.1 {} 2",
            server.address.port()
        )
    };
    let sentinel = redis!(monitor(&old));
    let set_primary = |server: &Redis| {
        sentinel.query::<()>("SENTINEL REMOVE Main");
        sentinel.query::<()>(&monitor(server));
    };
    let urls = [format!("redis://{}", allocate_address()), sentinel.url()];
    let redis = Client::new(Servers::sentinel(urls.clone(), "redis://Main")).unwrap();
    expect_ok(redis.set("k", 1));
    assert_eq!(old.query::<u32>("GET k"), 1);

    let second_client = Client::new(Servers::sentinel(urls.clone(), "redis://Main")).unwrap();
    expect_ok(second_client.ping());

    // The old primary is demoted while its connections stay open.
    set_primary(&new);
    old.query::<()>(&format!(
        "REPLICAOF 127.0.0.1 {}",
        allocate_address().port()
    ));
    expect_ok(redis.set("k", 2));
    // The replica executes the read, so the write must not be resent after it.
    let write_then_read =
        second_client.pipeline::<((), u32)>([Command::set("k", 3), Command::get("k")]);
    assert_eq!(expect_error_code(write_then_read), "READONLY");
    assert_eq!(new.query::<u32>("GET k"), 2);
    set_primary(&old);
    let new_client = Client::new(Servers::sentinel(urls.clone(), "redis://Main")).unwrap();
    assert_eq!(
        expect_error(new_client.ping()).find(),
        Some(&ClientError::NotPrimary)
    );
    old.kill();
    set_primary(&new);
    assert_eq!(expect_ok(new_client.get("k")), Some(2));

    let unknown_name_client = Client::new(Servers::sentinel(urls, "redis://other")).unwrap();
    assert_eq!(
        expect_error(unknown_name_client.ping()).find(),
        Some(&ClientError::UnknownPrimary("other".into()))
    );
}

#[test]
fn the_keys_of_a_dead_shard_fail_and_reach_no_other_shard() {
    let mut shards = [redis!(), redis!()];
    let members = shards.iter().map(|shard| shard.address.to_string());
    let builder = Upstream::builder("shards").policy(Policy::ConsistentHash);
    let _upstream = builder.members(members).register().unwrap();
    let redis = Client::new("redis://shards").unwrap();
    expect_ok(redis.pipeline::<Vec<()>>((0..60).map(|n| Command::set(n, n))));
    assert!((0..60).all(|n| expect_ok(redis.get(n)) == Some(n)));
    assert_eq!(expect_ok(redis.mget(["7", "{7}x"])), [Some(7), None]);
    assert_eq!(
        expect_error(redis.mget::<u32>([1, 2])).find(),
        Some(&ClientError::CrossShard)
    );
    assert_eq!(
        expect_error(redis.scan::<u32>("*").collect()).find(),
        Some(&ClientError::ScanOfShards)
    );

    for command_line in [
        "sort a limit 0 1 store b",
        "GEORADIUS a 0 0 1 km STOREDIST b",
        "GEORADIUSBYMEMBER a m 1 km STORE b",
        "MIGRATE 127.0.0.1 0  0 1 AUTH2 u keys KEYS a b",
    ] {
        let rejected = expect_error(redis.call::<()>(parse_command(command_line)));
        assert_eq!(
            rejected.find(),
            Some(&ClientError::CrossShard),
            "{command_line}"
        );
    }
    expect_ok(redis.call::<()>(parse_command("SORT a BY store STORE {a}b")));

    let first_shard_keys: BTreeSet<u32> = shards[0].query("KEYS *");
    assert!((1..60).contains(&first_shard_keys.len()));
    shards[1].kill();
    let writes: Vec<_> = (0..60).map(|n| (n, spawn(redis.set(n, 0)))).collect();
    for (key, write) in writes {
        assert_eq!(expect_ok(write).is_ok(), first_shard_keys.contains(&key));
    }
    assert_eq!(shards[0].query::<BTreeSet<u32>>("KEYS *"), first_shard_keys);
}
