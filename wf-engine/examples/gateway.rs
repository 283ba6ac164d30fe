//! An HTTP gateway that runs routes and upstreams from a TOML file, such as
//! `gateway.toml` beside this one.

mod common;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use wf::gateway::Gateway;

/// Forwards requests to upstreams by host and path. SIGHUP reloads the file.
#[derive(Parser)]
struct Args {
    /// The TOML file of settings, upstreams and routes.
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// The listen address, host:port or unix:/path. Overrides the file.
    #[arg(long)]
    listen: Option<String>,
    /// The number of poller threads. Overrides the file and WF_POLLERS.
    #[arg(long)]
    pollers: Option<usize>,
    /// Print the settings in effect and exit.
    #[arg(long)]
    check: bool,
}

fn main() -> ExitCode {
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .init();
    common::to_exit_code(run(Args::parse()))
}

fn run(args: Args) -> wf::Result<()> {
    let gateway = Gateway::new(args.config)
        .listen(args.listen)
        .pollers(args.pollers);
    if args.check {
        return Ok(std::io::stdout().write_all(gateway.check()?.as_bytes())?);
    }
    gateway.run()
}
