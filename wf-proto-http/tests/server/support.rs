//! A client that shares no code with the server.

use std::io::{BufRead, ErrorKind, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use wf_comm::{Running, ServerSettings};
use wf_proto_http::{IntoResponse, Request, Router, Server};
use wf_testkit::{MockConnection, TestRuntime};

/// A timeout that a test lets expire.
pub(crate) const SHORT_TIMEOUT: Duration = Duration::from_millis(200);
/// More than the buffers of two sockets and a server can hold.
pub(crate) const FLOOD_BYTES: usize = 64 << 20;

pub(crate) fn serve<T: IntoResponse + Send + 'static>(
    handler: impl AsyncFn(Request) -> T + Send + Sync + 'static,
) -> Running {
    serve_with(|_| {}, handler)
}

pub(crate) fn serve_with<T: IntoResponse + Send + 'static>(
    configure: impl FnOnce(&mut ServerSettings),
    handler: impl AsyncFn(Request) -> T + Send + Sync + 'static,
) -> Running {
    let mut settings = ServerSettings::default();
    configure(&mut settings);
    let server = Server::new(handler).settings(settings);
    server.start("127.0.0.1:0").unwrap()
}

/// Responds with the path and the body.
pub(crate) async fn echo(mut request: Request) -> wf_comm::Result<String> {
    let body = request.text().await?;
    Ok(format!("{}{body}", request.path()))
}

/// A counter that a handler and its test share.
#[derive(Clone, Default)]
pub(crate) struct Counter(Arc<AtomicUsize>);

impl Counter {
    pub(crate) fn pair() -> (Self, Self) {
        let count = Self::default();
        (count.clone(), count)
    }

    pub(crate) fn add(&self, amount: usize) {
        self.0.fetch_add(amount, Ordering::SeqCst);
    }

    pub(crate) fn get(&self) -> usize {
        self.0.load(Ordering::SeqCst)
    }

    #[track_caller]
    pub(crate) fn wait_for(&self, count: usize) {
        wf_testkit::wait_until("the count is reached", || self.get() >= count);
    }

    pub(crate) async fn wait_for_async(&self, count: usize) {
        while self.get() < count {
            wf_poller::sleep(Duration::from_millis(2)).await;
        }
    }

