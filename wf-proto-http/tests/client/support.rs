//! HTTP operations on testkit's mock server, and the fixtures that the client tests share.
//!
//! The tests use one poller, so that the connection that a request selects is deterministic.

use std::io::{self, BufRead, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use wf_comm::names::{NameService, Pending};
use wf_comm::tls::{ClientTls, Identity, Roots, ServerTls};
use wf_comm::{ClientSettings, CommError, Error, Result, Running};
use wf_poller::{AbortOnDrop, Handle, spawn};
use wf_proto_http::{Client, ReverseProxy, Server};
use wf_testkit::run_until_idle;
use wf_testkit::tls::Certificate;
pub(crate) use wf_testkit::{MockConnection, MockServer, RefusingAddress, TestRuntime, wait};

pub(crate) const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";
pub(crate) const CHUNKED: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";
/// More than the kernel buffers between two sockets.
pub(crate) const LARGE_BODY_BYTES: usize = 64 << 20;

pub(crate) trait TestRuntimeExt {
    fn advance_seconds(&self, seconds: u64);
}

impl TestRuntimeExt for TestRuntime {
    fn advance_seconds(&self, seconds: u64) {
        self.advance_and_run(Duration::from_secs(seconds));
    }
}

/// Runs the current runtime's pollers until they are idle.
pub(crate) fn run_pollers() {
    run_until_idle(&Handle::current());
}

/// A task that runs on a poller, and is aborted when this is dropped.
pub(crate) struct SpawnedTask<T>(AbortOnDrop<Result<T>>);

pub(crate) fn spawn_task<T: Send + 'static>(
    task: impl IntoFuture<Output = Result<T>, IntoFuture: Send + 'static>,
) -> SpawnedTask<T> {
    SpawnedTask(spawn(task.into_future()).abort_on_drop())
}

impl<T> SpawnedTask<T> {
    #[track_caller]
    pub(crate) fn wait(self) -> Result<T> {
        wait(self.0)?
    }
}

#[track_caller]
pub(crate) fn get_comm_error(error: &Error) -> &CommError {
    error
        .find()
        .unwrap_or_else(|| panic!("no `CommError` in: {error}"))
}

#[track_caller]
pub(crate) fn assert_contains(text: impl ToString, expected: &str) {
    let text = text.to_string();
    assert!(text.contains(expected), "{expected:?} is not in {text:?}");
}

pub(crate) trait HttpMockServer {
    fn url(&self, path: &str) -> String;

    /// Accepts a connection, reads a request head and sends `response`.
    fn respond(&self, response: impl AsRef<[u8]>) -> MockConnection;

    /// Returns a connection that has served `client` once, and is idle in its pool.
    fn open_idle_connection(&self, client: &Client) -> MockConnection;

    fn assert_no_connection(&self);
}

impl HttpMockServer for MockServer {
    fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address())
    }

    #[track_caller]
    fn respond(&self, response: impl AsRef<[u8]>) -> MockConnection {
        let mut peer = self.accept();
        peer.respond(response);
        peer
    }

    #[track_caller]
    fn open_idle_connection(&self, client: &Client) -> MockConnection {
        let text = spawn_task(client.get(self.url("/")).text());
        let peer = self.respond(OK);
        assert_eq!(text.wait().unwrap(), "ok");
        peer
    }

    #[track_caller]
    fn assert_no_connection(&self) {
        run_pollers();
        assert!(self.try_accept().is_none(), "a client connected");
    }
}

pub(crate) trait HttpMockConnection {
    fn read_head(&mut self) -> String;

    /// Reads a request head, sends `response`, and returns the head.
    fn respond(&mut self, response: impl AsRef<[u8]>) -> String;

    fn discard_bytes(&mut self, byte_count: usize);

    /// Sends zeros until backpressure blocks the write, and returns the number of bytes sent.
    fn send_until_blocked(&mut self) -> usize;

    /// Asserts that no data, EOF or reset has arrived.
    fn assert_no_data(&mut self);

