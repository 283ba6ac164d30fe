//! The server's limits on peers that are slow, do not read, or send oversized messages.

mod client;
mod fixed;
mod messages;

use std::io::Write;
use std::sync::{Arc, Mutex};
use std::task::Context;

use wf_comm::framed::{Framed, Request};
use wf_comm::server::{Next, Respond, ServerContext, ServerProtocol, ServerSession};
use wf_comm::tls::ServerTls;
use wf_comm::tlv::Message;
use wf_comm::{Error, Result, Running, Server, Wire};
use wf_testkit::tls::CertificateAuthority;

use crate::support::*;
use crate::tls::AuthorityExt;

/// The test protocol, wrapped to record the first error that a session receives.
#[derive(Clone, Default)]
struct ErrorRecorder(Arc<Mutex<Option<Error>>>);

type FramedSession = <Framed<TestCodec> as ServerProtocol>::Session;
type Reply = Result<Option<Message>>;

struct RecorderSession(ErrorRecorder, FramedSession);

impl ServerProtocol for ErrorRecorder {
    type Request = Request<TestCodec>;
    type Response = Reply;
    type Session = RecorderSession;

    fn open(&self) -> RecorderSession {
        RecorderSession(self.clone(), Framed::new(TestCodec::PLAIN).open())
    }
}

impl Respond<Message> for ErrorRecorder {
    fn respond(message: Message) -> Reply {
        Ok(Some(message))
    }
}

impl ServerSession for RecorderSession {
    type Request = Request<TestCodec>;
    type Response = Reply;

    fn advance(
        &mut self,
        wire: &mut Wire,
        context: &ServerContext,
        cx: &mut Context<'_>,
    ) -> Result<Next<Request<TestCodec>>> {
        self.1.advance(wire, context, cx)
    }

    fn respond(
        &mut self,
        sequence: u64,
        reply: Result<Reply>,
        wire: &mut Wire,
        context: &ServerContext,
    ) -> Result<()> {
        self.1.respond(sequence, reply, wire, context)
    }

    fn fail(&mut self, error: &Error, _: &mut Wire) {
        self.0.0.lock().unwrap().get_or_insert(error.clone());
    }
}

impl ErrorRecorder {
    fn start_server(tls: Option<ServerTls>) -> (Running, Self) {
        let recorder = Self::default();
        let mut server =
            Server::with_protocol(recorder.clone(), async |request: Request<TestCodec>| {
                request.message
            });
        if let Some(tls) = tls {
            server = server.tls(tls);
        }
        (server.start(ANY_PORT).unwrap(), recorder)
    }

    fn get_failed_setting(&self) -> Option<&'static str> {
        self.0.lock().unwrap().as_ref().map(get_setting_name)
    }
}

/// Sends `bytes` at `rate` bytes per second. Returns the seconds until the server failed the
/// connection, if it did.
fn send_at_rate(
    runtime: &TestRuntime,
    recorder: &ErrorRecorder,
    connection: &mut MockConnection,
    bytes: &[u8],
    rate: usize,
) -> Option<usize> {
    bytes
        .chunks(rate)
        .position(|chunk| {
            connection.send(chunk);
            run_until_idle(runtime);
            runtime.advance(SECOND);
            run_until_idle(runtime);
            recorder.get_failed_setting().is_some()
        })
        .map(|index| index + 1)
}

/// Writes `frame` repeatedly until the server stops reading, and returns the number of bytes
/// written.
pub(crate) fn write_until_blocked(
    runtime: &TestRuntime,
    connection: &mut MockConnection,
    frame: &[u8],
) -> usize {
    let (mut total, mut blocked_count) = (0, 0);
    connection.stream().set_nonblocking(true).unwrap();
    while blocked_count < 20 {
        match connection.write(&frame[total % frame.len()..]) {
            Ok(count) => {
                total += count;
                blocked_count = 0;
            }
            Err(_) => {
                blocked_count += 1;
                run_until_idle(runtime);
            }
        }
        // Far more than the kernel's socket buffers hold.
        assert!(total < 128 << 20, "the server reads without limit");
    }
    connection.stream().set_nonblocking(false).unwrap();
    total
}

#[test]
fn one_byte_per_second_hits_the_receive_timeout() {
    let runtime = TestRuntime::paused(1);
    let (server, recorder) = ErrorRecorder::start_server(None);
    let mut connection = MockConnection::connect(server.address());
    connection.round_trip("hello");
    let request = encode_frame(&create_message("x".repeat(100)));
    assert_eq!(
        send_at_rate(&runtime, &recorder, &mut connection, &request, 1),
        Some(30)
    );
    assert_eq!(recorder.get_failed_setting(), Some("receive_timeout"));
    connection.expect_eof();
    runtime.advance_until(SECOND, || server.connections() == 0);
}

#[test]
fn a_large_message_may_be_slow_but_not_below_min_receive_rate() {
    let runtime = TestRuntime::paused(1);
    let (server, recorder) = ErrorRecorder::start_server(None);
    let mut connection = MockConnection::connect(server.address());
    let request = encode_frame(&create_message("x".repeat(40_000)));
    connection.send(&request[..20_000]);
    assert_eq!(
        send_at_rate(
            &runtime,
            &recorder,
            &mut connection,
            &request[20_000..],
            200
        ),
        None
    );
    assert_eq!(connection.read_message().value.len(), 40_000);

    connection.send(&request[..20_000]);
    assert!(
        send_at_rate(
            &runtime,
            &recorder,
            &mut connection,
            &request[20_000..20_040],
            1
        )
        .is_some()
    );
    assert_eq!(recorder.get_failed_setting(), Some("stream_timeout"));
}

