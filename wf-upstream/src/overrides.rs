//! Per-member overrides of upstream and client settings.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use wf_comm::ClientSettings;

/// The settings of a member that apply only with the `runtime` feature.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Overrides {
    pub(crate) max_fails: Option<u32>,
    pub(crate) server_name: Option<String>,
    pub(crate) settings: Option<SettingsOverride>,
}

/// A function that modifies client settings. Instances are compared by `id`.
#[derive(Clone)]
pub(crate) struct SettingsOverride {
    /// Nonzero and unique in the process.
    pub(crate) id: u64,
    pub(crate) apply: Arc<dyn Fn(&mut ClientSettings) + Send + Sync>,
}

impl SettingsOverride {
    pub(crate) fn new(apply: impl Fn(&mut ClientSettings) + Send + Sync + 'static) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        Self {
            id: NEXT_ID.fetch_add(1, Relaxed),
            apply: Arc::new(apply),
        }
    }
}

impl PartialEq for SettingsOverride {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for SettingsOverride {}

impl fmt::Debug for SettingsOverride {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SettingsOverride")
    }
}
