//! Identifiers of calls and connections. Each has a generation, so a stale identifier never
//! refers to the next user of its slot.

/// Identifies a call that is in flight on one connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CallId {
    pub(super) index: u32,
    pub(super) generation: u32,
}

impl CallId {
    /// Creates the id with `index`, for testing a session without a connection.
    pub const fn new(index: u32) -> Self {
        Self {
            index,
            generation: 0,
        }
    }
}

/// Identifies an established connection of one pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ConnectionId {
    pub(super) shard_index: usize,
    pub(super) slot_index: usize,
    pub(super) generation: u64,
}
