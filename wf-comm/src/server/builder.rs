//! Configures a server and spawns its tasks.

use std::fmt;
use std::sync::Arc;

use wf_exec::HandlerPool;
use wf_poller::raw::{AsyncFd, run_until_cancelled, spawn_local};
use wf_poller::{Handle, Instant, block_on};

use super::accept::AcceptLoop;
use super::control::{Control, Running};
use super::datagram::serve_datagrams;
use super::listen::Listen;
use super::protocol::Respond;
use super::service::{HandlerParts, create_service};
use super::settings::ServerSettings;
use super::shard::Shard;
use super::shared::ServerShared;
use super::signals::termination;
use super::telemetry::ServerTelemetry;
use super::worker::run_worker;
use crate::tls::{Acceptor, ServerTls};
use crate::{Fault, Result, stream};

/// A protocol and a request handler, to be served on the current runtime.
///
/// The handler is an async closure or function. Its futures may borrow what it captures.
#[must_use = "a server does nothing until `run` or `start` is called"]
pub struct Server<P, H> {
    protocol: P,
    handler: H,
    settings: ServerSettings,
    tls: Option<ServerTls>,
    pool: Option<HandlerPool>,
}

impl<P, H, T> Server<P, H>
where
    P: Respond<T>,
    H: AsyncFn(P::Request) -> T + Send + Sync + 'static,
    T: Send + 'static,
{
    /// Creates a server that calls `handler` for each request.
    pub fn new(handler: H) -> Self
    where
        P: Default,
    {
        Self::with_protocol(P::default(), handler)
    }

    /// Like [`new`](Self::new), with a configured `protocol`.
    pub fn with_protocol(protocol: P, handler: H) -> Self {
        Self {
            protocol,
            handler,
            settings: ServerSettings::default(),
            tls: None,
            pool: None,
        }
    }

    /// Replaces the default limits and timeouts.
    pub fn settings(mut self, settings: ServerSettings) -> Self {
        self.settings = settings;
        self
    }

    /// Serves over TLS.
    pub fn tls(mut self, tls: ServerTls) -> Self {
        self.tls = Some(tls);
        self
    }

    /// Runs handlers on the threads of `pool`, where they may block.
    pub fn handler_pool(mut self, pool: HandlerPool) -> Self {
        self.pool = Some(pool);
        self
    }

    /// Serves until SIGINT, SIGTERM or [`Control::begin_stop`], and then shuts down gracefully. The
    /// runtime's detached tasks get the remainder of `stop_timeout`. This blocks the calling thread.
    pub fn run(self, listen: impl Into<Listen>) -> Result<()> {
        wf_poller::raw::check_may_block()?;
        let signal = termination()?;
        let server = self.start(listen)?;
        let shared = server.control().0;
        block_on(async {
            run_until_cancelled(signal, shared.stopping.wait()).await;
            let deadline =
                Instant::now() + shared.settings.stop_delay + shared.settings.stop_timeout;
            server.stop().await;
            shared.runtime.drain(deadline - Instant::now()).await;
        })
    }

    /// Starts serving in the background. Clients can connect as soon as this returns.
    pub fn start(self, listen: impl Into<Listen>) -> Result<Running> {
        let runtime = Handle::try_current()?;
        let (socket, udp_socket, socket_file) =
            listen.into().open(P::ALSO_UDP && self.tls.is_none())?;
        let is_datagram = socket.transport()? == wf_sys::Transport::Datagram;
        if is_datagram && self.tls.is_some() {
            return Err(Fault::NoTls.into());
        }
        // The typical `RLIMIT_NOFILE` soft limit of 1,024 is far below `max_connections`.
        if runtime.settings().raise_descriptor_limit
            && let Err(errno) = wf_sys::raise_descriptor_limit()
        {
            tracing::debug!(%errno, "failed to raise RLIMIT_NOFILE");
        }
        let tls = self
            .tls
            .map(|tls| Acceptor::new(tls, P::ALPN))
            .transpose()?;
        let (shared, work_guard) = ServerShared::new(self.settings, tls, socket.local_address()?);
        let (address, settings, tls) = (&shared.address, &shared.settings, shared.tls.is_some());
        tracing::info!(%address, tls, ?settings, "starting a server");

        let create_shard = {
            let (protocol, handler) = (Arc::new(self.protocol), Arc::new(self.handler));
            let telemetry = ServerTelemetry::register(protocol.clone(), shared.clone());
            let (pool, shared) = (self.pool, shared.clone());
            move |poller_index| {
                let parts = HandlerParts {
                    handler: handler.clone(),
                    pool: pool.clone(),
                    telemetry: telemetry.clone(),
                };
                let service = create_service(protocol.clone(), parts);
                Shard::new(service, shared.clone(), poller_index, work_guard.clone())
            }
        };
        let pollers = runtime.pollers();
        let mut workers = Vec::new();
        for (index, poller) in pollers.iter().enumerate().filter(|_| !is_datagram) {
            let (sender, commands) = stream::channel(usize::MAX);
            let create_shard = create_shard.clone();
            poller.post(move || spawn_local(run_worker(create_shard(index), commands)));
            workers.push(sender);
        }

        let running = Running(Control(shared.clone()));
        let local_index = runtime.local_poller_index();
        pollers[local_index].post(move || {
            match udp_socket.map(AsyncFd::new) {
                Some(Ok(socket)) => spawn_local(serve_datagrams(create_shard(local_index), socket)),
                Some(Err(error)) => stop_after_registration_error(&shared, &error),
                None => {}
            }
            spawn_local(async move {
                match AsyncFd::new(socket) {
                    Ok(socket) if is_datagram => {
                        serve_datagrams(create_shard(local_index), socket).await;
                    }
                    Ok(listener) => {
                        let shared = shared.clone();
                        AcceptLoop {
                            listener,
                            shared,
                            workers,
                        }
                        .run()
                        .await;
                    }
                    Err(error) => {
                        stop_after_registration_error(&shared, &error);
                        drop(workers);
                    }
                }
                // `create_shard` holds a `WorkGuard`, which the drain would wait for.
                drop((socket_file, create_shard));
                shared.drain().await;
            });
        });
        Ok(running)
    }
}

fn stop_after_registration_error(shared: &ServerShared, error: &dyn fmt::Display) {
    let address = &shared.address;
    tracing::error!(%error, %address, "failed to register the server's socket with the poller");
    shared.stopping.set();
}

impl<P, H> fmt::Debug for Server<P, H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server")
            .field("settings", &self.settings)
            .finish_non_exhaustive()
    }
}
