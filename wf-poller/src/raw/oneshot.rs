//! A thread-safe channel for a single value.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use crate::raw::sync::{Mutex, set_waker, wake};
use crate::{Result, RuntimeError};

/// Creates a connected sender and receiver.
pub fn channel<T>() -> (Sender<T>, Receiver<T>) {
    let shared = Arc::new(Mutex::new(State {
        value: None,
        sender: None,
        receiver: None,
        is_complete: false,
        is_receiver_dropped: false,
    }));
    (Sender(Some(shared.clone())), Receiver(Some(shared)))
}

#[derive(Debug)]
struct State<T> {
    value: Option<T>,
    sender: Option<Waker>,
    receiver: Option<Waker>,
    is_complete: bool,
    is_receiver_dropped: bool,
}

/// The sending half. Dropping it without sending makes the receiver return an error.
#[derive(Debug)]
pub struct Sender<T>(Option<Arc<Mutex<State<T>>>>);

impl<T> Sender<T> {
    /// Sends `value`. If the receiver was dropped, the value is dropped.
    pub fn send(mut self, value: T) {
        self.complete(Some(value));
    }

    /// Returns `Ready` once the receiver has been dropped.
    pub fn poll_closed(&self, cx: &Context<'_>) -> Poll<()> {
        if let Some(mut state) = self.0.as_ref().map(|shared| shared.lock())
            && !state.is_receiver_dropped
        {
            set_waker(&mut state.sender, cx.waker());
            return Poll::Pending;
        }
        Poll::Ready(())
    }

    fn complete(&mut self, value: Option<T>) {
        let Some(shared) = self.0.take() else { return };
        let mut state = shared.lock();
        state.value = value;
        state.is_complete = true;
        let receiver = state.receiver.take();
        drop(state);
        wake(receiver);
    }
}

impl<T> Drop for Sender<T> {
    fn drop(&mut self) {
        self.complete(None);
    }
}

/// The receiving half: a future that returns the value, or [`RuntimeError::Dropped`] if the sender
/// is dropped without sending.
#[derive(Debug)]
#[must_use = "futures do nothing unless awaited"]
pub struct Receiver<T>(Option<Arc<Mutex<State<T>>>>);

impl<T> Future for Receiver<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        let mut state = self.0.as_ref().expect("polled after completion").lock();
        if !state.is_complete {
            set_waker(&mut state.receiver, cx.waker());
            return Poll::Pending;
        }
        let value = state.value.take();
        drop(state);
        self.0 = None;
        Poll::Ready(value.ok_or_else(|| RuntimeError::Dropped.into()))
    }
}

impl<T> Drop for Receiver<T> {
    fn drop(&mut self) {
        let Some(shared) = &self.0 else { return };
        let mut state = shared.lock();
        state.is_receiver_dropped = true;
        let (sender, _receiver) = (state.sender.take(), state.receiver.take());
        drop(state);
        wake(sender);
    }
}
