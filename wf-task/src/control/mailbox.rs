//! One-shot channels with one sender or several competing senders.

use std::sync::Arc;

use wf_poller::Result;
use wf_poller::raw::{WaitCondition, WaitList};

use super::wait_for_permit;
use crate::FlowError;
use crate::run::opaque_debug;

/// Creates a one-shot channel: a sender, and a task that returns its message. The task fails if the
/// sender is dropped without sending.
#[doc(alias = "oneshot")]
pub fn mailbox<T>() -> (Sender<T>, impl Future<Output = Result<T>>) {
    let (candidate, task) = create_channel("mailbox");
    (Sender(candidate), task)
}

/// Returns a candidate to clone for each source, and a task that returns the first value submitted.
/// The task fails if all candidates are dropped without submitting.
///
/// The other sources are not cancelled; [`Parallel::first`](crate::Parallel::first) does that.
pub fn selector<T>() -> (Candidate<T>, impl Future<Output = Result<T>>) {
    create_channel("selector")
}

fn create_channel<T>(primitive: &'static str) -> (Candidate<T>, impl Future<Output = Result<T>>) {
    let slot = Arc::new(WaitList::new(Slot {
        message: None,
        is_closed: false,
    }));
    let receiver = Endpoint(slot.clone());
    let task = wait_for_permit(&slot, move |message| {
        drop(receiver);
        message.ok_or_else(|| FlowError::Closed { primitive }.into())
    });
    (Candidate(Arc::new(Endpoint(slot))), task)
}

struct Slot<T> {
    message: Option<T>,
    is_closed: bool,
}

impl<T> WaitCondition for Slot<T> {
    type Permit = Option<T>;

    fn try_acquire(&mut self) -> Option<Option<T>> {
        self.is_closed.then(|| self.message.take())
    }

    /// Stores the message, so that it is not dropped under the lock.
    fn reclaim(&mut self, message: Option<T>) {
        self.message = message;
    }
}

/// One endpoint of a slot. Dropping either endpoint closes the slot.
struct Endpoint<T>(Arc<WaitList<Slot<T>>>);

impl<T> Drop for Endpoint<T> {
    fn drop(&mut self) {
        self.0.update(|slot, _| slot.is_closed = true);
    }
}

/// The sending half of a [`mailbox`].
pub struct Sender<T>(Candidate<T>);

impl<T> Sender<T> {
    /// Sends `message`, or returns it if the receiving task was dropped.
    pub fn send(self, message: T) -> Result<(), T> {
        self.0.submit(message)
    }
}

/// One sender of a [`selector`].
pub struct Candidate<T>(Arc<Endpoint<T>>);
opaque_debug!(Sender[T][T], Candidate[T][T]);

impl<T> Candidate<T> {
    /// Submits `value`, or returns it if another candidate submitted first or the task was dropped.
    pub fn submit(self, value: T) -> Result<(), T> {
        self.0.0.update(|slot, _| {
            if std::mem::replace(&mut slot.is_closed, true) {
                return Err(value);
            }
            slot.message = Some(value);
            Ok(())
        })
    }
}

impl<T> Clone for Candidate<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
