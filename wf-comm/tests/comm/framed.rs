//! The features of a framed protocol: handshake, context, multiplexing, pinning and push.

use std::assert_matches;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, mpsc};

use wf_comm::framed::{self, Codec, Framed, Peer, Request, Server};
use wf_comm::stream::TrySendError;
use wf_comm::tlv::{Message, Tlv};
use wf_comm::{Delivery, ErrorKind, Fault, Input, Output, Phase, Result, Running};

use crate::pool::open_pooled_connection;
use crate::support::*;

#[test]
fn tlv_is_big_endian_and_independent_of_chunk_boundaries() {
    let wire = b"\x01\x02\x03\x04\0\0\0\x02hi\0\0\0\x09\0\0\0\0";
    let messages = [Message::new(0x0102_0304, "hi"), Message::new(9, "")];
    let (mut tlv, mut output) = (Tlv { max_value_bytes: 2 }, Output::default());
    messages
        .iter()
        .for_each(|message| tlv.encode(message, &mut output).unwrap());
    assert_eq!(output.to_vec(), wire);
    for size in 1..=wire.len() {
        let (mut input, mut decoded) = (Input::default(), Vec::new());
        for chunk in wire.chunks(size) {
            input.push(chunk);
            decoded.extend(std::iter::from_fn(|| tlv.decode(&mut input).unwrap()));
        }
        assert_eq!(decoded, messages);
    }
    assert_eq!(
        get_setting_name(&tlv.encode(&create_message("abc"), &mut output).unwrap_err()),
        "max_value_bytes"
    );
}

#[test]
fn multiplexed_responses_are_matched_in_any_order() {
    let (runtime, mock_server) = (TestRuntime::paused(2), MockServer::bind());
    let client = create_client(
        TestCodec::MULTIPLEXED,
        mock_server.address(),
        client_settings!(),
    );
    let calls = (0..16).map(|index| poll_once(client.call(create_message(index.to_string()))));
    let mut calls: Vec<_> = runtime.with_pollers_blocked(|| calls.collect());
    let mut connection = mock_server.accept();
    let requests: Vec<_> = (0..16).map(|_| connection.read_message()).collect();
    for (index, request) in requests.iter().enumerate().rev() {
        connection.write_message(request);
        assert_eq!(unwrap_text(calls.pop().unwrap().wait()), index.to_string());
    }
    assert_eq!(client.load().connections, 1);
}

#[test]
fn a_multiplexed_server_has_no_head_of_line_blocking() {
    let _runtime = TestRuntime::new(1);
    let (server, echo) = start_echo_server(TestCodec::MULTIPLEXED, server_settings!());
    let client = create_client(
        TestCodec::MULTIPLEXED,
        server.address(),
        client_settings!(max_connections: 1),
    );
    let slow = ["hold 1", "hold 2"].map(|payload| poll_once(client.call(create_message(payload))));
    assert_eq!(call_with_text(&client, "quick"), "quick");
    echo.latch.open();
    assert_eq!(
        slow.map(|call| unwrap_text(call.wait())),
        ["hold 1", "hold 2"]
    );
}

#[test]
fn a_reply_with_an_unknown_id_fails_the_connection() {
    let (_runtime, mock_server) = (TestRuntime::paused(1), MockServer::bind());
    let client = create_client(
        TestCodec::MULTIPLEXED,
        mock_server.address(),
        client_settings!(),
    );
    let call = poll_once(client.call(create_message("pay")));
    let mut connection = mock_server.accept();
    let id = connection.read_message().kind;
    connection.write_message(&Message::new(id + 1, "whose?"));
    assert_eq!(call.wait().unwrap_err().find(), Some(&Fault::Unsolicited));
}

#[test]
fn a_cancelled_pipelined_call_does_not_shift_later_responses() {
    let (runtime, mock_server) = (TestRuntime::paused(1), MockServer::bind());
    let client = create_client(
        TestCodec::PIPELINED,
        mock_server.address(),
        client_settings!(),
    );
    let [a, b, c] = runtime.with_pollers_blocked(|| {
        ["a", "b", "c"].map(|payload| poll_once(client.call(create_message(payload))))
    });
    let mut connection = mock_server.accept();
    let requests = [(); 3].map(|()| connection.read_message());
    drop(b);
    requests
        .iter()
        .for_each(|request| connection.write_message(request));
    assert_eq!([unwrap_text(a.wait()), unwrap_text(c.wait())], ["a", "c"]);
}

