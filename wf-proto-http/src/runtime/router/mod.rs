//! Chooses a handler by path and method.

mod cors;
mod endpoint;
mod layer;
mod local;
pub mod middleware;
mod pattern;
mod table;

use std::fmt;
use std::sync::Arc;

use wf_comm::Result;

pub use layer::Next;
pub use local::LocalServer;

use self::endpoint::Endpoint;
use self::table::Service;
use super::{IntoResponse, Request, Response, Server};
use crate::Method;

/// Routes requests to handlers.
///
/// Patterns match the [normalized path](Request::path). `{name}` matches one
/// segment and a final `{*name}` the rest; [`Request::param`] reads them. A literal
/// segment takes precedence. An unknown path returns 404, and an unknown method 405
/// with Allow. HEAD uses the GET handler and OPTIONS returns 204, unless they have handlers.
///
/// ```
/// use wf_proto_http::{Method, Request, Router};
///
/// let router = Router::new().get("/double/{number}", async |request| {
///     request.param::<i64>("number").map(|number| (2 * number).to_string())
/// });
///
/// // A test needs no socket.
/// # wf_poller::block_on(async {
/// let response = router.call(Request::new(Method::GET, "/double/21")?).await;
/// assert_eq!(response.text().await?, "42");
/// # Ok::<(), wf_poller::Error>(()) })??;
/// # Ok::<(), wf_poller::Error>(())
/// ```
///
/// # Panics
/// Adding a route panics if its pattern is malformed or conflicts with another.
#[must_use = "a router does nothing until it is served or called"]
pub struct Router<S = ()> {
    state: S,
    service: Service,
}

impl Router {
    /// A router whose handlers take a [`Request`].
    pub fn new() -> Self {
        Self::default()
    }

    /// A router whose handlers take `&state` and a [`Request`].
    pub fn with_state<S: Send + Sync + 'static>(state: impl Into<Arc<S>>) -> Router<Arc<S>> {
        Router {
            state: state.into(),
            service: Service::default(),
        }
    }

    fn bind<T: IntoResponse>(
        &self,
        handler: impl AsyncFn(Request) -> T + Send + Sync + 'static,
    ) -> Box<dyn Endpoint> {
        Box::new(handler)
    }
}

impl<S: Send + Sync + 'static> Router<Arc<S>> {
    fn bind<T: IntoResponse>(
        &self,
        handler: impl AsyncFn(&S, Request) -> T + Send + Sync + 'static,
    ) -> Box<dyn Endpoint> {
        let state = self.state.clone();
        Box::new(async move |request: Request| handler(&state, request).await)
    }
}

/// The methods that add handlers, for each kind of handler.
macro_rules! route_methods {
    ($handler:path) => {
        route_methods!($handler, get GET, post POST, put PUT, patch PATCH, delete DELETE);

        /// Routes `method` for the paths that match `pattern`.
        #[track_caller]
        pub fn route<T: IntoResponse>(
            mut self,
            method: Method,
            pattern: &str,
            handler: impl $handler + Send + Sync + 'static,
        ) -> Self {
            let endpoint = self.bind(handler);
            self.service.table.add(method, pattern, endpoint);
            self
        }

        /// Routes every method for `prefix` and all paths under it; see
        /// [`Request::subpath`]. At `/`, it is the fallback for paths that match no route.
        #[track_caller]
        pub fn mount<T: IntoResponse>(
            mut self,
            prefix: &str,
            handler: impl $handler + Send + Sync + 'static,
        ) -> Self {
            let endpoint = self.bind(handler);
            self.service.table.mount(prefix, endpoint);
            self
        }
    };
    ($handler:path, $($name:ident $method:ident),+) => {$(
        #[doc = concat!("Routes ", stringify!($method), " for the paths that match `pattern`.")]
        #[track_caller]
        pub fn $name<T: IntoResponse>(
            self,
            pattern: &str,
            handler: impl $handler + Send + Sync + 'static,
        ) -> Self {
            self.route(Method::$method, pattern, handler)
        }
    )+};
}

impl Router {
    route_methods!(AsyncFn(Request) -> T);
}

impl<S: Send + Sync + 'static> Router<Arc<S>> {
    route_methods!(AsyncFn(&S, Request) -> T);
}

impl<S> Router<S> {
    /// Mounts `inner`, whose patterns and middleware then apply under `prefix`.
    #[track_caller]
    pub fn nest<I>(mut self, prefix: &str, inner: Router<I>) -> Self {
        self.service.table.mount(prefix, Box::new(inner.service));
        self
    }

    /// Mounts static files at `prefix`.
    #[cfg(feature = "files")]
    #[track_caller]
    pub fn files(mut self, prefix: &str, files: super::Files) -> Self {
        let serve = async move |request: Request| files.serve(&request).await;
        self.service.table.mount(prefix, Box::new(serve));
        self
    }

    /// Runs `middleware` around everything that this router serves, 404 and
    /// 405 included. The first one added is the outermost.
    pub fn layer<T: IntoResponse>(
        mut self,
        middleware: impl AsyncFn(Request, Next<'_>) -> T + Send + Sync + 'static,
    ) -> Self {
        self.service.layers.push(Box::new(middleware));
        self
    }

    /// Handles `request`, and returns its response.
    pub async fn call(&self, request: Request) -> Response {
        self.service.call(request).await
    }

    /// A server for this router.
    pub fn server(self) -> Server<impl AsyncFn(Request) -> Response + Send + Sync + 'static> {
        let service = self.service;
        Server::new(async move |request| service.call(request).await)
    }

    /// Serves this router on a free loopback port.
    ///
    /// ```
    /// use wf_proto_http::{Client, Router};
    ///
    /// let server = Router::new().get("/ping", async |_| "pong").serve_locally()?;
    /// let text = Client::new().get(server.url("/ping")).text();
    /// assert_eq!(wf_poller::block_on(text)??, "pong");
    /// # Ok::<(), wf_poller::Error>(())
    /// ```
    pub fn serve_locally(self) -> Result<LocalServer> {
        self.server().start("127.0.0.1:0").map(LocalServer)
    }
}

impl Default for Router {
    fn default() -> Self {
        Self {
            state: (),
            service: Service::default(),
        }
    }
}

impl<S> fmt::Debug for Router<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Router").finish_non_exhaustive()
    }
}
