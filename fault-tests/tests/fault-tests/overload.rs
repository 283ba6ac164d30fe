//! Servers under overload. Well-behaved clients are served, resource usage is bounded, and the
//! server recovers while the misbehaving clients keep their sockets open.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use wf::comm::Running;
use wf::{ExecSettings, Runtime, ServerSettings, Task, http, ms};
use wf_fault_tests::scenarios::find_scenario;
use wf_fault_tests::{Backend, ClientConfig, LARGE_RESPONSE_BYTES, Payload, execution_log};
use wf_testkit::usage::{count_open_descriptors, read_resident_bytes};
use wf_testkit::{run_until_idle, wait_until};

use crate::support::{advance_clock, create_runtime, run_isolated_strict};

const MAX_CONNECTIONS: usize = 16;
const MIB: usize = 1 << 20;

/// The raw bytes that a misbehaving client sends for one protocol.
struct Protocol {
    /// Name of the scenario that the well-behaved client runs.
    scenario: &'static str,
    /// The bytes that precede the first request.
    handshake: Vec<u8>,
    /// A request whose response is [`LARGE_RESPONSE_BYTES`] long.
    request: Vec<u8>,
    /// The start of a request that declares a length of 60,000 bytes.
    partial_request: Vec<u8>,
}

fn create_protocols() -> [Protocol; 6] {
    let create_protocol =
        |scenario, handshake: &[u8], request: &[u8], partial_request: &[u8]| Protocol {
            scenario,
            handshake: handshake.into(),
            request: request.into(),
            partial_request: partial_request.into(),
        };
    let upgrade = "GET /socket HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\
        Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n";
    // A handshake response with CLIENT_PROTOCOL_41, a plugin name and an empty password.
    let login = [&[62, 0, 0, 1, 0, 0x82, 8, 0, 0, 0, 0, 1, 45][..], &[0; 23]];
    let login = [&login.concat()[..], b"nobody\0\0mysql_native_password\0"].concat();
    let query = b"\0\x17\0\0\0\0\0\x01\0\0\0\0\0\0\x05large\0\0\x10\0\x01";
    [
        create_protocol(
            "http_get",
            b"",
            b"GET /large HTTP/1.1\r\nHost: a\r\n\r\n",
            b"POST /body HTTP/1.1\r\nHost: a\r\nContent-Length: 60000\r\n\r\n",
        ),
        create_protocol(
            "websocket",
            upgrade.as_bytes(),
            b"\x81\x85\0\0\0\0large",
            b"\x81\xfe\xea\x60\0\0\0\0",
        ),
        create_protocol(
            "redis_call",
            b"",
            b"*2\r\n$4\r\nECHO\r\n$5\r\nlarge\r\n",
            b"*2\r\n$4\r\nECHO\r\n$60000\r\n",
        ),
        create_protocol(
            "mysql_text",
            &login,
            b"\x0f\0\0\0\x03SELECT 'large'",
            b"\x60\xea\0\0\x03",
        ),
        create_protocol("dns_tcp", b"", query, b"\xea\x60"),
        create_protocol(
            "tlv",
            b"",
            b"\0\0\0\x01\0\0\0\x05large",
            b"\0\0\0\x01\0\0\xea\x60",
        ),
    ]
}

/// A server with a paused clock, and a separate runtime for clients.
struct OverloadFixture {
    protocol: Protocol,
    server: Running,
    server_runtime: Runtime,
    client_runtime: Runtime,
    baseline_descriptor_count: usize,
}

fn with_each_protocol(test: fn(&OverloadFixture)) {
    run_isolated_strict(|| {
        for protocol in create_protocols() {
            eprintln!("{}", protocol.scenario);
            test(&OverloadFixture::new(protocol));
        }
    });
}

impl OverloadFixture {
    fn new(protocol: Protocol) -> Self {
        let (server_runtime, client_runtime) = (create_runtime(2), create_runtime(1));
        server_runtime.pause();
        let settings = ServerSettings {
            max_connections: MAX_CONNECTIONS,
            ..ServerSettings::default()
        };
        let entered = server_runtime.enter();
        let backend = Backend::start_in_process(
            find_scenario(protocol.scenario).kind,
            "127.0.0.1:0",
            settings,
        );
        let Some(Backend::Wf(server)) = backend.unwrap() else {
            unreachable!("wf has a server for every protocol under test");
        };
        drop(entered);
        Self {
            protocol,
            server,
            server_runtime,
            client_runtime,
            baseline_descriptor_count: count_open_descriptors(),
        }
    }

