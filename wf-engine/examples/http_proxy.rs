//! A reverse proxy.

mod common;

use std::process::ExitCode;

use clap::Parser;
use wf::http::{ReverseProxy, Server};
use wf::upstream::Upstream;

/// Forwards requests to the servers in round-robin order, skipping any that is down.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    serve: common::ServerArgs,
    /// The servers, as HOST:PORT[,HOST:PORT...].
    #[arg(long, required = true, value_delimiter = ',')]
    upstream: Vec<String>,
}

fn main() -> ExitCode {
    common::to_exit_code(run(Args::parse()))
}

fn run(Args { serve, upstream }: Args) -> wf::Result<()> {
    serve.start_runtime()?;
    let servers = upstream.iter().map(|server| server.trim());
    let servers = servers.filter(|server| !server.is_empty());
    let servers = servers.map(|server| server.trim_start_matches("http://"));
    // A bare port would be resolved as a host name, and an empty list would fail every request.
    let is_port = |server: &str| server.parse::<u16>().is_ok();
    if servers.clone().next().is_none() || servers.clone().any(is_port) {
        return Err(wf::Error::other(
            "--upstream takes HOST:PORT[,HOST:PORT...]",
        ));
    }
    Upstream::builder("upstream").members(servers).register()?;
    let proxy = ReverseProxy::new("http://upstream")?;
    serve.run(Server::new(async move |request| {
        proxy.forward(request).await
    }))
}
