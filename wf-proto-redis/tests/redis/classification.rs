//! Commands that depend on their connection, and commands that only the server knows.
//!
//! `rename-command` gives a real server commands that no client's table can list.

use wf_comm::{ClientSettings, ErrorKind};
use wf_poller::raw::oneshot;
use wf_poller::spawn;
use wf_proto_redis::{Client, ClientError, Command, Request, Server, Value};
use wf_testkit::{MockServer, poll_once, wait_until};
use wf_upstream::{Discover, Member, Upstream};

use super::support::*;

fn register_shards(name: &str, shards: &[Redis]) -> Upstream {
    let members = shards.iter().map(|shard| shard.address.to_string());
    Upstream::builder(name).members(members).register().unwrap()
}

#[test]
fn a_command_whose_effect_would_be_lost_is_rejected_and_names_the_alternative() {
    let server = redis!();
    let redis = server.client();
    for (command_lines, alternative) in [
        (&["select 1"][..], "URL"),
        (&["AUTH ann s3cret"], "URL"),
        (&["HELLO 3"], "URL"),
        (&["CLIENT SETNAME x"], "URL"),
        (&["MULTI"], "Client::transaction"),
        (&["EXEC"], "Client::transaction"),
        (&["WATCH k"], "Client::watch"),
        (&["UNWATCH"], "Client::watch"),
        (&["WAIT 0 1"], "Client::pipeline"),
        (&["WAITAOF 0 0 1"], "Client::pipeline"),
        (&["CLIENT TRACKING ON"], "Client::pin"),
        (&["HIMPORT PREPARE u name"], "Client::pin"),
        (&["SET k 1", "SELECT 1"], "URL"),
        (&["MULTI", "SET k 1"], "Client::transaction"),
        (&["WATCH k", "GET k"], "Client::watch"),
        (&["GET k", "WAIT 0 1"], "Client::pipeline"),
    ] {
        let mut errors = vec![expect_error(
            redis.pipeline::<Value>(command_lines.iter().copied().map(parse_command)),
        )];
        if let [command_line] = command_lines {
            errors.push(expect_error(
                redis.call::<Value>(parse_command(command_line)),
            ));
        }
        for error in errors {
            let message = error.to_string();
            assert_eq!(
                error.kind(),
                ErrorKind::InvalidInput,
                "{command_lines:?}: {message}"
            );
            assert!(
                message.contains(alternative) && !message.contains("s3cret"),
                "{message}"
            );
        }
    }
    let transaction = redis.transaction::<Value>([Command::set("k", 1), parse_command("WAIT 0 1")]);
    assert_eq!(expect_error(transaction).kind(), ErrorKind::InvalidInput);
    assert_eq!(server.query::<u32>("DBSIZE"), 0);

    for command_lines in [
        &["SELECT 1", "SET k 1", "SELECT 0"][..],
        &["WATCH j", "MULTI", "SET j 1", "EXEC"],
        &["SET j 2", "WAIT 0 1"],
    ] {
        expect_ok(redis.pipeline::<()>(command_lines.iter().copied().map(parse_command)));
    }
    assert_eq!(expect_ok(redis.mget(["j", "k"])), [Some(2), None]);
    for command_line in ["CLIENT LIST", "CLIENT KILL TYPE pubsub", "HELLO"] {
        expect_ok(redis.call::<()>(parse_command(command_line)));
    }
}

#[test]
fn a_rejected_multi_reports_that_the_commands_ran() {
    let server = redis!("user ann on >pw ~* +@all -multi");
    let redis = Client::new(format!("redis://ann:pw@{}", server.address)).unwrap();
    let mut connection = expect_ok(redis.pin(""));
    for error in [
        expect_error(redis.transaction::<()>([Command::incr("n")])),
        expect_error(connection.transaction::<()>([Command::incr("n")])),
    ] {
        let message = error.to_string();
        assert!(
            message.contains("NOPERM") && message.contains("commands ran"),
            "{message}"
        );
    }
    assert_eq!(server.query::<u32>("GET n"), 2);
}

