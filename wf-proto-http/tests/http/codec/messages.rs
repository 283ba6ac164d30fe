use wf_proto_http::HttpError::*;
use wf_proto_http::{Headers, Limits, Method, RequestHead, Status};

use super::feed;

/// Headers from `name: value` lines joined by `|`.
pub(super) fn build_headers(lines: &str) -> Headers {
    let mut headers = Headers::new();
    for (name, value) in lines
        .split_terminator('|')
        .map(|line| line.split_once(": ").unwrap())
    {
        headers.append(name, value).unwrap();
    }
    headers
}

#[test]
fn headers_keep_order_and_duplicates_and_ignore_case() {
    let mut headers = build_headers("A: 1|b: x, Y|a:  2 ");
    assert_eq!(
        (headers.len(), headers.get("a"), headers.get("c")),
        (3, Some("1"), None)
    );
    assert!(headers.get_all("A").eq([b"1", b"2"]));
    assert!(headers.has_token("B", "y") && !headers.has_token("b", "x, y"));
    let copy = headers.clone();
    headers.insert("a", "3").unwrap();
    assert_eq!(headers, build_headers("b: x, Y|a: 3"));
    assert!(headers.remove("B") && !headers.remove("B") && !headers.contains("b"));
    assert_eq!(copy, build_headers("a: 1|b: x, Y|a: 2"));
}

#[test]
fn user_text_never_becomes_a_line() {
    let mut headers = build_headers("a: 1");
    for invalid in ["x\r\nb: 2", "x\n", "\r", "\tx\0"] {
        assert_eq!(headers.insert("a", invalid), Err(InvalidHeaderValue));
        assert_eq!(headers.append(invalid, "1"), Err(InvalidHeaderName));
        assert_eq!(invalid.parse::<Method>(), Err(InvalidMethod));
        assert_eq!(
            RequestHead::new(Method::GET, &format!("/{invalid}")),
            Err(InvalidTarget)
        );
    }
    for invalid in ["", "a b", "a:"] {
        assert_eq!(headers.append(invalid, "1"), Err(InvalidHeaderName));
        assert_eq!(RequestHead::new(Method::GET, invalid), Err(InvalidTarget));
    }
    assert_eq!(headers, build_headers("a: 1"));
}

#[test]
fn hop_by_hop_headers_and_those_listed_in_connection_are_removed() {
    let mut headers = build_headers(
        "X-b: 1|Connection: close, x-B|Keep-Alive: 1|A: 1|TE: 1|Transfer-Encoding: 1|Upgrade: 1|\
         Proxy-Connection: 1|Proxy-Authorization: 1|Proxy-Authenticate: 1|connection: C|c: 1|Z: 1",
    );
    headers.remove_hop_by_hop();
    assert_eq!(headers, build_headers("A: 1|Z: 1"));
}

#[test]
fn debug_hides_credentials() {
    let headers = build_headers(
        "AUTHORIZATION: pw|Proxy-Authorization: pw|cookie: pw|Set-Cookie: pw|A: shown",
    );
    let text = format!("{headers:?}");
    assert!(text.contains("shown") && !text.contains("pw"), "{text}");
}

#[test]
fn a_received_target_outlives_its_headers() {
    let wire = b"GET /kept HTTP/1.1\r\nHost: a\r\n\r\n";
    let mut head = feed::decode_request(wire, Limits::default())
        .unwrap()
        .unwrap()
        .head;
    let copy = head.clone();
    let mut other = RequestHead::new(Method::GET, "/other").unwrap();
    std::mem::swap(head.headers_mut(), other.headers_mut());
    assert_eq!(
        [head.target(), other.target(), copy.target()],
        ["/kept", "/other", "/kept"]
    );
    assert_eq!(
        (head.headers().len(), other.headers().get("host")),
        (0, Some("a"))
    );
}

#[test]
fn heads_are_small() {
    assert_eq!(size_of::<Headers>(), size_of::<usize>());
    assert!(size_of::<RequestHead>() <= 40);
}

#[test]
fn methods_are_case_sensitive_and_statuses_have_three_digits() {
    assert_eq!("PUT".parse(), Ok(Method::PUT));
    let lower: Method = "put".parse().unwrap();
    assert!(Method::PUT.is_idempotent() && !lower.is_idempotent() && !Method::POST.is_idempotent());
    assert_eq!(
        (Status::new(99), Status::new(1000)),
        (Err(InvalidStatus), Err(InvalidStatus))
    );
    assert_eq!(Status::new(404).unwrap().to_string(), "404 Not Found");
}
