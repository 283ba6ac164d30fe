//! WebSocket: the server against raw frames, and the client against the server and a mock.

use std::io::Write;

use wf_comm::{Error, ErrorKind, Result, Running};
use wf_poller::block_on;
use wf_proto_http::{Client, Message, Request, WebSocket, WebSocketSettings};
use wf_testkit::{MockConnection, MockServer, TestRuntime};

use crate::support::{
    Counter, FLOOD_BYTES, HttpConnection, SHORT_TIMEOUT, TestRuntimeExt, connect, serve,
};

/// The example of RFC 6455, section 1.3.
const HANDSHAKE: &str = "Upgrade: WebSocket\r\nConnection: keep-alive, Upgrade\r\n\
    Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\nSec-WebSocket-Version: 13\r\n";
const PROXIED_TLS: &str = "X-Forwarded-Proto: https\r\n";
const FINAL: u8 = 0x80;
const TEXT: u8 = 1;
const BINARY: u8 = 2;
const CLOSE: u8 = FINAL | 8;
const PING: u8 = FINAL | 9;
const PONG: u8 = FINAL | 10;

async fn echo(mut socket: WebSocket) -> Result<()> {
    while let Some(message) = socket.next().await? {
        match message {
            Message::Text(text) if text == "fail" => return Err(Error::other(text)),
            Message::Text(text) if text == "panic" => panic!("injected failure"),
            Message::Text(text) if text == "quit" => break,
            Message::Text(text) if text == "close" => return socket.close(4000, "asked").await,
            message => socket.send(message).await?,
        }
    }
    Ok(())
}

fn start_echo_server(configure: impl FnOnce(&mut WebSocketSettings)) -> Running {
    let mut settings = WebSocketSettings::default();
    configure(&mut settings);
    serve(async move |request: Request| request.websocket_with(&settings, echo))
}

fn open_socket(server: &Running) -> MockConnection {
    let mut peer = connect(server);
    assert_eq!(
        peer.send_head("GET /", HANDSHAKE).read_response().status,
        101
    );
    peer
}

fn encode_frame(first: u8, payload: &[u8]) -> Vec<u8> {
    let mut frame = match payload.len() {
        length @ ..126 => vec![first, 0x80 | length as u8],
        length => [&[first, 0x80 | 126], &(length as u16).to_be_bytes()[..]].concat(),
    };
    frame.extend([1, 2, 3, 4]);
    frame.extend(
        payload
            .iter()
            .zip([1, 2, 3, 4].iter().cycle())
            .map(|(byte, mask)| byte ^ mask),
    );
    frame
}

trait WebSocketConnection {
    /// Returns the first byte and the payload of the next frame.
    fn read_frame(&mut self) -> (u8, Vec<u8>);
    fn read_close_code(&mut self) -> u16;
}

impl WebSocketConnection for MockConnection {
    fn read_frame(&mut self) -> (u8, Vec<u8>) {
        let start = self.receive(2);
        assert!(start[1] < 126, "a short frame with no mask");
        (start[0], self.receive(start[1].into()))
    }

    fn read_close_code(&mut self) -> u16 {
        let (first, payload) = self.read_frame();
        assert_eq!(first, CLOSE);
        u16::from_be_bytes([payload[0], payload[1]])
    }
}

#[test]
fn the_handshake_returns_the_accept_key_and_selects_a_subprotocol() {
    let server = start_echo_server(|settings| {
        settings.protocols = vec!["v3".into(), "v2".into(), "v1".into()]
    });
    let offers = format!(
        "{HANDSHAKE}Sec-WebSocket-Protocol: v1, v2\r\nSec-WebSocket-Extensions: permessage-deflate\r\n"
    );
    let response = connect(&server).send_head("GET /", &offers).read_response();
    assert_eq!(
        response.header("sec-websocket-accept"),
        Some("s3pPLMBiTxaQ9kYGzzhZRbK+xOo=")
    );
    assert_eq!(response.header("sec-websocket-protocol"), Some("v2"));
    assert_eq!(response.header("sec-websocket-extensions"), None);
}

