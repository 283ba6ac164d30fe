//! The compute pool's scheduler. One mutex guards all of its state. Invariants:
//!
//! - While a job is queued, either a worker is *searching* (it checks the queues before it runs a
//!   job or sleeps), or all workers are busy. A worker that dequeues a job restores this by
//!   notifying another.
//! - A finished job's waiter is woken before its worker dequeues another job.
//!
//! A thread wakeup costs about 100 times as much as a very short job. During a run of short jobs
//! the pool is therefore *batching*, and relaxes both invariants: a busy worker counts as
//! searching, and waiters are woken in batches. In case a job turns out to be long, a monitor
//! thread restores the invariants every [`MONITOR_INTERVAL`]. The monitor runs exactly while the
//! pool is batching, and sleeps otherwise.

use std::sync::{Arc, PoisonError};
use std::task::Waker;
use std::time::Duration;
use std::{io, mem};

use crossbeam_utils::CachePadded;
use wf_poller::Handle;
use wf_poller::raw::sync::atomic::{AtomicBool, Ordering};
use wf_poller::raw::sync::{Mutex, MutexGuard};
use wf_poller::raw::{Latency, catch_and_log_panic, forbid_blocking, wake_all};

use super::cost_estimator::JobCostEstimator;
use super::named_queues::NamedQueues;
use crate::job::{self, QueuedJob};
use crate::sync::{self, Condvar, SPIN_DURATION, start_stopwatch};

const MONITOR_INTERVAL: Duration = Duration::from_micros(100);

pub(super) struct Pool {
    state: CachePadded<Mutex<State>>,
    worker_condvar: Condvar,
    monitor_condvar: Condvar,
    queue_limit: usize,
    /// Written under the lock. Reads outside the lock are only a hint, so `Relaxed` suffices.
    batching: CachePadded<AtomicBool>,
    /// Ends a worker's spin early. It is only a hint: the worker takes the lock afterwards.
    has_new_job: CachePadded<AtomicBool>,
}

#[derive(Default)]
struct State {
    queues: NamedQueues,
    estimator: JobCostEstimator,
    /// The wakers of finished jobs, deferred while batching.
    deferred_wakers: Vec<Waker>,
    /// Whether a waker has been deferred since the monitor last ran.
    has_deferred_waker: bool,
    max_threads: usize,
    thread_count: usize,
    searching_count: usize,
    /// The number of sleeping workers that have not been notified.
    sleeping_count: usize,
    /// The number of notifications that no worker has consumed yet. Each counts in
    /// `searching_count`.
    notified_count: usize,
    spinning: bool,
    has_monitor: bool,
    closed: bool,
    /// The runtime that worker threads enter: the one that owns the pool, or that of the first
    /// submitter.
    runtime: Option<Handle>,
}

type StateGuard<'a> = MutexGuard<'a, State>;

impl Pool {
    pub(super) fn new(
        max_threads: usize,
        queue_limit: usize,
        runtime: Option<Handle>,
    ) -> Arc<Self> {
        let max_threads = max_threads.max(1);
        Arc::new(Self {
            state: Mutex::new(State {
                max_threads,
                runtime,
                ..State::default()
            })
            .into(),
            worker_condvar: Condvar::new(),
            monitor_condvar: Condvar::new(),
            queue_limit: queue_limit.max(1),
            batching: AtomicBool::new(false).into(),
            has_new_job: AtomicBool::new(false).into(),
        })
    }

    #[inline]
    pub(super) fn is_batching(&self) -> bool {
        self.batching.load(Ordering::Relaxed)
    }

    /// Enqueues `jobs`. Returns whether the result is expected so soon that the caller should poll
    /// instead of sleeping.
    pub(super) fn submit(self: &Arc<Self>, jobs: impl IntoIterator<Item = QueuedJob>) -> bool {
        let jobs = jobs.into_iter();
        let mut state = self.state.lock();
        if state.closed {
            drop(state);
            jobs.for_each(job::reject_closed);
            return false;
        }
        if state.runtime.is_none() {
            state.runtime = sync::current_runtime();
        }
        let rejected = jobs.filter_map(|job| state.queues.push(job, self.queue_limit).err());
        let rejected: Vec<_> = rejected.collect();
        let spinning = state.spinning;
        let is_result_imminent =
            spinning && state.queues.len() == 1 && !state.estimator.should_add_worker(4);
        self.unlock_and_notify_worker(state);
        if spinning {
            self.has_new_job.store(true, Ordering::Relaxed);
        }
        for job in rejected {
            job::reject_full(job, self.queue_limit);
        }
        is_result_imminent
    }

