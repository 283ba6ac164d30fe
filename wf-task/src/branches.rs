//! Concurrent execution of any number of tasks of one type.
//!
//! Tasks start in order, and starting takes priority over polling woken branches, so a busy branch
//! cannot prevent another from starting. A completed branch's slot is reused, so tasks that
//! complete on their first poll share a single slot.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use wf_poller::raw::WakeSet;
use wf_poller::{Instant, Result};

use crate::run::{Budget, Run};
use crate::trace::{self, Probe};
use crate::{Task, timeout};

pub(crate) struct Branches<T: IntoFuture> {
    waiting: VecDeque<T>,
    /// The span label of each branch in a trace, such as "branch" or "attempt".
    label: &'static str,
    limit: usize,
    started_count: usize,
    running_count: usize,
    slots: Vec<Slot<T>>,
    /// The head of the free list, which is linked through `Slot::index`.
    first_free: usize,
    wakes: WakeSet,
    /// In a traced flow, when `limit` first delayed a branch.
    queued_since: Option<Instant>,
}

struct Slot<T: IntoFuture> {
    run: Pin<Box<Run<T>>>,
    probe: Probe,
    index: usize,
}

impl<T: IntoFuture> Unpin for Branches<T> {}

impl<T: Task> Branches<T> {
    pub(crate) fn new(label: &'static str, tasks: Vec<T>, limit: usize) -> Self {
        Self {
            waiting: tasks.into(),
            label,
            limit,
            started_count: 0,
            running_count: 0,
            slots: Vec::new(),
            first_free: 0,
            wakes: WakeSet::default(),
            queued_since: None,
        }
    }

    /// Returns whether no branch is running or waiting to start.
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.running_count == 0 && self.waiting.is_empty()
    }

    /// Adds a branch, which starts at the next poll.
    pub(crate) fn push(&mut self, task: T) {
        self.waiting.push_back(task);
    }

    /// Passes each branch's index and result to `on_result`, until all have completed or it returns
    /// `Break`, which drops the remaining branches.
    #[inline]
    pub(crate) fn poll<B>(
        &mut self,
        cx: &Context<'_>,
        on_result: impl FnMut(usize, Result<T::Value>) -> ControlFlow<B>,
    ) -> Poll<ControlFlow<B>> {
        self.poll_while(cx, || true, on_result)
    }

    /// Like `poll`, but calls `has_time` after each branch's poll, and yields if it returns false.
    #[inline]
    pub(crate) fn poll_while<B>(
        &mut self,
        cx: &Context<'_>,
        has_time: impl FnMut() -> bool,
        mut on_result: impl FnMut(usize, Result<T::Value>) -> ControlFlow<B>,
    ) -> Poll<ControlFlow<B>> {
        self.wakes.begin_poll(cx.waker());
        let flow = match timeout::last_poll() {
            None => ready!(self.poll_branches(cx, has_time, &mut on_result)),
            Some(expired) => self.expire_branches(expired, &mut on_result),
        };
        if flow.is_break() {
            self.slots
                .iter_mut()
                .for_each(|slot| slot.run.as_mut().stop());
            *self = Self::new(self.label, Vec::new(), self.limit);
        }
        Poll::Ready(flow)
    }

    #[inline]
    fn poll_branches<B>(
        &mut self,
        cx: &Context<'_>,
        mut has_time: impl FnMut() -> bool,
        on_result: &mut impl FnMut(usize, Result<T::Value>) -> ControlFlow<B>,
    ) -> Poll<ControlFlow<B>> {
        let budget = Budget::new();
        while !self.is_empty() {
            ready!(budget.consume_step(cx));
            let Some(key) = self.start_next().or_else(|| self.wakes.pop_woken()) else {
                return Poll::Pending;
            };
            if let Poll::Ready((index, result)) = self.poll_slot(key, None)
                && let stop @ ControlFlow::Break(_) = on_result(index, result)
            {
                return Poll::Ready(stop);
            }
            if !self.is_empty() && !has_time() {
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
        }
        Poll::Ready(ControlFlow::Continue(()))
    }

    #[cold]
    fn expire_branches<B>(
        &mut self,
        expired: timeout::Expired,
        on_result: &mut impl FnMut(usize, Result<T::Value>) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        for key in 0..self.slots.len() {
            if let Poll::Ready((index, result)) = self.poll_slot(key, Some(expired)) {
                on_result(index, result)?;
            }
        }
        let error = wf_poller::Error::from(expired);
        let unstarted = self.started_count..self.started_count + self.waiting.len();
        self.started_count = unstarted.end;
        self.waiting.clear();
        unstarted
            .into_iter()
            .try_for_each(|index| on_result(index, Err(error.clone())))
    }

    #[inline]
    fn start_next(&mut self) -> Option<usize> {
        if self.running_count == self.limit {
            if trace::is_tracing() {
                self.queued_since.get_or_insert_with(Instant::now);
            }
            return None;
        }
        let run = Run::new(self.waiting.pop_front()?);
        let (key, index) = (self.first_free, self.started_count);
        let probe = Probe::open_numbered(self.label, index).with_queue_start(self.queued_since);
        self.started_count += 1;
        self.running_count += 1;
        if let Some(slot) = self.slots.get_mut(key) {
            slot.run.set(run);
            slot.probe = probe;
            self.first_free = std::mem::replace(&mut slot.index, index);
        } else {
            let run = Box::pin(run);
            self.slots.push(Slot { run, probe, index });
            self.first_free += 1;
        }
        Some(key)
    }

    #[inline]
    fn poll_slot(
        &mut self,
        key: usize,
        expired: Option<timeout::Expired>,
    ) -> Poll<(usize, Result<T::Value>)> {
        let Slot { run, probe, index } = &mut self.slots[key];
        // A waker can outlive its branch.
        if let Run::Done = **run {
            return Poll::Pending;
        }
        let poll = |cx: &mut Context<'_>| timeout::fail_if_expired(run.as_mut().poll(cx), expired);
        let result = ready!(probe.poll(|| self.wakes.with_waker(key, poll)));
        if expired.is_some() {
            run.as_mut().stop();
        }
        self.running_count -= 1;
        let next_free = std::mem::replace(&mut self.first_free, key);
        Poll::Ready((std::mem::replace(index, next_free), result))
    }
}