#[test]
fn an_invalid_handshake_or_a_foreign_origin_is_rejected() {
    let server =
        start_echo_server(|settings| settings.origins = vec!["https://friend.test".into()]);
    let with_origin = |origin| format!("{HANDSHAKE}Origin: {origin}\r\n");
    for (request_line, headers, status) in [
        ("GET /", String::new(), 426),
        ("POST /", HANDSHAKE.into(), 405),
        ("GET /", HANDSHAKE.replace(": 13", ": 8"), 426),
        ("GET /", HANDSHAKE.replace("dGhl", ""), 400),
        ("GET /", with_origin("https://other.test"), 403),
        ("GET /", with_origin("null"), 403),
        ("GET /", with_origin("https://friend.test"), 101),
        ("GET /", with_origin("http://TEST"), 101),
        ("GET /", with_origin("http://test:80"), 101),
        ("GET /", with_origin("http://test:81"), 403),
        // A proxy in front of the server may have terminated TLS.
        ("GET /", with_origin("https://test"), 101),
        ("GET /", with_origin("https://test") + PROXIED_TLS, 101),
        ("GET /", with_origin("http://test") + PROXIED_TLS, 403),
    ] {
        assert_eq!(
            connect(&server)
                .send_head(request_line, &headers)
                .read_response()
                .status,
            status,
            "{headers}"
        );
    }
}

#[test]
fn fragments_are_joined_around_a_ping_wherever_the_bytes_split() {
    let server = start_echo_server(|_| {});
    let frames = [
        encode_frame(TEXT, b"caf\xc3"),
        encode_frame(PING, b"hi"),
        encode_frame(0, b""),
        encode_frame(FINAL, b"\xa9"),
    ]
    .concat();
    let mut peer = open_socket(&server);
    for step in [frames.len(), 1] {
        for chunk in frames.chunks(step) {
            peer.send(chunk);
            std::thread::sleep(SHORT_TIMEOUT / 200);
        }
        assert_eq!(peer.read_frame(), (PONG, b"hi".into()));
        assert_eq!(peer.read_frame(), (FINAL | TEXT, "café".into()));
    }
}

#[test]
fn messages_are_echoed_wherever_the_bytes_split() {
    let server = start_echo_server(|_| {});
    let payloads =
        [127, 4099, 60_001].map(|length| Vec::from_iter((0..length).map(|index| index as u8)));
    let frames = payloads
        .each_ref()
        .map(|payload| encode_frame(FINAL | BINARY, payload));
    let (frames, mut peer) = (frames.concat(), open_socket(&server));
    for split in [0, 1, 3, 7, 136, 140, 5000, frames.len() - 1] {
        peer.send(&frames[..split]);
        std::thread::sleep(SHORT_TIMEOUT / 200);
        peer.send(&frames[split..]);
        for payload in &payloads {
            let [high, low] = (payload.len() as u16).to_be_bytes();
            assert_eq!(peer.receive(4), [FINAL | BINARY, 126, high, low]);
            assert!(peer.receive(payload.len()) == *payload);
        }
    }
}

#[test]
fn each_error_closes_with_its_code() {
    let server = start_echo_server(|settings| settings.max_message_bytes = 200);
    let oversized_frame = [&[FINAL | BINARY, 0x80 | 127, 0x7f][..], &[0xff; 11]].concat();
    for (bytes, code) in [
        (vec![FINAL | TEXT, 1, b'a'], 1002),
        (encode_frame(FINAL | 0x40 | TEXT, b"a"), 1002),
        (encode_frame(FINAL | 3, b""), 1002),
        (encode_frame(FINAL, b"a"), 1002),
        (
            [encode_frame(TEXT, b"a"), encode_frame(TEXT, b"b")].concat(),
            1002,
        ),
        (
            [encode_frame(TEXT, b"a"), encode_frame(FINAL | TEXT, b"b")].concat(),
            1002,
        ),
        (encode_frame(PING & !FINAL, b""), 1002),
        (encode_frame(PING, &[0; 126]), 1002),
        (encode_frame(CLOSE, &[3]), 1002),
        (encode_frame(CLOSE, &1005_u16.to_be_bytes()), 1002),
        (encode_frame(FINAL | TEXT, b"\xed\xa0\x80"), 1007),
        (
            [encode_frame(TEXT, b"a"), encode_frame(FINAL, b"\xc3")].concat(),
            1007,
        ),
        (encode_frame(CLOSE, b"\x03\xe8\xff"), 1007),
        (oversized_frame, 1009),
        (
            [encode_frame(BINARY, &[0; 101]), encode_frame(0, &[0; 100])].concat(),
            1009,
        ),
        (encode_frame(FINAL | TEXT, b"fail"), 1011),
        (encode_frame(FINAL | TEXT, b"panic"), 1011),
        (encode_frame(FINAL | TEXT, b"quit"), 1000),
        (encode_frame(CLOSE, &4321_u16.to_be_bytes()), 4321),
    ] {
        let mut peer = open_socket(&server);
        assert_eq!(peer.send(&bytes).read_close_code(), code, "{bytes:x?}");
        assert_eq!(peer.read_until_eof(), b"");
    }
}

