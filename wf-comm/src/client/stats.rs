//! Connection pool statistics.

/// The connection and waiter counts of a client's pools.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "PoolStats")]
pub struct Load {
    /// The number of connections that are established or connecting.
    pub connections: usize,
    /// The number of calls that are waiting for a connection.
    pub waiting: usize,
}
