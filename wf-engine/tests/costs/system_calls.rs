//! Counts the system calls of example programs with strace.

use std::collections::BTreeMap;
use std::fs;

use wf::http::{Request, Server};
use wf_testkit::{Process, allocate_address, find_example, find_program};

use super::{LoadClient, average_per_round, start_redis_stub};

/// Returns the count of each system call per round, or `None` if strace is not installed. The epoll
/// waits are omitted, because a busy poller may skip some; they must not exceed the receives.
fn count_system_calls(
    name: &str,
    args: &[&str],
    depth: usize,
    body: &'static str,
) -> Option<String> {
    let (mut strace, address) = (find_program("strace")?, allocate_address());
    let log = tempfile::NamedTempFile::new().unwrap();
    // With -D the example is a direct child of this process, and strace exits when it does.
    strace.args(["-D", "-f", "-qq", "-o"]).arg(log.path());
    strace.arg(find_example(name).get_program()).args(args);
    strace.args(["--pollers", "1", "--listen", &address.to_string()]);
    let _server = Process::spawn_server(&mut strace, address);
    let mut client = LoadClient::connect(address, "/", depth, body);
    client.run_all_rounds();
    let start_offset = fs::read(&log).unwrap().len();
    client.run_all_rounds();

    let mut counts = BTreeMap::<&str, u64>::new();
    let text = String::from_utf8(fs::read(&log).unwrap().split_off(start_offset)).unwrap();
    for line in text.lines().filter(|line| !line.contains("resumed>")) {
        let call = line
            .split_once('(')
            .and_then(|(head, _)| head.split(' ').next_back());
        *counts.entry(call.unwrap_or("other")).or_default() += 1;
    }
    let mut wait_count = 0;
    counts.retain(|call, count| {
        *count = average_per_round(*count);
        wait_count += if call.starts_with("epoll_") && call.contains("wait") {
            std::mem::take(count)
        } else {
            0
        };
        *count > 0
    });
    assert!(
        wait_count <= counts["recvfrom"],
        "{wait_count} waits for {counts:?}"
    );
    let entries: Vec<_> = counts
        .iter()
        .map(|(call, count)| format!("{count} {call}"))
        .collect();
    Some(entries.join(", "))
}

#[track_caller]
fn assert_system_calls(calls: Option<String>, expected: &str) {
    calls.inspect(|calls| assert_eq!(calls, expected));
}

#[test]
fn hello_uses_one_receive_and_one_send_at_any_pipeline_depth() {
    for depth in [1, 16] {
        let calls = count_system_calls("http_hello", &["--body-bytes", "4"], depth, "xxxx");
        assert_system_calls(calls, "1 recvfrom, 1 sendto");
    }
}

#[test]
fn proxied_request_uses_two_receives_and_two_sends() {
    let origin = Server::new(async |_: Request| "hello")
        .start("127.0.0.1:0")
        .unwrap();
    let args = ["--upstream", &origin.address().to_string()];
    assert_system_calls(
        count_system_calls("http_proxy", &args, 1, "hello"),
        "2 recvfrom, 2 sendto",
    );
}

#[test]
fn four_redis_calls_share_one_send_and_one_receive() {
    let redis_server = start_redis_stub();
    let args = ["--redis", &format!("redis://{}", redis_server.address())];
    assert_system_calls(
        count_system_calls("redis_fanout", &args, 1, "vvvv"),
        "2 recvfrom, 2 sendto",
    );
}