#[test]
fn a_message_may_reach_its_limit_in_one_frame_or_in_fragments() {
    let server = start_echo_server(|settings| settings.max_message_bytes = 100);
    for first in [None, Some(40)] {
        let message = |size: usize| match first {
            None => encode_frame(FINAL | BINARY, &vec![0; size]),
            Some(first) => [
                encode_frame(BINARY, &vec![0; first]),
                encode_frame(FINAL, &vec![0; size - first]),
            ]
            .concat(),
        };
        let mut peer = open_socket(&server);
        assert_eq!(peer.send(message(100)).read_frame().1.len(), 100);
        assert_eq!(peer.send(message(101)).read_close_code(), 1009);
    }
}

#[test]
fn a_large_frame_split_across_reads_keeps_its_order_among_small_ones() {
    let server = serve(async |request: Request| {
        request.websocket(async |mut socket| {
            while let Some(Message::Binary(bytes)) = socket.next().await? {
                let sevens = bytes.iter().filter(|&&byte| byte == 7).count();
                socket.send(sevens.to_string()).await?;
            }
            Ok(())
        })
    });
    let sizes = [1, 60_000, 200, 30_000, 0];
    let frames = sizes
        .map(|size| encode_frame(FINAL | BINARY, &vec![7; size]))
        .concat();
    let mut peer = open_socket(&server);
    for chunk in frames.chunks(9).take(3).chain(frames[27..].chunks(7001)) {
        peer.send(chunk);
        std::thread::sleep(SHORT_TIMEOUT / 200);
    }
    for size in sizes {
        assert_eq!(peer.read_frame().1, size.to_string().as_bytes());
    }
}

#[test]
fn an_idle_peer_is_pinged_and_then_reset() {
    let (runtime, server) = (TestRuntime::paused(1), start_echo_server(|_| {}));
    let mut peer = open_socket(&server);
    runtime.advance_without_output(30, &peer);
    assert_eq!(peer.read_frame().0, PING);
    runtime.advance_without_output(30, &peer);
    peer.expect_reset();
}

#[test]
fn a_close_allows_a_123_byte_reason_and_waits_five_seconds() {
    let runtime = TestRuntime::paused(1);
    let server = serve(async |request: Request| {
        request.websocket(async |socket| {
            assert!(socket.sender().close(4000, &"a".repeat(124)).is_err());
            socket.close(4000, &"a".repeat(123)).await
        })
    });
    let mut peer = open_socket(&server);
    assert_eq!(peer.read_frame().1.len(), 125);
    runtime.advance_without_output(5, &peer);
    assert_eq!(peer.read_until_eof(), b"");
}

#[test]
fn a_peer_that_responds_to_pings_stays_connected() {
    let runtime = TestRuntime::new(1);
    let server = start_echo_server(|_| {});
    let mut peer = open_socket(&server);
    for _ in 0..3 {
        assert_eq!(
            peer.send([encode_frame(PONG, b""), encode_frame(FINAL | TEXT, b"a")].concat())
                .read_frame()
                .1,
            b"a"
        );
        runtime.advance(WebSocketSettings::default().ping_interval);
        assert_eq!(peer.read_frame().0, PING);
    }
}

#[test]
fn backpressure_applies_to_a_peer_that_pings_and_never_reads() {
    let server = start_echo_server(|_| {});
    let (peer, (count, sent)) = (open_socket(&server), Counter::pair());
    let mut stream = peer.stream().try_clone().unwrap();
    let pings = encode_frame(PING, &[0; 125]).repeat(500);
    std::thread::spawn(move || {
        while count.get() < FLOOD_BYTES && stream.write_all(&pings).is_ok() {
            count.add(pings.len());
        }
    });
    assert!(sent.wait_until_stable() < FLOOD_BYTES);
}

#[test]
fn a_ping_does_not_pause_reading_while_the_output_is_full() {
    let ((count, received), (chunks, sent)) = (Counter::pair(), Counter::pair());
    let server = serve(async move |request: Request| {
        let (count, chunks) = (count.clone(), chunks.clone());
        request.websocket(async move |mut socket| {
            let sender = socket.sender();
            let _flood = wf_poller::spawn(async move {
                while sender.send(vec![0; 1 << 20]).await.is_ok() {
                    chunks.add(1);
                }
            });
            while socket.next().await?.is_some() {
                count.add(1);
            }
            Ok(())
        })
    });
    let mut peer = open_socket(&server);
    sent.wait_until_stable();
    peer.send(
        [PING, PONG, FINAL | TEXT]
            .map(|kind| encode_frame(kind, b""))
            .concat(),
    );
    received.wait_for(1);
}

