//! A bounded channel between a connection and application code on any thread.
//!
//! It propagates backpressure in both directions: a session whose channel is full reports
//! [`Activity::Paused`](crate::Activity::Paused), so its socket is not read, and a sender waits
//! while the peer is not reading.

use std::cell::Cell;
use std::collections::VecDeque;
use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use slab::Slab;
use wf_poller::raw::sync::{Mutex, MutexGuard, set_waker, wake};

use crate::{Error, Fault, Result};

/// Creates a channel that is full at `capacity` items.
pub fn channel<T>(capacity: usize) -> (Sender<T>, Receiver<T>) {
    weighted_channel(capacity, |_| 1)
}

/// Creates a channel that is full when the total weight of its items, as computed by `weigh`,
/// reaches `capacity`.
pub fn weighted_channel<T>(capacity: usize, weigh: fn(&T) -> usize) -> (Sender<T>, Receiver<T>) {
    let shared = Arc::new(Mutex::new(ChannelState {
        items: VecDeque::new(),
        weight: 0,
        capacity: capacity.max(1),
        weigh,
        senders: Slab::new(),
        receiver: None,
        has_demand: false,
        closed: false,
        error: None,
    }));
    (Sender::register(&shared), Receiver(shared))
}

thread_local! {
    static YIELD_HINT: Cell<bool> = const { Cell::new(false) };
}

/// Returns whether this thread has filled a channel past half of its capacity since the last call.
///
/// A loop over buffered input should then yield. Otherwise it can fill the channel before the
/// receiving task runs, and [`Sender::try_send`] would fail although the consumer is not slow.
#[inline]
pub fn take_yield_hint() -> bool {
    YIELD_HINT.replace(false)
}

struct ChannelState<T> {
    items: VecDeque<T>,
    weight: usize,
    capacity: usize,
    weigh: fn(&T) -> usize,
    senders: Slab<Option<Waker>>,
    receiver: Option<Waker>,
    /// Whether the receiver has been polled at least once.
    has_demand: bool,
    closed: bool,
    error: Option<Error>,
}

/// The sending half. The stream ends when all clones have been dropped.
pub struct Sender<T> {
    shared: Arc<Mutex<ChannelState<T>>>,
    key: usize,
}

/// The error of [`Sender::try_send`], which contains the unsent item.
#[derive(Debug, PartialEq, Eq)]
pub enum TrySendError<T> {
    /// The channel is full.
    Full(T),
    /// The channel is closed.
    Closed(T),
}

impl<T> Sender<T> {
    fn register(shared: &Arc<Mutex<ChannelState<T>>>) -> Self {
        let key = shared.lock().senders.insert(None);
        let shared = shared.clone();
        Self { shared, key }
    }

    /// Sends `item`, waiting for capacity. Fails if the channel is closed.
    pub async fn send(&self, mut item: T) -> Result<()> {
        loop {
            item = match self.try_send(item) {
                Ok(()) => return Ok(()),
                Err(TrySendError::Closed(_)) => return Err(Fault::ClosedLocally.into()),
                Err(TrySendError::Full(item)) => item,
            };
            // Each clone has its own waker slot, so several tasks can share this sender.
            let waiter = self.clone();
            poll_fn(|cx| waiter.poll_ready(cx)).await;
        }
    }

    /// Sends `item` if the channel has capacity.
    pub fn try_send(&self, item: T) -> Result<(), TrySendError<T>> {
        let state = self.shared.lock();
        if state.closed {
            Err(TrySendError::Closed(item))
        } else if state.weight >= state.capacity {
            Err(TrySendError::Full(item))
        } else {
            push_and_wake(state, item);
            Ok(())
        }
    }

    /// Sends `item` even if the channel is full. It is for a session that has already checked
    /// [`poll_ready`](Self::poll_ready).
    pub fn push(&self, item: T) {
        let state = self.shared.lock();
        if !state.closed {
            push_and_wake(state, item);
        }
    }

    /// Returns `Ready(true)` if the channel has capacity, and `Ready(false)` if it is closed. The
    /// waker is always registered, so the task is also woken by a later close.
    pub fn poll_ready(&self, cx: &Context<'_>) -> Poll<bool> {
        self.poll_condition(cx, |state| state.weight < state.capacity)
    }

    /// Returns `Ready(true)` once the receiver has been polled, and `Ready(false)` if the channel
    /// is closed.
    pub fn poll_demand(&self, cx: &Context<'_>) -> Poll<bool> {
        self.poll_condition(cx, |state| state.has_demand)
    }

