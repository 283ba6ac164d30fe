//! A TCP relay that controls how a connection's bytes are split into reads.
//!
//! It runs on the same poller as both endpoints and forwards one chunk per event-loop tick, so each
//! chunk is received by a separate read.

use std::future::poll_fn;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::task::Poll;
use std::time::Duration;

use wf_poller::raw::spawn_local;

use super::ReadSize;

/// After this number of idle ticks, the relay assumes that another thread is working, and sleeps
/// instead of spinning.
const MAX_IDLE_TICKS: u32 = 16;

/// Starts a relay to `server`, and returns its loopback address. It runs until the calling poller
/// stops.
pub fn start(server: impl ToString, read_size: ReadSize) -> SocketAddr {
    let (listener, server) = (listen(), server.to_string());
    listener
        .set_nonblocking(true)
        .expect("set_nonblocking failed");
    let address = listener.local_addr().expect("local_addr failed");
    spawn_local(async move {
        let (mut stream_pairs, mut idle_ticks, mut buffer) = (Vec::new(), 0, [0; 16 << 10]);
        let chunk_size = buffer.len().min(read_size as usize);
        loop {
            // Accept only when idle: a failed `accept` costs more than the remainder of a tick.
            if idle_ticks > 0
                && let Ok((downstream, _)) = listener.accept()
            {
                let upstream = connect(&server);
                let downstream = configure_socket(downstream);
                let copy = |stream: &TcpStream| stream.try_clone().expect("try_clone failed");
                stream_pairs.extend([(copy(&downstream), copy(&upstream)), (upstream, downstream)]);
            }
            idle_ticks += 1;
            for (from, to) in &mut stream_pairs {
                if let Ok(count @ 1..) = from.peek(&mut buffer[..chunk_size])
                    && let Ok(count) = to.write(&buffer[..count])
                {
                    from.read_exact(&mut buffer[..count])
                        .expect("failed to read the peeked bytes");
                    idle_ticks = 0;
                }
            }
            if idle_ticks < MAX_IDLE_TICKS {
                wait_for_next_tick().await
            } else {
                wf_poller::sleep(Duration::from_micros(500)).await
            }
        }
    });
    address
}

pub(crate) fn listen() -> TcpListener {
    TcpListener::bind("127.0.0.1:0").expect("failed to bind a loopback port")
}

/// Opens a nonblocking connection to `server`.
pub fn connect(server: impl ToString) -> TcpStream {
    configure_socket(TcpStream::connect(server.to_string()).expect("connect failed"))
}

fn configure_socket(stream: TcpStream) -> TcpStream {
    let result = stream.set_nodelay(true).and(stream.set_nonblocking(true));
    result.expect("failed to set the socket options");
    stream
}

/// Sends `bytes`, at most `read_size` bytes per tick.
pub async fn send(mut stream: &TcpStream, mut bytes: &[u8], read_size: ReadSize) {
    while !bytes.is_empty() {
        match stream.write(&bytes[..bytes.len().min(read_size as usize)]) {
            Ok(count) => bytes = &bytes[count..],
            Err(error) => assert_eq!(error.kind(), std::io::ErrorKind::WouldBlock),
        }
        wait_for_next_tick().await;
    }
}

/// Waits for a response, and asserts that it starts with `expected`.
pub async fn assert_response(mut stream: &TcpStream, expected: &str) {
    let mut response = [0; 512];
    let count = loop {
        match stream.read(&mut response) {
            Ok(count) => break count,
            Err(error) => assert_eq!(error.kind(), std::io::ErrorKind::WouldBlock),
        }
        wait_for_next_tick().await;
    };
    let response = String::from_utf8_lossy(&response[..count]);
    assert!(response.starts_with(expected), "{response:?}");
}

/// Connects to `server` and completes the WebSocket handshake.
pub async fn connect_websocket(server: &wf_comm::Running) -> TcpStream {
    const HANDSHAKE: &str = "GET / HTTP/1.1\r\nHost: a\r\nUpgrade: websocket\r\n\
        Connection: upgrade\r\nSec-WebSocket-Version: 13\r\n\
        Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n";
    let stream = connect(server.address());
    send(&stream, HANDSHAKE.as_bytes(), ReadSize::Unsplit).await;
    assert_response(&stream, "HTTP/1.1 101").await;
    stream
}

/// Yields until the end of the current event-loop tick, so that the poller polls its sockets again.
pub async fn wait_for_next_tick() {
    let mut is_registered = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut is_registered, true) {
            return Poll::Ready(());
        }
        wf_poller::raw::wake_at_tick_end(cx.waker());
        Poll::Pending
    })
    .await;
}