    /// Returns the count once it is nonzero and has not changed for `SHORT_TIMEOUT`.
    pub(crate) fn wait_until_stable(&self) -> usize {
        self.wait_for(1);
        loop {
            let before = self.get();
            std::thread::sleep(SHORT_TIMEOUT);
            if self.get() == before {
                return before;
            }
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct RawResponse {
    pub(crate) status: u16,
    pub(crate) headers: Vec<String>,
    pub(crate) body: Vec<u8>,
    pub(crate) trailers: Vec<String>,
}

impl RawResponse {
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        let mut fields = self.headers.iter().filter_map(|line| line.split_once(": "));
        let field = fields.find(|(other, _)| other.eq_ignore_ascii_case(name));
        field.map(|(_, value)| value)
    }

    pub(crate) fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    pub(crate) fn status_and_text(&self) -> (u16, &str) {
        (self.status, self.text())
    }
}

/// Returns a request head. Each line of `headers` ends in CRLF.
pub(crate) fn format_head(method_and_target: &str, headers: &str) -> String {
    format!("{method_and_target} HTTP/1.1\r\nHost: test\r\n{headers}\r\n")
}

pub(crate) fn connect(server: &Running) -> MockConnection {
    MockConnection::connect(server.address())
}

/// HTTP/1.1 operations on a raw connection.
pub(crate) trait HttpConnection {
    fn send_head(&mut self, method_and_target: &str, headers: &str) -> &mut Self;
    fn get(&mut self, target: &str) -> RawResponse;
    /// Sends [`FLOOD_BYTES`] from another thread, and returns the counter of sent bytes.
    fn start_flood(&self) -> Counter;
    fn half_close(&mut self) -> &mut Self;
    fn read_crlf_line(&mut self) -> String;
    /// Reads lines up to an empty one.
    fn read_fields(&mut self) -> Vec<String>;
    fn read_head(&mut self) -> RawResponse;
    /// Returns the next chunk, or `None` for the last, whose trailers remain unread.
    fn read_chunk(&mut self) -> Option<Vec<u8>>;
    fn read_response(&mut self) -> RawResponse;
    /// Reads until a FIN. Panics on a reset.
    fn read_until_eof(&mut self) -> Vec<u8>;
    /// Reads a response, and asserts that it has `Connection: close` and is followed by EOF.
    fn read_final_response(&mut self) -> RawResponse;
    fn expect_reset(&mut self);
}

impl HttpConnection for MockConnection {
    fn send_head(&mut self, method_and_target: &str, headers: &str) -> &mut Self {
        self.send(format_head(method_and_target, headers))
    }

    fn get(&mut self, target: &str) -> RawResponse {
        self.send_head(&format!("GET {target}"), "").read_response()
    }

    fn start_flood(&self) -> Counter {
        let mut stream = self.stream().try_clone().unwrap();
        let (count, sent) = Counter::pair();
        std::thread::spawn(move || {
            while count.get() < FLOOD_BYTES && stream.write_all(&[7; 1 << 16]).is_ok() {
                count.add(1 << 16);
            }
        });
        sent
    }

    fn half_close(&mut self) -> &mut Self {
        self.shutdown_write();
        self
    }

    fn read_crlf_line(&mut self) -> String {
        let mut line = String::new();
        self.read_line(&mut line).unwrap();
        let text = line.strip_suffix("\r\n");
        text.unwrap_or_else(|| panic!("expected CRLF after {line:?}"))
            .into()
    }

    fn read_fields(&mut self) -> Vec<String> {
        std::iter::from_fn(|| Some(self.read_crlf_line()).filter(|line| !line.is_empty())).collect()
    }

    fn read_head(&mut self) -> RawResponse {
        let line = self.read_crlf_line();
        let code = line.strip_prefix("HTTP/1.1 ").expect(&line);
        RawResponse {
            status: code[..3].parse().unwrap(),
            headers: self.read_fields(),
            ..RawResponse::default()
        }
    }

    fn read_chunk(&mut self) -> Option<Vec<u8>> {
        let size = usize::from_str_radix(&self.read_crlf_line(), 16).unwrap();
        let chunk = (size > 0).then(|| self.receive(size))?;
        assert_eq!(self.read_crlf_line(), "");
        Some(chunk)
    }

    fn read_response(&mut self) -> RawResponse {
        let mut response = self.read_head();
        if let Some(length) = response.header("content-length") {
            response.body = self.receive(length.parse().unwrap());
        } else if response.header("transfer-encoding") == Some("chunked") {
            while let Some(chunk) = self.read_chunk() {
                response.body.extend(chunk);
            }
            response.trailers = self.read_fields();
        } else if !matches!(response.status, ..200 | 204 | 304) {
            response.body = self.read_until_eof();
        }
        response
    }

    fn read_until_eof(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.read_to_end(&mut bytes).unwrap();
        bytes
    }

    #[track_caller]
    fn read_final_response(&mut self) -> RawResponse {
        let response = self.read_response();
        assert_eq!(response.header("connection"), Some("close"), "{response:?}");
        assert_eq!(self.read_until_eof(), b"");
        response
    }

    #[track_caller]
    fn expect_reset(&mut self) {
        let error = self.read_to_end(&mut Vec::new()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::ConnectionReset);
    }
}

pub(crate) trait TestRuntimeExt {
    /// Advances the clock by `seconds`, and asserts that `peer` is not readable 1 ms earlier.
    fn advance_without_output(&self, seconds: u64, peer: &MockConnection);
}

impl TestRuntimeExt for TestRuntime {
    #[track_caller]
    fn advance_without_output(&self, seconds: u64, peer: &MockConnection) {
        let mut is_readable = false;
        self.advance_to_timeout(Duration::from_secs(seconds), || {
            is_readable = peer.is_readable()
        });
        assert!(
            !is_readable,
            "the server sent data or closed before {seconds} s"
        );
    }
}

/// Calls `router` with no socket.
pub(crate) fn call_router<S>(
    router: &Router<S>,
    request_line: &str,
    headers: &[(&str, &str)],
    body: &'static str,
) -> RawResponse {
    let (method, target) = request_line.split_once(' ').unwrap();
    let mut request = Request::new(method.parse().unwrap(), target)
        .unwrap()
        .with_body(body);
    for (name, value) in headers {
        request = request.with_header(name, value).unwrap();
    }
    let response = wf_poller::block_on(router.call(request)).unwrap();
    let format_field = |(name, value)| format!("{name}: {}", String::from_utf8_lossy(value));
    RawResponse {
        status: response.status.as_u16(),
        headers: response.headers.iter().map(format_field).collect(),
        body: wf_poller::block_on(response.bytes())
            .unwrap()
            .unwrap()
            .into(),
        trailers: Vec::new(),
    }
}
