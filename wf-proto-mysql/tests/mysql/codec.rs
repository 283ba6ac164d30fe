//! The codec alone.

use proptest::prelude::*;
use wf_proto_mysql::codec::sql::{self, StatementEffects};
use wf_proto_mysql::codec::{Event, Expect, Framer, MAX_PACKET, ReplyDecoder, ReplyEncoder};
use wf_proto_mysql::{Column, ColumnType, DateTime, ProtocolError, ResultSet};

/// Returns the payloads in `wire`, which is read `step` bytes at a time.
fn read_payloads(wire: &[u8], step: usize) -> Vec<Vec<u8>> {
    let (mut framer, mut payloads, mut start) = (Framer::new(MAX_PACKET), Vec::new(), 0);
    for end in (0..wire.len()).step_by(step).skip(1).chain([wire.len()]) {
        loop {
            let (consumed, payload) = framer.read(&wire[start..end]).unwrap();
            start += consumed;
            let Some(payload) = payload else { break };
            payloads.push(payload.to_vec());
        }
    }
    assert_eq!(start, wire.len());
    payloads
}

#[test]
fn a_payload_at_a_multiple_of_the_fragment_size_ends_with_an_empty_packet() {
    const MAX_FRAGMENT: usize = 0xff_ffff;
    let pattern = b"0123456".repeat(MAX_FRAGMENT / 3);
    for (size, packet_count) in [
        (MAX_FRAGMENT - 1, 1),
        (MAX_FRAGMENT, 2),
        (MAX_FRAGMENT + 1, 2),
        (2 * MAX_FRAGMENT, 3),
    ] {
        let (mut framer, mut wire) = (Framer::new(0), Vec::new());
        framer.write(&mut wire, |out| out.extend_from_slice(&pattern[..size]));
        assert_eq!(wire.len(), size + 4 * packet_count);
        framer.write(&mut wire, |out| out.push(9));
        assert!(read_payloads(&wire, 5_000_003) == [&pattern[..size], &[9]]);
    }
}

#[test]
fn a_length_over_the_limit_is_rejected_from_its_header() {
    assert_eq!(
        Framer::new(100).read(&[101, 0, 0, 0]),
        Err(ProtocolError::TooLarge { limit: 100 })
    );
}

#[test]
fn sql_is_tokenized_as_a_server_tokenizes_it() {
    for (expected, texts) in [
        (
            StatementEffects::empty(),
            &[
                "(select 1)",
                "SELECT 'a@b', `@`, @@port -- @x",
                "insert into role values ('; use x')",
                "BEGIN;",
            ][..],
        ),
        (
            StatementEffects::CHANGES_STATE,
            &[
                " set names latin1",
                "SELECT @a:=1",
                "SELECT '\\', @a:=1 -- '",
                "SELECT 1--@a",
                "CALL p()",
                "SET ROLE r",
                "drop schema b",
            ],
        ),
        (
            StatementEffects::CHANGES_STATE | StatementEffects::CHANGES_DATABASE,
            &[
                "/* a */ UsE`b`",
                "# a\nUSE b",
                "DO 1;use b",
                "/*!50000USE b*/",
            ],
        ),
    ] {
        for text in texts {
            let mask = StatementEffects::CHANGES_STATE | StatementEffects::CHANGES_DATABASE;
            assert_eq!(
                sql::analyze_effects(text.as_bytes()) & mask,
                expected,
                "{text}"
            );
        }
    }
}

#[test]
fn only_routine_calls_and_history_functions_are_flagged() {
    for (text, calls, reads_history) in [
        (
            "SELECT errors, t.row_count, COUNT(*) FROM t WHERE a IN (1)",
            false,
            false,
        ),
        (
            "INSERT INTO d.`t` (identity) VALUES (NOW()), (1)",
            false,
            false,
        ),
        ("INSERT INTO t SELECT f (1)", true, false),
        ("SELECT d.`f`()", true, false),
        ("select last_insert_id()", false, true),
        ("SELECT @@identity", false, true),
        ("SELECT @@session.warning_count", false, true),
        ("SHOW COUNT(*) WARNINGS", false, true),
    ] {
        let effects = sql::analyze_effects(text.as_bytes());
        assert_eq!(
            (
                effects.contains(StatementEffects::CALLS_ROUTINE),
                effects.contains(StatementEffects::READS_HISTORY)
            ),
            (calls, reads_history),
            "{text}"
        );
    }
}

