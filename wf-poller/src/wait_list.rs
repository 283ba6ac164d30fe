//! The FIFO wait list on which all synchronization primitives are built.
//!
//! A [`WaitCondition`] determines when a waiter can proceed and which permit it receives. Waiters are served
//! strictly in the order of their first poll. A permit is assigned directly to its waiter; if that
//! waiter is dropped first, the permit is reclaimed and the next waiter is served. Wakers run after
//! the lock is released.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Deref;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use crate::raw::sync::{Mutex, MutexGuard};

/// The condition that waiters wait for. Its methods run under the list's lock.
pub trait WaitCondition {
    /// The permit that a waiter receives.
    type Permit;

    /// Returns a permit for one waiter, if one is available.
    fn try_acquire(&mut self) -> Option<Self::Permit>;

    /// Reclaims a permit whose waiter was dropped before receiving it.
    fn reclaim(&mut self, _permit: Self::Permit) {}
}

/// A [`WaitCondition`] and the tasks that wait for it, on any threads.
pub struct WaitList<G: WaitCondition>(Mutex<State<G>>);

struct State<G: WaitCondition> {
    condition: G,
    next_ticket: u64,
    waiting: BTreeMap<u64, Waker>,
    assigned_permits: BTreeMap<u64, G::Permit>,
}

impl<G: WaitCondition> WaitList<G> {
    /// Creates a list without waiters.
    pub fn new(condition: G) -> Self {
        Self(Mutex::new(State {
            condition,
            next_ticket: 0,
            waiting: BTreeMap::new(),
            assigned_permits: BTreeMap::new(),
        }))
    }

    /// Calls `update` with the condition and the waiter count, and then serves as many waiters as
    /// there are permits.
    pub fn update<T>(&self, update: impl FnOnce(&mut G, usize) -> T) -> T {
        let mut state = self.0.lock();
        let waiting = state.waiting.len();
        let result = update(&mut state.condition, waiting);
        serve_waiters(state);
        result
    }

    /// Returns a permit if one is available immediately.
    pub fn try_acquire(&self) -> Option<G::Permit> {
        // This preserves FIFO order: if a permit is available, there are no waiters.
        self.0.lock().condition.try_acquire()
    }

    /// Waits for a permit.
    pub fn wait(&self) -> Wait<G, &Self> {
        Wait::new(self)
    }

    /// Waits for a permit, in a future that owns a reference to the list.
    pub fn wait_owned(self: Arc<Self>) -> Wait<G, Arc<Self>> {
        Wait::new(self)
    }
}

fn serve_waiters<G: WaitCondition>(mut guard: MutexGuard<'_, State<G>>) {
    let state = &mut *guard;
    let mut wakers = Vec::new();
    while let Some(first) = state.waiting.first_entry()
        && let Some(permit) = state.condition.try_acquire()
    {
        let (ticket, waker) = first.remove_entry();
        state.assigned_permits.insert(ticket, permit);
        wakers.push(waker);
    }
    drop(guard);
    wakers.into_iter().for_each(Waker::wake);
}

impl<G: WaitCondition + Default> Default for WaitList<G> {
    fn default() -> Self {
        Self::new(G::default())
    }
}

impl<G: WaitCondition> fmt::Debug for WaitList<G> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let waiting = self.0.lock().waiting.len();
        write!(f, "WaitList {{ waiting: {waiting}, .. }}")
    }
}

/// The future of [`WaitList::wait`]. Dropping it removes the waiter and returns any assigned
/// permit.
#[derive(Debug)]
#[must_use = "futures do nothing unless awaited"]
pub struct Wait<G: WaitCondition, L: Deref<Target = WaitList<G>>> {
    list: L,
    ticket: Option<u64>,
}

impl<G: WaitCondition, L: Deref<Target = WaitList<G>>> Wait<G, L> {
    fn new(list: L) -> Self {
        Self { list, ticket: None }
    }
}

impl<G: WaitCondition, L: Deref<Target = WaitList<G>> + Unpin> Future for Wait<G, L> {
    type Output = G::Permit;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<G::Permit> {
        let this = self.get_mut();
        let mut state = this.list.0.lock();
        let permit = match this.ticket {
            Some(ticket) => state.assigned_permits.remove(&ticket),
            None => state.condition.try_acquire(),
        };
        if let Some(permit) = permit {
            this.ticket = None;
            return Poll::Ready(permit);
        }
        let ticket = *this.ticket.get_or_insert_with(|| {
            state.next_ticket += 1;
            state.next_ticket
        });
        let _old = state.waiting.insert(ticket, cx.waker().clone());
        drop(state);
        Poll::Pending
    }
}

impl<G: WaitCondition, L: Deref<Target = WaitList<G>>> Drop for Wait<G, L> {
    fn drop(&mut self) {
        let Some(ticket) = self.ticket else { return };
        let mut state = self.list.0.lock();
        let _waker = state.waiting.remove(&ticket);
        if let Some(permit) = state.assigned_permits.remove(&ticket) {
            state.condition.reclaim(permit);
        }
        serve_waiters(state);
    }
}
