//! Timers.
//!
//! On a poller, a timer is only an entry in that poller's timer tree. On any other thread it is a
//! shared cell, which a poller fires or the owner cancels; insertion and removal are posted to the
//! poller's inbox, in that order.

use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use wf_timer::{Outcome, TimerCell, TimerKey};

use crate::local::{self, Local};
use crate::{Handle, Instant, Poller};

/// Waits for `duration`, measured from the first poll. It never completes early, has the resolution
/// of the kernel's timers, and works on any executor.
pub fn sleep(duration: Duration) -> Sleep {
    Sleep {
        deadline: Instant::ORIGIN + duration,
        state: State::Relative,
    }
}

/// Waits until `deadline`.
pub fn sleep_until(deadline: Instant) -> Sleep {
    let state = State::Unarmed;
    Sleep { deadline, state }
}

/// The future of [`sleep`] and [`sleep_until`]. Dropping it removes the timer.
#[derive(Debug)]
#[must_use = "futures do nothing unless awaited"]
pub struct Sleep {
    deadline: Instant,
    state: State,
}

#[derive(Debug)]
enum State {
    /// Not yet polled, so `deadline` still holds a duration.
    Relative,
    Unarmed,
    Local(Poller, TimerKey),
    Remote(Poller, Arc<Remote>),
    Done,
}

#[derive(Debug)]
struct Remote {
    cell: TimerCell,
    key: OnceLock<TimerKey>,
}

/// The waker that a poller stores for a remote timer.
struct RemoteWaker(Arc<Remote>);

impl Wake for RemoteWaker {
    fn wake(self: Arc<Self>) {
        self.0.cell.fire();
    }
}

impl Drop for RemoteWaker {
    /// Notifies the waiting task if the poller shuts down before the timer fires.
    fn drop(&mut self) {
        self.0.cell.cancel();
    }
}

impl Sleep {
    #[inline]
    fn arm(&mut self, waker: &Waker) {
        let deadline = self.deadline;
        let armed = local::with(|local| {
            if deadline <= local.now.get() {
                State::Done
            } else {
                State::Local(local.poller, insert_timer(local, deadline, waker.clone()))
            }
        });
        self.state = armed.unwrap_or_else(|| {
            if deadline <= Instant::now() {
                State::Done
            } else {
                Handle::with_current(|runtime| arm_remote(runtime, deadline))
            }
        });
    }

    #[inline]
    fn disarm(&mut self) {
        match std::mem::replace(&mut self.state, State::Unarmed) {
            State::Local(poller, key) if Poller::current() == Some(poller) => {
                remove_timer(Some(key))
            }
            State::Local(poller, key) => {
                poller.post_without_wakeup(move || remove_timer(Some(key)))
            }
            State::Remote(poller, remote) if remote.cell.cancel() => {
                poller.post_without_wakeup(move || remove_timer(remote.key.get().copied()));
            }
            _ => {}
        }
    }
}

fn arm_remote(runtime: &Handle, deadline: Instant) -> State {
    let remote = Arc::new(Remote {
        cell: TimerCell::new(),
        key: OnceLock::new(),
    });
    let remote_waker = Arc::new(RemoteWaker(remote.clone()));
    let poller = runtime.pollers()[runtime.local_poller_index()];
    poller.post(move || {
        let remote = remote_waker.0.clone();
        if remote.cell.outcome().is_none() {
            let key =
                local::with_or_panic(|local| insert_timer(local, deadline, remote_waker.into()));
            remote.key.get_or_init(|| key);
        }
    });
    State::Remote(poller, remote)
}

#[inline]
fn insert_timer(local: &Local, deadline: Instant, waker: Waker) -> TimerKey {
    local.timers.borrow_mut().insert(deadline.0, waker)
}

#[inline]
fn remove_timer(key: Option<TimerKey>) {
    // The waker is returned, so that it is dropped after the tree's borrow ends.
    local::with(|local| local.timers.borrow_mut().remove(key?));
}

impl Future for Sleep {
    type Output = ();

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        loop {
            match &self.state {
                State::Done => return Poll::Ready(()),
                State::Relative => {
                    self.deadline = Instant::now() + (self.deadline - Instant::ORIGIN);
                    self.state = State::Unarmed;
                }
                State::Unarmed if self.deadline == Instant::NEVER => return Poll::Pending,
                State::Unarmed => {
                    self.arm(cx.waker());
                    if let State::Local(..) = self.state {
                        return Poll::Pending;
                    }
                }
                // The deadline has passed, although the poller has not yet fired the timer.
                State::Local(..) | State::Remote(..) if self.deadline <= Instant::now_cached() => {
                    self.disarm();
                    self.state = State::Done;
                }
                State::Local(poller, key) if Poller::current() == Some(*poller) => {
                    let replaced = local::with_or_panic(|local| {
                        let mut timers = local.timers.borrow_mut();
                        Some(std::mem::replace(timers.get_mut(*key)?, cx.waker().clone()))
                    });
                    match replaced {
                        Some(_) => return Poll::Pending,
                        None => self.state = State::Done,
                    }
                }
                // The future has moved to another thread.
                State::Local(..) => self.disarm(),
                State::Remote(_, remote) => {
                    self.state = match std::task::ready!(remote.cell.poll(cx.waker())) {
                        Outcome::Fired => State::Done,
                        Outcome::Cancelled => arm_remote(Handle::global(), self.deadline),
                    };
                }
            }
        }
    }
}

impl Drop for Sleep {
    #[inline]
    fn drop(&mut self) {
        self.disarm();
    }
}

/// A timer for a deadline that is frequently extended, such as an idle timeout.
///
/// Extending the deadline is free: the timer is rearmed only after it fires at the old deadline. It
/// is bound to one task on one poller.
#[derive(Debug)]
pub struct DeadlineTimer {
    key: Option<TimerKey>,
    armed_deadline: Instant,
    local: PhantomData<*const ()>,
}

impl Default for DeadlineTimer {
    fn default() -> Self {
        Self {
            key: None,
            armed_deadline: Instant::NEVER,
            local: PhantomData,
        }
    }
}

impl DeadlineTimer {
    /// Returns `Ready` if `deadline` has passed. Otherwise the task is woken no later than
    /// `deadline`.
    ///
    /// # Panics
    ///
    /// If the calling thread is not a poller.
    #[inline]
    pub fn poll(&mut self, cx: &Context<'_>, deadline: Instant) -> Poll<()> {
        let now = local::with_or_panic(|local| local.now.get());
        if deadline <= now {
            return Poll::Ready(());
        }
        if self.armed_deadline <= now || deadline < self.armed_deadline {
            remove_timer(self.key);
            self.key = Some(local::with_or_panic(|local| {
                insert_timer(local, deadline, cx.waker().clone())
            }));
            self.armed_deadline = deadline;
        }
        Poll::Pending
    }
}

impl Drop for DeadlineTimer {
    fn drop(&mut self) {
        remove_timer(self.key);
    }
}
