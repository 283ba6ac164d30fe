//! Creates a case's files, and starts its backend and servers.
//!
//! Every process listens on loopback, and is killed when its handle is dropped.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;
use wf_bench::machine::{Cores, run_on_cores};
use wf_testkit::{Process, allocate_address};

use crate::case::{Case, FILE_PATH, FLOOR, Metric, Program, REDIS_ENTRIES, Workload};
use crate::connection::{self, IO_TIMEOUT};
use crate::load::LoadGenerator;
use crate::nginx;
use crate::traffic::{STORED_KEY, encode_redis_request};

pub(crate) const CERT_FILE: &str = "cert.pem";
pub(crate) const KEY_FILE: &str = "key.pem";

/// The resources that all servers of one case share.
pub(crate) struct Fixture {
    pub(crate) case: Case,
    cores: Cores,
    backend: Option<Server>,
    directory: TempDir,
}

/// A running server process.
pub(crate) struct Server {
    process: Process,
    pub(crate) address: SocketAddr,
}

impl Fixture {
    /// Creates the fixture. Its backend, if any, inherits the caller's CPU affinity.
    pub(crate) fn new(case: Case, cores: Cores) -> Result<Self> {
        let directory = TempDir::new()?;
        if case.traffic.tls {
            generate_certificate(directory.path())?;
        }
        let address = allocate_address();
        let backend = match case.workload {
            Workload::File(_) => {
                std::fs::write(
                    directory.path().join(&FILE_PATH[1..]),
                    case.workload.create_body(),
                )?;
                None
            }
            Workload::Proxy(length) => {
                let mut floor = create_built_command(FLOOR, address)?;
                floor.arg(format!("--body-bytes={length}"));
                Some(Server::start(&mut floor, address)?)
            }
            Workload::FanOut => {
                let redis = Server::start(&mut create_redis_command(address)?, address)?;
                for (key, value) in REDIS_ENTRIES {
                    redis.set_redis_key(key, value)?;
                }
                Some(redis)
            }
            _ => None,
        };
        Ok(Self {
            case,
            cores,
            backend,
            directory,
        })
    }

    pub(crate) fn directory(&self) -> &Path {
        self.directory.path()
    }

    pub(crate) fn backend(&self) -> Result<SocketAddr> {
        Ok(self
            .backend
            .as_ref()
            .context("the case has no backend")?
            .address)
    }

    /// Starts a new server process on the measured core.
    pub(crate) fn start_server(&self, program: Program) -> Result<Server> {
        let address = allocate_address();
        let mut command = match program {
            Program::Nginx | Program::NginxReopening => {
                nginx::create_command(self, address, program == Program::Nginx)?
            }
            Program::Redis => create_redis_command(address)?,
            _ => self.append_arguments(create_built_command(program, address)?)?,
        };
        if program == FLOOR {
            command.arg(format!("--pipeline={}", self.case.traffic.pipeline));
        }
        command.current_dir(self.directory());
        let cores = [self.cores.measured, self.cores.other];
        let core_count = 1 + usize::from(matches!(program, Program::TwoCores(_)));
        let server = run_on_cores(&cores[..core_count], || {
            Server::start(&mut command, address)
        })?;
        if let Workload::RedisGet(length) = self.case.workload {
            server.set_redis_key(STORED_KEY, &"x".repeat(length))?;
        }
        Ok(server)
    }

    /// Creates the case's load generator for `server`, without opening connections.
    pub(crate) fn create_load_generator(&self, server: &Server) -> Result<LoadGenerator> {
        let Case {
            traffic, workload, ..
        } = self.case;
        let tls = traffic
            .tls
            .then(|| connection::create_tls_config(&self.directory().join(CERT_FILE)));
        LoadGenerator::new(
            server.address,
            traffic,
            tls.transpose()?,
            workload.create_expected_response(),
        )
    }

    /// Appends the workload's arguments, which are the same for wf's examples and the peers.
    fn append_arguments(&self, mut command: Command) -> Result<Command> {
        match self.case.workload {
            Workload::Hello(length) => command.args(["--body-bytes", &length.to_string()]),
            Workload::File(_) => command.args(["--root", "."]),
            Workload::Proxy(_) => command.args(["--upstream", &self.backend()?.to_string()]),
            Workload::FanOut => command.args(["--redis", &format!("redis://{}", self.backend()?)]),
            Workload::Stream {
                chunk_count,
                chunk_bytes,
            } => command.args([
                format!("--chunk-count={chunk_count}"),
                format!("--body-bytes={chunk_bytes}"),
            ]),
            Workload::BodyLength(_) | Workload::RedisGet(_) => &mut command,
        };
        if self.case.traffic.tls {
            command.args(["--cert", CERT_FILE, "--key", KEY_FILE]);
        }
        if self.case.metric == Metric::LatencyUnderCompute {
            command.arg("--busy-compute");
        }
        Ok(command)
    }
}

