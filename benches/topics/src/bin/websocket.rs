//! Compares WebSocket echo with tokio-tungstenite, with each server on one thread.
//!
//! The metric is the server's user plus kernel CPU time per message. The main thread generates the
//! load on another core, and validates every response.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use wf_bench::machine::{Cores, measure_other_threads_cpu, run_on_cores};
use wf_proto_http::{Request, Server};

const CONNECTION_COUNT: usize = 64;
const HANDSHAKE: &str = "GET / HTTP/1.1\r\nHost: a\r\nUpgrade: websocket\r\nConnection: upgrade\r\n\
    Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Version: 13\r\n\r\n";

fn main() {
    let server = Server::new(async |request: Request| {
        request.websocket(async |mut socket| {
            while let Some(message) = socket.next().await? {
                socket.send(message).await?;
            }
            Ok(())
        })
    });
    let cores = Cores::choose();
    let (server, default_peer, small_buffer_peer) = run_on_cores(&[cores.measured], || {
        let server = server.start("127.0.0.1:0").unwrap();
        // The peer zeroes its read buffer before each read, so no single buffer size is optimal for
        // all cases.
        (server, start_peer(128 * 1024), start_peer(4096))
    });
    let wf_address = server
        .address()
        .ip()
        .expect("the server has no TCP address");
    for (size, batch_size, rounds) in [
        (64, 1, 200),
        (64, 16, 30),
        (4000, 1, 100),
        (60_000, 1, 20),
        (1 << 20, 1, 1),
    ] {
        let run = |address| {
            move || {
                run_on_cores(&[cores.other], || {
                    measure_echo(address, size, batch_size, rounds)
                })
            }
        };
        wf_bench::compare(
            &format!("echo of {size} B, {batch_size} at a time"),
            CONNECTION_COUNT * batch_size * rounds,
            &mut [
                ("wf", &mut run(wf_address)),
                ("tokio-tungstenite", &mut run(default_peer)),
                ("with a 4 KiB buffer", &mut run(small_buffer_peer)),
            ],
        );
    }
}

fn start_peer(read_buffer: usize) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    listener.set_nonblocking(true).unwrap();
    let config = Some(WebSocketConfig::default().read_buffer_size(read_buffer));
    let serve = async move {
        let listener = tokio::net::TcpListener::from_std(listener).unwrap();
        while let Ok((stream, _)) = listener.accept().await {
            stream.set_nodelay(true).unwrap();
            tokio::spawn(async move {
                let socket = tokio_tungstenite::accept_async_with_config(stream, config);
                let mut socket = socket.await.unwrap();
                while let Some(Ok(message)) = socket.next().await {
                    socket.send(message).await.unwrap();
                }
            });
        }
    };
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_io()
        .build();
    std::thread::spawn(move || runtime.unwrap().block_on(serve));
    address
}

/// Encodes a binary frame with a payload of `size` bytes.
fn encode_frame(size: u64, mask: Option<u8>) -> Vec<u8> {
    let masked = if mask.is_some() { 0x80 } else { 0 };
    let mut frame = match size {
        ..126 => vec![0x82, masked | size as u8],
        126..65_536 => [[0x82, masked | 126], (size as u16).to_be_bytes()].concat(),
        _ => [&[0x82, masked | 127][..], &size.to_be_bytes()].concat(),
    };
    frame.extend(mask.into_iter().flat_map(|mask| [mask; 4]));
    frame.extend((0..size).map(|index| index as u8 ^ mask.unwrap_or(0)));
    frame
}

fn connect_websocket(address: SocketAddr) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_nodelay(true).unwrap();
    stream.write_all(HANDSHAKE.as_bytes()).unwrap();
    let mut lines = BufReader::new(&stream).lines().map(Result::unwrap);
    assert!(lines.next().unwrap().starts_with("HTTP/1.1 101"));
    lines.find(String::is_empty);
    stream
}

fn measure_echo(address: SocketAddr, size: u64, batch_size: usize, rounds: usize) -> Duration {
    let streams: Vec<_> = (0..CONNECTION_COUNT)
        .map(|_| connect_websocket(address))
        .collect();
    let (sent, expected) = (
        encode_frame(size, Some(0x5a)).repeat(batch_size),
        encode_frame(size, None).repeat(batch_size),
    );
    let mut received = vec![0; expected.len()];
    let mut run_round = || {
        streams
            .iter()
            .for_each(|mut stream| stream.write_all(&sent).unwrap());
        for mut stream in &streams {
            stream.read_exact(&mut received).unwrap();
            assert!(
                received == expected,
                "the echoed frames differ from the expected frames"
            );
        }
    };
    run_round();
    measure_other_threads_cpu(|| (0..rounds).for_each(|_| run_round()))
}
