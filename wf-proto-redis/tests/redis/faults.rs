//! Cancellations, timeouts and failures on a shared connection.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};
use std::time::Duration;

use wf_comm::names::{NameService, Pending};
use wf_comm::{ClientSettings, CommError, Delivery, ErrorKind};
use wf_poller::raw::run_until_cancelled;
use wf_poller::{Instant, deadline, spawn, yield_now};
use wf_proto_redis::{Client, Command, ServerError, Value};
use wf_testkit::{MockServer, poll_once, wait, wait_until};

use super::support::*;

#[test]
fn random_cancellations_never_deliver_a_reply_to_the_wrong_caller() {
    let server = redis!();
    let redis = server.client();
    let spawn_caller = |task: u64| {
        let (redis, mut random) = (redis.clone(), fastrand::Rng::with_seed(task));
        spawn(async move {
            let mut dropped = 0;
            for round in 0..300 {
                let request_id = task * 1000 + round;
                let echo = || Command::new("ECHO").arg(request_id);
                let (is_single, yield_count) = (random.bool(), random.u32(..6));
                let call = async {
                    if is_single {
                        redis
                            .call(echo())
                            .await
                            .map(|request_id| (request_id, request_id))
                    } else {
                        redis.pipeline::<(u64, u64)>([echo(), echo()]).await
                    }
                };
                let interruption = async {
                    for _ in 0..yield_count {
                        yield_now().await;
                    }
                    if yield_count > 2 {
                        std::future::pending::<()>().await;
                    }
                };
                match run_until_cancelled(interruption, call).await {
                    Some(reply) => assert_eq!(reply.unwrap(), (request_id, request_id)),
                    None => dropped += 1,
                }
            }
            dropped
        })
    };
    let tasks: Vec<_> = (0..32).map(spawn_caller).collect();
    assert!(tasks.into_iter().map(expect_ok).sum::<u32>() > 0);
}

#[test]
fn an_error_in_a_pipeline_or_a_transaction_keeps_replies_aligned() {
    let server = redis!();
    let redis = server.client();
    let commands = || {
        [
            Command::set("k", "x"),
            Command::incr("k"),
            Command::get("k"),
        ]
    };
    type Replies = ((), Result<i64, ServerError>, String);
    for call in [
        redis.pipeline::<Replies>(commands()),
        redis.transaction(commands()),
    ] {
        let ((), sum, value) = expect_ok(call);
        assert_eq!((sum.unwrap_err().code(), &*value), ("ERR", "x"));
    }
    assert_eq!(expect_error_code(redis.pipeline::<()>(commands())), "ERR");
    assert_eq!(
        expect_error_code(redis.transaction::<()>(commands())),
        "ERR"
    );
    let rejected =
        expect_error(redis.transaction::<Value>([Command::del("k"), parse_command("NOSUCH")]));
    assert!(rejected.to_string().contains("NOSUCH"), "{rejected}");
    assert_eq!(expect_ok(redis.get("k")), Some("x".to_owned()));
    assert_eq!(expect_ok(redis.pipeline::<Vec<Value>>([])), []);
}

#[test]
fn a_blocking_command_delays_no_other_call_and_extends_the_default_timeouts() {
    let server = redis!();
    let settings = ClientSettings {
        response_timeout: Some(Duration::from_millis(1000)),
        timeout: Duration::from_millis(1000),
        ..Default::default()
    };
    let (short_timeout_client, redis) = (
        Client::with_settings(server.url(), settings).unwrap(),
        server.client(),
    );
    let pop = spawn(short_timeout_client.call::<(String, u32)>(parse_command("blpop q 25")));
    let read = spawn(redis.call::<Vec<Value>>(parse_command("XREAD block 0 STREAMS s $")));
    wait_until("both block", || {
        server.get_info_field("blocked_clients") == 2
    });
    std::thread::sleep(Duration::from_millis(1200));
    expect_ok(redis.rpush("q", 7));
    expect_ok(redis.call::<()>(parse_command("XADD s * f v")));
    assert_eq!(expect_ok(pop).unwrap(), ("q".into(), 7));
    assert_eq!(expect_ok(read).unwrap().len(), 1);
}