impl Server {
    fn start(command: &mut Command, address: SocketAddr) -> Result<Self> {
        let child = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn();
        let mut process = Process(child.with_context(|| format!("cannot run {command:?}"))?);
        wait_until("the server listens", || {
            if let Some(status) = process.0.try_wait()? {
                bail!("{command:?} exited with {status}");
            }
            Ok(TcpStream::connect(address).is_ok())
        })?;
        Ok(Self { process, address })
    }

    pub(crate) fn pid(&self) -> u32 {
        self.process.0.id()
    }

    /// Sends a Redis `SET` command to this server.
    fn set_redis_key(&self, key: &str, value: &str) -> Result<()> {
        let mut stream = TcpStream::connect(self.address)?;
        stream.set_read_timeout(Some(IO_TIMEOUT))?;
        stream.write_all(encode_redis_request(&["SET", key, value]).as_bytes())?;
        let mut response = [0; 5];
        stream.read_exact(&mut response)?;
        ensure!(
            &response == b"+OK\r\n",
            "Redis did not return +OK for SET {key}"
        );
        Ok(())
    }

    /// Sends SIGTERM, waits for the process to exit, and returns its stdout.
    pub(crate) fn terminate(mut self) -> Result<String> {
        self.process.send_signal("TERM");
        let child = &mut self.process.0;
        wait_until("the server exits", || Ok(child.try_wait()?.is_some()))?;
        let output = child
            .stdout
            .take()
            .context("the server's stdout is not piped")?;
        Ok(std::io::read_to_string(output)?)
    }
}

/// Returns a command for the installed executable `name`.
pub(crate) fn find_program(name: &str) -> Result<Command> {
    wf_testkit::find_program(name).with_context(|| format!("{name} is not installed"))
}

/// Runs `command` to completion, and returns its stdout.
pub(crate) fn capture_stdout(command: &mut Command) -> Result<String> {
    let output = command
        .output()
        .with_context(|| format!("cannot run {command:?}"))?;
    let [stdout_text, stderr_text] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    ensure!(
        output.status.success(),
        "{command:?} failed: {stdout_text}{stderr_text}"
    );
    Ok(stdout_text.into())
}

/// Returns a command for an executable that Cargo built in the harness's output directory.
fn create_built_command(program: Program, address: SocketAddr) -> Result<Command> {
    let (file, arguments) = match program {
        Program::Example(name) => (format!("examples/{name}"), vec!["--pollers", "1"]),
        Program::TwoPollers(name) | Program::TwoCores(name) => {
            (format!("examples/{name}"), vec!["--pollers", "2"])
        }
        Program::Subject(name) => ("wf-subjects".into(), vec![name]),
        Program::Peer(name) => ("wf-peers".into(), name.split(' ').collect()),
        _ => bail!("cargo does not build this program"),
    };
    let mut command = Command::new(std::env::current_exe()?.with_file_name(file));
    command
        .args(arguments)
        .args(["--listen", &address.to_string()]);
    Ok(command)
}

fn wait_until(description: &str, mut condition: impl FnMut() -> Result<bool>) -> Result<()> {
    let start = Instant::now();
    while !condition()? {
        ensure!(
            start.elapsed() < IO_TIMEOUT,
            "timed out after {IO_TIMEOUT:?} waiting until {description}"
        );
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}

fn generate_certificate(directory: &Path) -> Result<()> {
    let request = "req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256 \
        -subj /CN=localhost -addext subjectAltName=IP:127.0.0.1 \
        -addext basicConstraints=critical,CA:FALSE";
    let mut openssl = find_program("openssl")?;
    openssl
        .args(request.split(' '))
        .args(["-out", CERT_FILE, "-keyout", KEY_FILE]);
    capture_stdout(openssl.current_dir(directory)).map(drop)
}

fn create_redis_command(address: SocketAddr) -> Result<Command> {
    let mut redis = wf_testkit::redis::command(address).context("redis-server is not installed")?;
    redis.args(["--loglevel", "warning"]);
    Ok(redis)
}