    /// Returns whether the channel is closed.
    pub fn is_closed(&self) -> bool {
        self.shared.lock().closed
    }

    /// Waits until the channel is closed, for example because the receiver was dropped.
    pub async fn closed(&self) {
        let waiter = self.clone();
        poll_fn(|cx| waiter.poll_condition(cx, |_| false)).await;
    }

    fn poll_condition(
        &self,
        cx: &Context<'_>,
        ready: impl Fn(&ChannelState<T>) -> bool,
    ) -> Poll<bool> {
        let mut state = self.shared.lock();
        set_waker(&mut state.senders[self.key], cx.waker());
        if state.closed || ready(&state) {
            Poll::Ready(!state.closed)
        } else {
            Poll::Pending
        }
    }

    /// Closes the channel. The receiver yields the queued items and then `error`.
    pub fn fail(&self, error: Error) {
        let mut state = self.shared.lock();
        if !std::mem::replace(&mut state.closed, true) {
            state.error = Some(error);
        }
        let receiver = state.receiver.take();
        wake_senders(state);
        wake(receiver);
    }
}

fn push_and_wake<T>(mut state: MutexGuard<'_, ChannelState<T>>, item: T) {
    let was_below_half = state.weight <= state.capacity / 2;
    state.weight += (state.weigh)(&item).max(1);
    if was_below_half && state.weight > state.capacity / 2 {
        YIELD_HINT.set(true);
    }
    state.items.push_back(item);
    let receiver = state.receiver.take();
    drop(state);
    wake(receiver);
}

fn wake_senders<T>(mut state: MutexGuard<'_, ChannelState<T>>) {
    let mut wakers = state.senders.iter_mut().filter_map(|(_, slot)| slot.take());
    let (first, rest): (_, Vec<_>) = (wakers.next(), wakers.collect());
    drop(state);
    first.into_iter().chain(rest).for_each(Waker::wake);
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Self::register(&self.shared)
    }
}

impl<T> Drop for Sender<T> {
    fn drop(&mut self) {
        let mut state = self.shared.lock();
        let _waker = state.senders.remove(self.key);
        let has_at_most_one_sender = state.senders.len() <= 1;
        let receiver = state.receiver.take_if(|_| has_at_most_one_sender);
        drop(state);
        wake(receiver);
    }
}

/// The receiving half. Dropping it closes the channel.
pub struct Receiver<T>(Arc<Mutex<ChannelState<T>>>);

impl<T> Receiver<T> {
    /// Returns the next item, or `None` at the end of the stream.
    pub async fn next(&mut self) -> Result<Option<T>> {
        poll_fn(|cx| self.poll_next(cx)).await
    }

    /// The polling form of [`next`](Self::next).
    pub fn poll_next(&mut self, cx: &Context<'_>) -> Poll<Result<Option<T>>> {
        let mut state = self.0.lock();
        let mut should_wake_senders = !std::mem::replace(&mut state.has_demand, true);
        let poll = if let Some(item) = state.items.pop_front() {
            should_wake_senders |= state.weight >= state.capacity;
            state.weight -= (state.weigh)(&item).max(1);
            Poll::Ready(Ok(Some(item)))
        } else if let Some(error) = &state.error {
            Poll::Ready(Err(error.clone()))
        } else if state.senders.is_empty() {
            Poll::Ready(Ok(None))
        } else {
            set_waker(&mut state.receiver, cx.waker());
            Poll::Pending
        };
        if should_wake_senders {
            wake_senders(state);
        }
        poll
    }

    /// Returns the number of senders. A pending receiver is woken when it drops to one.
    pub(crate) fn sender_count(&self) -> usize {
        self.0.lock().senders.len()
    }
}

/// The stream ends after an error.
impl<T> futures_core::Stream for Receiver<T> {
    type Item = Result<T>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<T>>> {
        let this = self.get_mut();
        let item = std::task::ready!(Self::poll_next(this, cx));
        if item.is_err() {
            *this = channel(1).1;
        }
        Poll::Ready(item.transpose())
    }
}

impl<T> Drop for Receiver<T> {
    fn drop(&mut self) {
        let mut state = self.0.lock();
        state.closed = true;
        let _unreceived_items = std::mem::take(&mut state.items);
        wake_senders(state);
    }
}

impl<T> fmt::Debug for Sender<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sender").finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for Receiver<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receiver").finish_non_exhaustive()
    }
}
