//! Invariants for any input. The property tests and the fuzz target both check them.

use wf_uri::percent::{self, EncodeSet};
use wf_uri::{Component, Uri, Url, path, query};

/// Checks `base` alone, then `reference` against it.
pub(crate) fn check(base: &str, reference: &str) {
    assert_encoding_round_trips(base);
    match Uri::parse_reference(base) {
        Ok(uri) => {
            assert_components_recompose(&uri);
            assert_normalization_is_idempotent(&uri);
            if let Ok(reference) = Uri::parse_reference(reference) {
                assert_resolution_follows_the_rfc(&uri, &reference);
            }
        }
        Err(error) => assert!(error.offset < base.len()),
    }
    match Url::parse(base) {
        Ok(url) => {
            assert_url_is_valid_and_stable(&url);
            if let Ok(joined) = url.join(reference) {
                assert_url_is_valid_and_stable(&joined);
            }
        }
        Err(error) => assert!(base.is_char_boundary(error.offset)),
    }
    if let Ok(file) = path::confine(base) {
        assert!(file.is_empty() || file.split('/').all(|name| !matches!(name, "" | "." | "..")));
    }
}

fn wrap_if_present(before: &str, part: Option<&str>, after: &str) -> String {
    part.map_or(String::new(), |part| [before, part, after].concat())
}

fn assert_components_recompose(uri: &Uri<'_>) {
    let authority = wrap_if_present("", uri.userinfo(), "@")
        + uri.host_str().unwrap_or("")
        + &wrap_if_present(":", uri.port(), "");
    assert_eq!(authority, uri.authority().unwrap_or(""));
    let recomposed = wrap_if_present("", uri.scheme(), ":")
        + &wrap_if_present("//", uri.authority(), "")
        + uri.path()
        + &wrap_if_present("?", uri.query(), "")
        + &wrap_if_present("#", uri.fragment(), "");
    assert_eq!(recomposed, uri.as_str());
}

fn assert_normalization_is_idempotent(uri: &Uri<'_>) {
    let text = uri.normalize();
    let normal = Uri::parse_reference(&text).expect("a normal form is valid");
    assert_eq!(normal.normalize(), text);
    assert_eq!(normal.scheme().is_some(), uri.scheme().is_some());
    assert_eq!(normal.authority().is_some(), uri.authority().is_some());
    assert_eq!(
        normal.query().map(percent::decode_bytes),
        uri.query().map(percent::decode_bytes)
    );
}

/// Section 5.2.2, component by component.
fn assert_resolution_follows_the_rfc(base: &Uri<'_>, reference: &Uri<'_>) {
    let resolved = base.resolve(reference);
    let Some(scheme) = reference.scheme().or(base.scheme()) else {
        return assert!(resolved.is_err());
    };
    let text = resolved.expect("there is a scheme");
    let target = Uri::parse(&text).expect("a target is valid");
    let has_own_authority = reference.scheme().or(reference.authority()).is_some();
    let authority = if has_own_authority { reference } else { base }.authority();
    let (mut path, mut query) = (base.path().to_owned(), reference.query());
    if !has_own_authority && reference.path().is_empty() {
        query = query.or(base.query());
    } else {
        if has_own_authority || reference.path().starts_with('/') {
            path.clear();
        } else if authority.is_some() && path.is_empty() {
            path.push('/');
        }
        path =
            remove_dot_segments(path.trim_end_matches(|c| c != '/').to_owned() + reference.path());
    }
    if authority.is_none() && path.starts_with("//") {
        path.insert_str(0, "/.");
    }
    assert_eq!(
        (target.scheme(), target.authority()),
        (Some(scheme), authority)
    );
    assert_eq!(
        (target.path(), target.query(), target.fragment()),
        (&*path, query, reference.fragment())
    );
}

/// Section 5.2.4, rule by rule.
fn remove_dot_segments(mut input: String) -> String {
    let mut output = String::new();
    while !input.is_empty() {
        let end = input[1..]
            .find('/')
            .map_or(input.len(), |offset| offset + 1);
        let segment: String = input.drain(..end).collect();
        match &*segment {
            "." | ".." => input = input.get(1..).unwrap_or("").to_owned(),
            "/." | "/.." => {
                if segment == "/.." {
                    output.truncate(output.rfind('/').unwrap_or(0));
                }
                if input.is_empty() {
                    input.push('/');
                }
            }
            _ => output += &segment,
        }
    }
    output
}

fn assert_url_is_valid_and_stable(url: &Url) {
    assert!(url.as_str().bytes().all(|byte| byte.is_ascii_graphic()));
    assert_components_recompose(&url.as_uri());
    // Equality covers the offsets as well as the text.
    match Uri::parse(url.as_str()) {
        Ok(uri) => assert_eq!(uri, url.as_uri()),
        Err(error) => assert!(matches!(
            error.component,
            Component::Path | Component::Query
        )),
    }
    assert_eq!(Url::parse(url.as_str()).as_ref(), Ok(url));
    assert_eq!(url.port().is_some(), url.as_uri().port().is_some());
    assert!(url.host().is_none() || url.path_and_query().starts_with('/'));
    let shown = url.to_string();
    let displayed = Url::parse(&shown).expect("the displayed text is valid");
    assert_eq!(displayed.password(), url.password().map(|_| "***".into()));
}

fn assert_encoding_round_trips(text: &str) {
    use EncodeSet::{Component, Fragment, Path, Query, Segment, Userinfo};
    for set in [Component, Userinfo, Segment, Path, Query, Fragment] {
        assert_eq!(percent::decode(&percent::encode(text, set)), text);
    }
    let form = query::encode([(text, text), ("", "")]);
    assert!(query::pairs(&form).eq([(text.into(), text.into()), ("".into(), "".into())]));
}
