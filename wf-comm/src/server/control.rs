//! The owning and non-owning handles of a running server.

use std::sync::Arc;

use wf_poller::Instant;

use super::shared::ServerShared;
use crate::Address;

/// A non-owning server handle that monitors and stops the server from a handler or any thread.
#[derive(Clone, Debug)]
#[doc(alias = "ServerHandle")]
pub struct Control(pub(super) Arc<ServerShared>);

impl Control {
    /// Returns the local address, with the assigned port if port 0 was requested.
    pub fn address(&self) -> &Address {
        &self.0.address
    }

    /// Begins a graceful shutdown.
    #[doc(alias = "begin_shutdown")]
    pub fn begin_stop(&self) {
        self.0.stopping.set();
    }

    /// Returns `false` once a shutdown has begun. Use it for a load balancer's readiness check.
    pub fn is_ready(&self) -> bool {
        !self.0.stopping.is_set()
    }

    /// Waits until the listener has closed. Streams and sessions then have
    /// [`stop_timeout`](super::ServerSettings::stop_timeout) to finish before they are reset.
    pub async fn draining(&self) {
        self.0.draining.wait().await;
    }

    /// Returns when unfinished work will be aborted, or `None` until the server is
    /// [`draining`](Self::draining).
    pub fn stop_deadline(&self) -> Option<Instant> {
        self.0.stop_deadline.get().copied()
    }

    /// Waits until the server has stopped. Returns `false` if unfinished work was aborted.
    pub async fn stopped(&self) -> bool {
        self.0.stopped.wait().await;
        !self.0.aborted.is_set()
    }

    /// Returns the number of open connections.
    #[doc(alias = "connection_count")]
    pub fn connections(&self) -> usize {
        self.0.connection_count()
    }

    /// Returns the number of running handlers.
    pub fn in_flight(&self) -> usize {
        self.0.in_flight.total()
    }
}

/// The owning handle of a running server. Dropping it stops the server immediately.
#[derive(Debug)]
#[doc(alias = "RunningServer")]
#[must_use = "dropping this stops the server"]
pub struct Running(pub(super) Control);

impl Running {
    /// Shuts down gracefully. Returns whether all work completed within
    /// [`stop_timeout`](super::ServerSettings::stop_timeout).
    #[doc(alias = "shutdown")]
    pub async fn stop(self) -> bool {
        self.begin_stop();
        self.stopped().await
    }

    /// Returns a handle that does not own the server.
    #[doc(alias = "handle")]
    pub fn control(&self) -> Control {
        self.0.clone()
    }
}

impl std::ops::Deref for Running {
    type Target = Control;

    fn deref(&self) -> &Control {
        &self.0
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let shared = &self.0.0;
        if !shared.stopped.is_set() {
            shared.aborted.set();
        }
        shared.terminating.set();
        shared.stopping.set();
    }
}
