//! Tests that memory usage is proportional to the number of bytes received.

use std::net::TcpStream;

use wf_bench::growth::{CONNECTION_CASES, Case, DECODER_CASES, ReadSize, relay, run_on_poller};
use wf_comm::framed;
use wf_comm::tlv::Tlv;
use wf_proto_http as http;
use wf_proto_redis as redis;
use wf_testkit::CountingAllocator;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

const ANY_PORT: &str = "127.0.0.1:0";

#[test]
fn decoder_memory_grows_linearly() {
    assert_linear(DECODER_CASES);
}

#[test]
fn connection_memory_grows_linearly() {
    assert_linear(CONNECTION_CASES);
}

fn assert_linear(cases: &[Case]) {
    let mut nonlinear_cases = Vec::new();
    for case in cases {
        for &(read_size, size) in case.sizes {
            // Allocation counts are deterministic, so small inputs are sufficient.
            let size = size.min(if read_size == ReadSize::Unsplit {
                20_000
            } else {
                3200
            });
            let [base, large] =
                [1, 10].map(|factor| case.run(factor * size, read_size, CountingAllocator::take));
            println!("{} {read_size:?} {size}: {base:?} {large:?}", case.name);
            // A buffer that grows by doubling can have almost twice the required capacity.
            if large.total_bytes > 20 * base.total_bytes || large.peak_bytes > 20 * base.peak_bytes
            {
                nonlinear_cases.push((case.name, read_size));
            }
        }
    }
    assert_eq!(nonlinear_cases, []);
}

/// Sends `header`, which declares a length of at least 15 MiB, and a few payload bytes. Asserts
/// that peak allocation stays below 1 MiB.
async fn assert_no_preallocation(stream: TcpStream, header: &[u8]) {
    CountingAllocator::take();
    relay::send(
        &stream,
        &[header, b"$1\r\na\r\n"].concat(),
        ReadSize::Unsplit,
    )
    .await;
    for _ in 0..100 {
        relay::wait_for_next_tick().await;
    }
    let (peak, header) = (CountingAllocator::take().peak_bytes, header.escape_ascii());
    assert!(peak < 1 << 20, "{peak} bytes for {header}");
    // The absence of a response shows that the server accepted the declared length.
    assert!(stream.peek(&mut [0]).is_err(), "{header} was rejected");
}

#[test]
fn declared_length_is_not_preallocated() {
    run_on_poller(async || {
        let handler = async |mut request: http::Request| request.bytes().await;
        let server = http::Server::new(handler).start(ANY_PORT).unwrap();
        for framing in [
            "Content-Length: 16000000\r\n",
            "Transfer-Encoding: chunked\r\n\r\nf00000",
        ] {
            let header = format!("POST / HTTP/1.1\r\nHost: a\r\n{framing}\r\n");
            assert_no_preallocation(relay::connect(server.address()), header.as_bytes()).await;
        }

        let server = redis::Server::new(async |_: redis::Request| "")
            .start(ANY_PORT)
            .unwrap();
        for header in ["*1000000\r\n", "*1\r\n$16000000\r\n"] {
            assert_no_preallocation(relay::connect(server.address()), header.as_bytes()).await;
        }

        let handler = async |request: framed::Request<Tlv>| Some(request.message);
        let server = framed::Server::new(handler).start(ANY_PORT).unwrap();
        assert_no_preallocation(
            relay::connect(server.address()),
            &(15u64 << 20).to_be_bytes(),
        )
        .await;

        let handler = async |request: http::Request| {
            request.websocket(async |mut socket| socket.next().await.map(drop))
        };
        let server = http::Server::new(handler).start(ANY_PORT).unwrap();
        let header = [&b"\x82\xff"[..], &(15u64 << 20).to_be_bytes(), b"mask"].concat();
        assert_no_preallocation(relay::connect_websocket(&server).await, &header).await;
    });
}

#[test]
fn slow_multipart_handler_applies_backpressure() {
    let peak = run_on_poller(async || {
        let (sender, body) = http::Body::channel();
        wf_poller::raw::spawn_local(async move {
            let parts = wf_comm::Bytes::from("--b\r\nA: a\r\n\r\na\r\n".repeat(4000));
            while sender.send(parts.clone()).await.is_ok() {}
        });
        let request = http::Request::new(http::Method::POST, "/")
            .unwrap()
            .with_body(body);
        let request = request.with_header("Content-Type", "multipart/form-data; boundary=b");
        let mut parts = request.unwrap().multipart_up_to(u64::MAX).unwrap();
        CountingAllocator::take();
        for _ in 0..100 {
            parts.next().await.unwrap().unwrap();
            relay::wait_for_next_tick().await;
        }
        CountingAllocator::take().peak_bytes
    });
    assert!(peak < 1 << 20, "{peak} bytes");
}

#[test]
fn redis_server_builtin_responses_apply_backpressure() {
    let peak = run_on_poller(async || {
        let server = redis::Server::new(async |_: redis::Request| "");
        let server = server.start(ANY_PORT).unwrap();
        let (stream, hello_commands) = (relay::connect(server.address()), "HELLO\n".repeat(20_000));
        CountingAllocator::take();
        relay::send(&stream, hello_commands.as_bytes(), ReadSize::Unsplit).await;
        relay::assert_response(&stream, "*12").await;
        CountingAllocator::take().peak_bytes
    });
    assert!(peak < 1 << 20, "{peak} bytes");
}
