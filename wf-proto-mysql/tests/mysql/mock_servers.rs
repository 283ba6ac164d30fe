//! The client against mock servers that violate the protocol.

use std::thread::{self, JoinHandle};

use wf_comm::{ClientSettings, Error};
use wf_proto_mysql::codec::{Framer, ServerLogin};
use wf_proto_mysql::{Client, LoginError, ProtocolError, ServerError};
use wf_task::Task;
use wf_testkit::{MockConnection, MockServer, run_until_idle, wait_until};

use crate::support::{assert_message_contains, single_connection_settings};

const OK: &[u8] = &[0, 0, 0, 2, 0, 0, 0];
const EOF: &[u8] = &[0xfe, 0, 0, 2, 0];
const COLUMN: &[u8] = &[0, 0, 0, 0, 0, 0, 12, 45, 0, 1, 0, 0, 0, 253, 0, 0, 0, 0, 0];

fn build_packet(sequence: u8, payload: &[u8]) -> Vec<u8> {
    [
        &(payload.len() as u32).to_le_bytes()[..3],
        &[sequence],
        payload,
    ]
    .concat()
}

/// The server's side of the MySQL protocol, on a mock connection.
trait MockMySql {
    fn send_packet(&mut self, sequence: u8, payload: &[u8]);
    fn receive_packet(&mut self) -> Vec<u8>;
    fn send_greeting(&mut self);
    fn send_greeting_with(&mut self, flags: u8);
    fn accept_login_as(&mut self, identity: u8);
    fn accept_login(&mut self);
}

impl MockMySql for MockConnection {
    fn send_packet(&mut self, sequence: u8, payload: &[u8]) {
        self.send(build_packet(sequence, payload));
    }

    fn receive_packet(&mut self) -> Vec<u8> {
        let header = self.receive(4);
        self.receive(u32::from_le_bytes([header[0], header[1], header[2], 0]) as usize)
    }

    fn send_greeting(&mut self) {
        self.send_greeting_with(0);
    }

    /// `flags` are bits 16 to 23 of the capabilities.
    fn send_greeting_with(&mut self, flags: u8) {
        let mut greeting = Vec::new();
        ServerLogin::greet(
            "8.0.0",
            1,
            [7; 20],
            false,
            &mut Framer::new(0),
            &mut greeting,
        );
        greeting[29] |= flags;
        self.send(greeting);
    }

    /// Accepts a login as a server that tracks sessions, and responds to the identity query with
    /// `identity`.
    fn accept_login_as(&mut self, identity: u8) {
        self.send_greeting_with(0x80);
        self.receive_packet();
        self.send_packet(2, OK);
        while !self.receive_packet().starts_with(b"\x03SELECT @@hostname") {
            self.send_packet(1, OK);
        }
        for (sequence, payload) in (1..).zip([&[1], COLUMN, EOF, &[1, identity], EOF]) {
            self.send_packet(sequence, payload);
        }
    }

    fn accept_login(&mut self) {
        self.send_greeting();
        self.receive_packet();
        self.send_packet(2, OK);
        self.receive_packet();
    }
}

/// Runs one handler on each connection. The thread returns the bytes that the client sent
/// afterwards.
fn start_mock_server(
    scheme: &str,
    handlers: Vec<fn(&mut MockConnection)>,
) -> (Client, JoinHandle<Vec<u8>>) {
    let listener = MockServer::bind();
    let url = format!("{scheme}://u:secret@{}", listener.address());
    let server = thread::spawn(move || {
        let mut trailing_bytes = Vec::new();
        for handler in handlers {
            let mut peer = listener.accept();

            handler(&mut peer);
            trailing_bytes.extend(peer.receive_to_end());
        }
        trailing_bytes
    });
    (
        Client::with_settings(
            url,
            ClientSettings {
                retries: 0,
                ..single_connection_settings()
            },
        )
        .unwrap(),
        server,
    )
}

/// Returns the error of a query, and asserts that the client sent nothing after it.
fn get_query_error(scheme: &str, handler: fn(&mut MockConnection)) -> Error {
    let (db, server) = start_mock_server(scheme, vec![handler]);
    let error = db.execute("DO 1", ()).wait().unwrap_err();
    assert_eq!(server.join().unwrap(), b"");
    error
}

#[test]
fn an_error_in_place_of_the_greeting_is_reported_completely() {
    let error = get_query_error("mysql", |peer| {
        peer.send_packet(0, b"\xff\x10\x04Too many connections")
    });
    let expected = ServerError {
        code: 1040,
        state: None,
        message: "Too many connections".into(),
    };
    assert_eq!(error.find(), Some(&expected));
}

