//! Names and messages, compared with bytes that follow the RFCs' layouts.

use std::net::Ipv4Addr;

use wf_dns::{Data, DnsError, Message, Name, Rcode, Srv, Txt, Type};

use crate::{build_answer, build_record, encode_message, parse_ip, parse_name};

/// Builds a response with the section `counts`, followed by `body`.
fn build_response(counts: [u16; 4], body: &[&[u8]]) -> Vec<u8> {
    let counts = counts.map(u16::to_be_bytes);
    [&[0, 0, 0x80, 0], counts.as_flattened(), &body.concat()].concat()
}

/// Encodes the fields after the name of a record of class IN.
fn encode_fields(kind: u8, data: &[u8]) -> Vec<u8> {
    let length = (data.len() as u16).to_be_bytes();
    [&[0, kind, 0, 1, 0, 0, 0, 9][..], &length, data].concat()
}

fn encode_pointer(offset: usize) -> [u8; 2] {
    (0xC000 | offset as u16).to_be_bytes()
}

#[test]
fn names_preserve_case_and_compare_case_insensitively() {
    assert_eq!(
        parse_name("WWW.Example.com").to_string(),
        "WWW.Example.com."
    );
    assert_eq!(
        format!("{:#} {:#}", parse_name("a.b."), Name::ROOT),
        "a.b ."
    );
    assert_eq!(
        parse_name("WWW.Example.com"),
        parse_name("www.example.COM.")
    );
    assert_eq!(parse_name(r"a\.b.\067\ ").to_string(), r"a\.b.C\032.");
    assert!(
        parse_name("a.B.c").is_within(&parse_name("b.c")) && parse_name("c").is_within(&Name::ROOT)
    );
    assert!(
        !parse_name("ab.c").is_within(&parse_name("b.c"))
            && !parse_name(r"a\001b.c").is_within(&parse_name("b.c"))
    );
    assert_eq!(
        Name::reverse(parse_ip("192.0.2.1")),
        parse_name("1.2.0.192.in-addr.arpa")
    );
    let zeros = "0.".repeat(22);
    assert_eq!(
        Name::reverse(parse_ip("2001:db8::1f")),
        parse_name(&format!("f.1.{zeros}8.b.d.0.1.0.0.2.ip6.arpa"))
    );
}