#[test]
fn each_connection_logs_in_once_and_has_its_own_context() {
    #[derive(Default)]
    struct LoggedIn(AtomicBool);

    let _runtime = TestRuntime::new(1);
    let server = start_server(TestCodec::PLAIN, async |request: Request<TestCodec>| {
        let logged_in = &request.peer.context::<LoggedIn>().0;
        Some(create_message(if request.message.value == "login secret" {
            logged_in.store(true, Ordering::Relaxed);
            "welcome".into()
        } else {
            format!("{} {}", request.sequence, logged_in.load(Ordering::Relaxed))
        }))
    });
    let create_client = |codec| create_client(codec, server.address(), client_settings!());
    let authenticated = create_client(TestCodec::PLAIN.with_password("secret"));
    assert_eq!(
        [
            call_with_text(&authenticated, "?"),
            call_with_text(&authenticated, "?")
        ],
        ["1 true", "2 true"]
    );
    assert_eq!(
        call_with_text(&create_client(TestCodec::PLAIN), "?"),
        "0 false"
    );

    let error =
        wait(create_client(TestCodec::PLAIN.with_password("guess")).call(create_message("?")))
            .unwrap_err();
    assert_eq!(
        get_phase_and_delivery(&error),
        (Phase::Login, Delivery::NotSent)
    );
    assert!(error.to_string().contains("access denied"));
}

#[test]
fn a_handler_sees_the_peers_address() {
    let _runtime = TestRuntime::new(1);
    let server = start_server(TestCodec::PLAIN, async |request: Request<TestCodec>| {
        Some(create_message(request.peer.peer().to_string()))
    });
    let mut connection = MockConnection::connect(server.address());
    assert_eq!(
        connection.round_trip("who"),
        connection.stream().local_addr().unwrap().to_string()
    );
}

/// Starts a server that counts each connection's messages, and responds only to `count`.
fn start_counting_server(codec: TestCodec) -> Running {
    start_server(codec, async |request: Request<TestCodec>| {
        let count = request
            .peer
            .context::<AtomicU32>()
            .fetch_add(1, Ordering::Relaxed);
        (request.message.value == "count").then(|| create_message(count.to_string()))
    })
}

#[test]
fn a_message_may_have_no_reply() {
    let _runtime = TestRuntime::new(1);
    let server = start_counting_server(TestCodec::PLAIN);
    let client = create_client(TestCodec::PLAIN, server.address(), client_settings!());
    for _ in 0..3 {
        wait(client.send(create_message("note"))).unwrap();
    }
    assert_eq!(call_with_text(&client, "count"), "3");
}

#[test]
fn a_decoder_can_send_an_interim_response() {
    /// Sends "go on" after a header, and an error message when it rejects one.
    #[derive(Clone, Default)]
    struct InterimCodec(Option<Message>);

    impl Codec for InterimCodec {
        type Incoming = Message;
        type Outgoing = Message;

        fn decode(&mut self, input: &mut Input) -> Result<Option<Message>> {
            let decoded = Tlv {
                max_value_bytes: 10,
            }
            .decode(input);
            self.0 = match &decoded {
                Ok(None) if input.len() == 8 => Some(create_message("go on")),
                Ok(_) => None,
                Err(_) => Some(create_message("too long")),
            };
            decoded
        }

        fn encode(&mut self, message: &Message, output: &mut Output) -> Result<()> {
            Tlv::default().encode(message, output)
        }

        fn feedback(&mut self) -> Option<Message> {
            self.0.take()
        }
    }

    let _runtime = TestRuntime::new(1);
    let server = Server::new(async |request: Request<InterimCodec>| Some(request.message));
    let server = server.start(ANY_PORT).unwrap();
    let mut connection = MockConnection::connect(server.address());
    let request = encode_frame(&create_message("body"));
    connection.send(&request[..8]);
    assert_eq!(connection.read_message().value, "go on");
    connection.send(&request[8..]);
    assert_eq!(connection.read_message().value, "body");
    // The unread remainder of the request must not cause a reset that destroys the error response.
    assert_eq!(connection.round_trip(&"x".repeat(1 << 20)), "too long");
    connection.expect_eof();
}