#[test]
fn stream_timeout_and_min_receive_rate_are_exact() {
    let runtime = TestRuntime::paused(1);
    let request = encode_frame(&create_message("x".repeat(1 << 20)));
    let start_large_message = || {
        let (server, recorder) = ErrorRecorder::start_server(None);
        let mut connection = MockConnection::connect(server.address());
        connection.round_trip("hello");
        connection.send(&request[..20_000]);
        run_until_idle(&runtime);
        (server, recorder, connection)
    };
    let (_server, recorder, _connection) = start_large_message();
    runtime.advance_to_timeout(30 * SECOND, || {
        assert_eq!(recorder.get_failed_setting(), None)
    });
    assert_eq!(recorder.get_failed_setting(), Some("stream_timeout"));

    for (rate, failed_setting) in [(128, None), (120, Some("stream_timeout"))] {
        let (_server, recorder, mut connection) = start_large_message();
        for chunk in request[20_000..].chunks(16 * rate).take(20) {
            runtime.advance(16 * SECOND);
            run_until_idle(&runtime);
            if recorder.get_failed_setting().is_none() {
                connection.send(chunk);
                run_until_idle(&runtime);
            }
        }
        assert_eq!(
            recorder.get_failed_setting(),
            failed_setting,
            "at {rate} bytes a second"
        );
    }
}

#[test]
fn a_peer_that_never_reads_gets_backpressure_and_the_send_timeout() {
    let runtime = TestRuntime::paused(1);
    let (server, recorder) = ErrorRecorder::start_server(None);
    let mut connection = MockConnection::connect(server.address());
    write_until_blocked(
        &runtime,
        &mut connection,
        &encode_frame(&create_message("x".repeat(30_000))),
    );
    assert_eq!(recorder.get_failed_setting(), None);
    assert_eq!(
        MockConnection::connect(server.address()).round_trip("others are served"),
        "others are served"
    );
    wait_until("the other connection has closed", || {
        server.connections() == 1
    });
    runtime.advance_to_timeout(60 * SECOND, || {
        assert_eq!(recorder.get_failed_setting(), None)
    });
    runtime.advance_until(10 * SECOND, || server.connections() == 0);
    assert_eq!(recorder.get_failed_setting(), Some("send_timeout"));
}

#[test]
fn a_stalled_handshake_hits_the_tls_timeout() {
    let runtime = TestRuntime::paused(1);
    let identity = CertificateAuthority::root().issue_identity("a.test");
    let (server, recorder) = ErrorRecorder::start_server(Some(ServerTls::new(identity)));
    let mut connection = MockConnection::connect(server.address());
    wait_until("the connection is accepted", || server.connections() == 1);
    runtime.advance_to_timeout(10 * SECOND, || {
        assert_eq!(recorder.get_failed_setting(), None)
    });
    assert_eq!(recorder.get_failed_setting(), Some("tls_timeout"));
    connection.expect_eof();
}

#[test]
fn new_and_idle_connections_close_at_their_timeouts() {
    let runtime = TestRuntime::paused(1);
    let (server, _) = start_echo_server(TestCodec::PLAIN, server_settings!());
    let [mut unresponsive, mut idle] = [(); 2].map(|()| MockConnection::connect(server.address()));
    idle.round_trip("hello");
    run_until_idle(&runtime);
    for (connection, seconds) in [(&mut unresponsive, 30), (&mut idle, 75 - 30)] {
        runtime.advance((seconds - 1) * SECOND);
        run_until_idle(&runtime);
        assert!(!connection.is_readable());
        runtime.advance(SECOND);
        connection.expect_eof();
    }
}

#[test]
fn no_timeout_applies_to_a_running_handler() {
    let runtime = TestRuntime::paused(1);
    for codec in [TestCodec::PLAIN, TestCodec::MULTIPLEXED] {
        let (server, echo) = start_echo_server(codec, server_settings!());
        let mut connection = MockConnection::connect(server.address());
        connection.write_message(&create_message("hold"));
        echo.started.wait_for_count(1);
        runtime.advance(1000 * SECOND);
        run_until_idle(&runtime);
        echo.latch.open();
        assert_eq!(connection.read_message().value, "hold");
        assert_eq!(connection.round_trip("next"), "next");
    }
}

#[test]
fn requests_behind_busy_handlers_are_not_read() {
    let runtime = TestRuntime::paused(1);
    for (codec, max_concurrency) in [(TestCodec::PIPELINED, 1), (TestCodec::MULTIPLEXED, 16)] {
        let (server, echo) = start_echo_server(codec, server_settings!());
        let mut connection = MockConnection::connect(server.address());
        write_until_blocked(
            &runtime,
            &mut connection,
            &encode_frame(&create_message("hold".repeat(5000))),
        );
        assert_eq!(echo.started.get(), max_concurrency);
    }
}

#[test]
fn a_closing_connection_buffers_bounded_input() {
    let runtime = TestRuntime::paused(1);
    let server = start_server(
        TestCodec::MULTIPLEXED,
        async |request: Request<TestCodec>| {
            request.peer.close();
            std::future::pending().await
        },
    );
    let mut connection = MockConnection::connect(server.address());
    write_until_blocked(
        &runtime,
        &mut connection,
        &encode_frame(&create_message("x".repeat(30_000))),
    );
    assert_eq!(server.in_flight(), 1);
}

#[test]
fn an_oversized_value_is_rejected_at_its_header() {
    let _runtime = TestRuntime::paused(1);
    let (server, recorder) = ErrorRecorder::start_server(None);
    let mut connection = MockConnection::connect(server.address());
    connection.send([0, 0, 0, 0, 1, 0, 0, 1]);
    connection.expect_eof();
    assert_eq!(recorder.get_failed_setting(), Some("max_value_bytes"));
}
