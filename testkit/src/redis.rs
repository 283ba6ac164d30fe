//! Real Redis and Valkey servers, each with its own port and temporary directory.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use crate::{Process, allocate_address, find_program};

/// The names of the Redis and Valkey server programs.
pub const PROGRAMS: [&str; 2] = ["redis-server", "valkey-server"];

/// A running server process, which is killed when this is dropped.
#[derive(Debug)]
pub struct Redis {
    /// The listening address.
    pub address: SocketAddr,
    program_name: &'static str,
    process: Option<Process>,
    directory: PathBuf,
    is_sentinel: bool,
}

/// Returns the command that runs a server at `address` without persistence.
pub fn command(address: SocketAddr) -> Option<Command> {
    build_command(PROGRAMS[0], None, address)
}

fn build_command(
    program_name: &str,
    config_file: Option<&str>,
    address: SocketAddr,
) -> Option<Command> {
    let mut command = find_program(program_name)?;
    command.args(config_file).args(["--save", ""]);
    command.args(["--bind", &address.ip().to_string()]);
    command.args(["--port", &address.port().to_string()]);
    Some(command)
}

impl Redis {
    /// Starts `redis-server` with `directives` as its configuration. A `sentinel` directive selects
    /// sentinel mode.
    pub fn start(directives: &[&str]) -> Option<Self> {
        Self::start_program(PROGRAMS[0], directives)
    }

    /// As [`start`](Self::start), with one of [`PROGRAMS`].
    pub fn start_program(program_name: &'static str, directives: &[&str]) -> Option<Self> {
        let (address, config) = (allocate_address(), directives.join("\n"));
        let name = format!("wf-redis-{}-{}", std::process::id(), address.port());
        let mut server = Self {
            address,
            program_name,
            process: None,
            directory: env::temp_dir().join(name),
            is_sentinel: config.contains("sentinel"),
        };
        fs::create_dir_all(&server.directory).expect("failed to create the server's directory");
        fs::write(server.directory.join("redis.conf"), config + "\n")
            .expect("failed to write redis.conf");
        server.launch().map(|()| server)
    }

    fn launch(&mut self) -> Option<()> {
        let mut command = build_command(self.program_name, Some("redis.conf"), self.address)?;
        command.current_dir(&self.directory);
        command.args(self.is_sentinel.then_some("--sentinel"));
        self.process = Some(Process::spawn_server(&mut command, self.address));
        Some(())
    }

    /// Kills the process with SIGKILL.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Kills the process if it is running, and starts a new one on the same port.
    pub fn restart(&mut self) {
        self.kill();
        self.launch()
            .expect("the program was found at the first start");
    }

    /// Sends the signal `name`, such as `STOP`.
    pub fn signal(&self, name: &str) {
        self.process
            .as_ref()
            .expect("the server is running")
            .send_signal(name);
    }

    /// The server's URL, without credentials.
    pub fn url(&self) -> String {
        format!("redis://{}", self.address)
    }

    /// The server's working directory.
    pub fn directory(&self) -> &Path {
        &self.directory
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        self.kill();
        let _ = fs::remove_dir_all(&self.directory);
    }
}