    /// Reads until EOF or a reset, and returns the text that arrived before it.
    fn read_remaining(self) -> String;

    /// Relays bytes to and from `address` on background threads, until either end closes.
    fn relay_to(self, address: SocketAddr);
}

impl HttpMockConnection for MockConnection {
    #[track_caller]
    fn read_head(&mut self) -> String {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            let byte_count = self.read_line(&mut head).unwrap();
            assert!(byte_count > 0, "EOF after {head:?}");
        }
        head
    }

    #[track_caller]
    fn respond(&mut self, response: impl AsRef<[u8]>) -> String {
        let head = self.read_head();
        self.send(response);
        head
    }

    #[track_caller]
    fn discard_bytes(&mut self, byte_count: usize) {
        let discarded = io::copy(&mut self.take(byte_count as u64), &mut io::sink()).unwrap();
        assert_eq!(discarded, byte_count as u64);
    }

    #[track_caller]
    fn send_until_blocked(&mut self) -> usize {
        let mut stream = self.stream();
        stream.set_nonblocking(true).unwrap();
        let (mut sent, mut would_block_count) = (0, 0);
        while would_block_count < 5 {
            assert!(sent < LARGE_BODY_BYTES, "there is no backpressure");
            match stream.write(&[0; 1 << 16]) {
                Ok(byte_count) => {
                    sent += byte_count;
                    would_block_count = 0;
                }
                Err(error) => {
                    assert_eq!(error.kind(), ErrorKind::WouldBlock);
                    would_block_count += 1;
                    run_pollers();
                }
            }
        }
        stream.set_nonblocking(false).unwrap();
        sent
    }

    #[track_caller]
    fn assert_no_data(&mut self) {
        run_pollers();
        assert!(
            !self.is_readable(),
            "received {:?}",
            self.fill_buf().map(String::from_utf8_lossy)
        );
    }

    #[track_caller]
    fn read_remaining(mut self) -> String {
        String::from_utf8_lossy(&self.receive_to_end()).into()
    }

    fn relay_to(self, address: SocketAddr) {
        let upstream = Self::connect(address);
        let sinks = [&upstream, &self].map(|peer| peer.stream().try_clone().unwrap());
        for (mut source, mut sink) in [self, upstream].into_iter().zip(sinks) {
            std::thread::spawn(move || {
                let _ = io::copy(&mut source, &mut sink);
                let _ = sink.shutdown(Shutdown::Write);
            });
        }
    }
}

pub(crate) fn connect_to(server: &Running) -> MockConnection {
    MockConnection::connect(server.address())
}

pub(crate) fn start_proxy_server(proxy: ReverseProxy) -> Running {
    let server = Server::new(async move |request| proxy.forward(request).await);
    server.start("127.0.0.1:0").unwrap()
}

/// Resolves every name to 127.0.0.1. The field is the delay in seconds.
#[derive(Debug)]
pub(crate) struct LoopbackResolver(pub(crate) u64);

impl NameService for LoopbackResolver {
    fn resolve(&self, _: &str, port: u16) -> Pending<Vec<SocketAddr>> {
        let delay = Duration::from_secs(self.0);
        Box::pin(async move {
            wf_poller::sleep(delay).await;
            Ok(vec![([127, 0, 0, 1], port).into()])
        })
    }
}

/// Returns server TLS for a.test and b.test, and client settings that resolve and trust them.
pub(crate) fn create_tls_config() -> (ServerTls, ClientSettings) {
    let Certificate { chain_pem, key_pem } = Certificate::self_signed(&["a.test", "b.test"]);
    let identity = Identity::from_pem(chain_pem.as_bytes(), key_pem.as_bytes()).unwrap();
    let settings = ClientSettings {
        tls: ClientTls::default().roots(Roots::from_pem(chain_pem.as_bytes()).unwrap()),
        names: Some(Arc::new(LoopbackResolver(0))),
        ..ClientSettings::default()
    };
    (ServerTls::new(identity), settings)
}
