//! Readiness events, a timer and cross-thread notification, with the same semantics on epoll and
//! kqueue.

use alloc::vec::Vec;
use core::fmt;

use crate::os::queue::{EventQueue, RawEvent, decode_event};
use crate::{AsFd, Errno, Event, Result};

/// Waits for descriptor readiness, a timer, or a notification from another thread.
///
/// It is edge-triggered: after an event, use the descriptor until it would block. Every method is
/// thread-safe.
///
/// [`epoll(7)`](https://man7.org/linux/man-pages/man7/epoll.7.html),
/// [`kqueue(2)`](https://man.freebsd.org/cgi/man.cgi?query=kqueue&sektion=2)
#[derive(Debug)]
pub struct Selector(EventQueue);

impl Selector {
    /// Creates a selector with no registered descriptor.
    pub fn new() -> Result<Self> {
        EventQueue::new().map(Self)
    }

    /// Registers `source` for read events until it is removed or closed; on Linux, until its
    /// duplicates are closed too. If it is already readable, an event is reported. The token
    /// `u64::MAX` is reserved.
    pub fn add(&self, source: impl AsFd, token: u64) -> Result<()> {
        self.0.add(source.as_fd(), token)
    }

    /// Also registers `source`, which was added with `token`, for write events. If it is already
    /// writable, an event is reported.
    pub fn add_write_interest(&self, source: impl AsFd, token: u64) -> Result<()> {
        self.0.add_write_interest(source.as_fd(), token)
    }

    /// Deregisters `source`.
    pub fn remove(&self, source: impl AsFd) -> Result<()> {
        self.0.remove(source.as_fd())
    }

    /// Makes [`wait`](Self::wait) return once [`monotonic_nanos`](crate::monotonic_nanos) reaches
    /// `nanos`, and never earlier. It replaces the previous timer.
    pub fn set_timer(&self, nanos: u64) -> Result<()> {
        self.0.set_timer(nanos)
    }

    /// Makes the current or the next [`wait`](Self::wait) return.
    pub fn notify(&self) -> Result<()> {
        self.0.notify()
    }

    /// Replaces `events` with the pending events. If `block` is true, it blocks until an event, a
    /// timer expiry, a notification or a signal.
    #[inline]
    pub fn wait(&self, events: &mut Events, block: bool) -> Result<()> {
        events.0.clear();
        match self.0.wait(&mut events.0, block) {
            Err(Errno::INTR) => Ok(()),
            result => result,
        }
    }
}

/// A buffer for the events of one [`Selector::wait`].
pub struct Events(Vec<RawEvent>);

impl Events {
    /// Creates a buffer for `capacity` events. Further events stay pending for the next wait.
    pub fn with_capacity(capacity: usize) -> Self {
        Self(Vec::with_capacity(capacity.max(1)))
    }

    /// Iterates over the events of the last wait. One descriptor may have two events.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Event> + '_ {
        self.0.iter().filter_map(decode_event)
    }
}

impl fmt::Debug for Events {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}
