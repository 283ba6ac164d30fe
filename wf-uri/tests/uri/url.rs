use wf_uri::{ErrorKind, Url};

#[test]
fn nonconforming_urls_are_corrected() {
    for (input, expected) in [
        (" \tHTTP://Example.COM/Path\r\n", "http://example.com/Path"),
        ("http://h", "http://h/"),
        ("http://h:?a:b@c", "http://h/?a:b@c"),
        (
            "http://h:/a b/é?q=[1] 2#a#b",
            "http://h/a%20b/%C3%A9?q=[1]%202#a%23b",
        ),
        ("http://h/%2f/100%/%zz", "http://h/%2f/100%/%zz"),
        (
            "http://{@h/é{^} |?é[%]#{",
            "http://%7B@h/%C3%A9{^}%20|?%C3%A9[%]#%7B",
        ),
        #[cfg(feature = "idna")]
        (
            "http://é@Bücher.test:81/é ",
            "http://%C3%A9@xn--bcher-kva.test:81/%C3%A9",
        ),
        (
            "http://h/a\r\nX: y?\n#\r.",
            "http://h/a%0D%0AX:%20y?%0A#%0D.",
        ),
        ("redis://Me@x:P@ß\n@H:", "redis://Me%40x:P%40%C3%9F%0A@h/"),
        ("mailto:A@b", "mailto:A@b"),
    ] {
        assert_eq!(Url::parse(input).unwrap().as_str(), expected);
    }
}

#[test]
fn accessors_return_decoded_components() {
    let url: Url = "MySQL://a%20b:p+w@:%2F@[::A]:65535/db?x=1#f"
        .parse()
        .unwrap();
    assert_eq!(
        (url.scheme(), url.host(), url.port()),
        ("mysql", Some("::a"), Some(65535))
    );
    assert_eq!(
        (url.host_port(), url.path_and_query()),
        ("[::a]:65535", "/db?x=1")
    );
    assert_eq!(
        (url.username().unwrap(), url.password().unwrap()),
        ("a b".into(), "p+w@:/".into())
    );
    assert_eq!(
        (url.path(), url.query(), url.fragment()),
        ("/db", Some("x=1"), Some("f"))
    );

    let url = Url::parse("redis://:pw@h:").unwrap();
    assert_eq!(
        (url.username(), url.port(), url.host_port()),
        (None, None, "h")
    );
    for text in ["file:///a", "unix:/a", "urn:a:b"] {
        let url = Url::parse(text).unwrap();
        assert_eq!((url.host(), url.host_port()), (None, ""));
    }
}

#[test]
fn a_missing_scheme_is_named() {
    for text in [
        "",
        "host:80/x",
        "localhost:80",
        "example.com/x",
        "10.0.0.1:80",
        "[::1]:80",
        "//h/x",
        "u:pw@h/db",
    ] {
        let error = Url::parse(text).unwrap_err();
        assert!(
            error.to_string().contains("the scheme is missing"),
            "{text}: {error}"
        );
    }
}

#[test]
fn error_offsets_refer_to_the_original_input() {
    use ErrorKind::*;
    for (text, expected) in [
        ("  http://é@h:65536", (PortOutOfRange, 14)),
        ("http://h:99999999999999999999999", (PortOutOfRange, 9)),
        #[cfg(not(feature = "idna"))]
        ("http://bücher.example", (NonAsciiHost, 8)),
        #[cfg(feature = "idna")]
        ("http://bücher.example:x", (InvalidPort, 23)),
        #[cfg(feature = "idna")]
        ("http://a.test／b", (InvalidDomainName, 7)),
        ("http://a\r\nb/", (InvalidCharacter, 8)),
        ("http://h:http/", (InvalidPort, 9)),
        ("http://:80", (MissingHost, 7)),
        ("http://[v1.a]", (InvalidIpLiteral, 7)),
        ("http://[fe80::1%25eth0]", (InvalidIpLiteral, 7)),
        ("redis://u:a/b@h", (UnescapedPassword, 10)),
        ("redis://:12#b@h", (UnescapedPassword, 8)),
    ] {
        let error = Url::parse(text).unwrap_err();
        assert_eq!((error.kind, error.offset), expected, "{text:?}");
    }
}

#[test]
fn passwords_are_never_shown() {
    let url = Url::parse("redis://u:sec@ret@h/0").unwrap();
    assert_eq!(
        format!("{url} {url:?}"),
        r#"redis://u:***@h/0 "redis://u:***@h/0""#
    );
    for text in [
        "x://u:secret@h",
        "x://secret@h",
        "x://u:secret@h:x",
        "x://u:secret/@h",
        "x://u:secret",
        "u:secret@h",
        "u:secret#@h",
    ] {
        let result = Url::parse(text);
        let shown = format!(
            "{result:#?} {:?}",
            result
                .as_ref()
                .map(Url::as_uri)
                .map_err(ToString::to_string)
        );
        assert!(!shown.contains("secret"), "{shown}");
    }
}

#[test]
fn join_resolves_every_form_of_reference() {
    let base = Url::parse("http://u:p@[::1]:81/a/b?q#f").unwrap();
    for (location, target) in [
        ("", "http://u:p@[::1]:81/a/b?q"),
        (" ?x=é ", "http://u:p@[::1]:81/a/b?x=%C3%A9"),
        ("../../c d\r\ne", "http://u:p@[::1]:81/c%20d%0D%0Ae"),
        ("12:30", "http://u:p@[::1]:81/a/12:30"),
        ("//Other:?x", "http://other/?x"),
        ("HTTPS://Other/a/../b", "https://other/b"),
    ] {
        assert_eq!(base.join(location).unwrap().as_str(), target);
    }
    let error = base.join("//h:70000").unwrap_err();
    assert_eq!((error.kind, error.offset), (ErrorKind::PortOutOfRange, 4));
}

#[test]
fn megabytes_of_dot_segments_resolve() {
    let location = "a/".repeat(200_000) + &"../".repeat(300_000) + "b";
    assert_eq!(
        Url::parse("http://h")
            .unwrap()
            .join(&location)
            .unwrap()
            .path(),
        "/b"
    );
}

#[test]
fn dot_segments_are_removed_only_from_the_path() {
    let mut url = Url::parse("http://h/a/../b/./%?c/../d#e").unwrap();
    url.remove_dot_segments();
    assert_eq!(url, Url::parse("http://h/b/%?c/../d#e").unwrap());
    assert_eq!(url.as_uri().normalize(), "http://h/b/%25?c/../d#e");
}
