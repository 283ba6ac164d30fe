//! The HTTP client and proxy examples, with nginx and curl.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};
use std::thread;
use std::time::Duration;

use tempfile::TempDir;
use wf_testkit::tls::Certificate;
use wf_testkit::{
    MockConnection, MockServer, Process, RefusingAddress, allocate_address, find_example,
    find_program,
};

const SITE_CONFIG: &str = r#"
    location = /hello { return 200 "hello\n"; }
    location = /port { return 200 "$server_port "; }
    location = /connection { return 200 "$connection "; }
    location /echo {
        return 200 "$request_method $request_uri [$content_type] $content_length [$http_x_note]";
    }
    location = /forwarded { return 200 "$http_host $http_x_forwarded_for"; }
    location = /a/moved { absolute_redirect off; return 302 /hello; }
    location = /loop { return 302 /loop; }
    location = /broken { return 500 "details"; }
    location / { root .; dav_methods PUT; }
"#;

/// nginx, serving from its own temporary directory.
struct Nginx {
    _process: Process,
    directory: TempDir,
    address: SocketAddr,
}

impl Nginx {
    fn start(site: &str) -> Option<Self> {
        Self::start_in(TempDir::new().unwrap(), "", site)
    }

    /// With a certificate for 127.0.0.1, in cert.pem.
    fn start_tls(site: &str) -> Option<Self> {
        let directory = TempDir::new().unwrap();
        Certificate::self_signed(&["127.0.0.1"]).write_files(directory.path(), "cert");
        let site = format!("ssl_certificate cert.pem; ssl_certificate_key cert.key; {site}");
        Self::start_in(directory, "ssl", &site)
    }

    fn start_in(directory: TempDir, options: &str, site: &str) -> Option<Self> {
        let address = allocate_address();
        let config = format!(
            "daemon off; master_process off; pid nginx.pid; error_log stderr crit; events {{}}
             http {{
                 access_log off; gzip on; gzip_types *; client_max_body_size 0;
                 client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp;
                 uwsgi_temp_path tmp; scgi_temp_path tmp;
                 server {{ listen {address} {options}; {site} }}
             }}"
        );
        fs::write(directory.path().join("nginx.conf"), config).unwrap();
        let mut nginx = find_program("nginx")?;
        nginx.arg("-p").arg(directory.path());
        nginx.args(["-e", "stderr", "-c", "nginx.conf"]);
        Some(Self {
            _process: Process::spawn_server(&mut nginx, address),
            directory,
            address,
        })
    }

    fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Creates a file of about 3 MB whose lines are all different, and returns its text.
    fn create_large_file(&self, name: &str) -> String {
        let text: String = (0..500_000).map(|line| format!("{line}\n")).collect();
        fs::write(self.path(name), &text).unwrap();
        text
    }
}

#[track_caller]
fn capture_stdout(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?} failed: {stderr}");
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn run_wget(args: &[&str]) -> String {
    capture_stdout(find_example("wget").args(args))
}

/// Asserts that the program failed with one line on stderr, which contains `cause`.
#[track_caller]
fn assert_fails(output: &Output, cause: &str) {
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(1), "{stderr}");
    assert_eq!(stderr.lines().count(), 1, "{stderr}");
    assert!(stderr.contains(cause), "{stderr}");
}

#[track_caller]
fn assert_wget_fails(args: &[&str], cause: &str) -> String {
    let output = find_example("wget").args(args).output().unwrap();
    assert_fails(&output, cause);
    String::from_utf8(output.stdout).unwrap()
}

/// Starts a server that reads one request head and passes the connection to `respond`.
fn start_raw_server(respond: impl FnOnce(MockConnection) + Send + 'static) -> String {
    let server = MockServer::bind();
    let address = server.address();
    thread::spawn(move || {
        let mut stream = server.accept();
        let mut lines = (&mut stream).lines().map_while(Result::ok);
        lines.find(String::is_empty);
        respond(stream);
    });
    address.to_string()
}

#[test]
fn wget_fetches_urls_sequentially_on_one_connection() {
    let Some(nginx) = Nginx::start(SITE_CONFIG) else {
        return;
    };
    let text = nginx.create_large_file("large");
    let schemeless = format!("{}/hello", nginx.address);
    let uppercase = format!(" HTTP://{}/a/moved#part ", nginx.address);
    assert!(
        run_wget(&[&schemeless, &nginx.url("/large"), &uppercase])
            == format!("hello\n{text}hello\n")
    );

    let connection_ids = run_wget(&[&*nginx.url("/connection"); 3]);
    let connection_ids: Vec<_> = connection_ids.split_whitespace().collect();
    assert_eq!(connection_ids, [connection_ids[0]; 3]);
}

