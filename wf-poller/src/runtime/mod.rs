//! A set of pollers that share a clock, and the lookup of a thread's current runtime.

mod builder;

use std::cell::RefCell;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;
use std::{fmt, thread};

use wf_sys::Latency;

pub use builder::Builder;

use crate::clock::Clock;
use crate::extension::Extensions;
use crate::raw::{Extension, ShutdownGuard, run_until_cancelled};
use crate::settings::Environment;
use crate::shutdown_guard::ShutdownGuards;
use crate::watchdog::Watchdog;
use crate::{Instant, JoinHandle, Poller, Result, RuntimeSettings, local};

/// Owns the poller threads. Dropping it drops their tasks and stops them immediately;
/// [`shut_down`](Self::shut_down) first waits for detached tasks.
#[derive(Debug)]
pub struct Runtime {
    handle: Handle,
    threads: Vec<thread::JoinHandle<()>>,
    watchdog: Option<(Arc<Watchdog>, thread::JoinHandle<()>)>,
}

/// A cheap, shareable reference to a runtime.
#[derive(Clone)]
pub struct Handle(Arc<Shared>);

struct Shared {
    settings: RuntimeSettings,
    environment: Environment,
    pollers: Vec<Poller>,
    clock: Clock,
    extensions: Extensions,
    shutdown_guards: Arc<ShutdownGuards>,
    next_poller: AtomicUsize,
}

static GLOBAL: OnceLock<Runtime> = OnceLock::new();

thread_local! {
    static ENTERED: RefCell<Option<Handle>> = const { RefCell::new(None) };
    /// Assigns each non-poller thread to a fixed poller, round-robin.
    static THREAD_INDEX: usize = {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        NEXT.fetch_add(1, Ordering::Relaxed)
    };
}

impl Runtime {
    /// Returns a handle that other threads and tasks can clone.
    pub fn handle(&self) -> &Handle {
        &self.handle
    }

    /// Waits up to `timeout` for detached tasks and every other [`ShutdownGuard`], and then stops the
    /// runtime. Returns false if the timeout expired.
    #[doc(alias = "shutdown_timeout")]
    pub fn shut_down(self, timeout: Duration) -> Result<bool> {
        self.block_on(self.drain(timeout))
    }
}

impl std::ops::Deref for Runtime {
    type Target = Handle;

    fn deref(&self) -> &Handle {
        &self.handle
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        for poller in self.handle.pollers() {
            poller.post(|| local::with_or_panic(|local| local.stopping.set(true)));
        }
        for thread in self.threads.drain(..) {
            if thread.thread().id() != thread::current().id() {
                // A poller catches panics in user code. Any other panic was already printed by the
                // hook.
                let _ = thread.join();
            }
        }
        if let Some((watchdog, thread)) = self.watchdog.take() {
            watchdog.stop();
            let _ = thread.join();
        }
        self.handle.0.extensions.shut_down();
    }
}

