//! Serves the files under a directory.

mod common;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use wf::http::{Files, Request, Server};

/// Serves the files under a directory.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    serve: common::ServerArgs,
    /// The directory. No request can read outside it.
    #[arg(long)]
    root: PathBuf,
}

fn main() -> ExitCode {
    common::to_exit_code(run(Args::parse()))
}

fn run(args: Args) -> wf::Result<()> {
    args.serve.start_runtime()?;
    let files = Files::new(&args.root)?;
    args.serve.run(Server::new(async move |request: Request| {
        files.serve(&request).await
    }))
}
