//! Finds cache lines that two pollers share, from valgrind's trace of every load and store. A
//! shared lock would appear as such a line. These tests require a release build:
//! `cargo test --release -p wf-engine -- --ignored`.

use std::collections::HashMap;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};

use wf::http::{Request, Server};
use wf_testkit::{Process, allocate_address, find_example, find_program};

use super::{LoadClient, start_redis_stub};

const ROUND_COUNT: usize = 20;

/// One thread's accesses to one cache line.
#[derive(Default)]
struct AccessStats {
    access_count: usize,
    write_count: usize,
    /// The address of the last instruction that wrote the line.
    last_write_instruction: u64,
}

/// Returns the accesses in `trace` by cache line and thread, counting only while `is_counting`.
fn read_trace(
    trace: impl BufRead,
    is_counting: &AtomicBool,
) -> HashMap<u64, HashMap<String, AccessStats>> {
    let mut lines = HashMap::<u64, HashMap<String, AccessStats>>::new();
    let (mut thread, mut instruction) = (String::new(), 0);
    for line in trace.lines().map_while(Result::ok) {
        if let Some((_, rest)) = line
            .split_once("SCHED[")
            .filter(|_| line.contains("acquired lock"))
        {
            thread = rest.split(']').next().unwrap().into();
        }
        let access = line.trim_start().split_once(' ').and_then(|(kind, rest)| {
            Some((
                kind,
                u64::from_str_radix(rest.trim().split_once(',')?.0, 16).ok()?,
            ))
        });
        match access.filter(|_| is_counting.load(Ordering::Relaxed)) {
            Some(("I", address)) => instruction = address,
            Some((kind, address)) => {
                let stats_by_thread = lines.entry(address / 64).or_default();
                let stats = stats_by_thread.entry(thread.clone()).or_default();
                stats.access_count += 1;
                if kind != "L" {
                    stats.write_count += 1;
                    stats.last_write_instruction = instruction;
                }
            }
            None => {}
        }
    }
    lines
}

/// Fails if, in most requests, one poller writes a cache line that the other accesses.
fn assert_no_shared_writes(name: &str, args: &[&str], target: &str, body: &'static str) {
    let Some(mut valgrind) = find_program("valgrind") else {
        return;
    };
    let address = allocate_address();
    valgrind.args(["--tool=lackey", "--trace-mem=yes", "--trace-sched=yes"]);
    valgrind.arg(find_example(name).get_program()).args(args);
    valgrind.args(["--pollers", "2", "--listen", &address.to_string()]);
    let mut server = Process(valgrind.stderr(Stdio::piped()).spawn().unwrap());
    let (trace, is_counting) = (server.0.stderr.take().unwrap(), AtomicBool::new(false));
    let lines = std::thread::scope(|scope| {
        let reader = scope.spawn(|| read_trace(BufReader::new(trace), &is_counting));
        // Dropping the server ends the reader thread, even during a panic.
        let server = server;
        let mut clients = [(); 2].map(|()| LoadClient::connect(address, target, 1, body));
        for is_enabled in [false, true] {
            is_counting.store(is_enabled, Ordering::Relaxed);
            (0..ROUND_COUNT).for_each(|_| clients.iter_mut().for_each(LoadClient::run_round));
        }
        drop(server);
        reader.join().unwrap()
    });

    let is_frequent = |count: usize| count > ROUND_COUNT / 2;
    let shared_lines = lines.iter().filter(|(_, stats_by_thread)| {
        stats_by_thread
            .values()
            .filter(|stats| is_frequent(stats.access_count))
            .count()
            > 1
    });
    // Both pollers read the program's constants, which proves that each served a connection.
    assert!(
        shared_lines.clone().count() > 0,
        "one poller served both connections"
    );
    let writers: Vec<_> = shared_lines
        .filter_map(|(line, stats_by_thread)| {
            Some((
                line * 64,
                stats_by_thread
                    .values()
                    .find(|stats| is_frequent(stats.write_count))?
                    .last_write_instruction,
            ))
        })
        .collect();
    assert!(writers.is_empty(), "shared (line, writer): {writers:x?}");
}

#[test]
#[ignore = "slow, and requires valgrind"]
fn pollers_share_no_written_line_in_a_routed_request() {
    assert_no_shared_writes(
        "http_routes",
        &["--body-bytes", "4"],
        "/users/42/orders/7",
        "xxxx",
    );
}

#[test]
#[ignore = "slow, and requires valgrind"]
fn pollers_share_no_written_line_in_a_redis_fan_out() {
    let redis_server = start_redis_stub();
    let url = format!("redis://{}", redis_server.address());
    assert_no_shared_writes("redis_fanout", &["--redis", &url], "/", "vvvv");
}

#[test]
#[ignore = "slow, and requires valgrind"]
fn pollers_share_no_written_line_in_a_proxy_to_an_upstream() {
    let origins = [(); 2].map(|()| {
        Server::new(async |_: Request| "hello")
            .start("127.0.0.1:0")
            .unwrap()
    });
    let members = format!("{},{}", origins[0].address(), origins[1].address());
    assert_no_shared_writes("http_proxy", &["--upstream", &members], "/", "hello");
}
