//! The metadata of a response that a client has received.

use std::sync::Arc;

use wf_comm::client::Timings;

use super::prepared::PreparedRequest;

#[derive(Clone, Debug)]
pub(crate) struct Received {
    pub(super) timings: Timings,
    /// The last request of a fetch, without its body.
    pub(super) request: Option<Arc<PreparedRequest>>,
}
