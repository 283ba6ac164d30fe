//! Responses, redirects and URLs as real servers, devices and users produce them.

use super::{Case, ERROR};
use crate::compression::compress;
use crate::support::{CHUNKED, OK};

const SUCCESS: &str = "200 ok";
const MATCHES_BROWSERS: &str = "wf matches browsers";
const VARIES_BY_RELEASE: &str = "curl's releases differ from each other";

impl Case {
    fn from_response(name: &'static str, response: impl AsRef<[u8]>) -> Self {
        Self {
            name,
            url: "http://a.test/",
            upload: None,
            responses: vec![response.as_ref().into()],
            expected_result: SUCCESS,
            expected_request: "GET a.test /",
            curl_difference: None,
        }
    }

    /// A response with `status_line`, and the body `ok`.
    fn from_status_line(status_line: &'static str) -> Self {
        Self::from_response(status_line, OK.replace("HTTP/1.1 200 OK", status_line))
    }

    /// A 200 with `lines` as its only headers.
    fn from_headers(lines: &'static str, body: impl AsRef<[u8]>) -> Self {
        let head = format!("HTTP/1.1 200 OK\r\n{lines}\r\n\r\n");
        Self::from_response(lines, [head.as_bytes(), body.as_ref()].concat())
    }

    fn from_chunks(chunks: &'static str) -> Self {
        Self::from_response(chunks, format!("{CHUNKED}{chunks}"))
    }

    fn from_url(url: &'static str, expected_request: &'static str) -> Self {
        Self {
            url,
            expected_request,
            ..Self::from_response(url, OK)
        }
    }

    fn from_redirect(status: u16, location: &'static str, expected_request: &'static str) -> Self {
        let redirect = format!(
            "HTTP/1.1 {status} Moved\r\nLocation: {location}\r\n\
             Connection: close\r\nContent-Length: 5\r\n\r\nmoved"
        );
        Self {
            name: location,
            responses: vec![redirect.into(), OK.into()],
            ..Self::from_url("http://a.test/dir/page?q", expected_request)
        }
    }

    fn with_result(mut self, expected_result: &'static str) -> Self {
        self.expected_result = expected_result;
        self
    }

    fn with_url(mut self, url: &'static str) -> Self {
        self.url = url;
        self
    }

    fn with_upload(mut self, method: &'static str) -> Self {
        self.upload = Some((method, "a=1"));
        self
    }

    fn with_curl_difference(mut self, reason: &'static str) -> Self {
        self.curl_difference = Some(reason);
        self
    }
}

pub(super) fn list_cases() -> Vec<Case> {
    let groups = [
        list_head_cases(),
        list_framing_cases(),
        list_coding_cases(),
        list_url_cases(),
        list_redirect_cases(),
    ];
    groups.into_iter().flatten().collect()
}