#[test]
fn a_pinned_connection_is_private_until_released_and_closes_if_dropped() {
    for codec in [TestCodec::PLAIN, TestCodec::MULTIPLEXED] {
        let runtime = TestRuntime::new(1);
        let server = start_counting_server(codec.clone());
        let client = create_client(codec, server.address(), client_settings!());
        let mut pinned = wait(client.pin()).unwrap();
        assert_eq!(unwrap_text(wait(pinned.call(create_message("count")))), "0");
        pinned.release();
        run_until_idle(&runtime);
        let mut pinned = wait(client.pin()).unwrap();
        assert_eq!(unwrap_text(wait(pinned.call(create_message("count")))), "1");
        assert_eq!(call_with_text(&client, "count"), "0");
        assert_eq!(unwrap_text(wait(pinned.call(create_message("count")))), "2");
        drop(pinned);
        wait_until("the connection has closed", || server.connections() == 1);
    }
}

#[test]
fn a_pinned_connection_is_never_replaced() {
    let (runtime, mock_server) = (TestRuntime::paused(1), MockServer::bind());
    let client = create_client(TestCodec::PLAIN, mock_server.address(), client_settings!());
    let connection = open_pooled_connection(&client, &mock_server);
    let mut pinned = wait(client.pin()).unwrap();
    runtime.advance(10_000 * SECOND);
    run_until_idle(&runtime);
    assert!(!connection.is_readable());
    drop(connection);
    wait_until("the pool removes the connection", || {
        client.load().connections == 0
    });
    let error = wait(pinned.call(create_message("get"))).unwrap_err();
    assert_eq!(
        (error.find(), get_phase_and_delivery(&error).1),
        (Some(&Fault::ClosedLocally), Delivery::NotSent)
    );
}

/// Starts an echo server that passes each new connection's `Peer` to the test.
fn start_push_server() -> (Running, impl Fn() -> Peer<TestCodec>, Counter) {
    let ((opened, peers), closed) = (mpsc::channel(), Counter::default());
    let count = closed.clone();
    let framed = Framed::new(TestCodec::PLAIN)
        .on_open(move |peer| opened.send(peer.clone()).unwrap())
        .on_close(move |_| count.increment());
    let server = Server::with_protocol(framed, async |request: Request<TestCodec>| {
        request.peer.push(create_message("push progress")).await?;
        Ok(Some(request.message))
    });
    (
        server.start(ANY_PORT).unwrap(),
        move || peers.recv_timeout(TEST_TIMEOUT).unwrap(),
        closed,
    )
}

#[test]
fn pushes_precede_the_response_and_a_pooled_client_discards_them() {
    let _runtime = TestRuntime::new(1);
    let (server, _next_peer, _) = start_push_server();
    let mut connection = MockConnection::connect(server.address());
    assert_eq!(connection.round_trip("job"), "push progress");
    assert_eq!(connection.read_message().value, "job");
    assert_eq!(
        call_with_text(
            &create_client(TestCodec::PLAIN, server.address(), client_settings!()),
            "job"
        ),
        "job"
    );
}

#[test]
fn a_retained_peer_has_no_idle_timeout_and_observes_the_close() {
    let runtime = TestRuntime::paused(1);
    let (server, next_peer, closed) = start_push_server();
    let mut connection = MockConnection::connect(server.address());
    let peer = next_peer();
    let context = Arc::downgrade(&peer.context::<AtomicU32>());
    run_until_idle(&runtime);
    runtime.advance(10_000 * SECOND);
    run_until_idle(&runtime);
    wait(peer.push(create_message("news"))).unwrap();
    assert_eq!(
        (connection.read_message().value, closed.get()),
        ("news".into(), 0)
    );
    drop(connection);
    wait(peer.closed());
    wait_until("pushing fails", || {
        wait(peer.push(create_message("late"))).is_err()
    });
    assert_eq!(closed.get(), 1);
    drop(peer);
    wait_until("the context is dropped", || context.upgrade().is_none());

    let connection = MockConnection::connect(server.address());
    drop(next_peer());
    runtime.advance_until(10 * SECOND, || connection.is_readable());
}

#[test]
fn closing_a_peer_first_sends_what_was_pushed() {
    let _runtime = TestRuntime::new(1);
    let (server, next_peer, _) = start_push_server();
    let mut connection = MockConnection::connect(server.address());
    let peer = next_peer();
    wait(peer.push(create_message("final message"))).unwrap();
    peer.close();
    assert_eq!(connection.read_message().value, "final message");
    connection.expect_eof();
}

