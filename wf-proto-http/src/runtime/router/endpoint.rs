//! Type-erased handlers and nested routers.

use std::pin::Pin;

use crate::{IntoResponse, Request, Response};

pub(super) type ResponseFuture<'a> = Pin<Box<dyn Future<Output = Response> + 'a>>;

pub(super) trait Endpoint: Send + Sync {
    fn call(&self, request: Request) -> ResponseFuture<'_>;

    /// Its routes, if it is a nested router.
    fn nested_routes(&self) -> Option<&dyn RouteLookup> {
        None
    }
}

pub(super) trait RouteLookup {
    /// Whether the handler of `path` could, by resolving it as `alternative`,
    /// serve a resource that belongs to another route.
    fn is_conflict(&self, path: &str, alternative: &str) -> bool;
}

impl<H: AsyncFn(Request) -> T + Send + Sync, T: IntoResponse> Endpoint for H {
    fn call(&self, request: Request) -> ResponseFuture<'_> {
        Box::pin(async move { self(request).await.into_response() })
    }
}
