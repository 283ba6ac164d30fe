//! Runtime settings, and the environment variables that override thread counts.
//!
//! All variables are read when a runtime is built, including those of pools that start lazily, so
//! that an invalid value fails at startup.

#[cfg(feature = "serde")]
#[doc(hidden)]
pub mod values;

use std::time::Duration;
use std::{env, thread};

use crate::poller::SLOTS;
use crate::{Result, RuntimeError};

/// The settings of a runtime, for [`Builder::settings`](crate::Builder::settings).
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(default, deny_unknown_fields))]
pub struct RuntimeSettings {
    /// The number of poller threads, unless `WF_POLLERS` is set. Default: one per CPU allowed by
    /// the affinity mask and the cgroup quota.
    #[cfg_attr(
        feature = "serde",
        serde(deserialize_with = "values::deserialize_thread_count")
    )]
    pub pollers: usize,
    /// The prefix of thread names. Default: `wf`.
    #[cfg_attr(
        feature = "serde",
        serde(deserialize_with = "values::deserialize_name")
    )]
    pub name: String,
    /// Whether to request that the kernel schedule pollers before compute threads. Default: true.
    pub scheduling_hints: bool,
    /// How long tasks can occupy a poller before a `tracing` warning is logged. Default: 100 ms.
    #[cfg_attr(feature = "serde", serde(with = "values::limit"))]
    pub stall_warning: Duration,
    /// Whether starting a server raises the process's soft `RLIMIT_NOFILE` to the hard limit.
    /// Default: true.
    pub raise_descriptor_limit: bool,
    /// Whether the first large message makes glibc's allocator retain up to 16 MiB of freed memory
    /// in each arena, for the whole process. Default: true.
    pub tune_allocator: bool,
}

impl Default for RuntimeSettings {
    fn default() -> Self {
        Self {
            pollers: thread::available_parallelism().map_or(1, usize::from),
            name: "wf".into(),
            scheduling_hints: true,
            stall_warning: Duration::from_millis(100),
            raise_descriptor_limit: true,
            tune_allocator: true,
        }
    }
}

/// Thread counts from environment variables. Each overrides the setting of the same name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Environment {
    /// `WF_POLLERS`.
    pub pollers: Option<usize>,
    /// `WF_COMPUTE_THREADS`.
    pub compute_threads: Option<usize>,
    /// `WF_HANDLER_THREADS`.
    pub handler_threads: Option<usize>,
    /// `WF_FILE_THREADS`.
    pub file_threads: Option<usize>,
}

impl Environment {
    /// Reads the variables. A blank value is treated as unset; any other value outside 1 to 4,096
    /// is an error.
    pub fn read() -> Result<Self> {
        Ok(Self {
            pollers: read_thread_count("WF_POLLERS")?,
            compute_threads: read_thread_count("WF_COMPUTE_THREADS")?,
            handler_threads: read_thread_count("WF_HANDLER_THREADS")?,
            file_threads: read_thread_count("WF_FILE_THREADS")?,
        })
    }
}

fn read_thread_count(variable: &'static str) -> Result<Option<usize>, RuntimeError> {
    let value = env::var_os(variable).unwrap_or_default();
    parse_thread_count(variable, &value.to_string_lossy())
}

fn parse_thread_count(variable: &'static str, value: &str) -> Result<Option<usize>, RuntimeError> {
    match value.trim().parse() {
        Ok(count @ 1..=SLOTS) => Ok(Some(count)),
        _ if value.trim().is_empty() => Ok(None),
        _ => Err(RuntimeError::BadVariable {
            variable,
            value: value.into(),
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_accepts_1_to_4096_threads() {
        let read =
            ["0", "1", "4096", "4097"].map(|text| parse_thread_count("WF_POLLERS", text).ok());
        assert_eq!(read, [None, Some(Some(1)), Some(Some(4096)), None]);
    }
}
