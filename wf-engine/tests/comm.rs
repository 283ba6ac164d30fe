//! The communicator's examples, and graceful shutdowns and restarts of processes.
#![cfg(feature = "http")]

use std::io::{BufRead, Read};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use wf::Task;
use wf_testkit::{MockConnection, Process, allocate_address, find_example, wait_until};

fn start_example(name: &str) -> (Process, SocketAddr) {
    let (mut command, address) = (find_example(name), allocate_address());
    command.args(["--pollers", "2", "--listen", &address.to_string()]);
    (Process::spawn_server(&mut command, address), address)
}

fn read_line(stream: &mut MockConnection) -> String {
    let mut line = String::new();
    stream.read_line(&mut line).unwrap();
    line
}

fn wait_for_exit(process: &mut Process) -> ExitStatus {
    wait_until("the process exits", || {
        process.0.try_wait().unwrap().is_some()
    });
    process.0.wait().unwrap()
}

#[test]
fn custom_protocol_makes_three_calls_on_one_connection() {
    let output = find_example("custom_protocol").output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let mut lines: Vec<_> = str::from_utf8(&output.stdout).unwrap().lines().collect();
    lines.sort();
    assert_eq!(
        lines,
        [
            "connections: 1",
            "hi -> HI",
            "slower -> SLOWER",
            "the slowest of all -> THE SLOWEST OF ALL"
        ]
    );
}

#[test]
fn chat_broadcasts_every_line_and_a_shutdown_message() {
    let (mut chat, address) = start_example("chat");
    let mut members = [(); 3].map(|()| MockConnection::connect(address));
    for member in &mut members {
        assert!(read_line(member).starts_with("* welcome"));
    }
    let sender = &mut members[0];
    let name = sender.stream().local_addr().unwrap();
    // The burst exceeds the capacity of a member's push queue.
    let burst: String = (0..300).map(|index| format!("line {index}\r\n")).collect();
    sender.send(burst);
    for member in &mut members {
        for index in 0..300 {
            assert_eq!(read_line(member), format!("{name}: line {index}\n"));
        }
    }
    chat.send_signal("INT");
    for mut member in members {
        assert_eq!(read_line(&mut member), "* the room is closing\n");
    }
    assert!(wait_for_exit(&mut chat).success());
}

/// Tasks that send POST requests, which are never retried, until `finish` is called.
struct LoadGenerator {
    state: Arc<LoadState>,
    callers: Vec<wf::JoinHandle<wf::Result<()>>>,
}

#[derive(Default)]
struct LoadState {
    is_stopped: AtomicBool,
    response_count: AtomicUsize,
    last_response: Mutex<String>,
}

impl LoadGenerator {
    fn start(address: SocketAddr) -> Self {
        let (state, shared_client) = (Arc::<LoadState>::default(), wf::http::Client::new());
        let caller = |caller_index| {
            let (state, shared_client) = (state.clone(), shared_client.clone());
            wf::spawn(async move {
                while !state.is_stopped.load(Ordering::SeqCst) {
                    // One caller makes a new connection each time.
                    let client = if caller_index == 0 {
                        wf::http::Client::new()
                    } else {
                        shared_client.clone()
                    };
                    let reply = client
                        .post(format!("http://{address}/"))
                        .body("pay")
                        .text()
                        .await?;
                    *state.last_response.lock().unwrap() = reply;
                    state.response_count.fetch_add(1, Ordering::SeqCst);
                }
                Ok(())
            })
        };
        let callers = (0..8).map(caller).collect();
        Self { state, callers }
    }

    fn wait_for_responses(&self) {
        let response_count = || self.state.response_count.load(Ordering::SeqCst);
        let target_count = response_count() + 100;
        wait_until("100 more responses arrive", || {
            response_count() >= target_count
        });
    }

