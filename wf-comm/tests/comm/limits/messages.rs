//! The limits on one framed message, for codecs that consume input incrementally and those that do
//! not.

use wf_comm::framed::{self, Client, Codec, Framed, Request};
use wf_comm::tlv::Tlv;
use wf_comm::{ErrorKind, Input, Output, Result, Running, Server};

use crate::support::*;

const LIMIT: usize = 1000;

/// Decodes a line to its length. A space between lines is a heartbeat.
#[derive(Clone, Default)]
struct LineCodec {
    /// Whether bytes are consumed before the line is complete.
    is_incremental: bool,
    length: usize,
}

impl LineCodec {
    fn create_variants() -> [Self; 2] {
        [false, true].map(|is_incremental| Self {
            is_incremental,
            length: 0,
        })
    }

    fn start_server(self) -> Running {
        let handler = async |request: Request<Self>| Some(request.message);
        let server = Server::with_protocol(Framed::new(self), handler);
        server.start(ANY_PORT).unwrap()
    }
}

impl Codec for LineCodec {
    type Incoming = usize;
    type Outgoing = usize;

    fn decode(&mut self, input: &mut Input) -> Result<Option<usize>> {
        if self.length == 0 && input[0] == b' ' {
            input.consume(1);
        } else if let Some(end) = input.iter().position(|&byte| byte == b'\n') {
            input.consume(end + 1);
            return Ok(Some(std::mem::take(&mut self.length) + end + 1));
        } else if self.is_incremental {
            self.length += input.take(input.len()).len();
        }
        Ok(None)
    }

    fn encode(&mut self, length: &usize, output: &mut Output) -> Result<()> {
        Tlv::default().encode(&create_message(length.to_string()), output)
    }

    fn max_message_bytes(&self) -> usize {
        LIMIT
    }

    fn is_between_messages(&self) -> bool {
        self.is_incremental && self.length == 0
    }
}

fn send_in_chunks(runtime: &TestRuntime, connection: &mut MockConnection, text: &str, size: usize) {
    for chunk in text.as_bytes().chunks(size) {
        connection.send(chunk);
        run_until_idle(runtime);
    }
}

#[test]
fn a_message_may_fill_its_limit_however_it_is_split_or_consumed() {
    let runtime = TestRuntime::paused(1);
    let max_length_line = "x".repeat(LIMIT - 1) + "\n";
    for codec in LineCodec::create_variants() {
        for (size, end) in [(300, "x"), (300, "\n"), (2 * LIMIT, "\n")] {
            let too_long = "x".repeat(LIMIT) + end;
            let server = codec.clone().start_server();
            let mut connection = MockConnection::connect(server.address());
            for _ in 0..2 {
                send_in_chunks(&runtime, &mut connection, &max_length_line, size);
                assert_eq!(connection.read_message().value, LIMIT.to_string());
            }
            send_in_chunks(&runtime, &mut connection, &too_long, size);
            connection.expect_eof();

            let mock_server = MockServer::bind();
            let client = Client::new(codec.clone(), mock_server.address().to_string()).unwrap();
            let call = poll_once(client.call(0));
            let mut connection = mock_server.accept();
            connection.read_message();
            send_in_chunks(&runtime, &mut connection, &max_length_line, size);
            assert_eq!(call.wait().unwrap(), LIMIT);
            let call = poll_once(client.call(0));
            connection.read_message();
            send_in_chunks(&runtime, &mut connection, &too_long, size);
            assert_eq!(
                get_setting_name(&call.wait().unwrap_err()),
                "max_message_bytes"
            );
        }
    }
}

#[test]
fn an_incrementally_consumed_message_hits_the_receive_timeout() {
    let runtime = TestRuntime::paused(1);
    for codec in LineCodec::create_variants() {
        let server = codec.start_server();
        let mut connection = MockConnection::connect(server.address());
        connection.send(b"\nx");
        connection.read_message();
        run_until_idle(&runtime);
        runtime.advance(20 * SECOND);
        connection.send(b"x");
        runtime.advance_to_timeout(10 * SECOND, || assert!(!connection.is_readable()));
        connection.expect_eof();
    }
}

#[test]
fn heartbeats_between_messages_do_not_count_towards_limits() {
    let (runtime, [_, incremental_codec]) = (TestRuntime::paused(1), LineCodec::create_variants());
    let server = incremental_codec.start_server();
    let mut connection = MockConnection::connect(server.address());
    connection.send(format!("\n{}", " ".repeat(2 * LIMIT)).as_bytes());
    connection.read_message();
    run_until_idle(&runtime);
    runtime.advance(60 * SECOND);
    run_until_idle(&runtime);
    connection.send(b"  x\n");
    assert_eq!(connection.read_message().value, "2");
}

#[test]
fn a_close_within_a_partly_consumed_message_is_an_error() {
    let (_runtime, mock_server, [_, incremental_codec]) = (
        TestRuntime::paused(1),
        MockServer::bind(),
        LineCodec::create_variants(),
    );
    let address = mock_server.address().to_string();
    let (_sender, mut receiver) = wait(framed::connect(
        incremental_codec,
        &address,
        client_settings!(),
    ))
    .unwrap();
    let mut connection = mock_server.accept();
    connection.send(b"cut");
    connection.shutdown_write();
    assert_eq!(wait(receiver.next()).unwrap_err().kind(), ErrorKind::Io);
}

#[test]
fn a_tlv_value_may_fill_its_limit_in_both_directions() {
    let mut tlv = Tlv { max_value_bytes: 5 };
    for (value, is_accepted) in [("12345", true), ("123456", false)] {
        let mut input = Input::default();
        input.push(&encode_frame(&create_message(value)));
        assert_eq!(tlv.decode(&mut input).is_ok(), is_accepted);
        assert_eq!(
            tlv.encode(&create_message(value), &mut Output::default())
                .is_ok(),
            is_accepted
        );
    }
}
