//! Allocations and system calls per request. Unlike timings, these counts do not depend on machine
//! load. A change that increases one must justify it.
#![cfg(all(feature = "http", feature = "redis"))]

mod allocations;
#[cfg(target_os = "linux")]
mod sharing;
#[cfg(target_os = "linux")]
mod system_calls;

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

/// Large enough that periodic work, such as formatting the `Date` header, rounds to zero.
const ROUND_COUNT: u64 = 200;

/// A keep-alive HTTP client whose own costs are not measured.
struct LoadClient {
    socket: TcpStream,
    requests: String,
    responses: Vec<u8>,
    body: &'static str,
}

impl LoadClient {
    /// Connects to `address`. Each round pipelines `depth` requests for `target` and expects `body`
    /// in each response.
    fn connect(address: impl ToString, target: &str, depth: usize, body: &'static str) -> Self {
        let mut socket = None;
        wf_testkit::wait_until("the server listens", || {
            socket = TcpStream::connect(address.to_string()).ok();
            socket.is_some()
        });
        let mut socket = socket.unwrap();
        socket
            .set_read_timeout(Some(Duration::from_secs(30)))
            .unwrap();
        let request = format!("GET {target} HTTP/1.1\r\nHost: test\r\nAccept: */*\r\n\r\n");
        socket.write_all(request.as_bytes()).unwrap();
        let mut response = Vec::new();
        while !response.ends_with(format!("\r\n\r\n{body}").as_bytes()) {
            let mut byte = [0];
            socket.read_exact(&mut byte).unwrap();
            response.extend(byte);
        }
        let (requests, responses) = (request.repeat(depth), response.repeat(depth));
        Self {
            socket,
            requests,
            responses,
            body,
        }
    }

    fn run_round(&mut self) {
        self.socket.write_all(self.requests.as_bytes()).unwrap();
        self.socket.read_exact(&mut self.responses).unwrap();
        assert!(self.responses.starts_with(b"HTTP/1.1 200 OK\r\n"));
        assert!(self.responses.ends_with(self.body.as_bytes()));
    }

    fn run_all_rounds(&mut self) {
        (0..ROUND_COUNT).for_each(|_| self.run_round());
    }
}

/// Returns `total / ROUND_COUNT`, rounded to the nearest integer.
fn average_per_round(total: u64) -> u64 {
    (total + ROUND_COUNT / 2) / ROUND_COUNT
}

/// Starts a Redis server on the current runtime that responds to every GET with "v".
fn start_redis_stub() -> wf::comm::Running {
    let server = wf::redis::Server::new(async |request: wf::redis::Request| match request.name() {
        "GET" => wf::redis::Value::from(&b"v"[..]),
        _ => wf::redis::Value::from("OK"),
    });
    server.start("127.0.0.1:0").unwrap()
}
