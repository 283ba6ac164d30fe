//! The example servers, driven by third-party clients.
#![cfg(all(feature = "files", feature = "json", feature = "websocket"))]

use std::io::{BufRead, Read};
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use wf_testkit::{
    MockConnection, MockServer, Process, allocate_address, find_example, find_program, wait_until,
};

fn start_example(name: &str, arguments: &[&str]) -> (Process, SocketAddr) {
    let (mut command, address) = (find_example(name), allocate_address());
    command.args(["--pollers", "2", "--listen", &address.to_string()]);
    (
        Process::spawn_server(command.args(arguments), address),
        address,
    )
}

#[track_caller]
fn run_command(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(output.status.success(), "{command:?}: {stdout}{stderr}");
    stdout.into_owned()
}

fn run_curl(arguments: &[&str]) -> Option<String> {
    let mut curl = find_program("curl")?;
    Some(run_command(curl.args(["-qsS", "-m", "30"]).args(arguments)))
}

/// Runs a script of `tests/http_server`, if Python has `modules`.
#[track_caller]
fn run_python(script: &str, modules: &str, address: SocketAddr) -> Option<String> {
    let imported = find_program("python3")?
        .args(["-c", &format!("import {modules}")])
        .output();
    if !imported.unwrap().status.success() {
        wf_testkit::report_missing(&format!("Python's {modules}"));
        return None;
    }
    let script = format!("{}/tests/http_server/{script}", env!("CARGO_MANIFEST_DIR"));
    Some(run_command(
        find_program("python3")?
            .arg(script)
            .arg(address.to_string()),
    ))
}

/// Starts nginx as a reverse proxy to `backend_address`, with its files in `directory`.
fn start_nginx(backend_address: SocketAddr, directory: &Path) -> Option<(Process, SocketAddr)> {
    let (mut nginx, nginx_address) = (find_program("nginx")?, allocate_address());
    let config = format!(
        "daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
         http {{
             access_log off; client_body_temp_path tmp; proxy_temp_path tmp;
             fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
             server {{ listen {nginx_address}; location / {{
                 proxy_pass http://{backend_address}; proxy_http_version 1.1;
                 proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection upgrade;
             }} }}
         }}"
    );
    std::fs::write(directory.join("nginx.conf"), config).unwrap();
    nginx.arg("-p").arg(directory).args(["-c", "nginx.conf"]);
    Some((
        Process::spawn_server(&mut nginx, nginx_address),
        nginx_address,
    ))
}

fn run_directly_and_through_nginx(name: &str, script: &str, modules: &str) {
    let ((_server, address), directory) = (start_example(name, &[]), tempfile::tempdir().unwrap());
    run_python(script, modules, address);
    if let Some((_nginx, nginx_address)) = start_nginx(address, directory.path()) {
        run_python(script, modules, nginx_address);
    }
}

#[test]
fn curl_gets_hello_over_one_connection_in_either_version() {
    let (_server, address) = start_example("http_hello", &[]);
    let url = format!("http://{address}/");
    let Some(two_responses) = run_curl(&["-w", "%{num_connects}", &url, &url]) else {
        return;
    };
    assert_eq!(two_responses, "Hello, world!\n1Hello, world!\n0");
    assert_eq!(run_curl(&["--http1.0", &url]).unwrap(), "Hello, world!\n");
    assert_eq!(run_curl(&["--http2", &url]).unwrap(), "Hello, world!\n");
    assert!(
        run_curl(&["-I", &url])
            .unwrap()
            .ends_with("Content-Length: 14\r\n\r\n")
    );
}

#[test]
fn curl_has_its_body_echoed_however_it_is_sent() {
    let (_server, address) = start_example("http_echo", &[]);
    let (url, body) = (format!("http://{address}/"), "wf".repeat(50_000));
    for header in ["A: b", "Transfer-Encoding: chunked", "Expect: 100-continue"] {
        let echoed = run_curl(&["--expect100-timeout", "60", "-H", header, "-d", &body, &url]);
        assert!(echoed.is_none_or(|echoed| echoed == body), "{header}");
    }
}

#[test]
fn wrk_reports_no_errors() {
    for name in ["http_hello", "http_echo"] {
        let Some(mut wrk) = find_program("wrk") else {
            return;
        };
        let (_server, address) = start_example(name, &[]);
        wrk.args(["-t1", "-c16", "-d1s", "--timeout", "30s"]);
        let report = run_command(wrk.arg(format!("http://{address}/")));
        assert!(report.contains("Requests/sec"), "{report}");
        assert!(
            !report.contains("errors") && !report.contains("Non-2xx"),
            "{report}"
        );
    }
}

#[test]
fn pythons_http_client_works() {
    let (_server, address) = start_example("http_echo", &[]);
    run_python("http_client_echo.py", "http.client", address);
    let (_server, address) = start_example("http_hello", &[]);
    run_python("http_client_hello.py", "http.client", address);
}