#[test]
fn invalid_dates_are_rejected() {
    for text in [
        "2024-13-01",
        "2024-01-01 24:00:00",
        "2024-01-01 10:00",
        "2024-01-01 10:00:00.1234567",
        "soon",
    ] {
        assert!(text.parse::<DateTime>().is_err(), "{text}");
    }
}

proptest! {
    #[test]
    fn rows_round_trip_in_both_protocols_at_any_split_point(
        rows: Vec<(i64, Option<String>, Vec<u8>, f64)>,
        binary: bool,
        step in 1..50usize,
    ) {
        let kinds = [ColumnType::LONG_LONG, ColumnType::VAR_STRING, ColumnType::BLOB, ColumnType::DOUBLE];
        let mut set = ResultSet::new(kinds.map(|kind| Column::new("c", kind)));
        rows.iter().try_for_each(|row| set.push(row)).unwrap();
        let (mut encoder, mut framer, mut wire) = (ReplyEncoder::default(), Framer::new(0), Vec::new());
        encoder.result(&set, binary, &mut framer, &mut wire).unwrap();
        encoder.finish(&mut framer, &mut wire);

        let (mut decoder, mut decoded) = (ReplyDecoder::new(true), ResultSet::partial([]));
        decoder.expect(if binary { Expect::Binary } else { Expect::Text });
        for payload in read_payloads(&wire, step) {
            match decoder.handle(&payload).unwrap() {
                Event::Columns(columns) => decoded = ResultSet::partial(columns),
                Event::Row => decoded.push_payload(&payload),
                _ => {}
            }
        }
        prop_assert!(decoder.is_idle());
        prop_assert_eq!(decoded.decode(), Ok(rows));
    }
}

#[test]
fn omitted_columns_are_the_cached_ones_and_must_match_in_count() {
    let columns = wf_proto_mysql::Columns::from([Column::new("a", ColumnType::LONG)]);
    let begin_result = |eof_packets, reply, count| {
        let mut decoder = ReplyDecoder::new(eof_packets).omitting_columns(true);
        decoder.set_cached_columns(&columns);
        decoder.expect(reply);
        match decoder.handle(&[count, 0]) {
            Ok(Event::Consumed) if eof_packets => decoder.handle(&[0xfe, 0, 0, 2, 0]),
            event => event,
        }
    };
    for eof_packets in [false, true] {
        let expected = Ok(Event::Columns(columns.clone()));
        assert_eq!(begin_result(eof_packets, Expect::Binary, 1), expected);
        assert!(begin_result(eof_packets, Expect::Binary, 2).is_err());
        assert!(begin_result(eof_packets, Expect::Text, 1).is_err());
    }
}

#[test]
fn an_ok_follows_output_parameters_though_their_last_eof_does_not_indicate_it() {
    let mut decoder = ReplyDecoder::new(true);
    decoder.expect(Expect::Binary);
    let column = b"\x03def\0\0\0\x01a\0\x0c\x3f\0\x0b\0\0\0\x03\0\0\0\0\0";
    let (flagged_eof, plain_eof) = ([0xfe, 0, 0, 0x0a, 0x10], [0xfe, 0, 0, 2, 0]);
    for packet in [
        &[1][..],
        column,
        &flagged_eof,
        &[0, 0, 3, 0, 0, 0],
        &plain_eof,
    ] {
        decoder.handle(packet).unwrap();
        assert!(!decoder.is_idle());
    }
    decoder.handle(&[0, 0, 0, 2, 0, 0, 0]).unwrap();
    assert!(decoder.is_idle());
}
