//! The deadline that covers all attempts of a call.

use wf_poller::{Instant, deadline};

use super::settings::ClientSettings;
use crate::Fault;

#[derive(Clone, Copy)]
pub(super) struct CallDeadline {
    pub(super) started_at: Instant,
    pub(super) expires_at: Instant,
    /// Whether `expires_at` comes from the calling task rather than `ClientSettings::timeout`.
    pub(super) is_inherited: bool,
}

impl CallDeadline {
    /// Returns the deadline of a call that starts now.
    #[inline]
    pub(super) fn current(settings: &ClientSettings) -> Self {
        let inherited = deadline::current();
        let started_at = Instant::now_cached();
        Self {
            started_at,
            expires_at: inherited.unwrap_or_else(|| started_at + settings.timeout),
            is_inherited: inherited.is_some(),
        }
    }

    /// Returns the cause to report when the deadline expires.
    pub(super) fn to_fault(self, settings: &ClientSettings) -> Fault {
        if self.is_inherited {
            Fault::Deadline
        } else {
            Fault::timed_out("timeout", settings.timeout)
        }
    }
}