#[test]
fn a_socket_stays_open_during_a_stop_and_gets_1001_a_second_before_the_stop_timeout() {
    let (runtime, server) = (TestRuntime::paused(1), start_echo_server(|_| {}));
    let mut peer = open_socket(&server);
    server.begin_stop();
    runtime.advance_without_output(23, &peer);
    assert_eq!(
        peer.send(encode_frame(FINAL | TEXT, b"a")).read_frame().1,
        b"a"
    );
    runtime.advance_without_output(1, &peer);
    assert_eq!(peer.read_close_code(), 1001);
    assert_eq!(peer.send(encode_frame(CLOSE, b"")).read_until_eof(), b"");
    drop(peer);
    assert!(block_on(server.stop()).unwrap());
}

#[test]
fn the_client_and_the_server_exchange_messages_and_close_cleanly() -> Result<()> {
    let server = start_echo_server(|settings| settings.protocols = vec!["chat".into()]);
    let client = Client::new();
    block_on(async {
        let mut socket = client
            .websocket(format!("WS://{}/", server.address()))
            .await?;
        for message in [
            Message::from(""),
            "é".into(),
            vec![7; 126].into(),
            vec![7; 1 << 20].into(),
        ] {
            socket.send(message.clone()).await?;
            assert!(socket.next().await? == Some(message));
        }
        socket.sender().send("close").await?;
        assert_eq!([socket.next().await?, socket.next().await?], [None, None]);
        assert_eq!(socket.closed_with(), Some((4000, "asked")));
        assert!(socket.send("late").await.is_err());

        let settings = WebSocketSettings {
            protocols: vec!["other".into(), "chat".into()],
            ..Default::default()
        };
        let socket = client
            .get(format!("http://{}/", server.address()))
            .websocket(&settings)
            .await?;
        assert_eq!(socket.protocol(), Some("chat"));
        assert!(socket.sender().close(1006, "").is_err());
        socket.send("skipped").await?;
        socket.close(1000, "").await
    })?
}

#[test]
fn try_send_returns_false_when_the_output_is_full() -> Result<()> {
    let server = serve(async |request: Request| {
        request.websocket(async |socket| {
            let mut sent = 0;
            while socket.sender().try_send(vec![0; 1000])? {
                sent += 1;
            }
            socket.send(sent.to_string()).await
        })
    });
    block_on(async {
        let mut socket = Client::new()
            .websocket(format!("ws://{}/", server.address()))
            .await?;
        for received in 0.. {
            if let Message::Text(sent) = socket.next().await?.unwrap() {
                assert_eq!(sent, received.to_string());
                break;
            }
        }
        Ok(())
    })?
}

#[test]
fn the_client_rejects_a_wrong_accept_key_or_status() {
    let switch = "101 \r\nUpgrade: websocket\r\nConnection: upgrade\r\nSec-WebSocket-Accept: a";
    for (response_head, reason) in [
        (switch, "does not match"),
        ("403 \r\nContent-Length: 0", "403"),
    ] {
        let server = MockServer::bind();
        let url = format!("ws://{}/", server.address());
        std::thread::spawn(move || {
            let mut connection = server.accept();
            connection.read_fields();
            connection.send(format!("HTTP/1.1 {response_head}\r\n\r\n"));
        });
        let error = block_on(Client::new().websocket(url)).unwrap().unwrap_err();
        assert!(error.to_string().contains(reason), "{error}");
    }
}

#[test]
fn eof_without_a_close_frame_is_an_error() {
    let (count, failures) = Counter::pair();
    let server = serve(async move |request: Request| {
        let count = count.clone();
        request.websocket(async move |mut socket| {
            count.add(usize::from(
                socket.next().await.unwrap_err().kind() == ErrorKind::Io,
            ));
            Ok(())
        })
    });
    drop(open_socket(&server));
    failures.wait_for(1);
}

#[test]
fn a_control_frame_may_have_125_bytes() {
    let server = start_echo_server(|_| {});
    let mut peer = open_socket(&server);
    assert_eq!(
        peer.send(encode_frame(PING, &[7; 125])).read_frame(),
        (PONG, vec![7; 125])
    );
    assert_eq!(
        peer.send(encode_frame(PING, &[7; 126])).read_close_code(),
        1002
    );
}

