//! A forward proxy, as for `curl -x` or `https_proxy`.

mod common;

use std::process::ExitCode;

use clap::Parser;
use wf::http::{ForwardProxy, Server};

/// Forwards requests for http URLs, and opens tunnels for CONNECT. It has no authentication, so it
/// listens on loopback by default.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    serve: common::ServerArgs,
    /// The only ports that it connects to, as PORT[,PORT...] [default: any].
    #[arg(long, value_delimiter = ',')]
    ports: Vec<u16>,
}

fn main() -> ExitCode {
    common::to_exit_code(run(Args::parse()))
}

fn run(Args { serve, ports }: Args) -> wf::Result<()> {
    serve.start_runtime()?;
    let proxy =
        ForwardProxy::new(move |_, target| ports.is_empty() || ports.contains(&target.port));
    serve.run(Server::new(async move |request| {
        proxy.forward(request).await
    }))
}
