//! The exclusive claim on one connection.

use super::id::ConnectionId;
use super::pool::{LeaseEnd, PoolHandle};
use super::protocol::ClientProtocol;

/// Ends the lease on connection `id` when dropped.
pub(super) struct ConnectionLease<P: ClientProtocol> {
    pub(super) pool: PoolHandle<P>,
    pub(super) id: ConnectionId,
    pub(super) end: LeaseEnd,
}

impl<P: ClientProtocol> Drop for ConnectionLease<P> {
    fn drop(&mut self) {
        let dispatcher = &self.pool.dispatcher;
        dispatcher.send_command(self.id, |commands| commands.end_lease = Some(self.end));
    }
}
