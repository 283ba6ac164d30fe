//! Sentinel failovers.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::SeqCst};
use std::sync::mpsc::Sender;

use wf_comm::{CommError, Delivery};
use wf_poller::spawn;
use wf_proto_redis::{Client, Command, Servers};
use wf_testkit::{MockServer, TestRuntime, wait, wait_until};

use super::support::*;

struct Fixture {
    primary: Redis,
    replica: Redis,
    sentinel: Redis,
}

impl Fixture {
    /// Starts a primary named `Main`, its replica and a sentinel with `sentinel_config`.
    fn start(program: &'static str, sentinel_config: &str) -> Option<Self> {
        let primary = Redis::start_program(program, &["repl-diskless-sync-delay 0"])?;
        let port = primary.address.port();
        let replica = Redis::start_program(program, &[&format!("replicaof 127.0.0.1 {port}")])?;
        wait_until("the replica is synchronized", || {
            let info: String = replica.query("INFO replication");
            info.contains("master_link_status:up")
        });
        let monitor = format!("sentinel monitor Main 127.0.0.1 {port} 1");
        let sentinel = Redis::start_program(program, &[&monitor, sentinel_config])?;
        Some(Self {
            primary,
            replica,
            sentinel,
        })
    }

    fn create_client(&self, sentinel_credentials: &str) -> Client {
        let url = format!("redis://{sentinel_credentials}{}", self.sentinel.address);
        Client::new(Servers::sentinel([url], "redis://Main")).unwrap()
    }

    fn start_failover(&self) {
        let admin = self.sentinel.client();
        wait_until("the sentinel starts a failover", || {
            wait(admin.call::<()>(parse_command("SENTINEL FAILOVER Main"))).is_ok()
        });
    }

    /// Starts a failover and waits until the sentinel reports the replica as primary.
    fn fail_over(&self) {
        self.start_failover();
        let admin = self.sentinel.client();
        wait_until("the replica is promoted", || {
            let query = parse_command("SENTINEL GET-MASTER-ADDR-BY-NAME Main");
            expect_ok(admin.call::<(String, u16)>(query)).1 == self.replica.address.port()
        });
    }
}

#[test]
fn a_restarted_old_primary_receives_no_write() {
    // The second user cannot subscribe, so no event announces the failover.
    let config = "user ann on >pw +@all -subscribe";
    for (program, credentials) in PROGRAMS.into_iter().zip(["", "ann:pw@"]) {
        let Some(mut fixture) = Fixture::start(program, config) else {
            continue;
        };
        let redis = fixture.create_client(credentials);
        expect_ok(redis.set("k", 1));
        fixture.primary.kill();
        fixture.fail_over();
        fixture.primary.restart();
        expect_ok(redis.set("k", 2));
        assert_eq!(fixture.replica.query::<Option<u32>>("GET k"), Some(2));
    }
}

#[test]
fn the_sentinels_are_queried_before_each_new_connection() {
    let (old, new) = (redis!(), redis!());
    let monitor = |server: &Redis| {
        format!(
            "sentinel monitor Main 127.0.0.1 {} 2",
            server.address.port()
        )
    };
    let sentinel = redis!(monitor(&old));
    let url = format!("redis-sentinel://{}/0#Main", sentinel.address);
    let redis = Client::new(url).unwrap();
    expect_ok(redis.set("k", 1));
    // This changes the primary without a failover event.
    sentinel.query::<()>("SENTINEL REMOVE Main");
    sentinel.query::<()>(&monitor(&new));
    old.query::<()>("CLIENT KILL TYPE normal");
    wait_until("the connection is closed", || redis.load().connections == 0);
    expect_ok(redis.set("k", 2));
    assert_eq!((old.query("GET k"), new.query("GET k")), (1, Some(2)));
}

#[test]
fn open_connections_to_the_old_primary_acknowledge_nothing_after_a_failover() {
    let Some(fixture) = Fixture::start(PROGRAMS[0], "") else {
        return;
    };
    let redis = fixture.create_client("");
    expect_ok(redis.incr("n"));
    let (mut subscription, mut pinned) = (
        expect_ok(redis.subscribe(["news"])),
        expect_ok(redis.pin("")),
    );
    fixture.fail_over();
    assert_eq!(read_event(&mut subscription), "gap");
    // The sentinel has not yet reconfigured the old primary, which would accept writes.
    let role: String = fixture.primary.query("INFO replication");
    assert!(role.contains("role:master"), "{role}");
    let count = expect_ok(redis.incr("n"));
    assert_eq!(fixture.replica.query::<i64>("GET n"), count);
    let error = expect_error(pinned.call::<()>(parse_command("INCR n")));
    assert_eq!(
        error.find::<CommError>().unwrap().delivery,
        Delivery::NotSent
    );
}

