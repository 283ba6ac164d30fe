//! The readiness events that a selector reports.

/// A readiness change of one descriptor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event {
    /// The token that the descriptor was registered with.
    pub token: u64,
    /// The descriptor's readiness.
    pub ready: Ready,
}

bitflags::bitflags! {
    /// The operations that a descriptor can perform without blocking.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Ready: u8 {
        /// A read returns bytes, EOF or an error.
        const READ = 1;
        /// A write accepts bytes or returns an error.
        const WRITE = 2;
        /// The peer has shut down its write half. Unread bytes may remain.
        const READ_CLOSED = 4;
        /// The descriptor has an error. Linux also reports this once both halves are shut down.
        const ERROR = 8;
    }
}
