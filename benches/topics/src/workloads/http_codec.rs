//! HTTP codec inputs and operations, shared by the peer comparison and the criterion benchmarks.

use wf_proto_http::codec::*;
use wf_proto_http::{Method, ResponseHead, Status};

/// The request that wrk sends.
pub const WRK_REQUEST: &str = "GET / HTTP/1.1\r\nHost: 127.0.0.1:8888\r\n\r\n";

const BROWSER_REQUEST: &str = "GET /articles/2024/how-to-choose-a-kettle?ref=front-page HTTP/1.1\r\n\
Host: www.example.com\r\n\
Connection: keep-alive\r\n\
sec-ch-ua: \"Chromium\";v=\"128\", \"Not;A=Brand\";v=\"24\", \"Google Chrome\";v=\"128\"\r\n\
sec-ch-ua-mobile: ?0\r\n\
sec-ch-ua-platform: \"Linux\"\r\n\
Upgrade-Insecure-Requests: 1\r\n\
User-Agent: Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/128.0.0.0 Safari/537.36\r\n\
Accept: text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,*/*;q=0.8\r\n\
Sec-Fetch-Site: same-origin\r\n\
Sec-Fetch-Mode: navigate\r\n\
Sec-Fetch-Dest: document\r\n\
Referer: https://www.example.com/\r\n\
Accept-Encoding: gzip, deflate, br, zstd\r\n\
Accept-Language: en-GB,en;q=0.9\r\n\
Cookie: session=6f1c2a9be0d34c57a8b1f0e2d3c4b5a6; theme=dark; consent=yes\r\n";

const NGINX_RESPONSE: &str = "HTTP/1.1 200 OK\r\n\
Server: nginx/1.26.0\r\n\
Date: Sun, 06 Nov 1994 08:49:37 GMT\r\n\
Content-Type: text/html; charset=utf-8\r\n\
Content-Length: 18324\r\n\
Connection: keep-alive\r\n\
Vary: Accept-Encoding\r\n\
Cache-Control: private, max-age=0, must-revalidate\r\n\
ETag: \"5f3c-61a8b2c4d9e70\"\r\n\
Strict-Transport-Security: max-age=31536000; includeSubDomains\r\n\
X-Content-Type-Options: nosniff\r\n\
Set-Cookie: session=6f1c2a9be0d34c57a8b1f0e2d3c4b5a6; Path=/; Secure; HttpOnly\r\n\r\n";

/// Returns labelled request and response heads. Response heads start with `HTTP/`.
pub fn create_heads() -> Vec<(&'static str, String)> {
    let many_headers: String = (0..100)
        .map(|n| format!("X-Trace-Attribute-{n}: {}\r\n", "v".repeat(10 + n * 7 % 60)))
        .collect();
    let long_headers = format!(
        "Authorization: Bearer {}\r\nCookie: {}\r\n",
        "t".repeat(1500),
        "name=value; ".repeat(500)
    );
    vec![
        ("wrk", WRK_REQUEST.into()),
        ("browser", format!("{BROWSER_REQUEST}\r\n")),
        (
            "many headers",
            format!("{BROWSER_REQUEST}{many_headers}\r\n"),
        ),
        (
            "long values",
            format!("{BROWSER_REQUEST}{long_headers}\r\n"),
        ),
        ("response", NGINX_RESPONSE.into()),
    ]
}

/// Performs a server's codec work for one request: decodes the head, converts it to an owned value,
/// and encodes the response head.
#[inline]
pub fn process_request(
    decoder: &mut RequestDecoder,
    wire: &[u8],
    date: DefaultValue<'_>,
    out: &mut Vec<u8>,
) {
    const CONTENT_TYPE: DefaultValue<'_> = DefaultValue::from_static("text/plain; charset=utf-8");
    let Ok(Step::Done { value, .. }) = decoder.decode(wire) else {
        panic!("the request is incomplete or invalid");
    };
    drop(std::hint::black_box(value.into_owned()));
    let options = ResponseOptions {
        date: Some(date),
        content_type: Some(CONTENT_TYPE),
        ..ResponseOptions::new(&Method::GET, Framing::Length(64))
    };
    let head = ResponseHead::new(Status::OK);
    encode_response(
        out,
        std::hint::black_box(&head),
        std::hint::black_box(&options),
    );
}

/// A `Date` header value for [`process_request`].
pub const DATE: DefaultValue<'_> = DefaultValue::from_static("Sun, 06 Nov 1994 08:49:37 GMT");