    /// Stops the tasks. Panics if any request failed.
    fn finish(self) {
        self.state.is_stopped.store(true, Ordering::SeqCst);
        for caller in self.callers {
            caller.wait().unwrap().unwrap();
        }
    }
}

/// The PID of a process that `graceful_restart` started. Dropping it sends SIGTERM.
struct Successor(String);

impl Successor {
    fn signal(&self, name: &str) -> bool {
        let command = format!("kill -s {name} {}", self.0.trim());
        Command::new("sh")
            .args(["-c", &command])
            .status()
            .unwrap()
            .success()
    }
}

impl Drop for Successor {
    fn drop(&mut self) {
        self.signal("TERM");
    }
}

#[test]
fn graceful_restart_loses_no_request() {
    let (mut first, address) = start_example("graceful_restart");
    let (load, mut seen_pids) = (
        LoadGenerator::start(address),
        vec![format!("{}\n", first.0.id())],
    );
    let mut wait_for_successor = || {
        let mut id = String::new();
        wait_until("a new process responds", || {
            id = load.state.last_response.lock().unwrap().clone();
            !seen_pids.contains(&id)
        });
        seen_pids.push(id.clone());
        id
    };
    load.wait_for_responses();
    first.send_signal("HUP");
    let mut current = Successor(wait_for_successor());
    assert!(wait_for_exit(&mut first).success());
    for _ in 0..2 {
        load.wait_for_responses();
        assert!(current.signal("HUP"));
        current.0 = wait_for_successor();
    }
    load.wait_for_responses();
    load.finish();
    drop(current);
    wait_until("the last process has exited", || {
        TcpStream::connect(address).is_err()
    });
}

/// Starts `http_echo` as systemd would, with `listener` as descriptor 3.
fn start_with_listener(listener: &TcpListener) -> Process {
    let script =
        r#"LISTEN_PID=$$ LISTEN_FDS=1 exec "$0" --pollers 2 --listen unusable 3<&0 </dev/null"#;
    let mut command = Command::new("sh");
    command
        .args(["-c", script])
        .arg(find_example("http_echo").get_program());
    let socket = OwnedFd::from(listener.try_clone().unwrap());
    Process(command.stdin(socket).spawn().unwrap())
}

#[test]
fn consecutive_processes_on_a_listen_fds_socket_lose_no_request() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (mut server, load) = (
        start_with_listener(&listener),
        LoadGenerator::start(listener.local_addr().unwrap()),
    );
    for _ in 0..3 {
        load.wait_for_responses();
        server.send_signal("TERM");
        assert!(wait_for_exit(&mut server).success());
        // Until the next one starts, connections wait in the backlog.
        server = start_with_listener(&listener);
    }
    load.wait_for_responses();
    load.finish();
}

/// Returns an `http_echo` process that received SIGTERM while waiting for a request body.
fn start_and_terminate_during_request() -> (Process, MockConnection) {
    let (server, address) = start_example("http_echo");
    let mut stream = MockConnection::connect(address);
    let head = "POST / HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 4\r\n\r\n";
    stream.send(head);
    assert!(read_line(&mut stream).contains("100"));
    server.send_signal("TERM");
    wait_until("the server stops accepting", || {
        TcpStream::connect(address).is_err()
    });
    (server, stream)
}

#[test]
fn a_signal_lets_a_request_finish() {
    let (mut server, mut stream) = start_and_terminate_during_request();
    stream.send(b"body");
    let mut reply = String::new();
    stream.read_to_string(&mut reply).unwrap();
    assert!(
        reply.contains(" 200 ") && reply.ends_with("body"),
        "{reply}"
    );
    drop(stream);
    assert!(wait_for_exit(&mut server).success());
}

#[test]
fn a_second_signal_terminates_the_process_immediately() {
    let (mut server, _stream) = start_and_terminate_during_request();
    server.send_signal("TERM");
    assert_eq!(
        wait_for_exit(&mut server).signal(),
        Some(signal_hook::consts::SIGTERM)
    );
}
