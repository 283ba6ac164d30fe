//! The named queues of one pool, served round-robin.
//!
//! - A queue exists only while it is non-empty, and then appears exactly once in `round_robin`.
//! - Queues that hold only cancelled jobs are removed whenever the table has doubled, so its size
//!   stays within twice the peak number of pending futures.
//! - The first `limit` jobs of a queue count as admitted. Later ones wait for capacity, and are
//!   admitted in FIFO order without waking their tasks.

use std::collections::{HashMap, VecDeque};

use slab::Slab;
use smol_str::SmolStr;

use crate::job::QueuedJob;
use crate::job_queue::JobQueue;

const MIN_CLEANUP_LEN: usize = 1024;

#[derive(Default)]
pub(super) struct NamedQueues {
    queues: Slab<NamedQueue>,
    by_name: HashMap<SmolStr, usize>,
    round_robin: VecDeque<usize>,
    /// The key of the most recently used queue, which saves most jobs a hash lookup.
    recent_key: usize,
    len: usize,
    len_after_cleanup: usize,
}

struct NamedQueue {
    name: SmolStr,
    jobs: JobQueue,
}

impl NamedQueues {
    /// Enqueues `job`. Returns it as the error if its queue is full and it is set to reject when
    /// full.
    #[inline]
    pub(super) fn push(&mut self, job: QueuedJob, limit: usize) -> Result<(), QueuedJob> {
        let recent_name = self.queues.get(self.recent_key).map(|queue| &queue.name);
        if recent_name != Some(job.queue_name()) {
            self.recent_key = self.find_or_insert(job.queue_name());
        }
        let jobs = &mut self.queues[self.recent_key].jobs;
        self.len -= jobs.len();
        if jobs.len() >= limit {
            jobs.pop_cancelled();
        }
        let result = if jobs.len() >= limit && job.rejects_when_full() {
            Err(job)
        } else {
            jobs.push(job);
            Ok(())
        };
        self.len += jobs.len();
        result
    }

    fn find_or_insert(&mut self, name: &SmolStr) -> usize {
        if self.queues.len() >= MIN_CLEANUP_LEN.max(2 * self.len_after_cleanup) {
            self.remove_cancelled();
        }
        *self.by_name.entry(name.clone()).or_insert_with_key(|name| {
            let (name, jobs) = (name.clone(), JobQueue::default());
            let key = self.queues.insert(NamedQueue { name, jobs });
            self.round_robin.push_back(key);
            key
        })
    }

    #[cold]
    fn remove_cancelled(&mut self) {
        self.round_robin.retain(|&key| {
            let jobs = &mut self.queues[key].jobs;
            self.len -= jobs.len();
            jobs.pop_cancelled();
            self.len += jobs.len();
            jobs.len() > 0 || {
                self.by_name.remove(&self.queues.remove(key).name);
                false
            }
        });
        self.len_after_cleanup = self.queues.len();
    }

    /// Dequeues the oldest job of the next queue in round-robin order.
    #[inline]
    pub(super) fn pop(&mut self) -> Option<QueuedJob> {
        loop {
            let key = self.round_robin.pop_front()?;
            let jobs = &mut self.queues[key].jobs;
            self.len -= jobs.len();
            let job = jobs.pop();
            self.len += jobs.len();
            match jobs.len() {
                0 => drop(self.by_name.remove(&self.queues.remove(key).name)),
                _ => self.round_robin.push_back(key),
            }
            if job.is_some() {
                return job;
            }
        }
    }

    /// Returns the number of queued jobs, including cancelled ones that have not been removed yet.
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len
    }
}

#[cfg(all(test, not(wf_loom)))]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::job::{Job, Joinable};

    #[test]
    fn the_name_table_is_bounded_and_empty_queues_are_freed() {
        let mut queues = NamedQueues::default();
        for name in 0..10_000 {
            let job = Arc::new(Job::new(name.to_string().into(), || ()));
            assert!(queues.push(job.clone(), 1).is_ok());
            if name % 100 != 0 {
                job.cancel(wf_poller::ErrorKind::Cancelled);
            }
            assert!(queues.by_name.len() <= MIN_CLEANUP_LEN);
        }
        assert_eq!(std::iter::from_fn(|| queues.pop()).count(), 100);
        assert_eq!(
            (queues.by_name.len(), queues.queues.len(), queues.len()),
            (0, 0, 0)
        );
    }

    #[test]
    fn cancelled_jobs_do_not_accumulate_behind_a_pending_one() {
        let mut queues = NamedQueues::default();
        for index in 0..10_000 {
            let job = Arc::new(Job::new("q".into(), || ()));
            assert!(queues.push(job.clone(), usize::MAX).is_ok());
            if index > 0 {
                job.cancel(wf_poller::ErrorKind::Cancelled);
            }
        }
        assert!(queues.len() <= 256);
        assert_eq!(std::iter::from_fn(|| queues.pop()).count(), 1);
    }
}