#[test]
fn wget_sends_the_method_headers_and_body_from_its_arguments() {
    let Some(nginx) = Nginx::start(SITE_CONFIG) else {
        return;
    };
    let echo = nginx.url("/echo");
    assert_eq!(
        run_wget(&[&echo, "-d", "a=1"]),
        "POST /echo [application/x-www-form-urlencoded] 3 []"
    );
    let headers = ["-H", "content-type:text/x", "-H", "X-Note: a: b"];
    assert_eq!(
        run_wget(&[&[&*echo, "-X", "put", "-d", "-1"][..], &headers].concat()),
        "PUT /echo [text/x] 2 [a: b]"
    );
    assert_eq!(
        run_wget(&[&format!("{}/echo/é b?to=http://x", nginx.address)]),
        "GET /echo/%C3%A9%20b?to=http://x []  []"
    );
    assert_eq!(run_wget(&["-X", "HEAD", &echo]), "");
}

#[test]
fn wget_fails_with_one_line_that_names_the_cause() {
    let Some(nginx) = Nginx::start(SITE_CONFIG) else {
        return;
    };
    let refusing = RefusingAddress::bind();
    let (hello, closed) = (nginx.url("/hello"), refusing.address().to_string());
    assert_eq!(assert_wget_fails(&[&nginx.url("/broken")], "500"), "");
    assert_eq!(
        assert_wget_fails(&[&hello, &nginx.url("/no")], "404"),
        "hello\n"
    );
    assert_wget_fails(&[&nginx.url("/loop")], "more than 10 redirects");
    assert_wget_fails(&[&closed], &format!("connecting to {closed}"));
    assert_wget_fails(&["ftp://127.0.0.1/"], "neither http nor https");
    assert_wget_fails(&[&hello, "-H", "no colon"], "Name: value");
    assert_wget_fails(&[&hello, "-H", "A: b\r\nC: d"], "header");
    assert_wget_fails(&[&hello, "--ca", "/no/such.pem"], "/no/such.pem");
}

#[test]
fn wget_fails_on_a_truncated_body_or_a_timeout() {
    const TRUNCATED_RESPONSE: &[u8] = b"HTTP/1.1 200 OK\r\nContent-Length: 8\r\n\r\nhalf";
    let truncated = start_raw_server(|mut stream| stream.write_all(TRUNCATED_RESPONSE).unwrap());
    assert_eq!(assert_wget_fails(&[&truncated], &truncated), "half");

    let stalled = start_raw_server(|mut stream| {
        let _ = stream.write_all(TRUNCATED_RESPONSE);
        let _ = stream.read(&mut [0]);
    });
    assert_wget_fails(&[&stalled, "--timeout", "0.3"], "timed out");
}

#[test]
fn wget_exits_without_an_error_when_stdout_is_closed() {
    let Some(nginx) = Nginx::start(SITE_CONFIG) else {
        return;
    };
    nginx.create_large_file("large");
    let mut wget = find_example("wget");
    wget.arg(nginx.url("/large"));
    let child = wget.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = child.unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty());
}

#[test]
fn wget_verifies_the_certificate() {
    let Some(nginx) = Nginx::start_tls(SITE_CONFIG) else {
        return;
    };
    let text = nginx.create_large_file("large");
    let (url, ca) = (nginx.url("/large"), nginx.path("cert.pem"));
    let (url, ca) = (url.replace("http:", "https:"), ca.to_str().unwrap());
    assert!(run_wget(&[&url, "--ca", ca]) == text);
    assert_wget_fails(&[&url], "certificate");
}

#[test]
fn parallel_wget_reports_every_url_in_order() {
    let Some(nginx) = Nginx::start(SITE_CONFIG) else {
        return;
    };
    let size = nginx.create_large_file("large").len();
    let [large, absent, hello] = ["/large", "/absent", "/hello"].map(|path| nginx.url(path));
    let peer = absent.split('/').nth(2).unwrap();
    let mut command = find_example("parallel_wget");
    let output = command.args([&large, &absent, &hello]).output().unwrap();
    assert_fails(&output, "1 of 3 failed");
    assert_eq!(
        String::from_utf8(output.stdout).unwrap(),
        format!(
            "{large}\t{size} bytes\n\
             {absent}\tfailed: GET {absent} (peer {peer}): the server responded with 404 Not Found\n\
             {hello}\t6 bytes\n"
        )
    );

    let mut command = find_example("parallel_wget");
    let output = command.args([&hello; 100]).arg("--progress").output();
    let bar = String::from_utf8(output.unwrap().stderr).unwrap();
    assert!(bar.ends_with("##] 100/100, 600 bytes\n"), "{bar}");
}

