//! Fetches a page and stores it in Redis: two protocols in one series.

mod common;

use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use wf::Task;

/// Stores the body of a URL under a Redis key.
#[derive(Parser)]
struct Args {
    /// The URL to fetch.
    url: String,
    /// The server, as redis://[[user:]password@]host[:port][/db].
    redis: String,
    /// The key [default: the URL].
    key: Option<String>,
}

async fn run(args: Args) -> wf::Result<()> {
    let redis = wf::redis::Client::new(&args.redis)?;
    let page = wf::http::Client::new().get(common::add_default_scheme(&args.url));
    let body = page.bytes().await?;
    let key = args.key.unwrap_or(args.url);
    redis.set(&key, &body).await?;
    println!("stored {} bytes under {key}", body.len());
    Ok(())
}

fn main() -> ExitCode {
    // One deadline covers both calls.
    common::to_exit_code(run(Args::parse()).timeout(Duration::from_secs(30)).wait())
}