#[test]
fn each_128_bytes_of_an_incomplete_message_delay_the_ping_by_a_second() {
    for (bytes, seconds) in [(128 * 16, 30), (128 * 15, 29)] {
        let (runtime, server) = (TestRuntime::paused(1), start_echo_server(|_| {}));
        let mut peer = open_socket(&server);
        runtime.advance_without_output(16, &peer);
        peer.send(&encode_frame(FINAL | BINARY, &[0; 4000])[..bytes]);
        runtime.advance_without_output(seconds, &peer);
        assert_eq!(peer.read_frame().0, PING);
    }
}

#[test]
fn a_subprotocol_may_be_offered_in_a_header() -> Result<()> {
    let server = start_echo_server(|settings| settings.protocols = vec!["chat".into()]);
    let fetch = Client::new()
        .get(format!("http://{}/", server.address()))
        .header("Sec-WebSocket-Protocol", "other, chat");
    let socket = block_on(fetch.websocket(&WebSocketSettings::default()))??;
    assert_eq!(socket.protocol(), Some("chat"));
    Ok(())
}

#[test]
fn a_burst_of_messages_does_not_overflow_the_output_of_a_prompt_reader() {
    let server = serve(async |request: Request| {
        request.websocket(async |mut socket| {
            while let Some(message) = socket.next().await? {
                assert!(socket.sender().try_send(message)?);
            }
            Ok(())
        })
    });
    let mut peer = open_socket(&server);
    let payloads = Vec::from_iter((0..2000).map(|index| format!("{index:020}").into_bytes()));
    let frames = payloads
        .iter()
        .flat_map(|text| encode_frame(FINAL | TEXT, text));
    peer.send(frames.collect::<Vec<_>>());
    for payload in payloads {
        assert_eq!(peer.read_frame(), (FINAL | TEXT, payload));
    }
}

/// Starts a server whose sockets read nothing until `resume` is 1, and then echo.
fn serve_delayed_echo(resume: Counter) -> Running {
    serve(async move |request: Request| {
        let resume = resume.clone();
        request.websocket(async move |socket| {
            resume.wait_for_async(1).await;
            echo(socket).await
        })
    })
}

#[test]
fn an_unread_socket_responds_to_pings_and_keeps_its_messages() {
    let (resume, resumed) = Counter::pair();
    let server = serve_delayed_echo(resumed);
    let mut peer = open_socket(&server);
    let frames = [
        encode_frame(FINAL | TEXT, b"a"),
        encode_frame(TEXT, b"b"),
        encode_frame(PING, b"1"),
        encode_frame(FINAL, b"c"),
        encode_frame(PING, b"2"),
        encode_frame(CLOSE, &4000_u16.to_be_bytes()),
    ];
    assert_eq!(peer.send(frames.concat()).read_frame(), (PONG, b"1".into()));
    assert_eq!(peer.read_frame(), (PONG, b"2".into()));
    resume.add(1);
    assert_eq!(
        [peer.read_frame().1, peer.read_frame().1],
        [&b"a"[..], b"bc"]
    );
    assert_eq!(peer.read_close_code(), 4000);
}

#[test]
fn an_unread_socket_responds_to_a_close_and_buffers_a_bounded_amount() {
    let server = serve_delayed_echo(Counter::default());
    let close = encode_frame(CLOSE, &4000_u16.to_be_bytes());
    assert_eq!(open_socket(&server).send(close).read_close_code(), 4000);

    let (peer, (count, sent)) = (open_socket(&server), Counter::pair());
    let mut stream = peer.stream().try_clone().unwrap();
    let messages = encode_frame(FINAL | BINARY, &[0; 1000]).repeat(64);
    std::thread::spawn(move || {
        while count.get() < FLOOD_BYTES && stream.write_all(&messages).is_ok() {
            count.add(messages.len());
        }
    });
    assert!(sent.wait_until_stable() < FLOOD_BYTES);
}

#[test]
fn pongs_are_sent_after_next_returns_or_is_cancelled() {
    let server = serve(async |request: Request| {
        request.websocket(async |mut socket| {
            let deadline = wf_poller::Instant::now() + SHORT_TIMEOUT;
            wf_poller::raw::timeout_at(deadline, socket.next()).await;
            socket.send("not reading").await?;
            std::future::pending().await
        })
    });
    for input in [encode_frame(FINAL | TEXT, b"subscribe"), Vec::new()] {
        let mut peer = open_socket(&server);
        assert_eq!(peer.send(input).read_frame().1, b"not reading");
        assert_eq!(
            peer.send(encode_frame(PING, b"1")).read_frame(),
            (PONG, b"1".into())
        );
    }
}
