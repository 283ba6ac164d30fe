//! The scheduler of a pool of blocking threads, which receive jobs through a message queue.
//!
//! - There is one thread per unfinished job, up to `max_threads`.
//! - A job waits in `overflow` only while `queue` is full. A thread that dequeues a job refills
//!   `queue`, and new jobs go to `overflow` until that is empty.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use wf_msgqueue::{GetError, MsgQueue, PutError};
use wf_poller::raw::catch_and_log_panic;
use wf_poller::raw::sync::atomic::{AtomicBool, Ordering};
use wf_poller::raw::sync::{Mutex, MutexGuard};

use crate::job::{self, QueuedJob};
use crate::job_queue::JobQueue;
use crate::sync::{Builder, SPIN_DURATION, spin_until, start_stopwatch};

const IDLE_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Pool {
    pub(super) name: &'static str,
    /// A `None` message only makes an idle thread check whether the pool exceeds `max_threads`.
    queue: MsgQueue<Option<QueuedJob>>,
    queue_limit: usize,
    workers: Mutex<WorkerState>,
    /// Whether `overflow` may hold a job. Written under the `workers` lock. `Relaxed` suffices: it
    /// is set before a put and read after a get, and the queue's locks order those.
    overflowing: AtomicBool,
    /// Lets at most one thread spin. It guards no data, so `Relaxed` suffices.
    spinning: AtomicBool,
    /// With one CPU, spinning only delays the thread that would submit the next job.
    has_spare_cpu: bool,
}

#[derive(Default)]
struct WorkerState {
    max_threads: usize,
    thread_count: usize,
    /// The number of jobs in `queue` or running. It is incremented after the put, when the job may
    /// already have finished, so it can be briefly negative.
    admitted_count: isize,
    overflow: JobQueue,
}

impl Pool {
    pub(super) fn new(name: &'static str, max_threads: usize, queue_limit: usize) -> Arc<Self> {
        let queue_limit = queue_limit.max(1);
        Arc::new(Self {
            name,
            queue: MsgQueue::bounded(queue_limit),
            queue_limit,
            overflowing: AtomicBool::new(false),
            spinning: AtomicBool::new(false),
            has_spare_cpu: std::thread::available_parallelism().is_ok_and(|cpus| cpus.get() > 1),
            workers: Mutex::new(WorkerState {
                max_threads: max_threads.max(1),
                ..WorkerState::default()
            }),
        })
    }

    pub(super) fn max_threads(&self) -> usize {
        self.workers.lock().max_threads
    }

    /// Returns the number of threads and of unfinished jobs.
    pub(super) fn get_stats(&self) -> (usize, usize) {
        let workers = self.workers.lock();
        (workers.thread_count, workers.unfinished_count())
    }

    pub(super) fn resize(self: &Arc<Self>, max_threads: usize) {
        let mut workers = self.workers.lock();
        workers.max_threads = max_threads.max(1);
        for _ in workers.max_threads..workers.thread_count {
            // The put fails only if the queue is full, and then no thread is idle.
            let _ = self.queue.try_put(None);
        }
        self.spawn_workers(workers);
    }

    pub(super) fn submit(self: &Arc<Self>, job: QueuedJob) {
        let put_error = if self.overflowing.load(Ordering::Relaxed) {
            Some(PutError::Full(Some(job)))
        } else {
            self.queue.try_put(Some(job)).err()
        };
        let mut workers = self.workers.lock();
        if let Some(PutError::Full(Some(job)) | PutError::Closed(Some(job))) = put_error {
            if self.queue.is_closed() {
                drop(workers);
                return job::reject_closed(job);
            } else if job.rejects_when_full() {
                drop(workers);
                return job::reject_full(job, self.queue_limit);
            }
            workers.overflow.push(job);
            self.overflowing.store(true, Ordering::Relaxed);
            self.refill_queue(&mut workers);
        } else {
            workers.admitted_count += 1;
        }
        self.spawn_workers(workers);
    }

