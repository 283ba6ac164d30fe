//! librdkafka's mock cluster, in a child process.

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{ChildStdout, Command, Stdio};
use std::sync::{Mutex, OnceLock};

use wf_testkit::Process;

/// Compiles `source` against librdkafka, into the directory of the test binary. Returns `None` if
/// the library is not installed.
pub(crate) fn compile(name: &str, source: &str) -> Option<PathBuf> {
    let program = std::env::current_exe().unwrap().with_file_name(name);
    // Several test processes may compile it concurrently.
    let temporary_path = program.with_extension(std::process::id().to_string());
    let mut cc = Command::new("cc");
    cc.args(["-O2", "-x", "c", "-", "-lrdkafka", "-o"])
        .arg(&temporary_path);
    let mut cc = cc
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .ok()?;
    cc.stdin.take()?.write_all(source.as_bytes()).unwrap();
    let output = cc.wait_with_output().unwrap();
    if !output.status.success() {
        let stderr = String::from_utf8_lossy(&output.stderr);
        let is_library_missing = stderr.contains("rdkafka.h") || stderr.contains("-lrdkafka");
        assert!(is_library_missing, "{stderr}");
        return None;
    }
    std::fs::rename(temporary_path, &program).unwrap();
    Some(program)
}

/// A cluster whose broker ids start at 1. Each partition retains its last 5 MB.
pub(crate) struct MockCluster {
    pub(crate) brokers: String,
    process: Mutex<(Process, BufReader<ChildStdout>)>,
}

impl MockCluster {
    pub(crate) fn start(brokers: u32) -> Option<Self> {
        static PROGRAM: OnceLock<Option<PathBuf>> = OnceLock::new();
        let program = PROGRAM.get_or_init(|| compile("kafka-mock", include_str!("mock.c")));
        let Some(program) = program else {
            wf_testkit::report_missing("librdkafka-dev");
            return None;
        };
        let mut command = Command::new(program);
        command.arg(brokers.to_string()).stdin(Stdio::piped());
        let mut child = Process(command.stdout(Stdio::piped()).spawn().unwrap());
        let (mut output, mut line) = (BufReader::new(child.0.stdout.take()?), String::new());
        output.read_line(&mut line).unwrap();
        Some(Self {
            brokers: line.trim().into(),
            process: Mutex::new((child, output)),
        })
    }

    /// Runs commands of `mock.c`, separated by semicolons.
    pub(crate) fn run(&self, commands: &str) {
        let (process, output) = &mut *self.process.lock().unwrap();
        for command in commands.split(';') {
            writeln!(process.0.stdin.as_ref().unwrap(), "{}", command.trim()).unwrap();
            let mut status_line = String::new();
            output.read_line(&mut status_line).unwrap();
            assert_eq!(status_line, "0\n", "{command}");
        }
    }
}
