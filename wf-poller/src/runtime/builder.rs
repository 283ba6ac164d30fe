//! Configuring a runtime and starting its threads.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;
use std::{fmt, thread};

use wf_sys::{Latency, Selector};

use super::{GLOBAL, Handle, Runtime, Shared};
use crate::clock::Clock;
use crate::extension::Extensions;
use crate::raw::Extension;
use crate::settings::Environment;
use crate::watchdog::{HeartbeatWriter, Watchdog};
use crate::{Poller, Result, RuntimeSettings, event_loop, local, observe};

/// Configures and builds a [`Runtime`].
#[must_use]
pub struct Builder {
    pollers: Option<usize>,
    shared: Shared,
}

impl Runtime {
    /// Returns a builder with the default settings.
    pub fn builder() -> Builder {
        Builder {
            pollers: None,
            shared: Shared {
                settings: RuntimeSettings::default(),
                environment: Environment::default(),
                pollers: Vec::new(),
                clock: Clock::default(),
                extensions: Extensions::default(),
                shutdown_guards: Arc::default(),
                next_poller: AtomicUsize::new(0),
            },
        }
    }
}

#[cfg(wf_loom)]
impl Runtime {
    /// Creates a runtime for a loom model, in which no OS thread may run. It has a clock, but
    /// cannot run tasks or timers.
    pub fn without_pollers() -> Self {
        Self {
            handle: Handle(Arc::new(Self::builder().shared)),
            threads: Vec::new(),
            watchdog: None,
        }
    }
}

impl Builder {
    /// Replaces the default settings, for example with those loaded from a file.
    pub fn settings(mut self, settings: RuntimeSettings) -> Self {
        self.shared.settings = settings;
        self
    }

    /// Sets the number of poller threads, at least 1. Overrides `WF_POLLERS` and
    /// [`RuntimeSettings::pollers`]. Threads are not pinned to CPUs.
    pub fn pollers(mut self, count: usize) -> Self {
        self.pollers = Some(count);
        self
    }

    /// Sets the prefix of thread names. Default: `wf`.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.shared.settings.name = name.into();
        self
    }

    /// Sets whether to request that the kernel schedule pollers before compute threads. Default:
    /// true.
    pub fn scheduling_hints(mut self, enabled: bool) -> Self {
        self.shared.settings.scheduling_hints = enabled;
        self
    }

    /// Sets how long tasks can occupy a poller before a `tracing` warning is logged. Default: 100
    /// ms.
    pub fn stall_warning(mut self, threshold: Duration) -> Self {
        self.shared.settings.stall_warning = threshold;
        self
    }

    /// Supplies the runtime's extension of type `T`, such as the settings of a higher layer. Only
    /// the first value of each type is used.
    pub fn with<T: Extension>(self, extension: T) -> Self {
        self.shared.extensions.get_or_insert(extension);
        self
    }

    /// Starts the threads. Fails if an [`Environment`] variable is invalid.
    pub fn build(mut self) -> Result<Runtime> {
        self.shared.environment = Environment::read()?;
        let settings = &mut self.shared.settings;
        let override_count = self.pollers.or(self.shared.environment.pollers);
        let pollers = override_count.unwrap_or(settings.pollers).max(1);
        settings.pollers = pollers;
        observe::enable_spans_for_subscriber();
        let observing = observe::Settings::current();
        tracing::info!(?settings, ?observing, "starting a runtime");

        let mut selectors = Vec::new();
        let mut register_poller = || {
            let selector = Arc::new(Selector::new()?);
            self.shared
                .pollers
                .push(Poller::register(&selector, &self.shared.shutdown_guards)?);
            selectors.push(selector);
            Ok(())
        };
        let mut result: Result<()> = (0..pollers).try_for_each(|_| register_poller());
        let mut runtime = Runtime {
            handle: Handle(Arc::new(self.shared)),
            threads: Vec::new(),
            watchdog: None,
        };
        for extension in runtime.handle.0.extensions.iter() {
            extension.on_start(&runtime.handle);
        }
        let watchdog = Watchdog::new(pollers);
        result = result.and_then(|()| {
            let thread = watchdog.start(runtime.handle.clone())?;
            runtime.watchdog = Some((watchdog.clone(), thread));
            Ok(())
        });
        for (index, selector) in selectors.into_iter().enumerate() {
            let heartbeat = HeartbeatWriter::new(watchdog.clone(), index);
            result = result
                .and_then(|()| {
                    spawn_poller_thread(runtime.handle.clone(), index, selector, heartbeat)
                })
                .map(|thread| runtime.threads.push(thread));
            if result.is_err() {
                runtime.pollers()[index].inbox().close();
            }
        }
        result.map(|()| runtime)
    }

    /// Builds the default runtime, which runs until the process exits. Fails if that has already
    /// started, so call it at the start of `main`.
    pub fn build_global(self) -> Result<&'static Handle> {
        match GLOBAL.set(self.build()?) {
            Ok(()) => Ok(Handle::global()),
            Err(_) => Err(crate::RuntimeError::AlreadyStarted.into()),
        }
    }
}

fn spawn_poller_thread(
    handle: Handle,
    index: usize,
    selector: Arc<Selector>,
    heartbeat: HeartbeatWriter,
) -> Result<thread::JoinHandle<()>> {
    let name = format!("{}-poller-{index}", handle.name());
    Ok(thread::Builder::new().name(name).spawn(move || {
        crate::raw::forbid_blocking("poller");
        handle.set_scheduling_hint(Latency::Sensitive);
        local::install(
            handle,
            index,
            selector,
            heartbeat,
            event_loop::run_event_loop,
        );
    })?)
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("pollers", &self.pollers)
            .field("settings", &self.shared.settings)
            .finish_non_exhaustive()
    }
}