/// Starts the example server `name`.
fn start_example_server(name: &str, args: &[&str]) -> (Process, SocketAddr) {
    let (address, mut command) = (allocate_address(), find_example(name));
    command.args(["--listen", &address.to_string(), "--pollers", "1"]);
    (Process::spawn_server(command.args(args), address), address)
}

fn run_curl(args: &[&str]) -> Option<String> {
    let mut curl = find_program("curl")?;
    curl.args(["-q", "-sS", "-m", "30", "--noproxy", ""]);
    Some(capture_stdout(curl.args(args)))
}

#[test]
fn http_proxy_uses_round_robin_and_skips_a_server_that_is_down() {
    let (Some(first_server), Some(second_server)) =
        (Nginx::start(SITE_CONFIG), Nginx::start(SITE_CONFIG))
    else {
        return;
    };
    let list = format!("{}, http://{}", first_server.address, second_server.address);
    let (_proxy, address) = start_example_server("http_proxy", &["--upstream", &list]);
    let url = format!("{address}/port");
    let (ports, second) = (
        run_wget(&[&*url; 6]),
        format!("{} ", second_server.address.port()),
    );
    let selected_ports: Vec<_> = ports.split_whitespace().collect();
    assert_ne!(selected_ports[0], selected_ports[1]);
    assert_eq!(selected_ports, selected_ports[..2].repeat(3));

    drop(first_server);
    assert_eq!(run_wget(&[&*url; 12]), second.repeat(12));
    drop(second_server);
    assert_wget_fails(&[&url], "502");
}

#[test]
fn http_proxy_works_with_nginx_on_both_sides() {
    let Some(backend) = Nginx::start(SITE_CONFIG) else {
        return;
    };
    let (_proxy, address) =
        start_example_server("http_proxy", &["--upstream", &backend.address.to_string()]);
    let frontend = Nginx::start(&format!(
        "location / {{ proxy_pass http://{address}; proxy_set_header X-Forwarded-For far; }}"
    ));
    let (frontend, text) = (frontend.unwrap(), backend.create_large_file("large"));
    // The front server is not a trusted proxy, so its X-Forwarded-For is replaced.
    let forwarded = run_wget(&[&frontend.url("/forwarded")]);
    assert_eq!(forwarded, format!("{address} 127.0.0.1"));
    assert!(run_wget(&[&frontend.url("/large")]) == text);

    let file = backend.path("large");
    for (name, url) in [
        ("a", frontend.url("/a")),
        ("b", format!("http://{address}/b")),
    ] {
        // curl sends a file of this size with Expect: 100-continue.
        let Some(_) = run_curl(&["-f", "-T", file.to_str().unwrap(), &url]) else {
            return;
        };
        assert!(fs::read_to_string(backend.path(name)).unwrap() == text);
        assert!(run_curl(&["--compressed", &url]).unwrap() == text);
        assert_eq!(run_curl(&["-r", "2-4", &url]).unwrap(), "1\n2");
        let length = format!("Content-Length: {}\r\n", text.len());
        assert!(run_curl(&["-I", &url]).unwrap().contains(&length));
    }
}

/// Returns the value of `field` in the process's `/proc` status, in KiB.
fn read_memory_kib(process: &Process, field: &str) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/status", process.0.id())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field));
    let number = line.unwrap().trim_matches(|c: char| !c.is_ascii_digit());
    number.parse().unwrap()
}

