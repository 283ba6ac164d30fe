//! Each limit on a message, just below and just above.

use wf_proto_redis::codec::Decoder;
use wf_proto_redis::{Limits, RespError};

const LIMITS: Limits = Limits {
    max_bytes: 10,
    max_items: 4,
    max_depth: 2,
    max_line: 12,
};

/// Returns the limit that `wire` exceeds, which must not depend on how it is split.
#[track_caller]
fn find_exceeded_limit(limits: Limits, wire: &str, as_command: bool) -> Option<&'static str> {
    let [unsplit, split] = [wire.len(), 1].map(|step| {
        let (mut decoder, mut input) = (Decoder::new(limits), bytes::BytesMut::new());
        for chunk in wire.as_bytes().chunks(step) {
            input.extend_from_slice(chunk);
            let is_done = if as_command {
                decoder
                    .decode_command(&mut input)
                    .map(|message| message.is_some())
            } else {
                decoder.decode(&mut input).map(|message| message.is_some())
            };
            match is_done {
                Ok(true) => return None,
                Ok(false) => {}
                Err(RespError::TooLarge { setting, .. }) => return Some(setting),
                Err(other) => panic!("{wire:?}: {other}"),
            }
        }
        panic!("{wire:?} is incomplete");
    });
    assert_eq!(unsplit, split, "{wire:?}");
    unsplit
}

#[test]
fn a_reply_may_fill_each_limit() {
    for (setting, at_limit, over_limit) in [
        (
            "max_bytes",
            "$10\r\n0123456789\r\n",
            "$11\r\n0123456789a\r\n",
        ),
        (
            "max_bytes",
            "*2\r\n$5\r\n01234\r\n+56789\r\n",
            "*2\r\n$5\r\n01234\r\n+56789a\r\n",
        ),
        (
            "max_items",
            "*2\r\n_\r\n%1\r\n_\r\n_\r\n",
            "*3\r\n_\r\n_\r\n%1\r\n_\r\n_\r\n",
        ),
        ("max_depth", "*1\r\n*0\r\n", "*1\r\n*1\r\n*0\r\n"),
    ] {
        assert_eq!(find_exceeded_limit(LIMITS, at_limit, false), None);
        assert_eq!(
            find_exceeded_limit(LIMITS, over_limit, false),
            Some(setting)
        );
    }
    let limits = Limits {
        max_bytes: 99,
        ..LIMITS
    };
    assert_eq!(
        find_exceeded_limit(limits, "+0123456789ab\r\n", false),
        None
    );
    assert_eq!(
        find_exceeded_limit(limits, "+0123456789abc\r\n", false),
        Some("max_line")
    );
}

#[test]
fn an_inline_command_has_the_limits_of_any_other() {
    for (setting, at_limit, over_limit) in [
        ("max_bytes", "01234 56789", "01234 56789a"),
        ("max_items", "a b c d", "a b c d e"),
        ("max_line", "a          b", "a           b"),
    ] {
        for end in ["\n", "\r\n"] {
            assert_eq!(
                find_exceeded_limit(LIMITS, &[at_limit, end].concat(), true),
                None
            );
            assert_eq!(
                find_exceeded_limit(LIMITS, &[over_limit, end].concat(), true),
                Some(setting)
            );
        }
    }
}

#[cfg(feature = "runtime")]
#[test]
fn a_command_that_oscillates_around_64_kib_does_not_restart_its_timeout() {
    use std::io::Write;
    use std::time::Duration;

    use wf_proto_redis::{Request, Server};
    use wf_testkit::{MockConnection, TestRuntime, run_until_idle};

    let runtime = TestRuntime::paused(1);
    let server = Server::new(async |_: Request| "done")
        .start("127.0.0.1:0")
        .unwrap();
    let mut connection = MockConnection::connect(server.address());
    let length = (64 << 10) - 3;
    let start = format!("*999\r\n${length}\r\n{}\r\n", "x".repeat(length));
    connection.send(start);
    wf_testkit::wait_until("the connection is accepted", || server.connections() == 1);
    for chunk in ["$0\r\n\r", "\n"].repeat(10) {
        run_until_idle(&runtime);
        runtime.advance(Duration::from_secs(20));
        // The write fails once the server has closed the connection.
        let _ = connection.write_all(chunk.as_bytes());
    }
    assert_eq!(server.connections(), 0);
}