#[test]
fn a_cancelled_blocking_command_removes_no_item() {
    let server = redis!();
    let redis = server.client();
    let pop = poll_once(redis.blpop::<u32>(["q"], Duration::ZERO));
    wait_until("the command blocks", || {
        server.get_info_field("blocked_clients") == 1
    });
    drop(pop);
    wait_until("no client is blocked", || {
        server.get_info_field("blocked_clients") == 0
    });
    expect_ok(redis.rpush("q", 7));
    assert_eq!(expect_ok(redis.llen("q")), 1);
}

#[test]
fn state_never_reaches_another_caller() {
    let server = redis!();
    let settings = ClientSettings {
        max_connections: 1,
        ..Default::default()
    };
    let redis = Client::with_settings(server.url(), settings).unwrap();
    let query_role =
        || expect_ok(expect_ok(redis.pin("")).call::<Vec<Value>>(parse_command("ROLE")));
    for (count, command_line) in (1..).zip(["select 5", "MULTI", "WATCH n", "HELLO 3", "QUIT"]) {
        // The result does not matter here, only what the connection retains.
        let _ =
            wait(redis.pipeline::<Value>([parse_command(command_line), parse_command("ECHO x")]));
        expect_ok(expect_ok(redis.pin("")).call::<()>(parse_command(command_line)));
        assert_eq!(expect_ok(redis.incr("n")), count * 2 - 1);
        let next = expect_ok(expect_ok(redis.pin("")).transaction([Command::incr("n")]));
        assert_eq!(next, Some((count * 2,)), "after {command_line}");
    }
    for command_line in ["subscribe a b", "MONITOR", "client reply off"] {
        assert_eq!(
            expect_error(redis.call::<()>(parse_command(command_line))).kind(),
            ErrorKind::InvalidInput
        );
    }
    // A clean connection is reused: the only new one is that of the INFO query.
    let before = server.get_info_field("total_connections_received");
    assert_eq!(query_role(), query_role());
    expect_ok(expect_ok(redis.watch(["n"])).transaction::<()>([Command::incr("n")]));
    query_role();
    assert_eq!(
        server.get_info_field("total_connections_received"),
        before + 1
    );
}

#[test]
fn a_call_to_a_hung_server_times_out_and_its_connection_is_replaced() {
    let server = redis!();
    let settings = ClientSettings {
        drain_timeout: Duration::from_millis(50),
        ..Default::default()
    };
    let redis = Client::with_settings(server.url(), settings).unwrap();
    expect_ok(redis.mset([("a", 1), ("b", 2)]));
    server.signal("STOP");
    let expired = expect_error(deadline::with_deadline(
        Some(Instant::now()),
        redis.incr("unsent"),
    ));
    assert_eq!(expired.kind(), ErrorKind::TimedOut);
    wait_until("the connection is closed", || {
        let timed_out = deadline::with_deadline(
            Some(Instant::now() + Duration::from_millis(100)),
            redis.get::<u32>("a"),
        );
        assert_eq!(expect_error(timed_out).kind(), ErrorKind::TimedOut);
        std::thread::sleep(Duration::from_millis(50));
        redis.load().connections == 0
    });
    server.signal("CONT");
    assert_eq!(expect_ok(redis.mget(["b", "unsent"])), [Some(2), None]);
}

#[test]
fn a_write_that_may_have_run_is_retried_only_if_marked_idempotent() {
    let server = MockServer::bind();
    let redis = Client::new(server.address().to_string()).unwrap();
    let server_thread = std::thread::spawn(move || {
        ["", "", ":7\r\n"].map(|reply| {
            let mut connection = server.accept();
            let key = connection.receive(21)[18];
            connection.send(reply);
            key
        })
    });
    let error = expect_error(redis.incr("a"));
    assert_eq!(
        error.find::<CommError>().unwrap().delivery,
        Delivery::MayHaveRun
    );
    assert_eq!(
        expect_ok(redis.call::<u32>(Command::incr("b").idempotent())),
        7
    );
    assert_eq!(&server_thread.join().unwrap(), b"abb");
}

