//! Runs the gateway example with a temporary configuration file, and starts origins for it.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;
use wf::Task;
use wf::comm::Running;
use wf::http::{Client, Request, Server};
use wf_testkit::tls::Certificate;
use wf_testkit::{Process, allocate_address, find_example, wait_until};

pub(crate) const SAMPLE_CONFIG: &str = include_str!("../../examples/gateway.toml");

/// Returns a command that runs the example in `directory`, with the configuration `text`.
pub(crate) fn create_command(directory: &TempDir, text: &str) -> Command {
    fs::write(directory.path().join("g.toml"), text).unwrap();
    let mut command = find_example("gateway");
    command
        .current_dir(directory)
        .env_clear()
        .args(["--config", "g.toml"]);
    command
}

/// Returns the stdout of `--check`, or its stderr if it fails.
pub(crate) fn check_config_with(
    text: &str,
    configure: impl FnOnce(&mut Command) -> &mut Command,
) -> Result<String, String> {
    let directory = tempfile::tempdir().unwrap();
    let output = configure(create_command(&directory, text).arg("--check"))
        .output()
        .unwrap();
    match output.status.code() {
        Some(0) => Ok(String::from_utf8(output.stdout).unwrap()),
        Some(1) => Err(String::from_utf8(output.stderr).unwrap()),
        _ => panic!("{output:?}"),
    }
}

pub(crate) fn check_config(text: &str) -> Result<String, String> {
    check_config_with(text, |command| command)
}

/// Starts a server that responds with `name` and the request's target.
pub(crate) fn start_origin(name: &'static str) -> Running {
    let handler = async move |request: Request| format!("{name} {}", request.target());
    Server::new(handler).start("127.0.0.1:0").unwrap()
}

/// Returns a configuration that routes every request to `origin`, through the upstream `name`.
pub(crate) fn format_config(name: &str, origin: &Running) -> String {
    let address = origin.address();
    format!("[upstreams.{name}]\nmembers = ['{address}']\n[[routes]]\nupstream = '{name}'\n")
}

/// Writes a new self-signed certificate for `localhost` and its key. Returns the certificate's path.
pub(crate) fn write_certificate(directory: &TempDir, name: &str) -> PathBuf {
    Certificate::self_signed(&["localhost"])
        .write_files(directory.path(), name)
        .0
}

pub(crate) struct Gateway {
    pub(crate) process: Process,
    pub(crate) address: SocketAddr,
    pub(crate) directory: TempDir,
    client: Client,
}

impl Gateway {
    pub(crate) fn start(text: &str) -> Self {
        Self::start_in(tempfile::tempdir().unwrap(), text, &[])
    }

    pub(crate) fn start_in(directory: TempDir, text: &str, variables: &[(&str, &str)]) -> Self {
        let (mut command, address) = (create_command(&directory, text), allocate_address());
        command
            .args(["--listen", &address.to_string()])
            .envs(variables.iter().copied());
        command.stderr(File::create(directory.path().join("log")).unwrap());
        Self {
            process: Process::spawn_server(&mut command, address),
            address,
            directory,
            client: Client::new(),
        }
    }

    pub(crate) fn read_log(&self) -> String {
        fs::read_to_string(self.directory.path().join("log")).unwrap()
    }

    /// Reloads with the configuration `text`, and returns the log of that reload.
    pub(crate) fn reload(&self, text: &str) -> String {
        let previous_len = self.read_log().len();
        fs::write(self.directory.path().join("g.toml"), text).unwrap();
        self.process.send_signal("HUP");
        wait_until("the reload has ended", || {
            let new = &self.read_log()[previous_len..];
            new.ends_with('\n') && (new.contains("reloaded the") || new.contains("reload failed"))
        });
        self.read_log().split_off(previous_len)
    }

    pub(crate) fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    pub(crate) fn get(&self, path: &str) -> String {
        self.client.get(self.url(path)).text().wait().unwrap()
    }
}
