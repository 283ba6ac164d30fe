//! Helpers shared by wf's tests: external data and programs, mock servers, and waiting.
//!
//! A missing test dependency causes a skip, or a failure when `CI` is set.

mod allocations;
#[cfg(feature = "kafka")]
pub mod kafka;
mod mock;
pub mod mysql;
mod ports;
#[cfg(feature = "proxy")]
pub mod proxy;
pub mod redis;
#[cfg(feature = "runtime")]
mod runtime;
#[cfg(feature = "tls")]
pub mod tls;
pub mod usage;

use std::env;
use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

pub use allocations::{AllocationStats, CountingAllocator};
pub use mock::{MockConnection, MockServer, RefusingAddress, UnresponsiveAddress};
pub use ports::allocate_address;
#[cfg(feature = "runtime")]
pub use runtime::{StartedFuture, TestRuntime, poll_by_ref, poll_once, run_until_idle, wait};

/// The timeout for any event that a test waits for.
pub const TEST_TIMEOUT: Duration = Duration::from_secs(30);

/// Returns the subdirectory `name` of the public test data in `WF_CORPORA`.
pub fn find_corpus(name: &str) -> Option<PathBuf> {
    let resolved_path = env::var_os("WF_CORPORA").map(|root| PathBuf::from(root).join(name));
    if resolved_path.is_none() {
        report_skip(&format!(
            "WF_CORPORA is not set, and the corpus {name} is required"
        ));
    }
    resolved_path
}

/// Returns a command for the program `name`, with the proxy environment variables removed.
pub fn find_program(name: &str) -> Option<Command> {
    let path = env::var_os("PATH").unwrap_or_default();
    let resolved_path = env::split_paths(&path)
        .chain([PathBuf::from("/usr/sbin")])
        .map(|directory| directory.join(name))
        .find(|executable| executable.is_file());
    let Some(executable) = resolved_path else {
        report_missing(name);
        return None;
    };
    Some(create_command(executable))
}

/// Returns a command for the example program `name`, which `cargo test` builds.
#[track_caller]
pub fn find_example(name: &str) -> Command {
    let executable = get_profile_directory().join("examples").join(name);
    assert!(
        executable.is_file(),
        "{name} is not built; run `cargo build --examples` first"
    );
    create_command(executable)
}

/// Returns the `target/PROFILE` directory that contains this executable, at any depth.
fn get_profile_directory() -> PathBuf {
    let program = env::current_exe().expect("failed to get the executable's path");
    let mut ancestors = program.ancestors();
    let profile = ancestors.find(|directory| directory.join("build").is_dir());
    profile
        .expect("the executable is outside Cargo's target directory")
        .into()
}

fn create_command(executable: PathBuf) -> Command {
    let mut command = Command::new(executable);
    for variable in ["http_proxy", "https_proxy", "all_proxy"] {
        command.env_remove(variable);
        command.env_remove(variable.to_uppercase());
    }
    command
}

/// Reports that the test is skipped because `dependency` is not installed. Panics if `CI` is set.
pub fn report_missing(dependency: &str) {
    assert!(env::var_os("CI").is_none(), "{dependency} is not installed");
    report_skip(&format!("{dependency} is not installed"));
}

fn report_skip(reason: &str) {
    let thread = std::thread::current();
    let test = thread.name().unwrap_or("test");
    // The test harness captures `eprintln!`, but not direct writes to stderr.
    let _ = writeln!(std::io::stderr(), "skipped {test}: {reason}");
}

/// Polls `condition` until it is true. Panics with `description` after [`TEST_TIMEOUT`].
#[track_caller]
pub fn wait_until(description: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + TEST_TIMEOUT;
    while !condition() {
        assert!(
            Instant::now() < deadline,
            "timed out waiting until {description}"
        );
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// A child process that is killed when this is dropped.
#[derive(Debug)]
pub struct Process(pub Child);

impl Process {
    /// Starts a server and waits until it accepts connections at `address`.
    #[track_caller]
    pub fn spawn_server(command: &mut Command, address: SocketAddr) -> Self {
        let child = command.stdout(Stdio::null()).spawn();
        let mut process = Self(child.expect("failed to spawn the server"));
        wait_until("the server listens", || {
            let exit_status = process
                .0
                .try_wait()
                .expect("failed to get the server's exit status");
            assert!(
                exit_status.is_none(),
                "{command:?} exited before listening: {exit_status:?}"
            );
            TcpStream::connect(address).is_ok()
        });
        process
    }

    /// Sends the signal `name`, such as `TERM` or `STOP`.
    pub fn send_signal(&self, name: &str) {
        let shell_command = format!("kill -s {name} {}", self.0.id());
        let status = Command::new("sh").args(["-c", &shell_command]).status();
        assert!(
            status.expect("failed to run sh").success(),
            "{shell_command} failed"
        );
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
