//! Compares the reverse proxy with nginx on irregular targets, headers and origin responses.
//!
//! Both proxy the same origin. Each case asserts that they agree, or states how wf differs.

use std::io::{BufRead, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use wf_comm::Running;
use wf_proto_http::ReverseProxy;
use wf_testkit::{Process, allocate_address, find_program};

use crate::support::{MockConnection, OK, start_proxy_server};

/// Headers that each proxy generates itself.
const GENERATED_HEADERS: [&str; 7] = [
    "connection",
    "content-length",
    "date",
    "server",
    "transfer-encoding",
    "x-forwarded-for",
    "x-forwarded-proto",
];

/// A message without its framing, with its bytes escaped for comparison.
#[derive(Debug, PartialEq)]
struct Message {
    /// The request line, or the status code.
    start: String,
    headers: Vec<String>,
    body: String,
}

#[derive(Debug, PartialEq)]
enum Outcome {
    /// The proxy generated a response with this status.
    Rejected(String),
    Forwarded {
        request: Message,
        response: Message,
    },
}

/// The response that the origin sends next, and the request that it received last.
#[derive(Default)]
struct OriginState {
    response: Vec<u8>,
    request: Option<Message>,
}

struct Proxies {
    origin: Arc<Mutex<OriginState>>,
    wf: Running,
    nginx_address: SocketAddr,
    _nginx: Process,
    _directory: tempfile::TempDir,
}

impl Proxies {
    fn start() -> Option<Self> {
        let mut nginx = find_program("nginx")?;
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let origin_url = format!("http://{}", listener.local_addr().unwrap());
        let origin = Arc::<Mutex<OriginState>>::default();
        let state = origin.clone();
        thread::spawn(move || {
            for stream in listener.incoming() {
                let mut peer = MockConnection::from(stream.unwrap());
                let request = read_message(&mut peer, false);
                let mut state = state.lock().unwrap();
                state.request = Some(request);
                // Neither proxy may reuse the connection, which is about to close.
                let response = &state.response;
                let line_end = response.iter().position(|&byte| byte == b'\n').unwrap();
                let (status_line, rest) = response.split_at(line_end + 1);
                let response = [status_line, b"Connection: close\r\n", rest].concat();
                peer.write_all(&response).unwrap();
            }
        });

        let (directory, nginx_address) = (tempfile::tempdir().unwrap(), allocate_address());
        let config = format!(
            "daemon off; master_process off; pid nginx.pid; error_log stderr crit; events {{}}
             http {{
                 access_log off; client_body_temp_path tmp; proxy_temp_path tmp;
                 fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
                 server {{
                     listen {nginx_address};
                     location / {{
                         proxy_pass {origin_url}; proxy_http_version 1.1;
                         proxy_set_header Host $http_host;
                     }}
                 }}
             }}"
        );
        fs::write(directory.path().join("nginx.conf"), config).unwrap();
        nginx.arg("-p").arg(directory.path());
        nginx.args(["-e", "stderr", "-c", "nginx.conf"]);
        Some(Self {
            origin,
            wf: start_proxy_server(ReverseProxy::new(origin_url).unwrap()),
            nginx_address,
            _nginx: Process::spawn_server(&mut nginx, nginx_address),
            _directory: directory,
        })
    }

    /// Returns the outcomes of one exchange through wf and through nginx.
    fn exchange(&self, request: &[u8], response: &[u8]) -> [Outcome; 2] {
        self.origin.lock().unwrap().response = response.into();
        [self.wf.address().ip().unwrap(), self.nginx_address].map(|address| {
            let mut client = MockConnection::from(TcpStream::connect(address).unwrap());
            client.send(request);
            let response = read_message(&mut client, true);
            match self.origin.lock().unwrap().request.take() {
                Some(request) if response.start != "502" => {
                    Outcome::Forwarded { request, response }
                }
                _ => Outcome::Rejected(response.start),
            }
        })
    }

    /// Asserts that the proxies agree on each pair of a request and an origin response.
    #[track_caller]
    fn assert_parity(&self, cases: impl IntoIterator<Item = (Vec<u8>, Vec<u8>)>) {
        let mut differences = String::new();
        for (request, response) in cases {
            let [wf, nginx] = self.exchange(&request, &response);
            if wf != nginx {
                let (request, response) = (request.escape_ascii(), response.escape_ascii());
                differences += &format!("{request} {response}\n  wf {wf:?}\n  nginx {nginx:?}\n");
            }
        }
        assert!(differences.is_empty(), "{differences}");
    }
}

/// Reads one strictly framed message.
fn read_message(reader: &mut MockConnection, is_response: bool) -> Message {
    fn read_line(reader: &mut impl BufRead) -> String {
        let mut line = Vec::new();
        reader.read_until(b'\n', &mut line).unwrap();
        let line = line.strip_suffix(b"\r\n").expect("a line ends in CRLF");
        line.escape_ascii().to_string().replace("\\t", "\t")
    }

    let mut start = read_line(reader);
    if is_response {
        start = start[9..12].into();
    }
    let (mut headers, mut body) = (Vec::new(), Vec::new());
    let (mut length, mut is_chunked) = (0, false);
    while let Some((name, value)) = read_line(reader).split_once(':') {
        let (name, value) = (name.to_ascii_lowercase(), value.trim());
        if name == "content-length" && start != "304" {
            length = value.parse().unwrap();
        }
        is_chunked |= name == "transfer-encoding";
        if !GENERATED_HEADERS.contains(&name.as_str()) {
            headers.push(format!("{name}: {value}"));
        }
    }
    // The sort is stable, so lines with the same name keep their order.
    headers.sort_by_key(|line| line.split(':').next().map(str::to_owned));
    reader.take(length).read_to_end(&mut body).unwrap();
    while is_chunked {
        let size = u64::from_str_radix(&read_line(reader), 16).unwrap();
        reader.take(size).read_to_end(&mut body).unwrap();
        assert_eq!(read_line(reader), "");
        is_chunked = size > 0;
    }
    let body = body.escape_ascii().to_string();
    Message {
        start,
        headers,
        body,
    }
}

fn build_get(target: &[u8]) -> Vec<u8> {
    [b"GET ", target, b" HTTP/1.1\r\nHost: a\r\n\r\n"].concat()
}

/// `rest` is the header lines after Host, the empty line and the body.
fn build_post(rest: &[u8]) -> Vec<u8> {
    [b"POST / HTTP/1.1\r\nHost: a\r\n", rest].concat()
}

#[test]
fn irregular_targets_are_handled_as_by_nginx() {
    let Some(proxies) = Proxies::start() else {
        return;
    };
    #[rustfmt::skip]
    let targets: &[&[u8]] = &[
        b"/a//b/", b"/./a/.", b"/a..b/.../..c", b"/%7e%7E%41", b"/a%2Fb%2f", b"/a\\b%5C",
        b"/a;v=1/b;", b"/%252e%252e/a", b"/a%20b+c%3F%23", b"/a%0d%0aX:%20y", b"/{a}|[b]^`\"<>",
        b"/caf\xC3\xA9", b"/caf\xE9", b"/%FF%c0%ae", b"/?", b"/??a=b?", b"/?q=\xD6\xD0",
        b"/?a[]=1&b={}^%", b"/?a=/../%00", b"/http://b//c", b"http://a", b"http://a?b",
        b"HTTP://a/b{}?c=\xD6%", b"/../a", b"/%2e%2e/a", b"/..%2fa", b"/a%00", b"/a\x01", b"/a\x7f",
        b"/a b", b"a", b"*",
    ];
    proxies.assert_parity(targets.iter().map(|target| (build_get(target), OK.into())));
}

#[test]
fn irregular_request_headers_are_handled_as_by_nginx() {
    let Some(proxies) = Proxies::start() else {
        return;
    };
    let cases: &[&[u8]] = &[
        b"A:b\r\nB:   c  \r\nC:\td\t\r\nEmpty:\r\n\r\n",
        b"Cookie: a=1\r\nAccept: */*\r\ncookie: b=2\r\n\r\n",
        b"Name: caf\xE9 \xD6\xD0\r\n\r\n",
        b"Connection: keep-alive\r\nKeep-Alive: 5\r\nTE: gzip\r\nUpgrade: h2c\r\n\r\n",
        b"X_Forwarded_For: 1.1.1.1\r\nContent_Length: 9\r\n\r\n",
        b"content-length: 003\r\n\r\nabc",
        b"Transfer-Encoding: Chunked\r\n\r\n01;a=b\r\na\r\nA\r\n0123456789\r\n0\r\n\r\n",
        b"Host: b\r\n\r\n",
        b"A : b\r\n\r\n",
        b"A: b\0\r\n\r\n",
        b"A: b\r\n c\r\n\r\n",
        b"Content-Length: +1\r\n\r\na",
        b"Content-Length: 1\r\nContent-Length: 2\r\n\r\nab",
        b"Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
    ];
    proxies.assert_parity(cases.iter().map(|rest| (build_post(rest), OK.into())));
}

#[test]
fn irregular_origin_responses_are_handled_as_by_nginx() {
    let Some(proxies) = Proxies::start() else {
        return;
    };
    let responses: &[&[u8]] = &[
        b"HTTP/1.0 200 OK\r\n\r\nuntil the connection closes",
        b"HTTP/1.1 200\r\nContent-Length: 2\r\n\r\nok",
        b"HTTP/1.1 299 Tr\xE8s bien\r\nContent-Length: 02\r\n\r\nok",
        b"HTTP/1.1 200 OK\r\nA:b\r\nB:  c \r\nEmpty:\r\nC_D: caf\xE9\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nSet-Cookie: a\r\nVary: b\r\nset-cookie: c\r\nKeep-Alive: 5\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: Chunked\r\n\r\n002;a=b\r\nok\r\n0\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: 3\r\n\r\nraw",
        b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok, and surplus bytes",
        b"HTTP/1.1 204 No Content\r\nContent-Length: 0\r\n\r\n",
        b"HTTP/1.1 304 Not Modified\r\nETag: unquoted\r\nContent-Length: 9\r\n\r\n",
        b"HTTP/1.1 302 Found\r\nLocation: http://b/a b/../\xD6?c[]\r\n\r\n",
        b"HTTP/1.1 401 No\r\nWWW-Authenticate: Basic\r\nWWW-Authenticate: Bearer\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nA: b\0\r\n\r\n",
        b"HTTP/1.1 200 OK\nA: b\nContent-Length: 2\n\nok",
    ];
    let cases = responses
        .iter()
        .map(|&bytes| (build_get(b"/"), bytes.into()));
    proxies.assert_parity(cases);
}

#[test]
fn wf_rejects_traversal_and_loose_framing_that_nginx_forwards() {
    let Some(proxies) = Proxies::start() else {
        return;
    };
    for request in [
        build_get(b"/a/../b"),
        build_get(b"/..;/b"),
        build_get(b"/a#b"),
        build_post(b"A: b\n\n"),
    ] {
        let [wf, nginx] = proxies.exchange(&request, OK.as_bytes());
        assert_eq!(wf, Outcome::Rejected("400".into()));
        assert_ne!(nginx, wf, "{}", request.escape_ascii());
    }
    // Older versions of nginx guess the framing of these.
    for headers in [
        "Content-Length: 2\r\nContent-Length: 3",
        "Content-Length: two",
    ] {
        let response = format!("HTTP/1.1 200 OK\r\n{headers}\r\n\r\nok!");
        let [wf, _] = proxies.exchange(&build_get(b"/"), response.as_bytes());
        assert_eq!(wf, Outcome::Rejected("502".into()));
    }
}