    /// Returns the number of threads, of busy threads and of queued jobs.
    pub(super) fn get_stats(&self) -> (usize, usize, usize) {
        let state = self.state.lock();
        let busy_count = state
            .thread_count
            .saturating_sub(state.sleeping_count + state.searching_count);
        (state.thread_count, busy_count, state.queues.len())
    }

    pub(super) fn max_threads(&self) -> usize {
        self.state.lock().max_threads
    }

    pub(super) fn resize(self: &Arc<Self>, max_threads: usize) {
        let mut state = self.state.lock();
        state.max_threads = max_threads.max(1);
        let excess_count = state.thread_count.saturating_sub(state.max_threads);
        for _ in 0..excess_count.min(state.sleeping_count) {
            state.mark_worker_notified();
            self.worker_condvar.notify_one();
        }
        self.unlock_and_notify_worker(state);
    }

    /// Fails all queued jobs and all later submissions. Each thread exits after its current job.
    pub(super) fn close(&self) {
        let mut state = self.state.lock();
        state.closed = true;
        let _runtime = state.runtime.take();
        self.worker_condvar.notify_all();
        self.monitor_condvar.notify_all();
        fail_all(state, job::reject_closed);
    }

    /// Releases the lock and, if a job is queued and no worker is searching, wakes or spawns one.
    #[inline]
    fn unlock_and_notify_worker(self: &Arc<Self>, mut state: StateGuard<'_>) {
        let queued_count = state.queues.len();
        let busy_count = state.thread_count - state.sleeping_count;
        if queued_count == 0
            || state.searching_count > 0
            || (busy_count > 0
                && self.is_batching()
                && !state.estimator.should_add_worker(queued_count))
        {
            return;
        }
        if state.sleeping_count > 0 {
            state.mark_worker_notified();
            drop(state);
            self.worker_condvar.notify_one();
        } else if state.thread_count < state.max_threads {
            self.spawn_worker(state);
        }
    }

    #[cold]
    fn spawn_worker(self: &Arc<Self>, mut state: StateGuard<'_>) {
        state.thread_count += 1;
        state.searching_count += 1;
        let runtime = state.runtime.clone();
        drop(state);
        if let Err(cause) =
            self.spawn_thread("compute", runtime, Latency::Tolerant, Self::run_worker)
        {
            let error = job::report_spawn_failure(&cause);
            let mut state = self.state.lock();
            state.thread_count -= 1;
            state.searching_count -= 1;
            if state.thread_count == 0 {
                fail_all(state, |job| job.fail(error.clone()));
            } else if state.sleeping_count > 0 {
                self.unlock_and_notify_worker(state);
            }
        }
    }

    fn spawn_thread(
        self: &Arc<Self>,
        role: &str,
        runtime: Option<Handle>,
        latency: Latency,
        thread_main: fn(&Arc<Self>),
    ) -> io::Result<()> {
        let pool = self.clone();
        let name = format!("{}-{role}", runtime.as_ref().map_or("wf", Handle::name));
        let thread = sync::Builder::new().name(name).spawn(move || {
            let _entered = runtime.map(|runtime| {
                forbid_blocking("compute");
                runtime.set_scheduling_hint(latency);
                runtime.enter()
            });
            thread_main(&pool);
        });
        thread.map(drop)
    }

