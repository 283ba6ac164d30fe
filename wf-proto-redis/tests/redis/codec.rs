//! Encoding, decoding, conversion and slots.

use std::collections::BTreeMap;

use bytes::{Bytes, BytesMut};
use proptest::collection::vec;
use proptest::prelude::*;
use wf_proto_redis::codec::{Decoder, Version, encode};
use wf_proto_redis::{Blob, Command, Limits, RespError, Value, hash_tag, slot};

fn decode(wire: &[u8]) -> Result<Option<Value>, RespError> {
    Decoder::default().decode(&mut &*wire)
}

fn encode_to_vec(value: &Value, version: Version) -> Vec<u8> {
    let mut wire = Vec::new();
    encode(value, version, &mut wire);
    wire
}

fn generate_value() -> impl Strategy<Value = Value> {
    let blob = || {
        prop_oneof![9 => vec(any::<u8>(), 0..120), 1 => vec(any::<u8>(), 1000..1100)]
            .prop_map(Blob::from)
    };
    let leaf = prop_oneof![
        Just(Value::Nil),
        "[ -~]{0,40}".prop_map(|text| Value::Status(text.into())),
        "[ -~]{0,40}".prop_map(Value::error),
        any::<i64>().prop_map(Value::Int),
        any::<bool>().prop_map(Value::Bool),
        any::<f64>()
            .prop_filter("NaN is unequal", |x| !x.is_nan())
            .prop_map(Value::Double),
        "-?[0-9]{1,40}".prop_map(|text| Value::BigNumber(text.into())),
        blob().prop_map(Value::Bulk),
        blob().prop_map(|text| Value::Verbatim(*b"txt", text)),
    ];
    leaf.prop_recursive(4, 32, 5, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..5).prop_map(Value::Array),
            vec(inner.clone(), 0..5).prop_map(Value::Set),
            vec(inner.clone(), 0..5).prop_map(Value::Push),
            vec((inner.clone(), inner), 0..3).prop_map(Value::Map),
        ]
    })
}

proptest! {
    #[test]
    fn split_points_never_change_the_values(values in vec(generate_value(), 1..4), step in 1..200usize) {
        let wire: Vec<u8> = values.iter().flat_map(|value| encode_to_vec(value, Version::Resp3)).collect();
        let (mut decoder, mut input, mut actual) = (Decoder::default(), BytesMut::new(), Vec::new());
        for chunk in wire.chunks(step) {
            input.extend_from_slice(chunk);
            actual.extend(std::iter::from_fn(|| decoder.decode(&mut input).unwrap()));
        }
        prop_assert_eq!(actual, values);
        prop_assert!(input.is_empty() && !decoder.is_mid_message());
    }

    #[test]
    fn any_arguments_decode_as_one_command(argv in vec(vec(any::<u8>(), 0..130), 1..6)) {
        let (command, mut wire) = (Command::new(&argv[0]).args(&argv[1..]), Vec::new());
        prop_assert!(command.argv().eq(&argv));
        command.encode(&mut wire);
        let mut input = &wire[..];
        prop_assert_eq!(Decoder::default().decode_command(&mut input).unwrap().unwrap(), argv);
        prop_assert!(input.is_empty());
    }
}

#[test]
fn forms_that_the_encoder_never_writes_are_read() {
    for (wire, value) in [
        ("*-1\r\n", Value::Nil),
        (":+5\r\n", Value::Int(5)),
        (":-9223372036854775808\r\n", Value::Int(i64::MIN)),
        (",-inf\r\n", Value::Double(f64::NEG_INFINITY)),
        ("!5\r\nERR x\r\n", Value::error("ERR x")),
        ("*2\r\n:1\r\n|1\r\n+ttl\r\n:3\r\n:2\r\n", vec![1, 2].into()),
        ("|1\r\n+a\r\n*1\r\n:3\r\n$1\r\nx\r\n", "x".into()),
    ] {
        assert_eq!(decode(wire.as_bytes()), Ok(Some(value)), "{wire:?}");
    }
}

