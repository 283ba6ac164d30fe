//! Branches distributed across several pollers.
//!
//! Each poller runs one worker task, and branches are assigned to workers round-robin. Branches and
//! results are transferred between threads in batches.
//!
//! The flow's last poll cannot reach a worker. So each worker enforces the deadline itself, early
//! enough for its results to arrive before the flow's deadline.

use std::collections::VecDeque;
use std::ops::ControlFlow::{self, Continue};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use wf_poller::raw::sync::{Mutex, set_waker, wake};
use wf_poller::{AbortOnDrop, Error, Handle, Instant, Result, deadline};

use crate::branches::Branches;
use crate::run::Budget;
use crate::timeout::{self, TimeBounds, Timer};
use crate::trace::{self, Named, Probe};
use crate::{Task, ms};

/// The time reserved for a result to be transferred between pollers.
const RESULT_TRANSFER_TIME: Duration = ms(1);
/// How long a worker runs before it sends its results and checks for cancellation.
const TIME_SLICE: Duration = Duration::from_micros(100);
/// A clock read costs as much as a few small branches.
const POLLS_PER_CLOCK_READ: u32 = 16;

/// Distributed branches, as a trait object so that only `start` needs `Send` bounds. Dropping it
/// cancels the running branches.
pub(crate) trait Spread<V>: Send {
    /// See [`Branches::poll`].
    fn poll(&mut self, cx: &Context<'_>, on_result: ResultCallback<'_, V>)
    -> Poll<ControlFlow<()>>;
}

type ResultCallback<'a, V> = &'a mut dyn FnMut(usize, Result<V>) -> ControlFlow<()>;

pub(crate) fn start<T>(tasks: Vec<T>, limit: usize) -> Box<dyn Spread<T::Value>>
where
    T: Task<IntoFuture: Send, Value: Send> + Send + 'static,
{
    Box::new(Distributor {
        unfinished: vec![true; tasks.len()],
        waiting: tasks.into(),
        limit,
        running_count: 0,
        queued_since: None,
        slots: Vec::new(),
        results: BatchChannel::new(),
        received_results: Vec::new(),
    })
}

/// Assigns branches to workers and collects their results, on the awaiting thread.
struct Distributor<T: Task> {
    waiting: VecDeque<T>,
    unfinished: Vec<bool>,
    limit: usize,
    running_count: usize,
    /// In a traced flow, when `limit` first delayed a branch.
    queued_since: Option<Instant>,
    slots: Vec<WorkerSlot<T>>,
    results: BatchChannel<(usize, Result<T::Value>)>,
    received_results: Vec<(usize, Result<T::Value>)>,
}

/// The distributor's state for one worker.
struct WorkerSlot<T: Task> {
    unsent: Vec<Named<T>>,
    channel: BatchChannel<Named<T>>,
    worker: Option<AbortOnDrop<()>>,
}

impl<T> Spread<T::Value> for Distributor<T>
where
    T: Task<IntoFuture: Send, Value: Send> + Send + 'static,
{
    fn poll(
        &mut self,
        cx: &Context<'_>,
        on_result: ResultCallback<'_, T::Value>,
    ) -> Poll<ControlFlow<()>> {
        let failure = self
            .poll_workers(cx)
            .or(timeout::last_poll().map(Error::from));
        self.results.receive(cx.waker(), &mut self.received_results);
        for (index, result) in self.received_results.drain(..) {
            self.unfinished[index] = false;
            self.running_count -= 1;
            if on_result(index, result).is_break() {
                return Poll::Ready(ControlFlow::Break(()));
            }
        }
        if let Some(error) = failure {
            let mut unfinished_indices =
                (0..self.unfinished.len()).filter(|&index| self.unfinished[index]);
            return Poll::Ready(
                unfinished_indices.try_for_each(|index| on_result(index, Err(error.clone()))),
            );
        }
        if !self.waiting.is_empty() {
            self.distribute_branches(cx);
        } else if self.running_count == 0 {
            return Poll::Ready(Continue(()));
        }
        Poll::Pending
    }
}

