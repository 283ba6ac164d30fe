use std::borrow::Cow;

use wf_uri::percent::{self, EncodeSet};
use wf_uri::{ErrorKind, path, query};

#[test]
fn each_set_keeps_what_its_component_allows() {
    for (set, encoded) in [
        (EncodeSet::Component, "~%2B%3A%40%2F%3F%23%25%20"),
        (EncodeSet::Form, "~%2B%3A%40%2F%3F%23%25+"),
        (EncodeSet::Userinfo, "~+%3A%40%2F%3F%23%25%20"),
        (EncodeSet::Segment, "~+:@%2F%3F%23%25%20"),
        (EncodeSet::Path, "~+:@/%3F%23%25%20"),
        (EncodeSet::Query, "~+:@/?%23%25%20"),
    ] {
        assert_eq!(percent::encode("~+:@/?#% ", set), encoded);
    }
}

#[test]
fn only_form_decoding_reads_plus_as_a_space() {
    assert_eq!(percent::decode("a+%2b%20%C3%a9"), "a++ é");
    assert_eq!(percent::decode_form("a+%2b%20%C3%a9"), "a + é");
}

#[test]
fn decoding_is_single_pass_and_accepts_invalid_escapes() {
    assert_eq!(
        percent::decode("%2541%zz%+1%é%ff%4"),
        "%41%zz%+1%é\u{fffd}%4"
    );
    assert_eq!(*percent::decode_bytes("%ff%00"), [0xff, 0]);
}

#[test]
fn unchanged_text_is_borrowed() {
    let results = [
        percent::encode("a.b", EncodeSet::Form),
        percent::decode("a+b"),
        path::remove_dot_segments("/.a/..."),
    ];
    assert!(results.iter().all(|text| matches!(text, Cow::Borrowed(_))));
}

#[test]
fn queries_are_split_before_they_are_decoded() {
    let text = "a=1&&t=YQ==&flag&=v&a=2&k+%3D=%26";
    let expected = [
        ("a", "1"),
        ("t", "YQ=="),
        ("flag", ""),
        ("", "v"),
        ("a", "2"),
        ("k =", "&"),
    ];
    assert!(query::pairs(text).eq(expected.map(|(key, value)| (key.into(), value.into()))));
    assert_eq!(
        ["a", "k =", "b"].map(|key| query::get(text, key)),
        [Some("1".into()), Some("&".into()), None]
    );
}

#[test]
fn paths_are_split_before_they_are_decoded() {
    assert!(path::segments("//a%2Fb/c+d/").eq(["a/b", "c+d"]));
}

#[test]
fn a_confined_path_cannot_escape_its_directory() {
    assert_eq!(path::confine("/").unwrap(), "");
    assert_eq!(
        path::confine("//a/%2e/..b/%252e%252e/").unwrap(),
        "a/..b/%2e%2e"
    );
    for segment in ["..", ".%2E", "..%2fb", "%2fb", "..%5cb", "b%00", "%c0%ae"] {
        let error = path::confine(&format!("/a/{segment}/c")).unwrap_err();
        assert_eq!(
            (error.kind, error.offset),
            (ErrorKind::UnsafeSegment, 3),
            "{segment}"
        );
    }
}
