//! Commands against one healthy server.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use wf_comm::tls::{ClientTls, Roots};
use wf_comm::{ClientSettings, ErrorKind};
use wf_poller::spawn;
use wf_proto_redis::{Client, Command, Limits, Script, Value};
use wf_testkit::TestRuntime;
use wf_testkit::tls::Certificate;

use super::support::*;

const MINUTE: Duration = Duration::from_secs(60);

#[test]
fn named_commands_return_the_same_types_in_both_versions() {
    let server = redis!();
    for path in ["/1", "/2?protocol=3"] {
        let redis = Client::new(server.url() + path).unwrap();
        expect_ok(redis.set("k", 41));
        assert_eq!(expect_ok(redis.incr("k")), 42);
        assert_eq!(expect_ok(redis.get("k")), Some(42));
        assert!(
            !expect_ok(redis.set_nx("k", 1))
                && expect_ok(redis.expire("k", MINUTE))
                && expect_ok(redis.del("k"))
        );
        expect_ok(redis.mset([("a", "x\r\nFLUSHALL"), ("b", "")]));
        let values: Vec<Option<String>> = expect_ok(redis.mget(["a", "none", "b"]));
        assert_eq!(
            values,
            [Some("x\r\nFLUSHALL".into()), None, Some("".into())]
        );
        assert!(expect_ok(redis.hset("h", "f", 2)));
        assert_eq!(
            expect_ok(redis.hgetall::<HashMap<_, _>>("h")),
            [("f".to_owned(), 2)].into()
        );
        assert_eq!(
            (
                expect_ok(redis.rpush("l", 1)),
                expect_ok(redis.lpush("l", 0))
            ),
            (1, 2)
        );
        assert_eq!(expect_ok(redis.lrange::<u32>("l", 0, -1)), [0, 1]);
        assert!(expect_ok(redis.sadd("s", "m")) && expect_ok(redis.sismember("s", "m")));
        assert_eq!(expect_ok(redis.smembers::<String>("s")), ["m"]);
        assert!(expect_ok(redis.zadd("z", 0.1, "m")));
        let scored: Vec<(String, f64)> =
            expect_ok(redis.call(parse_command("ZRANGE z 0 -1 WITHSCORES")));
        assert_eq!(
            (scored, expect_ok(redis.zscore("z", "m"))),
            (vec![("m".into(), 0.1)], Some(0.1))
        );
        assert_eq!(
            expect_ok(redis.blpop::<u32>(["none"], Duration::from_nanos(1))),
            None
        );
        assert_eq!(expect_error_code(redis.incr("l")), "WRONGTYPE");
        assert_eq!(
            expect_ok(redis.call::<i64>(parse_command("ZINCRBY integer 3 m"))),
            3
        );
        expect_error(redis.call::<i64>(parse_command("ZSCORE z m")));
        let hashes: Vec<(String, u32)> = expect_ok(redis.pipeline([Command::hgetall("h")]));
        assert_eq!(hashes, [("f".into(), 2)]);
        let is_map = matches!(expect_ok(redis.hgetall("h")), Value::Map(_));
        assert_eq!(is_map, path.ends_with('3'));
    }
    assert_eq!(server.query::<u32>("DBSIZE"), 0);
}

#[test]
fn a_large_value_arrives_complete_or_exceeds_max_bytes() {
    let server = redis!();
    let value: Vec<u8> = (0..5_000_000u32).map(|n| (n % 251) as u8).collect();
    expect_ok(server.client().set("big", &value));
    assert!(expect_ok(server.client().get("big")) == Some(value));
    let limits = Limits {
        max_bytes: 1000,
        ..Limits::default()
    };
    let options = wf_proto_redis::ClientOptions { limits };
    let limited_client =
        Client::with_options(server.url(), options, ClientSettings::default()).unwrap();
    assert_eq!(
        expect_error(limited_client.get::<Value>("big")).kind(),
        ErrorKind::TooLarge
    );
    expect_ok(limited_client.ping());
}

