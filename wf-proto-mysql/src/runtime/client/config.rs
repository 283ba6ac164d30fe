//! The configuration that the sessions of one client share.

use std::time::Duration;

use wf_poller::Handle;

use super::options::ClientOptions;
use super::request::CancelTarget;

/// Sends `KILL QUERY` for a connection id.
pub(super) type KillQuery = Box<dyn Fn(CancelTarget, u32) + Send + Sync>;

pub(super) struct SessionConfig {
    pub(super) options: ClientOptions,
    pub(super) runtime: Handle,
    pub(super) drain_timeout: Duration,
    /// `None` in the client that sends the kills.
    pub(super) kill_query: Option<KillQuery>,
}