#[test]
fn a_transaction_that_exec_did_not_end_reaches_no_other_caller() {
    let server = redis!("rename-command EXEC \"\"");
    let redis = server.client();
    expect_error(redis.transaction::<()>([Command::incr("n")]));
    assert_eq!(expect_ok(redis.get::<String>("n")), None);
}

#[test]
fn an_unlisted_blocking_command_has_its_own_connection() {
    for program in PROGRAMS {
        let config = [
            "rename-command BLMOVE BMOVE2",
            "user ann on >pw ~* +@all -command",
        ];
        let Some(server) = Redis::start_program(program, &config) else {
            continue;
        };
        // The second user may not run COMMAND INFO.
        for credentials in ["", "ann:pw@"] {
            let settings = ClientSettings {
                max_connections: 1,
                ..Default::default()
            };
            let url = format!("redis://{credentials}{}", server.address);
            let redis = Client::with_settings(url, settings).unwrap();
            let blocking_call =
                spawn(redis.call::<u32>(parse_command("bmove2 from to LEFT LEFT 0")));
            wait_until("the command blocks", || {
                server.get_info_field("blocked_clients") == 1
            });
            expect_ok(redis.rpush("from", 7));
            assert_eq!(expect_ok(blocking_call).unwrap(), 7);
        }
    }
}

#[test]
fn an_unlisted_command_is_routed_by_the_keys_that_the_server_reports() {
    let config = "rename-command SINTERCARD SCARD2\nrename-command SORT SORT2\n\
        rename-command MSET JSON.MSET\nuser ann on >pw ~* +@all -command";
    let shards = [redis!(config), redis!(config)];
    let _upstream = register_shards("unlisted", &shards);
    let redis = Client::new("redis://unlisted").unwrap();
    for key in 0..20 {
        expect_ok(redis.sadd(key, 5));
        assert_eq!(
            expect_ok(redis.call::<u32>(parse_command(&format!("SCARD2 1 {key}")))),
            1
        );
    }
    let count_lookups = |shard: &Redis| shard.get_info_field("cmdstat_command|info:calls=");
    assert_eq!(shards.iter().map(count_lookups).sum::<u64>(), 1);
    assert_eq!(
        expect_ok(redis.call::<u32>(parse_command("SORT2 7 STORE {7}x"))),
        1
    );
    for command_line in ["SCARD2 2 a b", "JSON.MSET a 1 b 2", "SORT2 a STORE b"] {
        let error = expect_error(redis.call::<()>(parse_command(command_line)));
        assert_eq!(
            error.find(),
            Some(&ClientError::CrossShard),
            "{command_line}"
        );
    }
    let restricted = Client::new("redis://ann:pw@unlisted").unwrap();
    let error = expect_error(restricted.call::<()>(parse_command("SCARD2 1 a"))).to_string();
    assert!(error.contains("command|info"), "{error}");
}

#[test]
fn a_server_without_command_info_still_receives_its_own_commands() {
    let server = Server::new(async |request: Request| match request.name() {
        "DOUBLE" => request.arg::<i64>(0).map(|number| number * 2).into(),
        _ => Value::error("ERR unknown command"),
    });
    let server = server.start("127.0.0.1:0").unwrap();
    let redis = Client::new(server.address().to_string()).unwrap();
    assert_eq!(expect_ok(redis.call::<i64>(parse_command("DOUBLE 4"))), 8);
    assert_eq!(
        expect_ok(redis.pipeline::<(i64,)>([parse_command("DOUBLE 5")])),
        (10,)
    );
}

#[test]
fn a_sharded_upstream_rejects_commands_that_need_every_shard() {
    let shards = [redis!(), redis!()];
    let _upstream = register_shards("partial", &shards);
    let redis = Client::new("redis://partial").unwrap();
    for command_line in [
        "FLUSHALL",
        "DBSIZE",
        "KEYS *",
        "SCAN 0",
        "SORT a BY w_*",
        "SORT_RO a GET {b}*",
    ] {
        let error = expect_error(redis.call::<Value>(parse_command(command_line)));
        assert_eq!(error.kind(), ErrorKind::InvalidInput, "{command_line}");
    }
    let keyspace = expect_error(redis.psubscribe(["__keyevent@0__:*"]));
    assert_eq!(keyspace.kind(), ErrorKind::InvalidInput);
    expect_ok(redis.ping());
    drop(expect_ok(redis.psubscribe(["*"])));
    expect_ok(redis.call::<()>(parse_command("SORT a BY {a}w_* GET #")));
    expect_ok(expect_ok(redis.pin("a")).call::<()>(parse_command("FLUSHALL")));
}

