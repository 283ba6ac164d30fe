//! Property tests over generated messages and files.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use wf_dns::{Data, Edns, Message, Mx, Name, Rcode, Record, Srv, Txt, Type};

use crate::{encode_message, invariants, parse_name};

/// Uses few distinct labels, so that names often share suffixes.
fn any_name() -> impl Strategy<Value = Name> {
    let labels = &[
        "a.",
        "A.",
        "com.",
        "example.",
        "x\\.y.",
        "\\000\\192.",
        "a-rather-long-label.",
    ];
    vec(select(labels), 0..8).prop_map(|labels| {
        if labels.is_empty() {
            Name::ROOT
        } else {
            parse_name(&labels.concat())
        }
    })
}

fn any_record() -> impl Strategy<Value = Record> {
    let data = prop_oneof![
        any::<[u8; 4]>().prop_map(|ip| Data::A(ip.into())),
        any::<u128>().prop_map(|ip| Data::Aaaa(ip.into())),
        any_name().prop_map(Data::Cname),
        any_name().prop_map(Data::Ns),
        any_name().prop_map(Data::Ptr),
        (any::<u16>(), any_name()).prop_map(|(preference, exchange)| Data::Mx(Mx {
            preference,
            exchange
        })),
        (any::<[u16; 3]>(), any_name()).prop_map(|([priority, weight, port], target)| {
            Data::Srv(Srv {
                priority,
                weight,
                port,
                target,
            })
        }),
        any::<u32>().prop_map(|ttl| crate::build_negative_response(Rcode::NOERROR, ttl)
            .authorities
            .remove(0)
            .data),
        vec(vec(any::<u8>(), 0..300), 0..2).prop_map(|strings| Txt::new(strings).into()),
        vec(any::<u8>(), 0..20).prop_map(|bytes| Data::Raw(Type::CAA, bytes)),
    ];
    (any_name(), any::<u32>(), data).prop_map(|(name, ttl, data)| Record::new(name, ttl, data))
}

fn any_message() -> impl Strategy<Value = Message> {
    let sections = [(); 3].map(|()| vec(any_record(), 0..6));
    let head = (any_name(), any::<u16>(), 0..4096u16, any::<bool>());
    (head, sections).prop_map(
        |((name, id, rcode, edns), [answers, authorities, additionals])| Message {
            id,
            rcode: Rcode(if edns { rcode } else { rcode & 15 }),
            edns: edns.then(|| Edns {
                options: vec![(10, vec![1; 8])],
                ..Edns::default()
            }),
            answers,
            authorities,
            additionals,
            ..Message::query(name, Type::ANY)
        },
    )
}

fn any_file() -> impl Strategy<Value = String> {
    let tokens = &[
        "\nnameserver ",
        "\nsearch ",
        "\ndomain ",
        "\noptions ",
        "\n",
        " ",
        "\t",
        "#",
        ";",
        ".",
        ":",
        "%",
        "[",
        "]",
        "\\",
        "tls://",
        "10.0.0.1",
        "\n::1",
        "fe80::1",
        "53",
        "-1",
        "ndots:",
        "attempts:",
        "timeout:",
        "lan",
        "Host",
        "é",
    ];
    vec(select(tokens), 0..40).prop_map(|tokens| tokens.concat())
}

proptest! {
    #[test]
    fn a_message_round_trips(message in any_message()) {
        let bytes = encode_message(&message);
        prop_assert_eq!(Message::decode(&bytes), Ok(message));
        invariants::check_message(&bytes);
    }

    #[test]
    fn a_truncated_message_is_rejected_and_a_corrupted_one_upholds_the_invariants(
        message in any_message(),
        prefix_length: Index,
        corruptions in vec(any::<(Index, u8)>(), 1..4),
    ) {
        let mut bytes = encode_message(&message);
        prop_assert!(Message::decode(&bytes[..prefix_length.index(bytes.len())]).is_err());
        for (index, byte) in corruptions {
            *index.get_mut(&mut bytes) = byte;
        }
        invariants::check_message(&bytes);
    }

    #[test]
    fn any_file_parses(text in any_file()) {
        invariants::check_resolv_conf(&text);
        invariants::check_hosts(&text);
    }
}
