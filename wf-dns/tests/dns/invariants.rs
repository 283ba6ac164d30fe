//! Invariants that hold for any input. The fuzz targets share these checks.
#![allow(dead_code, reason = "each fuzz target uses one")]

use std::ops::ControlFlow::Continue;

use wf_dns::search::{Failover, Outcome, Search};
use wf_dns::{DnsError, Hosts, Message, Name, Rcode, ResolvConf};

fn check_name(name: &Name) {
    let labels: Vec<_> = name.labels().collect();
    assert!(labels.iter().all(|label| (1..64).contains(&label.len())));
    assert!(labels.iter().map(|label| 1 + label.len()).sum::<usize>() < 255);
    let round_tripped: Name = name.to_string().parse().unwrap();
    assert_eq!(round_tripped.labels().collect::<Vec<_>>(), labels);
}

pub(crate) fn check_message(bytes: &[u8]) {
    let Ok(message) = Message::decode(bytes) else {
        return;
    };
    let head = Message::decode_head(bytes).unwrap();
    assert_eq!((head.id, head.flags), (message.id, message.flags));
    assert_eq!(head.questions, message.questions);
    message
        .answers
        .iter()
        .for_each(|record| check_name(&record.name));

    // Existing bytes in the buffer must not shift the compression pointers.
    let mut out = vec![7; 3];
    match message.encode(&mut out) {
        Ok(()) => {
            // Compare the `Debug` output, which is case-sensitive.
            let round_tripped = Message::decode(&out[3..]).unwrap();
            assert_eq!(format!("{round_tripped:?}"), format!("{message:?}"));
        }
        Err(error) => assert_eq!(
            (error, out.len()),
            (DnsError::TooLarge { limit: 65_535 }, 3)
        ),
    }
    out.clear();
    if message.encode_within(512, &mut out).is_ok() {
        let truncated = Message::decode(&out).unwrap();
        assert!(out.len() <= 512);
        assert!(truncated.answers == message.answers || truncated.flags.truncated);
        assert_eq!(
            (truncated.rcode, &truncated.edns),
            (message.rcode, &message.edns)
        );
    }

    // Only records on the question's CNAME chain are accepted.
    let Some(question) = head.questions.first() else {
        return;
    };
    let mut failover = Failover::new(question.name.clone(), question.kind, vec![0], 1);
    if let Some(Outcome::Found(records)) = failover.handle::<()>(Ok(message)).break_value() {
        assert_eq!(records[0].name, question.name);
    }
}

pub(crate) fn check_resolv_conf(text: &str) {
    let conf = ResolvConf::parse(text);
    assert!(conf.servers.len() <= 3 && conf.ndots <= 15);
    assert!((1..=5).contains(&conf.attempts) && (1..=30).contains(&conf.timeout.as_secs()));
    for server in &conf.servers {
        assert_eq!(server.to_string().parse().as_ref(), Ok(server));
    }
    conf.search.iter().for_each(check_name);

    let altered = format!("\u{FEFF}unknown line\n{}", text.replace('\n', "\r\n"));
    let mut reparsed = ResolvConf::parse(&altered);
    reparsed.skipped.clone_from(&conf.skipped);
    assert_eq!(reparsed, conf);

    let (mut search, mut queried_names) = (Search::<()>::new("a.b", &conf).unwrap(), Vec::new());
    loop {
        assert!(!queried_names.contains(search.name()));
        queried_names.push(search.name().clone());
        if search.handle(Outcome::Refused(0, Rcode::SERVFAIL)) != Continue(()) {
            break;
        }
    }
    assert!(queried_names.contains(&"a.b".parse().unwrap()));
}

pub(crate) fn check_hosts(text: &str) {
    let hosts = Hosts::parse(text);
    let mut serialized = String::new();
    for (name, ips) in hosts.iter() {
        check_name(name);
        assert!(!ips.is_empty());
        let upper = name.to_string().to_ascii_uppercase().replace('#', "\\035");
        serialized.extend(ips.iter().map(|ip| format!("{ip}\t{upper} # note\r\n")));
    }
    assert_eq!(Hosts::parse(&serialized), hosts);
}