    /// Connects, sends `bytes`, and returns the stream in nonblocking mode.
    fn connect_raw(&self, bytes: &[&[u8]]) -> TcpStream {
        let mut stream = TcpStream::connect(self.server.address().to_string()).unwrap();
        stream.write_all(&bytes.concat()).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_nonblocking(true).unwrap();
        stream
    }

    /// Asserts that a call from a well-behaved client succeeds.
    fn expect_call_succeeds(&self) {
        let _entered = self.client_runtime.enter();
        let config = ClientConfig::new(self.server.address().ip().unwrap());
        let client = (find_scenario(self.protocol.scenario).connect)(config).unwrap();
        let (payload, (sender, receiver)) = (Payload::small(), mpsc::channel());
        let call = client.call(&payload);
        call.start(move |response| _ = sender.send(response));
        wait_until("a well-behaved client is served", || {
            assert!(self.server.connections() <= MAX_CONNECTIONS);
            let response = receiver.try_recv();
            response.is_ok_and(|response| response.unwrap() == payload.concat())
        });
    }

    /// Advances the clock by 180 s, calling `on_step` on each of `streams` every 10 s. Asserts that
    /// the server closes them all and then serves a new client.
    fn expect_recovery(&self, streams: Vec<TcpStream>, on_step: fn(&TcpStream)) {
        for _ in 0..18 {
            streams.iter().for_each(on_step);
            run_until_idle(&self.server_runtime);
            advance_clock(&self.server_runtime, Duration::from_secs(10));
        }
        wait_until("the server has closed every connection", || {
            count_open_descriptors() == self.baseline_descriptor_count + streams.len()
        });
        wait_until("the server reports no connection or request", || {
            (self.server.connections(), self.server.in_flight()) == (0, 0)
        });
        self.expect_call_succeeds();
    }
}

#[test]
fn client_is_served_at_ten_times_max_connections() {
    with_each_protocol(|fixture| {
        // Half of the clients send nothing, and half send one byte.
        let message = [&fixture.protocol.handshake[..], &fixture.protocol.request].concat();
        let connect = |index| fixture.connect_raw(&[&message[..index % 2]]);
        let streams: Vec<_> = (0..10 * MAX_CONNECTIONS).map(connect).collect();
        // Each second, the server evicts the current connections and accepts as many new ones.
        for second in 0..10 {
            wait_until("the server has replaced the evicted connections", || {
                let closed_count = streams.iter().filter(|stream| is_closed(stream)).count();
                closed_count == second * MAX_CONNECTIONS
                    && fixture.server.connections() == MAX_CONNECTIONS
            });
            run_until_idle(&fixture.server_runtime);
            // One additional connection has been accepted and waits for a slot.
            assert!(
                count_open_descriptors()
                    <= fixture.baseline_descriptor_count + streams.len() + MAX_CONNECTIONS + 1
            );
            advance_clock(&fixture.server_runtime, ms(1000));
        }
        fixture.expect_call_succeeds();
        fixture.expect_recovery(streams, |_| {});
    });
}

/// Reads all available bytes. Returns whether the server has closed the connection.
fn is_closed(mut stream: &TcpStream) -> bool {
    let result = stream.read_to_end(&mut Vec::new());
    !result.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}

fn send_one_byte(mut stream: &TcpStream) {
    // The server may have closed the connection already.
    let _ = stream.write(b"x");
}

