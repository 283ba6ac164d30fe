//! The chain of middleware in front of a router's handlers.

use std::fmt;
use std::future::poll_fn;
use std::task::Poll;

use wf_poller::raw::catch_panic;

use super::endpoint::{Endpoint, ResponseFuture};
use crate::{IntoResponse, Request, Response};

pub(super) trait Layer: Send + Sync {
    fn call<'a>(&'a self, request: Request, next: Next<'a>) -> ResponseFuture<'a>;
}

impl<M: AsyncFn(Request, Next<'_>) -> T + Send + Sync, T: IntoResponse> Layer for M {
    fn call<'a>(&'a self, request: Request, next: Next<'a>) -> ResponseFuture<'a> {
        Box::pin(async move { self(request, next).await.into_response() })
    }
}

/// The rest of the chain after a middleware: the inner layers, then the handler.
#[derive(Clone, Copy)]
pub struct Next<'a> {
    layers: &'a [Box<dyn Layer>],
    endpoint: &'a dyn Endpoint,
}

impl<'a> Next<'a> {
    /// Runs the rest of the chain on `request`, and returns its response. A
    /// panic there is logged and becomes a 500.
    pub async fn run(self, request: Request) -> Response {
        let mut response = self.start(request);
        poll_fn(|cx| {
            catch_panic(|| response.as_mut().poll(cx))
                .unwrap_or_else(|error| Poll::Ready(error.into_response()))
        })
        .await
    }

    pub(super) fn new(layers: &'a [Box<dyn Layer>], endpoint: &'a dyn Endpoint) -> Self {
        Self { layers, endpoint }
    }

    pub(super) fn start(self, request: Request) -> ResponseFuture<'a> {
        match self.layers.split_first() {
            Some((layer, layers)) => layer.call(request, Self { layers, ..self }),
            None => self.endpoint.call(request),
        }
    }
}

impl fmt::Debug for Next<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Next").finish_non_exhaustive()
    }
}