/// Sends numbered messages until the channel stays full, and returns the number sent.
fn send_until_full(
    runtime: &TestRuntime,
    try_send: impl Fn(Message) -> Result<(), TrySendError<Message>>,
) -> u32 {
    let (value, mut count, mut full_count) = (create_message("x".repeat(64 << 10)).value, 0, 0);
    while full_count < 20 {
        match try_send(Message::new(count, value.clone())) {
            Ok(()) => {
                count += 1;
                full_count = 0;
            }
            Err(error) => {
                assert_matches!(error, TrySendError::Full(_));
                full_count += 1;
                run_until_idle(runtime);
            }
        }
        assert!(count < 2000, "the channel applied no backpressure");
    }
    count
}

#[test]
fn backpressure_propagates_from_a_slow_reader_to_the_pusher() {
    let runtime = TestRuntime::paused(1);
    let (server, next_peer, _) = start_push_server();
    let address = server.address().to_string();
    let (_sender, mut receiver) = wait(framed::connect(
        TestCodec::PLAIN,
        &address,
        client_settings!(),
    ))
    .unwrap();
    let peer = next_peer();
    let count = send_until_full(&runtime, |message| peer.try_push(message));
    let last = runtime.spawn(async move { peer.push(Message::new(count, "last")).await });
    for number in 0..=count {
        assert_eq!(wait(receiver.next()).unwrap().unwrap().kind, number);
    }
    wait(last).unwrap().unwrap();
}

#[test]
fn a_blocked_push_fails_when_the_send_timeout_expires() {
    let runtime = TestRuntime::paused(1);
    let (server, next_peer, closed) = start_push_server();
    let _non_reader = MockConnection::connect(server.address());
    let peer = next_peer();
    send_until_full(&runtime, |message| peer.try_push(message));
    let pusher = runtime.spawn(async move {
        while peer
            .push(create_message("x".repeat(64 << 10)))
            .await
            .is_ok()
        {}
    });
    runtime.advance_until(10 * SECOND, || closed.get() == 1);
    wait(pusher).unwrap();
}

#[test]
fn a_duplex_connection_flushes_queued_messages_before_closing() {
    let (runtime, mock_server) = (TestRuntime::paused(1), MockServer::bind());
    let address = mock_server.address().to_string();
    let (sender, receiver) = wait(framed::connect(
        TestCodec::PLAIN,
        &address,
        client_settings!(),
    ))
    .unwrap();
    let mut connection = mock_server.accept();
    let count = send_until_full(&runtime, |message| sender.try_send(message));
    drop((sender, receiver));
    for number in 0..count {
        assert_eq!(connection.read_message().kind, number);
    }
    connection.expect_eof();
}

#[test]
fn a_duplex_receiver_distinguishes_a_close_from_a_truncated_message() {
    let (_runtime, mock_server) = (TestRuntime::paused(1), MockServer::bind());
    for trailing_bytes in [&[][..], &[0; 3]] {
        let address = mock_server.address().to_string();
        let (sender, mut receiver) = wait(framed::connect(
            TestCodec::PLAIN,
            &address,
            client_settings!(),
        ))
        .unwrap();
        mock_server
            .accept()
            .send([&encode_frame(&create_message("greeting")), trailing_bytes].concat());
        assert_eq!(
            wait(receiver.next()).unwrap(),
            Some(create_message("greeting"))
        );
        match wait(receiver.next()) {
            Ok(next_message) => assert!(next_message.is_none() && trailing_bytes.is_empty()),
            Err(error) => assert!(error.kind() == ErrorKind::Io && !trailing_bytes.is_empty()),
        }
        wait(sender.closed());
    }
}

#[test]
fn a_cancelled_connect_leaks_no_connection() {
    let (runtime, mock_server) = (TestRuntime::paused(1), MockServer::bind());
    let address = mock_server.address().to_string();
    let connecting = poll_once(framed::connect(
        TestCodec::PLAIN.with_password("secret"),
        &address,
        client_settings!(),
    ));
    let mut connection = mock_server.accept();
    connection.read_message();
    drop(connecting);
    run_until_idle(&runtime);
    connection.send(
        [create_message("welcome"), create_message("news")]
            .each_ref()
            .map(encode_frame)
            .concat(),
    );
    connection.expect_eof();
}

