//! Whether a client connection accepts calls, and all transitions between those states.

use crate::client::pool::LeaseEnd;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Lifecycle {
    /// The TLS or protocol handshake is in progress.
    Connecting,
    /// It accepts calls from the pool.
    Open,
    /// It accepts calls only from the holder of its lease.
    Leased,
    /// As `Leased`, and it drains when the lease ends.
    LeasedDraining,
    /// It accepts no new calls, and closes after the current ones.
    Draining,
    /// A lease left the session in an unknown state, so it closes immediately.
    Poisoned,
}

#[derive(Clone, Copy)]
pub(super) enum LifecycleEvent {
    Established,
    Drain,
    StartLease,
    EndLease(LeaseEnd),
}

impl Lifecycle {
    #[inline]
    pub(super) fn apply(&mut self, event: LifecycleEvent) {
        use Lifecycle::*;
        use LifecycleEvent::*;
        *self = match (*self, event) {
            (Connecting, Established) | (Leased, EndLease(LeaseEnd::Reusable)) => Open,
            (Open, StartLease) => Leased,
            (Leased, Drain) | (Draining, StartLease) => LeasedDraining,
            (Open, Drain) | (LeasedDraining, EndLease(LeaseEnd::Reusable)) => Draining,
            (_, EndLease(LeaseEnd::Poisoned)) => Poisoned,
            (unchanged, _) => unchanged,
        };
    }

    #[inline]
    pub(super) fn is_draining(self) -> bool {
        matches!(self, Self::Draining | Self::LeasedDraining)
    }
}
