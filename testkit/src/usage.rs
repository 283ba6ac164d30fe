//! Resource usage of this process, and process isolation for tests that measure it.

use std::process::Command;
use std::{env, fs, thread};

/// Environment variable that is set in the child process of [`run_isolated`].
const ISOLATED_VARIABLE: &str = "WF_TEST_ISOLATED";

/// Runs `test` in a child process in which no other test runs. Call it from the test's own thread,
/// whose name selects the test to run.
#[track_caller]
pub fn run_isolated(test: impl FnOnce()) {
    if env::var_os(ISOLATED_VARIABLE).is_some() {
        return test();
    }
    let thread = thread::current();
    let name = thread.name().expect("the test thread has no name");
    let mut command =
        Command::new(env::current_exe().expect("failed to get the executable's path"));
    command.args([name, "--exact", "--include-ignored", "--nocapture"]);
    let output = command
        .env(ISOLATED_VARIABLE, "1")
        .output()
        .expect("failed to spawn the test process");
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    let passed = output.status.success() && stdout.contains(" 1 passed");
    assert!(passed, "{stdout}{stderr}");
    for line in stderr.lines() {
        match line.split_once(": ") {
            Some((test, reason)) if test.starts_with("skipped ") => crate::report_skip(reason),
            _ => eprintln!("{line}"),
        }
    }
}

/// Returns the number of open descriptors of this process.
pub fn count_open_descriptors() -> usize {
    // Exclude the descriptor of the directory listing.
    fs::read_dir("/dev/fd")
        .expect("failed to read /dev/fd")
        .count()
        - 1
}

/// Returns the anonymous resident memory of this process, in bytes. Linux only.
pub fn read_resident_bytes() -> usize {
    let status = fs::read_to_string("/proc/self/status").expect("failed to read /proc/self/status");
    let mut tokens = status.split_whitespace();
    tokens.find(|&token| token == "RssAnon:");
    let resident_kib = tokens
        .next()
        .and_then(|digits| digits.parse::<usize>().ok());
    resident_kib.expect("RssAnon is missing from /proc/self/status") * 1024
}