#[test]
fn malformed_values_are_rejected() {
    for wire in [
        "HTTP/1.1",
        "$-2\r\n",
        "$\r\n",
        "$1\r\nab\r\n",
        "$?\r\n",
        "%-1\r\n",
        ":1x",
        "+OK\n",
        "#x\r\n",
        "_x\r\n",
        ",1x\r\n",
        "(\r\n",
        "=2\r\nab\r\n",
        ":9223372036854775808\r\n",
        ":00000000000000000000",
    ] {
        assert!(decode(wire.as_bytes()).is_err(), "{wire:?}");
    }
}

#[test]
fn limits_apply_before_the_bytes_arrive() {
    let limits = Limits {
        max_bytes: 10,
        max_items: 5,
        max_depth: 2,
        max_line: 8,
    };
    for (wire, name) in [
        ("$11\r\n", "max_bytes"),
        ("$11\r\n0123456789a\r\n", "max_bytes"),
        ("*3\r\n$6\r\nabcdef\r\n$6\r\nabcdef\r\n", "max_bytes"),
        ("*6\r\n", "max_items"),
        ("*3\r\n*3\r\n", "max_items"),
        (&"|0\r\n".repeat(6), "max_items"),
        ("*1\r\n*1\r\n*1\r\n", "max_depth"),
        ("+0123456789", "max_line"),
    ] {
        let error = Decoder::new(limits)
            .decode(&mut wire.as_bytes())
            .unwrap_err();
        assert!(error.to_string().contains(name), "{wire:?}: {error}");
    }
    let (mut decoder, wire) = (
        Decoder::new(limits),
        "*1\r\n$10\r\n0123456789\r\n".repeat(9),
    );
    let mut input = wire.as_bytes();
    assert_eq!(
        std::iter::from_fn(|| decoder.decode(&mut input).unwrap()).count(),
        9
    );
}

#[test]
fn a_long_string_is_not_copied() {
    let wire = Bytes::from(encode_to_vec(&vec![7u8; 100_000].into(), Version::Resp2));
    let value = Decoder::default()
        .decode(&mut wire.clone())
        .unwrap()
        .unwrap();
    assert!(
        wire.as_ptr_range()
            .contains(&value.as_bytes().unwrap().as_ptr())
    );
}

#[test]
fn inline_commands_accept_quotes_and_blank_lines() {
    let parse_inline =
        |command_line: &str| Decoder::default().decode_command(&mut command_line.as_bytes());
    let actual = parse_inline("\r\n\n*0\r\n set  \"a b\\x41\\n\" 'it\\'s\\n' \"\"\n")
        .unwrap()
        .unwrap();
    assert_eq!(actual, ["set", "a bA\n", "it's\\n", ""]);
    assert_eq!(parse_inline("PING"), Ok(None));
    for invalid_input in ["get \"a\r\n", "get 'a'b\r\n", "*1\r\n:1\r\n"] {
        assert!(parse_inline(invalid_input).is_err(), "{invalid_input:?}");
    }
}

#[test]
fn a_line_break_in_a_status_cannot_forge_a_reply() {
    assert_eq!(
        encode_to_vec(&Value::error("ERR a\r\n+OK"), Version::Resp2),
        b"-ERR a  +OK\r\n"
    );
}

#[test]
fn a_type_converts_identically_from_both_versions() {
    let value = Value::Map(vec![("a".into(), 1.5.into()), ("b".into(), 2.into())]);
    for version in [Version::Resp2, Version::Resp3] {
        let map = decode(&encode_to_vec(&value, version))
            .unwrap()
            .unwrap()
            .to();
        assert_eq!(
            map,
            Ok(BTreeMap::from([
                ("a".to_owned(), 1.5),
                ("b".to_owned(), 2.0)
            ]))
        );
    }
    assert!(Value::Int(-1).to::<u32>().is_err());
    assert!(Value::Nil.to::<String>().is_err());
    assert!(Value::from(vec![1, 2, 3]).to::<(i32, i32)>().is_err());
}

#[test]
fn slots_follow_the_cluster_specification() {
    assert_eq!(slot(b"123456789"), 0x31C3);
    for (key, tag) in [
        ("{a}.b", "a"),
        ("x{}{a}", "x{}{a}"),
        ("x{{a}}", "{a"),
        ("x{a}{b}", "a"),
        ("{a", "{a"),
    ] {
        assert_eq!(hash_tag(key.as_bytes()), tag.as_bytes());
    }
}