impl<T> Distributor<T>
where
    T: Task<IntoFuture: Send, Value: Send> + Send + 'static,
{
    /// Returns the error of a worker that terminated abnormally, as when its runtime shuts down.
    fn poll_workers(&mut self, cx: &Context<'_>) -> Option<Error> {
        let cx = &mut Context::from_waker(cx.waker());
        self.slots.iter_mut().find_map(|slot| {
            let Poll::Ready(result) = Pin::new(slot.worker.as_mut()?).poll(cx) else {
                return None;
            };
            slot.worker = None;
            result.err()
        })
    }

    fn distribute_branches(&mut self, cx: &Context<'_>) {
        let is_first = self.slots.is_empty();
        if is_first {
            let worker_count = Handle::with_current(|runtime| runtime.pollers().len());
            self.slots
                .resize_with(worker_count.min(self.waiting.len()), || WorkerSlot {
                    unsent: Vec::new(),
                    channel: BatchChannel::new(),
                    worker: None,
                });
        }
        let (budget, worker_count) = (Budget::new(), self.slots.len());
        while !self.waiting.is_empty()
            && self.running_count < self.limit
            && budget.consume_step(cx).is_ready()
        {
            let index = self.unfinished.len() - self.waiting.len();
            let probe = Probe::open_numbered("branch", index).with_queue_start(self.queued_since);
            let branch = self
                .waiting
                .pop_front()
                .map(|task| Named::with_probe(task, probe));
            self.slots[index % worker_count].unsent.extend(branch);
            self.running_count += 1;
        }
        if self.running_count == self.limit && trace::is_tracing() {
            self.queued_since.get_or_insert_with(Instant::now);
        }
        for slot in &mut self.slots {
            wake(slot.channel.send(&mut slot.unsent, self.waiting.is_empty()));
        }
        if is_first {
            self.spawn_workers();
            // Poll again, so that `poll_workers` registers a waker with the new workers.
            cx.waker().wake_by_ref();
        }
    }

    fn spawn_workers(&mut self) {
        let worker_deadline = deadline::current().map(|deadline| {
            deadline - RESULT_TRANSFER_TIME.min((deadline - Instant::now_cached()) / 16)
        });
        // A random offset prevents many small parallels from favoring one poller.
        let (offset, stride) = (usize::from(fastrand::u16(..)), self.slots.len());
        for (first, slot) in self.slots.iter_mut().enumerate() {
            let worker = BranchWorker {
                channel: slot.channel.clone(),
                received: Vec::new(),
                branches: Branches::new("branch", Vec::new(), usize::MAX),
                timer: Timer::Unstarted(TimeBounds::INHERITED),
                index_sequence: (first, stride),
                completed: Vec::new(),
                results: self.results.clone(),
            };
            let poller = Handle::with_current(|runtime| {
                runtime.pollers()[(offset + first) % runtime.pollers().len()]
            });
            slot.worker =
                Some(deadline::scope(worker_deadline, || poller.spawn(worker)).abort_on_drop());
        }
    }
}

/// Runs the branches assigned to one poller.
struct BranchWorker<T: Task> {
    channel: BatchChannel<Named<T>>,
    received: Vec<Named<T>>,
    branches: Branches<Named<T>>,
    timer: Timer,
    /// The index of this worker's first branch, and the stride between its branches.
    index_sequence: (usize, usize),
    completed: Vec<(usize, Result<T::Value>)>,
    results: BatchChannel<(usize, Result<T::Value>)>,
}

impl<T: Task> Unpin for BranchWorker<T> {}

impl<T: Task> Future for BranchWorker<T> {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let worker = self.get_mut();
        let has_last_batch = worker.channel.receive(cx.waker(), &mut worker.received);
        worker
            .received
            .drain(..)
            .for_each(|task| worker.branches.push(task));
        let (first, stride) = worker.index_sequence;
        // After the deadline, each branch fails with a timeout as soon as it arrives.
        let _: Poll<Result<()>> = worker.timer.poll(cx, |cx| {
            let _ = worker
                .branches
                .poll_while(cx, start_time_slice(), |index, result| {
                    worker.completed.push((first + index * stride, result));
                    Continue::<()>(())
                });
            Poll::Pending
        });
        wake(worker.results.send(&mut worker.completed, false));
        if has_last_batch && worker.branches.is_empty() {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    }
}

/// Returns a predicate, called after each branch poll, for whether a [`TIME_SLICE`] that starts
/// now has time remaining.
fn start_time_slice() -> impl FnMut() -> bool {
    let (started_at, mut poll_count) = (std::time::Instant::now(), 0u32);
    move || {
        poll_count += 1;
        let should_read_clock =
            poll_count.is_power_of_two() || poll_count.is_multiple_of(POLLS_PER_CLOCK_READ);
        !should_read_clock || started_at.elapsed() < TIME_SLICE
    }
}

/// A channel that transfers batches of items to one task.
struct BatchChannel<T>(Arc<Mutex<ChannelState<T>>>);

struct ChannelState<T> {
    items: Vec<T>,
    is_last: bool,
    receiver_waker: Option<Waker>,
}

impl<T> BatchChannel<T> {
    fn new() -> Self {
        Self(Arc::new(Mutex::new(ChannelState {
            items: Vec::new(),
            is_last: false,
            receiver_waker: None,
        })))
    }

    /// Moves `items` into the channel. The caller must wake the returned waker.
    #[must_use]
    fn send(&self, items: &mut Vec<T>, is_last: bool) -> Option<Waker> {
        if items.is_empty() && !is_last {
            return None;
        }
        let mut state = self.0.lock();
        state.items.append(items);
        state.is_last = is_last;
        state.receiver_waker.take()
    }

    /// Swaps the pending items with `empty`. Returns whether the last batch was sent.
    fn receive(&self, receiver_waker: &Waker, empty: &mut Vec<T>) -> bool {
        let mut state = self.0.lock();
        set_waker(&mut state.receiver_waker, receiver_waker);
        std::mem::swap(&mut state.items, empty);
        state.is_last
    }
}

impl<T> Clone for BatchChannel<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

#[cfg(all(test, wf_loom))]
mod loom_models {
    use super::*;

    #[test]
    fn loom_every_batch_is_received_before_the_channel_ends() {
        loom::model(|| {
            let (channel, mut items) = (BatchChannel::new(), Vec::new());
            let sender = channel.clone();
            loom::thread::spawn(move || {
                wake(sender.send(&mut vec![1], false));
                wake(sender.send(&mut vec![2], true));
            });
            loom::future::block_on(std::future::poll_fn(|cx| {
                let mut batch = Vec::new();
                let has_last_batch = channel.receive(cx.waker(), &mut batch);
                items.extend(batch);
                if has_last_batch {
                    Poll::Ready(())
                } else {
                    Poll::Pending
                }
            }));
            assert_eq!(items, [1, 2]);
        });
    }
}
