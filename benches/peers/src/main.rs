//! The peer servers, each with its fastest standard configuration: one worker thread and no Nagle
//! delay.

mod actix_peer;
mod axum_peer;
mod compute;
mod floor;
mod hyper_peer;
mod hyper_workloads;
mod may_peer;

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

use compute::Compute;

type Error = Box<dyn std::error::Error + Send + Sync>;
type Result<T = ()> = std::result::Result<T, Error>;

/// Runs one peer server.
#[derive(Parser)]
struct Options {
    /// Listen address
    #[arg(long, global = true, default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    #[command(subcommand)]
    peer: Peer,
}

#[derive(Subcommand)]
enum Peer {
    /// An epoll loop without parsing: one receive and one send per batch
    Floor {
        #[command(flatten)]
        hello: BodyOptions,
        /// Number of responses to send per receive
        #[arg(long, default_value_t = 1)]
        pipeline: usize,
    },
    /// A fixed body from may_minihttp
    May(BodyOptions),
    /// A fixed body from actix-web
    Actix(BodyOptions),
    /// A fixed body from hyper
    Hyper {
        #[command(flatten)]
        hello: BodyOptions,
        /// Serve HTTPS with this PEM certificate
        #[arg(long, requires = "key")]
        cert: Option<PathBuf>,
        /// PEM private key of the certificate
        #[arg(long, requires = "cert")]
        key: Option<PathBuf>,
    },
    /// A fixed body from axum
    Axum {
        #[command(flatten)]
        hello: BodyOptions,
        #[command(flatten)]
        compute: Compute,
    },
    /// A fixed body from axum, through `spawn_blocking`
    AxumPool(BodyOptions),
    /// Streams the request body, and responds with its length
    HyperUpload,
    /// Buffers the request body, and responds with its length
    HyperCollect,
    /// A chunked body from a stream
    HyperStream(ChunkOptions),
    /// A chunked body from another task
    HyperChannel(ChunkOptions),
    /// A fixed body; the response to /slow is delayed by 5 ms
    HyperTail(BodyOptions),
    /// A reverse proxy on hyper's server and pooled client
    HyperProxy {
        /// Upstream server address, as HOST:PORT
        #[arg(long)]
        upstream: hyper::http::uri::Authority,
    },
    /// Four parallel Redis GETs for each request, from axum
    AxumFanout {
        /// The Redis server's URL
        #[arg(long)]
        redis: String,
    },
}

#[derive(Args)]
struct BodyOptions {
    /// Body length in bytes
    #[arg(long, default_value_t = 64)]
    body_bytes: usize,
}

#[derive(Args)]
struct ChunkOptions {
    #[command(flatten)]
    chunk: BodyOptions,
    /// Number of chunks, each of --body-bytes bytes
    #[arg(long)]
    chunk_count: usize,
}

impl BodyOptions {
    /// Leaks the body, so that no peer has to copy or reference-count it.
    fn leak_body(&self) -> &'static str {
        "x".repeat(self.body_bytes).leak()
    }
}

fn main() -> Result {
    let Options { listen, peer } = Options::parse();
    match peer {
        Peer::Floor { hello, pipeline } => floor::serve(listen, hello.leak_body(), pipeline),
        Peer::May(hello) => may_peer::serve_fixed_body(listen, hello.leak_body()),
        Peer::Actix(hello) => actix_peer::serve_fixed_body(listen, hello.leak_body()),
        Peer::Hyper { hello, cert, key } => run_on_tokio(hyper_peer::serve_fixed_body(
            listen,
            hello.leak_body(),
            cert.zip(key),
        )),
        Peer::Axum { hello, compute } => run_on_tokio(axum_peer::serve_fixed_body(
            listen,
            hello.leak_body(),
            compute,
        )),
        Peer::AxumPool(hello) => {
            run_on_tokio(axum_peer::serve_from_pool(listen, hello.leak_body()))
        }
        Peer::HyperUpload => run_on_tokio(hyper_workloads::serve_upload(listen, false)),
        Peer::HyperCollect => run_on_tokio(hyper_workloads::serve_upload(listen, true)),
        Peer::HyperStream(ChunkOptions { chunk, chunk_count }) => run_on_tokio(
            hyper_workloads::serve_stream(listen, chunk.leak_body(), chunk_count),
        ),
        Peer::HyperChannel(ChunkOptions { chunk, chunk_count }) => run_on_tokio(
            hyper_workloads::serve_from_channel(listen, chunk.leak_body(), chunk_count),
        ),
        Peer::HyperTail(hello) => {
            run_on_tokio(hyper_workloads::serve_with_delay(listen, hello.leak_body()))
        }
        Peer::HyperProxy { upstream } => run_on_tokio(hyper_peer::serve_proxy(listen, upstream)),
        Peer::AxumFanout { redis } => run_on_tokio(axum_peer::serve_fan_out(listen, redis)),
    }
}

fn run_on_tokio(server: impl Future<Output = Result>) -> Result {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?
        .block_on(server)
}
