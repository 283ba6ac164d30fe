use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::sample::select;
use regex_lite::Regex;
use wf_uri::percent::{self, EncodeSet};
use wf_uri::{Uri, Url};

/// The ABNF of RFC 3986, appendix A, as a regular expression.
static GRAMMAR: LazyLock<Regex> = LazyLock::new(|| {
    let one_of = |more: &str| format!("(?:[-A-Za-z0-9._~!$&'()*+,;={more}]|%[0-9A-Fa-f]{{2}})");
    let (name, user, pchar) = (one_of(""), one_of(":"), one_of(":@"));
    let (no_colon, query) = (one_of("@"), one_of(":@/?"));
    let octet = "(?:25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])";
    let h16 = "[0-9A-Fa-f]{1,4}";
    let ls32 = format!(r"(?:{h16}:{h16}|{octet}(?:\.{octet}){{3}})");
    let mut literal = format!("(?:{h16}:){{6}}{ls32}|::(?:{h16}:){{5}}{ls32}");
    for before in 0..=6 {
        let after = match before {
            6 => String::new(),
            5 => h16.to_owned(),
            _ => format!("(?:{h16}:){{{}}}{ls32}", 4 - before),
        };
        literal += &format!("|(?:(?:{h16}:){{0,{before}}}{h16})?::{after}");
    }
    literal += r"|[vV][0-9A-Fa-f]+\.[-A-Za-z0-9._~!$&'()*+,;=:]+";
    let more = format!("(?:/{pchar}*)*");
    let rooted = format!(
        r"//(?:{user}*@)?(?:\[(?:{literal})\]|{name}*)(?::[0-9]*)?{more}|/(?:{pchar}+{more})?|"
    );
    let start =
        format!("[A-Za-z][-A-Za-z0-9+.]*:(?:{rooted}|{pchar}+{more})|{rooted}|{no_colon}+{more}");
    Regex::new(&format!(r"^(?:{start})(?:\?{query}*)?(?:#{query}*)?$")).unwrap()
});

/// Text rich in delimiters and dot segments, and valid about half the time.
fn reference() -> impl Strategy<Value = String> {
    let select_token =
        |list: &'static str| select(list.split(' ').collect::<Vec<_>>()).prop_map(str::to_owned);
    let token = prop_oneof![
        12 => select_token("/ / / // . .. ../ ./ a Bc 80 abcdefghi ? # : @ %2e %2F %41"),
        1 => select_token("% %4 [ ] [::1] 65536"),
        1 => any::<char>().prop_map(String::from),
    ];
    let start = select_token("  / // x: x:/ http://h HTTP://u:p@H:80 x://[::A] x://h: x://[v1.a]");
    (start, prop::collection::vec(token, 0..8)).prop_map(|(start, tokens)| start + &tokens.concat())
}

fn assert_matches_grammar(text: &str) {
    assert_eq!(
        Uri::parse_reference(text).is_ok(),
        GRAMMAR.is_match(text),
        "{text:?}"
    );
}

#[test]
fn every_character_is_classified_as_in_the_grammar_in_every_component() {
    for template in [
        "_:",
        "a_:",
        "//_@h",
        "//h_",
        "//[v1._]",
        "//h:1_",
        "_",
        "/_",
        "?_",
        "#_",
        "/%_0",
        "/abc_defghijk",
    ] {
        for character in '\0'..='\u{ff}' {
            assert_matches_grammar(&template.replace('_', &character.to_string()));
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn exactly_the_grammar_is_accepted(text in reference()) {
        assert_matches_grammar(&text);
    }

    #[test]
    fn exactly_the_ipv6_grammar_is_accepted(
        groups in prop::collection::vec(select(&["", "", "0", "1", "2", "a", "0db8", "FfFf", "00001"][..]), 0..9),
        last in select(&["", "1", "1.2.3.4", "1.2.3.04", "1.2.3.256", "1.2.3"][..]),
    ) {
        assert_matches_grammar(&format!("//[{}:{last}]", groups.join(":")));
    }

    #[test]
    fn invariants_hold_for_any_text(base in reference(), reference in reference()) {
        crate::invariants::check(&base, &reference);
    }

    #[test]
    fn encoded_text_stays_in_its_component(text in any::<String>()) {
        use EncodeSet::{Fragment, Query, Segment, Userinfo};
        let [user, segment, query, fragment] = [Userinfo, Segment, Query, Fragment].map(|set| percent::encode(&text, set));
        let recomposed = format!("x://{user}:{user}@h/{segment}?{query}#{fragment}");
        let uri = Uri::parse(&recomposed).unwrap();
        for part in [uri.username(), uri.password(), uri.path().rsplit('/').next(), uri.query(), uri.fragment()] {
            prop_assert_eq!(&percent::decode(part.unwrap()), &text);
        }
    }

    #[test]
    fn lenient_parsing_preserves_component_text(text in any::<String>()) {
        let text = text.replace(['/', '?', '#', '%'], "@");
        let url = Url::parse(&format!("x://u:{text}@h/{text}?{text}#{text}.")).unwrap();
        prop_assert_eq!(url.host(), Some("h"));
        prop_assert_eq!(&url.password().unwrap(), &text);
        prop_assert_eq!(percent::decode(url.path_and_query()), format!("/{text}?{text}"));
    }
}