#[test]
fn authentication_works_and_no_error_contains_the_password() {
    let server = redis!(
        "requirepass s3cret",
        "user ann on >p@ss/w ~* +@all",
        "unixsocket r.sock"
    );
    let query_user = |url: String| {
        Client::new(url)
            .unwrap()
            .call::<String>(parse_command("ACL WHOAMI"))
    };
    let (address, directory) = (server.address, server.directory().display());
    assert_eq!(
        expect_ok(query_user(format!("REDIS://:s3cret@{address}/"))),
        "default"
    );
    assert_eq!(
        expect_ok(query_user(format!(
            " redis://ann:p%40ss%2Fw@{address}/3?protocol=3\n"
        ))),
        "ann"
    );
    assert_eq!(
        expect_ok(query_user(format!(
            "unix://{directory}/r.sock?password=s3cret&db=1"
        ))),
        "default"
    );
    for credentials in ["s3cret", "ann:p%40ss%2Fw"] {
        let url = format!("redis://{credentials}@{address}");
        let Some(mut cli) = wf_testkit::find_program("redis-cli") else {
            break;
        };
        let expected = cli.args(["-u", &url, "ACL", "WHOAMI"]).output().unwrap();
        assert_eq!(
            (expect_ok(query_user(url)) + "\n").as_bytes(),
            expected.stdout
        );
    }
    let named_client = Client::new(format!("valkey://:s3cret@{address}?client_name=shop")).unwrap();
    assert_eq!(
        expect_ok(named_client.call::<String>(parse_command("CLIENT GETNAME"))),
        "shop"
    );
    assert_eq!(expect_error_code(query_user(address.to_string())), "NOAUTH");
    assert_eq!(
        expect_error_code(query_user(format!("redis://:wrong@{address}"))),
        "WRONGPASS"
    );
    assert_eq!(
        expect_error_code(query_user(format!("redis://:s3cret@{address}/99"))),
        "ERR"
    );

    let server_without_auth = redis!("rename-command AUTH \"\"");
    let url = format!("redis://:s3cret@{}", server_without_auth.address);
    let mut messages = format!(
        "{} {:?}",
        expect_error(query_user(url.clone())),
        Client::new(url)
    );
    for invalid_url in [
        "http://:s3cret@h",
        "redis://:s3cret@h/x",
        "redis://:s3cret@h:x",
        "redis://h?s3cret",
        "redis://:p@s3cret#x@h",
        "redis://h?password=s3cret#x",
        "",
    ] {
        messages += &Client::new(invalid_url).unwrap_err().to_string();
    }
    assert!(!messages.contains("s3cret"), "{messages}");
}

#[test]
fn rediss_verifies_the_server() {
    let certificate = Certificate::self_signed(&["127.0.0.1"]);
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, certificate.chain_pem.clone() + &certificate.key_pem).unwrap();
    let (address, pem) = (wf_testkit::allocate_address(), file.path().display());
    let tls_config = format!(
        "tls-port {}\ntls-cert-file {pem}\ntls-key-file {pem}",
        address.port()
    );
    let server = redis!(tls_config, "tls-auth-clients no");
    expect_ok(server.client().ping());
    let ping = |pem: String| {
        let tls = ClientTls::default().roots(Roots::from_pem(pem.as_bytes()).unwrap());
        let settings = ClientSettings {
            tls,
            ..Default::default()
        };
        Client::with_settings(format!("rediss://{address}"), settings)
            .unwrap()
            .ping()
    };
    expect_ok(ping(certificate.chain_pem));
    let other = Certificate::self_signed(&["127.0.0.1"]);
    assert_eq!(expect_error(ping(other.chain_pem)).kind(), ErrorKind::Tls);
}

#[test]
fn the_commands_of_many_tasks_share_a_connection_and_a_write() {
    let server = redis!();
    let redis = server.client();
    let _runtime = TestRuntime::new(1);
    let shared = server.client();
    expect_ok(shared.ping());
    expect_ok(redis.call::<()>(parse_command("CONFIG RESETSTAT")));
    let client = shared.clone();
    expect_ok(spawn(async move {
        let calls: Vec<_> = (0..100).map(|_| spawn(client.incr("n"))).collect();
        for call in calls {
            call.await.unwrap().unwrap();
        }
    }));
    assert_eq!(shared.load().connections, 1);
    assert!(server.get_info_field("total_reads_processed") < 10);
    assert_eq!(expect_ok(redis.get("n")), Some(100));
}

#[test]
fn a_change_to_a_watched_key_aborts_the_transaction() {
    let server = redis!();
    let redis = server.client();
    let mut watch = expect_ok(redis.watch(["k"]));
    expect_ok(redis.set("k", 1));
    assert_eq!(
        expect_ok(watch.transaction::<(i64,)>([Command::incr("k")])),
        None
    );
    drop(watch);
    let mut watch = expect_ok(redis.watch(["k"]));
    assert_eq!(expect_ok(watch.call::<i64>(Command::get("k"))), 1);
    assert_eq!(
        expect_ok(watch.transaction([Command::incr("k"), Command::incr("k")])),
        Some((2, 3))
    );
    let nested = redis.transaction::<()>([parse_command("exec")]);
    assert_eq!(expect_error(nested).kind(), ErrorKind::InvalidInput);
}

#[test]
fn a_script_source_is_sent_only_when_the_server_has_not_cached_it() {
    let server = redis!();
    let script = Script::new("return redis.call('INCRBY', KEYS[1], ARGV[1])");
    for sum in [5, 10, 15] {
        assert_eq!(
            expect_ok(server.client().eval::<i64>(&script, ["k"], [5])),
            sum
        );
    }
    assert_eq!(server.get_info_field("cmdstat_eval:calls="), 1);
}

#[test]
fn scans_return_every_match() {
    let server = redis!();
    let redis = server.client();
    expect_ok(redis.mset((0..2000).map(|n| (format!("k{n}"), n))));
    expect_ok(redis.call::<()>(parse_command("HSET h").args((0..1000).map(|n| (n, n * 2)))));
    let keys = BTreeSet::from_iter(expect_ok(redis.scan::<String>("k1*").collect()));
    assert_eq!(keys.len(), 1111);
    let fields = BTreeSet::from_iter(expect_ok(redis.hscan::<u32, u32>("h", "*").collect()));
    assert!(fields.into_iter().eq((0..1000).map(|n| (n, n * 2))));
    assert_eq!(
        expect_error_code(redis.sscan::<u32>("h", "*").collect()),
        "WRONGTYPE"
    );
}
