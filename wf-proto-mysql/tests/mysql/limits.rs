//! Each limit, just below and just above.

use std::collections::HashSet;

use std::sync::mpsc;
use std::time::Duration;

use wf_comm::Running;
use wf_proto_mysql::codec::{Expect, Framer, MAX_PACKET, ReplyDecoder};
use wf_proto_mysql::{Client, Column, ColumnType, MySql, Request, ResultSet, RowStream, Server};
use wf_task::Task;
use wf_testkit::{MockConnection, MockServer, wait_until};

use crate::support::{assert_message_contains, get_error_code, single_connection_settings};

/// Starts a server that responds to a number with a row of that many bytes, and a client whose URL
/// has `query`.
fn start_server(configure: impl FnOnce(&mut MySql), query: &str) -> (Running, Client) {
    let mut protocol = MySql::with_account("app", "secret");
    configure(&mut protocol);
    let handler = async |request: Request| {
        let mut set = ResultSet::new([Column::new("a", ColumnType::VAR_STRING)]);
        let size = request.sql().trim().parse().unwrap_or(0);
        set.push(("x".repeat(size),)).map(|()| set)
    };
    let server = Server::with_protocol(protocol, handler)
        .start("127.0.0.1:0")
        .unwrap();
    let url = format!("mysql://app:secret@{}?{query}", server.address());
    (
        server,
        Client::with_settings(url, single_connection_settings()).unwrap(),
    )
}

#[test]
fn a_command_may_fill_max_packet_bytes() {
    let (_server, db) = start_server(|protocol| protocol.max_packet_bytes = 1000, "");
    // The limit includes the command byte.
    db.query(" ".repeat(999), ()).wait().unwrap();
    assert_eq!(
        get_error_code(db.query(" ".repeat(1000), ()).wait().unwrap_err()),
        1153
    );
}

#[test]
fn a_connection_may_prepare_max_statements() {
    for (limit, expected) in [(1, None), (0, Some(1461))] {
        let (_server, db) = start_server(|protocol| protocol.max_statements = limit, "");
        assert_eq!(
            db.query("1", ())
                .prepared()
                .wait()
                .err()
                .map(get_error_code),
            expected
        );
    }
}

#[test]
fn a_statement_may_have_65_535_placeholders() {
    let (_server, db) = start_server(|_| {}, "");
    let get_error = |count| {
        db.query("?".repeat(count), ())
            .prepared()
            .wait()
            .unwrap_err()
    };
    // This comes from the client, once the statement is prepared.
    assert_message_contains(get_error(65_535), "65535");
    assert_eq!(get_error_code(get_error(65_536)), 1390);
}

#[test]
fn a_login_packet_may_have_128_kib() {
    let (server, _) = start_server(|_| {}, "");
    for (length, is_rejected) in [(128 << 10, false), ((128u32 << 10) + 1, true)] {
        let mut peer = MockConnection::connect(server.address());
        peer.send((length | 1 << 24).to_le_bytes()).shutdown_write();
        let received = peer.receive_to_end();
        assert_eq!(
            String::from_utf8_lossy(&received).contains("131072"),
            is_rejected
        );
    }
}

#[test]
fn a_collected_result_is_limited_by_max_result_bytes() {
    let (_server, db) = start_server(|_| {}, "max_result_bytes=100000");
    // The limit includes the columns and the `ResultSet` itself.
    db.query("99500", ()).wait().unwrap();
    assert_message_contains(
        db.query("100000", ()).wait().unwrap_err(),
        "max_result_bytes",
    );
    db.query("100000", ()).stream().wait().unwrap();
}

#[test]
fn a_session_is_kept_until_its_idle_timeout() {
    let runtime = wf_testkit::TestRuntime::paused(1);
    let (server, db) = start_server(|_| {}, "");
    let (mut connection, limit) = (db.pin().wait().unwrap(), Duration::from_secs(8 * 3600));
    connection.query("1", ()).wait().unwrap();
    runtime.advance(limit - Duration::from_millis(1));
    connection.query("1", ()).wait().unwrap();
    runtime.advance(limit);
    wait_until("the server closes it", || server.connections() == 0);
}