#[test]
fn a_read_is_retried_if_the_connection_closes_before_its_reply() {
    let server = MockServer::bind();
    let redis = Client::new(server.address().to_string()).unwrap();
    let read = spawn(redis.get::<u32>("k"));
    for reply in ["", "$1\r\n7\r\n"] {
        let mut connection = server.accept();
        connection.receive(20);
        connection.send(reply);
    }
    assert_eq!(expect_ok(read).unwrap(), Some(7));
}

#[test]
fn a_scan_of_one_key_fails_instead_of_resuming_on_another_server() {
    let mut server = redis!();
    let redis = server.client();
    let build_hset = || parse_command("HSET h").args((0..2000).map(|field| (field, field)));
    expect_ok(redis.call::<()>(build_hset()));
    let mut fields = redis.hscan::<u32, u32>("h", "*");
    expect_ok(fields.next());
    server.restart();
    expect_ok(server.client().call::<()>(build_hset()));
    expect_error(fields.collect());
}

/// A discovery source whose only result arrives through a channel.
struct DelayedSource(Option<oneshot::Receiver<wf_comm::Result<Vec<Member>>>>);

impl Discover for DelayedSource {
    async fn next(&mut self) -> wf_comm::Result<Vec<Member>> {
        match self.0.take() {
            Some(result) => result.await?,
            None => std::future::pending().await,
        }
    }
}

fn register_delayed(name: &str) -> (Upstream, oneshot::Sender<wf_comm::Result<Vec<Member>>>) {
    let (sender, receiver) = oneshot::channel();
    let builder = Upstream::builder(name).discover(DelayedSource(Some(receiver)));
    (builder.register().unwrap(), sender)
}

#[test]
fn commands_wait_for_discovery_to_determine_whether_an_upstream_is_sharded() {
    let servers = [redis!(), redis!()];
    for member_count in [1, 2] {
        let name = format!("discovered{member_count}");
        let (_upstream, member_sender) = register_delayed(&name);
        let redis = Client::new(format!("redis://{name}")).unwrap();
        let mget = poll_once(redis.mget::<u32>(["a", "b"]));
        let dbsize = poll_once(redis.call::<u32>(parse_command("DBSIZE")));
        let scan = poll_once(redis.scan::<String>("*").collect());
        let subscription = poll_once(redis.subscribe(["__keyevent@0__:set"]));
        let addresses = servers[..member_count]
            .iter()
            .map(|server| server.address.to_string());
        member_sender.send(Ok(addresses.map(Member::from).collect()));
        let errors = [
            mget.wait().err(),
            dbsize.wait().err(),
            scan.wait().err(),
            subscription.wait().err(),
        ];
        let expected = (member_count > 1).then_some(ErrorKind::InvalidInput);
        assert_eq!(
            errors.map(|error| error.map(|error| error.kind())),
            [expected; 4],
            "{name}"
        );
    }
}

#[test]
fn a_multi_key_command_reports_why_discovery_has_no_members() {
    let (_upstream, member_sender) = register_delayed("undiscovered");
    let short_timeout_client = Client::new("redis://undiscovered?timeout=50ms").unwrap();
    assert_eq!(
        expect_error(short_timeout_client.mget::<u32>(["a", "b"])).kind(),
        ErrorKind::TimedOut
    );
    member_sender.send(Err(std::io::Error::other("the registry is down").into()));
    let redis = Client::new("redis://undiscovered").unwrap();
    let message = expect_error(redis.mget::<u32>(["a", "b"])).to_string();
    assert!(message.contains("the registry is down"), "{message}");
}
