//! hyper servers for uploads, streamed responses and delayed responses.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Bytes, Frame, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::sync::mpsc;

use crate::Result;
use crate::hyper_peer::run_accept_loop;

pub(crate) async fn serve_upload(address: SocketAddr, collect_body: bool) -> Result {
    serve(address, move |request| async move {
        let (mut body, mut length) = (request.into_body(), 0);
        if collect_body {
            length = body.collect().await?.to_bytes().len();
        } else {
            while let Some(frame) = body.frame().await {
                length += frame?.data_ref().map_or(0, Bytes::len);
            }
        }
        Ok(Full::<Bytes>::from(length.to_string()))
    })
    .await
}

pub(crate) async fn serve_stream(
    address: SocketAddr,
    chunk: &'static str,
    chunk_count: usize,
) -> Result {
    serve(address, move |_| async move {
        let mut chunks = std::iter::repeat_n(chunk, chunk_count);
        Ok(ChunkedBody(move |_: &mut Context| {
            Poll::Ready(chunks.next())
        }))
    })
    .await
}

pub(crate) async fn serve_from_channel(
    address: SocketAddr,
    chunk: &'static str,
    chunk_count: usize,
) -> Result {
    serve(address, move |_| async move {
        let (sender, mut receiver) = mpsc::channel(64);
        tokio::spawn(async move {
            for _ in 0..chunk_count {
                sender.send(chunk).await?;
            }
            Result::Ok(())
        });
        Ok(ChunkedBody(move |cx: &mut Context| receiver.poll_recv(cx)))
    })
    .await
}

pub(crate) async fn serve_with_delay(address: SocketAddr, body: &'static str) -> Result {
    serve(address, move |request| async move {
        if request.uri().path() == "/slow" {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        Ok(Full::<Bytes>::from(body))
    })
    .await
}

async fn serve<B, F>(
    address: SocketAddr,
    handler: impl Fn(Request<Incoming>) -> F + Copy + Send + 'static,
) -> Result
where
    B: Body<Data = Bytes, Error = Infallible> + Send + 'static,
    F: Future<Output = hyper::Result<B>> + Send + 'static,
{
    let service =
        service_fn(move |request| async move { handler(request).await.map(Response::new) });
    let http = http1::Builder::new();
    let serve = |stream| http.serve_connection(TokioIo::new(stream), service);
    run_accept_loop(address, serve).await
}

struct ChunkedBody<F>(F);

impl<F: FnMut(&mut Context<'_>) -> Poll<Option<&'static str>> + Unpin> Body for ChunkedBody<F> {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<std::result::Result<Frame<Bytes>, Infallible>>> {
        self.0(cx).map(|chunk| chunk.map(|chunk| Ok(Frame::data(chunk.into()))))
    }
}
