//! The task table and run queue of one poller.
//!
//! A task is queued at most once, at the back unless it is deferred. While it is polled, its future
//! is removed from the table, so it can spawn and wake tasks.

use std::collections::VecDeque;
use std::pin::Pin;

use slab::Slab;

use crate::waker::MAX_TASKS;

pub(crate) type Task = Pin<Box<dyn Future<Output = ()>>>;

/// The maximum number of polls of other tasks before a deferred task runs.
const MAX_DEFERRED_POLLS: u32 = 32;

#[derive(Default)]
pub(crate) struct RunQueue {
    tasks: Slab<Entry>,
    queue: VecDeque<u32>,
    /// Tasks that move to the front as a batch after `polls_until_resume` more polls.
    deferred: Vec<u32>,
    polls_until_resume: u32,
    running_key: u32,
}

struct Entry {
    task: Option<Task>,
    queued: bool,
}

impl RunQueue {
    #[inline]
    pub(crate) fn insert(&mut self, task: Task) {
        assert!(self.tasks.len() < MAX_TASKS, "too many tasks on one poller");
        let key = self.tasks.insert(Entry {
            task: Some(task),
            queued: true,
        });
        self.queue.push_back(key as u32);
    }

    #[inline]
    pub(crate) fn schedule(&mut self, key: u32) {
        if let Some(entry) = self.tasks.get_mut(key as usize)
            && !entry.queued
        {
            entry.queued = true;
            self.queue.push_back(key);
        }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.queue.is_empty() && self.deferred.is_empty()
    }

    /// Returns the total task count and the runnable task count.
    pub(crate) fn task_counts(&self) -> (usize, usize) {
        (self.tasks.len(), self.queue.len() + self.deferred.len())
    }

    /// Defers the running task. Returns false if no other task is runnable, or if it is already
    /// queued.
    #[inline]
    pub(crate) fn defer_running_task(&mut self) -> bool {
        if self.queue.is_empty() {
            return false;
        }
        let entry = self.tasks.get_mut(self.running_key as usize);
        let Some(entry) = entry.filter(|entry| entry.task.is_none() && !entry.queued) else {
            return false;
        };
        entry.queued = true;
        if self.deferred.is_empty() {
            self.polls_until_resume = MAX_DEFERRED_POLLS;
        }
        self.deferred.push(self.running_key);
        true
    }

    /// Removes the next runnable task. The caller must then call `suspend` or `finish` with its
    /// key.
    #[inline]
    pub(crate) fn pop(&mut self) -> Option<(u32, Task)> {
        loop {
            if !self.deferred.is_empty() {
                self.polls_until_resume -= 1;
                if self.polls_until_resume == 0 || self.queue.is_empty() {
                    self.deferred
                        .drain(..)
                        .rev()
                        .for_each(|key| self.queue.push_front(key));
                }
            }
            let key = self.queue.pop_front()?;
            self.running_key = key;
            let entry = &mut self.tasks[key as usize];
            entry.queued = false;
            match entry.task.take() {
                Some(task) => return Some((key, task)),
                None => drop(self.tasks.remove(key as usize)),
            }
        }
    }

    #[inline]
    pub(crate) fn suspend(&mut self, key: u32, task: Task) {
        self.tasks[key as usize].task = Some(task);
    }

    #[inline]
    pub(crate) fn finish(&mut self, key: u32) {
        // A task that woke itself keeps its slot until `pop` reaches it.
        if !self.tasks[key as usize].queued {
            self.tasks.remove(key as usize);
        }
    }

    /// Removes every task, for the caller to drop.
    pub(crate) fn clear(&mut self) -> Vec<Task> {
        self.queue.clear();
        self.deferred.clear();
        self.tasks.drain().filter_map(|entry| entry.task).collect()
    }
}
