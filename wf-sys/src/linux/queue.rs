//! The epoll backend of the selector, with a timerfd for the timer and an eventfd for
//! notifications.
//!
//! All registrations are edge-triggered. Each eventfd write and each timerfd expiry produces a new
//! edge, so neither descriptor is ever read.
//!
//! [`timerfd_create(2)`](https://man7.org/linux/man-pages/man2/timerfd_create.2.html),
//! [`eventfd(2)`](https://man7.org/linux/man-pages/man2/eventfd.2.html)

use alloc::vec::Vec;

use rustix::buffer::spare_capacity;
pub(crate) use rustix::event::epoll::Event as RawEvent;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{EventfdFlags, eventfd};
use rustix::time::{
    ClockId, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, clock_gettime,
    timerfd_create, timerfd_settime,
};

use crate::{AsFd, BorrowedFd, Event, OwnedFd, Ready, Result};

const INTERNAL_TOKEN: u64 = u64::MAX;
const READ_INTEREST: EventFlags = EventFlags::IN
    .union(EventFlags::RDHUP)
    .union(EventFlags::ET);
const ZERO: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 0,
};

#[derive(Debug)]
pub(crate) struct EventQueue {
    epoll: OwnedFd,
    timer: OwnedFd,
    notifier: OwnedFd,
}

impl EventQueue {
    pub(crate) fn new() -> Result<Self> {
        let queue = Self {
            epoll: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            timer: timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?,
            notifier: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
        };
        queue.add(queue.timer.as_fd(), INTERNAL_TOKEN)?;
        queue.add(queue.notifier.as_fd(), INTERNAL_TOKEN)?;
        Ok(queue)
    }

    pub(crate) fn add(&self, source: BorrowedFd<'_>, token: u64) -> Result<()> {
        epoll::add(
            &self.epoll,
            source,
            EventData::new_u64(token),
            READ_INTEREST,
        )
    }

    pub(crate) fn add_write_interest(&self, source: BorrowedFd<'_>, token: u64) -> Result<()> {
        let flags = READ_INTEREST | EventFlags::OUT;
        epoll::modify(&self.epoll, source, EventData::new_u64(token), flags)
    }

    pub(crate) fn remove(&self, source: BorrowedFd<'_>) -> Result<()> {
        epoll::delete(&self.epoll, source)
    }

    pub(crate) fn set_timer(&self, nanos: u64) -> Result<()> {
        // Zero would disarm the timer.
        let nanos = nanos.max(1);
        let timer_spec = Itimerspec {
            it_interval: ZERO,
            it_value: Timespec {
                tv_sec: (nanos / 1_000_000_000) as _,
                tv_nsec: (nanos % 1_000_000_000) as _,
            },
        };
        timerfd_settime(&self.timer, TimerfdTimerFlags::ABSTIME, &timer_spec).map(drop)
    }

    pub(crate) fn notify(&self) -> Result<()> {
        rustix::io::write(&self.notifier, &1u64.to_ne_bytes()).map(drop)
    }

    #[inline]
    pub(crate) fn wait(&self, events: &mut Vec<RawEvent>, block: bool) -> Result<()> {
        let timeout = (!block).then_some(&ZERO);
        epoll::wait(&self.epoll, spare_capacity(events), timeout).map(drop)
    }
}

/// Reads the clock that the selector's timer uses.
#[inline]
pub(crate) fn read_clock_nanos() -> u64 {
    let now = clock_gettime(ClockId::Monotonic);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

#[inline]
pub(crate) fn decode_event(event: &RawEvent) -> Option<Event> {
    let (token, flags) = (event.data.u64(), event.flags);
    let mut ready = Ready::empty();
    if flags.contains(EventFlags::IN) {
        ready |= Ready::READ;
    }
    if flags.contains(EventFlags::OUT) {
        ready |= Ready::WRITE;
    }
    if flags.contains(EventFlags::RDHUP) {
        ready |= Ready::READ | Ready::READ_CLOSED;
    }
    if flags.intersects(EventFlags::ERR | EventFlags::HUP) {
        ready |= Ready::READ | Ready::WRITE | Ready::ERROR;
    }
    (token != INTERNAL_TOKEN).then_some(Event { token, ready })
}