fn list_head_cases() -> Vec<Case> {
    let (response, status_line) = (Case::from_response, Case::from_status_line);
    let header = |lines| Case::from_headers(lines, "ok");
    vec![
        response("LF only", "HTTP/1.1 200 OK\nContent-Length: 2\n\nok"),
        response("LF only, no headers", "HTTP/1.0 200 OK\n\nok"),
        response("LF, then CRLF", "HTTP/1.1 200 OK\nA: b\r\nC: d\n\r\nok"),
        response("LF blank line", "HTTP/1.1 200 OK\r\nA: b\r\n\nok"),
        response("CR CR LF", "HTTP/1.1 200 OK\r\r\nA: b\r\r\n\r\nok")
            .with_curl_difference(VARIES_BY_RELEASE),
        response("LF 100", "HTTP/1.1 100 Continue\n\nHTTP/1.1 200 OK\n\nok"),
        response(
            "103",
            "HTTP/1.1 103 Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 200 OK\r\n\r\nok",
        ),
        response("empty", "").with_result(ERROR),
        response("HTTP/0.9", "<html>ok</html>\n").with_result(ERROR),
        response("another protocol", "SSH-2.0-OpenSSH_9\r\n").with_result(ERROR),
        response("truncated head", "HTTP/1.1 200 OK\r\nContent-Le")
            .with_result(ERROR)
            .with_curl_difference("curl reports success for a truncated head"),
        status_line("HTTP/1.1 200"),
        status_line("HTTP/1.1 200 "),
        status_line("HTTP/1.0 200 Très bien"),
        status_line("HTTP/1.1 200 O\x01K"),
        status_line("HTTP/1.1 200\tOK"),
        status_line("HTTP/1.1 200OK").with_curl_difference(VARIES_BY_RELEASE),
        status_line("HTTP/1.1  200  OK").with_curl_difference(VARIES_BY_RELEASE),
        status_line("http/1.1 200 OK").with_curl_difference(MATCHES_BROWSERS),
        status_line("\r\nHTTP/1.1 200 OK").with_curl_difference(MATCHES_BROWSERS),
        status_line("\nHTTP/1.1 200 OK").with_curl_difference(MATCHES_BROWSERS),
        status_line("HTTP/1.1 403.4 Forbidden")
            .with_result("403 ok")
            .with_curl_difference(VARIES_BY_RELEASE),
        status_line("HTTP/1.1 999 Request denied").with_result("999 ok"),
        status_line("HTTP/1.1 OK").with_result(ERROR),
        status_line("HTTP/1.1 20 OK").with_result(ERROR),
        header("X-Unit : 7"),
        header("X-Unit\t: 7"),
        header("X-Unit:7"),
        header("X-Unit:"),
        header("X Unit: 7"),
        header("X-Größe: 7"),
        header("X-Unit[0]: 7"),
        header(": 7"),
        header("X-Unit: a\x01b\x7f"),
        header("X-Unit: a\r\n\tb"),
        header("X-Unit: a\n b"),
        header("X-Unit: a\rb").with_curl_difference(VARIES_BY_RELEASE),
        header("X-Unit: a\0b").with_result(ERROR),
        header(" X-Unit: 7").with_curl_difference(MATCHES_BROWSERS),
        header("no colon").with_curl_difference(MATCHES_BROWSERS),
    ]
}

fn list_framing_cases() -> Vec<Case> {
    const CHUNKS: &str = "2\r\nok\r\n0\r\n\r\n";
    let (headers, chunks) = (Case::from_headers, Case::from_chunks);
    vec![
        headers("content-length:   002  ", "ok"),
        headers("Content-Length : 2", "ok"),
        headers("Content-Length: 2", "ok\r\n"),
        headers("Content-Length: 2, 2", "ok"),
        headers("Content-Length: 2\r\nContent-Length: 2", "ok"),
        headers("Content-Length: 3", "ok").with_result(ERROR),
        headers("Content-Length: -2", "ok").with_result(ERROR),
        headers("Content-Length: 1\r\nContent-Length: 2", "ok")
            .with_result(ERROR)
            .with_curl_difference(MATCHES_BROWSERS),
        headers("Transfer-Encoding: Chunked", CHUNKS),
        headers("Transfer-Encoding: chunked,", CHUNKS),
        headers("Transfer-Encoding: chunked, chunked", CHUNKS),
        headers(
            "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked",
            CHUNKS,
        ),
        headers("Transfer-Encoding: chunked\r\nContent-Length: 1", CHUNKS),
        headers("Content-Length: 99\r\nTransfer-Encoding: chunked", CHUNKS),
        headers("Transfer-Encoding: identity, chunked", CHUNKS),
        headers("Transfer-Encoding: identity", "ok"),
        headers("Transfer-Encoding: gzip, chunked", CHUNKS)
            .with_result(ERROR)
            .with_curl_difference("recent releases reject it, and older ones decode it"),
        headers("Transfer-Encoding: identity\r\nContent-Length: 2", "ok"),
        headers("Transfer-Encoding : chunked", CHUNKS).with_curl_difference(MATCHES_BROWSERS),
        Case::from_response("chunked 1.0", CHUNKED.replace("1.1", "1.0") + CHUNKS),
        Case::from_status_line("HTTP/1.1 204 No Content").with_result("204 "),
        chunks("0002\r\nok\r\n000\r\n\r\n"),
        chunks("2  \r\nok\r\n0 \r\n\r\n"),
        chunks("2\nok\n0\n\n"),
        chunks("1\r\no\n1\nk\r\n0\r\n\n"),
        chunks("2;\r\nok\r\n0;a=b c\r\n\r\n"),
        chunks("2;signature=a/b==\r\nok\r\n0\r\n\r\n"),
        chunks("2\r\nok\r\n0\r\nX-Sum : 1\nX-Other: 2\r\n\r\n"),
        chunks("2\r\nok\r\n0\r\n\r\nextra"),
        chunks("2\r\nok\r\n").with_result(ERROR),
        chunks("3\r\nok").with_result(ERROR),
        chunks("1\r\nok\r\n0\r\n\r\n")
            .with_result(ERROR)
            .with_curl_difference("curl drops the bytes that exceed the chunk size"),
        chunks("not chunked").with_result(ERROR),
    ]
}