    fn refill_queue(&self, workers: &mut WorkerState) {
        while let Some(job) = workers.overflow.pop() {
            match self.queue.try_put(Some(job)) {
                Err(PutError::Full(Some(job)) | PutError::Closed(Some(job))) => {
                    return workers.overflow.push_front(job);
                }
                _ => workers.admitted_count += 1,
            }
        }
        self.overflowing.store(false, Ordering::Relaxed);
    }

    /// Spawns threads until there is one per unfinished job, up to `max_threads`.
    fn spawn_workers(self: &Arc<Self>, mut workers: MutexGuard<'_, WorkerState>) {
        let required_count = workers.max_threads.min(workers.unfinished_count());
        let missing_count = required_count.saturating_sub(workers.thread_count);
        workers.thread_count += missing_count;
        drop(workers);
        for _ in 0..missing_count {
            let pool = self.clone();
            let thread = Builder::new().name(format!("wf-{}", self.name));
            if let Err(cause) = thread.spawn(move || pool.run_worker()) {
                let error = job::report_spawn_failure(&cause);
                let mut workers = self.workers.lock();
                workers.thread_count -= 1;
                if workers.thread_count == 0 {
                    self.fail_all(workers, |job| job.fail(error.clone()));
                }
            }
        }
    }

    fn receive_message(&self, may_spin: &mut bool) -> Result<Option<QueuedJob>, GetError> {
        let wait_duration = start_stopwatch();
        let mut message = None;
        if *may_spin && !self.spinning.swap(true, Ordering::Relaxed) {
            spin_until(|| {
                message = self.queue.try_get().ok();
                message.is_some()
            });
            self.spinning.store(false, Ordering::Relaxed);
        }
        let message = message.map_or_else(|| self.queue.get_without_spinning(IDLE_TIMEOUT), Ok);
        *may_spin = self.has_spare_cpu && wait_duration() < 2 * SPIN_DURATION;
        message
    }

    fn run_worker(self: Arc<Self>) {
        let mut may_spin = false;
        loop {
            let message = self.receive_message(&mut may_spin);
            if self.overflowing.load(Ordering::Relaxed) {
                self.refill_queue(&mut self.workers.lock());
            }
            let (mut waiter, mut finished_count) = (None, 0);
            let cause = message.as_ref().err().copied();
            if let Ok(Some(job)) = message {
                waiter = job.run();
                finished_count = 1;
                catch_and_log_panic(|| drop(job));
            }
            let mut workers = self.workers.lock();
            workers.admitted_count -= finished_count;
            let should_exit = match cause {
                None => workers.thread_count > workers.max_threads,
                Some(GetError::Closed) => true,
                Some(_) => workers.thread_count > workers.unfinished_count(),
            };
            workers.thread_count -= usize::from(should_exit);
            drop(workers);
            // Wake only after the counts are updated, or the waiter's next job would spawn an
            // unnecessary thread.
            job::wake_waiter(waiter);
            if should_exit {
                return;
            }
        }
    }

    pub(super) fn close(&self) {
        let workers = self.workers.lock();
        self.queue.close();
        self.fail_all(workers, job::reject_closed);
    }

    fn fail_all(&self, mut workers: MutexGuard<'_, WorkerState>, fail: impl Fn(QueuedJob)) {
        let queued: Vec<_> = std::iter::from_fn(|| self.queue.try_get().ok())
            .flatten()
            .collect();
        workers.admitted_count -= queued.len() as isize;
        let mut overflow = mem::take(&mut workers.overflow);
        drop(workers);
        queued
            .into_iter()
            .chain(std::iter::from_fn(|| overflow.pop()))
            .for_each(fail);
    }
}

impl WorkerState {
    fn unfinished_count(&self) -> usize {
        self.overflow
            .len()
            .saturating_add_signed(self.admitted_count)
    }
}
