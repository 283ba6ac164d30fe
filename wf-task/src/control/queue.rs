//! A bounded async message queue.
//!
//! Free capacity is a second queue, of unit permits: a push takes a permit before it adds its
//! message, and a pop returns one after it removes a message.

use std::collections::VecDeque;
use std::sync::Arc;

use wf_poller::Result;
use wf_poller::raw::{WaitCondition, WaitList};

use super::wait_for_permit;
use crate::FlowError;
use crate::run::opaque_debug;

/// A bounded multi-producer, multi-consumer FIFO queue.
///
/// ```
/// # use wf_task::{*, control::*};
/// let queue = Queue::new(16);
/// let (message, ()) = parallel((queue.pop(), queue.push("job"))).wait()?;
/// assert_eq!(message, Some("job"));
/// queue.close();
/// assert_eq!(queue.pop().wait()?, None);
/// # Ok::<(), wf_poller::Error>(())
/// ```
pub struct Queue<T> {
    messages: Arc<WaitList<Buffer<T>>>,
    free_slots: Arc<WaitList<Buffer<()>>>,
}
opaque_debug!(Queue[T][T]);

struct Buffer<T> {
    items: VecDeque<T>,
    closed: bool,
}

impl<T> Buffer<T> {
    fn new_shared(items: Vec<T>) -> Arc<WaitList<Self>> {
        Arc::new(WaitList::new(Self {
            items: items.into(),
            closed: false,
        }))
    }
}

impl<T> WaitCondition for Buffer<T> {
    /// `None` if the queue is closed and empty.
    type Permit = Option<T>;

    fn try_acquire(&mut self) -> Option<Option<T>> {
        let item = self.items.pop_front();
        (item.is_some() || self.closed).then_some(item)
    }

    fn reclaim(&mut self, item: Option<T>) {
        if let Some(item) = item {
            self.items.push_front(item);
        }
    }
}

impl<T> Queue<T> {
    /// Creates an empty queue for up to `capacity` messages. The minimum capacity is 1.
    pub fn new(capacity: usize) -> Self {
        let (messages, free_slots) = (
            Buffer::new_shared(Vec::new()),
            Buffer::new_shared(vec![(); capacity.max(1)]),
        );
        Self {
            messages,
            free_slots,
        }
    }

    /// Returns a task that waits for capacity and enqueues `message`. It fails if the queue is
    /// closed.
    pub fn push(&self, message: T) -> impl Future<Output = Result<()>> + use<T> {
        let queue = self.clone();
        super::record_queue_time(wait_for_permit(&self.free_slots, move |_| {
            queue
                .enqueue(message)
                .map_err(|_| FlowError::Closed { primitive: "queue" }.into())
        }))
    }

    /// Enqueues `message`, or returns it if the queue is full or closed.
    pub fn try_push(&self, message: T) -> Result<(), T> {
        match self.free_slots.try_acquire() {
            Some(_) => self.enqueue(message),
            None => Err(message),
        }
    }

    /// Returns a task that dequeues the oldest message, or returns `None` once the queue is closed
    /// and empty.
    pub fn pop(&self) -> impl Future<Output = Result<Option<T>>> + use<T> {
        let queue = self.clone();
        wait_for_permit(&self.messages, move |message| {
            Ok(queue.release_slot(message))
        })
    }

    /// Dequeues the oldest message, if any.
    pub fn try_pop(&self) -> Option<T> {
        self.release_slot(self.messages.try_acquire()?)
    }

    /// Rejects all later pushes. Queued messages can still be dequeued.
    pub fn close(&self) {
        // Close `messages` first, so that a push that is released without a permit is rejected.
        self.messages.update(|buffer, _| buffer.closed = true);
        self.free_slots.update(|buffer, _| buffer.closed = true);
    }

    fn enqueue(&self, message: T) -> Result<(), T> {
        self.messages.update(|buffer, _| {
            if buffer.closed {
                return Err(message);
            }
            buffer.items.push_back(message);
            Ok(())
        })
    }

    fn release_slot(&self, message: Option<T>) -> Option<T> {
        message.inspect(|_| {
            self.free_slots
                .update(|free_slots, _| free_slots.items.push_back(()))
        })
    }
}

impl<T> Clone for Queue<T> {
    fn clone(&self) -> Self {
        let (messages, free_slots) = (self.messages.clone(), self.free_slots.clone());
        Self {
            messages,
            free_slots,
        }
    }
}
