//! Detached tasks, blocked pollers and process-wide settings, as an application sees them.
#![cfg(feature = "http")]

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Once, mpsc};
use std::time::Duration;

use wf::{Error, Runtime, RuntimeSettings, Task, http, ms};
use wf_testkit::{MockConnection, wait_until};

const LONG_TIMEOUT: Duration = Duration::from_secs(60);

static LOG: Mutex<Vec<u8>> = Mutex::new(Vec::new());

struct LogWriter;

impl Write for LogWriter {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        LOG.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// Builds a runtime with one poller, in a process that captures its log.
fn build_runtime(settings: RuntimeSettings) -> Runtime {
    static SUBSCRIBER: Once = Once::new();
    SUBSCRIBER.call_once(|| tracing_subscriber::fmt().with_writer(|| LogWriter).init());
    let builder = Runtime::builder().settings(settings);
    builder.pollers(1).build().unwrap()
}

fn log_contains(fragments: &[&str]) -> bool {
    let log = String::from_utf8(LOG.lock().unwrap().clone()).unwrap();
    log.lines()
        .any(|line| fragments.iter().all(|fragment| line.contains(fragment)))
}

#[test]
fn a_graceful_server_stop_waits_for_dropped_and_detached_tasks() {
    let runtime = build_runtime(RuntimeSettings::default());
    let _entered = runtime.enter();
    let (sender, completed) = mpsc::channel();
    let server = http::Server::new(async move |request: http::Request| {
        let control = request.connection().server().clone();
        let job = |name| {
            let (control, sender) = (control.clone(), sender.clone());
            async move {
                control.stopped().await;
                wf::sleep(ms(50)).await;
                sender.send(name).unwrap();
            }
        };
        drop(wf::spawn(job("dropped")));
        wf::spawn(job("detached")).detach();
        control.begin_stop();
        "stopping"
    });
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut client = MockConnection::connect(listener.local_addr().unwrap());
    client.send("GET / HTTP/1.0\r\n\r\n").shutdown_write();
    server.run(listener).unwrap();
    let mut names: Vec<_> = completed.try_iter().collect();
    names.sort_unstable();
    assert_eq!(names, ["detached", "dropped"]);
}

#[test]
fn the_failure_of_a_detached_task_is_logged() {
    async fn fail(message: &str) -> wf::Result<Vec<u8>> {
        Err(Error::other(message))
    }
    let runtime = build_runtime(RuntimeSettings::default());
    let entered = runtime.enter();
    wf::spawn(fail("by detach")).detach();
    drop(wf::spawn(fail("by drop")));
    fail("by Task::detach").detach(LONG_TIMEOUT);
    wf::spawn(async { Err::<(), _>(std::io::Error::other("by io::Error")) }).detach();
    wf::spawn(async { Err::<(), _>("by String".to_owned()) }).detach();
    wf::spawn(async { Err::<(), _>("by &str") }).detach();
    drop(wf::spawn(async { panic!("by panic") }));
    let completed = wf::spawn(fail("before detach"));
    wf::spawn(fail("joined")).wait().unwrap().unwrap_err();
    completed.detach();
    drop(entered);
    assert!(runtime.shut_down(LONG_TIMEOUT).unwrap());
    for message in [
        "by detach",
        "by drop",
        "by Task::detach",
        "by io::Error",
        "by String",
        "by &str",
        "by panic",
        "before detach",
    ] {
        assert!(
            log_contains(&["detached task failed", message]),
            "{message}"
        );
    }
    assert!(!log_contains(&["detached task failed", "joined"]));
}

#[test]
fn a_blocked_poller_is_reported_with_its_request_while_it_is_blocked() {
    let runtime = build_runtime(RuntimeSettings::default());
    let _entered = runtime.enter();
    let mutex = Arc::new(Mutex::new(()));
    let has_returned = Arc::new(AtomicBool::new(false));
    let shared = (mutex.clone(), has_returned.clone());
    let server = http::Server::new(async move |request: http::Request| {
        if !request.path().starts_with("/orders") {
            return "not blocked";
        }
        wf::sleep(ms(1)).await;
        drop(shared.0.lock());
        shared.1.store(true, SeqCst);
        "unblocked"
    });
    let server = server.start("127.0.0.1:0").unwrap();
    // The watchdog parks during this idle period, so the request must unpark it.
    std::thread::sleep(ms(500));

    let _guard = mutex.lock().unwrap();
    let mut client = MockConnection::connect(server.address());
    // The watchdog must not report the remainder of this longer label.
    client.send("GET /an/earlier/request/with/a/long/path HTTP/1.1\r\nHost: a\r\n\r\n");
    client.send("GET /orders/7?token=secret HTTP/1.0\r\n\r\n");
    wait_until("the blocked request is logged", || {
        log_contains(&["WARN", "a poller is blocked", "GET /orders/7"])
    });
    let in_flight = wf_poller::observe::list_in_flight();
    assert!(
        in_flight
            .iter()
            .any(|entry| entry.phase == "blocked" && entry.subject.detail == "GET /orders/7")
    );
    assert!(!has_returned.load(SeqCst));
    assert!(!log_contains(&["token=secret"]));
}

/// Reruns the current test alone in a child process, after the shell command `setup`, and asserts
/// that it passes. Returns `false` in that child.
fn run_in_child_process(setup: &str) -> bool {
    const CHILD_VARIABLE: &str = "WF_TEST_CHILD";
    if std::env::var_os(CHILD_VARIABLE).is_some() {
        return false;
    }
    let mut child = std::process::Command::new("sh");
    child.args(["-c", &format!(r#"{setup} && exec "$0" --exact "$1""#)]);
    child.arg(std::env::current_exe().unwrap());
    child.arg(std::thread::current().name().unwrap());
    let output = child.env(CHILD_VARIABLE, "1").output().unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout);
    assert!(stdout.contains("1 passed"), "{output:?}");
    true
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "reads /proc")]
fn a_host_program_can_keep_its_descriptor_limit() {
    if run_in_child_process("ulimit -Sn 200") {
        return;
    }
    for raise_descriptor_limit in [false, true] {
        let runtime = build_runtime(RuntimeSettings {
            raise_descriptor_limit,
            ..RuntimeSettings::default()
        });
        let _entered = runtime.enter();
        let server = http::Server::new(async |_: http::Request| "hello");
        let _server = server.start("127.0.0.1:0").unwrap();
        let limits = std::fs::read_to_string("/proc/self/limits").unwrap();
        let (_, row) = limits.split_once("Max open files").unwrap();
        let soft_limit = row.split_whitespace().next().unwrap();
        assert_eq!(soft_limit != "200", raise_descriptor_limit);
    }
}

/// Returns whether glibc unmaps a freed block of `size` bytes, which it does if `size` exceeds its
/// mmap threshold. The call raises that threshold to at least `size`.
fn is_freed_block_unmapped(size: usize) -> bool {
    let block = std::hint::black_box(Vec::<u8>::with_capacity(size));
    let address = block.as_ptr().addr();
    drop(block);
    let parse_address = |text| usize::from_str_radix(text, 16).unwrap();
    let mappings = std::fs::read_to_string("/proc/self/maps").unwrap();
    !mappings.lines().any(|line| {
        let (start, end) = line.split_once(' ').unwrap().0.split_once('-').unwrap();
        (parse_address(start)..parse_address(end)).contains(&address)
    })
}

#[test]
#[cfg_attr(
    not(all(target_os = "linux", target_env = "gnu")),
    ignore = "requires glibc"
)]
fn a_host_program_can_keep_its_allocator_thresholds() {
    if run_in_child_process("unset GLIBC_TUNABLES LD_PRELOAD") {
        return;
    }
    for (tune_allocator, block_size) in [(false, 3 << 20), (true, 6 << 20)] {
        let runtime = build_runtime(RuntimeSettings {
            tune_allocator,
            ..RuntimeSettings::default()
        });
        let _entered = runtime.enter();
        let server = http::Server::new(async |_: http::Request| "hello");
        let server = server.start("127.0.0.1:0").unwrap();
        let mut client = MockConnection::connect(server.address());
        client.send("POST / HTTP/1.0\r\nContent-Length: 300000\r\n\r\n");
        assert!(
            client
                .send([0; 300_000])
                .receive_to_end()
                .ends_with(b"hello")
        );
        assert_eq!(is_freed_block_unmapped(block_size), !tune_allocator);
    }
}