fn assert_bounded_memory_with_slow_reader(mebibytes: u64) {
    let Some(nginx) = Nginx::start(SITE_CONFIG) else {
        return;
    };
    let file = fs::File::create(nginx.path("huge")).unwrap();
    file.set_len(mebibytes << 20).unwrap();
    let (proxy, address) =
        start_example_server("http_proxy", &["--upstream", &nginx.address.to_string()]);
    assert_eq!(run_wget(&[&format!("{address}/hello")]), "hello\n");
    let before = read_memory_kib(&proxy, "VmRSS");

    let mut reader = BufReader::new(TcpStream::connect(address).unwrap());
    let request = b"GET /huge HTTP/1.1\r\nHost: a\r\n\r\n";
    reader.get_mut().write_all(request).unwrap();
    let mut lines = reader.by_ref().lines().map_while(Result::ok);
    assert_eq!(lines.next().unwrap(), "HTTP/1.1 200 OK");
    lines.find(String::is_empty);
    let mut chunk = vec![0; 1 << 20];
    for count in 0..mebibytes {
        thread::sleep(Duration::from_millis(if count == 0 { 300 } else { 3 }));
        reader.read_exact(&mut chunk).unwrap();
    }
    let added = read_memory_kib(&proxy, "VmHWM").saturating_sub(before);
    println!("{mebibytes} MiB passed in {added} KiB of added memory");
    assert!(added < 16 * 1024, "{added} KiB");
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "reads /proc")]
fn http_proxy_bounds_its_memory_for_a_slow_reader() {
    assert_bounded_memory_with_slow_reader(96);
}

#[test]
#[ignore = "takes several seconds"]
fn http_proxy_bounds_its_memory_for_a_slow_reader_of_one_gibibyte() {
    assert_bounded_memory_with_slow_reader(1024);
}

#[test]
fn forward_proxy_serves_curl_in_plaintext_and_through_tunnels() {
    let (Some(plain), Some(secure)) = (Nginx::start(SITE_CONFIG), Nginx::start_tls(SITE_CONFIG))
    else {
        return;
    };
    let ports = format!("{},{}", plain.address.port(), secure.address.port());
    let (_proxy, address) = start_example_server("forward_proxy", &["--ports", &ports]);
    let run_curl_through_proxy =
        |args: &[&str]| run_curl(&[&["-x", &address.to_string()], args].concat());
    let Some(hello) = run_curl_through_proxy(&[&plain.url("/hello")]) else {
        return;
    };
    assert_eq!(hello, "hello\n");
    let (text, ca) = (secure.create_large_file("large"), secure.path("cert.pem"));
    let url = format!("https://{}/large", secure.address);
    assert!(run_curl_through_proxy(&["--cacert", ca.to_str().unwrap(), &url]).unwrap() == text);
    let rejection = run_curl_through_proxy(&[&format!("http://{}", allocate_address())]).unwrap();
    assert!(rejection.starts_with("this proxy does not serve"));
}

#[test]
fn wget_uses_the_proxy_variable() {
    // nginx serves an absolute-form target itself, so it can act as the proxy.
    let Some(nginx) = Nginx::start(SITE_CONFIG) else {
        return;
    };
    let mut wget = find_example("wget");
    wget.env_clear().env("http_proxy", nginx.url(""));
    assert_eq!(
        capture_stdout(wget.arg("origin.test/forwarded")),
        "origin.test "
    );
}

#[test]
fn the_proxies_reject_an_invalid_source_before_they_listen() {
    for (name, option, value, cause) in [
        ("sse_relay", "--from", "ftp://a/", "neither http"),
        ("sse_relay", "--from", "a:port", "invalid URL"),
        ("sse_relay", "--from", "", "no host"),
        ("sse_relay", "--from", "http:/a", "no host"),
        ("http_proxy", "--upstream", "", "HOST:PORT"),
        ("http_proxy", "--upstream", "a:1,8080", "HOST:PORT"),
    ] {
        // The invalid listen address makes the program exit even if it accepts the source.
        let args = [option, value, "--listen", "unix:/no/such/socket"];
        assert_fails(&find_example(name).args(args).output().unwrap(), cause);
    }
}

#[test]
fn sse_relay_resumes_from_the_last_id_after_its_source_fails() {
    let source = TcpListener::bind("127.0.0.1:0").unwrap();
    let from = source.local_addr().unwrap().to_string();
    let (_relay, address) = start_example_server("sse_relay", &["--from", &from]);
    thread::spawn(move || {
        for stream in source.incoming().take(2) {
            let mut stream = stream.unwrap();
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let rest = if !head.contains(&"Last-Event-ID: 1".into()) {
                "Content-Length: 999\r\n\r\nretry: 1\nid: 1\ndata: a\ndata: b\n\ndata: cut"
            } else {
                "\r\nevent: last\ndata: c\n\n"
            };
            let reply = format!("HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n{rest}");
            stream.write_all(reply.as_bytes()).unwrap();
        }
    });
    assert_eq!(
        run_wget(&[&address.to_string()]),
        "event: message\nid: 1\ndata: a\ndata: b\n\nevent: last\ndata: c\n\n"
    );
}