#[test]
fn a_client_created_during_a_failover_loses_no_write() {
    for program in PROGRAMS {
        let Some(fixture) = Fixture::start(program, "") else {
            continue;
        };
        fixture.start_failover();
        // The sentinel reports the old primary until its next INFO, up to 1 s later.
        wait_until("the replica is detached", || {
            fixture
                .replica
                .query::<String>("INFO replication")
                .contains("role:master")
        });
        expect_ok(fixture.create_client("").set("k", 1));
        assert_eq!(fixture.replica.query::<Option<u32>>("GET k"), Some(1));
    }
}

#[test]
fn calls_and_subscriptions_switch_from_a_hung_primary() {
    let Some(fixture) = Fixture::start(PROGRAMS[0], "") else {
        return;
    };
    let redis = fixture.create_client("");
    expect_ok(redis.set("k", 1));
    wait_until("the replica has the key", || {
        fixture.replica.query("EXISTS k")
    });
    let mut subscription = expect_ok(redis.subscribe(["news"]));
    let mut pinned = expect_ok(redis.pin(""));
    fixture.primary.signal("STOP");
    let read = spawn(redis.get::<u32>("k"));
    let write = spawn(async move { pinned.call::<()>(parse_command("INCR n")).await });
    // This needs a new connection, so it cannot have been sent.
    let unsent = spawn(redis.pipeline::<()>(["SELECT 0", "INCR m"].map(parse_command)));
    fixture.fail_over();
    assert_eq!(expect_ok(read).unwrap(), Some(1));
    expect_ok(unsent).unwrap();
    let error = expect_ok(write).unwrap_err();
    assert_eq!(
        error.find::<CommError>().unwrap().delivery,
        Delivery::MayHaveRun
    );
    assert_eq!(read_event(&mut subscription), "gap");
    fixture.replica.query::<()>("PUBLISH news 1");
    assert_eq!(read_event(&mut subscription), " news 1");
    assert_eq!(expect_ok(redis.mget(["n", "m"])), [None, Some(1)]);
}

#[test]
fn a_write_after_the_selection_of_a_replica_waits_for_its_promotion() {
    let (old, new) = (redis!(), redis!());
    let sentinel = MockServer::bind();
    let url = format!("redis-sentinel://{}#Main", sentinel.address());
    // On a paused clock, only the promotion can end the delay.
    let _runtime = TestRuntime::paused(1);
    let redis = Client::new(url).unwrap();

    let primary_port = Arc::new(AtomicU16::new(old.address.port()));
    let (subscriber_sender, subscribers) = std::sync::mpsc::channel();
    let port = primary_port.clone();
    std::thread::spawn(move || {
        // One connection has the queries, and one the subscription.
        for _ in 0..2 {
            let peer = sentinel.accept().into_stream();
            let (port, sender) = (port.clone(), subscriber_sender.clone());
            std::thread::spawn(move || serve_mock_sentinel(peer, &port, &sender));
        }
    });
    expect_ok(redis.set("k", 1));
    let mut subscriber = subscribers.recv().unwrap();
    let mut publish = |channel| {
        let mut bytes = Vec::new();
        Command::new("message")
            .args([channel, "slave a b c @ Main d e"])
            .encode(&mut bytes);
        subscriber.write_all(&bytes).unwrap();
    };

    publish("+selected-slave");
    // Reads are not delayed. Their round trips also let the client handle the event.
    let read_old_value = || (0..20).for_each(|_| assert_eq!(expect_ok(redis.get("k")), Some(1)));
    read_old_value();
    let write = spawn(redis.set("k", 2));
    read_old_value();
    primary_port.store(new.address.port(), SeqCst);
    publish("+promoted-slave");
    expect_ok(write).unwrap();
    assert_eq!((old.query("GET k"), new.query("GET k")), (1, 2));
}

/// Replies to address queries with `primary_port`, and sends a subscribed `peer` to `subscribers`.
fn serve_mock_sentinel(
    mut peer: TcpStream,
    primary_port: &AtomicU16,
    subscribers: &Sender<TcpStream>,
) {
    for line in BufReader::new(peer.try_clone().unwrap())
        .lines()
        .map_while(Result::ok)
    {
        let reply = match &*line {
            "Main" => format!("*2\r\n+127.0.0.1\r\n+{}\r\n", primary_port.load(SeqCst)),
            channel if channel.starts_with('+') => {
                format!("*3\r\n+subscribe\r\n+{channel}\r\n:1\r\n")
            }
            _ => continue,
        };
        peer.write_all(reply.as_bytes()).unwrap();
        if line == "+selected-slave" {
            subscribers.send(peer.try_clone().unwrap()).unwrap();
        }
    }
}
