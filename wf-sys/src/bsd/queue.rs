//! The kqueue backend of the selector.
//!
//! `EV_CLEAR` makes a filter edge-triggered. Read, write, timer and user events are four separate
//! filters, so their identifiers cannot collide. This module calls libc directly, because rustix's
//! event type hides the socket error and rounds a timer under 1 ms down to zero.
//!
//! [`kqueue(2)`](https://man.freebsd.org/cgi/man.cgi?query=kqueue&sektion=2)

use alloc::vec::Vec;
use core::ptr;

use libc::{
    EV_ADD, EV_CLEAR, EV_DELETE, EV_EOF, EV_ONESHOT, EVFILT_READ, EVFILT_TIMER, EVFILT_USER,
    EVFILT_WRITE, NOTE_TRIGGER, NOTE_USECONDS,
};
use rustix::fd::AsRawFd;
use rustix::io::{FdFlags, fcntl_setfd};

use super::system::{CLOCK, PRECISE_TIMER_FLAGS};
use crate::{BorrowedFd, Errno, Event, OwnedFd, Ready, Result, check_libc_result};

const _: () = assert!(usize::BITS >= 64, "a token must fit in a pointer");
/// About 30 years. Much larger timer values overflow in both kernels.
const MAX_TIMER_MICROS: u64 = 1_000_000_000_000_000;
const ZERO: libc::timespec = libc::timespec {
    tv_sec: 0,
    tv_nsec: 0,
};

#[repr(transparent)]
pub(crate) struct RawEvent(libc::kevent);

// SAFETY: the only pointer, `udata`, holds a token and is never dereferenced.
unsafe impl Send for RawEvent {}
// SAFETY: `udata` is never dereferenced.
unsafe impl Sync for RawEvent {}

#[derive(Debug)]
pub(crate) struct EventQueue(OwnedFd);

impl EventQueue {
    pub(crate) fn new() -> Result<Self> {
        let queue = Self(rustix::event::kqueue::kqueue()?);
        fcntl_setfd(&queue.0, FdFlags::CLOEXEC)?;
        queue.submit_change(new_change(EVFILT_USER, EV_ADD | EV_CLEAR))?;
        Ok(queue)
    }

    pub(crate) fn add(&self, source: BorrowedFd<'_>, token: u64) -> Result<()> {
        self.update_filter(source, EVFILT_READ, EV_ADD | EV_CLEAR, token)
    }

    pub(crate) fn add_write_interest(&self, source: BorrowedFd<'_>, token: u64) -> Result<()> {
        self.update_filter(source, EVFILT_WRITE, EV_ADD | EV_CLEAR, token)
    }

    pub(crate) fn remove(&self, source: BorrowedFd<'_>) -> Result<()> {
        match self.update_filter(source, EVFILT_WRITE, EV_DELETE, 0) {
            Ok(()) | Err(Errno::NOENT) => self.update_filter(source, EVFILT_READ, EV_DELETE, 0),
            Err(errno) => Err(errno),
        }
    }

    /// Sets a relative timer, because an absolute one would use the wall clock.
    pub(crate) fn set_timer(&self, nanos: u64) -> Result<()> {
        // The extra microsecond compensates for the kernel rounding down to its own resolution.
        let micros = nanos.saturating_sub(read_clock_nanos()).div_ceil(1000) + 1;
        self.submit_change(libc::kevent {
            fflags: NOTE_USECONDS | PRECISE_TIMER_FLAGS,
            data: micros.min(MAX_TIMER_MICROS) as _,
            ..new_change(EVFILT_TIMER, EV_ADD | EV_ONESHOT)
        })
    }

    pub(crate) fn notify(&self) -> Result<()> {
        self.submit_change(libc::kevent {
            fflags: NOTE_TRIGGER,
            ..new_change(EVFILT_USER, 0)
        })
    }

    #[inline]
    pub(crate) fn wait(&self, events: &mut Vec<RawEvent>, block: bool) -> Result<()> {
        let timeout = if block { ptr::null() } else { &ZERO };
        let (queue, start) = (self.0.as_raw_fd(), events.as_mut_ptr().cast());
        let capacity = events.capacity().try_into().unwrap_or(libc::c_int::MAX);
        // SAFETY: `start` is valid for `capacity` events, and `timeout` is null or static.
        let count = unsafe { libc::kevent(queue, ptr::null(), 0, start, capacity, timeout) };
        let count = check_libc_result(count as isize)?;
        // SAFETY: the kernel has written `count` events, and `count <= capacity`.
        unsafe { events.set_len(count) };
        Ok(())
    }

    fn update_filter(
        &self,
        source: BorrowedFd<'_>,
        filter: i16,
        flags: u16,
        token: u64,
    ) -> Result<()> {
        self.submit_change(libc::kevent {
            ident: source.as_raw_fd() as usize,
            udata: ptr::without_provenance_mut(token as usize),
            ..new_change(filter, flags)
        })
    }

    /// Submits `change` with an empty event list, so `kevent` neither blocks nor consumes events,
    /// and returns the change's error.
    fn submit_change(&self, change: libc::kevent) -> Result<()> {
        let queue = self.0.as_raw_fd();
        // SAFETY: the kernel reads one `kevent` from `change`, and writes nothing.
        let result = unsafe { libc::kevent(queue, &change, 1, ptr::null_mut(), 0, &ZERO) };
        match check_libc_result(result as isize) {
            // `kevent` applies its changes before it can fail with `EINTR`.
            Ok(_) | Err(Errno::INTR) => Ok(()),
            Err(errno) => Err(errno),
        }
    }
}

fn new_change(filter: i16, flags: u16) -> libc::kevent {
    // SAFETY: `kevent` holds only integers and a raw pointer, for which zero is valid.
    let zeroed = unsafe { core::mem::zeroed() };
    libc::kevent {
        filter,
        flags,
        ..zeroed
    }
}

/// Reads the clock that the selector's timer uses.
#[inline]
pub(crate) fn read_clock_nanos() -> u64 {
    let mut now = ZERO;
    // SAFETY: the call writes one `timespec` to `now`. It fails only for an unknown clock.
    unsafe { libc::clock_gettime(CLOCK, &mut now) };
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

#[inline]
pub(crate) fn decode_event(RawEvent(event): &RawEvent) -> Option<Event> {
    let is_eof = event.flags & EV_EOF != 0;
    let mut ready = match event.filter {
        EVFILT_READ if is_eof => Ready::READ | Ready::READ_CLOSED,
        EVFILT_READ => Ready::READ,
        // A local `shutdown(SHUT_WR)` also sets `EV_EOF` on this filter, so `EV_EOF` alone is not
        // an error.
        EVFILT_WRITE => Ready::WRITE,
        _ => return None,
    };
    // With `EV_EOF`, both filters report the socket error in `fflags`.
    if is_eof && event.fflags != 0 {
        ready |= Ready::READ | Ready::WRITE | Ready::ERROR;
    }
    let token = event.udata.addr() as u64;
    Some(Event { token, ready })
}
