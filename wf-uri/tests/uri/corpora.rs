use std::collections::HashMap;
use std::fs;

use serde_json::Value;
use wf_testkit::find_corpus;
use wf_uri::{Host, Uri, Url};

/// Returns the terms in angle brackets in `line`.
fn extract_terms(line: &str) -> Vec<&str> {
    line.split(['<', '>']).skip(1).step_by(2).collect()
}

#[test]
fn resolution_matches_the_public_suite() {
    let Some(directory) = find_corpus("rfc3986-resolution") else {
        return;
    };
    for number in ["01", "02", "07", "08"] {
        let [cases, expected_targets] = ["ttl", "nt"].map(|kind| {
            fs::read_to_string(directory.join(format!("IRI-resolution-{number}.{kind}"))).unwrap()
        });
        let expected_targets = expected_targets
            .lines()
            .map(extract_terms)
            .filter(|terms| terms.len() == 3);
        let mut expected_targets: HashMap<_, _> =
            expected_targets.map(|terms| (terms[0], terms[2])).collect();
        assert!(!expected_targets.is_empty());
        let mut base = "";
        for terms in cases
            .lines()
            .filter(|line| !line.starts_with('#'))
            .map(extract_terms)
        {
            match terms[..] {
                [next] => base = next,
                [subject, _, reference] => {
                    let expected = expected_targets.remove(subject).unwrap();
                    let target = Uri::parse(base)
                        .unwrap()
                        .resolve(&Uri::parse_reference(reference).unwrap());
                    assert_eq!(target.unwrap(), expected, "{base} + {reference}");
                    assert_eq!(
                        Url::parse(base).unwrap().join(reference).unwrap(),
                        expected.parse().unwrap()
                    );
                }
                _ => {}
            }
        }
        assert!(
            expected_targets.is_empty(),
            "not checked: {expected_targets:?}"
        );
    }
}

fn assert_format_matches(name: &str, accepts: impl Fn(&str) -> bool) {
    let Some(directory) = find_corpus("json-schema-formats") else {
        return;
    };
    let groups: Vec<Value> =
        serde_json::from_slice(&fs::read(directory.join(name)).unwrap()).unwrap();
    let cases = groups
        .iter()
        .flat_map(|group| group["tests"].as_array().unwrap());
    let cases: Vec<_> = cases
        .filter_map(|case| Some((case["data"].as_str()?, case["valid"] == true)))
        .collect();
    assert!(cases.len() > 10);
    for (text, valid) in cases {
        assert_eq!(accepts(text), valid, "{name}: {text:?}");
    }
}

#[test]
fn validity_matches_the_public_suite() {
    assert_format_matches("uri.json", |text| Uri::parse(text).is_ok());
    assert_format_matches("uri-reference.json", |text| {
        Uri::parse_reference(text).is_ok()
    });
    assert_format_matches("ipv6.json", |text| {
        Uri::parse(&format!("x://[{text}]"))
            .is_ok_and(|uri| matches!(uri.host(), Some(Host::Ipv6(_))))
    });
    assert_format_matches("ipv4.json", |text| {
        Uri::parse(&format!("x://{text}")).is_ok_and(|uri| {
            uri.host_str() == Some(text) && matches!(uri.host(), Some(Host::Ipv4(_)))
        })
    });
}
