//! Compares wf-uri with the url and percent-encoding crates, on inputs for which their results are
//! equal.

use std::hint::black_box;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use wf_bench::workloads::uri::{BASE, REFERENCES, create_urls};
use wf_bench::{compare, measure_elapsed};
use wf_uri::percent::{self, EncodeSet};
use wf_uri::{Uri, Url};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

/// Asserts that both implementations return the same string for `input`, then measures them.
fn compare_on_input<'a, A, B: AsRef<str>>(
    case: &str,
    input: &'a str,
    wf_operation: impl Fn(&'a str) -> A,
    as_text: impl Fn(&A) -> &str,
    peer_operation: impl Fn(&'a str) -> B,
) {
    assert_eq!(
        as_text(&wf_operation(input)),
        peer_operation(input).as_ref(),
        "{case}"
    );
    let count = 2_000_000 / (input.len() + 50);
    let mut wf_operation = || {
        measure_elapsed(|| (0..count).for_each(|_| drop(black_box(wf_operation(black_box(input))))))
    };
    let mut peer_operation = || {
        measure_elapsed(|| {
            (0..count).for_each(|_| drop(black_box(peer_operation(black_box(input)))))
        })
    };
    compare(
        case,
        count,
        &mut [("wf", &mut wf_operation), ("peer", &mut peer_operation)],
    );
}

fn main() {
    let urls = create_urls();
    let parse_with_peer = |text: &str| url::Url::parse(text).unwrap();
    for (name, input) in &urls {
        compare_on_input(
            &format!("Url::parse {name}"),
            input,
            |text| Url::parse(text).unwrap(),
            Url::as_str,
            parse_with_peer,
        );
    }
    for (name, input) in urls
        .iter()
        .filter(|(_, input)| parse_with_peer(input).as_str() == input)
    {
        compare_on_input(
            &format!("Uri::parse {name}"),
            input,
            |text| Uri::parse(text).unwrap(),
            |uri| uri.as_str(),
            parse_with_peer,
        );
    }
    let (base, peer_base) = (Url::parse(BASE).unwrap(), parse_with_peer(BASE));
    for (name, input) in REFERENCES {
        let peer_operation = |text| peer_base.join(text).unwrap();
        compare_on_input(
            &format!("Url::join {name}"),
            input,
            |text| base.join(text).unwrap(),
            Url::as_str,
            peer_operation,
        );
    }
    for (name, input) in urls
        .iter()
        .filter(|(name, _)| matches!(*name, "browser" | "64 KiB escaped"))
    {
        let peer_operation = |text| percent_decode_str(text).decode_utf8_lossy();
        compare_on_input(
            &format!("decode {name}"),
            input,
            percent::decode,
            |text| text,
            peer_operation,
        );
        let wf_operation = |text| percent::encode(text, EncodeSet::Component);
        let peer_operation = |text| std::borrow::Cow::from(utf8_percent_encode(text, RESERVED));
        compare_on_input(
            &format!("encode {name}"),
            input,
            wf_operation,
            |text| text,
            peer_operation,
        );
    }
}
