//! The lookup state machines, without I/O.

use std::ops::ControlFlow::{Break, Continue};

use wf_dns::search::Outcome::{Found, NoData, NoName, NoReply, Refused};
use wf_dns::search::{Failover, Search};
use wf_dns::{Class, Data, Message, Rcode, ResolvConf, Type};

use crate::{build_answer, build_negative_response, build_record, parse_ip, parse_name};

type Outcome = wf_dns::search::Outcome<&'static str>;

/// Runs a search, and returns the queried names and the outcome. After `outcomes` is exhausted,
/// every name gets NXDOMAIN.
fn run_search(text: &str, conf: &str, outcomes: Vec<Outcome>) -> (String, Outcome) {
    let mut search = Search::new(text, &ResolvConf::parse(conf)).unwrap();
    let (mut queried_names, mut outcomes) = (Vec::new(), outcomes.into_iter());
    loop {
        queried_names.push(format!("{:#}", search.name()));
        if let Break(final_outcome) = search.handle(outcomes.next().unwrap_or(NoName(60))) {
            return (queried_names.join(" "), final_outcome);
        }
    }
}

fn handle_response(kind: Type, reply: Message) -> Outcome {
    let mut failover = Failover::new(parse_name("a"), kind, vec![0], 1);
    failover.handle(Ok(reply)).break_value().unwrap()
}

#[test]
fn ndots_sets_the_order_and_a_final_dot_skips_the_search() {
    for (text, conf, expected) in [
        ("db", "search x y", "db.x db.y db"),
        ("db.ns", "search x y", "db.ns db.ns.x db.ns.y"),
        (
            "db.ns",
            "search x y\noptions ndots:5",
            "db.ns.x db.ns.y db.ns",
        ),
        ("db", "search x\noptions ndots:0", "db db.x"),
        ("db.", "search x\noptions no-tld-query", "db"),
        (r"db\.", "search x", r"db\..x db\."),
        ("db", "search .", "db"),
        ("db", "search x . y x", "db.x db db.y"),
        ("db", "search x\noptions no-tld-query", "db.x"),
        ("db", "options no-tld-query", "db"),
        (".", "search x", "."),
    ] {
        assert_eq!(
            run_search(text, conf, vec![]).0,
            expected,
            "{text} with {conf:?}"
        );
    }
    let longest = format!("{}a", "a.".repeat(126));
    assert_eq!(run_search(&longest, "search x", vec![]).0, longest);
}

#[test]
fn servfail_advances_to_the_next_domain_and_a_timeout_does_not() {
    let (failed, found) = (
        Refused(0, Rcode::SERVFAIL),
        Found(vec![build_record("db.y", 1, parse_ip("::1"))]),
    );
    for (outcomes, queried_names, final_outcome) in [
        (vec![failed.clone(), found.clone()], "db.x db.y", found),
        // The failed name may exist, so the result must not be cached as a negative answer.
        (vec![failed.clone()], "db.x db.y db", failed),
        (vec![NoName(9), NoData(30)], "db.x db.y db", NoData(9)),
        (
            vec![NoName(9), NoReply("timeout")],
            "db.x db.y",
            NoReply("timeout"),
        ),
    ] {
        assert_eq!(
            run_search("db", "search x y", outcomes),
            (queried_names.into(), final_outcome)
        );
    }
}

#[test]
fn each_attempt_queries_each_server_in_order() {
    let mut failover = Failover::new(parse_name("a"), Type::A, vec![2, 0], 2);
    let mut step = |reply| (failover.server(), failover.handle(reply));
    assert_eq!(step(Err("timeout")), (2, Continue(())));
    assert_eq!(
        step(Ok(build_negative_response(Rcode::REFUSED, 0))),
        (0, Continue(()))
    );
    assert_eq!(step(Err("timeout")), (2, Continue(())));
    assert_eq!(step(Err("timeout")), (0, Break(Refused(0, Rcode::REFUSED))));
}

#[test]
fn a_server_that_rejects_edns_is_retried_once_without_it() {
    let mut failover = Failover::new(parse_name("a"), Type::A, vec![0, 1], 1);
    let mut queries = Vec::new();
    loop {
        queries.push((failover.server(), failover.query().edns.is_some()));
        if failover
            .handle::<()>(Ok(build_negative_response(Rcode::FORMERR, 0)))
            .is_break()
        {
            break;
        }
    }
    assert_eq!(queries, [(0, true), (0, false), (1, true), (1, false)]);
}

#[test]
fn only_records_on_the_questions_cname_chain_are_accepted() {
    let alias = |from, to| build_record(from, 5, Data::Cname(parse_name(to)));
    let (expected, mut chaos) = (
        build_record("C", 7, parse_ip("10.0.0.1")),
        build_record("c", 7, parse_ip("10.0.0.2")),
    );
    chaos.class = Class::CH;
    let unrelated = [
        build_record("bank", 7, parse_ip("10.6.6.6")),
        build_record("c", 7, parse_ip("::6")),
        chaos,
    ];
    let reply = build_answer(
        [expected.clone(), alias("b", "c"), alias("a", "b")]
            .into_iter()
            .chain(unrelated.clone()),
    );
    assert_eq!(
        handle_response(Type::A, reply.clone()),
        Found(vec![alias("a", "b"), alias("b", "c"), expected])
    );
    assert_eq!(
        handle_response(Type::CNAME, reply),
        Found(vec![alias("a", "b")])
    );
    assert_eq!(handle_response(Type::A, build_answer(unrelated)), NoData(0));
    assert_eq!(
        handle_response(Type::A, build_answer([alias("a", "b"), alias("b", "a")])),
        NoData(0)
    );
    assert_eq!(
        handle_response(Type::A, build_answer(vec![alias("a", "a"); 17])),
        Refused(0, Rcode::SERVFAIL)
    );
}

#[test]
fn the_negative_ttl_comes_from_the_soa_record() {
    assert_eq!(
        handle_response(Type::A, build_negative_response(Rcode::NXDOMAIN, 20)),
        NoName(20)
    );
    assert_eq!(
        handle_response(Type::A, build_negative_response(Rcode::NOERROR, 9999)),
        NoData(3600)
    );
    let mut referral = build_answer([]);
    referral
        .authorities
        .push(build_record(".", 9, Data::Ns(parse_name("root"))));
    assert_eq!(
        handle_response(Type::A, referral),
        Refused(0, Rcode::REFUSED)
    );
    let address = |ttl| vec![build_record("a", ttl, parse_ip("10.0.0.1"))];
    assert_eq!(
        handle_response(Type::A, build_answer(address(1 << 31))),
        Found(address(0))
    );
}

#[test]
fn an_error_other_than_servfail_skips_the_remaining_search_domains() {
    for rcode in [Rcode::REFUSED, Rcode::NOTIMP, Rcode::FORMERR] {
        let (rejected, servfail) = (Refused(0, rcode), Refused(0, Rcode::SERVFAIL));
        for (text, outcomes, expected) in [
            ("db", vec![rejected.clone()], "db.x db"),
            ("db", vec![servfail, rejected.clone()], "db.x db.y db"),
            ("a.b", vec![NoName(9), rejected.clone()], "a.b a.b.x"),
            // As in glibc, an error for the unqualified name does not end the search.
            ("a.b", vec![rejected.clone()], "a.b a.b.x a.b.y a.b.z"),
        ] {
            let (queried_names, result) = run_search(text, "search x y z", outcomes);
            assert_eq!(queried_names, expected);
            std::assert_matches!(result, Refused(..));
        }
    }
}
