//! DNS messages for the codec benchmarks.

use std::net::{Ipv4Addr, Ipv6Addr};

use wf_dns::{Data, Message, Name, Record, Soa, Srv, Txt, Type};

fn parse_name(text: &str) -> Name {
    text.parse().expect("invalid DNS name")
}

fn create_response(owner: &str, kind: Type, answers: impl IntoIterator<Item = Data>) -> Message {
    let query = Message::query(parse_name(owner), kind);
    let create_record = |data| Record::new(parse_name(owner), 300, data);
    Message {
        answers: answers.into_iter().map(create_record).collect(),
        edns: query.edns.clone(),
        ..query.reply()
    }
}

fn create_a_record_data(index: u32) -> Data {
    Ipv4Addr::from(0xC612_0000 + index).into()
}

/// Returns labelled messages, ranging from a query to a response with 2,000 records.
pub fn create_messages() -> Vec<(&'static str, Message)> {
    let cdn_host = "e1234.edge.cdn.example.net";
    let mut cname_response = create_response(
        "www.example.com",
        Type::A,
        [Data::Cname(parse_name(cdn_host))],
    );
    let addresses =
        (0..4).map(|index| Record::new(parse_name(cdn_host), 20, create_a_record_data(index)));
    cname_response.answers.extend(addresses);

    let mut negative_response = create_response("db.default.svc.cluster.local", Type::AAAA, []);
    let soa = Soa {
        primary: parse_name("ns.dns.cluster.local"),
        mailbox: parse_name("hostmaster.cluster.local"),
        serial: 1,
        refresh: 7200,
        retry: 1800,
        expire: 86_400,
        minimum: 30,
    };
    negative_response.authorities = vec![Record::new(parse_name("cluster.local"), 30, soa)];

    let mut referral = create_response("www.example.com", Type::A, []);
    for (index, letter) in (0..).zip('a'..='m') {
        let server = parse_name(&format!("{letter}.gtld-servers.example"));
        let delegation = Record::new(parse_name("com"), 172_800, Data::Ns(server.clone()));
        referral.authorities.push(delegation);
        let glue = [
            create_a_record_data(index),
            Ipv6Addr::from(u128::from(index)).into(),
        ];
        let glue = glue.map(|data| Record::new(server.clone(), 172_800, data));
        referral.additionals.extend(glue);
    }

    let create_srv_data = |index| {
        Data::Srv(Srv {
            priority: 0,
            weight: 1,
            port: 8080,
            target: parse_name(&format!(
                "web-{index}.web.production.svc.europe-west.cluster.local"
            )),
        })
    };
    let service = "_http._tcp.web.production.svc.europe-west.cluster.local";
    let create_txt_data = |length| Txt::new(["t".repeat(length)]).into();
    vec![
        (
            "query",
            Message::query(parse_name("www.example.com"), Type::A),
        ),
        (
            "1 A",
            create_response("www.example.com", Type::A, [create_a_record_data(1)]),
        ),
        ("CNAME and 4 A", cname_response),
        ("denial with SOA", negative_response),
        (
            "4 TXT",
            create_response(
                "example.com",
                Type::TXT,
                [40, 70, 200, 400].map(create_txt_data),
            ),
        ),
        ("referral, 39 records", referral),
        (
            "200 SRV",
            create_response(service, Type::SRV, (0..200).map(create_srv_data)),
        ),
        (
            "2,000 A",
            create_response(
                "pool.example.com",
                Type::A,
                (0..2000).map(create_a_record_data),
            ),
        ),
    ]
}

/// Returns the wire encoding of `message`.
pub fn encode_message(message: &Message) -> Vec<u8> {
    let mut bytes = Vec::new();
    message
        .encode(&mut bytes)
        .expect("the message exceeds the size limit");
    bytes
}
