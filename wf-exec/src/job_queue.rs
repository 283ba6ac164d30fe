//! A FIFO queue of jobs.
//!
//! Cancelling a job frees its closure immediately and leaves a tombstone in the queue. Tombstones
//! are removed whenever the queue has doubled, so its length stays within twice the peak number of
//! pending futures.

use std::collections::VecDeque;

use crate::job::QueuedJob;

const MIN_CLEANUP_LEN: usize = 256;

#[derive(Default)]
pub(crate) struct JobQueue {
    jobs: VecDeque<QueuedJob>,
    len_after_cleanup: usize,
}

impl JobQueue {
    #[inline]
    pub(crate) fn push(&mut self, job: QueuedJob) {
        if self.jobs.len() >= MIN_CLEANUP_LEN.max(2 * self.len_after_cleanup) {
            self.jobs.retain(|job| !job.is_cancelled());
            self.len_after_cleanup = self.jobs.len();
        }
        self.jobs.push_back(job);
    }

    /// Dequeues the oldest job that is not cancelled.
    #[inline]
    pub(crate) fn pop(&mut self) -> Option<QueuedJob> {
        self.pop_cancelled();
        self.jobs.pop_front()
    }

    pub(crate) fn push_front(&mut self, job: QueuedJob) {
        self.jobs.push_front(job);
    }

    /// Removes the tombstones at the front, where timeouts leave them.
    #[inline]
    pub(crate) fn pop_cancelled(&mut self) {
        while self.jobs.pop_front_if(|job| job.is_cancelled()).is_some() {}
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.jobs.len()
    }
}
