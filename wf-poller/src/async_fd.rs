//! Descriptors registered with a poller.
//!
//! The selector is edge-triggered, so readiness is cached here until a call would block. A token
//! includes a generation, so an event for a closed descriptor never reaches the next user of its
//! slot.

use std::io;
use std::marker::PhantomData;
use std::task::{Context, Poll, Waker};

use slab::Slab;
use wf_sys::{AsFd, Errno, Event, Ready};

use crate::local;
use crate::raw::sync::set_waker;

/// Owns a non-blocking descriptor and wakes one task when its readiness changes.
///
/// It is bound to the poller that created it. Dropping it closes the descriptor.
#[derive(Debug)]
pub struct AsyncFd<T> {
    io: T,
    key: Key,
}

#[derive(Debug)]
struct Key(u32, PhantomData<*const ()>);

impl<T: AsFd> AsyncFd<T> {
    /// Registers `io`, which is initially assumed writable and not readable.
    ///
    /// # Panics
    ///
    /// If the calling thread is not a poller.
    pub fn new(io: T) -> io::Result<Self> {
        let registration = Self::new_unregistered(io);
        registration.clear_read_ready();
        registration.register()?;
        Ok(registration)
    }

    /// Wraps `io`, assuming that it is readable and writable. No events are delivered until
    /// [`register`](Self::register). A descriptor that is closed before it would block is thus
    /// never added to or removed from the selector.
    pub fn new_unregistered(io: T) -> Self {
        let key = local::with_or_panic(|local| local.sources.borrow_mut().insert());
        let key = Key(key, PhantomData);
        Self { io, key }
    }

    /// Adds the descriptor to the selector, if it is not yet registered. Existing readiness is
    /// reported.
    pub fn register(&self) -> io::Result<()> {
        self.add_interest(Interest::Read)
    }

    fn add_interest(&self, requested: Interest) -> io::Result<()> {
        let (current, token) = self
            .with_source(|source| (source.interest, encode_token(self.key.0, source.generation)));
        if current >= requested {
            return Ok(());
        }
        if current == Interest::None {
            local::with_or_panic(|local| local.selector.add(&self.io, token))?;
        }
        self.with_source(|source| source.interest = requested);
        if requested == Interest::ReadWrite {
            local::with_or_panic(|local| local.selector.add_write_interest(&self.io, token))?;
        }
        Ok(())
    }

    /// Returns a reference to the descriptor.
    #[inline]
    pub fn get_ref(&self) -> &T {
        &self.io
    }

    /// Returns the cached readiness, and registers the waker of `cx` for every later change.
    #[inline]
    pub fn track_readiness(&self, cx: &Context<'_>) -> Ready {
        self.with_source(|source| {
            set_waker(&mut source.waker, cx.waker());
            source.ready
        })
    }

    /// Clears the cached read readiness.
    #[inline]
    pub fn clear_read_ready(&self) {
        self.with_source(|source| source.ready.remove(Ready::READ));
    }

    /// Clears the cached write readiness, because a write would block or a connect is in progress.
    /// The first call adds write interest.
    pub fn clear_write_ready(&self) -> io::Result<()> {
        self.with_source(|source| source.ready.remove(Ready::WRITE));
        self.add_interest(Interest::ReadWrite)
    }

    /// Calls `read` if the descriptor may be readable. Returns `Pending` if it would block.
    #[inline]
    pub fn poll_read<R>(
        &self,
        cx: &Context<'_>,
        read: impl FnOnce(&T) -> wf_sys::Result<R>,
    ) -> Poll<wf_sys::Result<R>> {
        if !self.track_readiness(cx).intersects(Ready::READ) {
            return Poll::Pending;
        }
        match read(&self.io) {
            Err(Errno::AGAIN) => {
                self.clear_read_ready();
                Poll::Pending
            }
            result => Poll::Ready(result),
        }
    }

    /// Deregisters and returns the descriptor. Prefer this to dropping if the descriptor was
    /// duplicated, because the duplicate would keep it registered.
    pub fn into_inner(self) -> T {
        // This fails only if the descriptor was never registered.
        let _ = local::with_or_panic(|local| local.selector.remove(&self.io));
        self.io
    }

    #[inline]
    fn with_source<R>(&self, work: impl FnOnce(&mut Source) -> R) -> R {
        local::with_or_panic(|local| {
            work(&mut local.sources.borrow_mut().slots[self.key.0 as usize])
        })
    }
}

impl Drop for Key {
    fn drop(&mut self) {
        local::with(|local| local.sources.borrow_mut().slots.remove(self.0 as usize));
    }
}

#[derive(Default)]
pub(crate) struct Sources {
    slots: Slab<Source>,
    generation: u32,
}

struct Source {
    waker: Option<Waker>,
    generation: u32,
    ready: Ready,
    interest: Interest,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Interest {
    None,
    Read,
    ReadWrite,
}

fn encode_token(key: u32, generation: u32) -> u64 {
    u64::from(generation) << 32 | u64::from(key)
}

impl Sources {
    fn insert(&mut self) -> u32 {
        self.generation = self.generation.wrapping_add(1);
        self.slots.insert(Source {
            waker: None,
            generation: self.generation,
            ready: Ready::READ.union(Ready::WRITE),
            interest: Interest::None,
        }) as u32
    }

    /// Records the readiness in `event`, and returns the waker to notify.
    #[inline]
    pub(crate) fn record_event(&mut self, event: Event) -> Option<Waker> {
        let key = event.token as u32;
        let source = self.slots.get_mut(key as usize)?;
        if encode_token(key, source.generation) != event.token {
            return None;
        }
        source.ready |= event.ready;
        source.waker.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stale_event_never_reaches_a_reused_slot() {
        let mut sources = Sources::default();
        let old_key = sources.insert();
        let token = encode_token(old_key, sources.generation);
        sources.slots.remove(old_key as usize);
        let key = sources.insert();
        assert_eq!(key, old_key);
        let ready = Ready::ERROR;
        sources.record_event(Event { token, ready });
        let ready = sources.slots[key as usize].ready;
        assert_eq!(ready, Ready::READ.union(Ready::WRITE));
    }
}
