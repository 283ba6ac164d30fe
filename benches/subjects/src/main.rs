//! The wf servers under test that are not examples. Each uses the default settings, and takes the
//! same arguments as its peer in `wf-peers`.

use std::time::Duration;

use clap::{Parser, Subcommand};
use wf::http::{Body, Request, Server};

/// Runs one of the wf servers that the harness measures.
#[derive(Parser)]
struct Options {
    /// Listen address
    #[arg(long, global = true, default_value = "127.0.0.1:8080")]
    listen: String,
    /// Length of the body, or of each chunk, in bytes
    #[arg(long, global = true, default_value_t = 64)]
    body_bytes: usize,
    #[command(subcommand)]
    subject: Subject,
}

#[derive(Subcommand)]
enum Subject {
    /// Streams the request body, and responds with its length
    Upload,
    /// Buffers the request body, and responds with its length
    Collect,
    /// A chunked body from a stream
    Stream {
        #[arg(long)]
        chunk_count: usize,
    },
    /// A chunked body from another task
    Channel {
        #[arg(long)]
        chunk_count: usize,
    },
    /// A fixed body from the handler pool
    Pool,
    /// A fixed body; the response to /slow is delayed by 5 ms
    Tail,
}

fn main() -> wf::Result<()> {
    let options = Options::parse();
    let listen = options.listen.as_str();
    let body: &str = "x".repeat(options.body_bytes).leak();
    match options.subject {
        Subject::Upload => Server::new(count_streamed_bytes).run(listen),
        Subject::Collect => Server::new(count_buffered_bytes).run(listen),
        Subject::Stream { chunk_count } => {
            let repeat_chunks =
                move || std::iter::repeat_n(body, chunk_count).map(|chunk| Ok(chunk.into()));
            let create_body =
                move || Body::from_stream(futures_util::stream::iter(repeat_chunks()));
            Server::new(async move |_: Request| create_body()).run(listen)
        }
        Subject::Channel { chunk_count } => Server::new(async move |request: Request| {
            spawn_body_writer(&request, body, chunk_count)
        })
        .run(listen),
        Subject::Pool => {
            let server = Server::new(async move |_: Request| body);
            server.handler_pool(wf::HandlerPool::current()).run(listen)
        }
        Subject::Tail => {
            let server = Server::new(async move |request: Request| {
                if request.path() == "/slow" {
                    wf::sleep(Duration::from_millis(5)).await;
                }
                body
            });
            server.run(listen)
        }
    }
}

async fn count_streamed_bytes(mut request: Request) -> wf::Result<String> {
    let (mut body, mut length) = (request.body(), 0);
    while let Some(chunk) = body.next().await? {
        length += chunk.len();
    }
    Ok(length.to_string())
}

async fn count_buffered_bytes(mut request: Request) -> wf::Result<String> {
    Ok(request.bytes().await?.len().to_string())
}

fn spawn_body_writer(request: &Request, chunk: &'static str, chunk_count: usize) -> Body {
    let (sender, body) = Body::channel();
    request.connection().spawn(async move {
        for _ in 0..chunk_count {
            sender.send(chunk).await?;
        }
        sender.finish();
        wf::Result::<()>::Ok(())
    });
    body
}
