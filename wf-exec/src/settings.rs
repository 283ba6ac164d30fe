//! The pool settings of a runtime, and lazy creation of its pools.

use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::thread;

use wf_poller::Handle;
use wf_poller::raw::Extension;
use wf_poller::settings::Environment;
#[cfg(feature = "serde")]
use wf_poller::settings::values;

/// The sizes of a runtime's pools. Pass it to [`Builder::with`](wf_poller::Builder::with). A thread
/// count or `queue_limit` of zero is treated as one. `WF_COMPUTE_THREADS`, `WF_HANDLER_THREADS` and
/// `WF_FILE_THREADS` override the thread counts.
///
/// ```
/// let settings = wf_exec::ExecSettings { compute_threads: 2, ..Default::default() };
/// let runtime = wf_poller::Runtime::builder().with(settings).build()?;
/// # Ok::<(), wf_poller::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(default, deny_unknown_fields))]
pub struct ExecSettings {
    /// The maximum number of threads for [`go`](crate::go). The default is one per CPU that the
    /// affinity mask and the cgroup quota allow.
    #[cfg_attr(
        feature = "serde",
        serde(deserialize_with = "values::deserialize_thread_count")
    )]
    pub compute_threads: usize,
    /// The maximum number of threads for [`blocking`](crate::blocking). The default is 256.
    #[cfg_attr(
        feature = "serde",
        serde(deserialize_with = "values::deserialize_thread_count")
    )]
    pub handler_threads: usize,
    /// The maximum number of jobs in one queue. The default is 65,536.
    #[cfg_attr(
        feature = "serde",
        serde(deserialize_with = "values::deserialize_nonzero")
    )]
    pub queue_limit: usize,
    /// The maximum number of threads for file operations. The default is 64.
    #[cfg_attr(
        feature = "serde",
        serde(deserialize_with = "values::deserialize_thread_count")
    )]
    pub file_threads: usize,
    /// The maximum number of concurrent io_uring operations per poller. The default is 256. With
    /// zero, all file operations run on threads.
    pub ring_entries: u32,
    /// The maximum file size for [`fs::read`](crate::fs::read), in bytes. The default is 1 GiB.
    #[cfg_attr(
        feature = "serde",
        serde(deserialize_with = "values::deserialize_nonzero")
    )]
    pub max_file_bytes: u64,
}

pub(crate) const DEFAULT_QUEUE_LIMIT: usize = 65_536;

impl Default for ExecSettings {
    fn default() -> Self {
        Self {
            compute_threads: thread::available_parallelism().map_or(1, usize::from),
            handler_threads: 256,
            queue_limit: DEFAULT_QUEUE_LIMIT,
            file_threads: 64,
            ring_entries: 256,
            max_file_bytes: 1 << 30,
        }
    }
}

impl ExecSettings {
    /// Returns these settings with the overrides of `environment` applied.
    #[must_use]
    pub fn with_environment(self, environment: Environment) -> Self {
        Self {
            compute_threads: environment.compute_threads.unwrap_or(self.compute_threads),
            handler_threads: environment.handler_threads.unwrap_or(self.handler_threads),
            file_threads: environment.file_threads.unwrap_or(self.file_threads),
            ..self
        }
    }
}

impl Extension for ExecSettings {}

struct EffectiveSettings(ExecSettings);

impl Extension for EffectiveSettings {}

#[cold]
fn get_effective_settings(runtime: &Handle) -> &ExecSettings {
    let resolve = || {
        let configured = runtime.extension(ExecSettings::default).clone();
        let settings = configured.with_environment(runtime.environment());
        tracing::info!(runtime = runtime.name(), ?settings, "sizing the pools");
        EffectiveSettings(settings)
    };
    &runtime.extension(resolve).0
}

/// Returns the extension of type `T` of `runtime`, and creates it on first use.
#[inline]
pub(crate) fn get_or_create_extension<T: Extension>(
    runtime: &Handle,
    create: impl FnOnce(&ExecSettings) -> T,
) -> &T {
    let mut is_new = false;
    let instance = runtime.extension(|| {
        is_new = true;
        create(get_effective_settings(runtime))
    });
    // The runtime never shuts down an extension that is created after its own shutdown.
    if is_new && has_stopped(runtime) {
        instance.shut_down();
    }
    instance
}

#[cold]
fn has_stopped(runtime: &Handle) -> bool {
    let probe = pin!(runtime.spawn(async {}).abort_on_drop());
    matches!(
        probe.poll(&mut Context::from_waker(Waker::noop())),
        Poll::Ready(Err(_))
    )
}
