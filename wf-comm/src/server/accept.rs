//! The accept loop, which assigns each connection to the poller with the fewest connections.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use wf_poller::raw::{AsyncFd, oneshot};
use wf_poller::{Instant, sleep, yield_now};
use wf_sys::{Errno, Socket};

use super::shared::ServerShared;
use super::worker::Command;
use crate::Address;
use crate::stream::Sender;

/// The number of connections accepted before yielding to other tasks.
const BATCH_SIZE: usize = 64;
/// The delay before retrying after an `accept` error or a failed eviction.
const RETRY_DELAY: Duration = Duration::from_millis(10);
/// The minimum interval between warnings about `accept` errors.
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

/// Converts an IPv4-mapped IPv6 address from a dual-stack socket to the IPv4 address that logs and
/// allowlists expect.
pub(super) fn canonicalize_address(mut peer: Address) -> Address {
    if let Address::Ip(address) = &mut peer {
        address.set_ip(address.ip().to_canonical());
    }
    peer
}

pub(super) struct AcceptLoop {
    pub(super) listener: AsyncFd<Socket>,
    pub(super) shared: Arc<ServerShared>,
    /// The command queue of each poller's worker.
    pub(super) workers: Vec<Sender<Command>>,
}

impl AcceptLoop {
    /// Accepts connections until the server drains, and then closes the listener.
    pub(super) async fn run(self) {
        let mut pending_connection = None;
        let accept_loop = self.accept_connections(&mut pending_connection);
        self.shared.run_until_drain(accept_loop).await;
        if let Some((socket, peer)) = pending_connection {
            self.dispatch_connection(socket, peer);
        }
        // Closing the listener would reset the connections in its backlog.
        for _ in self.shared.connection_count()..self.shared.settings.max_connections {
            match self.listener.get_ref().accept() {
                Ok((socket, peer)) => self.dispatch_connection(socket, peer),
                Err(Errno::CONNABORTED | Errno::INTR) => {}
                Err(_) => break,
            }
        }
        drop(self.listener.into_inner());
    }

    /// A connection that is waiting for capacity is stored in `pending_connection`, so that it is
    /// not lost when a shutdown cancels this future.
    async fn accept_connections(&self, pending_connection: &mut Option<(Socket, Address)>) {
        let max_connections = self.shared.settings.max_connections.max(1);
        let mut next_warning_at = Instant::ORIGIN;
        // Connections already in the backlog of an inherited listener, as with socket activation,
        // did not inherit its `TCP_NODELAY`.
        let mut is_initial_backlog = true;
        loop {
            for _ in 0..BATCH_SIZE {
                match poll_fn(|cx| self.listener.poll_read(cx, Socket::accept)).await {
                    Ok(accepted) => {
                        if is_initial_backlog {
                            // This fails only for a Unix socket or a disconnected peer.
                            let _ = accepted.0.disable_nagle();
                        }
                        if !self.listener.get_ref().has_pending_connection() {
                            is_initial_backlog = false;
                            self.listener.clear_read_ready();
                        }
                        *pending_connection = Some(accepted);
                        while self.shared.connection_count() >= max_connections {
                            self.evict_or_wait().await;
                        }
                        if let Some((socket, peer)) = pending_connection.take() {
                            self.dispatch_connection(socket, peer);
                        }
                    }
                    // The peer disconnected while it was in the backlog.
                    Err(Errno::CONNABORTED | Errno::INTR) => {}
                    Err(errno) => {
                        if Instant::now_cached() >= next_warning_at {
                            let address = &self.shared.address;
                            tracing::warn!("accept() failed on {address}: {errno}; retrying");
                            next_warning_at = Instant::now_cached() + WARNING_INTERVAL;
                        }
                        match errno {
                            Errno::MFILE | Errno::NFILE => self.evict_or_wait().await,
                            _ => sleep(RETRY_DELAY).await,
                        }
                    }
                }
            }
            yield_now().await;
        }
    }

    fn connection_count(&self, poller_index: usize) -> usize {
        self.shared.connection_counts[poller_index].load(Ordering::Relaxed)
    }

    fn dispatch_connection(&self, socket: Socket, peer: Address) {
        let least_loaded =
            (0..self.workers.len()).min_by_key(|&index| self.connection_count(index));
        let index = least_loaded.unwrap_or_default();
        self.shared.connection_counts[index].fetch_add(1, Ordering::Relaxed);
        // `max_connections` bounds this queue, because queued connections are counted above.
        self.workers[index].push(Command::Serve(socket, canonicalize_address(peer)));
    }

    /// Evicts an idle connection from the busiest poller that has one, or sleeps for
    /// [`RETRY_DELAY`] if none is idle.
    async fn evict_or_wait(&self) {
        let mut indexes: Vec<_> = (0..self.workers.len()).collect();
        indexes.sort_by_cached_key(|&index| std::cmp::Reverse(self.connection_count(index)));
        for index in indexes {
            let (sender, evicted) = oneshot::channel();
            self.workers[index].push(Command::EvictIdle(sender));
            if let Ok(true) = evicted.await {
                return;
            }
        }
        sleep(RETRY_DELAY).await;
    }
}