    fn run_worker(self: &Arc<Self>) {
        let mut waiters = Vec::new();
        let mut may_spin = false;
        let mut state = self.state.lock();
        while !state.closed && state.thread_count <= state.max_threads {
            let Some(job) = state.queues.pop() else {
                state = self.wait_for_job(state, &mut may_spin);
                continue;
            };
            state.searching_count -= 1;
            let is_sampled = state.estimator.should_sample();
            self.unlock_and_notify_worker(state);

            let elapsed = is_sampled.then(start_stopwatch);
            let waiter = job.run();
            let duration = elapsed.map(|elapsed| elapsed());
            catch_and_log_panic(|| drop(job));

            state = self.state.lock();
            state.searching_count += 1;
            state.estimator.record_job(duration);
            state.deferred_wakers.extend(waiter);
            if !self.try_defer_wakers(&mut state) {
                mem::swap(&mut state.deferred_wakers, &mut waiters);
                drop(state);
                wake_all(&mut waiters);
                state = self.state.lock();
            }
        }
        state.thread_count -= 1;
        state.searching_count -= 1;
        self.unlock_and_notify_worker(state);
    }

    /// Returns whether the deferred wakers can wait until after the next job. If so, it enables
    /// batching.
    #[inline]
    fn try_defer_wakers(self: &Arc<Self>, state: &mut State) -> bool {
        if state.queues.len() == 0
            || state
                .estimator
                .should_wake_deferred(state.deferred_wakers.len())
        {
            return false;
        }
        if !self.is_batching() {
            // This spawns a thread under the lock, but only once per pool.
            let spawn_monitor = |runtime| {
                self.spawn_thread("monitor", runtime, Latency::Sensitive, Self::run_monitor)
            };
            state.has_monitor = state.has_monitor || spawn_monitor(state.runtime.clone()).is_ok();
            self.batching.store(state.has_monitor, Ordering::Relaxed);
            self.monitor_condvar.notify_one();
        }
        state.has_deferred_waker = true;
        state.has_monitor
    }

    /// Spins or sleeps until a job may be available. The worker counts as searching on entry and on
    /// return.
    fn wait_for_job<'a>(
        &'a self,
        mut state: StateGuard<'a>,
        may_spin: &mut bool,
    ) -> StateGuard<'a> {
        if !state.spinning && mem::take(may_spin) {
            state.spinning = true;
            self.has_new_job.store(false, Ordering::Relaxed);
            drop(state);
            sync::spin_until(|| self.has_new_job.load(Ordering::Relaxed));
            state = self.state.lock();
            state.spinning = false;
            *may_spin = state.queues.len() > 0;
            return state;
        }
        let sleep_duration = start_stopwatch();
        state.searching_count -= 1;
        state.sleeping_count += 1;
        while state.notified_count == 0 && !state.closed {
            state = wait_on_condvar(&self.worker_condvar, state);
        }
        if state.notified_count == 0 {
            state.mark_worker_notified();
        }
        state.notified_count -= 1;
        *may_spin = sleep_duration() < 2 * SPIN_DURATION;
        state
    }

    fn run_monitor(self: &Arc<Self>) {
        loop {
            let mut state = self.state.lock();
            while !self.is_batching() {
                if state.closed {
                    return;
                }
                state = wait_on_condvar(&self.monitor_condvar, state);
            }
            drop(state);
            sync::sleep(MONITOR_INTERVAL);

            let mut state = self.state.lock();
            if !mem::take(&mut state.has_deferred_waker) {
                // Either the queues are empty, or one job has run for a full `MONITOR_INTERVAL`.
                state.estimator.reset();
                self.batching.store(false, Ordering::Relaxed);
            }
            let mut waiters = mem::take(&mut state.deferred_wakers);
            self.unlock_and_notify_worker(state);
            wake_all(&mut waiters);
        }
    }
}

impl State {
    /// Moves one worker from sleeping to searching. The caller must notify `worker_condvar`.
    fn mark_worker_notified(&mut self) {
        self.sleeping_count -= 1;
        self.notified_count += 1;
        self.searching_count += 1;
    }
}

fn wait_on_condvar<'a>(condvar: &Condvar, state: StateGuard<'a>) -> StateGuard<'a> {
    condvar.wait(state).unwrap_or_else(PoisonError::into_inner)
}

fn fail_all(mut state: StateGuard<'_>, fail: impl Fn(QueuedJob)) {
    let mut queues = mem::take(&mut state.queues);
    drop(state);
    std::iter::from_fn(|| queues.pop()).for_each(fail);
}