fn list_coding_cases() -> Vec<Case> {
    let headers = Case::from_headers;
    let (gzip, zlib) = (compress("gzip", b"ok"), compress("deflate", b"ok"));
    let (gzip_twice, zlib_then_gzip) = (compress("gzip", &gzip), compress("gzip", &zlib));
    let (padded, raw_deflate) = ([&gzip[..], b"\r\n"].concat(), &zlib[2..zlib.len() - 4]);
    vec![
        headers("Content-Encoding: gzip", &gzip[..]),
        headers("Content-Encoding: X-GZIP", &gzip),
        headers("Content-Encoding: gzip, identity", &gzip),
        headers("Content-Encoding: gzip, gzip", &gzip_twice),
        headers(
            "Content-Encoding: gzip\r\nContent-Encoding: gzip",
            &gzip_twice,
        ),
        headers("Content-Encoding: deflate,gzip", &zlib_then_gzip),
        headers("Content-Encoding: deflate", &zlib),
        headers("Content-Encoding: Deflate", raw_deflate),
        headers("Content-Encoding:  gzip", &padded).with_curl_difference(MATCHES_BROWSERS),
        headers("Content-Encoding: identity", b"ok"),
        headers("Content-Encoding: none", b"ok"),
        headers("Content-Encoding: aws-chunked", b"ok").with_curl_difference(MATCHES_BROWSERS),
        headers("Content-Encoding:", b"ok"),
        headers("Content-Encoding: UTF-8", b"ok").with_curl_difference(MATCHES_BROWSERS),
        headers("Content-Encoding: binary", b"ok").with_curl_difference(MATCHES_BROWSERS),
        headers("Content-Encoding: compress", b"ok").with_result(ERROR),
        headers("Content-Encoding: Gzip", b"not gzip at all").with_result(ERROR),
        headers("Content-Encoding: GZIP", &gzip[..12])
            .with_result(ERROR)
            .with_curl_difference("curl reports success for a truncated gzip stream"),
    ]
}

