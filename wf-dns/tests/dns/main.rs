//! Tests of wf-dns's public API. Every server is on loopback, and no test reads the system's
//! configuration files.

#[cfg(feature = "runtime")]
mod caching;
mod captures;
mod codec;
#[cfg(feature = "runtime")]
mod dnsmasq;
mod files;
#[cfg(feature = "runtime")]
mod fixture;
mod invariants;
mod limits;
mod properties;
#[cfg(feature = "runtime")]
mod resolving;
mod searching;
#[cfg(feature = "runtime")]
mod serving;
#[cfg(feature = "runtime")]
mod transports;

use std::net::IpAddr;

use wf_dns::{Data, Message, Name, Rcode, Record, Soa};

fn parse_name(text: &str) -> Name {
    text.parse().unwrap()
}

fn parse_ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

fn build_record(owner: &str, ttl: u32, data: impl Into<Data>) -> Record {
    Record::new(parse_name(owner), ttl, data)
}

fn encode_message(message: &Message) -> Vec<u8> {
    let mut bytes = Vec::new();
    message.encode(&mut bytes).unwrap();
    bytes
}

fn build_answer(answers: impl IntoIterator<Item = Record>) -> Message {
    Message {
        answers: answers.into_iter().collect(),
        ..Message::default()
    }
}

/// Builds a negative response whose SOA minimum TTL is `seconds`.
fn build_negative_response(rcode: Rcode, seconds: u32) -> Message {
    let soa = Soa {
        primary: parse_name("ns.test"),
        mailbox: parse_name("root.test"),
        serial: 1,
        refresh: 2,
        retry: 3,
        expire: 4,
        minimum: seconds,
    };
    Message {
        rcode,
        authorities: vec![build_record("test", 3600, soa)],
        ..Message::default()
    }
}
