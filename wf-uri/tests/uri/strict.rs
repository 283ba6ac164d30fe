use std::net::{Ipv4Addr, Ipv6Addr};

use wf_uri::{Component, ErrorKind, Host, Uri};

#[test]
fn absent_and_empty_components_differ() {
    let parts = |text| {
        let uri = Uri::parse_reference(text).unwrap();
        [
            uri.scheme(),
            uri.username(),
            uri.password(),
            uri.host_str(),
            uri.port(),
            uri.query(),
            uri.fragment(),
        ]
    };
    assert_eq!(parts(""), [None; 7]);
    assert_eq!(parts("x://:@:?#"), ["x", "", "", "", "", "", ""].map(Some));
    assert_eq!(
        parts("X://u:p:q@H:8?a:b@c?#/?"),
        ["X", "u", "p:q", "H", "8", "a:b@c?", "/?"].map(Some)
    );
}

#[test]
fn host_types_are_distinguished() {
    for (text, host) in [
        ("x://127.0.0.1:1", Host::Ipv4(Ipv4Addr::LOCALHOST)),
        ("x://127.0.0.01", Host::Name("127.0.0.01")),
        ("x://u@[::1]:1", Host::Ipv6(Ipv6Addr::LOCALHOST)),
        ("x://[vF.a:b]", Host::Future("vF.a:b")),
        ("file:///a", Host::Name("")),
    ] {
        assert_eq!(Uri::parse(text).unwrap().host(), Some(host));
    }
}

#[test]
fn errors_name_the_cause_component_and_offset() {
    use {Component::*, ErrorKind::*};
    for (text, expected) in [
        ("/a", (MissingScheme, Scheme, 0)),
        ("x://a@b@h", (InvalidCharacter, Userinfo, 5)),
        ("x://a b", (InvalidCharacter, Host, 5)),
        ("x://a%g", (InvalidEscape, Host, 5)),
        ("x://[::1]a", (InvalidCharacter, Host, 9)),
        ("x://[::1", (InvalidIpLiteral, Host, 4)),
        ("x://[v.a]", (InvalidIpLiteral, Host, 4)),
        ("x://h:8a", (InvalidPort, Port, 7)),
        ("x:/a\r\n", (InvalidCharacter, Path, 4)),
        ("x:?%4", (InvalidEscape, Query, 3)),
        ("x:##", (InvalidCharacter, Fragment, 3)),
    ] {
        let error = Uri::parse(text).unwrap_err();
        assert_eq!(
            (error.kind, error.component, error.offset),
            expected,
            "{text:?}"
        );
    }
}

#[test]
fn equivalent_uris_share_a_normal_form() {
    for (text, normal) in [
        (
            "eXAMPLE://a/./b/../b/%63/%7bfoo%7d",
            "example://a/b/c/%7Bfoo%7D",
        ),
        ("http://example.com:", "http://example.com/"),
        (
            "HTTP://%55s:P@%45X%c3%a9:080?%2f#%7e",
            "http://Us:P@ex%C3%A9/?%2F#~",
        ),
        ("https://[::A]:80/a/%2E%2e/B?", "https://[::a]:80/B?"),
        ("x://h:00", "x://h:0/"),
        ("x:/a/..//b", "x:/.//b"),
        ("../a/./%62", "../a/./b"),
    ] {
        assert_eq!(Uri::parse_reference(text).unwrap().normalize(), normal);
    }
}