#[test]
fn an_incomplete_row_counts_against_max_result_bytes() {
    let listener = MockServer::bind();
    let url = format!("mysql://u@{}?max_result_bytes=1000", listener.address());
    let db = Client::new(url).unwrap();
    let query = wf_poller::spawn(db.execute("SELECT huge", ()));
    let mut peer = listener.accept();
    peer.accept_login();
    for (sequence, payload) in (1..).zip([&[1], COLUMN, EOF]) {
        peer.send_packet(sequence, payload);
    }
    peer.send(&build_packet(4, &[1; 9000])[..2000])
        .shutdown_write();
    assert_message_contains(query.wait().unwrap().unwrap_err(), "max_result_bytes");
}

#[test]
fn a_server_cannot_obtain_the_cleartext_password_or_local_files() {
    assert_eq!(
        get_query_error("mysqls", MockConnection::send_greeting).find(),
        Some(&LoginError::NoTls)
    );
    let switch = get_query_error("mysql", |peer| {
        peer.send_greeting();
        peer.receive_packet();
        peer.send_packet(2, b"\xfemysql_clear_password\0");
    });
    assert_eq!(switch.find(), Some(&LoginError::Cleartext));
    let file = get_query_error("mysql", |peer| {
        peer.accept_login();
        peer.send_packet(1, b"\xfbCargo.toml");
    });
    assert_eq!(file.find(), Some(&ProtocolError::LocalInfile));
}

#[test]
fn a_peer_with_another_protocol_is_reported_as_such() {
    let error = get_query_error("mysql", |peer| {
        peer.send(b"SSH-2.0-OpenSSH\r\n");
    });
    assert_message_contains(error, "is the peer speaking MySQL?");
}

const IDLE_TIMEOUT_ERROR: &[u8] = b"\xff\xbf\x0f#HY000disconnected because of inactivity";

#[test]
fn a_disconnect_error_that_races_a_query_is_not_a_sequence_error() {
    let error = get_query_error("mysql", |peer| {
        peer.accept_login();
        peer.send_packet(0, IDLE_TIMEOUT_ERROR);
    });
    assert_message_contains(error, "4031 (HY000): disconnected because of inactivity");
}

#[test]
fn an_idle_connection_with_unread_bytes_is_discarded_and_a_clean_one_quits() {
    let sends_unsolicited: fn(&mut MockConnection) = |peer| {
        peer.accept_login();
        peer.send([build_packet(1, OK), build_packet(0, IDLE_TIMEOUT_ERROR)].concat());
    };
    let (db, server) = start_mock_server(
        "mysql",
        vec![sends_unsolicited, |peer| {
            peer.accept_login();
            peer.send_packet(1, OK);
        }],
    );
    for _ in 0..2 {
        db.execute("DO 1", ()).wait().unwrap();
    }
    drop(db);
    assert_eq!(server.join().unwrap(), build_packet(0, &[1]));
}

#[test]
fn a_kill_goes_only_to_the_server_that_ran_the_query() {
    let same_server: fn(&mut MockConnection) = |peer| {
        peer.accept_login_as(b'a');
        assert_eq!(peer.receive_packet(), b"\x03KILL QUERY 1");
        peer.send_packet(1, OK);
    };
    let other_server: fn(&mut MockConnection) = |peer| peer.accept_login_as(b'b');
    // The client aborts a query whose reply is malformed.
    let sends_malformed_reply: fn(&mut MockConnection) = |peer| {
        peer.accept_login_as(b'a');
        peer.receive_packet();
        peer.send_packet(9, OK);
    };
    for next_handler in [same_server, other_server] {
        let (db, server) = start_mock_server("mysql", vec![sends_malformed_reply, next_handler]);
        db.execute("DO 1", ()).wait().unwrap_err();
        wait_until("it is closed", || db.load().connections == 0);
        drop(db);
        assert_eq!(server.join().unwrap(), build_packet(0, &[1]));
    }
}

#[test]
fn a_cancelled_reply_of_8_mib_keeps_its_connection() {
    let runtime = wf_testkit::TestRuntime::paused(1);

    for (size, is_kept) in [(8 << 20, true), ((8 << 20) + 1, false)] {
        let listener = MockServer::bind();
        let db = Client::new(format!("mysql://u@{}", listener.address())).unwrap();
        let query = wf_poller::spawn(db.execute("SELECT huge", ())).abort_on_drop();
        let mut peer = listener.accept();
        peer.accept_login();
        drop(query);
        (0..5).for_each(|_| run_until_idle(&runtime));
        // The limit includes the row's 4-byte header.
        for (sequence, payload) in (1..).zip([&[1], COLUMN, EOF, &vec![1; size - 4]]) {
            peer.send_packet(sequence, payload);
        }
        (0..5).for_each(|_| run_until_idle(&runtime));
        wait_until("the connection is kept or closed", || {
            db.load().connections == usize::from(is_kept)
        });
    }
}