#[test]
fn a_retried_large_command_is_complete() {
    let server = MockServer::bind();
    let redis = Client::new(server.address().to_string()).unwrap();
    let (set, mut wire) = (Command::set("k", vec![b'x'; 200_000]), Vec::new());
    set.encode(&mut wire);
    let server_thread = std::thread::spawn(move || {
        ["", "+OK\r\n"].map(|reply| {
            let mut connection = server.accept();
            let command = connection.receive(wire.len());
            connection.send(reply);
            command == wire
        })
    });
    expect_ok(redis.call::<()>(set.idempotent()));
    assert_eq!(server_thread.join().unwrap(), [true, true]);
}

#[test]
fn a_timeout_error_names_the_timeout_that_expired() {
    let unresponsive = MockServer::bind();
    let url = unresponsive.address().to_string();
    let settings = ClientSettings {
        timeout: Duration::from_millis(50),
        ..Default::default()
    };
    let redis = Client::with_settings(&url, settings).unwrap();
    let pop = || redis.blpop::<u32>(["q"], Duration::from_millis(1));
    let error = expect_error(pop()).to_string();
    assert!(error.contains("after 50ms (`timeout`)"), "{error}");
    let error = expect_error(deadline::with_deadline(
        Some(Instant::now() + Duration::from_millis(50)),
        pop(),
    ))
    .to_string();
    assert!(error.contains("the caller's deadline"), "{error}");
    let cluster = Client::new(wf_proto_redis::Servers::cluster([url])).unwrap();
    let error = expect_error(cluster.incr("n")).to_string();
    assert!(
        error.ends_with("querying the topology (not sent)"),
        "{error}"
    );
}

#[test]
fn calls_resume_after_a_server_restart_under_load() {
    let mut server = redis!("requirepass pw");
    let redis = Client::new(format!("redis://:pw@{}/4", server.address)).unwrap();
    let client = redis.clone();
    let load = spawn(async move {
        let mut last = 0;
        loop {
            match client.incr("n").await {
                Ok(count) if count <= last => return count,
                Ok(count) => last = count,
                Err(error) => assert_eq!(error.kind(), ErrorKind::Io, "{error}"),
            }
        }
    });
    wait_until("the load runs", || expect_ok(redis.get("n")) > Some(50));
    server.restart();
    assert!(expect_ok(load) <= 2);
    assert!(expect_ok(redis.call::<String>(parse_command("INFO keyspace"))).contains("db4:"));
}

/// Resolves every name to the stored loopback port.
#[derive(Debug)]
struct SwitchableResolver(AtomicU16);

impl NameService for SwitchableResolver {
    fn resolve(&self, _: &str, _: u16) -> Pending<Vec<std::net::SocketAddr>> {
        let address = ([127, 0, 0, 1], self.0.load(Relaxed)).into();
        Box::pin(async move { Ok(vec![address]) })
    }
}

#[test]
fn after_readonly_the_name_is_resolved_again() {
    let (old, new) = (redis!(), redis!());
    let resolver = Arc::new(SwitchableResolver(old.address.port().into()));
    let settings = ClientSettings {
        names: Some(resolver.clone()),
        ..Default::default()
    };
    let redis = Client::with_settings("redis://primary.test", settings).unwrap();
    expect_ok(redis.set("k", 1));
    old.query::<()>(&format!("REPLICAOF 127.0.0.1 {}", new.address.port()));
    resolver.0.store(new.address.port(), Relaxed);
    assert_eq!(expect_error_code(redis.set("k", 2)), "READONLY");
    expect_ok(redis.set("k", 3));
    assert_eq!(new.query::<u32>("GET k"), 3);
}