#[test]
fn slow_senders_time_out_while_still_sending() {
    with_each_protocol(|fixture| {
        let Protocol {
            handshake,
            partial_request,
            ..
        } = &fixture.protocol;
        let streams: Vec<_> = (1..MAX_CONNECTIONS)
            .map(|_| fixture.connect_raw(&[handshake, partial_request]))
            .collect();
        for _ in 0..3 {
            streams.iter().for_each(send_one_byte);
            fixture.expect_call_succeeds();
            wait_until("the well-behaved client has disconnected", || {
                fixture.server.connections() < MAX_CONNECTIONS
            });
        }
        assert!(!streams.iter().any(is_closed));
        fixture.expect_recovery(streams, send_one_byte);
    });
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "requires /proc")]
fn clients_that_never_read_use_bounded_memory() {
    const READER_COUNT: usize = 4;
    with_each_protocol(|fixture| {
        fixture.expect_call_succeeds();
        let (initial_bytes, initial_count) =
            (read_resident_bytes(), execution_log::get_count("large"));
        // Each client pipelines requests for 256 MiB, and more until its writes block.
        let requests = fixture
            .protocol
            .request
            .repeat(256 * MIB / LARGE_RESPONSE_BYTES);
        let connect = |_| fixture.connect_raw(&[&fixture.protocol.handshake]);
        let streams: Vec<_> = (0..READER_COUNT).map(connect).collect();
        let (mut sent_bytes, mut previous_progress) = ([0; READER_COUNT], (0, [0; READER_COUNT]));
        wait_until("the server stops reading", || {
            for (mut stream, sent_bytes) in streams.iter().zip(&mut sent_bytes) {
                while let Ok(written) = stream.write(&requests[*sent_bytes % requests.len()..]) {
                    *sent_bytes += written;
                    assert!(
                        *sent_bytes < 128 * MIB,
                        "the server applies no backpressure"
                    );
                }
            }
            fixture.expect_call_succeeds();
            run_until_idle(&fixture.server_runtime);
            let growth = read_resident_bytes().saturating_sub(initial_bytes);
            assert!(
                growth < 4 * MIB * READER_COUNT,
                "resident memory grew by {growth} bytes"
            );
            let progress = (
                execution_log::get_count("large") - initial_count,
                sent_bytes,
            );
            std::mem::replace(&mut previous_progress, progress) == progress
                && progress.0 > READER_COUNT
        });
        fixture.expect_recovery(streams, |_| {});
    });
}

#[test]
fn excess_compute_jobs_are_shed_without_starving_other_work() {
    const QUEUE_LIMIT: usize = 32;
    run_isolated_strict(|| {
        let settings = ExecSettings {
            compute_threads: 1,
            queue_limit: QUEUE_LIMIT,
            ..ExecSettings::default()
        };
        let server_runtime = Runtime::builder().pollers(2).with(settings);
        let server_runtime = server_runtime.build().unwrap();
        let _entered = server_runtime.enter();
        // A flood job blocks the compute thread until it receives a permit or the channel closes.
        let (permit_sender, permit_receiver) = mpsc::channel::<()>();
        let permit_receiver = Arc::new(Mutex::new(permit_receiver));
        let server = http::Server::new(async move |request: http::Request| {
            let permit_receiver = permit_receiver.clone();
            match request.path() {
                "/flood" => {
                    let job = wf::go("flood", move || _ = permit_receiver.lock().unwrap().recv());
                    job.unless_full().await.map(|()| "flood")
                }
                "/urgent" => wf::go("urgent", || "urgent").await,
                _ => Ok("plain"),
            }
        });
        let server = server.start("127.0.0.1:0").unwrap();
        let client = http::Client::new();
        let get = |path: &str| client.get(format!("http://{}{path}", server.address()));

        let (sender, statuses) = mpsc::channel();
        for _ in 0..10 * QUEUE_LIMIT {
            let sender = sender.clone();
            get("/flood").start(move |reply| _ = sender.send(reply.map(|reply| reply.status)));
        }
        let receive_status = || statuses.recv().unwrap().unwrap();
        let mut shed_count = 0;
        // The running job may or may not count towards `queue_limit`.
        while shed_count < 9 * QUEUE_LIMIT - 1 {
            assert_eq!(receive_status(), http::Status::SERVICE_UNAVAILABLE);
            shed_count += 1;
        }
        wait_until("only queued jobs remain in flight", || {
            server.in_flight() <= QUEUE_LIMIT + 1
        });
        assert_eq!(get("/").text().wait().unwrap(), "plain");

        let (sender, urgent_receiver) = mpsc::channel();
        get("/urgent")
            .text()
            .start(move |text| _ = sender.send(text));
        let mut permit_count = 0;
        let text = loop {
            assert!(
                permit_count < QUEUE_LIMIT - 1,
                "the `flood` queue starved the `urgent` queue"
            );
            permit_sender.send(()).unwrap();
            permit_count += 1;
            if let Ok(text) =
                urgent_receiver.recv_timeout(ms(20 * permit_count as u64 * permit_count as u64))
            {
                break text;
            }
        };
        assert_eq!(text.unwrap(), "urgent");

        drop(permit_sender);
        let served =
            (shed_count..10 * QUEUE_LIMIT).filter(|_| receive_status() == http::Status::OK);
        assert!(served.count() >= QUEUE_LIMIT);
        assert_eq!(get("/flood").text().wait().unwrap(), "flood");
        wait_until("the server is idle", || server.in_flight() == 0);
    });
}
