//! The resolv.conf and hosts parsers. No address in these tests is contacted.

use std::fs;

use wf_dns::{Hosts, NameServer, ResolvConf};

use crate::{invariants, parse_ip, parse_name};

/// Parses `text`, and formats its servers, domains, `ndots`, `timeout`, `attempts` and flags.
fn summarize_conf(text: &str) -> String {
    invariants::check_resolv_conf(text);
    let conf = ResolvConf::parse(text);
    let mut fields: Vec<_> = conf.servers.iter().map(NameServer::to_string).collect();
    fields.extend(conf.search.iter().map(ToString::to_string));
    fields.push(format!(
        "{}/{}/{}",
        conf.ndots,
        conf.timeout.as_secs(),
        conf.attempts
    ));
    let flags = [
        ("rotate", conf.rotate),
        ("use-vc", conf.use_vc),
        ("no-aaaa", conf.no_aaaa),
        ("no-tld", conf.no_tld_query),
    ];
    fields.extend(
        flags
            .iter()
            .filter(|flag| flag.1)
            .map(|flag| flag.0.to_owned()),
    );
    fields.join(" ")
}

#[test]
fn invalid_entries_are_skipped_and_zone_ids_are_preserved() {
    let text = "options no-aaaa future:1 trust-ad ndots:3\nsortlist 10.0.0.0\nnameserver dns.example\n\
                nameserver fe80::1%eth0\nsearch a..b lan\n";
    assert_eq!(summarize_conf(text), "[fe80::1%eth0]:53 lan. 3/5/2 no-aaaa");
    let lines: Vec<_> = ResolvConf::parse(text)
        .skipped
        .iter()
        .map(|entry| entry.0)
        .collect();
    assert_eq!(lines, [3, 5]);
}

#[test]
fn parsing_accepts_any_case_whitespace_comments_and_line_endings() {
    for text in [
        "nameserver 10.0.0.1\nsearch a b\noptions rotate",
        "\u{FEFF}nameserver 10.0.0.1\r\n\r\nsearch a b\r\noptions rotate\r\n",
        "nameserver 10.0.0.1\rsearch a b\roptions rotate\r",
        "  NameServer\t10.0.0.1 # first\nSEARCH a\u{A0}b. ; c\nOptions Rotate #use-vc\n",
        "#nameserver 10.0.0.2\n; search z\nnameserver 10.0.0.1#first\nsearch x\nsearch a .b\nsearch\noptions rotate",
    ] {
        assert_eq!(
            summarize_conf(text),
            "10.0.0.1:53 a. b. 1/5/2 rotate",
            "{text:?}"
        );
    }
    assert_eq!(
        summarize_conf("options timeout:0 attempts:0 ndots:0"),
        "0/1/1"
    );
    assert_eq!(
        summarize_conf("options timeout:99999999999999999999999 attempts:3x"),
        "1/30/3"
    );
}

#[test]
fn a_server_may_have_a_port_and_a_transport() {
    for (text, expected) in [
        ("10.0.0.1:5353", "10.0.0.1:5353"),
        ("10.0.0.1#5353", "10.0.0.1:5353"),
        ("[10.0.0.1]:54", "10.0.0.1:54"),
        ("::1", "[::1]:53"),
        ("dns://[::1]:54/", "[::1]:54"),
        ("TCP://10.0.0.1", "tcp://10.0.0.1:53"),
        (
            "tls://10.0.0.1#dns.example",
            "tls://10.0.0.1:853#dns.example",
        ),
    ] {
        assert_eq!(text.parse::<NameServer>().unwrap().to_string(), expected);
    }
    for text in [
        "",
        "dns.example",
        "10.0.0.1:0",
        "10.0.0.1:x",
        "[::1",
        "[::1]53",
        "https://10.0.0.1",
        "10.0.0.1%lo",
    ] {
        assert!(text.parse::<NameServer>().is_err(), "{text}");
    }
}

#[test]
fn hosts_returns_all_case_insensitive_matches() {
    let hosts =
        Hosts::parse("10.0.0.1 db DB.lan # old\r\nbad db\n::2\tDb.\n10.0.0.1 db\n#10.0.0.3 db");
    assert_eq!(
        hosts.get(&parse_name("dB")),
        [parse_ip("10.0.0.1"), parse_ip("::2")]
    );
    assert_eq!(hosts.get(&parse_name("db.lan")), [parse_ip("10.0.0.1")]);
    assert_eq!(hosts.iter().count(), 2);
}

#[test]
fn public_samples_parse_as_in_glibc() {
    let Some(root) = wf_testkit::find_corpus("") else {
        return;
    };
    let read = |file| fs::read_to_string(root.join(file)).unwrap();
    let three_servers = "[2001:4860:4860::8888]:53 [2001:4860:4860::8844]:53 8.8.8.8:53 example.com. sub.example.com. 8/8/5";
    for (file, expected) in [
        (
            "resolv-conf/resolv.conf-linux",
            &*format!("{three_servers} rotate no-tld"),
        ),
        ("resolv-conf/resolv.conf-macos", three_servers),
        (
            "resolv-conf/resolv.conf-openbsd",
            "8.8.8.8:53 8.8.4.4:53 1/5/2",
        ),
        (
            "resolv-conf/resolv.conf-simple",
            "8.8.8.8:53 8.8.4.4:53 1/5/2",
        ),
        (
            "go-net/resolv.conf",
            "8.8.8.8:53 [2001:4860:4860::8888]:53 [fe80::1%lo0]:53 localdomain. 5/10/3 rotate",
        ),
        ("go-net/domain-resolv.conf", "8.8.8.8:53 localdomain. 1/5/2"),
        (
            "go-net/search-resolv.conf",
            "8.8.8.8:53 test. invalid. 1/5/2",
        ),
        ("go-net/search-single-dot-resolv.conf", "8.8.8.8:53 . 1/5/2"),
        ("go-net/empty-resolv.conf", "1/5/2"),
        ("go-net/invalid-ndots-resolv.conf", "0/5/2"),
        ("go-net/large-ndots-resolv.conf", "15/5/2"),
        // glibc stores `ndots` in a four-bit field.
        ("go-net/negative-ndots-resolv.conf", "15/5/2"),
        ("go-net/linux-use-vc-resolv.conf", "1/5/2 use-vc"),
    ] {
        assert_eq!(summarize_conf(&read(file)), expected, "{file}");
    }
    for (file, host, expected, name_count) in [
        (
            "resolv-conf/hosts",
            "localhost",
            &["127.0.0.1", "::1"][..],
            5,
        ),
        ("resolv-conf/hosts", "b.example.com", &["10.0.1.111"], 5),
        (
            "go-net/case-hosts",
            "preserveme.LOCAL",
            &["127.0.0.1", "::1"],
            2,
        ),
        ("go-net/ipv6-hosts", "localhost", &["::1", "fe80::1"], 1),
    ] {
        let hosts = Hosts::parse(&read(file));
        let actual: Vec<_> = hosts
            .get(&parse_name(host))
            .iter()
            .map(ToString::to_string)
            .collect();
        assert_eq!(actual, expected, "{file}");
        assert_eq!(hosts.iter().count(), name_count, "{file}");
    }
}