#[test]
fn a_packet_may_fill_the_framers_limit() {
    assert_eq!(Framer::new(100).read(&[100, 0, 0, 0]), Ok((0, None)));
    assert!(Framer::new(100).read(&[101, 0, 0, 0]).is_err());
}

#[test]
fn column_definitions_are_limited_to_16_mib() {
    for (size, is_accepted) in [(16 << 20, true), ((16 << 20) + 1, false)] {
        let mut decoder = ReplyDecoder::new(true);
        decoder.expect(Expect::Text);
        decoder.handle(&[2]).unwrap();
        assert_eq!(decoder.handle(&vec![0; size]).is_ok(), is_accepted);
    }
}

#[test]
fn max_result_bytes_is_exact_to_one_byte() {
    let sizes = Vec::from_iter(99_500..100_000);
    let [max_size, next_max_size] = [100_000, 100_001].map(|limit| {
        let (_server, db) = start_server(|_| {}, &format!("max_result_bytes={limit}"));
        sizes.partition_point(|size| db.query(size.to_string(), ()).wait().is_ok())
    });
    assert_eq!(next_max_size, max_size + 1);
}

#[test]
fn the_statement_cache_is_limited_by_count_and_to_1_mib() {
    for (query, count, size, prepared) in [
        ("statement_cache=2", 2, 20, 2),
        ("statement_cache=2", 3, 20, 6),
        ("", 128, 20, 128),
        ("", 129, 20, 258),
        ("", 1, 1 << 20, 1),
        ("", 1, (1 << 20) + 1, 2),
    ] {
        let (request_sender, requests) = mpsc::channel();
        let handler = async move |request: Request| {
            if request.is_prepared() {
                request_sender.send(request).unwrap();
            }
            ResultSet::new([Column::new("a", ColumnType::VAR_STRING)])
        };
        let server = Server::with_protocol(MySql::with_account("app", "secret"), handler);
        let server = server.start("127.0.0.1:0").unwrap();
        let url = format!("mysql://app:secret@{}?{query}", server.address());
        let db = Client::with_settings(url, single_connection_settings()).unwrap();
        for number in (0..count).chain(0..count) {
            let sql = format!("SELECT '{number:03}{}'", "x".repeat(size - 12));
            db.query(sql, ()).prepared().wait().unwrap();
        }
        // The executions of one prepared statement share its text.
        let requests = Vec::from_iter(requests.try_iter());
        let texts: HashSet<_> = requests
            .iter()
            .map(|request| request.sql().as_ptr())
            .collect();
        assert_eq!(texts.len(), prepared, "{count} of {size} bytes");
    }
}

#[test]
fn the_fragments_of_a_row_count_together_against_its_limit() {
    assert_eq!(MAX_PACKET, 1 << 30);
    let mut wire = vec![0; 4 + 0xff_ffff + 4];
    wire[..3].fill(0xff);
    for (second_length, is_accepted) in [(10, true), (11, false)] {
        wire[4 + 0xff_ffff..].copy_from_slice(&[second_length, 0, 0, 1]);
        assert_eq!(Framer::new(0xff_ffff + 10).read(&wire).is_ok(), is_accepted);
    }
}

#[test]
fn a_client_opens_64_connections_to_a_server() {
    let server = MockServer::bind();
    let _runtime = wf_testkit::TestRuntime::paused(1);
    let db = Client::new(format!("mysql://u@{}", server.address())).unwrap();
    for call_count in 1..=65 {
        wf_poller::spawn(db.execute("DO 1", ())).detach_daemon();
        wait_until("the call waits", || db.load().waiting == call_count);
        assert_eq!(db.load().connections, call_count.min(64));
    }
}

#[test]
fn the_producer_of_a_stream_waits_with_256_kib_of_rows_unread() {
    let build_batch = |size: usize| {
        let mut set = ResultSet::partial([Column::new("a", ColumnType::VAR_STRING)]);
        set.push(("x".repeat(size),)).map(|()| set).unwrap()
    };
    let overhead = build_batch(100_000).size() - 100_000;
    for (size, has_capacity) in [((256 << 10) - 1, true), (256 << 10, false)] {
        let (sender, _rows) = RowStream::channel();
        sender.push(build_batch(size - overhead));
        let cx = &std::task::Context::from_waker(std::task::Waker::noop());
        assert_eq!(sender.poll_ready(cx).is_ready(), has_capacity);
    }
}