#[test]
fn an_invalid_name_is_rejected_with_its_cause() {
    let longest = format!("{}a", "a.".repeat(126));
    assert_eq!(parse_name(&longest), parse_name(&format!("{longest}.")));
    for (text, cause) in [
        ("", "is empty"),
        ("a..b", "empty label"),
        (".a", "empty label"),
        ("a b", "space"),
        ("a\0b", "control"),
        ("bücher.example", "xn--"),
        (r"a\", "escape"),
        (r"a\256", "escape"),
        (&"a".repeat(64), "over 63"),
        (&format!("{longest}a"), "over 253"),
    ] {
        let error = text.parse::<Name>().unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn types_parse_from_a_mnemonic_or_a_number() {
    for text in ["srv", "SRV", " Srv ", "33", "type33"] {
        assert_eq!(text.parse(), Ok(Type::SRV));
    }
    assert_eq!(Type(999).to_string(), "TYPE999");
    assert!("65536".parse::<Type>().is_err());
}

#[test]
fn names_are_compressed_except_an_srv_target() {
    let srv = Srv {
        priority: 1,
        weight: 2,
        port: 3,
        target: parse_name("x.b"),
    };
    let mut message = build_answer([
        build_record("a.b", 9, Data::Cname(parse_name("c.b"))),
        build_record("c.b", 9, srv),
        build_record("x.b", 9, parse_ip("1.2.3.4")),
    ]);
    message.flags.response = true;
    let expected = build_response(
        [0, 3, 0, 0],
        &[
            b"\x01a\x01b\0",
            &encode_fields(5, b"\x01c\xC0\x0E"),
            &encode_pointer(27),
            &encode_fields(33, b"\0\x01\0\x02\0\x03\x01x\x01b\0"),
            &encode_pointer(49),
            &encode_fields(1, &[1, 2, 3, 4]),
        ],
    );
    assert_eq!(encode_message(&message), expected);
    assert_eq!(Message::decode(&expected), Ok(message));
}

#[test]
fn names_beyond_the_pointer_range_or_table_capacity_round_trip() {
    let filler = build_record("pad", 1, Data::Raw(Type::CAA, vec![0; 16_300]));
    let build_aliases = |zone: &'static str| {
        (0..300).map(move |n| {
            build_record(
                &format!("h{n}.{zone}"),
                1,
                Data::Cname(parse_name(&format!("h{n}.{zone}"))),
            )
        })
    };
    for message in [
        build_answer(build_aliases("near")),
        build_answer([filler].into_iter().chain(build_aliases("far"))),
    ] {
        assert_eq!(Message::decode(&encode_message(&message)), Ok(message));
    }
}

#[test]
fn pointers_must_point_backwards_and_stay_in_bounds() {
    let decode_question =
        |name: &[u8]| Message::decode(&build_response([1, 0, 0, 0], &[name, &[0, 1, 0, 1]]));
    for name in [
        &b"\xC0\x0C"[..],
        b"\xC0\x0E\0",
        b"\x01a\xC0\x0C",
        b"\xC0\x00",
        b"\xFF\xFF",
    ] {
        assert_eq!(decode_question(name), Err(DnsError::BadPointer));
    }
    assert_eq!(decode_question(b"\x40a\0"), Err(DnsError::BadLabel));
    assert_eq!(decode_question(b"\x3Fa"), Err(DnsError::Truncated));
    let labels = b"\x01a".repeat(127);
    assert!(decode_question(&[&labels[..], b"\0"].concat()).is_ok());
    assert_eq!(
        decode_question(&[b"\x01a", &labels[..], b"\0"].concat()),
        Err(DnsError::NameTooLong)
    );
    // The limit applies to the decompressed name.
    let split = build_response(
        [2, 0, 0, 0],
        &[&labels, b"\0\0\x01\0\x01\x01b\xC0\x0C\0\x01\0\x01"],
    );
    assert_eq!(Message::decode(&split), Err(DnsError::NameTooLong));
}

#[test]
fn a_chain_of_pointers_is_followed_for_128_hops_and_no_further() {
    let decode = |hops: usize| {
        // The first record's data starts at offset 23, and holds a name followed by the pointer
        // chain.
        let mut data = b"\x01a\0".to_vec();
        let mut last = 23;
        for _ in 1..hops {
            let offset = 23 + data.len();
            data.extend(encode_pointer(std::mem::replace(&mut last, offset)));
        }
        let referring_record = [&encode_pointer(last)[..], &encode_fields(1, &[0; 4])].concat();
        Message::decode(&build_response(
            [0, 101, 0, 0],
            &[
                b"\0",
                &encode_fields(99, &data),
                &referring_record.repeat(100),
            ],
        ))
    };
    assert_eq!(decode(128).unwrap().answers[100].name, parse_name("a"));
    assert_eq!(decode(129), Err(DnsError::TooManyPointers));
    assert_eq!(decode(8000), Err(DnsError::TooManyPointers));
}

#[test]
fn record_data_must_match_its_length_field() {
    for (kind, data) in [
        (1, &[1, 2, 3][..]),
        (1, &[1, 2, 3, 4, 5]),
        (28, &[0; 4]),
        (5, b"\x01a"),
        (5, b"\x01a\0\0"),
        (16, b"\x05abc"),
        (15, b"\0"),
    ] {
        let bytes = build_response([0, 1, 0, 0], &[b"\0", &encode_fields(kind, data), &[0; 9]]);
        assert_eq!(
            Message::decode(&bytes),
            Err(DnsError::BadData(Type(kind.into())))
        );
    }
    assert_eq!(
        Message::decode(&build_response([u16::MAX; 4], &[])),
        Err(DnsError::Truncated)
    );
}

#[test]
fn one_opt_record_extends_the_response_code() {
    let opt = b"\0\0\x29\x10\0\x01\0\x80\0\0\x05\0\x0A\0\x01z";
    let message = Message::decode(&build_response([0, 0, 0, 1], &[opt])).unwrap();
    let edns = message.edns.clone().unwrap();
    assert_eq!(
        (message.rcode, edns.udp_size, edns.dnssec_ok),
        (Rcode::BADVERS, 4096, true)
    );
    assert_eq!(
        (edns.options, message.additionals.len()),
        (vec![(10, b"z".to_vec())], 0)
    );
    for bytes in [
        build_response([0, 0, 0, 2], &[opt, opt]),
        build_response([0, 1, 0, 0], &[opt]),
        build_response([0, 0, 0, 1], &[b"\x01a", opt]),
    ] {
        assert_eq!(Message::decode(&bytes), Err(DnsError::BadOpt));
    }
    let without_edns = Message {
        edns: None,
        ..message
    };
    assert_eq!(
        without_edns.encode(&mut Vec::new()),
        Err(DnsError::BadRcode)
    );
}

#[test]
fn raw_data_of_legacy_types_is_decompressed() {
    let afsdb = build_response(
        [0, 1, 0, 0],
        &[b"\x01b\0", &encode_fields(18, b"\0\x01\x01a\xC0\x0C")],
    );
    let text = Message::decode(&afsdb).unwrap().answers[0].to_string();
    assert_eq!(text, r"b. 9 IN TYPE18 \# 7 00010161016200");
}

#[test]
fn txt_data_is_split_into_strings_and_displayed_on_one_line() {
    let long = Txt::new(["x".repeat(300)]);
    assert_eq!(
        long.strings().map(<[u8]>::len).collect::<Vec<_>>(),
        [255, 45]
    );
    let text = build_record("t", 1, Txt::new(["a \"b\"\n", ""])).to_string();
    assert_eq!(text, r#"t. 1 IN TXT "a \"b\"\010" """#);
}

#[test]
fn truncation_omits_additional_records_first_and_never_splits_a_record_set() {
    let build_record_set = |count| {
        (0..count)
            .map(|n| build_record("a", 1, Ipv4Addr::from(n)))
            .collect::<Vec<_>>()
    };
    let encode_within_512 = |answers, additionals| {
        let message = Message {
            additionals: build_record_set(additionals),
            answers: build_record_set(answers),
            ..Message::query(parse_name("a"), Type::A)
        };
        let mut bytes = Vec::new();
        message.encode_within(512, &mut bytes).unwrap();
        let decoded = Message::decode(&bytes).unwrap();
        assert!(bytes.len() <= 512 && decoded.edns.is_some() && decoded.questions.len() == 1);
        (
            decoded.answers.len(),
            decoded.additionals.len(),
            decoded.flags.truncated,
        )
    };
    assert_eq!(encode_within_512(20, 10), (20, 10, false));
    assert_eq!(encode_within_512(20, 11), (20, 0, false));
    assert_eq!(encode_within_512(31, 0), (0, 0, true));
    assert_eq!(encode_within_512(0, 31), (0, 0, true));
    let error = build_answer(build_record_set(70_000)).encode(&mut Vec::new());
    assert_eq!(error, Err(DnsError::TooLarge { limit: 65_535 }));
}
