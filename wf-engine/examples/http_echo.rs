//! Responds to every request with its own body.

mod common;

use clap::Parser;
use wf::http::{Request, Server};

/// Responds to every request with its own body.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    serve: common::ServerArgs,
}

fn main() -> wf::Result<()> {
    let Args { serve } = Args::parse();
    serve.start_runtime()?;
    // A body over the limit is an error, which becomes a 413.
    serve.run(Server::new(async |mut request: Request| {
        request.bytes().await
    }))
}