impl Handle {
    /// Returns the default runtime, which starts on first use.
    ///
    /// # Panics
    ///
    /// If it cannot start: threads or descriptors are exhausted, or an [`Environment`] variable is
    /// invalid.
    pub fn global() -> &'static Self {
        Self::try_global().expect("the wf runtime cannot start")
    }

    fn try_global() -> Result<&'static Self> {
        static INIT_LOCK: Mutex<()> = Mutex::new(());
        if let Some(runtime) = GLOBAL.get() {
            return Ok(runtime);
        }
        let _guard = INIT_LOCK.lock();
        let started = GLOBAL.get().is_none().then(|| Runtime::builder().build());
        let started = started.transpose()?;
        Ok(GLOBAL.get_or_init(|| started.expect("a runtime was built because `GLOBAL` was empty")))
    }

    /// Like [`current`](Self::current), but returns an error if the default runtime is needed and
    /// cannot start.
    pub fn try_current() -> Result<Self> {
        let runtime = local::with(|local| local.runtime.clone());
        let runtime = runtime.or_else(|| Self::with_entered(Self::clone));
        runtime.map_or_else(|| Self::try_global().cloned(), Ok)
    }

    /// Returns the calling thread's runtime: that of its poller, else the entered one, else the
    /// default.
    pub fn current() -> Self {
        Self::with_current(Self::clone)
    }

    /// Calls `work` with a reference to [`current`](Self::current), which avoids a contended
    /// reference count update on pollers.
    #[inline]
    #[doc(hidden)]
    pub fn with_current<T>(work: impl FnOnce(&Self) -> T) -> T {
        let mut work = Some(work);
        let mut run = |handle: &Self| work.take().map(|work| work(handle));
        local::with(|local| run(&local.runtime))
            .or_else(|| Self::with_entered(Self::clone).map(|handle| run(&handle)))
            .unwrap_or_else(|| run(Self::global()))
            .expect("exactly one branch runs")
    }

    pub(crate) fn with_entered<T>(work: impl FnOnce(&Self) -> T) -> Option<T> {
        let entered = ENTERED.try_with(|entered| entered.borrow().as_ref().map(work));
        entered.ok().flatten()
    }

    /// Makes this the calling thread's runtime until the guard is dropped. It has no effect on a
    /// poller thread.
    pub fn enter(&self) -> Entered {
        Entered(ENTERED.replace(Some(self.clone())), PhantomData)
    }

    /// Calls [`block_on`](crate::block_on) with this runtime entered.
    pub fn block_on<F: IntoFuture>(&self, future: F) -> Result<F::Output> {
        let _entered = self.enter();
        crate::block_on(future)
    }

    /// Spawns `future` with the caller's deadline: on the calling poller if that belongs to this
    /// runtime, and otherwise round-robin.
    pub fn spawn<F>(&self, future: F) -> JoinHandle<F::Output>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let next = || self.0.next_poller.fetch_add(1, Ordering::Relaxed) % self.pollers().len();
        self.pollers()[self.poller_index().unwrap_or_else(next)].spawn(future)
    }

    /// Returns the runtime's pollers.
    #[inline]
    pub fn pollers(&self) -> &[Poller] {
        &self.0.pollers
    }

    /// Returns the calling thread's index in [`pollers`](Self::pollers), or `None` on other
    /// threads.
    #[inline]
    #[doc(hidden)]
    pub fn poller_index(&self) -> Option<usize> {
        local::with(|local| Arc::ptr_eq(&local.runtime.0, &self.0).then_some(local.index))?
    }

    /// Returns the index of the poller that serves the calling thread: its own on a poller, and
    /// otherwise one that is fixed per thread.
    #[inline]
    #[doc(hidden)]
    pub fn local_poller_index(&self) -> usize {
        let assigned = || THREAD_INDEX.with(|index| index % self.pollers().len());
        self.poller_index().unwrap_or_else(assigned)
    }

    /// Returns the prefix of the runtime's thread names.
    pub fn name(&self) -> &str {
        &self.0.settings.name
    }

    /// Returns the effective settings.
    pub fn settings(&self) -> &RuntimeSettings {
        &self.0.settings
    }

    /// Returns the thread counts read from the environment when the runtime was built.
    pub fn environment(&self) -> Environment {
        self.0.environment
    }

    /// Sets the calling thread's scheduling hint, unless
    /// [`scheduling_hints`](Builder::scheduling_hints) is disabled. A failure is only logged.
    #[doc(hidden)]
    pub fn set_scheduling_hint(&self, latency: Latency) {
        if self.0.settings.scheduling_hints
            && let Err(errno) = wf_sys::set_thread_latency(latency)
        {
            tracing::debug!(%errno, "the kernel rejected a scheduling hint");
        }
    }

    /// Returns the runtime's extension of type `T`, initializing it with `init` if absent. If two
    /// threads race, both can run `init`, and one value is dropped.
    #[inline]
    pub fn extension<T: Extension>(&self, init: impl FnOnce() -> T) -> &T {
        let extensions = &self.0.extensions;
        extensions
            .get()
            .unwrap_or_else(|| extensions.get_or_insert(init()))
    }

    /// Returns a guard that delays a graceful shutdown.
    pub fn acquire_shutdown_guard(&self) -> ShutdownGuard {
        ShutdownGuard::new(&self.0.shutdown_guards)
    }

    /// Waits up to `timeout` until no detached task or other [`ShutdownGuard`] remains. Returns false if the
    /// timeout expired.
    pub async fn drain(&self, timeout: Duration) -> bool {
        let is_drained = run_until_cancelled(crate::sleep(timeout), self.0.shutdown_guards.wait())
            .await
            .is_some();
        if !is_drained {
            tracing::warn!(
                ?timeout,
                "detached tasks are still running after the shutdown timeout"
            );
        }
        is_drained
    }

    /// Returns the current time on the runtime's clock.
    #[inline]
    pub fn now(&self) -> Instant {
        self.0.clock.now()
    }

    /// Pauses the clock, for tests. Timers then fire only through [`advance`](Self::advance).
    pub fn pause(&self) {
        self.update_clock(Clock::pause);
    }

    /// Resumes a paused clock from its current time.
    pub fn resume(&self) {
        self.update_clock(Clock::resume);
    }

    /// Advances the clock by `duration`, and fires every timer that expires.
    pub fn advance(&self, duration: Duration) {
        self.update_clock(|clock| clock.advance(duration));
    }

    fn update_clock(&self, update: impl FnOnce(&Clock)) {
        update(&self.0.clock);
        for poller in self.pollers() {
            poller.post(|| local::with_or_panic(|local| local.timer_deadline.set(Instant::NEVER)));
        }
    }

    pub(crate) fn clock(&self) -> &Clock {
        &self.0.clock
    }

    pub(crate) fn stall_warning(&self) -> Duration {
        self.0.settings.stall_warning
    }
}

/// The guard of [`Handle::enter`].
#[derive(Debug)]
#[must_use = "the runtime is entered only while the guard lives"]
pub struct Entered(Option<Handle>, PhantomData<*const ()>);

impl Drop for Entered {
    fn drop(&mut self) {
        ENTERED.replace(self.0.take());
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Handle({}, {} pollers)",
            self.name(),
            self.pollers().len()
        )
    }
}
