//! An HTTP server that replaces itself on SIGHUP, and drops no request.
//!
//! It responds with its process id, so `kill -HUP $(curl -s 127.0.0.1:8888)`
//! restarts it, and the same without `-HUP` stops it. The listening socket never
//! closes: the successor gets it as its standard input, and the old process stops
//! only once the new one serves.

mod common;

use std::io::{self, BufRead, BufReader, Read};
use std::net::TcpListener;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{self, Command, ExitCode, Stdio};
use std::{env, thread};

use clap::Parser;
use signal_hook::consts::SIGHUP;
use wf::Task;
use wf::comm::server::termination;

/// Set for a process whose standard input is the listening socket.
const SUCCESSOR_VARIABLE: &str = "GRACEFUL_RESTART_SUCCESSOR";

/// An HTTP server that replaces itself on SIGHUP, and drops no request.
#[derive(Parser)]
struct Args {
    /// The listen address, as host:port.
    #[arg(long, default_value = "127.0.0.1:8888")]
    listen: String,
    /// The number of poller threads [default: one for each CPU].
    #[arg(long)]
    pollers: Option<usize>,
}

/// Starts the current executable file, and waits until it accepts connections.
fn start_successor(listener: &OwnedFd) -> io::Result<()> {
    let mut arguments = env::args_os();
    let mut successor = Command::new(arguments.next().unwrap_or_default())
        .args(arguments)
        .env(SUCCESSOR_VARIABLE, "1")
        .stdin(listener.try_clone()?)
        .stdout(Stdio::piped())
        .spawn()?;
    let output = successor.stdout.take().expect("stdout is piped");
    match BufReader::new(output).read_line(&mut String::new())? {
        0 => Err(io::Error::other(successor.wait()?.to_string())),
        _ => Ok(()),
    }
}

fn run(args: Args) -> wf::Result<()> {
    if let Some(pollers) = args.pollers {
        wf::Runtime::builder().pollers(pollers).build_global()?;
    }
    let listener = match env::var_os(SUCCESSOR_VARIABLE) {
        Some(_) => io::stdin().as_fd().try_clone_to_owned()?,
        None => TcpListener::bind(&args.listen)?.into(),
    };
    let (mut hangups, writer) = UnixStream::pair()?;
    signal_hook::low_level::pipe::register(SIGHUP, writer)?;
    let terminated = termination()?;

    let server = wf::http::Server::new(async |_request| format!("{}\n", process::id()));
    let server = server.start(listener.try_clone()?)?;
    println!("process {} serves {}", process::id(), server.address());

    let control = server.control();
    terminated.start(move |_| control.begin_stop());
    let control = server.control();
    thread::spawn(move || {
        while hangups.read_exact(&mut [0]).is_ok() {
            match start_successor(&listener) {
                Ok(()) => return control.begin_stop(),
                Err(error) => eprintln!("continuing to serve, since the successor failed: {error}"),
            }
        }
    });
    if wf::block_on(server.stopped())? {
        Ok(())
    } else {
        Err(wf::Error::other(
            "some requests did not finish within `stop_timeout`",
        ))
    }
}

fn main() -> ExitCode {
    common::to_exit_code(run(Args::parse()))
}