#[test]
fn the_examples_exit_cleanly_on_a_signal() {
    for name in ["http_hello", "http_echo"] {
        for signal in ["INT", "TERM"] {
            let (mut server, _) = start_example(name, &[]);
            server.send_signal(signal);
            wait_until("the server exits", || {
                server.0.try_wait().unwrap().is_some()
            });
            assert!(server.0.wait().unwrap().success(), "{name} on {signal}");
        }
    }
}

#[test]
fn pythons_h11_reports_no_protocol_error() {
    let (_server, address) = start_example("http_echo", &[]);
    run_python("h11_echo.py", "h11", address);
}

#[test]
fn pythons_requests_uses_the_rest_api_and_its_events() {
    run_directly_and_through_nginx("rest_api", "requests_api.py", "requests");
}

#[test]
fn pythons_websockets_chats() {
    run_directly_and_through_nginx("websocket_chat", "websockets_chat.py", "websockets");
}

#[test]
fn chromium_runs_the_websocket_and_event_pages() {
    for (name, expected) in [
        ("websocket_chat", "* welcome; others here: 0\nhéllo"),
        ("rest_api", "* following\ncreated: héllo"),
    ] {
        let (_server, address) = start_example(name, &[]);
        let log =
            find_program("chromium").and_then(|_| run_python("browser.py", "websockets", address));
        assert!(log.as_ref().is_none_or(|log| log == expected), "{log:?}");
    }
}

#[test]
fn curl_fetches_resumes_and_revalidates_files() {
    let (root, text) = (tempfile::tempdir().unwrap(), "0123456789".repeat(100_000));
    std::fs::create_dir(root.path().join("docs")).unwrap();
    std::fs::write(root.path().join("docs/index.html"), &text).unwrap();
    let (_server, address) =
        start_example("http_files", &["--root", root.path().to_str().unwrap()]);
    let Some(body) = run_curl(&["-L", &format!("http://{address}/docs")]) else {
        return;
    };
    assert!(body == text);
    let (url, status) = (format!("http://{address}/docs/"), ["-w", "%{http_code}"]);
    let fetch_with = |options: &[&str]| run_curl(&[options, &status, &[&url]].concat()).unwrap();
    assert_eq!(fetch_with(&["-C", "999997"]), "789206");
    assert_eq!(fetch_with(&["-z", "1 Jan 2099 00:00:00 GMT"]), "304");
    assert!(fetch_with(&["--request-target", "/../docs/"]).ends_with("400"));
}

#[test]
fn a_missing_directory_or_a_port_in_use_fails_with_a_one_line_error() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    for (root, cause) in [("no-such-directory", "no-such-directory"), (".", &address)] {
        let arguments = ["--root", root, "--listen", &address];
        let output = find_example("http_files").args(arguments).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert_eq!((output.status.code(), stderr.lines().count()), (Some(1), 1));
        assert!(stderr.contains(cause), "{stderr}");
    }
}

/// Reads from `connection` through the line that equals `expected`.
#[track_caller]
fn skip_past_line(connection: &mut MockConnection, expected: &str) {
    let mut lines = connection.lines().map(Result::unwrap);
    assert!(
        lines.any(|line| line == expected),
        "EOF before the line {expected:?}"
    );
}

#[test]
fn rest_api_ends_its_event_streams_when_it_drains() {
    let (mut server, address) = start_example("rest_api", &[]);
    let mut client = MockConnection::connect(address);
    client.send("GET /events HTTP/1.1\r\nHost: test\r\n\r\n");
    skip_past_line(&mut client, "");
    server.send_signal("TERM");
    // At `stop_timeout`, the stream would be reset without a last chunk.
    skip_past_line(&mut client, "0");
    drop(client);
    assert!(server.0.wait().unwrap().success());
}

#[test]
fn sse_relay_keeps_relaying_while_it_drains_and_resets_an_idle_stream() {
    let source = MockServer::bind();
    let (server, address) = start_example("sse_relay", &["--from", &source.address().to_string()]);
    let mut client = MockConnection::connect(address);
    client.send("GET / HTTP/1.1\r\nHost: test\r\n\r\n");
    let mut events = source.accept();
    skip_past_line(&mut events, "");
    events.send("HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n");
    skip_past_line(&mut client, "");
    server.send_signal("TERM");
    wait_until("the listener closes", || {
        std::net::TcpStream::connect(address).is_err()
    });
    for index in 0..10 {
        events.send(format!("data: {index}\n\n"));
        skip_past_line(&mut client, &format!("data: {index}"));
    }
    let mut remainder = Vec::new();
    let error = client.read_to_end(&mut remainder).unwrap_err();
    assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
    // A stream that stayed open until `stop_timeout` would have received a heartbeat.
    assert!(!remainder.contains(&b':'), "{}", remainder.escape_ascii());
}
