//! Reporting a blocked poller while it is still blocked.
//!
//! Each poller publishes a [`Heartbeat`]. One watchdog thread per runtime samples them every
//! `stall_warning`, and logs a poller that is busy and has made no progress between two samples.
//! When all pollers stay idle the watchdog parks without a timeout, and the first poller to resume
//! unparks it, so an idle runtime uses no CPU.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};
use std::time::Duration;

use crate::observe::{Registration, register_blocked_poller};
use crate::{Handle, Instant};

/// The size of a `RequestLabel`: its operation and then its subject, each padded with zeros.
pub(crate) const LABEL_WORDS: usize = 12;
pub(crate) const OPERATION_WORDS: usize = 2;
/// Bounds the watchdog's CPU use when `stall_warning` is very short.
const MIN_SAMPLE_INTERVAL: Duration = Duration::from_millis(10);

/// Set in `Heartbeat::state` while the poller waits in its selector.
const IDLE: u64 = 1;
/// Set by the watchdog in the state of an idle poller, which must unpark it on resuming.
const UNPARK_REQUESTED: u64 = 2;
/// The remaining bits count progress.
const PROGRESS_STEP: u64 = 4;

/// The progress of one poller. It guards no other memory, so all accesses are relaxed.
#[derive(Debug)]
#[repr(align(128))]
struct Heartbeat {
    state: AtomicU64,
    /// The `RequestLabel` being polled. The first word is zero if there is none.
    label: [AtomicU64; LABEL_WORDS],
}

impl Heartbeat {
    /// Returns the current label. If the poller replaces it concurrently, the text can mix two.
    fn read_label(&self) -> Option<String> {
        let words = self.label.each_ref().map(|word| word.load(Relaxed));
        let bytes = words.map(u64::to_le_bytes);
        let (operation, subject) = bytes.split_at(OPERATION_WORDS);
        let [operation, subject] = [operation, subject].map(|field| {
            let text = field.as_flattened().split(|&byte| byte == 0).next();
            text.unwrap_or_default().escape_ascii()
        });
        (words[0] != 0).then(|| format!("{operation} {subject}").trim_end().to_owned())
    }
}

/// The state that a runtime's pollers share with its watchdog thread.
#[derive(Debug)]
pub(crate) struct Watchdog {
    heartbeats: Box<[Heartbeat]>,
    thread: OnceLock<Thread>,
    is_stopping: AtomicBool,
}

/// The watchdog's last observation of one poller.
struct Sample {
    state: u64,
    first_seen: Instant,
    is_reported: bool,
    /// Lists the poller as in flight until it makes progress.
    registration: Option<Registration>,
}

impl Sample {
    fn new(state: u64, first_seen: Instant) -> Self {
        Self {
            state,
            first_seen,
            is_reported: false,
            registration: None,
        }
    }
}

impl Watchdog {
    pub(crate) fn new(poller_count: usize) -> Arc<Self> {
        let heartbeats = (0..poller_count).map(|_| Heartbeat {
            state: AtomicU64::new(IDLE),
            label: Default::default(),
        });
        Arc::new(Self {
            heartbeats: heartbeats.collect(),
            thread: OnceLock::new(),
            is_stopping: AtomicBool::new(false),
        })
    }

    /// Starts the watchdog thread. Must be called before any poller starts.
    pub(crate) fn start(
        self: &Arc<Self>,
        runtime: Handle,
    ) -> std::io::Result<thread::JoinHandle<()>> {
        let builder = thread::Builder::new().name(format!("{}-watchdog", runtime.name()));
        let watchdog = self.clone();
        let thread = builder.spawn(move || watchdog.run(&runtime))?;
        self.thread.get_or_init(|| thread.thread().clone());
        Ok(thread)
    }

    /// Makes the watchdog thread exit.
    pub(crate) fn stop(&self) {
        // `unpark` synchronizes with `park`, which publishes the store.
        self.is_stopping.store(true, Relaxed);
        self.unpark();
    }

    #[cold]
    fn unpark(&self) {
        self.thread.get().inspect(|thread| thread.unpark());
    }