#[test]
fn a_burst_of_requests_does_not_overflow_the_push_queue_of_a_prompt_reader() {
    let (_runtime, rejected) = (TestRuntime::new(1), Counter::default());
    let (subscriber, count) = (std::sync::OnceLock::new(), rejected.clone());
    let server = start_server(
        TestCodec::PLAIN,
        async move |request: Request<TestCodec>| {
            let subscriber: &Peer<TestCodec> = subscriber.get_or_init(|| request.peer.clone());
            if subscriber.try_push(request.message).is_err() {
                count.increment();
            }
            None
        },
    );
    let [mut reader, mut writer] = [(); 2].map(|()| MockConnection::connect(server.address()));
    reader.round_trip("subscribe");
    let burst = (0..2000).flat_map(|index| encode_frame(&Message::new(index, "text")));
    writer.send(burst.collect::<Vec<_>>());
    for index in 0..2000 {
        assert_eq!(rejected.get(), 0);
        assert_eq!(reader.read_message().kind, index);
    }
}

#[test]
fn an_upstream_name_needs_no_port() {
    use wf_comm::names::{Member, NameService, Outcome, Pending, Query, Route, Routing};

    /// Routes the name `calc` to one server.
    #[derive(Clone, Debug)]
    struct Upstream(wf_comm::Endpoint);

    impl Member for Upstream {
        fn resolve_target<'a>(&'a self, _: wf_comm::Target<'a>) -> wf_comm::Target<'a> {
            self.0.target()
        }

        fn report(&self, _: u64, _: Outcome) {}
    }

    impl NameService for Upstream {
        fn route(&self, query: &Query<'_>) -> Routing {
            assert_eq!((query.target.host, query.target.port), ("calc", 0));
            Routing::Ready(Ok(Route::new(Arc::new(self.clone()), 0, false)))
        }

        fn resolve(&self, host: &str, _: u16) -> Pending<Vec<std::net::SocketAddr>> {
            panic!("unexpected lookup of {host}")
        }
    }

    let _runtime = TestRuntime::new(1);
    let (server, _) = start_echo_server(TestCodec::PLAIN, server_settings!());
    let upstream = Upstream(server.address().to_string().parse().unwrap());
    let settings = client_settings!(names: Some(Arc::new(upstream)));
    for name in ["calc", "tcp://calc"] {
        assert_eq!(
            call_with_text(
                &create_client(TestCodec::PLAIN, name, settings.clone()),
                "a"
            ),
            "a"
        );
        let (sender, mut receiver) =
            wait(framed::connect(TestCodec::PLAIN, name, settings.clone())).unwrap();
        wait(sender.send(create_message("b"))).unwrap();
        assert_eq!(wait(receiver.next()).unwrap(), Some(create_message("b")));
    }
}

#[test]
fn a_handler_error_is_logged() {
    let runtime = TestRuntime::new(1);
    let (sender, events) = mpsc::channel();
    runtime.pollers()[0]
        .post(|| std::mem::forget(tracing::subscriber::set_default(ErrorLog(sender))));
    run_until_idle(&runtime);
    for codec in [TestCodec::PLAIN, TestCodec::PLAIN.with_notifications()] {
        let server = Server::with_protocol(Framed::new(codec), async |_| {
            Result::<Option<Message>>::Err(wf_comm::Error::other("division by zero"))
        });
        let server = server.start(ANY_PORT).unwrap();
        let mut connection = MockConnection::connect(server.address());
        connection.write_message(&create_message("1/0"));
        let event = events.recv_timeout(TEST_TIMEOUT).unwrap();
        assert!(event.contains("division by zero"), "{event}");
    }
}

/// A `tracing` subscriber that forwards error-level events to a channel.
struct ErrorLog(mpsc::Sender<String>);

impl tracing::Subscriber for ErrorLog {
    fn enabled(&self, metadata: &tracing::Metadata<'_>) -> bool {
        *metadata.level() == tracing::Level::ERROR
    }

    fn event(&self, event: &tracing::Event<'_>) {
        let _ = self.0.send(format!("{event:?}"));
    }

    fn new_span(&self, _: &tracing::span::Attributes<'_>) -> tracing::Id {
        tracing::Id::from_u64(1)
    }

    fn record(&self, _: &tracing::Id, _: &tracing::span::Record<'_>) {}
    fn record_follows_from(&self, _: &tracing::Id, _: &tracing::Id) {}
    fn enter(&self, _: &tracing::Id) {}
    fn exit(&self, _: &tracing::Id) {}
}
