//! The Redis examples, with each other and with Redis's own programs.
#![cfg(all(feature = "http", feature = "redis"))]

use std::net::SocketAddr;
use std::process::{Command, Stdio};

use wf::Task;
use wf_testkit::{
    Process, allocate_address, find_example, find_program, report_missing, wait_until,
};

fn start_example(name: &str, args: &[&str]) -> (Process, SocketAddr) {
    let (mut command, address) = (find_example(name), allocate_address());
    command.args(["--listen", &address.to_string()]).args(args);
    (Process::spawn_server(&mut command, address), address)
}

#[track_caller]
fn read_stdout(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?}: {stderr}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_examples_work_with_each_other() {
    let (_store, address) = start_example("redis_server", &[]);
    let url = format!("redis://{address}");
    let run_cli = |argv: &[&str]| read_stdout(find_example("redis_cli").arg(&url).args(argv));
    assert_eq!(
        run_cli(&["mset", "a", "one ", "b", "-2", "d", "\r\n"]),
        "OK\n"
    );
    assert_eq!(run_cli(&["MGET", "b", "c"]), "-2\n(nil)\n");
    let rejected = find_example("redis_cli")
        .args([&url, "INCR", "a"])
        .output()
        .unwrap();
    assert!(!rejected.status.success() && rejected.stderr.starts_with(b"error: ERR value"));

    assert_eq!(run_cli(&["LPUSH", "l", "3", "2", "1"]), "3\n");
    assert_eq!(run_cli(&["LRANGE", "l", "-2", "9"]), "2\n3\n");
    for score in ["2.5", "10"] {
        run_cli(&["ZADD", "z", score, score]);
    }
    assert_eq!(run_cli(&["ZPOPMIN", "z"]), "2.5\n2.5\n");
    assert_eq!(
        run_cli(&["SPOP", "s"]) + &run_cli(&["EXISTS", "s"]),
        "(nil)\n0\n"
    );

    let (_fanout, address) = start_example("redis_fanout", &["--redis", &url]);
    read_stdout(find_example("wget_to_redis").args([&address.to_string(), &url, "page"]));
    assert_eq!(run_cli(&["GET", "page"]), "one -2\r\n\n");
}

#[test]
fn redis_cli_and_redis_benchmark_work_against_the_server() {
    let (Some(_), Some(mut benchmark)) =
        (find_program("redis-cli"), find_program("redis-benchmark"))
    else {
        return;
    };
    let (_store, address) = start_example("redis_server", &[]);
    let address_args = ["-h", "127.0.0.1", "-p", &address.port().to_string()];
    read_stdout(
        benchmark
            .args(address_args)
            .args("-P 16 -c 4 -n 320 -q".split(' ')),
    );
    let run_cli = |command_line: &str| {
        read_stdout(
            find_program("redis-cli")
                .unwrap()
                .args(address_args)
                .args(command_line.split(' ')),
        )
    };
    assert!(
        run_cli("GET counter:__rand_int__")
            .trim()
            .parse::<u32>()
            .unwrap()
            >= 320
    );
    assert_eq!(run_cli("-3 SET k v"), "OK\n");
    assert_eq!(run_cli("-3 --no-raw MGET k none"), "1) \"v\"\n2) (nil)\n");
}

#[test]
fn redis_py_works_against_the_server() {
    let can_import_redis = |python: &&str| {
        let import = Command::new(python).args(["-c", "import redis"]).output();
        import.is_ok_and(|import| import.status.success())
    };
    let Some(python) = ["python3", "/usr/bin/python3"]
        .into_iter()
        .find(can_import_redis)
    else {
        return report_missing("redis-py");
    };
    let (_store, address) = start_example("redis_server", &[]);
    let script = "import redis, sys
r = redis.Redis.from_url(sys.argv[1])
print(r.ping(), r.pipeline(transaction=False).set('k', 1).incr('k').mget('k', 'x').execute())";
    let output =
        read_stdout(Command::new(python).args(["-c", script, &format!("redis://{address}")]));
    assert_eq!(output, "True [True, 2, [b'2', None]]\n");
}

#[test]
fn redis_subscriber_prints_published_messages() {
    let Some(server) = wf_testkit::redis::Redis::start(&[]) else {
        return;
    };
    let url = server.url();
    let mut subscriber = find_example("redis_subscriber");
    subscriber.args([&url, "--pattern", "n.*", "--count", "1"]);
    let mut subscriber = Process(subscriber.stdout(Stdio::piped()).spawn().unwrap());
    let redis = wf::redis::Client::new(&url).unwrap();
    wait_until("the example has subscribed", || {
        redis.publish("n.1", "hi").wait().unwrap() == 1
    });
    let output = std::io::read_to_string(subscriber.0.stdout.take().unwrap());
    assert_eq!(output.unwrap(), "n.1\thi\n");
}
