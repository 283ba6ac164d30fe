//! The thread-local state of a poller.
//!
//! No cell here stays borrowed while a task, a job or a foreign waker runs.

use std::cell::{Cell, OnceCell, RefCell};
use std::sync::Arc;
use std::task::Waker;

use wf_sys::Selector;
use wf_timer::TimerTree;

use crate::async_fd::Sources;
use crate::run_queue::RunQueue;
use crate::watchdog::HeartbeatWriter;
use crate::{Handle, Instant, Poller};

pub(crate) struct Local {
    pub(crate) poller: Poller,
    /// This poller's index in its runtime.
    pub(crate) index: usize,
    pub(crate) runtime: Handle,
    pub(crate) selector: Arc<Selector>,
    pub(crate) heartbeat: HeartbeatWriter,
    pub(crate) now: Cell<Instant>,
    /// The deadline for which the selector's timer is armed.
    pub(crate) timer_deadline: Cell<Instant>,
    pub(crate) stopping: Cell<bool>,
    pub(crate) tasks: RefCell<RunQueue>,
    pub(crate) timers: RefCell<TimerTree<Waker>>,
    pub(crate) sources: RefCell<Sources>,
    pub(crate) tick_end_wakers: RefCell<Vec<Waker>>,
}

thread_local! {
    static LOCAL: OnceCell<Local> = const { OnceCell::new() };
}

/// Initializes the calling thread as a poller, and runs `work` with its state.
pub(crate) fn install(
    runtime: Handle,
    index: usize,
    selector: Arc<Selector>,
    heartbeat: HeartbeatWriter,
    work: impl FnOnce(&Local),
) {
    let local = Local {
        poller: runtime.pollers()[index],
        index,
        now: Cell::new(runtime.now()),
        runtime,
        selector,
        heartbeat,
        timer_deadline: Cell::new(Instant::NEVER),
        stopping: Cell::new(false),
        tasks: RefCell::default(),
        timers: RefCell::new(TimerTree::new()),
        sources: RefCell::default(),
        tick_end_wakers: RefCell::default(),
    };
    LOCAL.with(|cell| work(cell.get_or_init(|| local)));
}

/// Runs `work` with the poller's state, or returns `None` on other threads.
#[inline]
pub(crate) fn with<T>(work: impl FnOnce(&Local) -> T) -> Option<T> {
    LOCAL.try_with(|cell| cell.get().map(work)).ok().flatten()
}

/// Runs `work` with the poller's state, and panics on other threads.
#[inline]
#[track_caller]
pub(crate) fn with_or_panic<T>(work: impl FnOnce(&Local) -> T) -> T {
    with(work).expect("this function must be called on a wf poller thread")
}