fn list_url_cases() -> Vec<Case> {
    let url = Case::from_url;
    vec![
        url("http://a.test", "GET a.test /"),
        url("http://a.test?q", "GET a.test /?q"),
        url("HTTP://a.test/Path#fragment", "GET a.test /Path"),
        url("http://a.test:80/", "GET a.test /"),
        url("http://a.test:080/", "GET a.test /"),
        url("http://a.test:/", "GET a.test /"),
        url("http://a.test:443/", "GET a.test:443 /"),
        url("http://a.test:8080/", "GET a.test:8080 /"),
        url("http://a.test/a/../b/./c", "GET a.test /b/c"),
        url("http://a.test/../../a/..?b/../c", "GET a.test /?b/../c"),
        url("http://a.test//a//..b/.c/", "GET a.test //a//..b/.c/"),
        url("http://a.test/%7e%2F%41?%2f", "GET a.test /%7e%2F%41?%2f"),
        url(
            "http://a.test/[a]|^?a[]={}`\\",
            "GET a.test /[a]|^?a[]={}`\\",
        ),
        url("http://a.test/100%?%zz%", "GET a.test /100%?%zz%"),
        url("http://a.test/a?", "GET a.test /a?"),
        url("http://u:p%40@a.test/", "GET a.test / Basic dTpwQA=="),
        url("http://u@a.test/", "GET a.test / Basic dTo="),
        url("http://a.test/a b?c d", "GET a.test /a%20b?c%20d")
            .with_curl_difference(MATCHES_BROWSERS),
        url("http://a.test/é?é", "GET a.test /%C3%A9?%C3%A9")
            .with_curl_difference(MATCHES_BROWSERS),
        url("http://a.test:65536/", "").with_result(ERROR),
        #[cfg(feature = "idna")]
        url("http://Bücher.test:81/", "GET xn--bcher-kva.test:81 /"),
    ]
}

fn list_redirect_cases() -> Vec<Case> {
    const NOT_FOLLOWED: &str = "GET a.test /dir/page?q";
    const WITH_CREDENTIALS: &str = "http://u:p@a.test/";
    let redirect = Case::from_redirect;
    vec![
        redirect(302, "next", "GET a.test /dir/next"),
        redirect(302, "../../up/./x", "GET a.test /up/x"),
        redirect(302, "?other", "GET a.test /dir/page?other"),
        redirect(302, "  /padded  ", "GET a.test /padded"),
        redirect(302, "/x#fragment", "GET a.test /x"),
        redirect(302, "//b.test", "GET b.test /"),
        redirect(302, "HTTP://b.test:80/a/../b", "GET b.test /b"),
        redirect(
            302,
            "/x?a[]=1&b={}&c=^|&d=%",
            "GET a.test /x?a[]=1&b={}&c=^|&d=%",
        ),
        redirect(302, "http://b.test/{a}^%/%2f", "GET b.test /{a}^%/%2f"),
        redirect(
            302,
            "/x?url=http://c.test/../",
            "GET a.test /x?url=http://c.test/../",
        ),
        redirect(302, "/a b", "GET a.test /a%20b"),
        redirect(302, "/é", "GET a.test /%C3%A9").with_curl_difference(VARIES_BY_RELEASE),
        redirect(302, "", NOT_FOLLOWED).with_result("302 moved"),
        redirect(302, "http://[", NOT_FOLLOWED).with_result(ERROR),
        redirect(302, "mailto:a@b.test", NOT_FOLLOWED).with_result(ERROR),
        redirect(201, "/created", NOT_FOLLOWED).with_result("201 moved"),
        redirect(300, "/choice", NOT_FOLLOWED)
            .with_result("300 moved")
            .with_curl_difference(MATCHES_BROWSERS),
        redirect(301, "/301", "GET a.test /301").with_upload("POST"),
        redirect(302, "/302", "GET a.test /302").with_upload("POST"),
        redirect(303, "/303", "GET a.test /303").with_upload("POST"),
        redirect(307, "/307", "POST a.test /307 a=1").with_upload("POST"),
        redirect(308, "//b.test/308", "PUT b.test /308 a=1").with_upload("PUT"),
        redirect(302, "/same", "GET a.test /same Basic dTpw").with_url(WITH_CREDENTIALS),
        redirect(302, "//b.test/other", "GET b.test /other").with_url(WITH_CREDENTIALS),
        redirect(302, "//a.test:81/", "GET a.test:81 /").with_url(WITH_CREDENTIALS),
        redirect(302, "//u:p@b.test/", "GET b.test / Basic dTpw")
            .with_curl_difference(MATCHES_BROWSERS),
        #[cfg(feature = "idna")]
        redirect(302, "http://bücher.test/", "GET xn--bcher-kva.test /"),
    ]
}
