//! Combines a protocol and a user's handler into the [`Service`] that connections call.

use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;

use wf_exec::HandlerPool;
use wf_poller::{block_on, observe};

use super::protocol::{Respond, ServerProtocol};
use super::telemetry::ServerTelemetry;
use crate::Result;

/// A protocol with its handler, local to one poller.
pub(super) trait Service: 'static {
    type Protocol: ServerProtocol;
    type Future: Future<Output = Result<Response<Self>>> + 'static;

    fn protocol(&self) -> &Self::Protocol;
    fn call(&self, request: Request<Self>) -> Self::Future;
}

pub(super) type Request<S> = <<S as Service>::Protocol as ServerProtocol>::Request;
pub(super) type Response<S> = <<S as Service>::Protocol as ServerProtocol>::Response;
pub(super) type Session<S> = <<S as Service>::Protocol as ServerProtocol>::Session;

impl<P, C, F> Service for (Arc<P>, C)
where
    P: ServerProtocol,
    C: Fn(P::Request) -> F + 'static,
    F: Future<Output = Result<P::Response>> + 'static,
{
    type Protocol = P;
    type Future = F;

    fn protocol(&self) -> &P {
        &self.0
    }

    #[inline]
    fn call(&self, request: P::Request) -> F {
        self.1(request)
    }
}

/// A handler, with the thread pool that runs it, if any, and its telemetry.
pub(super) struct HandlerParts<P, H> {
    pub(super) handler: Arc<H>,
    pub(super) pool: Option<HandlerPool>,
    pub(super) telemetry: Arc<ServerTelemetry<P>>,
}

/// Creates the service of one poller. Requests share `parts` through an `Rc`, so a call does not
/// update an atomic reference count.
pub(super) fn create_service<P, H, T>(
    protocol: Arc<P>,
    parts: HandlerParts<P, H>,
) -> impl Service<Protocol = P>
where
    P: Respond<T>,
    H: AsyncFn(P::Request) -> T + Send + Sync + 'static,
    T: Send + 'static,
{
    let parts = Rc::new(parts);
    let call = move |request| {
        let parts = parts.clone();
        async move {
            let label = P::label(&request);
            if parts.pool.is_none() && !observe::is_enabled() {
                Ok(P::respond(label.attach((parts.handler)(request)).await))
            } else {
                label.attach(call_boxed(&parts, request)).await
            }
        }
    };
    (protocol, call)
}

/// Calls a handler that is instrumented or runs on a pool. The future is boxed so that it does not
/// enlarge the future of the fast path.
#[inline(never)]
fn call_boxed<P, H, T>(
    parts: &HandlerParts<P, H>,
    request: P::Request,
) -> Pin<Box<dyn Future<Output = Result<P::Response>> + '_>>
where
    P: Respond<T>,
    H: AsyncFn(P::Request) -> T + Send + Sync + 'static,
    T: Send + 'static,
{
    let call_handler = async move |request| {
        let Some(pool) = &parts.pool else {
            return Ok(P::respond((parts.handler)(request).await));
        };
        let handler = parts.handler.clone();
        let value = pool.run(move || block_on(handler(request))).await??;
        Ok(P::respond(value))
    };
    if observe::is_enabled() {
        Box::pin(parts.telemetry.instrument_request(request, call_handler))
    } else {
        Box::pin(async move { call_handler(request).await })
    }
}
