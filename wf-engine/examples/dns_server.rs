//! Serves the zone `example.test` from memory, over UDP and TCP.

mod common;

use std::net::{Ipv4Addr, Ipv6Addr};
use std::process::ExitCode;

use clap::Parser;
use wf::dns::{Data, Message, Mx, Name, Question, Rcode, Record, Request, Server};
use wf::dns::{Soa, Srv, Txt, Type};

/// Serves the zone example.test, over UDP and TCP. Try www.example.test.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    serve: common::ServerArgs,
}

fn main() -> ExitCode {
    common::to_exit_code(run(Args::parse()))
}

fn run(Args { serve }: Args) -> wf::Result<()> {
    serve.start_runtime()?;
    let zone = build_zone()?;
    serve.run(Server::new(async move |request: Request| {
        answer_question(&zone, request.question())
    }))
}

fn answer_question(zone: &[Record], question: &Question) -> Result<Message, Rcode> {
    let (soa, mut name) = (&zone[0], &question.name);
    if !name.is_within(&soa.name) || question.class != soa.class {
        return Err(Rcode::REFUSED);
    }
    let mut reply = Message::default();
    reply.flags.authoritative = true;
    let is_requested = |record: &Record| [record.kind(), Type::ANY].contains(&question.kind);
    if let Some(alias) = zone.iter().find(|record| record.name == *name)
        && let (Data::Cname(target), false) = (&alias.data, is_requested(alias))
    {
        reply.answers.push(alias.clone());
        name = target;
    }
    let alias_count = reply.answers.len();
    let found = zone
        .iter()
        .filter(|record| record.name == *name && is_requested(record));
    reply.answers.extend(found.cloned());
    if reply.answers.len() == alias_count {
        // The SOA record sets the TTL of the negative answer.
        reply.authorities.push(soa.clone());
        if !zone.iter().any(|record| record.name.is_within(name)) {
            reply.rcode = Rcode::NXDOMAIN;
        }
    }
    Ok(reply)
}

/// Returns the zone's records, with the SOA first.
fn build_zone() -> wf::Result<Vec<Record>> {
    let name = |prefix: &str| format!("{prefix}example.test").parse::<Name>();
    let address = |host| Data::A(Ipv4Addr::new(192, 0, 2, host));
    let soa = Soa {
        primary: name("ns.")?,
        mailbox: name("hostmaster.")?,
        serial: 1,
        refresh: 3600,
        retry: 600,
        expire: 86_400,
        minimum: 30,
    };
    let mail = Mx {
        preference: 10,
        exchange: name("mail.")?,
    };
    let web = Srv {
        priority: 0,
        weight: 5,
        port: 8080,
        target: name("")?,
    };
    let records = [
        ("", soa.into()),
        ("", Data::Ns(name("ns.")?)),
        ("", address(1)),
        ("", Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1).into()),
        ("", mail.into()),
        ("", Txt::new(["served by wf"]).into()),
        ("ns.", address(53)),
        ("mail.", address(25)),
        ("www.", Data::Cname(name("")?)),
        ("_http._tcp.", web.into()),
    ];
    // These exceed one datagram, so a client must retry over TCP.
    let many = (101..=200).map(|host| ("many.", address(host)));
    let record = |(prefix, data)| Ok(Record::new(name(prefix)?, 60, data));
    records.into_iter().chain(many).map(record).collect()
}