    fn run(&self, runtime: &Handle) {
        let interval = runtime.settings().stall_warning.max(MIN_SAMPLE_INTERVAL);
        let samples = self
            .heartbeats
            .iter()
            .map(|_| Sample::new(IDLE, runtime.now()));
        let mut samples: Vec<_> = samples.collect();
        while !self.is_stopping.load(Relaxed) {
            let mut are_all_idle = true;
            for (index, sample) in samples.iter_mut().enumerate() {
                are_all_idle &= self.check_poller(runtime, index, sample);
            }
            if are_all_idle {
                thread::park();
            } else {
                thread::park_timeout(interval);
            }
        }
    }

    /// Compares poller `index` with its previous `sample`, and reports it once if it is blocked.
    /// Returns whether it has stayed idle and will unpark the watchdog when it resumes.
    fn check_poller(&self, runtime: &Handle, index: usize, sample: &mut Sample) -> bool {
        let heartbeat = &self.heartbeats[index];
        let state = heartbeat.state.load(Relaxed) & !UNPARK_REQUESTED;
        if state != sample.state {
            *sample = Sample::new(state, runtime.now());
            return false;
        }
        if state & IDLE != 0 {
            // The poller swaps the same word, so either it sees the request or the result shows
            // that it has resumed.
            return heartbeat.state.fetch_or(UNPARK_REQUESTED, Relaxed) & IDLE != 0;
        }
        let blocked_for = runtime.now() - sample.first_seen;
        if !sample.is_reported && blocked_for >= runtime.settings().stall_warning {
            let request = heartbeat.read_label();
            sample.is_reported = true;
            sample.registration = register_blocked_poller(index, request.clone(), blocked_for);
            tracing::warn!(
                runtime = runtime.name(),
                poller = index,
                request,
                ?blocked_for,
                "a poller is blocked: a task has not yielded within `stall_warning`; check for a \
                 blocking call, or a `std::sync` lock held across an `.await`"
            );
        }
        false
    }
}

/// A poller's writer for its own [`Heartbeat`].
pub(crate) struct HeartbeatWriter {
    watchdog: Arc<Watchdog>,
    index: usize,
    progress: Cell<u64>,
}

impl HeartbeatWriter {
    pub(crate) fn new(watchdog: Arc<Watchdog>, index: usize) -> Self {
        Self {
            watchdog,
            index,
            progress: Cell::new(0),
        }
    }

    #[inline]
    fn heartbeat(&self) -> &Heartbeat {
        &self.watchdog.heartbeats[self.index]
    }

    #[inline]
    fn advance_progress(&self) -> u64 {
        self.progress.update(|progress| progress + PROGRESS_STEP);
        self.progress.get()
    }

    /// Records that the poller is about to wait in its selector.
    #[inline]
    pub(crate) fn record_idle(&self) {
        let state = self.progress.get() | IDLE;
        self.heartbeat().state.store(state, Relaxed);
    }

    /// Records that the poller has returned from its selector.
    #[inline]
    pub(crate) fn record_resume(&self) {
        let progress = self.advance_progress();
        if self.heartbeat().state.swap(progress, Relaxed) & UNPARK_REQUESTED != 0 {
            self.watchdog.unpark();
        }
    }

    /// Publishes `label` as the request being polled.
    #[inline]
    pub(crate) fn set_label(&self, label: &[u64; LABEL_WORDS]) {
        for (index, (slot, &word)) in self.heartbeat().label.iter().zip(label).enumerate() {
            slot.store(word, Relaxed);
            // `read_label` stops at the subject's first zero byte, so later words can be stale.
            if index >= OPERATION_WORDS && word == 0 {
                break;
            }
        }
    }

    #[inline]
    pub(crate) fn clear_label(&self) {
        self.heartbeat().label[0].store(0, Relaxed);
    }

    /// Records that a busy poller has completed a batch of polls.
    #[inline]
    pub(crate) fn record_progress(&self) {
        let progress = self.advance_progress();
        self.heartbeat().state.store(progress, Relaxed);
    }
}
