//! Differential test against curl. Each case states the expected result. The client must
//! produce it, and so must curl, unless the case gives the reason why curl differs.

mod cases;

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::Command;
use std::sync::Arc;

use wf_comm::ClientSettings;
use wf_comm::names::{NameService, Pending};
use wf_proto_http::Client;

use crate::support::*;

/// The result of a request that fails, whatever the message.
const ERROR: &str = "error";

struct Case {
    name: &'static str,
    url: &'static str,
    /// The method and body, if the request is not a GET.
    upload: Option<(&'static str, &'static str)>,
    /// One response per connection. The server closes the connection after each.
    responses: Vec<Vec<u8>>,
    /// `STATUS BODY`, or [`ERROR`].
    expected_result: &'static str,
    /// The last request, as `METHOD HOST TARGET [AUTHORIZATION] [BODY]`.
    expected_request: &'static str,
    /// Why curl, or one of its releases, gives another result.
    curl_difference: Option<&'static str>,
}

/// Resolves every host and port to one address.
#[derive(Debug)]
struct FixedAddress(SocketAddr);

impl NameService for FixedAddress {
    fn resolve(&self, _: &str, _: u16) -> Pending<Vec<SocketAddr>> {
        Box::pin(std::future::ready(Ok(vec![self.0])))
    }
}

/// Serves `responses` in order, until a connection sends no request. Returns the last request.
fn serve_responses(server: &MockServer, responses: &[Vec<u8>]) -> String {
    let mut last_request = String::new();
    for response in responses {
        let mut peer = server.accept();
        if peer.stream().peek(&mut [0]).unwrap() == 0 {
            break;
        }
        let head = peer.read_head();
        let get_header = |name| head.lines().find_map(|line| line.strip_prefix(name));
        let length = get_header("Content-Length: ").map_or(0, |text| text.parse().unwrap());
        let mut body = vec![0; length];
        peer.read_exact(&mut body).unwrap();
        let mut request_line = head.split(' ');
        let parts = [
            request_line.next(),
            get_header("Host: "),
            request_line.next(),
            get_header("Authorization: "),
            str::from_utf8(&body).ok().filter(|body| !body.is_empty()),
        ];
        last_request = parts.into_iter().flatten().collect::<Vec<_>>().join(" ");
        peer.write_all(response).unwrap();
    }
    last_request
}

/// Runs each case through `fetch`, and fails with a list of all unexpected results.
fn assert_cases(cases: Vec<Case>, fetch: impl Fn(&Case, SocketAddr) -> Option<String>) {
    let mut mismatches = Vec::new();
    for case in cases {
        let server = MockServer::bind();
        let address = server.address();
        let (result, request) = std::thread::scope(|scope| {
            let server_thread = scope.spawn(|| serve_responses(&server, &case.responses));
            let result = fetch(&case, address).unwrap_or(ERROR.into());
            // Stops the server if it has unused responses.
            drop(TcpStream::connect(address).unwrap());
            (result, server_thread.join().unwrap())
        });
        if result != case.expected_result || request != case.expected_request {
            mismatches.push(format!("{:?}: {result:?} after {request:?}", case.name));
        }
    }
    assert!(mismatches.is_empty(), "{}", mismatches.join("\n"));
}

fn fetch_with_client(case: &Case, address: SocketAddr) -> Option<String> {
    let client = Client::with_settings(ClientSettings {
        names: Some(Arc::new(FixedAddress(address))),
        retries: 0,
        ..ClientSettings::default()
    });
    let (method, body) = case.upload.unwrap_or(("GET", ""));
    let response = wait(client.request(method.parse().unwrap(), case.url).body(body)).ok()?;
    let status = response.status.as_u16();
    let body = wait(response.bytes()).ok()?;
    Some(format!("{status} {}", body.escape_ascii()))
}

fn fetch_with_curl(mut curl: Command, case: &Case, address: SocketAddr) -> Option<String> {
    curl.args(["--disable", "--silent", "--globoff", "--location"]);
    curl.args(["--compressed", "--max-redirs", "10", "--max-time", "60"]);
    curl.args(["--write-out", "%{stderr}%{http_code}"]);
    curl.args(["--connect-to", &format!("::{address}")]);
    curl.env("LC_ALL", "C.UTF-8");
    if let Some((method, body)) = case.upload {
        curl.args(["--data-binary", body]);
        if method != "POST" {
            curl.args(["--request", method]);
        }
    }
    let output = curl.arg(case.url).output().unwrap();
    let (status, body) = (output.stderr.escape_ascii(), output.stdout.escape_ascii());
    output.status.success().then(|| format!("{status} {body}"))
}

#[test]
fn the_client_gives_the_expected_result_for_nonconforming_input() {
    let _runtime = TestRuntime::new(1);
    assert_cases(cases::list_cases(), fetch_with_client);
}

#[test]
fn curl_gives_the_same_results_except_where_listed() {
    if wf_testkit::find_program("curl").is_none() {
        return;
    }
    let mut cases = cases::list_cases();
    cases.retain(|case| case.curl_difference.is_none());
    assert_cases(cases, |case, address| {
        fetch_with_curl(wf_testkit::find_program("curl").unwrap(), case, address)
    });
}
