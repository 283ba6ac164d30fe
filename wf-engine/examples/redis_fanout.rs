//! An HTTP server that makes four Redis calls for each request.

mod common;

use std::process::ExitCode;

use clap::Parser;
use wf::http::{Request, Server};
use wf::redis::{Blob, Client};

/// Replies with the values of the keys a, b, c and d, joined.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    serve: common::ServerArgs,
    /// The Redis server.
    #[arg(long, default_value = "redis://127.0.0.1")]
    redis: String,
}

async fn fan_out(redis: &Client) -> wf::Result<Vec<u8>> {
    let get = |key| redis.get::<Blob>(key);
    let (a, b, c, d) = wf::parallel((get("a"), get("b"), get("c"), get("d"))).await?;
    let values = [&a, &b, &c, &d].map(|value| value.as_deref().unwrap_or_default());
    Ok(values.concat())
}

fn run(args: Args) -> wf::Result<()> {
    args.serve.start_runtime()?;
    let redis = Client::new(&args.redis)?;
    let server = Server::new(async move |_: Request| fan_out(&redis).await);
    args.serve.run(server)
}

fn main() -> ExitCode {
    common::to_exit_code(run(Args::parse()))
}
